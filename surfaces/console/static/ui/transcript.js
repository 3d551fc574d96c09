// The scrolling transcript. Items are drawn in blocks, which cost nothing while unchanged or out of sight.

import { connection } from "../data/connection.js";
import { reportUnlessOffline } from "../data/notices.js";
import { outbox } from "../data/outbox.js";
import { CARDS } from "./cards.js";
import { Empty, LongText } from "./controls.js";
import { Icon } from "./icons.js";
import { Scroller } from "./scrolling.js";
import {
  h,
  html,
  memo,
  sameFields,
  useAction,
  useEffect,
  useErrorBoundary,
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

function activityOf({ transcript: { turn, approvals }, summary }, online) {
  if (!turn) return "";
  if (!online) return "Waiting for the daemon";
  if (summary.status === "interrupted") return "Interrupted: the process that ran this turn has gone";
  return turn.cancel ? "Stopping" : approvals.size ? "Waiting for approval" : "Working";
}

/** What is on its way to becoming a message, and what the turn is doing. */
function Tail({ session }) {
  const online = useStore(connection).status === "open";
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
    <div class="activity" role="status">
      ${activity && html`<span class="dot ${online ? session.summary.status : "idle"}" />${activity}`}
    </div>`;
}

/** `target` is `{ seq }`: a new one is scrolled to, and one without a seq is the end. */
export function Transcript({ session, target }) {
  const { transcript, whole } = useStore(session);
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

  function review() {
    const approval = content.current.querySelector(".approval");
    scroller.current.show(approval.closest(".item"));
    approval.focus({ preventScroll: true });
  }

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
    (transcript.approvals.size
      ? html`<button type="button" class="button jump" onClick=${review}>
          <${Icon} name="shield" />Review the approval
        </button>`
      : html`<button type="button" class="button jump" onClick=${() => scroller.current.follow()}>
          <${Icon} name="down" />Latest
        </button>`)}
  </div>`;
}
