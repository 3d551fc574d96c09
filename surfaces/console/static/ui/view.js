// Preact and htm, with the hooks that join components to stores and to the daemon.

import { call, connection } from "../data/connection.js";
import { report } from "../data/notices.js";
import { useEffect, useLayoutEffect, useRef, useState } from "../vendor/hooks.mjs";
import htm from "../vendor/htm.mjs";
import { Component, h } from "../vendor/preact.mjs";

export * from "../vendor/hooks.mjs";
export { h };
export const html = htm.bind(h);

export const sameFields = (a, b) =>
  a === b || (Object.keys(a).length === Object.keys(b).length && Object.keys(a).every((key) => a[key] === b[key]));

/** A component that is drawn again only when its props differ. */
export const memo = (draw, same = sameFields) =>
  class extends Component {
    shouldComponentUpdate(props) {
      return !same(this.props, props);
    }
    render(props) {
      return h(draw, props);
    }
  };

/** Draw again when the store changes. */
export function useStore(store) {
  const [, setVersion] = useState(store.version);
  useLayoutEffect(() => {
    setVersion(store.version);
    return store.subscribe(() => setVersion(store.version));
  }, [store]);
  return store;
}

/** `{ result, error }` of a request: made on each connection, when `params` change, and every `ms` while in sight. */
export function useRequest(method, params = {}, ms = 0) {
  const { status } = useStore(connection);
  const [answer, setAnswer] = useState({});
  useEffect(() => {
    if (status !== "open" || !method) return;
    let wanted = true;
    let timer;
    async function ask() {
      if (!timer || !document.hidden) {
        const next = await call(method, params).then(
          (result) => ({ result }),
          (error) => ({ error }),
        );
        if (wanted && next.error?.code !== "offline") setAnswer(next);
      }
      if (wanted && ms) timer = setTimeout(ask, ms);
    }
    ask();
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [status, method, JSON.stringify(params), ms]);
  return answer;
}

/** `[run, busy]` for something that a person sets off. It runs once at a time, and a failure is shown. */
export function useAction(act, onError = report) {
  const [busy, setBusy] = useState(false);
  const running = useRef(false);
  async function run(...given) {
    if (running.current) return;
    setBusy((running.current = true));
    try {
      await act(...given);
    } catch (error) {
      onError(error);
    }
    setBusy((running.current = false));
  }
  return [run, busy];
}

/** The time in seconds, drawing again every `ms` unless that is 0. */
export function useNow(ms) {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = ms && setInterval(() => tick((count) => count + 1), ms);
    return () => clearInterval(timer);
  }, [ms]);
  return Date.now() / 1000;
}

/** Hear the keys that nothing nearer has taken. An open dialog or menu takes them all. */
export function useKeys(listener) {
  const latest = useRef(null);
  latest.current = listener;
  useLayoutEffect(() => {
    const hear = (event) => {
      if (event.defaultPrevented || event.isComposing || document.querySelector("dialog[open], :popover-open")) return;
      latest.current(event);
    };
    document.addEventListener("keydown", hear);
    return () => document.removeEventListener("keydown", hear);
  }, []);
}

export const TOUCH = matchMedia("(pointer: coarse)").matches;

/** A ref for an element that takes the focus when it appears. */
export function useFocus(wanted = true) {
  const element = useRef(null);
  useLayoutEffect(() => void (wanted && element.current?.focus()), []);
  return element;
}

/** A handler for a form, which gets its fields. */
export const submitted = (act) => (event) => {
  event.preventDefault();
  act(Object.fromEntries(new FormData(event.currentTarget)));
};

/** A handler for which Esc means something other than cancelling the turn. */
export const onEscape = (act) => (event) => {
  if (event.key !== "Escape" || event.defaultPrevented || event.isComposing) return;
  if (event.target.closest("dialog")) return;
  event.preventDefault();
  act();
};
