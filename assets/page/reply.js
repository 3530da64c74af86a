// A reply's tokens. They come as lines of JSON that only grow, so only the new ones are added.

/** @type {WeakMap<HTMLElement, {id: string | undefined, read: number, tokens: HTMLElement[]}>} */
const written = new WeakMap();

/**
 * A line is [text, its level under the lens, whether a document ends there]; or [text] alone, for more of the last.
 * @param {HTMLElement} element
 * @param {string} lines
 */
export function writeTokens(element, lines) {
  let state = written.get(element);
  if (!state || state.id !== element.dataset.reply) {
    written.set(element, (state = { id: element.dataset.reply, read: 0, tokens: [] }));
    element.replaceChildren();
  }
  const { tokens } = state;
  for (const line of lines.slice(state.read).split("\n").filter(Boolean)) {
    const [text, sure, endsDocument] = JSON.parse(line);
    if (sure === undefined) {
      tokens.at(-1)?.append(text);
      continue;
    }
    const token = span(text.startsWith("\n") ? "token break" : "token", text);
    token.dataset.index = String(tokens.length);
    if (sure !== null) token.dataset.sure = sure;
    tokens.push(token);
    element.append(token);
    if (endsDocument) element.append(Object.assign(span("marker", "end of text"), { title: "The model ended one document here, and began another." }));
  }
  state.read = Math.max(state.read, lines.length);
  mark(element, tokens, "forced");
  mark(element, tokens, "parting");
}

/**
 * Give the class `name` to just those tokens whose numbers the element's attribute `data-<name>` lists.
 * @param {HTMLElement} element
 * @param {HTMLElement[]} tokens
 * @param {string} name
 */
function mark(element, tokens, name) {
  const numbers = (element.dataset[name] ?? "").split(" ").filter(Boolean);
  const wanted = new Set(numbers.map((number) => tokens[Number(number)]));
  for (const token of element.querySelectorAll(`.${name}`)) {
    if (!wanted.has(/** @type {HTMLElement} */ (token))) token.classList.remove(name);
  }
  for (const token of wanted) token?.classList.toggle(name, true);
}

/**
 * @param {string} className
 * @param {string} textContent
 */
const span = (className, textContent) => Object.assign(document.createElement("span"), { className, textContent });
