// This module renders the list of the group's stages, with their alerts.
import { createBadge, createHtmlElement, formatCount, formatDuration, formatNumber, getElement, updateChildren } from "./util.js";

/** @typedef {Record<string, any>} Stage */

const expectedStates = ["", "flowing", "idle", "paused", "throttled", "rebalancing"];

/** @param {Stage} stage */
const listAlerts = (stage) => [
  stage.stale && `No commit for ${formatDuration(Math.floor(stage.age_seconds))}: the stage may be frozen, or cut off from Kafka`,
  stage.worker && `Worker ${stage.worker} is ${stage.worker_problem}`,
  stage.blocked_partition && `Partition ${stage.blocked_partition} is blocked`,
].filter(Boolean);

/** @param {Stage} stage */
const hasProblem = (stage) => listAlerts(stage).length > 0 || !expectedStates.includes(stage.state);

/** @param {Stage} stage */
function createStageItem(stage) {
  const name = stage.admin_url && !stage.self ? createHtmlElement("a", { href: stage.admin_url }, stage.name) : createHtmlElement("b", {}, stage.name);
  const load = stage.self || stage.partitions ? `lag ${formatNumber(stage.lag)}, ${formatCount(stage.partitions, "partition")}, ${formatCount(stage.workers, "worker")}` : "standing by";
  return createHtmlElement("li", {},
    createHtmlElement("p", {}, name, stage.self ? " (this stage) " : " ", createBadge(stage.stale ? "stale" : stage.state || "unknown")),
    createHtmlElement("p", { class: "muted" }, load),
    ...listAlerts(stage).map((alert) => createHtmlElement("p", { class: "alert" }, alert)));
}

/** @param {Record<string, any>} status The body of /status. */
export function drawGroup(status) {
  /** @type {Stage[]} */
  const stages = status.stages;
  getElement("stages").hidden = stages.length < 2 && !stages.some((stage) => listAlerts(stage).length);
  updateChildren(getElement("stages-title"), `${formatCount(stages.length, "stage")}, with a lag of ${formatNumber(status.group_lag)}`);
  const list = getElement("stage-list");
  // Reordering under the pointer would change a link's target.
  const order = list.matches(":hover") && list.dataset.order ? JSON.parse(list.dataset.order)
    : stages.toSorted((a, b) => Number(hasProblem(b)) - Number(hasProblem(a))).map((stage) => stage.name);
  list.dataset.order = JSON.stringify(order);
  updateChildren(list, ...stages.toSorted((a, b) => order.indexOf(a.name) - order.indexOf(b.name)).map(createStageItem));
}
