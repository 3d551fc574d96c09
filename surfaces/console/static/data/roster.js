// The live list of sessions.

import { call, connection } from "./connection.js";
import { reportUnlessOffline } from "./notices.js";
import { drafts } from "./outbox.js";
import { Store } from "./store.js";

const ROWS_A_PAGE = 30;

class Roster extends Store {
  sessions = new Map();
  deleted = new Set();
  loaded = false;
  /** Whether the archived sessions are listed in place of the others. */
  archived = false;
  next = null;

  constructor() {
    super();
    connection.on("open", () => this.#load().catch(reportUnlessOffline));
    connection.on("list/changed", ({ sessions, deleted }) => {
      for (const id of deleted) this.#drop(id);
      this.learn(sessions);
    });
    connection.on("session/deleted", ({ session }) => {
      this.#drop(session);
      this.set();
    });
  }

  #drop(id) {
    this.sessions.delete(id);
    this.deleted.add(id);
    drafts.forget(id);
  }

  async #load() {
    const before = new Map(this.sessions);
    await call("list/watch");
    await Promise.all([
      this.more(null),
      call("session/list", { at_work: true, limit: 1000 }).then((it) => this.learn(it.sessions)),
    ]);
    // What has not been heard of again may have changed, or gone, while we were away.
    for (const [id, old] of before) if (this.sessions.get(id) === old) this.sessions.delete(id);
    this.set({ loaded: true });
  }

  /** Children take no row of their own, so a page that is full of them is not enough. */
  async more(before = this.next, wanted = ROWS_A_PAGE) {
    const { archived } = this;
    const { sessions, next } = await call("session/list", { before, archived });
    if (archived === this.archived) this.next = next;
    this.learn(sessions);
    const lacking = wanted - sessions.filter((it) => !it.depth).length;
    if (next && lacking > 0 && archived === this.archived) await this.more(next, lacking);
  }

  showArchived(archived) {
    this.set({ archived, next: null });
    return this.more(null);
  }

  learn(summaries) {
    for (const it of summaries) {
      this.sessions.set(it.session, it);
      this.deleted.delete(it.session);
    }
    this.set();
  }

  /** A child's wait is also its parent's, and is counted once. */
  get waiting() {
    const waits = (it) => it?.status === "waiting";
    return [...this.sessions.values()].filter((it) => waits(it) && !(it.depth && waits(this.sessions.get(it.parent))));
  }

  /** The children of each session, oldest first. */
  families() {
    const children = [...this.sessions.values()].filter((it) => it.depth && !it.archived);
    return Map.groupBy(
      children.sort((a, b) => a.created - b.created),
      (it) => it.parent,
    );
  }

  /** Whether it is listed by itself, and not just under its parent. */
  #standsAlone(it) {
    if (!it.depth || it.archived || !connection.can.seeAll) return true;
    return it.status !== "idle" && !this.sessions.has(it.parent);
  }

  /** `[folder, sessions]`, newest first. They go by when they were made, so that rows keep still while they work. */
  workspaces(withChildren = false) {
    const listed = [...this.sessions.values()]
      .filter((it) => it.archived === this.archived || (!this.archived && it.status === "waiting"))
      .filter((it) => withChildren || this.#standsAlone(it));
    return [
      ...Map.groupBy(
        listed.sort((a, b) => b.created - a.created),
        (it) => it.cwd,
      ),
    ];
  }
}

export const roster = new Roster();
