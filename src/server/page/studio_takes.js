// The list of takes, the newest first.

import { byId, element } from "./dom.js";
import { attempt, getJson, post } from "./studio_api.js";
import { TASKS } from "./studio_forms.js";
import { clockText } from "./studio_player.js";

const search = byId("search");
let takes = [];
let unreadable = 0;
let openId;
let onChoice;

export const allTakes = () => takes;
export const findTake = (id) => takes.find((take) => take.id === id);
export const titleOf = (take) => take.title || "Untitled";
export const originOf = ({ request }) => (request ? (TASKS[request.task_type]?.name ?? "Song") : "Upload");

function row(take) {
  const seed = take.request ? [`seed ${take.request.seed}`] : [];
  const facts = [`#${take.number}`, originOf(take), clockText(take.seconds), ...seed].join(" · ");
  const open = element(
    "button",
    { id: `open-${take.id}`, type: "button", class: "open", "aria-current": take.id === openId },
    element("span", { class: "name", dir: "auto" }, titleOf(take)),
    element("span", { class: "quiet" }, facts),
  );
  const starred = Boolean(take.starred);
  const about = { "aria-pressed": starred, "aria-label": `Star take ${take.number}` };
  const star = element("button", { id: `star-${take.id}`, type: "button", class: "star", ...about }, starred ? "★" : "☆");
  open.addEventListener("click", () => onChoice(take));
  star.addEventListener("click", attempt(() => changeTake(take.id, { starred: !starred })));
  return element("li", {}, open, star);
}

function show() {
  const wanted = search.value.trim().toLowerCase();
  const text = (take) => [take.title, originOf(take), take.request?.caption, take.request?.lyrics, take.starred && "starred"];
  const shown = takes.filter((take) => text(take).filter(Boolean).join("\n").toLowerCase().includes(wanted));
  const focused = byId("takes").contains(document.activeElement) && document.activeElement.id;
  byId("takes").replaceChildren(...shown.map(row));
  if (focused) byId(focused)?.focus({ preventScroll: true });
  search.hidden = takes.length < 6 && !wanted;
  const notes = [
    !shown.length && (takes.length ? "No take matches." : "The songs that you make are kept here."),
    unreadable && `Not shown, because they are damaged or from a later version: ${unreadable}.`,
  ];
  byId("takes-note").textContent = notes.filter(Boolean).join(" ");
}

export async function fetchTakes() {
  ({ takes, unreadable } = await getJson("takes"));
  takes.sort((a, b) => (a.id < b.id ? 1 : -1));
  takes.forEach((take, i) => (take.number = takes.length - i));
  show();
}

export function forgetTakes() {
  [takes, unreadable] = [[], 0];
  show();
}

export async function changeTake(id, change) {
  await post(`takes/${id}`, change);
  Object.assign(findTake(id) ?? {}, change);
  show();
}

export function markOpen(id) {
  openId = id;
  show();
}

export function onTakeChosen(action) {
  onChoice = action;
}

search.addEventListener("input", show);
