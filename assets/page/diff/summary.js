// The verdict in a sentence, each checkpoint's figures, and an answer's chance over training.

import { drawChart } from "../chart.js";
import { h } from "../dom.js";
import { plotText } from "../figure.js";
import * as format from "../format.js";
import { chance } from "../lens/colours.js";
import { term } from "../terms.js";
import { checkRemark } from "../turn.js";
import { bar, panel, scroller } from "./parts.js";

const SAME = 0.005; // bits per byte: the table would show no difference

function verdict({ results }, answering) {
  const [first, last] = [results[0], results.at(-1)];
  const name = (result) => h("b", {}, result.label);
  if (results.length < 2) return ["Only ", name(first), " could be measured."];
  if (answering) return [name(last), " gives this answer a chance of ", h("b", {}, chance(last.logprob)), ". ", name(first), " gives it ", h("b", {}, chance(first.logprob)), "."];
  if (first.bits_per_byte === null) return "These checkpoints read this text too differently to be compared. Try a longer one.";
  const change = last.bits_per_byte - first.bits_per_byte;
  if (Math.abs(change) < SAME) return [name(last), " is as surprised by this text as ", name(first), "."];
  const figures = `: ${last.bits_per_byte.toFixed(2)} bits per byte against ${first.bits_per_byte.toFixed(2)}.`;
  return [name(last), ` is ${change < 0 ? "less" : "more"} surprised by this text than `, name(first), figures];
}

export function summary(diff, answering) {
  const most = Math.max(...diff.results.map((result) => result.bits_per_byte ?? 0));
  const engine = ({ runtime, precision }) => `${runtime} · ${precision}`;
  const engines = new Set(diff.results.map(engine));
  const cell = (value, show, absent = "not available") => (value === null ? h("td.absent", {}, absent) : h("td", {}, show(value)));
  const row = (result, index) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, result.label, engines.size > 1 && h("small", {}, engine(result))),
      answering && cell(result.logprob, chance),
      cell(result.bits_per_byte, (bits) => h("span.measure", {}, bits.toFixed(2), bar(bits / most))),
      cell(result.perplexity, (value) => (value < 1000 ? value.toPrecision(3) : value < 1e15 ? format.count(value) : value.toExponential(1))),
      cell(result.mean_kl, (kl) => (kl && kl < 0.001 ? kl.toExponential(1) : kl.toFixed(3)), index ? undefined : "the reference"),
      cell(result.top_agreement, (share) => `${Math.round(100 * share)}%`, index ? undefined : "the reference"),
    );
  const columns = ["Checkpoint", answering && "Answer’s chance", term("bits", "Bits per byte"), term("perplexity", "Perplexity"), term("kl", "KL from Before"), term("agreement", "Same first guess")];
  const head = h("tr", {}, columns.filter(Boolean).map((column) => h("th", { scope: "col" }, column)));
  const forAll = (note) => diff.results.every(({ notes }) => notes.includes(note));
  const notes = new Set([...diff.notes, ...diff.results.flatMap(({ label, notes }) => notes.filter((note) => !note.startsWith("Still being checked")).map((note) => (forAll(note) ? note : `${label}: ${note}`)))]);
  return h(
    "section.card.summary",
    {},
    h("p.verdict", {}, verdict(diff, answering)),
    scroller("Figures for each checkpoint", h("table", {}, h("thead", {}, head), h("tbody", {}, diff.results.map(row)))),
    diff.failed.map(({ label, error }) => h("p.notice", { role: "alert" }, `${label} is left out. ${error}`)),
    engines.size === 1 && h("p.aside", {}, "All ran on ", term("engine", [...engines][0]), "."),
    diff.results.map((result) => checkRemark(result, `${result.label}: `)),
    [...notes].map((note) => h("p.remark", {}, note)),
  );
}

// Its `draw` is for when it is on the page, and again when the theme changes.
export function answerPlot(app, { results }) {
  const plot = h("div.plot", { role: "img", "aria-label": "The answer’s chance at each checkpoint. The table above has the same figures." });
  const y = results.map(({ logprob }) => logprob / Math.LN10);
  const lowest = Math.min(-1, Math.floor(Math.min(...y)));
  const gap = Math.ceil(-lowest / 5);
  const tickvals = Array.from({ length: Math.ceil(-lowest / gap) + 1 }, (_, n) => -n * gap);
  const x = results.map((_, index) => index);
  const figure = (color) => ({
    data: [
      {
        x,
        y,
        mode: "lines+markers",
        line: { color: color("--pane-A"), width: 2.5 },
        marker: { size: 9 },
        hovertext: results.map(({ label, logprob }) => `${plotText(label)}: ${chance(logprob)}`),
        hoverinfo: "text",
      },
    ],
    layout: {
      margin: { l: 10, r: 14, t: 8, b: 10 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { family: color("--font"), size: 11, color: color("--muted") },
      dragmode: false,
      xaxis: { tickvals: x, ticktext: results.map(({ label }) => plotText(label)), tickangle: -30, automargin: true, showgrid: false, zeroline: false },
      yaxis: { tickvals, ticktext: tickvals.map((power) => (power ? chance(power * Math.LN10 + 1e-9) : "certain")), range: [tickvals.at(-1) - 0.1 * gap, 0.25 * gap], automargin: true, gridcolor: color("--grid"), zeroline: false },
    },
    config: { displayModeBar: false, responsive: true },
  });
  const element = panel("answer", "The answer’s chance, over training", "How likely each checkpoint is to write exactly this answer. Higher is likelier.", plot);
  return { element, draw: () => drawChart(app, plot, figure).catch(() => {}) };
}
