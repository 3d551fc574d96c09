// The live supervision tree.

import { roster } from "../data/roster.js";
import { html, useRequest } from "./view.js";

export const useHealth = () => useRequest("daemon/status", {}, 1500);

export const toneOf = ({ state, note }) =>
  state === "failed" ? "bad" : note || state === "waiting" ? "warn" : state === "running" ? "good" : "idle";

export function Tree({ session }) {
  const { result, error } = useHealth();
  if (!result) return html`<p class="muted">${error?.message ?? "Loading"}</p>`;
  return html`<ul class="tree" aria-label="Supervision tree">
    ${result.cells.map((cell) => {
      const name = cell.path.split("/").at(-1);
      const facts = [
        cell.state !== "running" && cell.state,
        cell.restarts > 0 && `restarts: ${cell.restarts}`,
        cell.mailbox > 0 && `mailbox: ${cell.mailbox}`,
      ];
      return html`<li
        aria-level=${cell.depth + 1}
        class=${cell.path.includes(session.id) ? "own" : ""}
        style=${{ "--depth": cell.depth }}
      >
        <div class="row" title=${cell.path}>
          <span class="dot ${toneOf(cell)}" role="img" aria-label=${cell.state} />
          <span class="clip grow">${roster.sessions.get(name)?.title || name}</span>
          <span class="muted">${facts.filter(Boolean).join(" · ")}</span>
        </div>
        ${cell.note && html`<p class="warn">${cell.note}</p>`}
      </li>`;
    })}
  </ul>`;
}
