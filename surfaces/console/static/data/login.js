// The token is in an HttpOnly cookie for a secret path. The console only knows that path.

import { kept, keptInTab } from "./store.js";

export function socketPath() {
  const secret = kept.get("at");
  return secret && `/ws/${encodeURIComponent(secret)}`;
}

/** Keep what a login link left in the address. Gives the reason if the link was no good. */
export function takeLoginFromAddress() {
  const [whole, secret] = location.hash.match(/^#(?:at=([\w-]+)|expired)$/) ?? [];
  if (!whole) return "";
  history.replaceState(null, "", "/");
  if (secret) kept.set("at", secret);
  return secret ? "" : "That link has expired.";
}

export async function logIn(token) {
  if (!/^[!-~]{1,1000}$/.test(token)) throw new Error("That is not a token.");
  const response = await fetch("/login", { headers: { Authorization: `Bearer ${token}` } }).catch(() => {
    throw new Error("The daemon cannot be reached.");
  });
  if (response.status === 401) throw new Error("That token is unknown, or has been revoked.");
  if (!response.ok) throw new Error(`The daemon answered ${response.status}.`);
  kept.set("at", (await response.text()).trim());
}

export async function logOut() {
  // Without its path the cookie opens nothing, so a daemon that is away need not keep anyone logged in.
  await fetch(`${socketPath()}/logout`, { signal: AbortSignal.timeout(3000) }).catch(() => {});
  kept.set("at", null);
  leave();
}

let leaving = false;

/** Loading the page again closes its socket, and leaves nothing in memory. */
function leave() {
  kept.clear("draft.");
  keptInTab.clear();
  if (!leaving) location.replace("/");
  leaving = true;
}

/** Leave when another tab logs out, even if this one was in the browser's history then, and heard nothing. */
export function followLogout() {
  if (!socketPath()) return keptInTab.clear();
  for (const name of ["storage", "pageshow"]) addEventListener(name, () => socketPath() || leave());
}

/** A failed websocket does not say why. This tells a bad login from a daemon that is away. */
export const isRefused = (path) =>
  fetch(path, { cache: "no-store", signal: AbortSignal.timeout(5000) }).then(
    (response) => response.status === 401,
    () => false,
  );
