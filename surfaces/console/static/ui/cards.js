// A card for each kind of transcript item. Each gets the `item` and the `session`.

import { connection } from "../data/connection.js";
import { report } from "../data/notices.js";
import { outbox } from "../data/outbox.js";
import { Answer } from "./approval.js";
import { Copy, Fold, IconButton, Images, LongText, SessionLink } from "./controls.js";
import { moment, revealed, withoutEscapes } from "./format.js";
import { Icon } from "./icons.js";
import { Markdown } from "./markdown.js";
import { Tool } from "./tool.js";
import { html, useAction, useStore } from "./view.js";

function Actions({ item, session, forkLabel, draft }) {
  const { can } = useStore(connection);
  const [fork] = useAction(() => session.fork(item.forkAt, draft));
  return html`<div class="actions" title=${[moment(item.time), item.model].filter(Boolean).join(" · ")}>
    ${item.text && html`<${Copy} text=${item.text} label="Copy message" />`}
    ${can.manage && html`<${IconButton} icon="fork" label=${forkLabel} onClick=${fork} />`}
  </div>`;
}

const SOURCES = { parent: ["child", "From its parent"], schedule: ["clock", "Scheduled"] };

function User({ item, session }) {
  const [icon, source] = SOURCES[item.origin] ?? (item.steered ? ["steer", "Steered"] : []);
  const note = [source, item.sender !== "owner" && item.sender].filter(Boolean).join(" · ");
  return html`<div class="message user" tabindex="-1">
    <${Actions} item=${item} session=${session} forkLabel="Fork and edit this message" draft=${item.text} />
    <div class="bubble">
      <span class="unseen">Prompt:</span>
      ${note && html`<div class="bubble-note">${icon && html`<${Icon} name=${icon} />`}${note}</div>`}
      <${LongText} text=${item.text} /><${Images} images=${item.images} />
    </div>
  </div>`;
}

function Assistant({ item, session }) {
  const { text, reasoning, streaming } = item;
  const thinking = streaming && !text;
  return html`<div class="message assistant" tabindex="-1">
    <div class="reply">
      ${reasoning &&
      html`<${Fold}
        class="reasoning"
        icon="spark"
        label=${thinking ? "Thinking" : "Reasoning"}
        glimpse=${thinking && reasoning.slice(-200).trimEnd().split("\n").at(-1)}
      >
        <${Markdown} text=${reasoning} streaming=${streaming} />
      <//>`}
      ${text && html`<${Markdown} text=${text} streaming=${streaming} />`}
      ${item.interrupted && html`<p class="cut">Cut short</p>`}
    </div>
    ${!streaming && html`<${Actions} item=${item} session=${session} forkLabel="Fork from here" />`}
  </div>`;
}

const Aside = ({ item }) =>
  html`<${Fold} icon=${item.icon} label=${item.label} glimpse=${item.glimpse && item.text.slice(0, 200)}>
    <${LongText} text=${item.text} first=${20_000} /><${Images} images=${item.images} />
  <//>`;

/** What a background child has answered, or why it has not. */
function Report({ item: { text } }) {
  const [, child, title, rest = text] = text.match(/^Subagent (\w+) \(([^\n]*)\) answered:\n(.*)/s) ?? [];
  return html`<${Fold}
    icon="child"
    label=${child ? "Subagent answered" : "Ended"}
    glimpse=${title ?? text.slice(0, 200)}
  >
    <${Markdown} text=${rest} />${child && html`<${SessionLink} id=${child}>Open the subagent<//>`}
  <//>`;
}

/** Another's approval, once it has been answered. */
const Relayed = ({ item: { asked, answer } }) =>
  html`<div class="tool">
    ${asked &&
    html`<${Fold} class="relayed" icon="child" label=${asked.name} glimpse=${revealed(asked.reason)}>
      <pre>${revealed(asked.preview)}</pre>
    <//>`}
    <${Answer} asked=${asked} answer=${answer} />
  </div>`;

function Mark({ item, session }) {
  const { can } = useStore(connection);
  const unsent = useStore(outbox).prompts.some((it) => it.session === session.id);
  return html`<div class="mark ${item.tone}">
    <div class="mark-line" title=${moment(item.time)}>
      <${Icon} name=${item.icon} /><span>${item.label}</span>
      ${item.parent && html`<${SessionLink} id=${item.parent} seq=${item.at}>Open the original<//>`}
    </div>
    ${item.detail && html`<div class="mark-detail"><${LongText} text=${item.detail} /></div>`}
    ${item.retry &&
    can.control &&
    !unsent &&
    html`<button type="button" class="button retry" onClick=${() => outbox.send(session.id, item.retry)}>
      <${Icon} name="refresh" />Try again
    </button>`}
    ${item.summary && html`<${Fold} icon="note" label="Summary"><${Markdown} text=${item.summary} /><//>`}
  </div>`;
}

function Job({ item: { job, title, end, left }, session }) {
  const { can } = useStore(connection);
  const state = end ? `ended, ${end.status}` : left ? "not carried over" : "running";
  const kill = () => session.call("session/cancel", { job }).catch(report);
  return html`<div class="job">
    <${Fold} icon="terminal" label="Background ${job}: ${state}" glimpse=${title}>
      <pre>${end ? withoutEscapes(end.text) : title}</pre>
    <//>
    ${state === "running" && can.control && html`<${IconButton} icon="stop" label="Kill ${job}" onClick=${kill} />`}
  </div>`;
}

export const CARDS = {
  user: User,
  assistant: Assistant,
  tool: Tool,
  aside: Aside,
  report: Report,
  relayed: Relayed,
  mark: Mark,
  job: Job,
};
