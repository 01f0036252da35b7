// Keep the state of a page in its fragment, such as #at=call-4&open=message-2&sort=cost, so that Back,
// reload and bookmarks restore it. A fragment without "=" is the id of a link's target, and is stored as `at`.

const listOpenIds = () => [...document.querySelectorAll("details[id][open]")].map((details) => details.id);
const defaultOpenIds = listOpenIds().join(" ");
let fragmentState = new URLSearchParams();

function buildStateUrl() {
  const openIds = listOpenIds().join(" ");
  if (openIds === defaultOpenIds) fragmentState.delete("open");
  else fragmentState.set("open", openIds);
  const hasOnlyTarget = fragmentState.size === 1 && fragmentState.has("at");
  const fragment = hasOnlyTarget ? fragmentState.get("at") : fragmentState.toString();
  return location.href.split("#")[0] + (fragment && `#${fragment}`);
}

function saveFragmentState() {
  const url = buildStateUrl();
  // Browsers limit the rate of history updates, and restoring a state fires one event for each section.
  if (url !== location.href) history.replaceState(null, "", url);
}

// Add a history entry with `changes`, and apply it.
function pushFragmentState(changes) {
  fragmentState.delete("at");
  for (const [name, value] of Object.entries(changes)) fragmentState.set(name, value);
  history.pushState(null, "", buildStateUrl());
  dispatchEvent(new Event("fragmentstate"));
}

function restoreFragmentState() {
  const fragment = location.hash.slice(1);
  fragmentState = new URLSearchParams(fragment && !fragment.includes("=") ? { at: fragment } : fragment);
  const openIds = new Set((fragmentState.get("open") ?? defaultOpenIds).split(" "));
  for (const details of document.querySelectorAll("details[id]")) details.open = openIds.has(details.id);
  dispatchEvent(new Event("fragmentstate"));
  const target = getById(fragmentState.get("at") ?? "");
  if (target) revealElement(target);
}

// Go to the element with the id `targetId`, and retain the rest of the state.
function navigateToTarget(targetId) {
  fragmentState.set("at", targetId);
  const url = buildStateUrl();
  if (url !== location.href) history.pushState(null, "", url);
  revealElement(getById(targetId));
}

function saveToggledSection({ target }) {
  // Restoring the target would expand a section that the reader has closed.
  if (!target.open && target.contains(getById(fragmentState.get("at") ?? ""))) fragmentState.delete("at");
  saveFragmentState();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  const isPlainClick = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (isPlainClick && link?.href.split("#")[0] === location.href.split("#")[0] && getById(link.hash.slice(1))) {
    event.preventDefault();
    navigateToTarget(link.hash.slice(1));
  }
});
addEventListener("hashchange", restoreFragmentState);
addEventListener("DOMContentLoaded", () => {
  restoreFragmentState();
  // A section that is open by default fires this event during parsing, when the fragment is still unread.
  document.addEventListener("toggle", saveToggledSection, true);
});
