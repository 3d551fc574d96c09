// Clarify: rounds of questions that rewrite the draft. Nothing reaches the session until the draft is sent.

import { call } from "../data/connection.js";
import { drafts } from "../data/outbox.js";
import { randomId } from "../data/store.js";
import { IconButton } from "./controls.js";
import { focusPrompt } from "./focus.js";
import { Icon } from "./icons.js";
import { Question } from "./question.js";
import { html, useEffect, useState } from "./view.js";

// Of the person's own draft and the clarified one, that which is not in the composer is kept beside it until a send.
const spare = (session, which) => `${session.id}.${which}`;

function swap(session, taken, put) {
  const text = drafts.of(spare(session, taken));
  if (!text) return;
  drafts.write(spare(session, put), drafts.of(session.id));
  drafts.write(session.id, text);
  drafts.write(spare(session, taken), "");
  focusPrompt();
}

export const restoreOwnDraft = (session) => swap(session, "own", "clarified");

export function dropSpareDraft(session) {
  for (const which of ["own", "clarified"]) drafts.write(spare(session, which), "");
}

export function SpareDraft({ session, onSwap }) {
  const [label, taken, put] = drafts.of(spare(session, "own"))
    ? ["Restore my draft", "own", "clarified"]
    : ["Use the clarified draft", "clarified", "own"];
  function take() {
    swap(session, taken, put);
    onSwap();
  }
  return (
    drafts.of(spare(session, taken)) && html`<button type="button" class="link spare" onClick=${take}>${label}</button>`
  );
}

export function Clarify({ session, onClose }) {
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
          if (!unused && reply.draft !== draft) {
            if (!drafts.of(spare(session, "own"))) drafts.write(spare(session, "own"), draft);
            drafts.write(session.id, reply.draft);
          }
          if (!reply.question) focusPrompt();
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
    focusPrompt();
    setRounds([...rounds, { question: reply.question, answer: text }]);
  }

  return html`<section class="tray" aria-label="Clarify">
    <header class="row">
      <${Icon} name="spark" /><strong class="grow">Clarify</strong>
      <${IconButton} icon="close" label="Close Clarify" onClick=${onClose} />
    </header>
    ${error &&
    html`<p class="problem" role="alert">
      ${error.message} <button type="button" class="link" onClick=${() => setRounds([...rounds])}>Try again</button>
    </p>`}
    ${!reply && !error && html`<p class="row muted" role="status"><span class="spinner" />Reading the draft</p>`}
    ${unused &&
    html`<p class="muted">You changed the draft meanwhile, so it was kept. The suggestion was: ${reply.draft}</p>`}
    ${reply?.question &&
    html`<${Question} question=${reply.question} options=${reply.options} onAnswer=${answer} takesFocus />`}
    ${reply &&
    !reply.question &&
    !unused &&
    html`<p class="muted" role="status">The draft is clear. Send it when you are ready.</p>`}
  </section>`;
}
