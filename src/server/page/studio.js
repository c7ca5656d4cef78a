// The music studio: ties the forms, the jobs, the takes and the player together.

import { announce, byId, download, offerUndo } from "./dom.js";
import { storedSong } from "./store.js";
import { attempt, get, getJson, hasKey, jsonText, onNewKey, post, remove, showFailure, warn } from "./studio_api.js";
import { buildEditForm, buildSongForm, fill, offerReferences, requestOf, showTask, valuesOf } from "./studio_forms.js";
import { forgetJobs, onNewTakes, pollJobs, startJob } from "./studio_jobs.js";
import * as player from "./studio_player.js";
import * as list from "./studio_takes.js";

const SONG_FIELDS = ["caption", "lyrics", "bpm", "keyscale", "timesignature", "vocal_language"];
const SPAN_FIELDS = ["repainting_start", "repainting_end"];
const EXTENSION_SECONDS = 15;

const song = byId("song");
const edit = byId("edit");
const edits = new Map(); // what was typed for each take
let canEdit = false;
let hasLanguageModel = false;
let open = null;
let isEditing = false; // a new take then does not replace the open one
let audio;
let deleting; // the take that the dialog asks about, even if another opens behind it

const listen = (id, type, action) => byId(id).addEventListener(type, attempt(action));
const fileName = (take, extension) => `${list.titleOf(take).slice(0, 60).trim()} ${take.number}.${extension}`;

function withQuery(path, parameters) {
  return `${path}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`;
}

// The open take

function showSpan() {
  const isRepaint = canEdit && edit.elements.task_type.value === "repaint";
  byId("extend").hidden = !isRepaint;
  player.showSpan(isRepaint ? SPAN_FIELDS.map((name) => edit.elements[name].valueAsNumber) : null);
}

function markSpan([repainting_start, repainting_end]) {
  isEditing = true;
  showTask(edit, "repaint");
  fill(edit, { repainting_start, repainting_end });
  showSpan();
}

function showFacts({ created, request = {}, ...take }) {
  const date = new Date(1000 * created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const { bpm, keyscale, seed } = request;
  const facts = [`#${take.number}`, bpm && `${bpm} bpm`, keyscale, seed >= 0 && `seed ${seed}`, take.format.toUpperCase(), date];
  byId("title").value = take.title ?? "";
  byId("facts").textContent = facts.filter(Boolean).join(" · ");
  byId("caption").textContent = request.caption ?? "";
  byId("lyrics").textContent = request.lyrics ?? "";
  byId("words").hidden = !request.lyrics;
  byId("reuse").hidden = byId("save-request").hidden = seed === undefined;
  byId("download-mp3").hidden = take.format === "mp3";
  byId("open-source").hidden = !list.findTake(take.source);
}

// A repainted span stays marked, unless new music before the start has moved it.
function firstEdit({ request }) {
  const { repainting_start: from, repainting_end: to, ...rest } = request ?? {};
  return from >= 0 && to > from ? request : rest;
}

async function openTake(take) {
  if (open && canEdit) edits.set(open.id, valuesOf(edit));
  if (edit.contains(byId("notice"))) offerUndo();
  open = take ?? null;
  isEditing = false;
  history.replaceState(null, "", open ? `#${open.id}` : location.pathname);
  list.markOpen(open?.id);
  byId("empty").hidden = Boolean(open);
  byId("player").hidden = !open;
  edit.hidden = !open || !canEdit;
  if (!open) return player.unload();
  showFacts(open);
  if (canEdit) fill(edit, edits.get(open.id) ?? firstEdit(open), [...SONG_FIELDS, ...SPAN_FIELDS]);
  audio = get(`takes/${open.id}/audio`).then((response) => response.blob());
  const loading = player.load(audio, open.seconds);
  showSpan();
  await loading;
}

async function refreshTakes() {
  await list.fetchTakes();
  const references = list.allTakes().map((take) => [take.id, `#${take.number} ${list.titleOf(take).slice(0, 60)}`]);
  for (const form of [song, edit]) offerReferences(form, references);
  if (!open) return;
  const same = list.findTake(open.id);
  if (same) open = same;
  else await openTake(list.allTakes()[0]);
}

const showDesk = () => byId("player").scrollIntoView({ block: "nearest", behavior: "smooth" });

list.onTakeChosen(
  attempt(async (take) => {
    const opening = take.id === open?.id || openTake(take);
    showDesk();
    await opening;
  }),
);

onNewTakes(async (ids) => {
  await refreshTakes();
  if (!ids) return;
  announce(ids.length > 1 ? `${ids.length} takes are ready` : "The take is ready");
  if (!open || !(isEditing || player.isPlaying())) await openTake(list.findTake(ids[0]));
});

listen("title", "input", () => (isEditing = true));
listen("title", "change", async ({ target }) => {
  await list.changeTake(open.id, { title: target.value.trim() });
  await refreshTakes();
});
listen("open-source", "click", () => openTake(list.findTake(open.source)));

listen("download", "click", async () => {
  const name = fileName(open, open.format);
  const blob = await audio.catch(async () => (await get(`takes/${open.id}/audio`)).blob());
  download(name, blob.type, blob);
});

listen("download-mp3", "click", async ({ target }) => {
  if (target.ariaBusy === "true") return;
  const name = fileName(open, "mp3");
  target.ariaBusy = true;
  const response = await get(`takes/${open.id}/mp3`).finally(() => (target.ariaBusy = false));
  download(name, "audio/mpeg", await response.blob());
});

listen("save-request", "click", async () => {
  const name = fileName(open, "json");
  download(name, "application/json", jsonText((await getJson(`takes/${open.id}`)).request));
});

listen("delete", "click", () => {
  isEditing = true;
  deleting = open.id;
  byId("confirm").showModal();
});

listen("confirm", "submit", async ({ submitter }) => {
  if (submitter.value !== "delete") return;
  await remove(`takes/${deleting}`);
  announce("The take was deleted");
  await refreshTakes();
});

// A new song

const keepSong = () => storedSong.save(valuesOf(song));

function replaceFields(form, values, names, notice) {
  const before = valuesOf(form);
  fill(form, values, names);
  keepSong();
  form.append(byId("notice"));
  offerUndo(notice, () => {
    fill(form, before, names);
    keepSong();
  });
}

// The first request of a job's result, which may be JSON or have it as its first part.
async function requestFrom(id) {
  const text = await (await get(`job?id=${id}&result=1`)).text();
  return JSON.parse(text.startsWith("--") ? text.split("\r\n")[3] : text)[0];
}

function onSubmit(form, action) {
  const submit = attempt(() => action(requestOf(form)));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    isEditing = false;
    submit();
  });
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
  // A field that is folded away cannot show what is wrong with it.
  form.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
}

