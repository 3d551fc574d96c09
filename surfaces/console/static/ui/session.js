// The page of one session.

import { connection } from "../data/connection.js";
import { roster } from "../data/roster.js";
import { route } from "../data/route.js";
import { Session } from "../data/session.js";
import { kept } from "../data/store.js";
import { Composer } from "./composer.js";
import { Empty, IconButton, SessionLink } from "./controls.js";
import { folderName, titleOf } from "./format.js";
import { Icon } from "./icons.js";
import { Page } from "./page.js";
import { Panel } from "./panel.js";
import { Queue } from "./queue.js";
import { SessionMenu } from "./session-menu.js";
import { Transcript } from "./transcript.js";
import { html, useLayoutEffect, useState, useStore } from "./view.js";
import { WorkLine } from "./work.js";

/** Below this the panel covers the transcript. */
const wide = matchMedia("(min-width: 1180px)");
const panelAtFirst = () => wide.matches && kept.get("panel", true);

export function SessionPage({ id }) {
  const [session] = useState(() => new Session(id));
  useLayoutEffect(() => session.open(), []);
  const { loaded, problem, summary } = useStore(session);
  const { can } = useStore(connection);
  const deleted = useStore(roster).deleted.has(id);
  const [target, setTarget] = useState({});
  const [panel, setPanel] = useState(panelAtFirst);
  useLayoutEffect(() => {
    wide.onchange = () => setPanel(panelAtFirst());
  }, []);
  useLayoutEffect(() => setTarget({ seq: route.seq }), [useStore(route).version]);

  function showPanel(open) {
    if (wide.matches) kept.set("panel", open);
    if (!open) document.getElementById("details").focus();
    setPanel(open);
  }
  function show(seq) {
    setTarget({ seq });
    if (!wide.matches) setPanel(false);
  }

  if (deleted || !loaded) {
    return html`<${Page} title=${summary ? titleOf(summary) : "Session"}>
      ${deleted && html`<${Empty} title="This session has been deleted" />`}
      ${!deleted && problem && html`<${Empty} title="This session cannot be opened">${problem}<//>`}
    <//>`;
  }
  const about = html`<span class="folder" title=${summary.cwd}
      ><${Icon} name="folder" /><span class="clip">${folderName(summary.cwd)}</span></span
    >
    ${summary.archived && html`<span class="tag">Archived</span>`}`;
  const tools = html`<${SessionMenu} session=${session} />
    <${IconButton}
      id="details"
      icon="panel"
      label="Details"
      aria-expanded=${panel}
      onClick=${() => showPanel(!panel)}
    />`;
  return html`<${Page} title=${titleOf(summary)} about=${about} tools=${tools}>
      ${problem && html`<p class="banner" role="alert">${problem}</p>`}
      ${summary.depth > 0 &&
      html`<p class="lineage">
        <${Icon} name="child" />A subagent
        <${SessionLink} id=${summary.parent}>of ${roster.sessions.get(summary.parent)?.title || "its parent"}<//>
      </p>`}
      <${Transcript} session=${session} target=${target} />
      <div class="dock column">
        <${WorkLine} session=${session} brief=${panel} onOpen=${() => showPanel(true)} />
        <${Queue} session=${session} />
        ${can.control
          ? html`<${Composer} session=${session} onSent=${() => setTarget({ end: true })} />`
          : html`<p class="watching">This login can watch, but not act.</p>`}
      </div>
    <//>
    ${panel &&
    html`<${Panel} session=${session} covers=${!wide.matches} onShow=${show} onClose=${() => showPanel(false)} />`}`;
}
