import { drafts } from "../data/outbox.js";
import { html, useStore } from "./view.js";

/** The long text of a dialog. It is a draft, so closing the dialog does not lose it. */
export function DraftField({ label, draft, ...rest }) {
  return html`<label class="field">
    <span>${label}</span>
    <textarea
      rows="3"
      dir="auto"
      required
      value=${useStore(drafts).of(draft)}
      onInput=${(event) => drafts.write(draft, event.target.value)}
      ...${rest}
    />
  </label>`;
}
