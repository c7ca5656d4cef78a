// The settings dialog and the model picker.

import { fetchChatModels, fetchProps } from "./api.js";
import { byId, element, showError } from "./dom.js";
import { storedKey, storedSettings } from "./store.js";

const SAMPLING = ["temperature", "top_k", "top_p", "min_p", "repeat_penalty", "max_tokens"];

const fields = byId("settings-form").elements;
const picker = byId("picker");
let settings = storedSettings.load();
let key = storedKey.load();
let models = [];

export const apiKey = () => key;
export const systemPrompt = () => (settings.system?.trim() ? settings.system : "");
export const chosenModel = () => picker.value;
export const isOneOfSeveral = () => !picker.hidden;
export const mustLoad = () => models.some(({ id, status }) => id === picker.value && status && status.value !== "loaded");

export function sampling() {
  return Object.fromEntries(SAMPLING.filter((name) => settings[name]).map((name) => [name, +settings[name]]));
}

export function showFailure(failure) {
  const needsKey = failure.status === 401;
  showError(needsKey ? "This server needs its API key. Enter it in Settings." : failure.message);
}

function keep(entry, value) {
  if (!entry.save(value)) showError("This browser could not store the change: a reload will lose it.");
}

async function showModel() {
  const model = picker.value;
  const props = mustLoad() ? {} : await fetchProps(model, key).catch(() => ({}));
  if (model !== picker.value) return;
  byId("model").textContent = picker.hidden ? model : "";
  byId("device").textContent = props.device ?? "not loaded";
  document.title = `${model} · keel`;
  for (const name of SAMPLING) {
    const value = props.default_generation_settings?.params?.[name] ?? -1;
    fields[name].placeholder = value >= 0 ? +value.toPrecision(6) : "";
  }
}

// Picks `wanted` if the server has it, and else the last choice, or a model that is loaded.
export async function showServer(wanted) {
  try {
    models = await fetchChatModels(key);
  } catch (failure) {
    return showFailure(failure);
  }
  if (!models.length) return showError("The server has no chat model. `keel pull OWNER/REPO` downloads one.");
  const names = models.map(({ id }) => id);
  const loaded = models.find(({ status }) => status?.value === "loaded")?.id;
  const chosen = [wanted, picker.value, settings.model, loaded, names[0]].find((name) => names.includes(name));
  picker.replaceChildren(...names.map((name) => element("option", { value: name }, name)));
  picker.value = chosen;
  picker.hidden = names.length === 1;
  await showModel();
}

picker.addEventListener("change", () => {
  settings = { ...settings, model: picker.value };
  keep(storedSettings, settings);
  showServer();
});

byId("open-settings").addEventListener("click", () => {
  for (const name of ["system", ...SAMPLING]) fields[name].value = settings[name] ?? "";
  fields.key.value = key;
  byId("settings").showModal();
});

byId("cancel-settings").addEventListener("click", () => byId("settings").close());

byId("settings-form").addEventListener("submit", (event) => {
  event.preventDefault();
  for (const name of ["system", ...SAMPLING]) settings[name] = fields[name].value;
  key = fields.key.value.trim();
  byId("settings").close();
  showError("");
  keep(storedSettings, settings);
  keep(storedKey, key);
  showServer();
});
