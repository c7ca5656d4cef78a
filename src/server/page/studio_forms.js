// The two forms, for a new song and for an edit. A field's name is that of the request, and an empty
// field is left out of it.

import { element } from "./dom.js";

export const TASKS = {
  repaint: {
    name: "Repaint",
    help: "Drag across the waveform to mark a span. It is made anew, and the rest stays as it is. A span past either end extends the song.",
    fields: ["repainting_start", "repainting_end"],
  },
  cover: {
    name: "Cover",
    help: "Plays the same song in the style that you describe.",
    fields: ["audio_cover_strength", "cover_noise_strength"],
  },
  "cover-nofsq": {
    name: "Remix",
    help: "A cover that stays closer to the recording.",
    fields: ["audio_cover_strength", "cover_noise_strength"],
  },
  lego: { name: "Add track", help: "Makes one more instrument's track to go with the recording.", fields: ["track"] },
  extract: { name: "Extract", help: "Takes one instrument's track out of the recording.", fields: ["track"] },
  complete: { name: "Complete", help: "Builds an arrangement around a single track.", fields: ["track"] },
};

const TRACKS = "vocals backing_vocals drums bass guitar keyboard percussion strings synth fx brass woodwinds";
const LANGUAGES = `ar az bg bn ca cs da de el en es fa fi fr he hi hr ht hu id is it ja ko la lt ms ne nl no pa pl pt
  ro ru sa sk sr sv sw ta te th tl tr uk ur vi yue zh`;
const NOTES = "C C# Db D D# Eb E F F# Gb G G# Ab A A# Bb B";
const FORMATS = [["", "WAV"], ["wav24", "WAV, 24 bits"], ["wav32", "WAV, floats"], ["mp3", "MP3"]];
const AUTO = ["", "Auto"];

const words = (text) => text.split(/\s+/);
const labelled = (text, control, wide) => element("label", wide ? { class: "wide" } : {}, text, control);

function area(name, label, rows, placeholder) {
  return labelled(label, element("textarea", { name, rows, placeholder, dir: "auto" }), true);
}

function number(name, label, min, max, placeholder = "Auto", step = "any") {
  return labelled(label, element("input", { name, type: "number", min, max, step, placeholder }));
}

const whole = (name, label, min, max, placeholder) => number(name, label, min, max, placeholder, 1);

// Each is a value, or a value and its text.
const options = (list) => list.map((each) => [each].flat()).map(([value, text = value]) => new Option(text, value));

function choice(name, label, list, wide) {
  return labelled(label, element("select", { name }, options(list)), wide);
}

function fileChoice(name, label, files = []) {
  return files.length > 1 ? [choice(name, label, [["", "Default"], ...files], true)] : [];
}

function languages() {
  const names = new Intl.DisplayNames(["en"], { type: "language" });
  return words(LANGUAGES).map((code) => [code, names.of(code)]).sort((a, b) => a[1].localeCompare(b[1]));
}

const caption = (rows) => area("caption", "Description", rows, "Warm indie folk, fingerpicked guitar, a soft female voice");
const count = () => choice("takes", "Takes", words("1 2 3 4"));
const seedAndFormat = () => [whole("seed", "Seed", 0, 2 ** 53, "Random"), choice("output_format", "Format", FORMATS)];

function acestepOptions({ models, adapters }) {
  return [
    whole("bpm", "Beats a minute", 30, 300),
    choice("keyscale", "Key", [AUTO, ...words(NOTES).flatMap((note) => [`${note} major`, `${note} minor`])]),
    choice("timesignature", "Metre", [AUTO, ["2", "2/4"], ["3", "3/4"], ["4", "4/4"], ["6", "6/8"]]),
    choice("vocal_language", "Language", [AUTO, ...languages()]),
    ...seedAndFormat(),
    whole("inference_steps", "Steps", 1, 100),
    number("guidance_scale", "Guidance", 1, 100, "1"),
    number("shift", "Shift", 0.1, 100),
    choice("solver", "Solver", [["", "euler"], "sde", "dpm3m", "stork4"]),
    choice("reference", "Sound like", [], true),
    ...fileChoice("synth_model", "Model", models.dit),
    ...(adapters?.length
      ? [choice("adapter", "Adapter", [["", "None"], ...adapters]), number("adapter_scale", "Its strength", -10, 10, "1")]
      : []),
  ];
}

