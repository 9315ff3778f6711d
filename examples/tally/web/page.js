/**
 * The view's event payload. A group is a region, or a window named by its start time.
 * @typedef {{item: string, count: number}} Entry
 * @typedef {{name: string, total: number, top: Entry[]}} Group
 * @typedef {{total: number, top: Entry[], windows: Group[], regions: Group[]}} Summary
 */

/** @param {string} id */
const $ = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const statusOutput = /** @type {HTMLOutputElement} */ ($("answer"));
const offlineMessage = "The view is not running. Start it, and send again.";
/** @param {number} n */
const formatNumber = (n) => n.toLocaleString();

/**
 * Strings become text nodes, so user input is never parsed as HTML.
 * @param {string} tag @param {string} className @param {(Node | string)[]} children
 */
function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/** @param {number} share */
function createBar(share) {
  const element = createElement("span", "bar");
  element.style.setProperty("--share", String(share));
  return element;
}

/** @param {Summary} summary */
function renderSummary({ total, top, windows, regions }) {
  $("total").textContent = formatNumber(total);
  $("top").replaceChildren(...top.map(({ item, count }) =>
    createElement("li", "", createElement("bdi", "item", item), createBar(count / top[0].count), createElement("span", "count", formatNumber(count)))));

  const recent = windows.slice(-6);
  const maxTotal = Math.max(...recent.map((w) => w.total));
  $("windows").replaceChildren(...recent.map(({ name, total, top }) =>
    createElement("li", "", createElement("bdi", "item", top[0].item), createBar(total / maxTotal), createElement("span", "count", formatNumber(total)),
      createElement("small", "", new Date(name).toLocaleTimeString([], { hourCycle: "h23" })))));

  $("regions").replaceChildren(...regions.map(({ name, total, top }) =>
    createElement("li", "", createElement("bdi", "name", name),
      createElement("span", "favourites", ...top.map(({ item, count }) =>
        createElement("span", "", createElement("bdi", "item", item), createElement("small", "", formatNumber(count))))),
      createElement("span", "count", formatNumber(total)))));
}

/** @type {EventSource | undefined} */
let events;
/** @param {string} kind */
function subscribeToEvents(kind) {
  events?.close();
  events = new EventSource(`${kind}/events`);
  events.onopen = () => { if (statusOutput.value === offlineMessage) statusOutput.value = ""; };
  events.onerror = () => { $("connection").textContent = "Reconnecting…"; };
  events.onmessage = ({ data }) => {
    $("connection").textContent = "";
    $("kind-label").textContent = document.body.className = kind;
    renderSummary(JSON.parse(data));
  };
}
$("kinds").onchange = ({ target }) => subscribeToEvents(/** @type {HTMLInputElement} */ (target).value);
subscribeToEvents("emoji");

// The second click of a double click can follow the response to the first.
$("send").onclick = (event) => { if (event.detail > 1) event.preventDefault(); };
$("post").onsubmit = async (event) => {
  event.preventDefault();
  if ($("send").ariaDisabled === "true") return;
  $("send").ariaDisabled = "true";
  statusOutput.value = "Sending…";
  const fields = /** @type {string[][]} */ ([...new FormData(/** @type {HTMLFormElement} */ (event.target))]);
  try {
    const response = await fetch("posts", { method: "POST", body: new URLSearchParams(fields) });
    statusOutput.value = response.ok ? "Posted." : await response.text();
    if (response.ok || response.status === 504) /** @type {HTMLInputElement} */ ($("text")).value = "";
  } catch {
    statusOutput.value = offlineMessage;
  }
  $("send").ariaDisabled = "false";
};
