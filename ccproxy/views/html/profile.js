// The flame graph, its search, and the table of child nodes or search matches.

// A narrower frame could be neither seen nor clicked. The table still lists its node.
const MIN_FRAME_PIXELS = 3;
const MIN_LABELLED_FRAME_PIXELS = 32;
const INITIAL_ROW_LIMIT = 12;
const graph = getById("flame");
// The CSS class of each cost category, by name.
const colours = new Map(Object.entries(JSON.parse(graph.dataset.colours)));
const nodes = [];

const isGrouped = graph.dataset.categoryDepth === "2";
// A part that is a file or a command in any branch.
const SUBJECT_PART = /^(file|command):/;

const normalizeText = (text) => text.toLowerCase().replaceAll("_", " ").replace(/[/\\]+/g, "/");

function buildNode([name, cost, tokens, missCost, count, isEstimate, rawName, children], parent) {
  const node = { name, cost, tokens, missCost, count, isEstimate, parent };
  // A sum of small nodes has no raw name.
  node.rawName = rawName === "" ? name : rawName;
  node.key = parent ? normalizeText(`${parent.key}/${name}`) : "";
  node.depth = parent ? parent.depth + 1 : 0;
  node.colour = parent?.colour ?? (node.depth === Number(graph.dataset.categoryDepth) ? colours.get(name) : undefined);
  nodes.push(node);
  node.children = children.map((child) => buildNode(child, node));
  return node;
}

const root = buildNode(JSON.parse(getById("tree").textContent), null);
const defaultWeight = root.cost ? "cost" : "tokens";
const view = {
  zoomed: root,
  selected: root,
  weight: defaultWeight,
  isSearching: false,
  matches: [],
  rowLimit: INITIAL_ROW_LIMIT,
};
const frames = new Map();
let renderedFocusKey = getFocusKey();

const getWeight = (node) => Math.max(0, node[view.weight] ?? 0);
const sortByWeight = (list) => list.toSorted((a, b) => (b[view.weight] ?? 0) - (a[view.weight] ?? 0));
const getPathFromRoot = (node) => (node.parent ? [...getPathFromRoot(node.parent), node] : [node]);
const formatPath = (node, from = 1) => getPathFromRoot(node).slice(from).map(({ name }) => name).join(" › ") || node.name;
const formatInteger = (value) => value.toLocaleString("en-US");

function formatUsd(value, isEstimate) {
  if (value === null) return "?";
  // Round an exact half away from zero, as format_usd does, whatever the error of the sum.
  const size = value ? Math.abs(value) + 1e-9 : 0;
  if (size && size < 0.0005) return "<$0.001";
  const digits = size && size < 0.0995 ? 3 : 2;
  const formatted = size.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
  return `${isEstimate ? "~" : ""}${value < 0 ? "-" : ""}$${formatted}`;
}

// The same as format_modelled_percent.
function formatQuota(value) {
  if (value === null) return "?";
  const size = Math.abs(value);
  const sign = value < 0 ? "-" : "";
  if (size && size < 0.005) return `${sign}<0.01%`;
  const digits = !size || size >= 9.95 ? 0 : size >= 0.095 ? 1 : 2;
  return `~${sign}${size.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}%`;
}

const isQuota = getById("tree").dataset.unit === "quota";
const formatAmount = isQuota ? formatQuota : formatUsd;

function formatShare(value) {
  if (value === null || !root[view.weight]) return "?";
  const percent = (100 * value) / root[view.weight];
  return percent && Math.abs(percent) < 0.5 ? "<1%" : `${isQuota && view.weight === "cost" ? "~" : ""}${Math.round(percent)}%`;
}

const getWeightName = () => (view.weight === "cost" ? getById("tree").dataset.unit : "tokens");
const formatTokens = (node) => (node.isEstimate ? "~" : "") + formatInteger(node.tokens);
const formatWeight = (node) => (view.weight === "cost" ? formatAmount(node.cost, node.isEstimate) : `${formatTokens(node)} tokens`);

function formatCells(node) {
  return [
    formatAmount(node.cost, node.isEstimate),
    formatShare(node[view.weight]),
    formatTokens(node),
    node.count ? formatInteger(node.count) : "",
    node.missCost === 0 ? "" : formatAmount(node.missCost, node.isEstimate),
  ];
}

// Return the end of a path or model name, which is what distinguishes it from its siblings.
function shortenName(name) {
  const basename = /^\S*[/\\]/.test(name) && name.split(/[/\\]/).at(-1);
  return basename || name.replace(/^claude-(?=\w+-\d)/, "");
}

