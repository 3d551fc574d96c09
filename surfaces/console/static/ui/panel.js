// The side panel: sections about the open session. A closed section is not drawn, and so asks for nothing.

import { connection } from "../data/connection.js";
import { kept } from "../data/store.js";
import { IconButton } from "./controls.js";
import { Goal } from "./goal.js";
import { Icon } from "./icons.js";
import { Schedules } from "./schedules.js";
import { Timeline } from "./timeline.js";
import { Tree } from "./tree.js";
import { Usage } from "./usage.js";
import { html, onEscape, useFocus, useState, useStore } from "./view.js";
import { Children, Plan, Todos } from "./work.js";

/** A `View` gets the `session`, and `onShow(seq)` to scroll the transcript. It is drawn again with each change. */
const SECTIONS = [
  { title: "Goal", View: Goal, when: ({ work }) => Boolean(work.goal) },
  { title: "To do", View: Todos, when: ({ work }) => work.todos.length > 0 },
  { title: "Subagents", View: Children, when: ({ work }) => work.children.length > 0 },
  { title: "Schedules", View: Schedules, when: ({ work }) => work.schedules.length > 0 },
  { title: "Plan", View: Plan, when: ({ work }) => Boolean(work.plan.plan) },
  { title: "Timeline", View: Timeline },
  { title: "Usage", View: Usage },
  { title: "Supervision", View: Tree, closed: true, when: () => connection.can.seeAll },
];

function Section({ title, View, closed, session, onShow }) {
  const [open, setOpen] = useState(() => kept.get(`section.${title}`, !closed));
  function toggle() {
    kept.set(`section.${title}`, !open);
    setOpen(!open);
  }
  return html`<section aria-label=${title}>
    <h2>
      <button type="button" aria-expanded=${open} onClick=${toggle}>${title}<${Icon} name="right" /></button>
    </h2>
    ${open && html`<div class="section-body"><${View} session=${session} onShow=${onShow} /></div>`}
  </section>`;
}

/** While it `covers` the transcript it takes the focus, and Esc closes it. */
export function Panel({ session, covers, onShow, onClose }) {
  useStore(session);
  return html`<aside
    ref=${useFocus(covers)}
    class="panel"
    aria-label="Details"
    tabindex="-1"
    onKeyDown=${covers ? onEscape(onClose) : null}
  >
    <header class="bar-top">
      <strong class="grow">Details</strong><${IconButton} icon="close" label="Close details" onClick=${onClose} />
    </header>
    <div class="sections">
      ${SECTIONS.filter((it) => it.when?.(session) ?? true).map(
        (it) => html`<${Section} key=${it.title} ...${it} session=${session} onShow=${onShow} />`,
      )}
    </div>
  </aside>`;
}
