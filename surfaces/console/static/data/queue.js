// What waits, folded from events: input for a step, and others' approvals for an answer.

export function foldQueue(queue, { type, data }) {
  switch (type) {
    case "inbox/add":
      return ["user", "schedule"].includes(data.origin) ? [...queue, data] : queue;
    case "inbox/edit": {
      const old = queue.find((it) => it.input === data.input);
      if (!old) return queue;
      const edited = { ...old, text: data.text ?? old.text, mode: data.mode ?? old.mode };
      return data.first ? [edited, ...queue.filter((it) => it !== old)] : queue.map((it) => (it === old ? edited : it));
    }
    case "inbox/remove":
    case "step/start":
      return queue.filter((it) => !data.inputs.includes(it.input));
    case "session/fork":
    case "session/import":
      return [];
    default:
      return queue;
  }
}

/** The approvals of children and outside agents. They belong to no turn here, and outlast any. */
export function foldRelayed(relayed, { type, data }) {
  switch (type) {
    case "approval/asked":
      return data.session ? [...relayed.filter((it) => it.approval !== data.approval), data] : relayed;
    case "approval/answered":
      return relayed.filter((it) => it.approval !== data.approval);
    case "session/fork":
    case "session/import":
      return [];
    default:
      return relayed;
  }
}
