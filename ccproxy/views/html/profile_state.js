// The profile page's zoom, search and weight. They are in the URL's query, and offline in its fragment.

const isServed = Boolean(document.querySelector("form.history-filters"));
let isLoadingDeferred = false;

function readState(url = location) {
  return new URLSearchParams(isServed ? url.search : url.hash.slice(1));
}

// Return the part of the state on which the server's sections depend.
const getFocusKey = () => JSON.stringify([readState().get("group"), readState().get("part")]);

// Return the current URL with `changes`. An empty value removes its parameter.
function buildStateUrl(changes) {
  const state = readState();
  // It requests the slow results once, and is no state.
  state.delete("complete");
  for (const [name, value] of Object.entries(changes)) {
    if (value) state.set(name, value);
    else state.delete(name);
  }
  const url = new URL(location);
  url.hash = "";
  url[isServed ? "search" : "hash"] = state;
  return url;
}

// The server rendered the links and the form before the search or the weight changed.
function copyStateToLinks() {
  if (!isServed) return;
  const state = readState();
  const form = document.querySelector("form.history-filters");
  for (const name of ["q", "weight"]) {
    const value = state.get(name);
    for (const link of document.querySelectorAll(':is(#summary, main) a[href*="/history"]')) {
      const url = new URL(link.href);
      if (url.pathname !== location.pathname) continue;
      if (value) url.searchParams.set(name, value);
      else url.searchParams.delete(name);
      link.href = url;
    }
    form.elements[name]?.remove();
    if (value) form.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
  }
}

// Replace the elements that match `selector` with the server's for the current URL and `changes`.
async function refreshSections(selector, changes = {}) {
  const focusKey = getFocusKey();
  const page = await fetchDocument(buildStateUrl(changes));
  // Another part was chosen meanwhile.
  if (focusKey !== getFocusKey()) return refreshSections(selector, changes);
  for (const element of document.querySelectorAll(selector)) {
    const replacement = page.getElementById(element.id);
    if (!replacement) continue;
    element.replaceWith(replacement);
    if (replacement.id === "over-time") initializePeriodChart();
  }
  copyStateToLinks();
  if (!changes.complete) loadDeferredSections();
}

function loadDeferredSections() {
  if (isLoadingDeferred || !document.querySelector("[data-deferred]")) return;
  isLoadingDeferred = true;
  refreshSections("[data-deferred]", { complete: 1 })
    // If the request fails, the link to the complete page remains.
    .catch(() => {})
    .finally(() => (isLoadingDeferred = false));
}

function initializePeriodChart() {
  if (!getById("plot")) return;
  const rows = [...getById("periods").tBodies[0].rows];
  const selectRow = (row) => {
    const title = row.cells[0].textContent.trim();
    // A tap only selects a bar, so touch input needs this link.
    if (isServed) Object.assign(getById("open-period"), { href: row.querySelector("a").href, textContent: `Open ${title}` });
    return title;
  };
  initializeChart(rows, Number(getById("periods").dataset.mostExpensive), selectRow, (row) => row.querySelector("a")?.click());
}

initializePeriodChart();
loadDeferredSections();
