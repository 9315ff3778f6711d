// This module renders a table whose rows do not move under the pointer.
import { createHtmlElement, formatCount, getElement, updateChildren } from "./util.js";

/** @typedef {import("./util.js").Child} Child */
/** @typedef {[heading: string, style: string, cell: (row: any) => Child[]]} Column */

const maxRows = 100;

/** The rows last drawn in each table, by key. @type {Map<string, Map<string, any>>} */
const drawnRows = new Map();
/** The id of the table that the pointer is over. */
let hoveredId = "";
document.addEventListener("pointerover", ({ target }) => (hoveredId = /** @type {Element} */ (target).closest(".rows")?.id ?? ""));
document.addEventListener("pointerout", ({ relatedTarget }) => relatedTarget || (hoveredId = ""));

/** @param {any} row */
const getRowKey = (row) => JSON.stringify([row.record, row.at, row.topic, row.partition, row.name, row.address, row.start, row[0]]);

/**
 * While the pointer is over the table, its rows keep their order, and one that has ended is dimmed.
 * @param {string} id @param {string} empty @param {any[]} rows @param {Column[]} columns
 * @param {string} [footer] Says which rows are omitted.
 */
export function drawTable(id, empty, rows, columns, footer = "") {
  const current = new Map(rows.map((row) => [getRowKey(row), row]));
  const previous = (id === hoveredId && drawnRows.get(id)) || [];
  const shown = [...new Map([...previous, ...current])].slice(0, maxRows);
  drawnRows.set(id, new Map(shown));
  if (!shown.length) return updateChildren(getElement(id), createHtmlElement("p", { class: "muted" }, empty));
  const head = createHtmlElement("tr", {}, ...columns.map(([heading, style]) => createHtmlElement("th", { class: style, scope: "col" }, heading)));
  const body = shown.map(([key, row]) => createHtmlElement("tr", current.has(key) ? {} : { class: "ended", inert: "" },
    ...columns.map(([heading, style, cell]) => createHtmlElement("td", { class: style, "data-label": heading }, ...cell(row)))));
  const more = rows.length > maxRows ? `${formatCount(rows.length - maxRows, "more row")} in /status.` : footer;
  updateChildren(getElement(id), createHtmlElement("table", {}, createHtmlElement("thead", {}, head), createHtmlElement("tbody", {}, ...body)), createHtmlElement("p", { class: "muted" }, more));
}

/** @param {string} text */
export const createNote = (text) => createHtmlElement("small", {}, text);

/** @param {Record<string, any>} record */
export const formatKey = ({ key }) => (key ? `key ${key}` : `${key === null ? "null" : "empty"} key`);

/** @param {Record<string, any>} record */
export const createRecordCell = (record) => [createHtmlElement("code", {}, record.record), createNote(formatKey(record))];

/** Returns a button that actions.js or records.js handles by its data attribute. @param {string} label @param {Record<string, any>} record */
export const createActionButton = (label, { record, queue }) =>
  createHtmlElement("button", { [`data-${label.toLowerCase()}`]: record, "data-has-queue": String(queue > 1), "aria-label": `${label} ${record}` }, label);
