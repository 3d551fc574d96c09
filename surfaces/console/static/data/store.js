// State that lives outside the components, and what the browser keeps of it.

export class Store {
  version = 0;
  #listeners = new Set();

  subscribe(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Take these fields, if any, and tell the listeners. */
  set(fields) {
    Object.assign(this, fields);
    this.version++;
    for (const listener of [...this.#listeners]) listener();
  }
}

/** JSON in `localStorage` or `sessionStorage`. Either can be full or switched off, so memory stands in for it. */
function shelf(area) {
  const unsaved = new Map();
  return {
    get(name, otherwise) {
      if (unsaved.has(name)) return unsaved.get(name) ?? otherwise;
      try {
        return JSON.parse(window[area].getItem(`callboard.${name}`)) ?? otherwise;
      } catch {
        return otherwise;
      }
    },
    set(name, value) {
      try {
        window[area].removeItem(`callboard.${name}`);
        if (value != null) window[area].setItem(`callboard.${name}`, JSON.stringify(value));
        unsaved.delete(name);
      } catch {
        unsaved.set(name, value);
      }
    },
    /** Remove all whose names begin so. */
    clear(start = "") {
      let stored = [];
      try {
        stored = Object.keys(window[area]).flatMap((it) => it.match(/^callboard\.(.*)/s)?.[1] ?? []);
      } catch {
        // It is switched off.
      }
      for (const name of [...stored, ...unsaved.keys()]) if (name.startsWith(start)) this.set(name, null);
    },
  };
}

export const kept = shelf("localStorage");
export const keptInTab = shelf("sessionStorage");

/** `crypto.randomUUID` is missing outside secure contexts. */
export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");
