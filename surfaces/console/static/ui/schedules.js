// A session's schedules, and making one.

import { connection } from "../data/connection.js";
import { report } from "../data/notices.js";
import { drafts } from "../data/outbox.js";
import { Dialog, Field, IconButton, LongText } from "./controls.js";
import { DraftField } from "./draft-field.js";
import { moment } from "./format.js";
import { html, useState } from "./view.js";

export function Schedules({ session }) {
  const remove = (schedule) => session.call("schedule/delete", { schedule }).catch(report);
  return html`<ul class="entries">
    ${session.work.schedules.map(
      ({ schedule, prompt, next, cron, timezone }) =>
        html`<li key=${schedule}>
          <div class="grow">
            <${LongText} text=${prompt} first=${200} />
            <p class="muted">${cron ? "Next " : ""}${moment(next)}</p>
            ${cron && html`<p class="muted plain"><code>${cron}</code> in ${timezone}</p>`}
          </div>
          ${connection.can.control &&
          html`<${IconButton} icon="trash" label="Delete this schedule" onClick=${() => remove(schedule)} />`}
        </li>`,
    )}
  </ul>`;
}

const TIMES = {
  minutes: ["After a delay", { label: "Minutes", type: "number", min: 0, step: "any", placeholder: "30" }],
  at: ["At a time", { label: "Time", type: "datetime-local" }],
  cron: ["Repeating", { label: "Cron", placeholder: "30 9 * * 1-5" }],
};

export function ScheduleDialog({ session, onClose }) {
  const draft = `${session.id}.schedule`;
  const [kind, setKind] = useState("minutes");
  async function create({ minutes, ...fields }) {
    await session.call("schedule/create", { ...fields, after_s: minutes && minutes * 60 });
    drafts.write(draft, "");
  }
  return html`<${Dialog} title="Schedule a prompt" action="Schedule" onSubmit=${create} onClose=${onClose}>
    <${DraftField} label="Prompt" name="prompt" draft=${draft} />
    <label class="field">
      <span>When</span>
      <select value=${kind} onChange=${(event) => setKind(event.target.value)}>
        ${Object.entries(TIMES).map(([name, [label]]) => html`<option value=${name}>${label}</option>`)}
      </select>
    </label>
    <${Field} key=${kind} name=${kind} required ...${TIMES[kind][1]} />
    ${kind !== "minutes" &&
    html`<${Field}
      label="Time zone"
      name="timezone"
      required
      defaultValue=${Intl.DateTimeFormat().resolvedOptions().timeZone}
      choices=${Intl.supportedValuesOf("timeZone")}
    />`}
  <//>`;
}