song.addEventListener("input", keepSong);
onSubmit(song, ({ count, reference, request }) => {
  const batch = hasLanguageModel ? "lm_batch_size" : "synth_batch_size";
  return startJob(withQuery("takes", { reference }), { ...request, [batch]: count });
});

listen("write", "click", async () => {
  if (!song.reportValidity()) return;
  const request = { ...requestOf(song).request, lyrics: "", lm_mode: "inspire" };
  await startJob("lm", request, async (id) => replaceFields(song, await requestFrom(id), ["lyrics"], "The lyrics were written."));
});

listen("reuse", "click", () => {
  const names = Object.keys(valuesOf(song)).filter((name) => !["takes", "seed"].includes(name));
  replaceFields(song, open.request, names, `The settings of take ${open.number} were copied.`);
  song.elements.caption.focus();
});

// An edit

edit.addEventListener("input", ({ target }) => {
  isEditing = true;
  if (target.name === "task_type") showTask(edit, target.value);
  showSpan();
});

onSubmit(edit, ({ count, reference, request }) => {
  const path = withQuery("takes", { source: open.id, reference });
  return startJob(path, { ...request, synth_batch_size: count, title: open.title });
});

listen("extend", "click", () => markSpan([open.seconds, open.seconds + EXTENSION_SECONDS].map((time) => +time.toFixed(2))));

listen("describe", "click", () => {
  const source = open.id;
  return startJob(withQuery("understand", { source }), {}, async (id) => {
    const heard = await requestFrom(id);
    if (open?.id === source) return replaceFields(edit, heard, SONG_FIELDS, "The description was filled in.");
    edits.set(source, { ...edits.get(source), ...heard });
    announce("The description is ready");
  });
});

// Uploads

async function addFile(file) {
  const form = new FormData();
  form.append("audio", file);
  const { id } = await post("uploads", form);
  await refreshTakes();
  announce(`${file.name} was added`);
  if (!open || !isEditing) await openTake(list.findTake(id));
}

// One file's fault does not stop the others.
async function upload(files) {
  const button = byId("upload");
  const faults = [];
  button.textContent = "Uploading…";
  isEditing = false;
  for (const file of files) {
    await addFile(file).catch((failure) => (failure.status === 401 ? showFailure(failure) : faults.push(`${file.name}: ${failure.message}`)));
  }
  button.textContent = "Upload";
  if (faults.length) warn(faults.join(" · "));
}

listen("upload", "click", () => byId("upload-file").click());
listen("upload-file", "change", ({ target }) => upload([...target.files]).finally(() => (target.value = "")));

for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    if (type === "drop") attempt(upload)([...event.dataTransfer.files]);
  });
}

// The start

async function start() {
  const props = await getJson("props?autoload=false");
  if (!props.system) throw new Error("This server makes no music. Start it with --music DIR.");
  canEdit = "task_type" in props.default;
  hasLanguageModel = props.models.lm.length > 0;
  byId("system").textContent = props.system;
  byId("open-key").hidden = !hasKey();
  byId("write").hidden = byId("describe").hidden = !canEdit || !hasLanguageModel;
  document.querySelector(".editing").hidden = !canEdit;
  buildSongForm(song, props, canEdit);
  if (canEdit) buildEditForm(edit, props);
  player.allowMarking(canEdit ? markSpan : null);
  await refreshTakes();
  fill(song, storedSong.load());
  await pollJobs();
  byId("chat").hidden = !(await getJson("v1/models")).data.length;
  await openTake(list.findTake(location.hash.slice(1)) ?? list.allTakes()[0]);
}

onNewKey(
  attempt(async () => {
    await openTake(null);
    forgetJobs();
    list.forgetTakes();
    await start();
  }),
);

// Another tab or device may have changed the list meanwhile.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && byId("system").textContent) refreshTakes().then(pollJobs, showFailure);
});

attempt(start)();
