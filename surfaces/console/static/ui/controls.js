// Small parts that many views share.

import { connection } from "../data/connection.js";
import { notices, report } from "../data/notices.js";
import { linkTo } from "../data/route.js";
import { count } from "./format.js";
import { Icon } from "./icons.js";
import { html, submitted, useAction, useId, useLayoutEffect, useRef, useState } from "./view.js";

export const IconButton = ({ icon, label, ...rest }) =>
  html`<button type="button" class="icon-button" aria-label=${label} title=${label} ...${rest}>
    <${Icon} name=${icon} />
  </button>`;

/** A link to another session, for a login that may open it. */
export const SessionLink = ({ id, seq, children }) =>
  connection.can.seeAll && html`<a class="session-link" href=${linkTo(id, seq)}>${children}</a>`;

async function copy(text) {
  if (!navigator.clipboard) throw new Error("The browser allows copying only over HTTPS or on this machine.");
  await navigator.clipboard.writeText(text);
  notices.add("Copied.");
}

export const Copy = ({ text, label = "Copy" }) =>
  html`<${IconButton} icon="copy" label=${label} onClick=${() => copy(text).catch(report)} />`;

/** A line that opens. Its content is drawn only then. */
export function Fold({ icon, label, glimpse, children, class: name = "" }) {
  const [open, setOpen] = useState(false);
  return html`<div class="fold ${name}">
    <button type="button" class="fold-head" aria-expanded=${open} onClick=${() => setOpen(!open)}>
      ${icon && html`<${Icon} name=${icon} />`}<span class="fold-label">${label}</span> ${glimpse &&
      !open &&
      html`<span class="glimpse">${glimpse}</span>`}<${Icon} name="right" />
    </button>
    ${open && html`<div class="fold-body">${children}</div>`}
  </div>`;
}

/** Plain text, of which a long one shows its start until more is asked for. */
export function LongText({ text, first = 3000 }) {
  const [shown, setShown] = useState(first);
  const more = () => setShown(shown * 4 + 50_000);
  return html`<div class="plain" dir="auto">${text.slice(0, shown)}</div>
    ${text.length > shown &&
    html`<button type="button" class="link" onClick=${more}>
      Show more (${count(text.length - shown)} characters)
    </button>`}`;
}

export const Images = ({ images }) =>
  images?.length > 0 &&
  html`<div class="images">
    ${images.map((it) => html`<img alt="An attached image" src="data:${it.media_type};base64,${it.data}" />`)}
  </div>`;

/** A modal form. It closes once `onSubmit` has succeeded, and shows the error if not. */
export function Dialog({ title, action, danger, onSubmit, onClose, children }) {
  const dialog = useRef(null);
  const id = useId();
  const [problem, setProblem] = useState("");
  const close = () => dialog.current?.close();
  const [submit, busy] = useAction(
    (fields) => onSubmit(fields).then(close),
    (error) => setProblem(error.message),
  );
  useLayoutEffect(() => {
    dialog.current.showModal();
    dialog.current.querySelector("input, textarea")?.select();
  }, []);
  return html`<dialog ref=${dialog} aria-labelledby=${id} onClose=${onClose}>
    <form class="stack" onSubmit=${submitted(submit)}>
      <h2 id=${id}>${title}</h2>
      ${children} ${problem && html`<p class="problem" role="alert">${problem}</p>`}
      <div class="row end">
        <button type="button" class="button" onClick=${close}>Close</button>
        <button class="button ${danger ? "danger" : "primary"}" aria-busy=${busy}>${action}</button>
      </div>
    </form>
  </dialog>`;
}

/** A text field that offers choices and takes anything. */
export function Field({ label, choices = [], ...rest }) {
  const id = useId();
  return html`<label class="field">
    <span>${label}</span>
    <input list=${choices.length ? id : null} autocomplete="off" autocapitalize="off" spellcheck=${false} ...${rest} />
    <datalist id=${id}>${choices.map((it) => html`<option value=${it} />`)}</datalist>
  </label>`;
}

export const Empty = ({ title, children }) =>
  html`<div class="empty">
    <h2>${title}</h2>
    <p>${children}</p>
  </div>`;
