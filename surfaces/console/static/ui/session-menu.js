// What can be done to a session as a whole.

import { connection } from "../data/connection.js";
import { notices, report } from "../data/notices.js";
import { go } from "../data/route.js";
import { compact } from "./commands.js";
import { Dialog, Field, IconButton } from "./controls.js";
import { titleOf } from "./format.js";
import { GoalDialog } from "./goal.js";
import { Icon } from "./icons.js";
import { ScheduleDialog } from "./schedules.js";
import { html, useState } from "./view.js";

async function download(session, format, ending) {
  const { text } = await session.call("session/export", { format });
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: `${session.id}.${ending}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function SessionMenu({ session }) {
  const { can } = connection;
  const { archived, title, depth } = session.summary;
  const [dialog, setDialog] = useState(null);
  const close = () => setDialog(null);
  async function compactNow() {
    notices.add("Compacting.");
    await compact(session);
  }
  async function remove() {
    await session.call("session/delete");
    go("#/");
  }
  const entries = [
    can.control && ["edit", "Rename", async () => setDialog("rename")],
    can.control && ["goal", "Set a goal", async () => setDialog("goal")],
    can.control && !depth && ["clock", "Schedule a prompt", async () => setDialog("schedule")],
    can.manage && ["fork", "Fork", () => session.fork()],
    can.control && ["compact", "Compact the context", compactNow],
    ["download", "Export as Markdown", () => download(session, "markdown", "md")],
    ["download", "Export as JSONL", () => download(session, "jsonl", "jsonl")],
    can.control && [
      "archive",
      archived ? "Unarchive" : "Archive",
      () => session.call("session/archive", { archived: !archived }),
    ],
    can.manage && ["trash", "Delete", async () => setDialog("delete")],
  ];
  return html`<${IconButton} icon="more" label="Session actions" popovertarget="session-menu" />
    <div id="session-menu" class="menu" popover="auto">
      ${entries
        .filter(Boolean)
        .map(
          ([icon, label, act]) =>
            html`<button
              type="button"
              popovertarget="session-menu"
              popovertargetaction="hide"
              onClick=${() => act().catch(report)}
            >
              <${Icon} name=${icon} />${label}
            </button>`,
        )}
    </div>
    ${dialog === "goal" && html`<${GoalDialog} session=${session} onClose=${close} />`}
    ${dialog === "schedule" && html`<${ScheduleDialog} session=${session} onClose=${close} />`}
    ${dialog === "rename" &&
    html`<${Dialog}
      title="Rename the session"
      action="Rename"
      onSubmit=${(fields) => session.call("session/rename", fields)}
      onClose=${close}
    >
      <${Field} label="Title" name="title" required defaultValue=${title} />
    <//>`}
    ${dialog === "delete" &&
    html`<${Dialog} title="Delete this session?" action="Delete" danger onSubmit=${remove} onClose=${close}>
      <p>“${titleOf(session.summary)}” will be gone for good, with its subagents. Its forks and its files stay.</p>
    <//>`}`;
}
