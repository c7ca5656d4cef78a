// The open conversation.

import { streamChat } from "./api.js";
import { listChats, migrateFirstChat, newChat, saveChat, titleOf } from "./chats.js";
import { giveBack, takeDraft } from "./composer.js";
import { announce, byId, offerUndo, showError } from "./dom.js";
import { requestMessages } from "./files.js";
import { messageView } from "./messages.js";
import * as settings from "./settings.js";
import { showChats, startSidebar } from "./sidebar.js";
import { openChatId } from "./store.js";

const SAVE_EVERY_MS = 1000;
// The request itself is at fault, so sending it again cannot help.
const REFUSALS = [400, 413, 422];

const [scroller, list, prompt] = ["scroller", "messages", "prompt"].map(byId);
const otherTabs = new BroadcastChannel("keel.chats");

let chat = newChat();
let running = null; // of the reply that is streaming: {stop, ended}

async function store(changed) {
  try {
    await saveChat(changed);
    if (changed === chat) openChatId.save(chat.id);
  } catch {
    showError("This browser could not store the chat: a reload will lose it. Export it, or delete others.");
  }
}

async function save(changed) {
  await store(changed);
  otherTabs.postMessage(null);
  await showChats();
}

function showControls() {
  byId("empty").hidden = chat.messages.length > 0;
  byId("retry").hidden = running !== null || !chat.messages.some(({ role }) => role === "user");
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

function showMessages() {
  list.replaceChildren(...chat.messages.map((message) => messageView(message, actions).view));
  showControls();
}

async function stopReply() {
  running?.stop.abort();
  await running?.ended;
}

async function open(wanted) {
  await stopReply();
  chat = wanted;
  openChatId.save(chat.id ?? 0);
  showError("");
  showMessages();
  scrollToEnd();
  prompt.focus();
  await Promise.all([showChats(), settings.showServer(chat.model)]);
}

const actions = {
  async edit(message, content, send) {
    await stopReply();
    const at = chat.messages.indexOf(message);
    const edited = { ...message, content };
    if (at < 0) return;
    // Later turns are not lost: they stay in the old chat.
    if (send && at < chat.messages.length - 2)
      chat = newChat({ title: `${titleOf(chat)} (edited)`, messages: structuredClone(chat.messages) });
    chat.messages.splice(at, send ? Infinity : 1, edited);
    showMessages();
    prompt.focus();
    if (send) generate();
    else save(chat);
  },
  async remove(message) {
    await stopReply();
    const [from, at] = [chat, chat.messages.indexOf(message)];
    const change = (...splice) => {
      from.messages.splice(at, ...splice);
      showMessages();
      save(from);
    };
    if (at < 0) return;
    change(1);
    offerUndo("The message is deleted.", () => stopReply().then(() => change(0, message)));
    byId("notice").lastChild.focus();
  },
};

function requestBody() {
  const system = { role: "system", content: settings.systemPrompt() };
  const messages = requestMessages([system, ...chat.messages]);
  const model = settings.chosenModel();
  return { ...(model && { model }), messages, timings_per_token: true, return_progress: true, ...settings.sampling() };
}

// Returns what the server is doing, for the reply's view.
function absorb(reply, { choices, timings, prompt_progress: progress }) {
  reply.content += choices?.[0]?.delta?.content ?? "";
  reply.reasoning += choices?.[0]?.delta?.reasoning_content ?? "";
  if (choices?.[0]?.finish_reason) reply.ending = choices[0].finish_reason === "length" ? "cut off at the token limit" : "";
  if (timings?.predicted_per_second)
    reply.speed = `${timings.predicted_n} tokens · ${timings.predicted_per_second.toFixed(1)} tokens/s`;
  if (!progress || progress.processed >= progress.total) return {};
  const { processed, total } = progress;
  return { text: `Reading the prompt: ${processed} of ${total} tokens`, fraction: processed / total };
}

async function stream(body, reply, update, signal) {
  let [frame, savedAt] = [0, performance.now()];
  update(settings.mustLoad() ? { text: "Loading the model" } : {});
  try {
    for await (const chunk of streamChat(body, settings.apiKey(), signal)) {
      const activity = absorb(reply, chunk);
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(() => following(() => update(activity)));
      if (performance.now() - savedAt < SAVE_EVERY_MS) continue;
      savedAt = performance.now();
      store(chat);
    }
  } finally {
    cancelAnimationFrame(frame);
  }
}

// `sent` is a new message, which goes back to the composer if the server refuses it. `replaced` is an
// earlier reply, which stays unless a new one comes.
async function answer(signal, { sent, replaced }) {
  const body = requestBody();
  // It is stored as it streams, with the ending that a closed tab would give it.
  const reply = { role: "assistant", content: "", reasoning: "", ending: "stopped" };
  if (settings.isOneOfSeveral()) reply.model = body.model;
  chat.model = body.model;
  chat.messages.push(reply);
  const { view, update } = messageView(reply, actions);
  list.append(view);
  scrollToEnd();
  save(chat);
  const failure = await stream(body, reply, update, signal).catch((error) => (signal.aborted ? null : error));
  if (failure) {
    reply.ending = "failed";
    settings.showFailure(failure);
  }
  following(() => update(null));
  announce(`${view.querySelector(".answer").innerText} ${reply.ending}`);
  if (!reply.content && !reply.reasoning && (failure || replaced)) {
    chat.messages.splice(-1, 1, ...(replaced ? [replaced] : []));
    if (sent && REFUSALS.includes(failure.status)) giveBack(chat.messages.pop());
    showMessages();
  }
  await save(chat);
  if (!failure && settings.mustLoad()) settings.showServer();
}

function generate(cause = {}) {
  const stop = new AbortController();
  showError("");
  offerUndo();
  announce("Replying");
  const ended = answer(stop.signal, cause).finally(() => {
    running = null;
    following(showControls);
  });
  running = { stop, ended };
  showControls();
}

function send() {
  const sent = running ? null : takeDraft();
  if (!sent) return;
  chat.messages.push(sent);
  list.append(messageView(sent, actions).view);
  generate({ sent });
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) stopReply();
  else send();
});

prompt.addEventListener("keydown", (event) => {
  // A phone's keyboard has no Shift+Enter, and an input method uses Enter to confirm a word.
  const addsLine = event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches;
  if (event.key !== "Enter" || addsLine) return;
  event.preventDefault();
  send();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.target.closest("dialog, .editor, nav")) stopReply();
});

byId("retry").addEventListener("click", () => {
  const replaced = chat.messages.at(-1).role === "user" ? undefined : chat.messages.pop();
  if (replaced) list.lastChild.remove();
  byId("send").focus();
  generate({ replaced });
});

byId("new-chat").addEventListener("click", () => open(newChat()).then(() => announce("New chat")));

otherTabs.addEventListener("message", async () => {
  const stored = (await listChats()).find(({ id }) => id === chat.id);
  if (stored && stored.revision !== chat.revision && !running && !list.querySelector(".editor")) {
    chat = stored;
    following(showMessages);
  }
  showChats();
});

// A reload keeps this tab's chat, and a new tab opens the latest.
async function firstToOpen() {
  const migrated = await migrateFirstChat();
  const [chats, id] = [await listChats(), openChatId.load()];
  return migrated ?? chats.find((each) => id === null || each.id === id);
}

startSidebar({ current: () => chat, open, save });
await open((await firstToOpen().catch(() => null)) ?? chat);
