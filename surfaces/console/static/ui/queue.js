// The input that waits, above the composer.

import { connection } from "../data/connection.js";
import { report } from "../data/notices.js";
import { drafts } from "../data/outbox.js";
import { IconButton } from "./controls.js";
import { focusPrompt } from "./focus.js";
import { html, onEscape, submitted, useAction, useFocus, useLayoutEffect, useRef, useStore, useState } from "./view.js";

const MODES = { queue: "Queued", steer: "Steering", inject: "Next step" };

function Editor({ input, session, onDone }) {
  const unsaved = useRef(null);
  const leave = () => {
    unsaved.current = null;
    onDone();
  };
  const [save] = useAction(async ({ text }) => {
    await session.call("queue/edit", { input: input.input, text });
    leave();
  });
  // A step can take the input in the middle of an edit.
  useLayoutEffect(() => () => unsaved.current && drafts.restore(session.id, [unsaved.current]), []);
  function onKeyDown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  }
  const escape = () => (unsaved.current ? focusPrompt() : leave());
  return html`<form class="row grow" onSubmit=${submitted(save)} onKeyDown=${onEscape(escape)}>
    <textarea
      ref=${useFocus()}
      class="grow"
      name="text"
      rows="2"
      required
      aria-label="Waiting message"
      defaultValue=${input.text}
      onInput=${(event) => (unsaved.current = event.target.value)}
      onKeyDown=${onKeyDown}
    />
    <button class="button primary">Save</button>
    <${IconButton} icon="close" label="Stop editing" onClick=${leave} />
  </form>`;
}

function Waiting({ input, session, first }) {
  const { can } = useStore(connection);
  const [editing, setEditing] = useState(false);
  const change = (method, fields) => session.call(method, { input: input.input, ...fields }).catch(report);
  function done() {
    setEditing(false);
    focusPrompt();
  }
  if (editing) return html`<li><${Editor} input=${input} session=${session} onDone=${done} /></li>`;
  return html`<li>
    <span class="tag" data-mode=${input.mode}>${MODES[input.mode]}</span>
    <span class="grow clip">${input.text.slice(0, 400) || "(images)"}</span>
    ${can.control &&
    html`${input.mode === "queue" &&
      html`<${IconButton}
        icon="steer"
        label="Steer with this now"
        onClick=${() => change("queue/edit", { mode: "steer" })}
      />`}
      ${!first &&
      html`<${IconButton}
        icon="first"
        label="Move to the front"
        onClick=${() => change("queue/edit", { first: true })}
      />`}
      <${IconButton} icon="edit" label="Edit" onClick=${() => setEditing(true)} />
      <${IconButton} icon="close" label="Remove" onClick=${() => change("queue/remove")} />`}
  </li>`;
}

export function Queue({ session }) {
  const { queue, transcript } = useStore(session);
  const waiting = queue.filter((it) => !transcript.turn?.inputs.includes(it.input));
  return (
    waiting.length > 0 &&
    html`<ul class="queue" aria-label="Waiting messages">
      ${waiting.map(
        (input, index) =>
          html`<${Waiting} key=${input.input} input=${input} session=${session} first=${index === 0} />`,
      )}
    </ul>`
  );
}
