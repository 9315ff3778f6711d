/**
 * The server's event payload. An empty list may be null.
 * @typedef {{id: string, customer: string, drink: string, retries: number}} Ticket
 * @typedef {{name: string, activity: keyof typeof activityLabels, currentTicket: Ticket | null, seconds: number, leaving: boolean}} Barista
 * @typedef {{waiting: Ticket[] | null, baristas: Barista[] | null, table: Ticket[] | null, served: Ticket[] | null,
 *   servedCount: number, rejectedCount: number, rush: boolean, leaveTable: boolean}} Board
 * @typedef {{board: Board, backlog: number, maxBacklog: number, tableSize: number,
 *   state: string, reason: string, paused: boolean}} Snapshot
 */

/** @param {string} id */
const $ = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {HTMLElement} li @param {string} selector */
const findChild = (li, selector) => /** @type {HTMLElement} */ (li.querySelector(selector));
/** @param {HTMLElement} list */
const getRows = (list) => /** @type {HTMLElement[]} */ ([...list.children]);
const statusOutput = /** @type {HTMLOutputElement} */ ($("answer"));
const faces = { idle: "🙂", brewing: "😊", holding: "😬", mopping: "😵" };
const activityLabels = { idle: "free", brewing: "brewing", holding: "table is full", mopping: "mopping up" };

/**
 * All user input is inserted through textContent, so it is never parsed as HTML.
 * @param {HTMLElement} element @param {string | number} text
 */
function setText(element, text) {
  if (element.textContent !== String(text)) element.textContent = String(text);
}

/**
 * Reuses each item's element between snapshots, which preserves focus and animations.
 * @template T
 * @param {HTMLElement} list @param {T[] | null} items @param {string} template
 * @param {(item: T) => string} getKey @param {(li: HTMLElement, item: T) => void} fill
 */
function renderList(list, items, template, getKey, fill) {
  items ??= [];
  const prototype = /** @type {HTMLTemplateElement} */ ($(template)).content.firstElementChild;
  const keys = items.map(getKey);
  getRows(list).filter((li) => !keys.includes(/** @type {string} */ (li.dataset.key))).forEach((li) => li.remove());
  items.forEach((item, i) => {
    const li = getRows(list).slice(i).find((li) => li.dataset.key === keys[i]) ??
      /** @type {HTMLElement} */ (prototype?.cloneNode(true));
    li.dataset.key = keys[i];
    fill(li, item);
    if (list.children[i] !== li) list.insertBefore(li, list.children[i] ?? null);
  });
}

/** @param {HTMLElement} list @param {Ticket[] | null} tickets */
function renderTickets(list, tickets) {
  renderList(list, tickets, "ticket", (t) => t.id, (li, { customer, drink, retries }) => {
    li.dataset.drink = drink;
    li.classList.toggle("again", retries > 0);
    setText(findChild(li, "bdi"), customer);
    setText(findChild(li, "small"), retries ? `try ${retries + 1}: ${drink}` : drink);
  });
}

/** @param {HTMLElement} li @param {Barista} barista */
function renderBarista(li, { name, activity, currentTicket, seconds, leaving }) {
  li.dataset.activity = activity;
  li.style.setProperty("--brew", `${seconds}s`);
  setText(findChild(li, ".face"), faces[activity]);
  setText(findChild(li, "b"), name);
  setText(findChild(li, "small"), leaving ? "finishing up" : activityLabels[activity]);
  for (const button of li.querySelectorAll("button")) {
    button.dataset.post = `baristas/${name}/${button.className}`;
    button.ariaLabel = `${button.textContent} ${name}`;
  }
  findChild(li, ".trip").ariaDisabled = String(!currentTicket);
  renderTickets(findChild(li, "ul"), currentTicket && [currentTicket]);
}

/** @param {string} id @param {boolean} on @param {[label: string, path: string]} whenOn @param {[label: string, path: string]} whenOff */
function renderToggle(id, on, whenOn, whenOff) {
  const [label, path] = on ? whenOn : whenOff;
  setText($(id), label);
  $(id).dataset.post = path;
  $(id).classList.toggle("on", on);
}

/** @param {Snapshot} snapshot */
function renderSnapshot({ board, backlog, maxBacklog, tableSize, state, reason, paused }) {
  setText($("served-count"), board.servedCount);
  setText($("turned-away"), board.rejectedCount);
  setText($("state"), $("stage").dataset.state = state || "starting");
  setText($("reason"), reason);
  setText($("backlog"), backlog < maxBacklog ? `${backlog} of ${maxBacklog} unfinished` : "full: the till answers 429");
  setText($("places"), `${board.table?.length ?? 0} of ${tableSize} places`);
  Object.assign($("pressure"), { max: maxBacklog, low: maxBacklog / 2, high: maxBacklog - 1, value: backlog });
  renderToggle("rush", board.rush, ["Stop the rush", "rush/stop"], ["Start a rush", "rush/start"]);
  renderToggle("leave", board.leaveTable, ["Clear the table", "table/clear"], ["Leave the table full", "table/leave"]);
  renderToggle("pause", paused, ["Resume the baristas", "resume"], ["Pause the baristas", "pause"]);
  renderTickets($("waiting"), board.waiting);
  renderList($("baristas"), board.baristas, "barista", (b) => b.name, renderBarista);
  renderTickets($("table"), board.table);
  renderTickets($("served"), board.served);
}

const events = new EventSource("events");
/** @param {MessageEvent<string>} message */
events.onmessage = ({ data }) => renderSnapshot(JSON.parse(data));
events.onopen = clearError;
events.onerror = () => {
  setText($("state"), $("stage").dataset.state = "closed");
  setText($("reason"), "The shop is not running. This page reconnects automatically.");
};

const errorDisplayMilliseconds = 15000;
let errorTimer = 0;
function clearError() {
  clearTimeout(errorTimer);
  if (statusOutput.className === "refused") statusOutput.value = statusOutput.className = "";
}

/** @param {string} path @param {URLSearchParams} [body] */
async function sendPost(path, body) {
  clearError();
  const response = await fetch(path, { method: "POST", body }).catch(() => null);
  if (response?.status === 204) return;
  statusOutput.className = response?.ok ? "accepted" : "refused";
  clearTimeout(errorTimer);
  errorTimer = setTimeout(clearError, errorDisplayMilliseconds);
  if (!response) statusOutput.value = "The shop is not running.";
  else if (!response.ok) statusOutput.value = `${response.status} · ${await response.text()}`;
  else statusOutput.value = `${response.status} · One ${body?.get("drink")} for ${body?.get("customer")}, coming up.`;
}

document.onclick = ({ target }) => {
  const path = /** @type {HTMLElement} */ (target).dataset.post;
  if (path) sendPost(path);
};
// The second click of a double click can follow the response to the first.
$("order").onclick = (event) => { if (event.detail > 1) event.preventDefault(); };
$("till").onsubmit = async (event) => {
  event.preventDefault();
  if ($("order").ariaDisabled === "true") return;
  $("order").ariaDisabled = "true";
  statusOutput.className = "";
  statusOutput.value = "Sending…";
  const fields = /** @type {string[][]} */ ([...new FormData(/** @type {HTMLFormElement} */ (event.target))]);
  await sendPost("orders", new URLSearchParams(fields)).finally(() => { $("order").ariaDisabled = "false"; });
};
