// This module finds records, shows their values, and browses, replays and dismisses dead letters.
import { postAction, postRequest, showNotice } from "./api.js";
import { createActionButton, createNote, createRecordCell, drawTable } from "./table.js";
import { createHtmlElement, formatCount, formatNumber, getDialog, getElement, getInput, pageSize, updateChildren } from "./util.js";

/** @typedef {Record<string, any>} Row */

/** The number of each element's latest request. @type {Map<string, number>} */
const requestNumbers = new Map();

/**
 * Shows a request's progress or error in an element. A reply is ignored if a later request has started.
 * @param {string} id @param {string} path @param {object} body @param {(reply: any) => void} drawReply
 */
async function loadElement(id, path, body, drawReply) {
  const number = (requestNumbers.get(id) ?? 0) + 1;
  requestNumbers.set(id, number);
  updateChildren(getElement(id), createHtmlElement("p", { class: "muted" }, "Loading."));
  const reply = await postRequest(path, body).catch((error) => error);
  if (number !== requestNumbers.get(id)) return;
  if (reply instanceof Error) updateChildren(getElement(id), createHtmlElement("p", { class: "alert" }, `The request failed: ${reply.message}`));
  else drawReply(reply);
}

/** @type {object | undefined} */
let findRequest;

getElement("find-form").addEventListener("submit", (event) => {
  event.preventDefault();
  const query = getInput("find-query").value;
  findRequest = getInput("find-kind").value === "key" ? { key: query } : { record: query.trim() };
  loadMatches();
});
// An action may have changed the state of a match.
document.addEventListener("action-end", loadMatches);

function loadMatches() {
  if (!findRequest) return;
  loadElement("find-table", "find", findRequest, ({ matches, notes }) =>
    drawTable("find-table", ["No record was found.", ...notes].join(" "), matches, [
      ["Record", "", (m) => [createHtmlElement("code", {}, m.record)]],
      ["State", "", (m) => [m.state]],
      ["Reason", "text", (m) => [m.reason, " ", m.admin_url ? createHtmlElement("a", { href: m.admin_url }, "Open that stage") : ""]],
      ["", "action", (m) => (m.state === "held" ? ["Value", "Retry", "Skip"] : m.state === "dead-lettered" ? ["Value", "Replay", "Dismiss"] : []).map((label) => createActionButton(label, m))],
    ], notes.join(" ")));
}

let letterStart = 0;

/** @param {number} start */
function loadLetters(start) {
  letterStart = start;
  const request = { topic: getInput("letter-topic").value, pending: getInput("letter-pending").checked, start };
  loadElement("letter-table", "dead-letters", request, ({ total, letters }) => {
    if (start > 0 && !letters.length) return loadLetters(0);
    getElement("letter-previous").hidden = start === 0;
    getElement("letter-next").hidden = start + letters.length >= total;
    drawTable("letter-table", "No dead letter matches.", letters, [
      ["Record", "", createRecordCell],
      ["State", "", (l) => [l.state, createNote(new Date(l.at).toLocaleString("en-GB"))]],
      ["Cause", "", (l) => [l.cause, createNote(l.outcome_unknown ? "outcome unknown" : "")]],
      ["Error", "text", (l) => [l.error]],
      ["", "action", (l) => (l.state === "pending" ? ["Value", "Replay", "Dismiss"] : ["Value"]).map((label) => createActionButton(label, l))],
    ], `${formatNumber(start + 1)} to ${formatNumber(start + letters.length)} of ${formatCount(total, "dead letter")}, newest first.`);
  });
}
getElement("letter-load").addEventListener("click", () => loadLetters(0));
getElement("letter-previous").addEventListener("click", () => loadLetters(Math.max(letterStart - pageSize, 0)));
getElement("letter-next").addEventListener("click", () => loadLetters(letterStart + pageSize));

/** @param {string[]} topics */
export const drawTopics = (topics) => updateChildren(getElement("letter-topic"), ...topics.map((topic) => createHtmlElement("option", { value: topic }, topic)));

document.addEventListener("click", ({ target }) => {
  const { value, replay, dismiss } = /** @type {HTMLElement} */ (target).dataset;
  for (const [name, record] of Object.entries({ value, replay, dismiss })) {
    if (!record) continue;
    showNotice("");
    updateChildren(getElement(`${name}-record`), record);
    getInput("replay-superseded").checked = false;
    getDialog(name).showModal();
  }
  if (value) {
    loadElement("value-text", "value", { record: value }, ({ text, bytes }) =>
      updateChildren(getElement("value-text"), createHtmlElement("pre", {}, text ?? ""), createNote(text === null ? "The value is null." : formatCount(bytes, "byte"))));
  }
});
getDialog("value").addEventListener("close", () => updateChildren(getElement("value-text")));

for (const action of ["replay", "dismiss"]) {
  getElement(`${action}-confirm`).addEventListener("click", async () => {
    const options = action === "replay" ? { allow_superseded: getInput("replay-superseded").checked } : {};
    await postAction(action, { record: getElement(`${action}-record`).textContent, ...options }, (reply) => reply.summary);
    loadLetters(letterStart);
  });
}
