// The frame of each page: a bar with its title, and a warning while the daemon is away.

import { connection } from "../data/connection.js";
import { roster } from "../data/roster.js";
import { Store } from "../data/store.js";
import { IconButton } from "./controls.js";
import { html, useEffect, useStore } from "./view.js";

/** Whether the sidebar is out, on a screen too narrow to keep it there. */
export const drawer = Object.assign(new Store(), { open: false });

export function Page({ title, about, tools, children }) {
  const { status } = useStore(connection);
  const { open } = useStore(drawer);
  const waiting = useStore(roster).waiting.length;
  useEffect(() => void (document.title = `${waiting ? `(${waiting}) ` : ""}${title} · Callboard`), [title, waiting]);
  return html`<main class="page">
    <header class="bar-top">
      <span class="drawer-button" data-waiting=${waiting > 0}>
        <${IconButton}
          id="drawer"
          icon="menu"
          label="Sessions"
          aria-expanded=${open}
          onClick=${() => drawer.set({ open: true })}
        />
      </span>
      <h1 class="clip">${title}</h1>
      ${about}<span class="grow" />${tools}
    </header>
    ${status === "lost" &&
    html`<p class="banner" role="alert"><span class="spinner" />The daemon cannot be reached. Reconnecting.</p>`}
    ${children}
  </main>`;
}
