// The page makes every node here. Strings become text nodes, so no text is ever parsed as HTML.

export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}

// Leaves equal nodes in place, so that a selection or the focus survives while a reply streams.
export function updateChildren(parent, wanted) {
  const present = [...parent.childNodes];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, i) => {
    if (!present[i]) parent.append(node);
    else if (!present[i].isEqualNode(node)) present[i].replaceWith(node);
  });
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Plain HTTP from another machine has only the older way.
  const focused = document.activeElement;
  const field = element("textarea", { class: "unseen", readonly: "" }, text);
  focused.after(field);
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  focused.focus();
  if (!copied) throw new Error("the browser refused to copy");
}

export const byId = (id) => document.getElementById(id);

export function smallButton(text, title, action) {
  const button = element("button", { type: "button", class: `small ${text.toLowerCase()}`, title }, text);
  button.addEventListener("click", action);
  return button;
}

export function copyButton(what, getText) {
  const button = smallButton("Copy", `Copy ${what}`, async () => {
    button.focus();
    const outcome = await copy(getText()).then(() => "Copied", () => "Not copied");
    button.textContent = outcome;
    announce(outcome);
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  return button;
}

// For screen readers.
export function announce(text) {
  byId("announcer").textContent = text;
}

export function showError(text) {
  byId("error").textContent = text;
}

// Says what was deleted, until the next notice. With no arguments, it clears that.
export function offerUndo(text, undo) {
  const button = smallButton("Undo", "Undo", () => {
    offerUndo();
    undo();
  });
  byId("notice").replaceChildren(...(text ? [text, button] : []));
}

export function download(name, type, contents) {
  const href = URL.createObjectURL(new Blob([contents], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
