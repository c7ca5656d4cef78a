// TeX between $, $$, \( or \[, as models write it.

import { element } from "./dom.js";

const LONGEST = 5000;
const CLOSERS = { $$: "$$", "\\[": "\\]", "\\(": "\\)", $: "$" };

const openerAt = (text, at) => Object.keys(CLOSERS).find((mark) => text.startsWith(mark, at));

function addToken(state, markup, content) {
  const display = markup === "$$" || markup === "\\[";
  return Object.assign(state.push("math", "", 0), { markup, content, meta: { display } });
}

// Pandoc's rule keeps prices as text: no space just inside either $, and no digit after the second.
function inlineMath(state, silent) {
  const opener = openerAt(state.src, state.pos);
  if (!opener) return false;
  const start = state.pos + opener.length;
  const ahead = state.src.slice(start, Math.min(state.posMax, start + LONGEST));
  const size = opener === "$" ? ahead.search(/(^|[^\\])\$/) + 1 : ahead.indexOf(CLOSERS[opener]);
  const tex = ahead.slice(0, size);
  if (size <= 0 || tex.includes("`")) return false;
  if (opener === "$" && (/^[\s$]|\s$/.test(tex) || /\d/.test(ahead[size + 1] ?? ""))) return false;
  if (!silent) addToken(state, opener, tex);
  state.pos = start + size + opener.length;
  return true;
}

// As a block, its lines may start with - or be only =, which Markdown would otherwise take.
function blockMath(state, first, end, silent) {
  const lineAt = (line) => state.src.slice(state.bMarks[line] + state.tShift[line], state.eMarks[line]);
  const opener = openerAt(lineAt(first), 0);
  if (opener !== "$$" && opener !== "\\[") return false;
  let text = "";
  for (let line = first; line < end && text.length < LONGEST && !state.isEmpty(line); line++) {
    text += `${lineAt(line)}\n`;
    const close = text.indexOf(CLOSERS[opener], opener.length);
    if (close < 0) continue;
    if (text.slice(close + opener.length).trim()) return false;
    if (silent) return true;
    addToken(state, opener, text.slice(opener.length, close));
    state.line = line + 1;
    return true;
  }
  return false;
}

export function mathRules(parser) {
  parser.inline.ruler.before("escape", "math", inlineMath);
  parser.block.ruler.before("fence", "math", blockMath, { alt: ["paragraph", "list", "blockquote"] });
}

export function renderMath(tex, opener, displayMode) {
  const node = element("span", { class: "math" });
  try {
    katex.render(tex, node, { displayMode, trust: false, strict: "ignore", maxSize: 20 });
    return node;
  } catch {
    return `${opener}${tex}${CLOSERS[opener]}`;
  }
}
