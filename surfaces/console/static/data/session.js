// One open session: its events from some point to the head, kept without a gap across lost connections.

import { call, connection } from "./connection.js";
import { drafts, outbox } from "./outbox.js";
import { foldQueue, foldRelayed } from "./queue.js";
import { roster } from "./roster.js";
import { go, linkTo } from "./route.js";
import { Store } from "./store.js";
import { Timeline } from "./timeline.js";
import { isBoundary, Transcript } from "./transcript.js";

const PAGE = 400;
const REDRAW_MS = 30;
const SPENDS = new Set(["assistant/message", "child/usage", "context/compacted", "session/title", "turn/end"]);
/** As `CHANGES` in the protocol. */
const CHANGES_WORK = /^(child\/|job\/|schedule\/|goal\/|todo\/|plan\/|approval\/|session\/fork|session\/import)/;

export class Session extends Store {
  loaded = false;
  problem = "";
  events = [];
  transcript = new Transcript();
  timeline = new Timeline();
  queue = [];
  /** The approvals that wait here on behalf of others. */
  relayed = [];
  /** The result of `work/get`. */
  work = { children: [], schedules: [], goal: null, todos: [], plan: { planning: false, plan: "" } };
  /** The result of `auxiliary/snapshot`. */
  spending = null;
  #summary = null;
  #cursor = null;
  #paging = null;
  #timers = new Map();
  #closed = false;

  constructor(id) {
    super();
    this.id = id;
  }

  /** Gives the way to close it. */
  open() {
    const stops = [
      connection.on("open", () => this.#follow()),
      connection.on("session/events", ({ session, events }) => session === this.id && this.#take(events)),
      connection.on("list/changed", (changed) => this.#touchesChildren(changed) && this.#refreshWork()),
    ];
    if (connection.status === "open") this.#follow();
    return () => {
      this.#closed = true;
      for (const stop of stops) stop();
      for (const timer of this.#timers.values()) clearTimeout(timer);
      if (this.loaded) this.call("session/unwatch").catch(() => {});
    };
  }

  call(method, params) {
    return call(method, { session: this.id, ...params });
  }

  get summary() {
    return (this.#summary = roster.sessions.get(this.id) ?? this.#summary);
  }

  /** With no turn open, its children or its goal can still be at work. */
  get busy() {
    return Boolean(this.transcript.turn) || ["running", "waiting"].includes(this.summary.status);
  }

  /** Every approval and question that waits for an answer here. */
  get asking() {
    return [...this.transcript.approvals.values(), ...this.relayed];
  }

  /** Whether the first event is held. */
  get whole() {
    return this.events[0]?.seq === 1;
  }

  /** Take in a page of earlier events. */
  earlier(limit = PAGE) {
    const { events } = this;
    return (this.#paging ??= this.#readBack(events[0].seq, limit)
      .then((page) => events === this.events && this.#hold([...page, ...events]))
      .finally(() => (this.#paging = null)));
  }

  /** Page back until the item of this event is held. */
  async reach(seq) {
    while (!this.#closed && !this.whole && !(this.events.find(isBoundary).seq <= seq)) await this.earlier();
  }

  async refreshSpending() {
    // The figures are an extra: a daemon without the auxiliary service has none.
    this.set({ spending: await this.call("auxiliary/snapshot").catch(() => this.spending) });
  }

  #touchesChildren({ sessions, deleted }) {
    const family = new Set([this.id, ...this.work.children.map((it) => it.summary.session)]);
    return sessions.some((it) => it.depth && family.has(it.parent)) || deleted.some((id) => family.has(id));
  }

  #refreshWork(ms = 100) {
    // A failure is that of the whole session, and is shown as such.
    this.#soon("work", ms, async () => this.set({ work: await this.call("work/get").catch(() => this.work) }));
  }

  async cancel() {
    const { withdrawn } = await this.call("session/cancel", { turn: this.transcript.turn?.number });
    drafts.restore(
      this.id,
      withdrawn.map((it) => it.text),
    );
  }

  async fork(at, draft = "") {
    const { session } = await this.call("session/fork", { at });
    drafts.write(session, draft);
    go(linkTo(session));
  }

  async #follow() {
    try {
      const overview = await this.call("session/get");
      if (this.#closed) return;
      if (overview.summary.session !== this.id) return location.replace(linkTo(overview.summary.session));
      roster.learn([(this.#summary = overview.summary)]);
      if (!this.#cursor) await this.#load(overview);
      if (this.#closed) return;
      await this.call("session/watch", this.#cursor);
      this.set({ problem: "" });
      this.refreshSpending();
      this.#refreshWork(0);
    } catch (error) {
      if (error.code === "stale_cursor") this.#cursor = null;
      else if (error.code !== "offline") this.set({ problem: error.message });
      if (!["offline", "not_found", "forbidden", "invalid"].includes(error.code)) {
        this.#soon("follow", this.#cursor || this.problem ? 2000 : 0, () => this.#follow());
      }
    }
  }

  async #load({ head, queue, approvals }) {
    const events = await this.#readBack(head + 1, PAGE);
    const last = events.at(-1);
    this.#cursor = { after: head, after_time: (last.seq === head && last.time) || null };
    this.queue = queue;
    this.relayed = approvals.filter((it) => it.session);
    this.#hold(events);
  }

  /** Events below `before`, from far enough back that a fold can begin among them. */
  async #readBack(before, limit) {
    let events = [];
    while (!events.some(isBoundary)) {
      const page = await this.call("session/read", { before: events[0]?.seq ?? before, limit, brief: true });
      if (!page.events.length) throw new Error("The earlier events of this session cannot be read.");
      events = [...page.events, ...events];
    }
    return events;
  }

  #hold(events) {
    const folded = events.slice(events.findIndex(isBoundary));
    this.set({ loaded: true, events, transcript: new Transcript(folded), timeline: new Timeline(folded) });
  }

  #take(events) {
    for (const event of events) {
      if (event.seq !== this.#cursor?.after + 1) continue;
      this.#cursor = { after: event.seq, after_time: event.time || null };
      this.events.push(event);
      this.transcript.apply(event);
      this.timeline.apply(event);
      this.queue = foldQueue(this.queue, event);
      this.relayed = foldRelayed(this.relayed, event);
      if (CHANGES_WORK.test(event.type)) this.#refreshWork();
      if (event.type === "inbox/add") outbox.settle(event.data.key);
      if (SPENDS.has(event.type)) this.#soon("spending", 300, () => this.refreshSpending());
    }
    this.#soon("redraw", REDRAW_MS, () => this.set());
  }

  /** Do it once, however often it is asked for meanwhile. */
  #soon(name, ms, act) {
    if (this.#timers.has(name) || this.#closed) return;
    this.#timers.set(
      name,
      setTimeout(() => this.#timers.delete(name) && act(), ms),
    );
  }
}
