import { connection } from "../data/connection.js";
import { notices } from "../data/notices.js";
import { route } from "../data/route.js";
import { Empty, IconButton } from "./controls.js";
import { Login } from "./login.js";
import { NewSession } from "./new-session.js";
import { Page } from "./page.js";
import { SessionPage } from "./session.js";
import { Settings } from "./settings.js";
import { Sidebar } from "./sidebar.js";
import { html, useStore } from "./view.js";

function CurrentPage() {
  const { page, session } = useStore(route);
  const { can, options } = useStore(connection);
  const id = session || options.token.session;
  if (page === "settings") return html`<${Settings} />`;
  if (id) return html`<${SessionPage} key=${id} id=${id} />`;
  if (can.manage) return html`<${NewSession} />`;
  return html`<${Page} title="Sessions"><${Empty} title="Pick a session">This login can watch any of them.<//><//>`;
}

function Notices() {
  const { shown } = useStore(notices);
  return html`<div class="notices" aria-live="polite">
    ${shown.map(
      (it) =>
        html`<div key=${it.text} class="notice" data-tone=${it.tone}>
          <span class="grow">${it.text}</span
          ><${IconButton} icon="close" label="Dismiss" onClick=${() => notices.dismiss(it)} />
        </div>`,
    )}
  </div>`;
}

export function App() {
  const { status, options } = useStore(connection);
  if (status === "out") return html`<${Login} />`;
  if (!options) {
    return html`<main class="door">
      ${status === "lost" && html`<${Empty} title="The daemon cannot be reached">Trying again.<//>`}
    </main>`;
  }
  const skip = () => document.querySelector("#prompt, .transcript, .sheet")?.focus();
  return html`<div class="app">
    <button type="button" class="button skip" onClick=${skip}>Skip the list of sessions</button>
    <${Sidebar} /><${CurrentPage} /><${Notices} />
  </div>`;
}
