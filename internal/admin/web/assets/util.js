// This module has the formatting and DOM helpers. No dashboard script parses text as
// HTML.

/** @param {number} n */
export const formatNumber = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });

/** @param {number} n */
export const formatCompactNumber = (n) => n.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} n @param {string} noun */
export const formatCount = (n, noun) => `${formatNumber(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {string | number} time */
export const formatTime = (time) => new Date(time).toLocaleTimeString("en-GB");

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds <= 0) return "0 s";
  if (seconds < 0.001) return `${formatNumber(seconds * 1e6)} µs`;
  if (seconds < 0.1) return `${formatNumber(seconds * 1e3)} ms`;
  if (seconds < 0.995) return `${Math.round(seconds * 100) * 10} ms`;
  if (seconds < 100) return `${formatNumber(seconds)} s`;
  if (seconds < 6000) return `${formatNumber(seconds / 60)} min`;
  return seconds < 172800 ? `${formatNumber(seconds / 3600)} h` : `${formatNumber(seconds / 86400)} days`;
}

/** @param {number} n */
export const formatBytes = (n) => (n < 2 ** 20 ? `${formatNumber(n / 2 ** 10)} KiB` : `${formatNumber(n / 2 ** 20)} MiB`);

/** @param {string} id */
export const getElement = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const getInput = (id) => /** @type {HTMLInputElement} */ (getElement(id));

/** @param {string} id */
export const getDialog = (id) => /** @type {HTMLDialogElement} */ (getElement(id));

/** The number of held records or dead letters in one reply. */
export const pageSize = 20;

/** @typedef {Node | string} Child */
/** @typedef {(tag: string, attributes?: Record<string, string | number>, ...children: Child[]) => Element} ElementFactory */

/** @type {(namespace: string) => ElementFactory} */
const createElementFactory = (namespace) => (tag, attributes = {}, ...children) => {
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
};

export const createHtmlElement = createElementFactory("http://www.w3.org/1999/xhtml");
export const createSvgElement = createElementFactory("http://www.w3.org/2000/svg");

/** @param {string} state */
export const createBadge = (state) => createHtmlElement("span", { class: "badge", "data-state": state }, state);

/**
 * Updates parent's children in place, reusing the nodes that are unchanged, so that
 * focus, text selection and a click in progress are preserved.
 * @param {Node} parent @param {Child[]} children
 */
export function updateChildren(parent, ...children) {
  children.forEach((child, i) => {
    const newNode = typeof child === "string" ? document.createTextNode(child) : child;
    const existingNode = parent.childNodes[i];
    if (!existingNode) parent.appendChild(newNode);
    else if (!existingNode.cloneNode().isEqualNode(newNode.cloneNode())) existingNode.replaceWith(newNode);
    else updateChildren(existingNode, ...newNode.childNodes);
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}
