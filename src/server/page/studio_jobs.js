// The list of jobs. It asks the server about them for as long as any is running.

import { announce, byId, element, smallButton } from "./dom.js";
import { attempt, getJson, post, remove, showFailure, warn } from "./studio_api.js";

const POLL_MS = 400;
const RETRY_MS = 1500;
const NAMES = { lm: "Writing lyrics", understand: "Describing" };

const rows = new Map();
const followUps = new Map();
let running = new Set();
let timer;
let polls = 0;
let isOutOfReach = false;
let onTakes;

function stateText({ error, ahead, stage, done, total }) {
  if (error) return error;
  if (ahead !== undefined) return ahead ? `Waiting for ${ahead} job${ahead > 1 ? "s" : ""}` : "Starting";
  const name = stage[0].toUpperCase() + stage.slice(1);
  return total ? `${name}, ${Math.floor((100 * done) / total)}%` : name;
}

function makeRow({ id, kind, title }) {
  const dismiss = attempt(async () => {
    running.delete(id);
    await remove(`job?id=${id}`);
    await pollJobs();
    byId("upload").focus({ preventScroll: true });
  });
  const name = element("span", { class: "name", dir: "auto" }, NAMES[kind] ?? (title || "Untitled"));
  const progress = element("progress", { "aria-label": "Progress of this stage" });
  return element("li", {}, name, smallButton("Cancel", "", dismiss), element("p", { class: "quiet" }), progress);
}

// Rows are changed in place, so that their buttons keep the focus.
function show(jobs) {
  for (const [id, row] of rows) {
    if (jobs.some((job) => job.id === id)) continue;
    row.remove();
    rows.delete(id);
  }
  for (const job of jobs) {
    if (!rows.has(job.id)) rows.set(job.id, byId("jobs").appendChild(makeRow(job)));
    const row = rows.get(job.id);
    const [, button, state, progress] = row.children;
    row.className = job.status;
    button.textContent = job.error ? "Dismiss" : "Cancel";
    state.textContent = stateText(job);
    progress.hidden = Boolean(job.error);
    if (job.total) progress.value = job.done / job.total;
    else progress.removeAttribute("value");
  }
  document.title = `${running.size ? `(${running.size}) ` : ""}keel studio`;
}

async function conclude(id, job) {
  const followUp = followUps.get(id);
  followUps.delete(id);
  if (job?.error) announce(`A job failed: ${job.error}`);
  // One that is gone may have ended just before the server did.
  if (!job || job.takes) await onTakes(job?.takes);
  if (!job) warn("The server stopped during a job. If its takes are not in the list, make them again.");
  else if (job.status === "done") await followUp?.(id);
}

export async function pollJobs() {
  const turn = ++polls;
  clearTimeout(timer);
  const { jobs, failure } = await getJson("jobs").catch((failure) => ({ failure }));
  if (turn !== polls) return;
  if (failure) {
    isOutOfReach = true;
    if (failure.status !== 401) timer = setTimeout(pollJobs, RETRY_MS);
    return showFailure(failure);
  }
  if (isOutOfReach) warn("");
  isOutOfReach = false;
  const before = running;
  running = new Set(jobs.filter(({ status }) => status === "running").map(({ id }) => id));
  show(jobs.filter(({ status }) => status === "running" || status === "failed"));
  if (running.size) timer = setTimeout(pollJobs, POLL_MS);
  for (const id of [...before].filter((each) => !running.has(each))) {
    await conclude(id, jobs.find((job) => job.id === id)).catch(showFailure);
  }
}

// `followUp` gets the job's id once it is done.
export async function startJob(path, request, followUp) {
  const { id } = await post(path, request);
  running.add(id);
  followUps.set(id, followUp);
  announce("The job has started");
  await pollJobs();
  rows.get(id)?.scrollIntoView({ block: "nearest", behavior: "smooth" });
}

// `action` gets the ids of a job's takes, if they are known.
export function onNewTakes(action) {
  onTakes = action;
}

export function forgetJobs() {
  running = new Set();
  show([]);
}
