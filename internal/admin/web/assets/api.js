// This module sends requests to the stage, and shows their results.
import { addSessionKey } from "./session.js";
import { getElement, updateChildren } from "./util.js";

// requestTimeout, in milliseconds, exceeds the stage's own timeouts.
const requestTimeout = 40000;

/** The notice stays until the next one, or until it is closed. @param {string} message */
export function showNotice(message) {
  updateChildren(getElement("notice"), message);
  getElement("notice-box").hidden = !message;
}
getElement("notice-close").addEventListener("click", () => showNotice(""));

/** Returns the reply, or throws an Error with a message to show. @param {string} path @param {object} body */
export async function postRequest(path, body) {
  const reply = await fetch(addSessionKey(path), { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(requestTimeout) }).catch(() => {
    throw new Error("the stage did not respond, so the result is unknown.");
  });
  if (!reply.ok) throw new Error((await reply.text()).trim());
  return reply.json();
}

/** Shows the notice that formatReply returns. @param {string} action @param {object} body @param {(reply: any) => string} formatReply */
export async function postAction(action, body, formatReply) {
  showNotice(`Waiting for the result of the ${action} request.`);
  try {
    showNotice(formatReply(await postRequest(action, body)));
  } catch (error) {
    showNotice(`The ${action} request failed: ${/** @type {Error} */ (error).message}`);
  }
  document.dispatchEvent(new Event("action-end"));
}
