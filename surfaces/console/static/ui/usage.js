// A session's tokens in the three views, and how full its context is.

import { count, percent, roughly, totalOf } from "./format.js";
import { html, useEffect, useRequest } from "./view.js";

const VIEWS = [
  ["official", "Official"],
  ["auxiliary", "Auxiliary"],
  ["combined", "Combined"],
];
const REFRESH_MS = 5000;

const input = (usage) => usage.uncached_input + usage.cache_read + usage.cache_write;
const tokens = (number) => (number < 1e6 ? count(number) : roughly(number));
const ROWS = [
  ["Input", (it) => tokens(it.uncached_input)],
  ["Cache read", (it) => tokens(it.cache_read)],
  ["Cache write", (it) => tokens(it.cache_write)],
  ["Output", (it) => tokens(it.output)],
  ["Total", (it) => tokens(totalOf(it))],
  ["Cache hits", (it) => percent(it.cache_read, input(it))],
];

export function Usage({ session }) {
  // Auxiliary calls leave no event, so only asking finds those that others have made.
  const { result } = useRequest("daemon/usage", { session: session.id }, REFRESH_MS);
  const lines = result?.lines ?? [];
  useEffect(() => void session.refreshSpending(), [JSON.stringify(lines)]);
  const { spending } = session;
  if (!spending) return html`<p class="muted">There are no figures yet.</p>`;
  const { context, capability, children } = spending;
  const cost = (view) => lines.find((it) => it.view === view)?.cost;
  return html`${context &&
    html`<div class="row">
        <span class="grow">Context</span>
        <span class="muted"
          >${roughly(context.tokens)} of ${roughly(context.window)} · ${percent(context.tokens, context.window)}</span
        >
      </div>
      <progress aria-label="Context fill" max=${context.window} value=${context.tokens} />`}
    <table class="figures">
      <thead>
        <tr>
          <td />
          ${VIEWS.map(([, label]) => html`<th scope="col">${label}</th>`)}
        </tr>
      </thead>
      <tbody>
        ${ROWS.map(
          ([label, show]) =>
            html`<tr>
              <th scope="row">${label}</th>
              ${VIEWS.map(([view]) => html`<td>${show(spending[view])}</td>`)}
            </tr>`,
        )}
        ${VIEWS.some(([view]) => cost(view)) &&
        html`<tr>
          <th scope="row">Cost</th>
          ${VIEWS.map(([view]) => html`<td>${cost(view)?.toFixed(4) ?? "–"}</td>`)}
        </tr>`}
      </tbody>
    </table>
    ${totalOf(children) > 0 &&
    html`<div class="row muted apart">
      <span class="grow">Subagents, apart from these</span><span class="figure">${tokens(totalOf(children))}</span>
    </div>`}
    ${!capability.healthy && html`<p class="problem">Auxiliary calls cannot be made: ${capability.reason}</p>`}`;
}
