import { fetchProps, streamChat } from "./api.js";
import { announce, copyButton, element, updateChildren } from "./dom.js";
import { renderMarkdown } from "./markdown.js";
import { storedChat, storedKey, storedSettings } from "./store.js";

const SAMPLING = ["temperature", "top_k", "top_p", "min_p", "repeat_penalty", "max_tokens"];

const byId = (id) => document.getElementById(id);
const [scroller, list, prompt] = ["scroller", "messages", "prompt"].map(byId);
const fields = byId("settings-form").elements;

let messages = storedChat.load(); // {role, content}; a reply also has reasoning, speed and ending
let settings = storedSettings.load();
let key = storedKey.load();
let running = null; // the AbortController of the reply that is streaming

function showError(text) {
  byId("error").textContent = text;
}

function showFailure(failure) {
  const needsKey = failure.status === 401;
  showError(needsKey ? "This server needs its API key. Enter it in Settings." : failure.message);
}

function keep(entry, value) {
  if (!entry.save(value)) showError("This browser could not store the change: a reload will lose it.");
}

// Returns a function that brings the view up to date with the reply.
function addReplyView(reply) {
  const reasoning = element("div", { class: "reasoning" });
  const fold = element("details", {}, element("summary", {}, "Reasoning"), reasoning);
  const answer = element("div", { class: "answer" });
  const figures = element("span", {});
  const copy = copyButton("the reply", () => reply.content);
  const foot = element("div", { class: "figures" }, copy, figures);
  const heading = element("h2", { class: "unseen" }, "Model");
  const view = element("article", { class: "assistant" }, heading, fold, answer, foot);
  list.append(view);
  const update = () => {
    view.setAttribute("aria-busy", running !== null && reply === messages.at(-1));
    fold.hidden = !reply.reasoning;
    copy.hidden = !reply.content;
    if (fold.open) updateChildren(reasoning, renderMarkdown(reply.reasoning));
    updateChildren(answer, renderMarkdown(reply.content));
    figures.textContent = [reply.speed, reply.ending].filter(Boolean).join(" · ");
  };
  fold.addEventListener("toggle", update);
  update();
  return update;
}

function addUserView(message) {
  const heading = element("h2", { class: "unseen" }, "You");
  list.append(element("article", { class: "user" }, heading, element("div", { dir: "auto" }, message.content)));
}

function showControls() {
  byId("empty").hidden = messages.length > 0;
  byId("retry").hidden = running !== null || messages.length === 0;
  byId("send").textContent = running ? "Stop" : "Send";
}

function scrollToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
}

// Follows the reply, unless the reader has scrolled away from its end.
function following(change) {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (atEnd) scrollToEnd();
}

function showChat() {
  list.replaceChildren();
  for (const message of messages) (message.role === "user" ? addUserView : addReplyView)(message);
  showControls();
  scrollToEnd();
}

// Some templates refuse two turns of one role in a row, which a failed reply would leave.
function requestBody() {
  const turns = settings.system?.trim() ? [{ role: "system", content: settings.system }] : [];
  for (const { role, content } of messages.filter((message) => message.content)) {
    if (turns.at(-1)?.role === role) turns.at(-1).content += `\n\n${content}`;
    else turns.push({ role, content });
  }
  const chosen = SAMPLING.filter((name) => settings[name]).map((name) => [name, +settings[name]]);
  return { messages: turns, timings_per_token: true, ...Object.fromEntries(chosen) };
}

function absorb(reply, { choices, timings }) {
  reply.content += choices?.[0]?.delta?.content ?? "";
  reply.reasoning += choices?.[0]?.delta?.reasoning_content ?? "";
  if (choices?.[0]?.finish_reason === "length") reply.ending = "cut off at the token limit";
  if (timings?.predicted_per_second) {
    const rate = timings.predicted_per_second.toFixed(1);
    reply.speed = `${timings.predicted_n} tokens · ${rate} tokens/s`;
  }
}

async function generate() {
  const body = requestBody();
  const reply = { role: "assistant", content: "", reasoning: "" };
  const { signal } = (running = new AbortController());
  messages.push(reply);
  const update = addReplyView(reply);
  const view = list.lastChild;
  showError("");
  keep(storedChat, messages);
  showControls();
  scrollToEnd();
  announce("Replying");
  let frame = 0;
  try {
    for await (const chunk of streamChat(body, key, signal)) {
      absorb(reply, chunk);
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(() => following(update));
    }
  } catch (failure) {
    reply.ending = signal.aborted ? "stopped" : "failed";
    if (!signal.aborted) showFailure(failure);
  }
  running = null;
  following(() => {
    update();
    showControls();
  });
  keep(storedChat, messages);
  if (view.isConnected) announce(`${view.querySelector(".answer").innerText} ${reply.ending ?? ""}`);
}

function fitPrompt() {
  prompt.style.height = "auto";
  prompt.style.height = `${prompt.scrollHeight + prompt.offsetHeight - prompt.clientHeight}px`;
}

function send() {
  if (running || !prompt.value.trim()) return;
  messages.push({ role: "user", content: prompt.value });
  addUserView(messages.at(-1));
  prompt.value = "";
  fitPrompt();
  generate();
}

async function showServer() {
  try {
    const props = await fetchProps(key);
    const model = props.model_alias || props.model_path.split("/").at(-1);
    byId("model").textContent = model;
    byId("device").textContent = props.device;
    document.title = `${model} · keel`;
    for (const name of SAMPLING) {
      const value = props.default_generation_settings.params[name] ?? -1;
      fields[name].placeholder = value >= 0 ? +value.toPrecision(6) : "";
    }
  } catch (failure) {
    showFailure(failure);
  }
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) running.abort();
  else send();
});

prompt.addEventListener("input", fitPrompt);
prompt.addEventListener("keydown", (event) => {
  // A phone's keyboard has no Shift+Enter, and an input method uses Enter to confirm a word.
  const addsLine = event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches;
  if (event.key !== "Enter" || addsLine) return;
  event.preventDefault();
  send();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !byId("settings").open) running?.abort();
});

window.addEventListener("pagehide", () => {
  if (!running) return;
  messages.at(-1).ending = "stopped";
  storedChat.save(messages);
});

byId("retry").addEventListener("click", () => {
  if (messages.at(-1).role !== "user") {
    messages.pop();
    list.lastChild.remove();
  }
  byId("send").focus();
  generate();
});

byId("new-chat").addEventListener("click", () => {
  running?.abort();
  messages = [];
  showError("");
  keep(storedChat, messages);
  showChat();
  announce("New chat");
  prompt.focus();
});

byId("open-settings").addEventListener("click", () => {
  for (const name of ["system", ...SAMPLING]) fields[name].value = settings[name] ?? "";
  fields.key.value = key;
  byId("settings").showModal();
});

byId("cancel-settings").addEventListener("click", () => byId("settings").close());

byId("settings-form").addEventListener("submit", (event) => {
  event.preventDefault();
  settings = Object.fromEntries(["system", ...SAMPLING].map((name) => [name, fields[name].value]));
  key = fields.key.value.trim();
  byId("settings").close();
  showError("");
  keep(storedSettings, settings);
  keep(storedKey, key);
  showServer();
});

showChat();
showServer();
