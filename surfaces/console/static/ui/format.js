// Numbers, times and text as they are shown.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const roughly = (number) => COMPACT.format(number);
export const moment = (time) => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const totalOf = (usage) => usage.uncached_input + usage.cache_read + usage.cache_write + usage.output;
export const folderName = (path) => path.split("/").findLast(Boolean) ?? path;
export const titleOf = (summary) => summary?.title || "New session";

export function percent(part, whole) {
  if (!whole) return "–";
  return part > 0 && part < whole / 100 ? "<1%" : `${Math.round((100 * part) / whole)}%`;
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes} min ${Math.floor(seconds % 60)} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function age(seconds) {
  const unit = [
    [86_400, "d"],
    [3600, "h"],
    [60, "m"],
  ].find(([size]) => seconds >= size);
  return unit ? `${Math.floor(seconds / unit[0])}${unit[1]}` : "now";
}

/** A program's output without its escape sequences, and with only the last state of a line that it drew over. */
export const withoutEscapes = (text) =>
  text
    .replace(/\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))/g, "")
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n");

/** Spell out the characters that could hide or reorder part of what a person is asked to approve. */
export const revealed = (text) =>
  text.replace(
    /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (it) => `‹U+${it.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}›`,
  );

export const STATUSES = { running: "Working", waiting: "Needs you", interrupted: "Interrupted" };

export const PERMISSIONS = [
  ["read-only", "Read only", "Reads, and leaves your files as they are."],
  ["workspace-write", "Workspace write", "Changes this folder, and asks to go beyond it."],
  ["full-access", "Full access", "No sandbox: it can do whatever you can."],
];
