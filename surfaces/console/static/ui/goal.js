// A session's goal: how it stands, and setting one.

import { connection } from "../data/connection.js";
import { drafts } from "../data/outbox.js";
import { Dialog, Field, LongText } from "./controls.js";
import { DraftField } from "./draft-field.js";
import { count, counted } from "./format.js";
import { html, useAction } from "./view.js";

export const GOAL_STATUSES = {
  active: "Active",
  paused: "Paused",
  done: "Done",
  blocked: "Blocked",
  budget: "Out of budget",
};

export function Goal({ session }) {
  const { text, status, note, check, turns, max_turns, max_tokens } = session.work.goal;
  const [change, busy] = useAction((action) => session.call("goal/change", { action }));
  const [action, label] = status === "active" ? ["pause", "Pause"] : ["resume", "Resume"];
  return html`<${LongText} text=${text} first=${400} />
    <div class="row wrap">
      <span class="tag" data-goal=${status}>${GOAL_STATUSES[status]}</span>
      <span class="muted">
        ${count(turns)} of ${counted(max_turns, "turn")}${max_tokens && ` · up to ${counted(max_tokens, "token")}`}
      </span>
    </div>
    ${check && html`<p class="muted plain">Check: <code>${check}</code></p>`}
    ${note && html`<div class="muted"><${LongText} text=${note} first=${400} /></div>`}
    ${connection.can.control &&
    html`<div class="row" aria-busy=${busy}>
      ${status !== "done" &&
      html`<button type="button" class="button" onClick=${() => change(action)}>${label}</button>`}
      <button type="button" class="button" onClick=${() => change("clear")}>Clear</button>
    </div>`}`;
}

export function GoalDialog({ session, onClose }) {
  const draft = `${session.id}.goal`;
  async function set({ text, check, turns, tokens }) {
    const budgets = { max_turns: Number(turns) || null, max_tokens: Number(tokens) || null };
    await session.call("goal/set", { text, check: check.trim() || null, ...budgets });
    drafts.write(draft, "");
  }
  return html`<${Dialog} title="Set a goal" action="Start" onSubmit=${set} onClose=${onClose}>
    <p class="muted">
      The session takes turns until it is done or blocked, or a budget ends.
      ${session.work.goal && " This replaces the goal that it has."}
    </p>
    <${DraftField} label="Goal" name="text" draft=${draft} />
    <${Field} label="Check" name="check" placeholder="A command that must pass (optional)" />
    <div class="halves">
      <${Field} label="Most turns" name="turns" type="number" min="1" max="1000000" placeholder="The default" />
      <${Field} label="Most tokens" name="tokens" type="number" min="1" max="1000000000000" placeholder="No limit" />
    </div>
  <//>`;
}
