// Attached files, and a conversation as a request and as a document.

import { element } from "./dom.js";

const LARGEST_MIB = 16;
const PICTURES = ["image/jpeg", "image/png", "image/webp"];

// FileReader follows a byte order mark, which Blob.text() does not.
const read = (file, method) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Attach a file, not a folder.`));
    reader[method](file);
  });

export async function readAttachment(file) {
  const { name } = file;
  if (file.size > LARGEST_MIB << 20) throw new Error(`${name} is over ${LARGEST_MIB} MiB. Attach a part of it.`);
  if (PICTURES.includes(file.type)) return { name, picture: await read(file, "readAsDataURL") };
  const text = await read(file, "readAsText");
  if (/[\0\uFFFD]/.test(text))
    throw new Error(`${name} is neither Unicode text nor a JPEG, PNG or WebP picture. Save it as one of those.`);
  return { name, text: text.replace(/\r\n?/g, "\n") };
}

export function fileView({ name, picture }, ...more) {
  return element("li", {}, picture ? element("img", { src: picture, alt: name }) : name, ...more);
}

function textOf({ content, files = [] }) {
  const texts = files.filter((file) => !file.picture);
  return texts.map(({ name, text }) => `--- File: ${name} ---\n${text.replace(/\n$/, "")}\n\n`).join("") + content;
}

// Some templates refuse two turns of one role in a row, which a failed or deleted reply would leave.
export function requestMessages(messages) {
  const turns = [];
  for (const message of messages.filter(({ content, files }) => content || files?.length)) {
    const pictures = (message.files ?? []).filter((file) => file.picture);
    if (turns.at(-1)?.role !== message.role) turns.push({ role: message.role, texts: [], pictures: [] });
    turns.at(-1).texts.push(textOf(message));
    turns.at(-1).pictures.push(...pictures.map(({ picture: url }) => ({ type: "image_url", image_url: { url } })));
    turns.at(-1).reasoning ||= message.reasoning;
  }
  return turns.map(({ role, texts, pictures, reasoning }) => {
    const text = texts.join("\n\n");
    const content = pictures.length ? [...pictures, { type: "text", text }] : text;
    return reasoning ? { role, content, reasoning_content: reasoning } : { role, content };
  });
}

export function asMarkdown(title, messages) {
  const section = (message) => {
    const pictures = (message.files ?? []).filter((file) => file.picture);
    const reasoning = message.reasoning ? `${message.reasoning.trim().replace(/^/gm, "> ")}\n\n` : "";
    const shown = pictures.map(({ picture }) => `![](${picture})\n\n`).join("");
    return `## ${message.role === "user" ? "You" : (message.model ?? "Model")}\n\n${shown}${reasoning}${textOf(message)}\n`;
  };
  return [`# ${title.replace(/\s+/g, " ")}\n`, ...messages.map(section)].join("\n");
}
