// Markdown as elements. markdown-it only parses: its tokens become nodes here, so no text is ever read as HTML.

import MarkdownIt from "../vendor/markdown-it.mjs";
import { Copy, LongText } from "./controls.js";
import { h, html, useRef } from "./view.js";

const parser = new MarkdownIt({ html: false, linkify: true, breaks: true, maxNesting: 40 });
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // or `setup.py` would be a link
// Past `maxNesting` the parser drops what is left, so a little before that everything becomes a paragraph.
const paragraph = parser.block.ruler.getRules("").at(-1);
parser.block.ruler.before("table", "too_deep", (state, ...lines) => state.level >= 30 && paragraph(state, ...lines));
parser.core.ruler.after("block", "tasks", ({ tokens }) => {
  tokens.forEach((token, at) => {
    const box =
      tokens[at - 2]?.type === "list_item_open" && token.type === "inline" && token.content.match(/^\[([ x])\] /i);
    if (box) Object.assign(token, { content: token.content.slice(4), meta: { done: box[1] !== " " } });
  });
});
const LONGEST = 400_000;
const PART = 50;
const TAGS = new Set("p h1 h2 h3 h4 h5 h6 ul ol li blockquote em strong s table thead tbody tr th td".split(" "));

const wordsOf = (node) =>
  Array.isArray(node) ? node.map(wordsOf).join("") : node?.props ? wordsOf(node.props.children) : node;

/** What cannot be followed, such as a file's path, is shown beside its words. */
function link(href, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) {
    const target = parser.normalizeLinkText(href);
    return !target || target === wordsOf(children) ? children : [children, " (", h("code", null, target), ")"];
  }
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
}

function branch(token, children) {
  if (token.type === "link_open") return link(token.attrGet("href"), children);
  if (token.hidden || !TAGS.has(token.tag)) return children;
  if (token.tag === "table") return h("div", { class: "table" }, h("table", null, children));
  const align = token.attrGet("style")?.match(/center|right/)?.[0];
  // Only outermost blocks: `auto` takes no account of the text in an element that has a `dir` of its own.
  const dir = token.block && !token.level ? "auto" : undefined;
  return h(token.tag, { start: token.attrGet("start") ?? undefined, class: align && `align-${align}`, dir }, children);
}

function leaf(token) {
  switch (token.type) {
    case "inline":
      if (!token.meta) return nodes(token.children);
      return [h("input", { type: "checkbox", disabled: true, checked: token.meta.done }), nodes(token.children)];
    case "code_inline":
      return h("code", null, token.content);
    case "fence":
    case "code_block":
      return html`<div class="code">
        <div class="code-head">
          <span>${token.info.trim().split(/\s/)[0]}</span><${Copy} text=${token.content} label="Copy code" />
        </div>
        <pre><code>${token.content}</code></pre>
      </div>`;
    case "image":
      return link(token.attrGet("src"), `[image${token.content && `: ${token.content}`}]`);
    case "softbreak":
    case "hardbreak":
      return h("br");
    case "hr":
      return h("hr");
    default:
      return token.content;
  }
}

function nodes(tokens) {
  const open = [{ children: [] }];
  for (const token of tokens) {
    if (token.nesting > 0) open.push({ token, children: [] });
    else {
      const closed = token.nesting < 0 && open.pop();
      open.at(-1).children.push(closed ? branch(closed.token, closed.children) : leaf(token));
    }
  }
  return open[0].children;
}

/** Parse only what follows the blocks that are settled: all but the last two, which more text could still change. */
function grow(settled, text) {
  const tail = text.slice(settled.length);
  const tokens = parser.parse(tail, {});
  const blocks = nodes(tokens);
  const starts = tokens.filter((it) => it.level === 0 && it.nesting >= 0);
  if (starts.length > 2) {
    const lines = tail.split(/(?<=\n|\r(?!\n))/, starts.at(-2).map[0]);
    settled.length += lines.join("").length;
    settled.blocks.push(...blocks.splice(0, starts.length - 2));
  }
  return [...settled.blocks, ...blocks];
}

/** Later blocks go in parts, so that the browser lays out and paints only the part that has changed. */
function inParts(blocks, known) {
  const parts = blocks.slice(0, PART);
  for (let at = PART; at < blocks.length; at += PART) {
    const own = blocks.slice(at, at + PART);
    if (!known.has(own.at(-1))) known.set(own.at(-1), h("div", { class: "markdown part" }, own));
    parts.push(known.get(own.at(-1)));
  }
  return parts;
}

export function Markdown({ text, streaming }) {
  const settled = useRef({ length: 0, blocks: [], parts: new WeakMap() });
  if (text.length > LONGEST) return html`<${LongText} text=${text} first=${50_000} />`;
  const blocks = streaming ? grow(settled.current, text) : nodes(parser.parse(text, {}));
  return h("div", { class: "markdown" }, inParts(blocks, settled.current.parts));
}
