// One turn's model and tool calls, against time.

import { report } from "../data/notices.js";
import { IconButton } from "./controls.js";
import { count, duration } from "./format.js";
import { html, useNow, useState } from "./view.js";

const ROWS = 60;

export function Timeline({ session, onShow }) {
  const { turns } = session.timeline;
  /** A turn's number, or null to follow the latest. */
  const [picked, setPicked] = useState(null);
  const [rows, setRows] = useState(ROWS);
  const turn = turns.find((it) => picked && it.number === picked) ?? turns.at(-1);
  const now = useNow(turn && !turn.end ? 500 : 0);
  if (!turn) return html`<p class="muted">The calls of each turn will show here.</p>`;

  // The browser's clock may be behind the daemon's.
  const end = turn.end ?? Math.max(now, session.events.at(-1).time);
  const share = (seconds) => `${Math.min(100, Math.max(0, (100 * seconds) / (end - turn.start || 1)))}%`;
  async function step(by) {
    if (by < 0 && turn === turns[0]) await session.earlier(2000);
    const held = session.timeline.turns;
    const next = held[held.findIndex((it) => it.number === turn.number || (!it.end && !turn.end)) + by];
    if (next) setPicked(next === held.at(-1) ? null : next.number);
    setRows(ROWS);
  }
  const hidden = turn.spans.length - rows;
  return html`<div class="row">
      <strong>${turn.number ? `Turn ${turn.number}` : "This turn"}</strong>
      <span class="muted grow clip">${turn.reason ?? "running"} · ${duration(end - turn.start)}</span>
      <${IconButton}
        icon="left"
        label="Previous turn"
        disabled=${turn === turns[0] && session.whole}
        onClick=${() => step(-1).catch(report)}
      />
      <${IconButton} icon="right" label="Next turn" disabled=${turn === turns.at(-1)} onClick=${() => step(1)} />
    </div>
    ${hidden > 0
      ? html`<button type="button" class="link" onClick=${() => setRows(rows + 4 * ROWS)}>
          Show earlier calls (${count(hidden)})
        </button>`
      : turn.partial &&
        html`<button type="button" class="link" onClick=${() => session.earlier(2000).catch(report)}>
          Load earlier calls
        </button>`}
    <ol class="spans">
      ${turn.spans.slice(-rows).map((span) => {
        const seconds = (span.end ?? end) - span.start;
        return html`<li>
          <button
            type="button"
            class="span"
            data-kind=${span.kind}
            data-status=${span.status ?? "running"}
            title="${span.label}: ${span.status ?? "running"}"
            onClick=${() => onShow(span.seq)}
          >
            <span class="clip">${span.label}</span>
            <span class="track"
              ><span
                class="bar"
                style=${{ marginLeft: `min(${share(span.start - turn.start)}, 100% - 3px)`, width: share(seconds) }}
            /></span>
            <span class="figure">${duration(seconds)}</span><span class="unseen">${span.status ?? "running"}</span>
          </button>
        </li>`;
      })}
    </ol>`;
}
