// The list of conversations, with export and import. `page` has current(), open(chat) and save(chat).

import { VERSION, countUnreadable, deleteChat, isChat, listChats, newChat, titleOf } from "./chats.js";
import { byId, download, element, offerUndo, showError, smallButton } from "./dom.js";
import { asMarkdown } from "./files.js";

let page;

function setShown(shown) {
  byId("sidebar").classList.toggle("shown", shown);
  byId("toggle-chats").setAttribute("aria-expanded", shown);
}

function rename(item, chat) {
  const field = element("input", { "aria-label": "The chat's name", value: titleOf(chat) });
  field.addEventListener("keydown", (event) => {
    if (event.key === "Escape") field.value = "";
    if (event.key === "Escape" || event.key === "Enter") byId("prompt").focus();
  });
  field.addEventListener("blur", () => page.save(Object.assign(chat, { title: field.value.trim() || chat.title })));
  item.replaceChildren(field);
  field.select();
  field.focus();
}

async function remove(chat) {
  await page.open(newChat());
  await deleteChat(chat);
  offerUndo("The chat is deleted.", () => page.save(chat).then(() => page.open(chat)));
  setShown(false);
  showChats();
}

function chatView(chat) {
  const isOpen = chat.id === page.current().id;
  const title = element("button", { type: "button", class: "title", "aria-current": isOpen }, titleOf(chat));
  const item = element("li", isOpen ? { class: "open" } : {}, title);
  title.addEventListener("click", () => {
    setShown(false);
    if (!isOpen) page.open(chat);
  });
  if (isOpen) {
    item.append(smallButton("Rename", "Rename the chat", () => rename(item, page.current())));
    item.append(smallButton("Delete", "Delete the chat", () => remove(page.current())));
  }
  return item;
}

export async function showChats() {
  const chats = await listChats().catch(() => []);
  byId("chats").replaceChildren(...chats.map(chatView));
}

function showUnreadable(count) {
  const text = `Not shown or exported, because they are damaged or from a later version: ${count}.`;
  if (count) byId("chats").after(element("p", { id: "unreadable" }, text));
}

async function importChats(file) {
  const { chats } = (await file.text().then(JSON.parse).catch(() => null)) ?? {};
  if (!Array.isArray(chats) || !chats.every(isChat))
    return showError(`${file.name} does not hold chats of this version of keel. Choose a file from Export all.`);
  const same = (a, b) => JSON.stringify(a.messages) === JSON.stringify(b.messages);
  const present = await listChats();
  for (const { id, ...chat } of chats.reverse()) if (!present.some((each) => same(each, chat))) await page.save(chat);
}

export function startSidebar(given) {
  page = given;
  countUnreadable().then(showUnreadable, () => {});
  const on = (id, action) => byId(id).addEventListener("click", action);
  on("toggle-chats", () => setShown(!byId("sidebar").classList.contains("shown")));
  on("new-chat", () => setShown(false));
  on("import", () => byId("import-file").click());
  on("export-markdown", () => {
    const title = titleOf(page.current());
    download(`${title}.md`, "text/markdown", asMarkdown(title, page.current().messages));
  });
  on("export-all", async () => {
    const chats = await listChats().catch(() => [page.current()]);
    download("keel-chats.json", "application/json", JSON.stringify({ version: VERSION, chats }, null, 1));
  });
  byId("import-file").addEventListener("change", ({ target }) =>
    importChats(target.files[0]).then(() => (target.value = "")),
  );
}
