// The view of one message. `actions` has edit(message, text, send) and remove(message).

import { copyButton, element, smallButton, updateChildren } from "./dom.js";
import { fileView } from "./files.js";
import { renderMarkdown } from "./markdown.js";

function openEditor(view, message, actions) {
  const field = element("textarea", { rows: 6, dir: "auto", "aria-label": "Edit the message" }, message.content);
  const shown = [...view.children];
  const cancel = () => {
    view.replaceChildren(...shown);
    view.querySelector(".edit").focus();
  };
  const buttons = [
    smallButton("Cancel", "Leave the message as it was", cancel),
    smallButton("Save", "Change only this message", () => actions.edit(message, field.value, false)),
  ];
  if (message.role === "user")
    buttons.push(smallButton("Send", "Change it, and answer it again", () => actions.edit(message, field.value, true)));
  field.addEventListener("keydown", (event) => event.key === "Escape" && cancel());
  view.replaceChildren(element("div", { class: "editor" }, field, element("div", { class: "actions" }, buttons)));
  field.focus();
}

function article(message, heading, actions, ...body) {
  const buttons = [
    copyButton("the message", () => message.content),
    smallButton("Edit", "Edit the message", () => openEditor(view, message, actions)),
    smallButton("Delete", "Delete the message", () => actions.remove(message)),
  ];
  const foot = element("div", { class: "figures" }, buttons);
  const role = message.role === "user" ? "user" : "assistant";
  const view = element("article", { class: role }, element("h2", { class: "unseen" }, heading), body, foot);
  return { view, foot, buttons };
}

function userView(message, actions) {
  const files = element("ul", { class: "files" }, (message.files ?? []).map((file) => fileView(file)));
  return article(message, "You", actions, files, element("div", { class: "said", dir: "auto" }, message.content));
}

// Its update() takes what the server is doing, {text, fraction}, or null once the reply has ended.
function replyView(reply, actions) {
  const reasoning = element("div", { class: "reasoning" });
  const fold = element("details", {}, element("summary", {}, "Reasoning"), reasoning);
  const answer = element("div", { class: "answer" });
  const { view, foot, buttons } = article(reply, "Model", actions, fold, answer);
  const bar = foot.appendChild(element("progress", { "aria-label": "Reading the prompt" }));
  const figures = foot.appendChild(element("span", {}));
  const showReasoning = () => fold.open && updateChildren(reasoning, renderMarkdown(reply.reasoning ?? ""));
  const update = (activity) => {
    view.setAttribute("aria-busy", activity !== null);
    for (const button of buttons) button.hidden = activity !== null;
    fold.hidden = !reply.reasoning;
    bar.hidden = activity?.fraction === undefined;
    bar.value = activity?.fraction ?? 0;
    showReasoning();
    updateChildren(answer, renderMarkdown(reply.content));
    const facts = [reply.model, reply.speed, activity ? null : reply.ending];
    figures.textContent = activity?.text ?? facts.filter(Boolean).join(" · ");
  };
  fold.addEventListener("toggle", showReasoning);
  update(null);
  return { view, update };
}

export const messageView = (message, actions) => (message.role === "user" ? userView : replyView)(message, actions);
