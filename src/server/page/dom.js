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

export function copyButton(what, getText) {
  const button = element("button", { type: "button", class: "copy", title: `Copy ${what}` }, "Copy");
  button.addEventListener("click", async () => {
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
  document.getElementById("announcer").textContent = text;
}
