import { connection } from "./data/connection.js";
import { takeLoginFromAddress } from "./data/login.js";
import { App } from "./ui/app.js";
import { html } from "./ui/view.js";
import { render } from "./vendor/preact.mjs";

connection.start(takeLoginFromAddress());
render(html`<${App} />`, document.getElementById("root"));
