import { html, submitted, useFocus } from "./view.js";

/** A question with choices, which also takes an answer in the person's own words. */
export function Question({ question, options, onAnswer, takesFocus }) {
  return html`<div
    ref=${useFocus(Boolean(takesFocus))}
    class="question"
    role="group"
    aria-label=${question}
    tabindex="-1"
  >
    <p class="plain" dir="auto">${question}</p>
    ${onAnswer &&
    html`${options.length > 0 &&
      html`<div class="row wrap">
        ${options.map((it) => html`<button type="button" class="button" onClick=${() => onAnswer(it)}>${it}</button>`)}
      </div>`}
      <form class="row" onSubmit=${submitted(({ answer }) => onAnswer(answer))}>
        <input
          class="grow"
          name="answer"
          required
          dir="auto"
          maxlength="10000"
          autocomplete="off"
          aria-label="Your own answer"
          placeholder="Your own answer"
        />
        <button class="button">Answer</button>
      </form>`}
  </div>`;
}
