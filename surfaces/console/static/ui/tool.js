// The card of a tool call: a line, a glimpse of what came of it, and on opening all of it.

import { connection } from "../data/connection.js";
import { report } from "../data/notices.js";
import { Answer, Approval } from "./approval.js";
import { IconButton, Images, LongText, SessionLink } from "./controls.js";
import { Diff, DiffSize } from "./diff.js";
import { duration, revealed, withoutEscapes } from "./format.js";
import { Icon } from "./icons.js";
import { html, useState, useStore } from "./view.js";

const ICONS = new Map([
  ["bash", "terminal"],
  ["read", "file"],
  ["write", "edit"],
  ["edit", "edit"],
  ["glob", "search"],
  ["grep", "search"],
  ["subagent", "child"],
  ["ask_user", "question"],
  ["plan_submit", "plan"],
  ["todo_write", "check"],
  ["goal_report", "goal"],
  ["schedule_create", "clock"],
]);
const STATES = {
  error: "Failed",
  denied: "Denied",
  cancelled: "Cancelled",
  unknown: "Outcome unknown",
  waiting: "Needs you",
  pending: "Queued",
};

function subjectOf(args, cwd) {
  const subject =
    [args.command, args.pattern, args.file_path, ...Object.values(args)].find((it) => typeof it === "string") ?? "";
  return revealed(
    subject.slice(subject === args.file_path && subject.startsWith(`${cwd}/`) ? cwd.length + 1 : 0).slice(0, 300),
  );
}

const lastLines = (text, lines) => withoutEscapes(text.slice(-4000)).trimEnd().split("\n").slice(-lines).join("\n");

const Arguments = ({ args }) =>
  html`<dl class="arguments">
    ${Object.entries(args).map(
      ([name, value]) =>
        html`<dt>${name}</dt>
          <dd><${LongText} text=${typeof value === "string" ? value : JSON.stringify(value, null, 2)} /></dd>`,
    )}
  </dl>`;

export function Tool({ item, session }) {
  const { can } = useStore(connection);
  const [open, setOpen] = useState(false);
  const { name, args, asked, answer, result, began, ended } = item;
  const state = result?.status ?? (asked && !answer ? "waiting" : began ? "running" : "pending");
  const output = result?.text ?? item.output;
  const { diff, exit_code: code } = result?.details ?? {};
  const hasDiff = typeof diff === "string" && diff !== "";
  const glimpse = !open && !hasDiff && output && (name === "bash" || state !== "ok") && state !== "denied";
  const child = item.child ?? (name === "subagent" && result?.details?.child);
  const cancel = () => session.call("session/cancel", { call: item.call }).catch(report);
  return html`<div class="tool" data-state=${state}>
    <div class="tool-line">
      <button type="button" class="tool-head" aria-expanded=${open} onClick=${() => setOpen(!open)}>
        <${Icon} name=${ICONS.get(name) ?? "tool"} />
        <span class="tool-name">${name}</span>
        <span class="tool-subject">${subjectOf(args, session.summary.cwd)}</span>
        ${hasDiff && html`<${DiffSize} diff=${diff} />`}
        ${STATES[state] &&
        html`<span class="tool-state">${state === "error" && code ? `Exit ${code}` : STATES[state]}</span>`}
        ${state === "running" && html`<span class="spinner" role="img" aria-label="Running" />`}
        ${ended - began >= 0.1 &&
        state !== "unknown" &&
        html`<span class="tool-time">${duration(ended - began)}</span>`}
        <${Icon} name="right" />
      </button>
      ${child && html`<${SessionLink} id=${child}>Open<//>`}
      ${state === "running" &&
      can.control &&
      html`<${IconButton} icon="stop" label="Cancel this call" onClick=${cancel} />`}
    </div>
    ${open && html`<${Arguments} args=${args} />`}
    ${state === "waiting" && html`<${Approval} key=${asked.approval} asked=${asked} session=${session} />`}
    ${hasDiff && html`<${Diff} diff=${diff} first=${14} />`}
    ${glimpse && html`<pre class="output brief">${lastLines(output, result ? 4 : 10)}</pre>`}
    ${open &&
    output &&
    html`<div class="output whole ${result ? "" : "live"}" tabindex="0"><pre>${withoutEscapes(output)}</pre></div>`}
    ${open && html`<${Images} images=${result?.images} />`}
    ${answer && html`<${Answer} asked=${asked} answer=${answer} />`}
  </div>`;
}
