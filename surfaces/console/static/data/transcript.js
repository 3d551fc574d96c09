// What a run of events looks like: a fold to flat items, with no I/O and no DOM.
//
// An item has a `kind`, which picks its card, a `key`, and the `seq` at which it is placed. It is replaced and
// never changed, so a card is drawn again only when its item is. Events of unknown types are passed over.

const OUTPUT_KEPT = 40_000;

const BEFORE_A_REPLY = new Set([
  "step/start",
  "user/message",
  "step/retry",
  "turn/resume",
  "context/compacted",
  "assistant/message",
]);

/** A fold can begin at these, as nothing that follows them belongs to an earlier item. */
export const isBoundary = ({ seq, type }) => seq === 1 || type === "turn/start" || type === "step/start";

export class Transcript {
  items = [];
  /** The turn in hand. Its number is null if it began before the first event. */
  turn = null;
  settings = null;
  /** The turn's own approvals that wait for an answer, and those that were relayed from others. */
  approvals = new Map();
  relayed = new Map();
  /** The text of each waiting input, and who sent it. */
  inputs = new Map();
  /** The keys of the reply that is streaming, and of the step's finished one. */
  streaming = null;
  replied = null;
  /** The last event before the step in hand, or before its turn if it is the first. */
  beforeStep = 0;
  #places = new Map();
  #slot = { seq: 0, place: 0 };

  constructor(events = []) {
    for (const event of events) this.apply(event);
  }

  apply(event) {
    FOLDS[event.type]?.(this, event.data, event);
    if (BEFORE_A_REPLY.has(event.type)) this.#slot = { seq: event.seq, place: this.items.length };
  }

  /** `name` is for an item that later events will look up. */
  add({ seq, time }, kind, fields, name) {
    const key = name ? `${seq}:${name}` : String(seq);
    this.#places.set(name ?? key, this.items.length);
    this.items.push({ key, kind, seq, time, ...fields });
    return key;
  }

