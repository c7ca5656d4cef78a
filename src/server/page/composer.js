// The message that is being written, with its files.

import { byId, showError, smallButton } from "./dom.js";
import { fileView, readAttachment } from "./files.js";

const prompt = byId("prompt");
let files = [];

function show() {
  prompt.style.height = "auto";
  prompt.style.height = `${prompt.scrollHeight + prompt.offsetHeight - prompt.clientHeight}px`;
}

function setFiles(wanted) {
  files = wanted;
  const remover = (file) =>
    smallButton("Remove", `Remove ${file.name}`, () => {
      setFiles(files.filter((each) => each !== file));
      prompt.focus();
    });
  byId("attached").replaceChildren(...files.map((file) => fileView(file, remover(file))));
}

async function attach(chosen) {
  const results = await Promise.allSettled([...chosen].map(readAttachment));
  setFiles([...files, ...results.flatMap(({ value }) => value ?? [])]);
  showError(results.flatMap(({ reason }) => reason?.message ?? []).join(" "));
}

// Null if nothing is written.
export function takeDraft() {
  if (!prompt.value.trim() && !files.length) return null;
  const message = { role: "user", content: prompt.value, ...(files.length && { files }) };
  prompt.value = "";
  setFiles([]);
  show();
  return message;
}

export function giveBack(message) {
  prompt.value = [message.content, prompt.value].filter(Boolean).join("\n\n");
  setFiles([...(message.files ?? []), ...files]);
  show();
}

prompt.addEventListener("input", show);
byId("attach").addEventListener("click", () => byId("attach-file").click());
byId("attach-file").addEventListener("change", ({ target }) => attach(target.files).then(() => (target.value = "")));

// A copy from a spreadsheet is both text and a picture of it.
prompt.addEventListener("paste", (event) => {
  const { files: pasted, types } = event.clipboardData;
  if (!pasted.length || types.includes("text/plain")) return;
  event.preventDefault();
  attach(pasted);
});

for (const type of ["dragover", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    if (type === "drop") attach(event.dataTransfer.files);
  });
}