function addFrame(node, left, width) {
  const frame = createElement("button", "", `frame ${node.colour ?? ""}`);
  if ((width * graph.drawnWidth) / 100 >= MIN_LABELLED_FRAME_PIXELS) {
    frame.append(createElement("span", shortenName(node.name)), createElement("small", formatWeight(node)));
  }
  Object.assign(frame, { type: "button", tabIndex: -1, ariaLabel: `${formatPath(node)}, ${formatWeight(node)}` });
  Object.assign(frame.style, { left: `${left}%`, width: `${width}%`, top: `calc(${node.depth} * var(--frame))` });
  frame.classList.toggle("ancestor", node.depth < view.zoomed.depth);
  frame.classList.toggle("match", Boolean(node.isMatch));
  frame.classList.toggle("faded", view.isSearching && !node.isMatch && !node.containsMatch);
  frame.addEventListener("click", () => zoomToNode(node));
  frame.addEventListener("pointerenter", () => showDetails(node));
  frame.addEventListener("focus", () => selectNode(node));
  frames.set(node, frame);
}

function addBranch(node, left, width) {
  addFrame(node, left, width);
  // A negative child has no width, so its siblings can add up to more than their parent.
  const scale = width / node.children.reduce((sum, child) => sum + getWeight(child), 0);
  for (const child of sortByWeight(node.children)) {
    const childWidth = getWeight(child) * scale;
    if (!((childWidth * graph.drawnWidth) / 100 >= MIN_FRAME_PIXELS)) break;
    addBranch(child, left, childWidth);
    left += childWidth;
  }
}

function showDetails(node) {
  const [cost, share, tokens, count, missCost] = formatCells(node);
  const details = [cost, `${share} of the ${getWeightName()}`, `${tokens} tokens`];
  if (node.count > 1) details.push(`${count} times`);
  if (node.missCost) details.push(`${missCost} from cache misses`);
  if (node.rawName === null && !isServed) details.push("list them with: ccproxy profile --open PART");
  getById("frame-details").replaceChildren(createElement("b", formatPath(node)), ` ${details.join(" · ")}`);
}

function selectNode(node) {
  frames.get(view.selected)?.setAttribute("tabindex", -1);
  view.selected = node;
  frames.get(node).tabIndex = 0;
  showDetails(node);
}

function drawGraph() {
  const hadFocus = graph.contains(document.activeElement);
  frames.clear();
  graph.drawnWidth = graph.clientWidth;
  for (const node of getPathFromRoot(view.zoomed).slice(0, -1)) addFrame(node, 0, 100);
  addBranch(view.zoomed, 0, 100);
  graph.replaceChildren(...frames.values());
  selectNode(frames.has(view.selected) ? view.selected : view.zoomed);
  if (hadFocus) frames.get(view.selected).focus();
}

function drawTable() {
  const matches = view.matches.filter((node) => getPathFromRoot(node).includes(view.zoomed));
  const isSearch = view.isSearching && !view.zoomed.isMatch && (matches.length > 0 || view.zoomed === root);
  const zoomedNodes = view.zoomed.children.length ? view.zoomed.children : [view.zoomed];
  const listedNodes = sortByWeight(isSearch ? matches : zoomedNodes);
  const rows = listedNodes.slice(0, view.rowLimit).map((node) => {
    const nameCell = createElement("td", "", `text ${node.colour ?? ""}`);
    const zoomButton = createElement("button", isSearch ? formatPath(node) : node.name, "link");
    zoomButton.addEventListener("click", () => {
      zoomToNode(node);
      frames.get(view.zoomed).focus();
    });
    nameCell.append(createElement("i", "", "swatch"), zoomButton);
    const row = document.createElement("tr");
    row.append(nameCell, ...formatCells(node).map((cell) => createElement("td", cell)));
    return row;
  });
  getById("node-rows").replaceChildren(...rows);
  const zoomHeading = view.zoomed === root ? "part" : `in ${view.zoomed.name}`;
  getById("node-heading").textContent = isSearch ? "found" : zoomHeading;
  getById("share-heading").textContent = `share of ${getWeightName()}`;
  getById("more").hidden = listedNodes.length <= view.rowLimit;
  getById("more").textContent = `Show more (${formatInteger(listedNodes.length - rows.length)} left)`;
}

function drawView() {
  const sumField = (name) => view.matches.reduce((total, node) => total + (node[name] ?? 0), 0);
  let summary = view.isSearching ? "Nothing found" : "";
  if (view.matches.length) {
    const isEstimate = view.matches.some((node) => node.isEstimate);
    const totals = { cost: sumField("cost"), tokens: sumField("tokens"), isEstimate };
    summary = `${formatInteger(view.matches.length)} found: ${formatWeight(totals)}, ${formatShare(totals[view.weight])} of the ${getWeightName()}`;
  }
  getById("matches").textContent = summary;
  view.rowLimit = INITIAL_ROW_LIMIT;
  drawGraph();
  drawTable();
}

// Return the parameters that name `node`. A part is its raw names, joined by slashes.
function getNodeState(node) {
  const names = getPathFromRoot(node).slice(1).map(({ rawName }) => rawName);
  const group = isGrouped ? names.shift() : null;
  return { group, part: names.join("/") };
}

function zoomToNode(node) {
  if (node.rawName !== null) changeState(getNodeState(node));
  // The server lists every child of the chosen part.
  else if (isServed) location.assign(buildStateUrl(getNodeState(node.parent)));
}

