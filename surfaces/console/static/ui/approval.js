// What waits for a person: a call to allow, a plan to approve, or a question.

import { connection } from "../data/connection.js";
import { kindOfAsk, verdict } from "../data/transcript.js";
import { SessionLink } from "./controls.js";
import { Diff, isDiff } from "./diff.js";
import { revealed } from "./format.js";
import { Icon } from "./icons.js";
import { Markdown } from "./markdown.js";
import { Question } from "./question.js";
import { html, useAction, useState, useStore } from "./view.js";

const KINDS = {
  call: { icon: "shield", label: "Approval needed", yes: "Allow", no: "Deny", why: "Reason for denying" },
  plan: { icon: "plan", label: "Plan to approve", yes: "Approve", no: "Keep planning", why: "What to change" },
  question: { icon: "question", label: "Question" },
};

function Preview({ asked }) {
  const preview = revealed(asked.preview);
  if (kindOfAsk(asked) === "plan") return html`<${Markdown} text=${preview} />`;
  // A command is shown whole, even if it has been made to look like a diff.
  if (asked.name === "bash" || !isDiff(preview)) return html`<pre>${preview}</pre>`;
  const file = revealed(String(asked.arguments.file_path ?? preview.split("\n", 2)[1]));
  return html`<div class="approval-file">${file}</div>
    <${Diff} diff=${preview} first=${40} />`;
}

function Decision({ asked, answer }) {
  const { yes, no, why } = KINDS[kindOfAsk(asked)];
  const [message, setMessage] = useState("");
  const deny = () => answer({ allow: false, message });
  return html`<div class="row wrap">
    <button type="button" class="button primary" onClick=${() => answer({ allow: true })}>${yes}</button>
    ${asked.rule &&
    html`<button
      type="button"
      class="button"
      title="From now on, allow ${revealed(asked.rule)}"
      onClick=${() => answer({ allow: true, remember: true })}
    >
      Allow for ${asked.job ? "that subagent" : "this session"}
    </button>`}
    <button type="button" class="button" onClick=${deny}>${no}</button>
    <input
      class="grow"
      dir="auto"
      aria-label=${why}
      placeholder="${why} (optional)"
      maxlength="10000"
      value=${message}
      onInput=${(event) => setMessage(event.target.value)}
      onKeyDown=${(event) => event.key === "Enter" && !event.isComposing && deny()}
    />
  </div>`;
}

export function Approval({ asked, session }) {
  const { can } = useStore(connection);
  const [answer, busy] = useAction((fields) =>
    session.call("approval/answer", { approval: asked.approval, ...fields }),
  );
  const kind = kindOfAsk(asked);
  const { question, options } = asked.arguments;
  return html`<div class="approval" role="group" aria-label=${KINDS[kind].label} aria-busy=${busy} tabindex="-1">
    ${(kind !== "question" || asked.session) &&
    html`<p class="approval-reason">
      <${Icon} name=${KINDS[kind].icon} /><span class="grow">${revealed(asked.reason)}</span>
    </p>`}
    ${kind === "question"
      ? html`<${Question}
          question=${question}
          options=${Array.isArray(options) ? options.map(String) : []}
          onAnswer=${can.control && ((message) => answer({ allow: true, message }))}
        />`
      : html`<div class="approval-preview"><${Preview} asked=${asked} /></div>
          ${can.control && html`<${Decision} asked=${asked} answer=${answer} />`}`}
    ${!can.control && html`<p class="muted">Waiting for someone who can control this session.</p>`}
    ${asked.job && html`<${SessionLink} id=${asked.session}>Open the subagent<//>`}
  </div>`;
}

export const Answer = ({ asked, answer }) =>
  html`<div class="tool-answer">
    <${Icon} name=${KINDS[asked ? kindOfAsk(asked) : "call"].icon} /><span>${verdict(asked, answer)}</span>
  </div>`;
