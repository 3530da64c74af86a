// The text, coloured by how each token's chance changed, and the tokens that gained and lost most.

import { h } from "../dom.js";
import { chanceRow, inspectable } from "../lens/card.js";
import { chance, piece, spelt, visible } from "../lens/colours.js";
import { term } from "../terms.js";
import { panel, signed, times } from "./parts.js";

const STEPS = [Math.log(1.5), Math.log(5), Math.log(50)];
const shift = (change) => Math.sign(change) * STEPS.filter((step) => Math.abs(change) >= step).length;

function describe({ results, spans }, index) {
  const { text, logprobs, change, kl, expected, learnt_at: learnt } = spans[index];
  const figures = `Log-probability ${logprobs[0].toFixed(2)} → ${logprobs.at(-1).toFixed(2)} (${signed(change)})${kl.at(-1) === null ? "" : `, KL ${kl.at(-1).toFixed(2)}`}.`;
  return [
    h("p", {}, piece(text), " is now ", h("b", {}, times(change)), "."),
    h("div.rows", {}, results.map(({ label }, at) => chanceRow(h("span", {}, label), logprobs[at]))),
    h("p.aside", {}, "First guess here: ", piece(expected[0]), " before, ", piece(expected.at(-1)), " after."),
    learnt !== null && results.length > 2 && h("p.aside", {}, `Mostly learnt by ${results[learnt].label}.`),
    h("p.aside", {}, figures),
  ];
}

export function colouredText(diff) {
  const text = h("p.scored", {}, h("span.unscored", { title: "This part is given, not predicted." }, visible(diff.opening)));
  diff.spans.forEach((span, index) => text.append(h(span.text.startsWith("\n") ? "span.token.break" : "span.token", { "data-index": index, "data-shift": shift(span.change) }, visible(span.text))));
  inspectable(text, { label: "The scored text", describe: (index) => describe(diff, index) });
  const key = (value, words) => h("span.token", { "data-shift": value }, words);
  const legend = h("p.legend", {}, key(3, "50× more likely"), key(2, "5×"), key(1, "1.5×"), key(0, "much the same"), key(-1, "1.5×"), key(-2, "5×"), key(-3, "50× less likely"));
  return panel("changes", "What changed, token by token", ["How the ", term("chance", "chance"), " of each token moved from Before to After. Tap one for its figures."], text, legend);
}

export function movers({ spans, opening, gained, lost }) {
  const item = (index) => {
    const { text, logprobs, change } = spans[index];
    const before = (index < 8 ? opening : "") + spans.slice(Math.max(0, index - 8), index).map((span) => span.text).join("");
    const context = visible([...before].slice(-14).join("").replaceAll("\n", "↵"));
    return h(
      "li",
      {},
      h("span.where", {}, h("span.context", {}, context), h("code.token", { "data-shift": shift(change) }, spelt(text))),
      h("span.by", {}, h("b", {}, times(change)), h("small", {}, `${chance(logprobs[0])} → ${chance(logprobs.at(-1))}`)),
    );
  };
  const list = (name, title, about, indices, none) => panel(name, title, about, indices.length ? h("ol.movers", {}, indices.map(item)) : h("p.none", {}, none));
  return [
    list("gained", "Gained most", "The tokens that After expects far more than Before did.", gained, "No token became more likely."),
    list("lost", "Lost most", "The tokens that After expects less than Before did.", lost, "No token became less likely."),
  ];
}
