// This module polls the stage, and draws its status.
import { formatLimits } from "./actions.js";
import { postAction } from "./api.js";
import { addPoints, drawCharts } from "./charts.js";
import { drawGroup } from "./group.js";
import { drawPipeline } from "./pipeline.js";
import { drawTopics } from "./records.js";
import { addSessionKey, deleteSessionKey, getSessionKey } from "./session.js";
import { drawTables } from "./tables.js";
import { createHtmlElement, formatTime, getElement, getInput, updateChildren } from "./util.js";

// These durations are in milliseconds. A frame without the history has the last 10 s of points.
const pollInterval = 500;
const pollTimeout = 4000;
const maxFrameGap = 5000;

/** @type {Record<string, any> | undefined} */
let latestStatus;
let receivedAt = 0;

async function pollStatus() {
  try {
    const query = Date.now() - receivedAt > maxFrameGap ? "&history" : "";
    const reply = await fetch(addSessionKey("frame") + query, { signal: AbortSignal.timeout(pollTimeout) });
    if (reply.status === 401) return location.replace("./?sign-in"); // The token has changed, or the session key is lost.
    const frame = await reply.json();
    receivedAt = Date.now();
    addPoints(frame.points);
    drawStatus(frame.status);
  } catch {
    setLive(false);
    document.title = "disconnected · Weir";
    updateChildren(getElement("offline"), `Disconnected from the stage; reconnecting.${latestStatus ? ` The data shown is from ${formatTime(latestStatus.at)}.` : ""}`);
  }
  setTimeout(pollStatus, pollInterval);
}

/** @param {Record<string, any>} status */
function drawStatus(status) {
  latestStatus = status;
  setLive(true);
  getElement("main").hidden = false;
  document.title = `${status.state} · ${status.group} · Weir`;
  updateChildren(getElement("group"), status.group);
  updateChildren(getElement("share"), `showing ${status.share}`);
  updateChildren(getElement("limit-current"), formatLimits(status.controls));
  updateChildren(getElement("warnings"), ...status.warnings.map((/** @type {string} */ warning) => createHtmlElement("p", { class: "banner" }, `Warning: ${warning}`)));
  drawGroup(status);
  drawPipeline(status);
  drawCharts();
  drawTables(status);
  drawTopics(status.topics);
}

/** @param {boolean} live */
function setLive(live) {
  document.body.className = live ? "live" : "offline";
  getElement("offline").hidden = live;
  const controls = latestStatus?.controls;
  getInput("pause").disabled = !live || controls.group_paused;
  getInput("resume").disabled = !live || !(controls.group_paused || controls.stage_paused);
  getInput("limit-open").disabled = !live;
  updateChildren(getElement("connection"), live ? "Live" : "Disconnected");
}

getElement("sign-out").hidden = !getSessionKey();
getElement("sign-out").addEventListener("click", () => {
  // Deleting the key ends the session even if the stage is unreachable. The next poll shows the sign-in page.
  deleteSessionKey();
  postAction("sign-out", {}, () => "Signed out.");
});

pollStatus();
