// The scrolling transcript. Items are drawn in blocks, which cost nothing while unchanged or out of sight.

import { connection } from "../data/connection.js";
import { reportUnlessOffline } from "../data/notices.js";
import { outbox } from "../data/outbox.js";
import { roster } from "../data/roster.js";
import { kindOfAsk } from "../data/transcript.js";
import { Approval } from "./approval.js";
import { CARDS } from "./cards.js";
import { Empty, LongText } from "./controls.js";
import { Icon } from "./icons.js";
import { Scroller } from "./scrolling.js";
import {
  h,
  html,
  memo,
  sameFields,
  TOUCH,
  useAction,
  useEffect,
  useErrorBoundary,
  useKeys,
  useLayoutEffect,
  useRef,
  useState,
  useStore,
} from "./view.js";

const BLOCK_EVENTS = 100;

const Item = memo(
  ({ item, session }) => {
    const [error] = useErrorBoundary((it) => console.error(it));
    return html`<div class="item" data-kind=${item.kind} data-key=${item.key}>
      ${error
        ? html`<p class="problem">Event ${item.seq} cannot be shown.</p>`
        : h(CARDS[item.kind], { item, session })}
    </div>`;
  },
  (a, b) => sameFields(a.item, b.item),
);

const Block = memo(
  ({ items, session }) =>
    h(
      "div",
      { class: "block" },
      items.map((item) => h(Item, { key: item.key, item, session })),
    ),
  (a, b) => a.items.length === b.items.length && a.items.every((item, index) => sameFields(item, b.items[index])),
);

function Earlier({ session, box }) {
  const { status } = useStore(connection);
  const button = useRef(null);
  const [load, busy] = useAction(() => session.earlier(), reportUnlessOffline);
  // A new observer reports at once, so pages keep coming for as long as the top is near.
  useEffect(() => {
    const observer = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && load(), {
      root: box.current,
      rootMargin: "800px",
    });
    observer.observe(button.current);
    return () => observer.disconnect();
  }, [session.events[0].seq, status]);
  return html`<button ref=${button} type="button" class="button earlier" aria-busy=${busy} onClick=${load}>
    Load earlier events
  </button>`;
}

const ASKS = { call: "approval", plan: "plan", question: "question" };

function activityOf({ transcript: { turn }, summary, busy, asking, work }, online) {
  if (!busy) return "";
  if (!online) return "Waiting for the daemon";
  if (summary.status === "interrupted") return "Interrupted: the process that ran this turn has gone";
  if (turn?.cancel) return "Stopping";
  if (asking.length) return kindOfAsk(asking[0]) === "question" ? "Waiting for an answer" : "Waiting for approval";
  return !turn && work.children.some((it) => it.summary.status !== "idle") ? "Subagents are at work" : "Working";
}

/** What is on its way to becoming a message, and what the turn is doing. */
function Tail({ session }) {
  const online = useStore(connection).status === "open";
  useStore(roster);
  const { turn } = session.transcript;
  const starting = session.queue.filter((it) => turn?.inputs.includes(it.input));
  const unsent = useStore(outbox).prompts.filter((it) => it.session === session.id);
  const activity = activityOf(session, online);
  return html`${[...starting, ...unsent].map(
      (it) =>
        html`<div class="message user unsent">
          <div class="bubble">
            ${!online &&
            !it.input &&
            html`<div class="bubble-note">
              Sends when the daemon is back.
              <button type="button" class="link" onClick=${() => outbox.takeBack(it)}>Take back</button>
            </div>`}
            <${LongText} text=${it.text} />
          </div>
        </div>`,
    )}
    ${session.relayed.map(
      (it) =>
        html`<div key=${it.approval} class="tool relay" data-state="waiting">
          <${Approval} asked=${it} session=${session} />
        </div>`,
    )}
    <div class="activity" role="status">
      ${activity && html`<span class="dot ${online ? session.summary.status : "idle"}" />${activity}`}
      ${session.asking.length > 0 && !TOUCH && html`<kbd>Ctrl J</kbd>`}
    </div>`;
}

/** `target` is `{ seq }`: a new one is scrolled to, and one without a seq is the end. */
export function Transcript({ session, target }) {
  const { transcript, whole, asking } = useStore(session);
  const [box, content, scroller] = [useRef(null), useRef(null), useRef(null)];
  const [following, setFollowing] = useState(true);
  const [reached, setReached] = useState(null);

  useLayoutEffect(() => {
    scroller.current = new Scroller(box.current, content.current, setFollowing);
    return () => scroller.current.close();
  }, []);
  useEffect(() => {
    if (target.seq) session.reach(target.seq).then(() => setReached(target), reportUnlessOffline);
    else if (target.end) scroller.current.follow();
  }, [target]);
  useLayoutEffect(() => {
    const item = reached === target && transcript.itemAt(target.seq);
    const element = item && content.current.querySelector(`[data-key="${CSS.escape(item.key)}"]`);
    if (!element) return;
    scroller.current.show(element);
    element.classList.add("found");
    return () => element.classList.remove("found");
  }, [reached]);

  /** Go to what waits for an answer, and then to the next. Not to a button, which a stray key would press. */
  function review() {
    const waiting = [...content.current.querySelectorAll(".approval")];
    const next = waiting[(waiting.findIndex((it) => it.contains(document.activeElement)) + 1) % waiting.length];
    if (!next) return;
    scroller.current.show(next.closest(".item, .relay"));
    next.focus({ preventScroll: true });
  }
  useKeys((event) => {
    if (event.key !== "j" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    review();
  });

  const blocks = Map.groupBy(transcript.items, (item) => Math.floor(item.seq / BLOCK_EVENTS));
  return html`<div class="transcript-frame">
    <div ref=${box} class="transcript" role="log" aria-live="off" aria-label="Transcript" tabindex="0">
      <div ref=${content} class="column">
        ${!whole && html`<${Earlier} session=${session} box=${box} />`}
        ${whole &&
        !blocks.size &&
        !transcript.turn &&
        html`<${Empty} title="Nothing here yet">The agent will work in <code>${session.summary.cwd}</code>.<//>`}
        ${[...blocks].map(([key, items]) => h(Block, { key, items, session }))}
        <${Tail} session=${session} />
      </div>
    </div>
    ${!following &&
    (asking.length
      ? html`<button type="button" class="button jump" onClick=${review}>
          <${Icon} name="shield" />Review the ${ASKS[kindOfAsk(asking[0])]}
        </button>`
      : html`<button type="button" class="button jump" onClick=${() => scroller.current.follow()}>
          <${Icon} name="down" />Latest
        </button>`)}
  </div>`;
}
