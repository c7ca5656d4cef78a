// The conversations, in IndexedDB. Each is {version, id, revision, title, updated, model, messages}.
// A message is {role, content}. A user's may have files, each {name, text} or {name, picture}, and a
// reply may have reasoning, model, speed and ending.

import { firstChat } from "./store.js";

export const VERSION = 2;

const done = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

let database;

// `work` may await only requests of this store, or the transaction ends.
async function withStore(mode, work) {
  database ??= done(
    Object.assign(indexedDB.open("keel"), {
      onupgradeneeded: ({ target }) =>
        target.result.createObjectStore("chats", { keyPath: "id", autoIncrement: true }),
    }),
  );
  const transaction = (await database).transaction("chats", mode);
  const committed = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  const [result] = await Promise.all([work(transaction.objectStore("chats")), committed]);
  return result;
}

const isText = (value) => typeof value === "string";
const isFile = (file) => isText(file?.name) && (isText(file.text) || /^data:image\//.test(file.picture));
const isMessage = (message) =>
  isText(message?.role) &&
  isText(message.content) &&
  isText(message.reasoning ?? "") &&
  Array.isArray(message.files ?? []) &&
  (message.files ?? []).every(isFile);

export const isChat = (chat) =>
  chat?.version === VERSION && Array.isArray(chat.messages) && chat.messages.every(isMessage);

export const newChat = (fields = {}) => ({ version: VERSION, revision: 0, messages: [], ...fields });

export function titleOf({ title, messages: [first] }) {
  const start = first?.content.trim() || first?.files?.[0]?.name || "Empty chat";
  return String(title || [...start.slice(0, 200)].slice(0, 60).join(""));
}

const readAll = () => withStore("readonly", (store) => done(store.getAll()));

// The newest first.
export const listChats = async () => (await readAll()).filter(isChat).sort((a, b) => b.updated - a.updated);

export const countUnreadable = async () => (await readAll()).filter((chat) => !isChat(chat)).length;

// If another tab has changed it meanwhile, both are kept: this one gets a new id.
async function write(chat) {
  const written = await withStore("readwrite", async (store) => {
    const stored = chat.id && (await done(store.get(chat.id)));
    const stamp = { revision: Math.random(), updated: Date.now() };
    const record = { ...chat, ...stamp };
    if (stored && stored.revision !== chat.revision) delete record.id;
    return { ...stamp, id: await done(store.put(record)) };
  });
  Object.assign(chat, written);
}

// Each write needs the id and the revision that the last one gave.
let lastWrite = Promise.resolve();
export const saveChat = (chat) => (lastWrite = lastWrite.catch(() => {}).then(() => write(chat)));

export const deleteChat = (chat) => withStore("readwrite", (store) => done(store.delete(chat.id)));

// Version 1 kept its one conversation in localStorage. Returns it, or undefined.
export async function migrateFirstChat() {
  const messages = firstChat.load();
  if (!messages.length) return undefined;
  const chat = newChat({ messages });
  await saveChat(chat);
  firstChat.remove();
  return chat;
}
