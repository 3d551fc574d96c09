// Where the keyboard's focus goes when nothing else has been said.

import { TOUCH } from "./view.js";

export const focusPrompt = () => document.getElementById("prompt")?.focus();

/** Whether a key was pressed in a field other than the composer. */
export const inOtherField = ({ target }) => target.matches("input, select, textarea:not(#prompt)");

/** A control that is removed, moved or disabled drops the focus. Give it to the nearest thing that is left. */
export function keepFocus() {
  let last = null;
  let row = null;
  let panel = null;
  addEventListener("focusin", ({ target }) => {
    [last, row, panel] = [target, target.closest("li"), target.closest(".panel")];
  });
  addEventListener("pointerdown", ({ target }) => last?.contains(target) || (last = null), { capture: true });
  new MutationObserver(() => {
    if (!last || (document.activeElement !== document.body && !last.disabled)) return;
    // On a touch screen the composer would bring up the keyboard.
    const heirs = [last, row?.querySelector("button"), panel, !TOUCH && document.getElementById("prompt")];
    last = null;
    heirs.find((it) => it?.isConnected && !it.disabled)?.focus({ preventScroll: true });
  }).observe(document.body, { subtree: true, childList: true, attributeFilter: ["disabled"] });
}
