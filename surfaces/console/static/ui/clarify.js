// Clarify: rounds of questions that rewrite the draft. Nothing reaches the session until the draft is sent.

import { call } from "../data/connection.js";
import { drafts } from "../data/outbox.js";
import { randomId } from "../data/store.js";
import { IconButton } from "./controls.js";
import { Icon } from "./icons.js";
import { html, onEscape, submitted, useEffect, useFocus, useState } from "./view.js";

/** A question with choices, which also takes an answer in the person's own words. */
export function Question({ question, options, onAnswer }) {
  const group = useFocus();
  return html`<div ref=${group} class="question" role="group" aria-label=${question} tabindex="-1">
    <p>${question}</p>
    <div class="row wrap">
      ${options.map((it) => html`<button type="button" class="button" onClick=${() => onAnswer(it)}>${it}</button>`)}
    </div>
    <form class="row" onSubmit=${submitted(({ answer }) => onAnswer(answer))}>
      <input
        class="grow"
        name="answer"
        required
        autocomplete="off"
        aria-label="Your own answer"
        placeholder="Your own answer"
      />
      <button class="button">Answer</button>
    </form>
  </div>`;
}

export function Clarify({ session, onClose }) {
  const [original] = useState(drafts.of(session.id));
  const [rounds, setRounds] = useState([]);
  const [{ reply, error, unused }, setOutcome] = useState({});

  useEffect(() => {
    const id = `clarify-${randomId()}`;
    const draft = drafts.of(session.id);
    let running = true;
    setOutcome({});
    session
      .call("session/clarify", { draft, rounds, call: id })
      .then(
        (reply) => {
          if (!running) return;
          const unused = drafts.of(session.id) !== draft; // what was typed meanwhile is not overwritten
          if (!unused) drafts.write(session.id, reply.draft);
          if (!reply.question) document.getElementById("prompt").focus();
          setOutcome({ reply, unused });
        },
        (error) => running && setOutcome({ error }),
      )
      .finally(() => {
        running = false;
        session.refreshSpending();
      });
    return () => {
      if (running) call("auxiliary/cancel", { call: id }).catch(() => {});
      running = false;
    };
  }, [rounds]);

  function answer(text) {
    document.getElementById("prompt").focus();
    setRounds([...rounds, { question: reply.question, answer: text }]);
  }
  function undo() {
    drafts.write(session.id, original);
    onClose();
  }

  return html`<section class="tray" aria-label="Clarify" onKeyDown=${onEscape(onClose)}>
    <header class="row">
      <${Icon} name="spark" /><strong class="grow">Clarify</strong>
      ${drafts.of(session.id) !== original &&
      html`<button type="button" class="link" onClick=${undo}>Restore my draft</button>`}
      <${IconButton} icon="close" label="Close Clarify" onClick=${onClose} />
    </header>
    ${error &&
    html`<p class="problem" role="alert">
      ${error.message} <button type="button" class="link" onClick=${() => setRounds([...rounds])}>Try again</button>
    </p>`}
    ${!reply && !error && html`<p class="row muted" role="status"><span class="spinner" />Reading the draft</p>`}
    ${unused &&
    html`<p class="muted">You changed the draft meanwhile, so it was kept. The suggestion was: ${reply.draft}</p>`}
    ${reply?.question && html`<${Question} question=${reply.question} options=${reply.options} onAnswer=${answer} />`}
    ${reply &&
    !reply.question &&
    !unused &&
    html`<p class="muted" role="status">The draft is clear. Send it when you are ready.</p>`}
  </section>`;
}
