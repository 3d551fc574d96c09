// The address: `#/`, `#/settings`, `#/s/SESSION`, or `#/s/SESSION/SEQ` to open at an event.

import { Store } from "./store.js";

function read() {
  const [, page = "", session, seq] = location.hash.split("/");
  return { page, session: page === "s" ? session : undefined, seq: Number(seq) || 0 };
}

export const route = Object.assign(new Store(), read());
addEventListener("hashchange", () => route.set(read()));

export const linkTo = (session, seq) => `#/s/${session}${seq ? `/${seq}` : ""}`;
export const go = (link) => location.assign(link);
