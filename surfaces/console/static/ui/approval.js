// A call that waits for a person, inside its tool card.

import { connection } from "../data/connection.js";
import { byWhom } from "../data/transcript.js";
import { Diff, isDiff } from "./diff.js";
import { revealed } from "./format.js";
import { Icon } from "./icons.js";
import { html, useAction, useState, useStore } from "./view.js";

export function Approval({ asked, session }) {
  const { can } = useStore(connection);
  const [message, setMessage] = useState("");
  const [answer, busy] = useAction(async (fields) => {
    await session.call("approval/answer", { approval: asked.approval, ...fields });
    // The button is about to go, and would take the focus with it.
    if (document.activeElement.matches(":focus-visible")) document.getElementById("prompt")?.focus();
  });
  const deny = () => answer({ allow: false, message });
  const preview = revealed(asked.preview);
  // A command is shown whole, even if it has been made to look like a diff.
  const diff = asked.name !== "bash" && isDiff(preview);
  const file = diff && revealed(String(asked.arguments.file_path ?? preview.split("\n", 2)[1]));
  return html`<div class="approval" role="group" aria-label="Approval needed" tabindex="-1">
    <p class="approval-reason"><${Icon} name="shield" /><span>${revealed(asked.reason)}</span></p>
    <div class="approval-preview">
      ${diff
        ? html`<div class="approval-file">${file}</div>
            <${Diff} diff=${preview} first=${40} />`
        : html`<pre>${preview}</pre>`}
    </div>
    ${can.control
      ? html`<div class="row wrap" aria-busy=${busy}>
          <button type="button" class="button primary" onClick=${() => answer({ allow: true })}>Allow</button>
          ${asked.rule &&
          html`<button
            type="button"
            class="button"
            title="From now on, allow ${revealed(asked.rule)}"
            onClick=${() => answer({ allow: true, remember: true })}
          >
            Allow for this session
          </button>`}
          <button type="button" class="button" onClick=${deny}>Deny</button>
          <input
            class="grow"
            aria-label="Reason for denying"
            placeholder="Reason for denying (optional)"
            maxlength="10000"
            value=${message}
            onInput=${(event) => setMessage(event.target.value)}
            onKeyDown=${(event) => event.key === "Enter" && !event.isComposing && deny()}
          />
        </div>`
      : html`<p class="muted">Waiting for someone who can control this session.</p>`}
  </div>`;
}

export function Answer({ answer: { allow, rule, by, message } }) {
  return html`<div class="tool-answer">
    <${Icon} name="shield" />
    <span>${allow ? "Allowed" : "Denied"}${rule && " for this session"}${byWhom(by)}${message && `: ${message}`}</span>
  </div>`;
}
