// This browser's login and theme, each plugin's health, and the configuration that is in use.

import { connection } from "../data/connection.js";
import { logOut } from "../data/login.js";
import { report } from "../data/notices.js";
import { Copy } from "./controls.js";
import { Page } from "./page.js";
import { ThemeChoice } from "./theme.js";
import { toneOf, useHealth } from "./tree.js";
import { html, useMemo, useRequest, useStore } from "./view.js";

const AILING = new Set(["bad", "warn"]);

/** A row can be running while something under it, such as an MCP server, is down. */
function withNotesBelow(row, cells) {
  const below = cells.filter((it) => it.path.startsWith(`${row.path}/`) && (it.note || it.state === "failed"));
  const notes = below.map((it) => `${it.path.slice(row.path.length + 1)}: ${it.note || it.state}`);
  return { ...row, note: [row.note, ...notes].filter(Boolean).join("\n") };
}

function Plugins({ plugins }) {
  const problem = useRequest("daemon/options", {}, 5000).result?.problem;
  const { result, error } = useHealth();
  if (!result) return error && html`<p class="problem">${error.message}</p>`;
  const ails = (cell) => AILING.has(toneOf(cell));
  const rows = result.cells
    .filter((it) => it.depth === 1)
    .map((row) => withNotesBelow(row, result.cells))
    .sort((a, b) => ails(b) - ails(a));
  const ailing = rows.filter(ails).length;
  const verdict = ailing ? `${ailing} in need of attention` : problem ? "all running" : "all healthy";
  return html`<section aria-label="Plugins">
    <h2>Plugins</h2>
    <p class="muted">${rows.length} rows, ${verdict}. Profile ${result.profile}, process ${result.pid}.</p>
    ${problem && html`<p class="warn" role="status">No default model can be used. ${problem}</p>`}
    <div class="box table">
      <table class="plugins">
        <thead>
          <tr>
            <th>Row</th>
            <th>Health</th>
            <th>Restarts</th>
            ${plugins && html`<th>Plugin</th>`}
          </tr>
        </thead>
        <tbody>
          ${rows.map((cell) => {
            const name = cell.path.split("/").at(-1);
            return html`<tr key=${cell.path}>
              <th scope="row">${name}</th>
              <td>
                <span class="row"><span class="dot ${toneOf(cell)}" />${cell.state}</span>${cell.note &&
                html`<p class="warn plain">${cell.note}</p>`}
              </td>
              <td>${cell.restarts}</td>
              ${plugins && html`<td class="muted"><code>${plugins[name]}</code></td>`}
            </tr>`;
          })}
        </tbody>
      </table>
    </div>
  </section>`;
}

function tomlLine(line) {
  if (line.startsWith("[")) return html`<strong>${line}${"\n"}</strong>`;
  const cut = line.lastIndexOf("  # ");
  return cut < 0 ? `${line}\n` : [line.slice(0, cut), html`<span class="muted">${line.slice(cut)}${"\n"}</span>`];
}

function Configuration({ text }) {
  const lines = useMemo(() => text.trimEnd().split("\n").map(tomlLine), [text]);
  return html`<section aria-label="Configuration">
    <div class="row">
      <h2 class="grow">Configuration</h2>
      <${Copy} text=${text} label="Copy the configuration" />
    </div>
    <p class="muted">What is in use now, with the layer that set each value. Secrets are left out.</p>
    <pre class="box configuration">${lines}</pre>
  </section>`;
}

export function Settings() {
  const { can, options } = useStore(connection);
  const { result, error } = useRequest(can.manage && "daemon/config", {}, 5000);
  const { name, access, session } = options.token;
  const reach = `${access} ${session ? "one session" : "all sessions"}`;
  return html`<${Page} title="Settings">
    <div class="sheet" tabindex="0">
      <div class="column settings">
        <section aria-label="This browser">
          <h2>This browser</h2>
          <div class="box">
            <div class="row"><span class="grow">Theme</span><${ThemeChoice} /></div>
            <div class="row">
              <span class="grow">Logged in as <strong>${name}</strong>, which can ${reach}</span>
              <button type="button" class="button" onClick=${() => logOut().catch(report)}>Log out</button>
            </div>
          </div>
        </section>
        ${can.seeAll && html`<${Plugins} plugins=${result?.plugins} />`}
        ${result && html`<${Configuration} text=${result.text} />`}
        ${error && html`<p class="problem">${error.message}</p>`}
        ${!can.manage &&
        html`<p class="muted">The configuration is shown only to a login that controls all sessions.</p>`}
      </div>
    </div>
  <//>`;
}
