// One measure's card: its score at each checkpoint, and whether it changed between two of them.

import { drawChart } from "../chart.js";
import { fill, h, setText } from "../dom.js";
import * as format from "../format.js";
import { amount, range, verdict } from "./figures.js";

const NEEDS = { correct: "No question here asks for a written answer.", choice_accuracy: "No question here offers choices.", exact_match: "No question here asks for a written answer.", repetition: "No question here asks it to write." };

// Plotly reads a little HTML in its labels.
const text = (value) => value.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const stageOf = (entry) => `${entry.run} ${entry.stage}`;

// Steps can be spaced by their numbers only while they are counted along one line.
export const canScale = (entries) => entries.length > 2 && entries.every((entry) => entry.step !== null && stageOf(entry) === stageOf(entries[0]));

function figure(metric, points, { toScale, ends }, color) {
  const scale = metric.unit === "%" ? 100 : 1;
  const entries = points.map(({ entry }) => entry);
  const bySteps = entries.every((entry) => entry.step !== null && entry.run === entries[0].run);
  const x = (point) => (toScale ? point.entry.step : points.indexOf(point));
  const scored = points.filter((point) => point.score);
  const data = [...Map.groupBy(scored, ({ entry }) => stageOf(entry)).values()].flatMap((stage) => {
    const edge = (side) => stage.map(({ score }) => (score[side] ?? score.value) * scale);
    const xs = stage.map(x);
    const band = { x: [...xs, ...xs.toReversed()], y: [...edge("high"), ...edge("low").toReversed()], mode: "lines", fill: "toself", fillcolor: color("--pane-A"), line: { color: color("--pane-A"), width: stage.length > 1 ? 0 : 8 }, opacity: 0.16, hoverinfo: "skip" };
    const line = {
      x: xs,
      y: edge("value"),
      mode: "lines+markers",
      cliponaxis: false,
      line: { color: color("--pane-A"), width: 2 },
      marker: { size: stage.map(({ entry }) => (ends.includes(entry.id) ? 11 : 7)), color: stage.map(({ entry }) => color(ends.includes(entry.id) ? "--pane-A" : "--card")), opacity: 1, line: { color: color("--pane-A"), width: 2 } },
      hovertext: stage.map(({ entry, score }) => `${text(entry.label)}<br>${amount(metric, score.value)} (${range(metric, score)})`),
      hoverinfo: "text",
    };
    return [band, line];
  });
  const short = (step) => (step < 1000 ? String(step) : step.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 }));
  const ticks = toScale ? {} : { tickvals: points.map(x), ticktext: entries.map((entry, at) => (bySteps ? short(entry.step) : String(at + 1))), range: [-0.4, points.length - 0.6], showgrid: false };
  const axis = { gridcolor: color("--grid"), zeroline: false, fixedrange: true, automargin: true };
  const borders = points.filter((point, at) => at && stageOf(point.entry) !== stageOf(entries[at - 1])).map((point) => x(point) - 0.5);
  const layout = {
    margin: { l: 38, r: 10, t: 10, b: 38 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    hovermode: "closest",
    font: { family: color("--font"), size: 11, color: color("--muted") },
    hoverlabel: { bgcolor: color("--ink"), bordercolor: color("--ink"), font: { color: color("--card") } },
    xaxis: { ...axis, ...ticks, title: { text: bySteps ? `Step of training${borders.length ? ", stage by stage" : ""}` : "Checkpoint, as numbered in the table", standoff: 6, font: { size: 11 } } },
    yaxis: { ...axis, ...(metric.unit === "%" ? { range: [-4, 104], dtick: 25, ticksuffix: "%" } : { rangemode: scored.length ? "normal" : "tozero", nticks: 6 }) },
    shapes: borders.map((at) => ({ type: "line", x0: at, x1: at, yref: "paper", y0: 0, y1: 1, line: { color: color("--faint"), width: 1, dash: "dot" } })),
  };
  return { data, layout, config: { displayModeBar: false, responsive: true } };
}

export class MeasureCard {
  constructor(app, metric) {
    Object.assign(this, { app, metric });
    this.headline = h("div.headline");
    this.plot = h("div.plot", { role: "img" });
    this.empty = h("p.empty");
    this.element = h(
      "section.measure.card",
      { "data-metric": metric.name, "aria-label": metric.label },
      h("div.title", {}, h("h2", {}, metric.label), h("span.aside", {}, `${metric.better} is better`)),
      h("p.about", {}, metric.about),
      this.headline,
      this.plot,
      this.empty,
    );
  }

  // Each point is {entry, score}, with no score until it is measured. `ends` are the two ids being compared.
  show(points, { change, ends, toScale, waiting }) {
    const { metric } = this;
    const scored = points.filter((point) => point.score);
    const figures = ends.map((id) => scored.find(({ entry }) => entry.id === id)).filter(Boolean);
    const [first, last] = (figures.length ? figures : scored.slice(-1)).map(({ score }) => amount(metric, score.value));
    const arrow = [h("span.arrow", { role: "img", "aria-label": "then" }, "→"), last];
    fill(this.headline, first && h("span.figure", {}, last ? [h("span.was", {}, first), ...arrow] : first), change && verdict(change));
    this.plot.hidden = !scored.length;
    this.empty.hidden = scored.length > 0;
    setText(this.empty, waiting ?? NEEDS[metric.name] ?? "These checkpoints cannot report it.");
    if (!scored.length) return;
    const said = scored.map(({ entry, score }) => `${entry.label}: ${amount(metric, score.value)}`);
    this.plot.setAttribute("aria-label", `${metric.label}, over ${format.whole(scored[0].score.items)} questions. ${said.join(". ")}.`);
    drawChart(this.app, this.plot, (color) => figure(metric, points, { toScale, ends }, color));
  }
}