function minimaxOptions({ models }) {
  return [
    ...seedAndFormat(),
    whole("steps", "Steps", 1, 1000, "30"),
    number("dit_cfg", "Guidance of the sound", 0, 100, "1.7"),
    number("lm_cfg", "Guidance of the notes", 0, 100, "1.5"),
    whole("lm_top_k", "Top-k", 1, 16385, "50"),
    ...fileChoice("dit_model", "Model", models.dit),
  ];
}

function build(form, main, more) {
  const [first, second] = form.querySelectorAll(".fields");
  first.replaceChildren(...main);
  second.replaceChildren(...more);
}

export function buildSongForm(form, props, canEdit) {
  const hint = canEdit ? "Leave empty to have them written, or type [Instrumental]" : "[verse]\nLeave empty for no vocals";
  const length = canEdit ? number("duration", "Seconds", 10, 600) : number("duration", "Seconds, at most", 1, 360, "60");
  const more = canEdit
    ? [...acestepOptions(props), choice("use_cot_caption", "Description", [["", "May be rewritten"], ["false", "Kept as typed"]], true)]
    : minimaxOptions(props);
  const main = [caption(4), area("lyrics", "Lyrics", 8, hint), length, count()];
  build(form, main, [...more, ...fileChoice("lm_model", "Language model", props.models.lm)]);
  form.elements.caption.required = true;
}

export function buildEditForm(form, props) {
  const main = [
    number("repainting_start", "From, in seconds", -600, 600, ""),
    number("repainting_end", "To, in seconds", 0, 600, ""),
    number("audio_cover_strength", "Structure kept, 0 to 1", 0, 1, "1"),
    number("cover_noise_strength", "Sound kept, 0 to 1", 0, 1, "0"),
    choice("track", "Track", words(TRACKS).map((track) => [track, track.replace("_", " ")])),
    count(),
    caption(2),
    area("lyrics", "Lyrics", 3, "The words of the whole song, or [Instrumental]"),
  ];
  build(form, main, acestepOptions(props));
  const radios = Object.entries(TASKS).map(([value, { name }]) =>
    element("label", {}, element("input", { type: "radio", name: "task_type", value }), name),
  );
  form.querySelector("#tasks").replaceChildren(...radios);
  form.elements.repainting_start.required = form.elements.repainting_end.required = true;
  showTask(form, "repaint");
}

export function showTask(form, task) {
  const { name, help, fields } = TASKS[task];
  form.elements.task_type.value = task;
  for (const each of Object.values(TASKS).flatMap((other) => other.fields)) {
    const control = form.elements[each];
    control.parentNode.hidden = control.disabled = !fields.includes(each);
  }
  form.elements.caption.required = !fields.includes("track");
  form.querySelector("#task-help").textContent = help;
  form.querySelector(".primary").textContent = name;
}

export function offerReferences(form, list) {
  const control = form.elements.reference;
  if (!control) return;
  const chosen = control.value;
  control.replaceChildren(...options([["", "No reference"], ...list]));
  fill(form, { reference: chosen });
}

// Every field's text.
export const valuesOf = (form) => Object.fromEntries(new FormData(form));

// Sets those of `names` that the form has. A choice that it lacks becomes the first.
export function fill(form, values, names = Object.keys(values)) {
  for (const control of names.map((name) => form.elements.namedItem(name)).filter(Boolean)) {
    const value = values[control.name] ?? "";
    control.value = value === 0 && +control.min > 0 ? "" : value;
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  }
}

export function requestOf(form) {
  const given = [...new FormData(form)].filter(([, value]) => value.trim());
  const typed = ([name, value]) => [name, form.elements[name].type === "number" ? +value : value];
  const { takes, reference, ...request } = Object.fromEntries(given.map(typed));
  if (request.use_cot_caption) request.use_cot_caption = false;
  return { count: +takes, reference, request };
}
