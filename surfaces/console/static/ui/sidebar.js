// The sessions, by workspace.

import { connection } from "../data/connection.js";
import { report } from "../data/notices.js";
import { roster } from "../data/roster.js";
import { linkTo, route } from "../data/route.js";
import { IconButton } from "./controls.js";
import { age, counted, folderName, moment, STATUSES, titleOf } from "./format.js";
import { Icon } from "./icons.js";
import { drawer } from "./page.js";
import { Hits } from "./search.js";
import { html, memo, onEscape, useKeys, useLayoutEffect, useNow, useRef, useState, useStore } from "./view.js";

const Row = memo(({ summary, current, since }) => {
  const { session, status, parent, depth, due } = summary;
  return html`<a
    class="session"
    href=${linkTo(session)}
    aria-current=${current ? "page" : null}
    title=${titleOf(summary)}
  >
    <span class="dot ${status}" role="img" aria-label=${status} />
    <span class="clip grow">${titleOf(summary)}</span>
    ${parent && !depth && html`<span class="tag row fork"><${Icon} name="fork" />Fork</span>`}
    ${due &&
    html`<span class="muted" role="img" aria-label="Scheduled" title=${moment(due)}><${Icon} name="clock" /></span>`}
    ${STATUSES[status] && html`<span class="tag ${status}">${STATUSES[status]}</span>`}
    ${status === "idle" && html`<span class="age">${since}</span>`}
  </a>`;
});

/** A session, with its children folded under it unless one of them is open. */
function Family({ summary, families, now }) {
  const below = families.get(summary.session) ?? [];
  const leadsOn = (it) => it.session === route.session || families.get(it.session)?.some(leadsOn);
  const within = below.some(leadsOn);
  const [open, setOpen] = useState(within);
  useLayoutEffect(() => void (within && setOpen(true)), [within]);
  return html`<${Row}
      summary=${summary}
      current=${summary.session === route.session}
      since=${age(now - summary.updated)}
    />
    ${below.length > 0 &&
    html`<div class="family">
      <button type="button" class="fold-head" aria-expanded=${open} onClick=${() => setOpen(!open)}>
        ${counted(below.length, "subagent")}<${Icon} name="right" />
      </button>
      ${open && below.map((it) => html`<${Family} key=${it.session} summary=${it} families=${families} now=${now} />`)}
    </div>`}`;
}

function Workspaces({ query }) {
  const now = useNow(30_000);
  const matches = (it) => `${it.title}\n${it.cwd}\n${it.session}`.toLowerCase().includes(query.toLowerCase());
  const families = query ? new Map() : roster.families();
  const groups = roster
    .workspaces(Boolean(query))
    .map(([cwd, all]) => [cwd, all.filter(matches)])
    .filter(([, found]) => found.length);
  return html`${groups.map(
    ([cwd, sessions]) =>
      html`<section key=${cwd} aria-label=${cwd}>
        <h2 title=${cwd}><${Icon} name="folder" /><span class="clip">${folderName(cwd)}</span></h2>
        ${sessions.map((it) => html`<${Family} key=${it.session} summary=${it} families=${families} now=${now} />`)}
      </section>`,
  )}
  ${roster.loaded &&
  !groups.length &&
  !query &&
  html`<p class="note">No ${roster.archived && "archived "}sessions yet.</p>`}
  ${roster.next &&
  !query &&
  html`<button type="button" class="link note" onClick=${() => roster.more().catch(report)}>
    Show older sessions
  </button>`}`;
}

export function Sidebar() {
  const { can } = useStore(connection);
  const { archived } = useStore(roster);
  const { open } = useStore(drawer);
  const { page } = useStore(route);
  const [query, setQuery] = useState("");
  const [nav, search] = [useRef(null), useRef(null)];

  useLayoutEffect(() => void (open && !nav.current.contains(document.activeElement) && nav.current.focus()), [open]);
  useKeys((event) => {
    if (event.key !== "k" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    drawer.set({ open: !search.current.checkVisibility() });
    queueMicrotask(() => search.current.focus());
  });
  function leave() {
    if (query) return setQuery("");
    drawer.set({ open: false });
    document.getElementById(open ? "drawer" : "prompt")?.focus();
  }
  function onKeyDown(event) {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const stops = by && [search.current, ...nav.current.querySelectorAll(".sessions a")];
    if (open || query || event.target === search.current) onEscape(leave)(event);
    if (!by || !stops.includes(event.target)) return;
    event.preventDefault();
    stops[stops.indexOf(event.target) + by]?.focus();
  }

  return html`<nav
      ref=${nav}
      class="sidebar"
      data-open=${open}
      aria-label="Sessions"
      tabindex="-1"
      onKeyDown=${onKeyDown}
      onClick=${(event) => event.target.closest("a") && drawer.set({ open: false })}
    >
      <header class="bar-top">
        <img src="/static/icon.svg" alt="" width="22" height="22" /><strong class="grow">Callboard</strong>
        ${can.manage && html`<a class="button" href="#/" aria-label="New session"><${Icon} name="plus" />New</a>`}
      </header>
      <label class="search">
        <${Icon} name="search" />
        <input
          ref=${search}
          type="search"
          aria-label="Search sessions"
          placeholder="Search"
          maxlength="500"
          value=${query}
          onInput=${(event) => setQuery(event.target.value)}
        />
        ${!query && html`<kbd>Ctrl K</kbd>`}
      </label>
      <div class="sessions">
        ${archived && html`<p class="note">Archived sessions</p>`}
        <${Workspaces} query=${query.trim()} />
        ${query.trim() && html`<${Hits} query=${query.trim()} />`}
      </div>
      <footer class="row">
        <a class="session grow" href="#/settings" aria-current=${page === "settings" ? "page" : null}
          ><${Icon} name="sliders" />Settings</a
        >
        <${IconButton}
          icon="archive"
          label="Show archived sessions"
          aria-pressed=${archived}
          onClick=${() => roster.showArchived(!archived).catch(report)}
        />
      </footer>
    </nav>
    ${open && html`<div class="scrim" onClick=${() => drawer.set({ open: false })} />`}`;
}
