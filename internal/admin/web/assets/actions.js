// This module sends pause, resume, limit, retry and skip requests.
import { postAction } from "./api.js";
import { formatCount, formatNumber, getDialog, getElement, getInput, updateChildren } from "./util.js";

/** A stage of the previous release is not listed, and ignores the group's controls. @param {Record<string, any>} status */
function formatUncontrolledPartitions({ group_partitions: total, stages }) {
  const count = stages.reduce((/** @type {number} */ rest, /** @type {{partitions: number}} */ stage) => rest - stage.partitions, total);
  return count > 0 ? ` This may not apply to ${formatCount(count, "partition")}: unless they are being reassigned, a stage of the previous release owns them.` : "";
}

/** @param {{stages: Record<string, any>[]}} status */
const formatPausedStages = ({ stages }) => stages.filter((stage) => !stage.self && !stage.stale && stage.state === "paused")
  .map((stage) => ` Stage ${stage.name} is still paused: resume it on its own page.`).join("");

// Pause and Resume are separate buttons, so that a second click cannot undo the first.
getElement("pause").addEventListener("click", () => postAction("pause", {}, (status) => `Paused the group.${formatUncontrolledPartitions(status)}`));
getElement("resume").addEventListener("click", () =>
  postAction("resume", {}, (status) => (status.paused ? "Resumed, but --schedule still pauses the group." : `Resumed the group.${formatPausedStages(status)}`)));

/** @type {Record<string, string>} */
const sourceLabels = { flag: "a flag", operator: "an operator", schedule: "--schedule", "other-stage": "another stage's flags" };

/** @param {Record<string, any>} controls */
export function formatLimits({ max_in_flight: maxInFlight, rate }) {
  /** @param {Record<string, any>} limit @param {string} unit @param {string} absent */
  const formatLimit = (limit, unit, absent) => (limit.value ? `${limit.value} ${unit} (set by ${sourceLabels[limit.source]})` : absent);
  return `The group's limits: ${formatLimit(maxInFlight, "in flight", "no in-flight limit")}, ${formatLimit(rate, "per second", "no rate limit")}.`;
}

const limitForm = /** @type {HTMLFormElement} */ (getElement("limit-form"));
getElement("limit-open").addEventListener("click", () => {
  limitForm.reset();
  getDialog("limit").showModal();
});
getElement("limit-cancel").addEventListener("click", () => getDialog("limit").close());
limitForm.addEventListener("submit", ({ submitter }) => {
  const changes = [...new FormData(limitForm)].filter(([, value]) => value !== "").map(([name, value]) => [name, Number(value)]);
  const isReset = submitter?.id === "limit-reset";
  if (isReset || changes.length) postAction("limit", isReset ? { reset: true } : Object.fromEntries(changes), (status) => formatLimits(status.controls) + formatUncontrolledPartitions(status));
});

/** Selects one record, or every held record if record is empty. @param {string} record */
const createSelection = (record) => (record ? { record } : { all: true });

/** Lists what has happened to the records of a skip or a retry. @param {Record<string, any>} reply */
function formatResults(reply) {
  const labels = { done: "succeeded", dead_lettered: "dead-lettered", held: "held again", lost: "lost to a rebalance", pending: "pending" };
  const counts = Object.entries(labels).filter(([field]) => reply[field]).map(([field, label]) => `${formatNumber(reply[field])} ${label}`);
  const pendingNote = reply.pending ? " A restart or rebalance discards what is pending." : "";
  return `${counts.join(", ") || "none is held"}.${pendingNote}${reply.error ? ` Error: ${reply.error}` : ""}`;
}

let recordToSkip = "";

document.addEventListener("click", ({ target }) => {
  const { retry, skip, hasQueue } = /** @type {HTMLElement} */ (target).dataset;
  if (retry !== undefined) postAction("retry", createSelection(retry), (reply) => `Retried ${formatCount(reply.retried, "record")}: ${formatResults(reply)}`);
  if (skip === undefined) return;
  recordToSkip = skip;
  updateChildren(getElement("skip-record"), skip || "all held records of this stage");
  getElement("skip-rest").hidden = hasQueue !== "true";
  getInput("skip-key").checked = false;
  getDialog("skip").showModal();
});

getElement("skip-confirm").addEventListener("click", () =>
  postAction("skip", { ...createSelection(recordToSkip), whole_key: getInput("skip-key").checked }, (reply) => {
    const count = formatCount(reply.skipped, "record");
    return reply.dead_lettered === reply.skipped ? `Skipped ${count} to the dead-letter topic.` : `The skip of ${count} is not complete: ${formatResults(reply)}`;
  }));
