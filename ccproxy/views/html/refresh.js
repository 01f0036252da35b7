// Refresh each part of a live page in place, so that the focus, the selection and the scroll position stay.

const INDEX_PENDING = 202;
const NOT_MODIFIED = 304;
const RECONNECT_DELAY_MS = 2000;
// The wait between refreshes is at least this many times their duration, which bounds the server's load.
const MIN_IDLE_RATIO = { quota: 10, "live-page": 1 };
// The reader or a script sets these attributes, by the selector of their element.
const CLIENT_ATTRIBUTES = { open: "details", tabindex: ":focus" };

function patchNode(node, source) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== source.data) node.data = source.data;
    return;
  }
  // A Copy button shows its own state.
  if (node.matches("button.copy") && source.matches("button.copy")) return;
  const isServerAttribute = (name) => !(name in CLIENT_ATTRIBUTES && node.matches(CLIENT_ATTRIBUTES[name]));
  for (const name of node.getAttributeNames()) {
    if (!source.hasAttribute(name) && isServerAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of source.attributes) {
    if (node.getAttribute(name) !== value && isServerAttribute(name)) node.setAttribute(name, value);
  }
  patchChildren(node, source);
}

function patchChildren(parent, source) {
  const unmatched = [...parent.childNodes];
  const children = [...source.childNodes].map((sourceChild) => {
    const index = unmatched.findIndex((child) => child.nodeName === sourceChild.nodeName && child.id === sourceChild.id);
    if (index < 0) return sourceChild;
    const [child] = unmatched.splice(index, 1);
    patchNode(child, sourceChild);
    return child;
  });
  for (const child of unmatched) child.remove();
  children.forEach((child, index) => {
    if (parent.childNodes[index] !== child) parent.insertBefore(child, parent.childNodes[index] ?? null);
  });
}

function patchPart(part, source) {
  const focused = document.activeElement;
  patchNode(part, source);
  dispatchEvent(new Event("partrefresh"));
  if (document.activeElement === focused) return;
  // A node that moved has lost the focus, and the link of a session that finished is in another element.
  const successor = focused.isConnected ? focused : [...part.querySelectorAll("a")].find((link) => link.href === focused.href);
  successor?.focus({ preventScroll: true });
}

function showConnectionProblem(message) {
  const notice = getById("connection-status");
  if (notice.textContent !== message) notice.textContent = message;
  notice.hidden = !message;
  document.body.classList.toggle("is-disconnected", Boolean(message));
}

function describeFailure({ status }) {
  if (status === INDEX_PENDING) return "The history is being indexed. This page updates when that is done.";
  if (status === 403) return "The server was restarted, so this page is out of date. Open the address that it printed.";
  if (status) return `The server answered with error ${status}, so this page is out of date. Its terminal has the details.`;
  return "The server has stopped, so this page is out of date. Start it again with: ccproxy web";
}

// By the id of a part: why its last refresh failed, or "".
const refreshProblems = {};

async function refreshContinuously(part) {
  for (let delayMs = Number(part.dataset.refreshMs); ; ) {
    await new Promise((resolve) => setTimeout(resolve, delayMs));
    while (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    const startTime = performance.now();
    const result = await fetchDocument(part.dataset.refreshUrl, part.dataset.version).catch((failure) => failure);
    const source = result instanceof Document && result.getElementById(part.id);
    if (source || result.status === NOT_MODIFIED) {
      if (source) patchPart(part, source);
      refreshProblems[part.id] = "";
      delayMs = Math.max(part.dataset.refreshMs, (MIN_IDLE_RATIO[part.id] ?? 0) * (performance.now() - startTime));
    } else {
      refreshProblems[part.id] = describeFailure(result);
      delayMs = RECONNECT_DELAY_MS;
    }
    showConnectionProblem(Object.values(refreshProblems).find(Boolean) ?? "");
  }
}

document.querySelectorAll("[data-refresh-url]").forEach(refreshContinuously);
