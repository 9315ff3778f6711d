// This module renders the diagnosis and the pipeline diagram.
import { createHtmlElement, formatBytes, formatCount, formatDuration, formatNumber, getElement, updateChildren } from "./util.js";

/** @type {Record<string, string>} */
const elementIdByBottleneck = { source: "source", stage: "stage", key: "stage", link: "transport", slots: "workers", handler: "workers", sink: "sink" };

/** @param {string} id */
const getMeter = (id) => /** @type {HTMLMeterElement} */ (getElement(id).querySelector("meter"));

/** @param {Record<string, any>} status The body of /status. */
export function drawPipeline(status) {
  getElement("diagnosis").dataset.state = status.state;
  updateChildren(getElement("state"), status.state);
  updateChildren(getElement("since"), `for ${formatDuration(Math.floor(status.state_seconds))}`);
  const colon = status.reason.indexOf(":") + 1;
  updateChildren(getElement("headline"), status.reason.slice(0, colon));
  updateChildren(getElement("reason-detail"), status.reason.slice(colon));
  updateChildren(getElement("advice"), .../** @type {string} */ (status.advice).split("`").map((part, i) => (i % 2 ? createHtmlElement("code", {}, part) : part)));

  /** @type {{running: number, slots: number}[]} */
  const workers = status.workers;
  /** @param {"running" | "slots"} field */
  const sumWorkerField = (field) => workers.reduce((sum, worker) => sum + worker[field], 0);
  const catchUpText = status.catch_up_seconds && status.lag > status.in_flight + status.rate_out ? `caught up in ${formatDuration(Math.ceil(status.catch_up_seconds))}` : "";
  setLabels("source", `${formatNumber(status.lag)} behind`, status.topics.join(", "), catchUpText || formatCount(status.partitions.length, "partition"));
  setLabels("fetch", `${formatNumber(status.rate_in)}/s in`);
  setLabels("stage", `${formatNumber(status.buffered)} buffered`, `${formatBytes(status.buffered_bytes)} of ${formatBytes(status.buffer_limit)}`,
    `${formatCount(status.ready_keys, "key")} ready, ${formatNumber(status.blocked_keys)} blocked${status.held_records ? `, ${formatNumber(status.held_records)}\u00a0held` : ""}`);
  setLabels("transport", `${formatNumber(status.in_flight)} in flight`, `credit ${formatNumber(status.credit)}`);
  setLabels("workers", workers.length ? `${formatNumber(sumWorkerField("running"))} of ${formatNumber(sumWorkerField("slots"))} busy` : "None",
    formatCount(workers.length, "worker"), status.call_p50_seconds ? `calls take ${formatDuration(status.call_p50_seconds)}` : "no recent calls");
  setLabels("write", `${formatNumber(status.rate_out)}/s out`);
  setLabels("sink", `${formatNumber(status.finished)} finished`, (status.sink || "no topic") + (status.exactly_once ? ", exactly once" : ""),
    `${formatNumber(status.unwritten)} unwritten, ${formatCount(status.dead_lettered, "dead letter")}`);

  getMeter("stage").value = status.buffered_bytes / (status.buffer_limit || 1);
  getMeter("workers").value = sumWorkerField("running") / (sumWorkerField("slots") || 1);
  setFlowRate("#fetch i", status.rate_in);
  setFlowRate("#transport i", status.rate_out);
  setFlowRate("#transport .reverse", status.state === "flowing" ? status.rate_out : Math.min(status.credit, 1));
  setFlowRate("#write i", status.rate_out);
  for (const part of getElement("pipeline").children) part.classList.toggle("bottleneck", part.id === elementIdByBottleneck[status.bottleneck]);
}

/** @param {string} id @param {string[]} lines */
function setLabels(id, ...lines) {
  getElement(id).querySelectorAll("b, span").forEach((element, i) => updateChildren(element, lines[i]));
}

/** Sets the animation speed, which is logarithmic in rate. @param {string} selector @param {number} rate */
function setFlowRate(selector, rate) {
  const edge = /** @type {HTMLElement} */ (document.querySelector(selector));
  edge.classList.toggle("moving", rate > 0);
  edge.style.setProperty("--animation-period", `${1.2 / (1 + Math.round(Math.log10(1 + rate)))}s`);
}
