import { connection } from "./data/connection.js";
import { followLogout, takeLoginFromAddress } from "./data/login.js";
import { App } from "./ui/app.js";
import { keepFocus } from "./ui/focus.js";
import { html } from "./ui/view.js";
import { render } from "./vendor/preact.mjs";

connection.start(takeLoginFromAddress());
followLogout();
keepFocus();
render(html`<${App} />`, document.getElementById("root"));