function changeState(changes, replacesEntry = false) {
  const url = buildStateUrl(changes);
  if (url.href !== location.href) history[replacesEntry ? "replaceState" : "pushState"](null, "", url);
  applyState();
}

// Return the node of `part` below `node`. A name can contain slashes, so the text cannot be split.
function findNode(node, part) {
  if (!part) return node;
  for (const child of node.children) {
    if (part === child.rawName) return child;
    const found = part.startsWith(`${child.rawName}/`) && findNode(child, part.slice(child.rawName.length + 1));
    if (found) return found;
  }
  return null;
}

// In `term`, `*` and `**/` match any characters, and `?` one. Searching for each fragment in turn needs no backtracking.
function compileTerm(term) {
  const fragments = normalizeText(term).replaceAll("**/", "*").split("*");
  const patterns = fragments.map((fragment) => new RegExp(fragment.replace(/[.+^${}()|[\]]/g, "\\$&").replaceAll("?", "."), "g"));
  return (node) => {
    let position = 0;
    return patterns.every((pattern) => {
      pattern.lastIndex = position;
      const isFound = pattern.test(node.key);
      position = pattern.lastIndex;
      return isFound;
    });
  };
}

// A node matches if it or an ancestor passes all `tests`. Only the topmost are listed, to avoid double counting.
function markMatches(tests) {
  view.isSearching = tests.length > 0;
  view.matches = [];
  const markBranch = (node) => {
    const isTopMatch = view.isSearching && node !== root && !node.parent.isMatch && tests.every((test) => test(node));
    node.isMatch = isTopMatch || Boolean(node.parent?.isMatch);
    if (isTopMatch) view.matches.push(node);
    node.containsMatch = node.children.map(markBranch).includes(true);
    return node.isMatch || node.containsMatch;
  };
  markBranch(root);
}

function applyState() {
  const state = readState();
  const [group, part, search, weight] = ["group", "part", "q", "weight"].map((name) => state.get(name) ?? "");
  const groupNode = isGrouped ? root.children.find(({ rawName }) => rawName === group) : root;
  const partNode = groupNode && findNode(groupNode, part);
  const tests = search.split(/\s+/).filter(Boolean).map(compileTerm);
  // Such a part is in several branches, which are marked.
  if (SUBJECT_PART.test(part)) tests.push((node) => !node.children.length && node.rawName === part.replace(SUBJECT_PART, ""));
  else if (part && !groupNode) tests.push((node) => getNodeState(node).part === part);
  markMatches(tests);
  const zoomed = partNode ?? groupNode ?? root;
  if (zoomed !== view.zoomed) view.selected = zoomed;
  view.zoomed = zoomed;
  view.weight = ["cost", "tokens"].includes(weight) ? weight : defaultWeight;
  getById("weight").value = view.weight;
  if (getById("search").value !== search) getById("search").value = search;
  drawView();
  copyStateToLinks();
  const focusKey = getFocusKey();
  if (isServed && focusKey !== renderedFocusKey) refreshSections("[data-refresh]").catch(() => location.reload());
  renderedFocusKey = focusKey;
}

function findNeighbour(key) {
  const { selected } = view;
  const sameDepthNodes = [...frames.keys()].filter((node) => node.depth === selected.depth);
  return {
    ArrowLeft: sameDepthNodes[sameDepthNodes.indexOf(selected) - 1],
    ArrowRight: sameDepthNodes[sameDepthNodes.indexOf(selected) + 1],
    ArrowUp: selected.parent,
    ArrowDown: [...frames.keys()].find((node) => node.parent === selected),
  }[key];
}

graph.addEventListener("keydown", (event) => {
  if (event.key === "Escape") zoomToNode(view.zoomed.parent ?? root);
  else if (event.key.startsWith("Arrow") && !event.altKey) frames.get(findNeighbour(event.key))?.focus();
  else return;
  event.preventDefault();
});
graph.addEventListener("pointerleave", () => showDetails(view.selected));
getById("search").addEventListener("input", ({ target }) => {
  // Starting or clearing a search is one step of the browser's history, and a further keystroke is none.
  changeState({ q: target.value }, Boolean(readState().get("q") && target.value));
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("#subjects a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  changeState({ group: null, part: readState(link).get("part"), q: null });
  frames.get(view.selected).focus();
});
addEventListener("popstate", applyState);
getById("more").addEventListener("click", () => {
  const firstNewIndex = view.rowLimit;
  view.rowLimit *= 4;
  drawTable();
  getById("node-rows").rows[firstNewIndex].querySelector("button").focus({ preventScroll: true });
});
getById("weight").addEventListener("change", ({ target }) => {
  changeState({ weight: target.value === defaultWeight ? null : target.value });
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, select")) {
    getById("search").focus();
    event.preventDefault();
  }
});
addEventListener("resize", () => {
  if (graph.clientWidth !== graph.drawnWidth) drawGraph();
});

const maxDepth = nodes.reduce((maximum, { depth }) => Math.max(maximum, depth), 0);
graph.style.height = `calc(${maxDepth + 1} * var(--frame))`;
applyState();
