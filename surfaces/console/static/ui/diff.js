// A unified diff, coloured and numbered.

import { count } from "./format.js";
import { html, useMemo, useState } from "./view.js";

const KINDS = { "+": "added", "-": "removed", " ": "same" };

export const isDiff = (text) => /^--- .*\n\+\+\+ .*\n@@ /.test(text);

function parse(diff) {
  const rows = [];
  let before, after;
  for (const line of diff
    .replace(/\n$/, "")
    .split("\n")
    .slice(isDiff(diff) ? 2 : 0)) {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    const kind = KINDS[line[0]];
    if (kind) {
      const number = kind === "removed" ? before : after;
      rows.push({ kind, number, sign: line[0], text: line.slice(1) });
      if (kind !== "added") before++;
      if (kind !== "removed") after++;
    } else if (rows.length || !hunk) rows.push({ kind: "note", text: line });
  }
  return rows;
}

export function DiffSize({ diff }) {
  const rows = useMemo(() => parse(diff), [diff]);
  const size = (kind) => rows.filter((row) => row.kind === kind).length;
  return html`<span class="diff-size"
    ><span class="good">+${size("added")}</span> <span class="bad">−${size("removed")}</span></span
  >`;
}

export function Diff({ diff, first = Infinity }) {
  const [all, setAll] = useState(false);
  const rows = useMemo(() => parse(diff), [diff]);
  const shown = all || rows.length <= first + 3 ? rows : rows.slice(0, first);
  return html`<div class="diff">
    ${shown.map(
      ({ kind, number, sign, text }) =>
        html`<div class="diff-row ${kind}">
          <span class="number">${number}</span><span class="sign">${sign}</span><span>${text}</span>
        </div>`,
    )}
    ${shown !== rows &&
    html`<button type="button" class="more" onClick=${() => setAll(true)}>
      Show ${count(rows.length - first)} more lines
    </button>`}
  </div>`;
}
