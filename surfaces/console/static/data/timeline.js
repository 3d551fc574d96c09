// The model calls, tool calls and waits of each turn, folded from events.

/** Each turn has `number`, `start`, `end`, `reason` and `spans`. What is still going on has no `end`. */
export class Timeline {
  turns = [];
  #open = new Map();
  #names = new Map();
  #step = 0;
  #latest = 0;

  constructor(events = []) {
    for (const event of events) this.apply(event);
  }

  apply({ type, data, time, seq }) {
    const before = this.#latest;
    this.#latest = time;
    if (type.startsWith("approval/") && data.session) return;
    if (type === "turn/start") this.turns.push({ number: data.turn, start: time, spans: [] });
    else if (type === "step/start" && !this.turns.length) this.turns.push({ partial: true, start: time, spans: [] });
    const turn = this.turns.at(-1);
    if (!turn || turn.end) return;

    const begin = (name, kind, label, start = time) => {
      end(name, "interrupted", start);
      this.#open.set(name, { kind, label, start, seq });
      turn.spans.push(this.#open.get(name));
    };
    const end = (name, status, at = time) => {
      const span = this.#open.get(name);
      if (span) Object.assign(span, { start: Math.min(span.start, at), end: at, status, seq });
      this.#open.delete(name);
    };
    const close = (number, reason, at) => {
      for (const name of [...this.#open.keys()]) end(name, reason, at);
      Object.assign(turn, { number, end: at, reason });
    };
    const ask = (start) => begin("model", "model", `Model, step ${this.#step}`, start);

    switch (type) {
      case "step/start":
        this.#step = data.step;
        return ask();
      case "step/retry":
        end("model", "error");
        return ask(data.at);
      case "turn/resume":
        // An attempt that had said nothing is still open, and one that had has just been closed.
        if (this.#open.has("model") || turn.spans.at(-1)?.status === "interrupted") ask();
        return;
      case "assistant/message":
        for (const call of data.tool_calls) this.#names.set(call.call, call.name);
        if (!this.#open.has("model")) ask(turn.spans.at(-1)?.end);
        return end("model", data.interrupted ? "interrupted" : "ok");
      case "approval/asked":
        this.#names.set(data.approval, data.call);
        return begin(`call ${data.call}`, "wait", `Approval of ${data.name}`);
      case "approval/answered":
        return end(`call ${this.#names.get(data.approval)}`, data.allow ? "ok" : "denied");
      case "tool/start":
        return begin(`call ${data.call}`, "tool", this.#names.get(data.call) ?? "tool");
      case "tool/held":
        return end(`call ${data.call}`, data.result.status);
      case "tool/result":
        return end(`call ${data.call}`, data.status);
      case "turn/end":
        return close(data.turn, data.reason, time);
      case "session/fork":
      case "session/import":
        // The events that close its turn are written now, which may be days after the turn was cut off.
        return close(turn.number, "interrupted", before);
    }
  }
}
