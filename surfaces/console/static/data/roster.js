// The live list of sessions.

import { call, connection } from "./connection.js";
import { reportUnlessOffline } from "./notices.js";
import { Store } from "./store.js";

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
      for (const id of deleted) {
        this.sessions.delete(id);
        this.deleted.add(id);
      }
      this.learn(sessions);
    });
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

  async more(before = this.next) {
    const { archived } = this;
    const { sessions, next } = await call("session/list", { before, archived });
    if (archived === this.archived) this.next = next;
    this.learn(sessions);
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

  get waiting() {
    return [...this.sessions.values()].filter((it) => it.status === "waiting");
  }

  /** `[folder, sessions]`, newest first. They go by when they were made, so that rows keep still while they work. */
  workspaces() {
    const listed = [...this.sessions.values()].filter(
      (it) => it.archived === this.archived || (!this.archived && it.status === "waiting"),
    );
    return [
      ...Map.groupBy(
        listed.sort((a, b) => b.created - a.created),
        (it) => it.cwd,
      ),
    ];
  }
}

export const roster = new Roster();
