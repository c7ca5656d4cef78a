// The Markdown that chat models write, as DOM nodes. HTML stays text, an image becomes a link, and
// only http and https addresses are linked. Text that is cut off anywhere still renders.
import { copyButton, element } from "./dom.js";

const MAX_DEPTH = 16; // deeper nesting is shown as it was written

const FENCE = /^( *)(`{3,}(?!.*`)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +/;

// Each span is bounded, so that a reply full of marks that never close cannot hang the page.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,4})(?!`)(?<code>.{1,1000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /(?<address>https?:\/\/(?:[^\s<>()`"]|\([^\s<>()]{0,200}\)){1,2000}(?<![.,;:!?*_'\]]))/,
    /(?<!\*)\*\*(?![\s*])(?<bold>.{1,1000}?)(?<![\s\\])\*\*(?!\*)/,
    /(?<![*\d])(?<stars>\*|\*\*\*)(?![\s*])(?<starred>.{1,1000}?)(?<![\s\\*])\k<stars>(?!\*)/,
    /(?<!\w)(?<lows>_{1,2})(?![\s_])(?<lowered>.{1,1000}?)(?<![\s_])\k<lows>(?!\w)/,
    /~~(?<struck>[^~]{1,1000})~~/,
  ]
    .map((part) => part.source)
    .join("|"),
  "gs",
);

function link(address, label, written) {
  if (!/^https?:\/\//i.test(address)) return written;
  const attributes = { href: address, title: address, target: "_blank", rel: "noopener noreferrer" };
  return element("a", attributes, label);
}

function span(match, depth) {
  const found = match.groups;
  if (found.escaped) return found.escaped;
  if (found.code) return element("code", {}, found.code.replace(/^ (.+) $/s, "$1"));
  if (found.address) return link(found.address, found.address, match[0]);
  if (found.target) {
    const label = found.label.includes("://") ? found.label : inline(found.label, depth + 1);
    return link(found.target, found.label ? label : found.target, match[0]);
  }
  const inner = inline(found.bold ?? found.starred ?? found.lowered ?? found.struck, depth + 1);
  if (found.struck) return element("del", {}, inner);
  const marks = (found.stars ?? found.lows ?? "**").length;
  if (marks === 1) return element("em", {}, inner);
  return element("strong", {}, marks === 2 ? inner : element("em", {}, inner));
}

function inline(text, depth = 0) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(SPAN)) {
    nodes.push(text.slice(end, match.index), span(match, depth));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)].filter((node) => node !== "");
}

const indentOf = (line) => line.search(/[^ ]|$/);
const outdent = (line, columns) => line.slice(Math.min(columns, indentOf(line)));
const isBlank = (line) => line.trim() === "";

// Lines, and the place in them. Each reader below takes one block.
class Lines {
  constructor(all, depth) {
    Object.assign(this, { all, depth, at: 0 });
  }
  peek(ahead = 0) {
    return this.all[this.at + ahead];
  }
  take() {
    return this.all[this.at++];
  }
  takeWhile(test) {
    const start = this.at;
    while (this.at < this.all.length && test(this.peek())) this.at++;
    return this.all.slice(start, this.at);
  }
}

function readCode(lines) {
  const [, indent, fence, language] = lines.take().match(FENCE);
  const closes = (line) =>
    indentOf(line) < indent.length + 4 && /^(`+|~+)$/.test(line.trim()) && line.includes(fence);
  const text = lines
    .takeWhile((line) => !closes(line))
    .map((line) => outdent(line, indent.length))
    .join("\n");
  lines.take();
  const bar = element("div", {}, element("span", {}, language), copyButton("the code", () => text));
  const code = element("pre", { tabindex: 0 }, element("code", {}, text));
  return element("div", { class: "code" }, bar, code);
}

// The page's own headings are levels 1 and 2.
function readHeading(lines) {
  const [, marks, text] = lines.take().match(HEADING);
  return element(`h${Math.min(marks.length + 2, 6)}`, { dir: "auto" }, inline(text));
}

function readRule(lines) {
  lines.take();
  return element("hr", {});
}

function readQuote(lines) {
  const quoted = lines.takeWhile((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
  return element("blockquote", {}, blocks(quoted, lines.depth + 1));
}

function readList(lines) {
  const numberOf = (line) => parseInt(line.match(ITEM)[2], 10);
  const start = numberOf(lines.peek());
  const continues = (line) =>
    ITEM.test(line) && !RULE.test(line) && isNaN(numberOf(line)) === isNaN(start);
  const items = [];
  while (continues(lines.peek() ?? "")) {
    const first = lines.take();
    const [marker, indent] = first.match(ITEM);
    const rest = lines.takeWhile((line) => isBlank(line) || indentOf(line) > indent.length + 1);
    const body = [first.slice(marker.length), ...rest.map((line) => outdent(line, marker.length))];
    items.push(element("li", {}, blocks(body, lines.depth + 1)));
  }
  return isNaN(start) ? element("ul", {}, items) : element("ol", { start }, items);
}

function cellsOf(line) {
  const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function startsTable(lines) {
  const under = lines.peek(1) ?? "";
  if (!lines.peek().includes("|") || !under.includes("|")) return false;
  return cellsOf(under).every((cell) => /^:?-+:?$/.test(cell));
}

function readTable(lines) {
  const head = lines.take();
  const sides = cellsOf(lines.take()).map((cell) => {
    if (!cell.endsWith(":")) return "start";
    return cell.startsWith(":") ? "center" : "end";
  });
  const row = (tag, line) => {
    const cells = cellsOf(line).map((cell) => element(tag, {}, inline(cell)));
    cells.forEach((cell, i) => (cell.style.textAlign = sides[i] ?? "start"));
    return element("tr", {}, cells);
  };
  const rows = lines.takeWhile((line) => line.includes("|")).map((line) => row("td", line));
  const parts = [element("thead", {}, row("th", head)), element("tbody", {}, rows)];
  return element("div", { class: "table", tabindex: 0 }, element("table", {}, parts));
}

const READERS = [
  [FENCE, readCode],
  [HEADING, readHeading],
  [RULE, readRule],
  [QUOTE, readQuote],
  [ITEM, readList],
];

function readerFor(lines) {
  const found = READERS.find(([start]) => start.test(lines.peek()));
  return found?.[1] ?? (startsTable(lines) ? readTable : null);
}

function readParagraph(lines) {
  const text = lines.takeWhile((line) => !isBlank(line) && !readerFor(lines)).join("\n");
  return element("p", { dir: "auto" }, inline(text));
}

function blocks(all, depth) {
  if (depth > MAX_DEPTH) return [element("p", {}, all.join("\n"))];
  const lines = new Lines(all, depth);
  const nodes = [];
  for (lines.takeWhile(isBlank); lines.peek() !== undefined; lines.takeWhile(isBlank)) {
    nodes.push((readerFor(lines) ?? readParagraph)(lines));
  }
  return nodes;
}

export function renderMarkdown(text) {
  return blocks(text.split(/\r?\n/), 0);
}
