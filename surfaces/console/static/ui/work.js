// A session's children, to-do list and plan, and the line that sums up its long work.

import { call, connection } from "../data/connection.js";
import { report } from "../data/notices.js";
import { IconButton, SessionLink } from "./controls.js";
import { counted, moment, roughly, STATUSES, titleOf, totalOf } from "./format.js";
import { GOAL_STATUSES } from "./goal.js";
import { Icon } from "./icons.js";
import { Markdown } from "./markdown.js";
import { html, useStore } from "./view.js";

export function Children({ session }) {
  const { can } = connection;
  const stop = (child) => call("session/cancel", { session: child, jobs: true }).catch(report);
  return html`<ul class="tree children">
    ${session.work.children.map(({ summary, usage }) => {
      const { session: id, status } = summary;
      const [title, depth] = [titleOf(summary), summary.depth - session.summary.depth];
      return html`<li key=${id} class="row" aria-level=${depth} style=${{ "--depth": depth - 1 }}>
        <span class="dot ${status}" role="img" aria-label=${status} />
        <span class="clip grow" title=${title}
          >${can.seeAll ? html`<${SessionLink} id=${id}>${title}<//>` : title}</span
        >
        ${STATUSES[status] && status !== "running" && html`<span class="tag ${status}">${STATUSES[status]}</span>`}
        <span class="figure" title=${counted(totalOf(usage), "token")}>${roughly(totalOf(usage))}</span>
        ${status !== "idle" &&
        can.manage &&
        html`<${IconButton} icon="stop" label="Stop ${title}" onClick=${() => stop(id)} />`}
      </li>`;
    })}
  </ul>`;
}

const TODOS = { pending: ["ring", "To do"], in_progress: ["right", "In progress"], completed: ["check", "Done"] };

export const Todos = ({ session }) =>
  html`<ul class="todos">
    ${session.work.todos.map(
      ({ content, status }) =>
        html`<li data-status=${status}>
          <span role="img" aria-label=${TODOS[status][1]}><${Icon} name=${TODOS[status][0]} /></span>
          <span class="plain grow" dir="auto">${content}</span>
        </li>`,
    )}
  </ul>`;

export const Plan = ({ session }) => html`<${Markdown} text=${session.work.plan.plan} />`;

function factsOf({ goal, todos, children, schedules }) {
  const done = todos.filter((it) => it.status === "completed").length;
  const atWork = children.filter((it) => it.summary.status !== "idle").length;
  return [
    goal && ["goal", `Goal: ${GOAL_STATUSES[goal.status].toLowerCase()}`],
    done < todos.length && ["check", `${done} of ${todos.length} done`],
    atWork > 0 && ["child", counted(atWork, "subagent")],
    schedules.length > 0 && ["clock", moment(Math.min(...schedules.map((it) => it.next)))],
  ].filter(Boolean);
}

/** Above the composer. It is `brief` while the panel shows the same. */
export function WorkLine({ session, brief, onOpen }) {
  const { work } = useStore(session);
  const facts = brief ? [] : factsOf(work);
  return html`${facts.length > 0 &&
  html`<button type="button" class="work-line" title="Show the details" onClick=${onOpen}>
    ${facts.map(([icon, text]) => html`<span class="row"><${Icon} name=${icon} />${text}</span>`)}
  </button>`}
  ${work.plan.planning &&
  html`<p class="planning row" role="status">
    <${Icon} name="plan" /><span><strong>Plan mode.</strong> Read-only until you approve.</span>
  </p>`}`;
}
