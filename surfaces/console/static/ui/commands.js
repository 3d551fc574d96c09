// Slash commands: those of plugins, and the console's own.

import { connection } from "../data/connection.js";
import { roughly } from "./format.js";
import { useRequest } from "./view.js";

export async function compact(session) {
  const done = await session.call("session/compact");
  return `Compacted from about ${roughly(done.tokens_before)} tokens to ${roughly(done.tokens_after)}.`;
}

async function model(session, name) {
  if (!name) return `The model is ${session.summary.model}.`;
  await session.call("session/configure", { model: name });
}

/** Each has a `name`, a `description`, and `run(session, argument)`, which may give text to show. */
export function useCommands() {
  const plugins = useRequest("command/list").result?.commands ?? [];
  return [
    { name: "compact", description: "Replace the older context with a summary", run: compact },
    { name: "model", description: "Change the model, as in /model provider/name", run: model },
    ...(connection.can.manage
      ? [{ name: "fork", description: "Go on in a copy of this session", run: (it) => it.fork() }]
      : []),
    ...plugins.map((it) => ({
      ...it,
      run: async (session, argument) =>
        (await session.call("command/run", { text: `/${it.name} ${argument}`.trim() })).text,
    })),
  ];
}
