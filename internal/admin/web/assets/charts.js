// This module draws four line charts on one time axis, with stalls shaded by cause.
import { createBadge, createHtmlElement, createSvgElement, formatCompactNumber, formatDuration, formatNumber, formatTime, getElement, updateChildren } from "./util.js";

/** @typedef {{at: number, stall?: string} & Record<string, any>} Point */

/** @typedef {(n: number) => string} Format */
/** @type {{title: string, series: Record<string, string>, value: Format, tick: Format, minAxisValue: number, labelsStalls?: boolean}[]} */
const charts = [
  { title: "Records per second", series: { out: "out", in: "in" }, value: formatNumber, tick: formatCompactNumber, minAxisValue: 2 },
  { title: "Lag", series: { lag: "records" }, value: formatNumber, tick: formatCompactNumber, minAxisValue: 10, labelsStalls: true },
  { title: "In flight and credit", series: { in_flight: "in flight", credit: "credit" }, value: formatNumber, tick: formatCompactNumber, minAxisValue: 2 },
  { title: "Handler call time", series: { p50: "p50", p99: "p99" }, value: formatDuration, tick: formatDuration, minAxisValue: 1e-5 },
];
const plot = { left: 42, top: 16, bottom: 114 };
const maxPoints = 900;

/** @type {Point[]} */
let points = [];
/** The pointer's position on the time axis, from 0 to 1. */
let pointer = 1;

const range = /** @type {HTMLSelectElement} */ (getElement("range"));
range.addEventListener("change", drawCharts);
addEventListener("resize", drawCharts);
const figures = charts.map(({ title }) => {
  const canvas = /** @type {SVGSVGElement} */ (createSvgElement("svg", { role: "img", "aria-label": `Chart: ${title}` }));
  const legend = createHtmlElement("p", { class: "legend" });
  canvas.addEventListener("pointermove", (event) => {
    const box = canvas.getBoundingClientRect();
    movePointer((event.clientX - box.left - plot.left) / (box.width - plot.left));
  });
  canvas.addEventListener("pointerleave", () => movePointer(1));
  getElement("charts").append(createHtmlElement("figure", { class: "card" }, createHtmlElement("h2", {}, title), legend, canvas));
  return { canvas, legend };
});

/** @param {number} fraction */
function movePointer(fraction) {
  pointer = Math.min(Math.max(fraction, 0), 1);
  drawCharts();
}

/** @param {Point[]} newPoints The latest points, which may overlap the stored ones. */
export function addPoints(newPoints) {
  if (newPoints.length) points = [...points.filter((p) => p.at < newPoints[0].at), ...newPoints].slice(-maxPoints);
}

export function drawCharts() {
  if (!points.length) return;
  const end = points[points.length - 1].at;
  // Shrink the time axis to the available history, but not below one minute.
  const length = Math.min(Number(range.value) * 1000, Math.max(end - points[0].at, 60000));
  const start = end - length;
  const visible = points.filter((p) => p.at >= start);
  const selectedPoint = /** @type {Point} */ (visible.find((p) => p.at >= start + pointer * length));
  const stalls = findStalls(visible);
  updateChildren(getElement("stall-legend"), ...[...new Set(stalls.map((stall) => stall.state))].map(createBadge));

  charts.forEach((chart, i) => {
    const { canvas, legend } = figures[i];
    const fields = Object.keys(chart.series);
    const width = canvas.clientWidth;
    const axisMax = roundUpAxisValue(Math.max(chart.minAxisValue, ...visible.flatMap((p) => fields.map((field) => p[field] ?? 0))));
    /** @param {number} at */
    const x = (at) => plot.left + ((at - start) / length) * (width - plot.left - 1);
    /** @param {number} value */
    const y = (value) => plot.bottom - (value / axisMax) * (plot.bottom - plot.top);

    updateChildren(legend, ...fields.map((field) =>
      createHtmlElement("span", {}, createHtmlElement("b", {}, field in selectedPoint ? chart.value(selectedPoint[field]) : "–"), ` ${chart.series[field]}`)));
    canvas.replaceChildren(
      ...stalls.flatMap(({ state, from, to }) => createStallBand(state, x(from), x(to), chart.labelsStalls)),
      ...[0, axisMax / 2, axisMax].flatMap((value) => [
        createSvgElement("line", { x1: plot.left, x2: width, y1: y(value), y2: y(value) }),
        createSvgElement("text", { x: plot.left - 6, y: y(value) + 3, "text-anchor": "end" }, chart.tick(value)),
      ]),
      ...fields.map((field) => createSvgElement("path", { d: buildPathData(visible, field, x, y) })),
      createSvgElement("text", { x: plot.left, y: plot.bottom + 15 }, formatTime(start)),
      createSvgElement("text", { x: width, y: plot.bottom + 15, "text-anchor": "end" }, formatTime(selectedPoint.at)),
    );
    if (pointer < 1) canvas.append(createSvgElement("line", { class: "cursor", x1: x(selectedPoint.at), x2: x(selectedPoint.at), y1: 0, y2: plot.bottom }));
  });
}

/** @param {Point[]} visible */
function findStalls(visible) {
  /** @type {{state: string, from: number, to: number}[]} */
  const stalls = [];
  visible.forEach((point, i) => {
    if (!point.stall) return;
    if (visible[i - 1]?.stall !== point.stall) stalls.push({ state: point.stall, from: point.at, to: point.at });
    stalls[stalls.length - 1].to = visible[i + 1]?.at ?? point.at;
  });
  return stalls;
}

/** @param {string} state @param {number} left @param {number} right @param {boolean} [labeled] */
function createStallBand(state, left, right, labeled) {
  const band = createSvgElement("rect", { "data-state": state, x: left, y: 0, width: Math.max(right - left, 2), height: plot.bottom }, createSvgElement("title", {}, state));
  if (!labeled || right - left < 9) return [band];
  const fitsHorizontally = right - left > state.length * 6.4;
  const transform = fitsHorizontally ? `translate(${left + 3} 11)` : `translate(${left + 2} 3) rotate(90)`;
  return [band, createSvgElement("text", { "data-state": state, transform }, state)];
}

/**
 * Returns SVG path data for a field, with gaps where samples are missing.
 * @param {Point[]} visible @param {string} field @param {(at: number) => number} x @param {(value: number) => number} y
 */
function buildPathData(visible, field, x, y) {
  return visible.map((point, i) => {
    if (!(field in point)) return "";
    const isContinuous = i > 0 && field in visible[i - 1] && point.at - visible[i - 1].at < 3000;
    return `${isContinuous ? "L" : "M"}${x(point.at).toFixed(1)} ${y(point[field]).toFixed(1)}h0`;
  }).join("");
}

/** @param {number} value */
function roundUpAxisValue(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return /** @type {number} */ ([1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value * 0.999)) * power;
}
