// What has been said in any session that matches a query.

import { linkTo, route } from "../data/route.js";
import { titleOf } from "./format.js";
import { html, useEffect, useRequest, useState } from "./view.js";

const LIMIT = 50;

function marked(text, query) {
  const words = query.match(/[\p{L}\p{N}_]+/gu);
  if (!words) return text;
  return text
    .split(new RegExp(`(${words.join("|")})`, "iu"))
    .map((part, index) => (index % 2 ? html`<mark>${part}</mark>` : part));
}

/** The last word may still be being typed. */
const asTyped = (query) => (/[\p{L}\p{N}]$/u.test(query) ? `${query}*` : query);

export function Hits({ query }) {
  const [asked, setAsked] = useState("");
  useEffect(() => {
    const timer = setTimeout(() => setAsked(query), 150);
    return () => clearTimeout(timer);
  }, [query]);
  const { result, error } = useRequest(asked && "session/search", { query: asTyped(asked), limit: LIMIT });
  const note = error?.message ?? (!result ? "Searching" : !result.hits.length ? "Nothing has all of these words." : "");
  // The same address again fires no event, though the transcript may have been scrolled since.
  const again = (link) => location.hash === link && route.set();
  return html`<section aria-label="In transcripts">
    <h2>In transcripts</h2>
    ${note && html`<p class="note" role="status">${note}</p>`}
    ${result?.hits.map((hit) => {
      const link = linkTo(hit.session, hit.seq);
      return html`<a class="hit" href=${link} onClick=${() => again(link)}>
        <span class="clip">${titleOf(hit)}</span><span class="snippet">${marked(hit.snippet, asked)}</span>
      </a>`;
    })}
    ${result?.hits.length === LIMIT &&
    html`<p class="note">These are the first ${LIMIT}. Add a word to narrow them.</p>`}
  </section>`;
}
