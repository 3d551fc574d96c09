// JSON-RPC over one websocket, which is opened again whenever it is lost.

import { isRefused, socketPath } from "./login.js";
import { Store } from "./store.js";

const REVOKED = 4401;
const PROBE_MS = 15_000;

const refusal = (code, message) => Object.assign(new Error(message), { code });

class Connection extends Store {
  /** `connecting`, `open`, `lost` or `out` (not logged in). */
  status = "connecting";
  whyOut = "";
  /** The result of `daemon/options`. */
  options = null;
  can = { control: false, manage: false, seeAll: false };
  #socket = null;
  #pending = new Map();
  #notices = new EventTarget();
  #ids = 0;
  #failures = 0;
  #silences = 0;

  constructor() {
    super();
    setInterval(() => this.#probe(), PROBE_MS);
  }

  start(whyOut = "") {
    this.set({ status: "connecting", whyOut });
    this.#open();
  }

  /** Listen for a notification, or for `open`, which comes with each new socket. Gives the way to stop. */
  on(name, listener) {
    const hear = (event) => listener(event.detail);
    this.#notices.addEventListener(name, hear);
    return () => this.#notices.removeEventListener(name, hear);
  }

  /** A failure has the daemon's `code`, or `offline`. */
  call(method, params = {}) {
    return new Promise((resolve, reject) => {
      if (this.#socket?.readyState !== WebSocket.OPEN) throw refusal("offline", "The daemon cannot be reached.");
      this.#pending.set(++this.#ids, { resolve, reject });
      this.#socket.send(JSON.stringify({ jsonrpc: "2.0", id: this.#ids, method, params }, wellFormed));
    });
  }

  #open() {
    const path = socketPath();
    if (!path) return this.set({ status: "out" });
    const socket = new WebSocket(`${location.protocol === "https:" ? "wss" : "ws"}://${location.host}${path}`);
    this.#socket = socket;
    this.#silences = 0;
    socket.onopen = () =>
      this.call("daemon/options").then(
        (options) => this.#ready(options),
        () => socket.close(),
      );
    socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    socket.onclose = ({ code }) => this.#lose(code);
  }

  #ready(options) {
    const control = options.token.access === "control";
    const seeAll = !options.token.session;
    this.#failures = 0;
    this.set({ status: "open", whyOut: "", options, can: { control, seeAll, manage: control && seeAll } });
    this.#notices.dispatchEvent(new CustomEvent("open"));
  }

  #receive({ id, method, params, result, error }) {
    this.#silences = 0;
    if (method) return this.#notices.dispatchEvent(new CustomEvent(method, { detail: params }));
    const waiting = this.#pending.get(id);
    this.#pending.delete(id);
    if (error) waiting?.reject(refusal(error.data?.code, error.message));
    else waiting?.resolve(result);
  }

  async #lose(code) {
    Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close();
    this.#socket = null;
    for (const { reject } of this.#pending.values()) reject(refusal("offline", "The connection was lost."));
    this.#pending.clear();
    if (code === REVOKED) return this.set({ status: "out", whyOut: "This login has been revoked." });
    const wasOpen = this.status === "open";
    if (!wasOpen && (await isRefused(socketPath()))) {
      return this.set({ status: "out", whyOut: this.whyOut || "This login is no longer good." });
    }
    this.set({ status: "lost" });
    setTimeout(() => this.#open(), Math.min(200 * 1.4 ** this.#failures++, 4000));
  }

  /** A socket can die without closing, as when a phone sleeps. */
  #probe() {
    if (!this.#socket) return;
    if (++this.#silences > 2) this.#lose();
    else if (this.#silences === 2) this.call("daemon/options").catch(() => {});
  }
}

/** Half a surrogate pair would make the whole frame invalid, and the error could name no request. */
const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);

export const connection = new Connection();
export const call = (method, params) => connection.call(method, params);
