// Slash commands: those of plugins, and the console's own.

import { connection } from "../data/connection.js";
import { notices } from "../data/notices.js";
import { roughly } from "./format.js";
import { useRequest } from "./view.js";

export async function compact(session) {
  const done = await session.call("session/compact");
  notices.add(`Compacted from about ${roughly(done.tokens_before)} tokens to ${roughly(done.tokens_after)}.`);
}

async function model(session, name) {
  if (!name) return `The model is ${session.summary.model}.`;
  await session.call("session/configure", { model: name });
}

/** What these two change is shown where it stays true, which their answer would not. */
const SHOWN_ELSEWHERE = /^\/(plan\b|goal\s)/;

async function runInDaemon(session, text) {
  const answer = await session.call("command/run", { text: text.trim() });
  return SHOWN_ELSEWHERE.test(text.trim()) ? null : answer.text;
}

const inDaemon = (name) => ({ name, run: (session, argument) => runInDaemon(session, `/${name} ${argument}`) });

const KEYS = [
  "Enter sends or queues, Ctrl+Enter steers, and Shift+Enter makes a new line.",
  "Esc stops the turn, Ctrl+J goes to what waits for you, and Ctrl+K searches.",
];

/** Each has a `name`, a `description`, and `run(session, argument)`, which may give text to show. */
export function useCommands() {
  const plugins = useRequest("command/list").result?.commands ?? [];
  const help = () => [...commands.map((it) => `/${it.name}: ${it.description}`), "", ...KEYS].join("\n");
  const commands = [
    { name: "compact", description: "Replace the older context with a summary", run: compact },
    { name: "model", description: "Change the model, as in /model provider/name", run: model },
    ...(connection.can.manage
      ? [{ name: "fork", description: "Go on in a copy of this session", run: (it) => it.fork() }]
      : []),
    ...plugins.map((it) => ({ ...it, ...inDaemon(it.name) })),
    { name: "help", description: "List the commands and the keys", run: help },
  ];
  return commands;
}

function unknown(name) {
  const refusal = `There is no command /${name}. See /help, or put a space first to send it as a message.`;
  // The daemon judges, as the list may be out of date.
  const run = (...given) =>
    inDaemon(name)
      .run(...given)
      .catch((error) => Promise.reject(error.code === "not_found" ? new Error(refusal) : error));
  return { name, run };
}

/** A path such as `/etc/hosts` names no command. */
export const commandNamed = (commands, name = "") =>
  commands.find((it) => it.name === name) ?? (/^[a-z][\w:-]*$/i.test(name) ? unknown(name) : null);
