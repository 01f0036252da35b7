// The views of a session: the chart's links, offline sorting, and copies of repeated texts.

function copyRepeatedText(details) {
  const link = details.open && details.querySelector(":scope > a.duplicate");
  if (link) {
    const copy = getById(link.hash.slice(1)).cloneNode(true);
    copy.removeAttribute("id");
    link.replaceWith(copy);
  }
}

let chartTable = null;

// A refresh can add the chart. `rows` is a live collection, so it includes the rows that a refresh adds.
function initializeServedChart() {
  if (!getById("bars") || getById("bars") === chartTable) return;
  chartTable = getById("bars");
  const { rows } = chartTable.tBodies[0];
  const getTitle = ({ cells }) => `${cells[0].textContent.includes("–") ? "calls" : "call"} ${cells[0].textContent}`;
  initializeChart(rows, rows.length - 1, getTitle, (row) => row.querySelector("a").click());
}

function initializeOfflineChart() {
  const getCallNumber = (row) => Number(row.cells[0].textContent);
  const rows = [...document.querySelectorAll(".calls tr[id]")].sort((a, b) => getCallNumber(a) - getCallNumber(b));
  const getTitle = (row) => `${row.closest(".message").id.replace("-", " ")}, call ${getCallNumber(row)}`;
  initializeChart(rows, rows.length - 1, getTitle, (row) => navigateToTarget(row.id));
}

function initializeSorting(list, buttons) {
  const messages = [...list.children].map((details) => ({ details, values: JSON.parse(details.dataset.values) }));
  const getDefaultOrder = (button) => (button === buttons[0] ? "ascending" : "descending");
  const sortMessages = () => {
    const button = buttons.find(({ name }) => name === fragmentState.get("sort")) ?? buttons[0];
    const order = fragmentState.get("order") ?? getDefaultOrder(button);
    if (button.dataset.order === order) return;
    for (const otherButton of buttons) {
      delete otherButton.dataset.order;
      otherButton.ariaPressed = otherButton === button;
    }
    button.dataset.order = order;
    const column = buttons.indexOf(button);
    const sorted = messages.toSorted((first, second) => {
      const a = first.values[column];
      const b = second.values[column];
      // Unknown values sort last in both directions.
      return (a === null) - (b === null) || (order === "ascending" ? a - b : b - a);
    });
    for (const { details } of sorted) list.append(details);
  };
  for (const button of buttons) {
    button.disabled = false;
    button.addEventListener("click", () => {
      const oppositeOrder = { ascending: "descending", descending: "ascending" }[button.dataset.order];
      pushFragmentState({ sort: button.name, order: oppositeOrder ?? getDefaultOrder(button) });
    });
  }
  addEventListener("fragmentstate", sortMessages);
}

document.addEventListener("toggle", ({ target }) => copyRepeatedText(target), true);
addEventListener("partrefresh", () => {
  initializeServedChart();
  document.querySelectorAll("details.injection[open]").forEach(copyRepeatedText);
});
if (getById("bars")) initializeServedChart();
else if (getById("plot")) initializeOfflineChart();
const sortButtons = [...document.querySelectorAll("#messages .head button")];
if (sortButtons.length) initializeSorting(getById("message-list"), sortButtons);
