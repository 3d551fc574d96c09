import { call, connection } from "../data/connection.js";
import { drafts, outbox } from "../data/outbox.js";
import { roster } from "../data/roster.js";
import { go, linkTo } from "../data/route.js";
import { randomId } from "../data/store.js";
import { Field } from "./controls.js";
import { PERMISSIONS } from "./format.js";
import { Page } from "./page.js";
import { html, submitted, TOUCH, useAction, useFocus, useRef, useRequest, useState, useStore } from "./view.js";

const DRAFT = "new";

export function NewSession() {
  const options = useRequest("daemon/options").result ?? connection.options;
  const folders = [
    ...new Set(
      [
        options.cwd,
        ...useStore(roster)
          .workspaces()
          .map(([cwd]) => cwd),
      ].filter(Boolean),
    ),
  ];
  const draft = useStore(drafts).of(DRAFT);
  const [problem, setProblem] = useState("");
  // If the answer is lost, asking for the same again gives the same session.
  const keys = useRef({});
  const [create, busy] = useAction(
    async ({ cwd, model, permission, preset }) => {
      const wanted = { cwd: cwd.trim(), model: model.trim() || null, permission, preset: preset || null };
      const key = (keys.current[JSON.stringify(wanted)] ??= randomId());
      const { session } = await call("session/create", { ...wanted, key });
      drafts.write(DRAFT, "");
      if (draft.trim()) outbox.send(session, draft);
      go(linkTo(session));
    },
    (error) => setProblem(error.message),
  );
  function onKeyDown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || TOUCH) return;
    event.preventDefault();
    event.target.form.requestSubmit();
  }
  return html`<${Page} title="New session">
    <div class="sheet">
      <form class="column stack new-session" onSubmit=${submitted(create)}>
        <h2>What should the agent do?</h2>
        <textarea
          id="prompt"
          ref=${useFocus(!TOUCH)}
          rows="4"
          dir="auto"
          aria-label="First message"
          value=${draft}
          placeholder="Describe the task, or leave this empty and write it later"
          onInput=${(event) => drafts.write(DRAFT, event.target.value)}
          onKeyDown=${onKeyDown}
        />
        <div class="pair">
          <${Field}
            label="Folder"
            name="cwd"
            required
            placeholder="A path on the daemon's machine, from / or ~"
            defaultValue=${folders[0]}
            choices=${folders}
          />
          <${Field}
            label="Model"
            name="model"
            placeholder=${options.problem ? "provider/model" : options.models[0]}
            choices=${options.models}
          />
        </div>
        ${options.problem && options.problem !== problem && html`<p class="warn">${options.problem}</p>`}
        <fieldset class="field">
          <legend>Permission</legend>
          <div class="choices">
            ${PERMISSIONS.map(
              ([name, label, meaning]) =>
                html`<label class="choice">
                  <input type="radio" name="permission" value=${name} defaultChecked=${name === options.permission} />
                  <strong>${label}</strong><span class="muted">${meaning}</span>
                </label>`,
            )}
          </div>
        </fieldset>
        ${options.presets.length > 0 &&
        html`<label class="field"
          ><span>Preset</span>
          <select name="preset">
            <option value="">None</option>
            ${options.presets.map((it) => html`<option>${it}</option>`)}
          </select>
        </label>`}
        ${problem && html`<p class="problem" role="alert">${problem}</p>`}
        <div class="row end"><button class="button primary" aria-busy=${busy}>Start session</button></div>
      </form>
    </div>
  <//>`;
}
