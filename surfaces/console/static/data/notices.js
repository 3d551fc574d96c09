// Short messages about what the person has just done.

import { Store } from "./store.js";

class Notices extends Store {
  shown = [];

  add(text, tone = "plain") {
    const notice = { text, tone };
    this.set({ shown: [...this.shown.filter((it) => it.text !== text).slice(-2), notice] });
    setTimeout(() => this.dismiss(notice), tone === "bad" ? 15_000 : 4000);
  }

  dismiss(notice) {
    this.set({ shown: this.shown.filter((it) => it !== notice) });
  }
}

export const notices = new Notices();
export const report = (error) => notices.add(error.message, "bad");
/** For work that is done again on reconnecting. */
export const reportUnlessOffline = (error) => error.code !== "offline" && report(error);
