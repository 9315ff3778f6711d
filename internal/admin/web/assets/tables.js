// This module renders the tables below the charts.
import { postRequest } from "./api.js";
import { createActionButton, createNote, createRecordCell, drawTable, formatKey } from "./table.js";
import { createBadge, createHtmlElement, formatCount, formatDuration, formatNumber, formatTime, getElement, pageSize, updateChildren } from "./util.js";

/** @typedef {Record<string, any>} Row */
/** @typedef {import("./util.js").Child} Child */

const maxSlots = 32;
const maxStalls = 50;

/** @param {Row} status The body of /status. */
export function drawTables(status) {
  const canRetry = status.on_failure === "hold";
  const createActions = (/** @type {Row} */ record) => (canRetry ? ["Retry", "Skip", "Value"] : ["Skip", "Value"]).map((label) => createActionButton(label, record));
  drawTable("worker-table", "No worker is connected.", status.workers, [
    ["Worker", "text", (w) => [w.name, createHtmlElement("small", { class: "error" }, w.problem && `${w.problem}: ${w.problem_detail}`), w.error ? createHtmlElement("small", { class: "error" }, w.error) : createNote(w.address)]],
    ["Slots", "gauge", (w) => [createSlotGauge(w), createNote(`${w.running} of ${w.slots} busy${w.limit < w.slots ? `, limit ${w.limit}` : ""}`)]],
    ["In flight", "numeric", (w) => [formatNumber(w.in_flight)]],
    ["Credit", "numeric", (w) => [formatNumber(w.credit)]],
    ["Done", "numeric", (w) => [formatNumber(w.done)]],
  ]);
  drawTable("partition-table", "This stage owns no partitions.", status.partitions, [
    ["Partition", "", (p) => [`${p.topic}:${p.partition}`, createHtmlElement("small", { class: "error" }, [p.blocked && "blocked", p.full && "full"].filter(Boolean).join(", "))]],
    ["Lag", "numeric", (p) => [formatNumber(p.lag)]],
    ["Committed", "numeric", (p) => [p.committed < 0 ? "–" : String(p.committed)]],
    ["Oldest unfinished", "text", (p) => (p.oldest ? [createHtmlElement("code", {}, p.oldest.record), createRecordNote(p.oldest)] : ["–"])],
    // Show Skip only for records older than 5 s, so that its target does not change just
    // before a click.
    ["", "action", (p) => (p.oldest?.seconds > 5 ? [createActionButton("Skip", p.oldest)] : [])],
  ]);
  drawTable("retry-table", "No key is waiting for a retry.", status.retrying, [
    ["Record", "", createRecordCell],
    ["Tries", "numeric", (r) => [formatNumber(r.tries), createNote(`next in ${Math.ceil(r.retry_in_seconds)} s`)]],
    ["Queued", "numeric", (r) => [formatNumber(Math.max(r.queue - 1, 0))]],
    ["Last error", "text", (r) => [r.error]],
    ["", "action", createActions],
  ], status.retrying.length >= pageSize ? `The oldest ${status.retrying.length} of ${formatCount(status.blocked_keys, "blocked key")}. Use Find for the others.` : "");
  getElement("retry-all").hidden = !canRetry;
  drawHeldRecords(status, createActions);
  drawTable("dead-letter-table", "None since the stage started.", status.dead_letters, [
    ["Record", "", createRecordCell],
    ["Cause", "", (d) => [d.cause, createNote(formatTime(d.at))]],
    ["Error", "text", (d) => [d.error]],
  ], status.dead_lettered > status.dead_letters.length ? `The last ${status.dead_letters.length} of ${formatNumber(status.dead_lettered)}. Use Browse for the others.` : "");
  drawTable("stall-table", "None since the stage started.", status.stalls, [
    ["Cause", "", (stall) => [createBadge(stall.state)]],
    ["Started", "", (stall) => [formatTime(stall.start)]],
    ["Duration", "numeric", (stall) => [formatDuration(stall.seconds), createNote(stall.ongoing ? "ongoing" : "")]],
    ["Initial reason", "text", (stall) => [createNote(stall.reason)]],
  ], status.stalls.length >= maxStalls ? `The last ${maxStalls} stalls.` : "");
  const stateDurations = Object.entries(status.seconds_in_state).filter(([, seconds]) => seconds > 0).sort((a, b) => b[1] - a[1]);
  const total = stateDurations.reduce((sum, [, seconds]) => sum + seconds, 0);
  drawTable("state-table", "The stage has just started.", stateDurations, [
    ["State", "", ([state]) => [createBadge(state)]],
    ["Share", "text", ([state, seconds]) => [createHtmlElement("meter", { "data-state": state, "aria-label": state, value: (seconds / total).toFixed(2) })]],
    ["Time", "numeric", ([, seconds]) => [formatDuration(seconds)]],
    ["Stalls", "numeric", ([state]) => [String(status.stall_counts[state] ?? "–")]],
  ]);
}

/** The index of the first held record to show. /status has only the first page. */
let heldStart = 0;
getElement("held-previous").addEventListener("click", () => (heldStart = Math.max(heldStart - pageSize, 0)));
getElement("held-next").addEventListener("click", () => (heldStart += pageSize));

/** @param {Row} status @param {(record: Row) => Child[]} createActions */
async function drawHeldRecords(status, createActions) {
  if (heldStart >= status.held_records) heldStart = 0;
  const start = heldStart;
  const records = start ? await postRequest("held", { start }).catch(() => null) : status.held;
  if (!records || start !== heldStart) return;
  getElement("held").hidden = !status.held_records;
  getElement("held-previous").hidden = start === 0;
  getElement("held-next").hidden = start + records.length >= status.held_records;
  const range = status.held_records > records.length ? `, showing ${formatNumber(start + 1)} to ${formatNumber(start + records.length)}` : "";
  updateChildren(getElement("held-title"), formatCount(status.held_records, "held record") + range);
  drawTable("held-table", "", records, [
    ["Record", "", createRecordCell],
    ["Cause", "", (r) => [r.cause || "rejected, not final", createNote(`for ${formatDuration(Math.floor(r.seconds))}`)]],
    ["Queued", "numeric", (r) => [formatNumber(Math.max(r.queue - 1, 0))]],
    ["Error", "text", (r) => [r.error]],
    ["", "action", createActions],
  ]);
}

/** @param {Row} record */
const createRecordNote = (record) => createNote(`${formatKey(record)}, ${record.state} for ${formatDuration(record.seconds)}`);

/** One box for each slot, or for several if there are many. @param {Row} worker */
function createSlotGauge(worker) {
  const boxes = Math.min(worker.slots, maxSlots);
  return createHtmlElement("span", { class: "slots", "aria-hidden": "true" }, ...Array.from({ length: boxes }, (_, i) => {
    const slot = (i * worker.slots) / boxes;
    return createHtmlElement("i", { class: slot < worker.running ? "busy" : slot < worker.limit ? "free" : "off" });
  }));
}
