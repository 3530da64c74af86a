// The heat map of when each token was learnt: a row for each checkpoint, a column for each token.

import { fill, h, setText } from "../dom.js";
import { chance, spelt } from "../lens/colours.js";
import { panel, scroller } from "./parts.js";

const PAGE = 100; // tokens at a time
const FLOOR = Math.log(0.001); // any smaller chance has no colour

export function heatMap({ results, spans }) {
  const table = h("table");
  const frame = scroller("Each token’s chance at each checkpoint", table);
  const where = h("span.aside", { role: "status" });
  let start = 0;
  const turn = (by, label) => h("button.link", { onclick: () => show((start + by + pages * PAGE) % (pages * PAGE)) }, label);
  const pages = Math.ceil(spans.length / PAGE);

  function cell(span, row) {
    const logprob = span.logprobs[row];
    const heat = Math.max(0, 1 - logprob / FLOOR) ** 1.6;
    const learnt = span.learnt_at === row;
    const percent = 100 * Math.exp(logprob);
    const element = h("td", { style: `--heat:${Math.round(100 * heat)}%`, title: `${chance(logprob)}${learnt ? ": learnt by here" : ""}` }, percent < 1 ? "<1" : Math.min(99, Math.round(percent)));
    element.classList.toggle("learnt", learnt);
    return element;
  }

  function show(from) {
    start = from;
    const shown = spans.slice(start, start + PAGE);
    const head = h("tr", {}, h("th", { scope: "col" }, "Chance, in %"), shown.map(({ text }) => h("th", { scope: "col" }, spelt(text))));
    const rows = results.map(({ label }, row) => h("tr", {}, h("th", { scope: "row" }, label), shown.map((span) => cell(span, row))));
    fill(table, h("thead", {}, head), h("tbody", {}, rows));
    setText(where, `Tokens ${start + 1} to ${start + shown.length} of ${spans.length}`);
    frame.scrollLeft = 0;
  }

  show(0);
  const about = "Read down a column to follow one token through training: the stronger the colour, the likelier. A box marks where it was mostly learnt.";
  return panel("heat", "When each token was learnt", about, frame, pages > 1 && h("div.pager", {}, turn(-PAGE, "← Earlier"), where, turn(PAGE, "Later →")));
}
