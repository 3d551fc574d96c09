// Where a person writes, queues, steers and cancels.

import { connection } from "../data/connection.js";
import { report } from "../data/notices.js";
import { drafts, outbox } from "../data/outbox.js";
import { roster } from "../data/roster.js";
import { Clarify, dropSpareDraft, restoreOwnDraft, SpareDraft } from "./clarify.js";
import { commandNamed, useCommands } from "./commands.js";
import { Dialog, Field, IconButton, LongText } from "./controls.js";
import { inOtherField } from "./focus.js";
import { count, percent, PERMISSIONS } from "./format.js";
import { Icon } from "./icons.js";
import { html, TOUCH, useAction, useFocus, useKeys, useLayoutEffect, useState, useStore } from "./view.js";

/** The model, the permission, plan mode and how full the context is. */
function Setup({ session }) {
  useStore(roster);
  const { can, options } = connection;
  const [choosing, setChoosing] = useState(false);
  const { model, permission } = session.summary;
  const { planning } = session.work.plan;
  const fill = session.spending?.context;
  const configure = (fields) => session.call("session/configure", fields);
  // A token for one session cannot raise the permission.
  const highest = can.manage ? Infinity : PERMISSIONS.findIndex(([name]) => name === permission);
  const permit = ({ target }) =>
    configure({ permission: target.value }).catch((error) => {
      target.value = permission;
      report(error);
    });
  return html`<div class="setup">
    <button type="button" class="quiet clip" aria-label="Model: ${model}" onClick=${() => setChoosing(true)}>
      ${model}
    </button>
    <select class="quiet" aria-label="Permission" value=${permission} onChange=${permit}>
      ${PERMISSIONS.map(
        ([name, label], index) => html`<option value=${name} disabled=${index > highest}>${label}</option>`,
      )}
    </select>
    <button
      type="button"
      class="quiet plan-switch"
      aria-pressed=${planning}
      title="Change nothing until a plan is approved"
      onClick=${() => session.call("plan/set", { planning: !planning }).catch(report)}
    >
      <${Icon} name="plan" />Plan
    </button>
    <span class="grow" />
    ${fill &&
    html`<span title="${count(fill.tokens)} of ${count(fill.window)} tokens"
      >${percent(fill.tokens, fill.window)}<span class="roomy"> of context</span></span
    >`}
    ${choosing &&
    html`<${Dialog} title="Change the model" action="Change" onSubmit=${configure} onClose=${() => setChoosing(false)}>
      <${Field} label="Model" name="model" required placeholder=${model} choices=${options.models} />
      <p class="muted">As <code>provider/model</code>. It takes over at the next turn.</p>
    <//>`}
  </div>`;
}

const Suggestions = ({ commands, chosen, onPick }) =>
  html`<ul id="commands" class="suggestions" role="listbox" aria-label="Commands">
    ${commands.map(
      (it, index) =>
        html`<li id="command-${index}" role="option" aria-selected=${it === chosen} onClick=${() => onPick(it)}>
          <code>/${it.name}</code><span class="muted clip">${it.description}</span>
        </li>`,
    )}
  </ul>`;

const CommandOutput = ({ name, text, onClose }) =>
  html`<section class="tray" aria-label="Command output" role="status">
    <header class="row">
      <code class="grow">/${name}</code><${IconButton} icon="close" label="Dismiss" onClick=${onClose} />
    </header>
    ${text ? html`<${LongText} text=${text} />` : html`<p class="row muted"><span class="spinner" />Running</p>`}
  </section>`;

export function Composer({ session, onSent }) {
  const running = Boolean(useStore(session).transcript.turn);
  useStore(roster);
  const draft = useStore(drafts).of(session.id);
  const box = useFocus(!TOUCH);
  const commands = useCommands();
  const [clarifying, setClarifying] = useState(false);
  const [output, setOutput] = useState(null);
  const [choice, setChoice] = useState(0);
  const [dismissed, setDismissed] = useState(null);
  const [cancel, cancelling] = useAction(() => session.cancel());

  const blank = !/\S/.test(draft);
  const offered =
    /^\/\S*$/.test(draft) && draft !== dismissed ? commands.filter((it) => it.name.startsWith(draft.slice(1))) : [];
  const chosen = offered.at(choice % offered.length);
  const write = (text) => {
    drafts.write(session.id, text);
    box.current.focus();
  };

  useLayoutEffect(() => {
    if (CSS.supports("field-sizing", "content")) return;
    box.current.style.height = "auto";
    box.current.style.height = `${box.current.scrollHeight}px`;
  }, [draft]);

  // Esc leaves or closes the nearest thing first, and only then the turn. Work that outlasts a turn takes a click.
  useKeys((event) => {
    if (event.key !== "Escape" || event.repeat) return;
    if (inOtherField(event) || event.target.closest(".approval, .queue")) box.current.focus();
    else if (chosen) setDismissed(draft);
    else if (clarifying) {
      restoreOwnDraft(session);
      closeClarify();
    } else if (output) setOutput(null);
    else if (running) cancel();
  });

  async function runCommand({ name, run }, argument) {
    setOutput({ name });
    try {
      const text = await run(session, argument);
      setOutput(text ? { name, text } : null);
    } catch (error) {
      setOutput(null);
      drafts.restore(session.id, [draft]);
      report(error);
    }
  }

  function send(mode) {
    if (blank) return;
    const [, name, argument] = draft.match(/^\/(\S+)(.*)$/s) ?? [];
    const command = commandNamed(commands, name);
    write("");
    dropSpareDraft(session);
    setClarifying(false);
    setOutput(null);
    if (command) runCommand(command, argument.trim());
    else outbox.send(session.id, draft, mode);
    onSent();
  }

  function onKeyDown(event) {
    const { key, shiftKey, ctrlKey, metaKey } = event;
    if (event.isComposing || event.keyCode === 229 || shiftKey) return;
    if (chosen && (key === "ArrowDown" || key === "ArrowUp")) setChoice(choice + (key === "ArrowDown" ? 1 : -1));
    else if (chosen && (key === "Tab" || (key === "Enter" && draft !== `/${chosen.name}`))) write(`/${chosen.name} `);
    else if (key === "Enter" && (ctrlKey || metaKey)) send(running ? "steer" : "queue");
    else if (key === "Enter" && !TOUCH) send("queue");
    else return;
    event.preventDefault();
  }

  function closeClarify() {
    setClarifying(false);
    box.current.focus();
  }

  const busyHint = TOUCH ? "Queue or steer" : "Enter queues, Ctrl+Enter steers, Esc stops";
  return html`${output && html`<${CommandOutput} ...${output} onClose=${() => setOutput(null)} />`}
    ${clarifying && html`<${Clarify} session=${session} onClose=${closeClarify} />`}
    <${SpareDraft} session=${session} onSwap=${closeClarify} />
    <div class="composer" data-planning=${session.work.plan.planning}>
      ${chosen && html`<${Suggestions} commands=${offered} chosen=${chosen} onPick=${(it) => write(`/${it.name} `)} />`}
      <textarea
        id="prompt"
        ref=${box}
        rows="1"
        dir="auto"
        aria-label="Message"
        value=${draft}
        placeholder=${running ? busyHint : "Ask for anything, or type / for commands"}
        aria-controls=${chosen && "commands"}
        aria-activedescendant=${chosen && `command-${offered.indexOf(chosen)}`}
        onInput=${(event) => drafts.write(session.id, event.target.value)}
        onKeyDown=${onKeyDown}
      />
      <div class="row">
        <button
          type="button"
          class="button ghost"
          disabled=${blank || clarifying}
          title="Make the draft clearer, through questions"
          onClick=${() => {
            setClarifying(true);
            box.current.focus();
          }}
        >
          <${Icon} name="spark" />Clarify
        </button>
        <span class="grow" />
        ${session.busy &&
        html`<button
          type="button"
          class="button"
          title=${running ? "Esc" : "Stop the subagents, and pause the goal"}
          aria-busy=${cancelling}
          onClick=${cancel}
        >
          <${Icon} name="stop" />Stop
        </button>`}
        ${running &&
        html`<button
          type="button"
          class="button"
          title="Into the running turn (Ctrl+Enter)"
          disabled=${blank}
          onClick=${() => send("steer")}
        >
          Steer
        </button>`}
        <button type="button" class="button primary" title="Enter" disabled=${blank} onClick=${() => send("queue")}>
          ${running ? "Queue" : "Send"}
        </button>
      </div>
    </div>
    <${Setup} session=${session} />`;
}
