// Code shared by all pages. They are readable without JavaScript, except for the flame graph.
"use strict";

const getById = (id) => document.getElementById(id);

function createElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Return the nodes that describe a table row on one line: `title`, then each value with its column name.
function describeRow(row, title) {
  const columnNames = [...row.closest("table").tHead.rows[0].cells].map((cell) => cell.textContent.trim());
  const fields = [...row.cells].slice(1).flatMap((cell, column) => {
    const value = cell.textContent.trim();
    if (!value) return [];
    if (cell.matches(".text")) return [createElement("span", value)];
    const field = createElement("span", `${columnNames[column + 1]} `);
    field.append(createElement("b", value === "?" ? "unknown" : value));
    return [field];
  });
  return [createElement("b", title), ...fields].flatMap((field) => [field, " "]);
}

// Add pointer and keyboard selection to the chart, which has one bar for each of `rows`.
function initializeChart(rows, initialIndex, getTitle, openRow) {
  const plot = getById("plot");
  let selectedIndex = 0;
  let isLastSelected = false;
  const selectBar = (index) => {
    selectedIndex = Math.max(0, Math.min(rows.length - 1, index));
    isLastSelected = selectedIndex === rows.length - 1;
    getById("cursor").setAttribute("x", selectedIndex);
    getById("cursor").setAttribute("width", 1);
    getById("readout").replaceChildren(...describeRow(rows[selectedIndex], getTitle(rows[selectedIndex])));
    plot.ariaValueNow = selectedIndex + 1;
    plot.ariaValueText = getById("readout").textContent;
  };
  const selectBarAtPointer = (event) => {
    const box = plot.getBoundingClientRect();
    selectBar(Math.floor(((event.clientX - box.left) / box.width) * plot.viewBox.baseVal.width));
  };
  plot.addEventListener("pointermove", selectBarAtPointer);
  plot.addEventListener("pointerdown", selectBarAtPointer);
  // Touch input has no hover, so a tap only selects.
  plot.addEventListener("pointerup", (event) => {
    if (event.pointerType === "mouse" && !event.button) openRow?.(rows[selectedIndex]);
  });
  plot.addEventListener("keydown", (event) => {
    const pageStep = Math.ceil(rows.length / 20);
    const offsets = { ArrowLeft: -1, ArrowRight: 1, PageUp: -pageStep, PageDown: pageStep, Home: -Infinity, End: Infinity };
    if (event.key === "Enter") openRow?.(rows[selectedIndex]);
    else if (event.key in offsets && !event.altKey) selectBar(selectedIndex + offsets[event.key]);
    else return;
    event.preventDefault();
  });
  addEventListener("partrefresh", () => plot.isConnected && selectBar(isLastSelected ? Infinity : selectedIndex));
  selectBar(initialIndex);
}

// Resolve to the parsed page at `url`. Unlike DOMParser, this needs no Trusted Types policy.
// With `version`, the server answers 304 unless the page has changed.
function fetchDocument(url, version) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "document", onerror: reject });
    request.onload = () => {
      if (request.status !== 200) return reject(request);
      showScriptControls(request.response);
      resolve(request.response);
    };
    request.open("GET", url);
    if (version) request.setRequestHeader("If-None-Match", `"${version}"`);
    request.send();
  });
}

function showScriptControls(root) {
  for (const control of root.querySelectorAll(".js-only")) control.hidden = false;
}

async function copyAdjacentText(button) {
  const source = button.previousElementSibling;
  button.ariaLive = "polite";
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(source);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

// Show the definition of `term`, or with null hide it. A native tooltip needs a mouse.
function showDefinition(term) {
  getById("definition")?.remove();
  if (!term) return;
  const tooltip = createElement("div", term.getAttribute("aria-description"));
  Object.assign(tooltip, { id: "definition", role: "tooltip" });
  document.body.append(tooltip);
  const margin = 8;
  const box = term.getBoundingClientRect();
  const maxLeft = document.documentElement.clientWidth - tooltip.offsetWidth - margin;
  const fitsBelow = box.bottom + margin + tooltip.offsetHeight < innerHeight;
  tooltip.style.left = `${scrollX + Math.max(margin, Math.min(box.left, maxLeft))}px`;
  tooltip.style.top = `${scrollY + (fitsBelow ? box.bottom + margin : box.top - margin - tooltip.offsetHeight)}px`;
}

// Expand the sections around `target`, scroll to it and focus it.
function revealElement(target) {
  for (let details = target.closest("details"); details; details = details.parentElement.closest("details")) {
    details.open = true;
  }
  const focusTarget = target.matches("details") ? target.querySelector("summary") : target;
  if (focusTarget.tabIndex < 0) focusTarget.tabIndex = -1;
  focusTarget.focus({ preventScroll: true });
  target.scrollIntoView({ block: target.matches("tr") ? "center" : "start" });
}

function navigateToHash(hash) {
  const target = getById(hash.slice(1));
  if (target) revealElement(target);
}

for (const eventName of ["pointerover", "focusin"]) {
  document.addEventListener(eventName, ({ target }) => showDefinition(target.closest("dfn")));
}
document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape") showDefinition(null);
});
document.addEventListener("click", ({ target }) => {
  if (target.matches("button.copy")) copyAdjacentText(target);
  // A link to the current URL fires no hashchange event.
  if (target.closest("a")?.href === location.href) navigateToHash(location.hash);
});
addEventListener("hashchange", () => navigateToHash(location.hash));
addEventListener("DOMContentLoaded", () => navigateToHash(location.hash));
getById("theme").addEventListener("click", toggleTheme);
showScriptControls(document);