  /** A reply goes where the model was asked, so that its place is the same whether or not its chunks were seen. */
  addReply(fields) {
    const { seq, place } = this.#slot;
    const key = `${seq}:reply`;
    if (place < this.items.length) {
      for (const [name, old] of this.#places) if (old >= place) this.#places.set(name, old + 1);
    }
    this.#places.set(key, place);
    this.items.splice(place, 0, { key, kind: "assistant", seq, ...fields });
    return key;
  }

  /** `fields` may be a function of the item. */
  change(name, fields) {
    const place = this.#places.get(name);
    if (place === undefined) return;
    const item = this.items[place];
    this.items[place] = { ...item, ...(typeof fields === "function" ? fields(item) : fields) };
  }

  mark(event, tone, icon, label, detail = "") {
    this.add(event, "mark", { tone, icon, label, detail });
  }

  /** The item that shows this event, or the nearest before it. */
  itemAt(seq) {
    return (
      this.items.find((it) => it.announced === seq || it.finished === seq) ??
      this.items.find((it) => it.seq === seq) ??
      this.items.findLast((it) => it.seq < seq) ??
      this.items[0]
    );
  }
}

/** Who did it, unless it was the daemon's owner. */
export const byWhom = (name) => (name && name !== "owner" ? ` by ${name}` : "");
const ENDINGS = {
  rejected: ["bad", "Rejected"],
  "max-tokens": ["warn", "Stopped at the model's output limit"],
  budget: ["warn", "Stopped by a budget"],
  interrupted: ["warn", "Interrupted"],
  error: ["bad", "Failed"],
};
const COMPACTED = { pressure: "as it filled", overflow: "after it overflowed", request: "on request" };
const GOALS = {
  active: ["plain", "Goal started"],
  paused: ["plain", "Goal paused"],
  done: ["good", "Goal done"],
  blocked: ["warn", "Goal blocked"],
  budget: ["warn", "Goal stopped by its budget"],
};
const PROMPTS = new Set(["user", "parent", "schedule"]);

/** `question`, `plan` or `call`. Only this session's own model can submit a plan. */
export function kindOfAsk({ name, arguments: args, session }) {
  if (name === "ask_user" && typeof args.question === "string") return "question";
  return name === "plan_submit" && !session ? "plan" : "call";
}

const VERDICTS = {
  question: ["Not answered", "Answered"],
  plan: ["Sent back", "Approved"],
  call: ["Denied", "Allowed"],
};

export function verdict(asked, { allow, rule, by, message }) {
  const word = VERDICTS[asked ? kindOfAsk(asked) : "call"][Number(allow)];
  return `${word}${rule ? " for this session" : ""}${byWhom(by)}${message && `: ${message}`}`;
}

/** A prompt that no step took is sent again. One that the model has seen is in its context already. */
function retryOf(it) {
  const untaken = (it.turn?.inputs ?? []).map((id) => it.inputs.get(id)?.text).filter(Boolean);
  return untaken.join("\n\n") || "Try again.";
}

function finishCall(it, call, result, { seq, time }) {
  it.change(`call ${call}`, (tool) => ({ result, output: "", ended: tool.ended ?? time, finished: seq }));
  for (const [approval, its] of it.approvals) if (its.call === call) it.approvals.delete(approval);
}

function startAfresh(it) {
  it.inputs.clear();
  if (it.turn) it.turn.inherited = true;
  it.items = it.items.map((item) => (item.kind === "job" && !item.end ? { ...item, left: true } : item));
}

const FOLDS = {
  "session/settings"(it, settings, event) {
    const label = `Now ${settings.model}, ${settings.permission}`;
    if (event.seq > 1 && label !== it.settings) it.mark(event, "plain", "sliders", label);
    it.settings = label;
  },
  "session/fork"(it, { parent, at }, event) {
    startAfresh(it);
    it.add(event, "mark", { tone: "plain", icon: "fork", label: "Forked here", parent, at });
  },
  "session/import"(it, _, event) {
    startAfresh(it);
    it.mark(event, "plain", "download", "Imported");
  },
  "inbox/add"(it, input) {
    if (input.origin === "user") it.inputs.set(input.input, input);
  },
  "inbox/edit"(it, { input, text, mode }) {
    const old = it.inputs.get(input);
    if (old) it.inputs.set(input, { ...old, text: text ?? old.text, mode: mode ?? old.mode });
  },
  "inbox/remove"(it, data, event) {
    for (const { input, text, images } of data.inputs.map((id) => it.inputs.get(id)).filter(Boolean)) {
      it.add(
        event,
        "aside",
        { icon: "undo", label: `Withdrawn${byWhom(data.by)}`, text, images, glimpse: true },
        input,
      );
    }
  },
  "turn/start"(it, { turn, inputs }, { seq }) {
    it.change("ending", { retry: null });
    it.turn = { number: turn, inputs };
    it.beforeStep = seq - 1;
    it.replied = null;
  },
  "turn/cancel"(it, data) {
    if (it.turn) it.turn.cancel = data;
  },
  "turn/resume"(it, _, event) {
    it.mark(event, "warn", "refresh", "Recovered after a restart");
  },
  "turn/end"(it, { reason, error }, event) {
    if (reason === "completed") it.change(it.replied, { forkAt: event.seq });
    else if (reason === "cancelled") it.mark(event, "plain", "stop", `Cancelled${byWhom(it.turn?.cancel?.by)}`);
    else if (!it.turn?.inherited) {
      const [tone, label] = ENDINGS[reason] ?? ["warn", `Ended: ${reason}`];
      const retry = reason === "error" || reason === "interrupted" ? retryOf(it) : null;
      it.add(event, "mark", { tone, icon: "alert", label, detail: error?.message, retry }, "ending");
    }
    it.change(it.streaming, { streaming: false });
    it.turn = it.streaming = it.replied = null;
    it.approvals.clear();
  },
  "step/start"(it, { step }, { seq }) {
    if (step > 1 || !it.turn) it.beforeStep = seq - 1;
    it.turn = { number: null, ...it.turn, inputs: [], step };
    it.replied = null;
  },
  "step/retry"(it, { error, delay_s }, event) {
    it.mark(event, "warn", "refresh", `Retried after ${Number(delay_s.toFixed(1))} s`, error.message);
  },
  "step/end"(it, _, { seq }) {
    it.change(it.replied, { forkAt: seq });
  },
  "user/message"(it, { text, images, origin, input }, event) {
    if (origin === "subagent") return it.add(event, "report", { text });
    if (!PROMPTS.has(origin))
      return it.add(event, "aside", { icon: "note", label: `Context: ${origin}`, text, images });
    const sender = it.inputs.get(input)?.by;
    it.add(event, "user", { text, images, origin, sender, steered: it.turn?.step > 1, forkAt: it.beforeStep });
  },
  "context/compacted"(it, { summary, trigger }, event) {
    const label = `${summary == null ? "Compacted old tool output" : "Compacted the context"} ${COMPACTED[trigger] ?? ""}`;
    it.add(event, "mark", { tone: "plain", icon: "compact", label, summary });
  },
  "assistant/chunk"(it, { kind, text }) {
    if (kind !== "text" && kind !== "reasoning") return;
    it.streaming ??= it.addReply({ text: "", reasoning: "", streaming: true });
    it.change(it.streaming, (reply) => ({ [kind]: reply[kind] + text }));
  },
  "assistant/message"(it, { text, reasoning, tool_calls, interrupted, model }, event) {
    const { seq, time } = event;
    const reply = { text, reasoning, interrupted, model, time, streaming: false, finished: seq, forkAt: seq };
    it.change(it.streaming, reply);
    it.replied = it.streaming ?? (text || reasoning ? it.addReply(reply) : null);
    it.streaming = null;
    for (const { call, name, arguments: args, malformed } of tool_calls) {
      it.add(event, "tool", { call, name, args, malformed, output: "" }, `call ${call}`);
    }
  },
  "tool/call"(it, { call }, { seq }) {
    it.change(`call ${call}`, { announced: seq });
  },
  "approval/asked"(it, asked) {
    if (asked.session) return it.relayed.set(asked.approval, asked);
    it.approvals.set(asked.approval, asked);
    it.change(`call ${asked.call}`, { asked, answer: null });
  },
  "approval/answered"(it, answer, event) {
    const asked = it.relayed.get(answer.approval);
    if (asked || answer.session) return it.add(event, "relayed", { asked, answer });
    it.change(`call ${it.approvals.get(answer.approval)?.call}`, { answer });
    it.approvals.delete(answer.approval);
  },
  "child/message"(it, { call, child }) {
    it.change(`call ${call}`, { child });
  },
  "goal/state"(it, { text, status, note, turns, by }, event) {
    if (!text) return it.mark(event, "plain", "goal", `Goal cleared${byWhom(by)}`);
    if (status === "active" && turns) return;
    const [tone, label] = GOALS[status];
    it.mark(event, tone, "goal", label, status === "active" ? text : note);
  },
  "plan/state"(it, { planning, by }, event) {
    it.mark(event, "plain", "plan", `Plan mode ${planning ? "begun" : "ended"}${byWhom(by)}`);
  },
  "tool/start"(it, { call }, { time }) {
    it.change(`call ${call}`, { began: time, output: "" });
  },
  "tool/output"(it, { call, text }) {
    it.change(`call ${call}`, (tool) => ({ output: (tool.output + text).slice(-OUTPUT_KEPT) }));
  },
  "tool/held": (it, { call, result }, event) => finishCall(it, call, result, event),
  "tool/result": (it, result, event) => finishCall(it, result.call, result, event),
  "job/start"(it, { job, title, kind }, event) {
    if (!kind) it.add(event, "job", { job, title }, `job ${job}`);
  },
  "job/end"(it, end) {
    it.change(`job ${end.job}`, { end });
  },
  "log/damaged"(it, { was }, event) {
    it.mark(event, "bad", "alert", "A damaged event", `It was of the type ${was}.`);
  },
};
