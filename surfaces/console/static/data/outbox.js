// The person's words until the daemon has them: drafts, and prompts that are sent until they are answered.

import { call, connection } from "./connection.js";
import { socketPath } from "./login.js";
import { report } from "./notices.js";
import { kept, keptInTab, randomId, Store } from "./store.js";

const LONGEST = 4_000_000;

/** Each tab has its own. The browser keeps a list of them all, from which a new tab takes the latest. */
class Drafts extends Store {
  #texts = new Map();

  of(name) {
    if (!this.#texts.has(name)) this.#texts.set(name, keptInTab.get(`draft.${name}`) ?? this.#all(name).at(-1) ?? "");
    return this.#texts.get(name);
  }

  write(name, text) {
    const all = [...this.#all(name).filter((it) => it !== this.of(name) && it !== text), text].filter(Boolean);
    this.#texts.set(name, text);
    keptInTab.set(`draft.${name}`, text);
    kept.set(`draft.${name}`, all.length ? all : null);
    this.set();
  }

  /** Drop a session's drafts, with those that are named `SESSION.something`. */
  forget(session) {
    for (const shelf of [kept, keptInTab]) shelf.clear(`draft.${session}`);
  }

  #all(name) {
    return [kept.get(`draft.${name}`, [])].flat();
  }

  /** Put texts back, ahead of whatever has been typed since. */
  restore(session, texts) {
    this.write(session, [...texts, this.of(session)].filter(Boolean).join("\n\n"));
  }
}

class Outbox extends Store {
  prompts = keptInTab.get("outbox", []);

  constructor() {
    super();
    connection.on("open", () => this.prompts.forEach((it) => this.#deliver(it)));
    addEventListener("beforeunload", (event) => this.prompts.length && socketPath() && event.preventDefault());
  }

  send(session, text, mode = "queue") {
    const prompt = { session, text, mode, key: randomId() };
    if (text.length > LONGEST) {
      return this.#refuse(prompt, new Error(`A prompt can have ${LONGEST.toLocaleString("en")} characters at most.`));
    }
    this.#keep([...this.prompts, prompt]);
    if (connection.status === "open") this.#deliver(prompt);
  }

  /** The daemon has it. */
  settle(key) {
    if (this.prompts.some((it) => it.key === key)) this.#keep(this.prompts.filter((it) => it.key !== key));
  }

  takeBack(prompt) {
    drafts.restore(prompt.session, [prompt.text]);
    this.settle(prompt.key);
  }

  async #deliver(prompt) {
    if (!this.prompts.includes(prompt)) return;
    try {
      await call("session/prompt", prompt);
    } catch (error) {
      if (error.code === "offline") return;
      if (error.code === "unavailable") return void setTimeout(() => this.#deliver(prompt), 1000);
      this.#refuse(prompt, error);
    }
    this.settle(prompt.key);
  }

  #refuse(prompt, error) {
    this.takeBack(prompt);
    report(error);
  }

  #keep(prompts) {
    keptInTab.set("outbox", prompts);
    this.set({ prompts });
  }
}

export const drafts = new Drafts();
export const outbox = new Outbox();
