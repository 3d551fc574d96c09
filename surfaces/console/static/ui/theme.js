import { kept } from "../data/store.js";
import { html } from "./view.js";

function choose(theme) {
  document.documentElement.dataset.theme = theme;
  kept.set("theme", theme);
}

choose(kept.get("theme", "system"));

export const ThemeChoice = () =>
  html`<select aria-label="Theme" value=${kept.get("theme")} onChange=${(event) => choose(event.target.value)}>
    <option value="system">As the system</option>
    <option value="light">Light</option>
    <option value="dark">Dark</option>
  </select>`;
