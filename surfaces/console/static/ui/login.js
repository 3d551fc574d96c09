import { connection } from "../data/connection.js";
import { logIn } from "../data/login.js";
import { Field } from "./controls.js";
import { html, submitted, useAction, useState } from "./view.js";

export function Login() {
  const [problem, setProblem] = useState(connection.whyOut);
  const [enter, busy] = useAction(
    async ({ token }) => {
      await logIn(token.trim());
      location.reload(); // so that nothing of an earlier login stays in memory
    },
    (error) => setProblem(error.message),
  );
  return html`<main class="door">
    <form class="stack" onSubmit=${submitted(enter)}>
      <img src="/static/icon.svg" alt="" width="40" height="40" />
      <h1>Log in to Callboard</h1>
      <p class="muted">Run <code>callboard link</code> and open the link that it prints, or give a token.</p>
      <${Field} label="Token" name="token" type="password" required autofocus />
      ${problem && html`<p class="problem" role="alert">${problem}</p>`}
      <button class="button primary" aria-busy=${busy}>Log in</button>
    </form>
  </main>`;
}
