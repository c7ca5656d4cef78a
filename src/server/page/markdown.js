// Markdown as nodes. markdown-it, highlight.js and KaTeX parse; none of them writes HTML to the page.

import { copyButton, element } from "./dom.js";
import { mathRules, renderMath } from "./math.js";

// Both libraries take quadratic time on some long inputs.
const LONGEST_HIGHLIGHTED = 50000;
const LONGEST_PARAGRAPH = 20000;

const parser = markdownit({ html: false, linkify: true, breaks: true }).use(mathRules);
// Without this, main.py and README.md are addresses.
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });
parser.validateLink = (address) => /^https?:\/\//i.test(address);
parser.inline.ruler.before("text", "overlong", (state) => {
  if (state.src.length <= LONGEST_PARAGRAPH) return false;
  state.pending += state.src.slice(state.pos, state.posMax);
  state.pos = state.posMax;
  return true;
});

const link = (href, ...children) =>
  element("a", { href, target: "_blank", rel: "noopener noreferrer" }, ...children);

// highlight.js gives only spans with classes, and escaped text.
function highlighted(code, language) {
  const open = [element("code", {})];
  if (!hljs.getLanguage(language) || code.length > LONGEST_HIGHLIGHTED) return element("code", {}, code);
  const marked = hljs.highlight(language, code, true).value;
  for (const [part, kind] of marked.matchAll(/<span class="([^"]*)">|<\/span>|[^<]+/g)) {
    if (part === "</span>") open.pop();
    else if (part[0] === "<") open.push(open.at(-1).appendChild(element("span", { class: kind })));
    else open.at(-1).append(parser.utils.unescapeAll(part.replaceAll("\\", "\\\\")));
  }
  return open[0];
}

function codeBlock({ content, info }) {
  const code = content.replace(/\n$/, "");
  const language = info.trim().split(/\s/)[0];
  const head = element("div", {}, element("span", {}, language), copyButton("the code", () => code));
  return element("div", { class: "code" }, head, element("pre", { tabindex: 0 }, highlighted(code, language)));
}

const LEAVES = {
  text: ({ content }) => content,
  softbreak: () => element("br", {}),
  hardbreak: () => element("br", {}),
  hr: () => element("hr", {}),
  code_inline: ({ content }) => element("code", {}, content),
  code_block: codeBlock,
  fence: codeBlock,
  math: ({ content, markup, meta }) => renderMath(content, markup, meta.display),
  // Loading it would tell its host what the model chose to put in the address.
  image: (token) => link(token.attrGet("src"), token.content || token.attrGet("src")),
};

function container(token, parent) {
  if (token.tag === "a") return parent.appendChild(link(token.attrGet("href")));
  if (token.tag === "table") parent = parent.appendChild(element("div", { class: "table" }));
  // The page's own headings take the first two levels.
  const tag = token.tag.replace(/^h(\d)/, (_, level) => `h${Math.min(+level + 2, 6)}`);
  const node = parent.appendChild(element(tag, token.block ? { dir: "auto" } : {}));
  if (token.attrGet("start") !== null) node.start = token.attrGet("start");
  const [, alignment] = token.attrGet("style")?.split(":") ?? [];
  if (alignment) node.className = alignment;
  return node;
}

function build(tokens, root) {
  const open = [root];
  for (const token of tokens.filter((each) => !each.hidden)) {
    if (token.nesting > 0) open.push(container(token, open.at(-1)));
    else if (token.nesting < 0) open.pop();
    else if (token.type === "inline") build(token.children, open.at(-1));
    else open.at(-1).append(LEAVES[token.type]?.(token) ?? token.content);
  }
}

export function renderMarkdown(text) {
  const root = document.createDocumentFragment();
  build(parser.parse(text, {}), root);
  return [...root.childNodes];
}
