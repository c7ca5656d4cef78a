// The waveform player, and the span that is marked on it. Times are in seconds. A span may reach past
// either end of the take, and the picture then makes room for it.

import { byId } from "./dom.js";

const BARS = 150;
const SEEKS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10, Home: -1e9, End: 1e9 };
const DRAG_PIXELS = 5;
const GRIP_PIXELS = 14;

const wave = byId("wave");
const audio = new Audio();
let length = 0;
let span = null;
let stopAt = Infinity;
let drag = null;
let loads = 0;
let onMark = null;

export function clockText(seconds, tenths = false) {
  const total = tenths ? Math.floor(seconds * 10 + 1e-6) / 10 : Math.round(seconds);
  return `${Math.floor(total / 60)}:${(total % 60).toFixed(+tenths).padStart(tenths ? 4 : 2, "0")}`;
}

// It holds still during a drag.
const view = () => drag?.view ?? [Math.min(0, span?.[0] ?? 0), Math.max(length, span?.[1] ?? 0)];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function place(node, from, to) {
  const [first, last] = view();
  node.style.left = `${(100 * (from - first)) / (last - first)}%`;
  if (to !== undefined) node.style.width = `${(100 * (to - from)) / (last - first)}%`;
}

function draw() {
  const now = Math.min(audio.currentTime, length);
  place(byId("bars"), 0, length);
  place(byId("cursor"), now);
  if (span) place(byId("span"), ...span);
  byId("span").hidden = !span;
  byId("play-span").hidden = !span || span[0] >= length;
  byId("played").style.clipPath = `inset(0 ${100 - (100 * now) / length}% 0 0)`;
  byId("clock").textContent = `${clockText(now, true)} / ${clockText(length, true)}`;
  byId("play").ariaLabel = audio.paused ? "Play" : "Pause";
  Object.assign(wave, { ariaValueMax: length, ariaValueNow: Math.floor(now), ariaValueText: clockText(now) });
}

function follow() {
  if (audio.currentTime >= stopAt) audio.pause();
  draw();
}

function animate() {
  follow();
  if (!audio.paused) requestAnimationFrame(animate);
}

function seek(time) {
  stopAt = Infinity;
  audio.currentTime = clamp(time, 0, length);
  draw();
}

// Opening another take interrupts it, which is no fault.
const play = () => audio.play().catch(() => {});

function toggle() {
  stopAt = Infinity;
  if (audio.paused) play();
  else audio.pause();
}

// Each bar is the loudness of its stretch. Peaks would all be alike in a loud song.
async function outline(blob) {
  const sound = await new OfflineAudioContext(1, 1, 8000).decodeAudioData(await blob.arrayBuffer());
  const channels = Array.from({ length: sound.numberOfChannels }, (_, i) => sound.getChannelData(i));
  const levels = Array.from({ length: BARS }, (_, bar) => {
    const [from, to] = [bar, bar + 1].map((edge) => Math.floor((edge * sound.length) / BARS));
    const energy = (samples) => samples.subarray(from, to).reduce((sum, each) => sum + each * each, 0);
    return Math.sqrt(channels.reduce((sum, samples) => sum + energy(samples), 0) / Math.max(to - from, 1));
  });
  const most = Math.max(...levels) || 1;
  const heights = levels.map((level) => Math.max((42 * level) / most, 0.5));
  return heights.map((height, bar) => `M${4 * bar + 2} ${-height}V${height}`).join("");
}

function showOutline(path) {
  for (const each of wave.querySelectorAll("path")) each.setAttribute("d", path);
}

export const isPlaying = () => !audio.paused;

export function unload() {
  loads++;
  audio.pause();
  URL.revokeObjectURL(audio.src);
  audio.removeAttribute("src");
  audio.load();
  showOutline("");
}

// While one take plays, the next goes on from the same moment, so that the two can be compared.
export async function load(coming, seconds) {
  const resumeAt = audio.paused ? null : audio.currentTime;
  unload();
  const turn = loads;
  length = seconds;
  wave.ariaBusy = true;
  draw();
  const blob = await coming;
  if (turn !== loads) return;
  audio.src = URL.createObjectURL(blob);
  if (resumeAt !== null) {
    seek(resumeAt < length ? resumeAt : 0);
    play();
  }
  const path = await outline(blob).catch(() => null);
  if (turn !== loads) return;
  wave.ariaBusy = false;
  if (!path) throw new Error("This browser cannot play the take. It can still be edited and downloaded.");
  showOutline(path);
}

// From and to, or null.
export function showSpan(marked) {
  span = marked?.[0] < marked?.[1] ? marked : null;
  draw();
}

// `action` gets each span that the user marks. Without one, a drag only seeks.
export function allowMarking(action) {
  onMark = action;
}

function mark(one, other) {
  onMark?.([one, other].map((time) => Math.round(time * 100) / 100).sort((a, b) => a - b));
}

function timeAt(x) {
  const [first, last] = view();
  const { left, width } = wave.getBoundingClientRect();
  return first + clamp((x - left) / width, 0, 1) * (last - first);
}

// A drag that starts on one edge of the span keeps the other.
function fixedEdge(x) {
  if (!span) return undefined;
  const { left, right } = byId("span").getBoundingClientRect();
  const distances = [Math.abs(x - left), Math.abs(x - right)];
  return Math.min(...distances) <= GRIP_PIXELS ? span[+(distances[0] < distances[1])] : undefined;
}

wave.addEventListener("pointerdown", ({ button, clientX, pointerId }) => {
  if (button !== 0) return;
  wave.setPointerCapture(pointerId);
  drag = { x: clientX, anchor: fixedEdge(clientX) ?? timeAt(clientX), view: view(), hasMoved: false };
});

wave.addEventListener("pointermove", ({ clientX }) => {
  if (!drag) return void (wave.style.cursor = fixedEdge(clientX) === undefined ? "" : "ew-resize");
  drag.hasMoved ||= Math.abs(clientX - drag.x) > DRAG_PIXELS;
  if (!onMark) seek(timeAt(clientX));
  else if (drag.hasMoved) mark(drag.anchor, timeAt(clientX));
});

wave.addEventListener("pointerup", ({ clientX }) => {
  if (drag && !drag.hasMoved) seek(timeAt(clientX));
});

wave.addEventListener("lostpointercapture", () => {
  drag = null;
  draw();
});

wave.addEventListener("keydown", (event) => {
  const now = audio.currentTime;
  if ((event.ctrlKey || event.altKey || event.metaKey) && !"[]".includes(event.key)) return;
  if (event.key in SEEKS) seek(now + SEEKS[event.key] * (event.shiftKey ? 0.1 : 1));
  else if (event.key === " ") toggle();
  else if (event.key === "[") mark(now, span?.[1] > now ? span[1] : length);
  else if (event.key === "]") mark(span?.[0] < now ? span[0] : 0, now);
  else return;
  event.preventDefault();
});

byId("play").addEventListener("click", toggle);
byId("play-span").addEventListener("click", () => {
  seek(span[0]);
  stopAt = span[1];
  play();
});
audio.addEventListener("play", animate);
audio.addEventListener("pause", draw);
audio.addEventListener("timeupdate", follow);
