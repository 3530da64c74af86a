// A research model's own gauges: a small plot for each, with a line for each pane's latest reply.

import { fill, h, setText, whenChanged } from "./dom.js";
import { defineTerms, term } from "./terms.js";

const WIDTH = 300; // of a plot, as in its viewBox
const HEIGHT = 60;
const FEWEST = 32; // tokens across a plot; it doubles as a reply grows, so that the line seldom shifts
const EXCERPT = 24; // characters before the token that is pointed at
const DASHES = { A: "", B: "9 2", C: "2 2", D: "9 2 2 2" };

defineTerms({
  probe: "A number inside the model that its makers chose to show. It is read again each time the model writes a token.",
});

const isNumber = (value) => typeof value === "number" || typeof value === "boolean";

function shown(value) {
  if (value === null || value === undefined) return "not available";
  if (Array.isArray(value)) return value.map(shown).join(", ");
  if (typeof value !== "number") return String(value);
  if (value && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e9)) return value.toExponential(1);
  return value.toLocaleString("en", Number.isInteger(value) ? {} : { maximumSignificantDigits: 3 });
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const stroke = (letter, d) => svg("path", { d, stroke: `var(--pane-${letter})`, "stroke-dasharray": DASHES[letter] });

// A reading holds for the width of its token, and one that is missing leaves a gap.
function steps(values, span, y) {
  const x = (index) => ((WIDTH * index) / span).toFixed(1);
  const step = (value, index) => `${isNumber(values[index - 1]) ? "V" : `M${x(index)} `}${y(value).toFixed(1)}H${x(index + 1)}`;
  return values.map((value, index) => (isNumber(value) ? step(value, index) : "")).join("");
}

function before(tokens, index) {
  const text = tokens.slice(Math.max(0, index - EXCERPT), index).map((token) => token.text).join("");
  return [...text].slice(-EXCERPT).join("");
}

class Plot {
  constructor(name, onPoint) {
    this.name = name;
    this.picture = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img" });
    this.high = h("span");
    this.low = h("span");
    this.values = h("ul.values");
    const point = (event) => {
      const { left, width } = this.picture.getBoundingClientRect();
      onPoint((event.clientX - left) / width);
    };
    this.picture.onpointermove = this.picture.onpointerdown = point;
    const chart = h("div.chart", {}, h("div.scale", { "aria-hidden": "true" }, this.high, this.low), this.picture);
    this.element = h("div.probe", { "data-probe": name }, h("h3", { title: name }, name.replaceAll("_", " ")), chart, this.values);
  }

  draw(lines, span, at) {
    const series = lines
      .filter(({ resting }) => this.name in resting)
      .map(({ letter, tokens, resting }) => ({ letter, values: tokens.map(({ probes }) => probes[this.name]), resting }));
    const numbers = series.flatMap(({ values }) => values.filter(isNumber));
    const [low, high] = [Math.min, Math.max].map((pick) => numbers.reduce((a, b) => pick(a, b), Number(numbers[0])));
    const y = (value) => (high > low ? 4 + ((HEIGHT - 8) * (high - value)) / (high - low) : HEIGHT / 2);
    const cursor = at !== null && svg("rect", { x: (WIDTH * at) / span, width: Math.max(WIDTH / span, 1), height: HEIGHT });
    fill(this.picture, cursor, series.toReversed().map(({ letter, values }) => stroke(letter, steps(values, span, y))));
    const range = numbers.length ? `from ${shown(low)} to ${shown(high)}` : "nothing to plot yet";
    this.picture.setAttribute("aria-label", `${this.name} at each token: ${range}`);
    setText(this.high, numbers.length ? shown(high) : "");
    setText(this.low, high > low ? shown(low) : "");
    this.high.parentNode.classList.toggle("flat", !(high > low));

    const item = ({ letter, values, resting }) => {
      const value = at === null ? shown(resting[this.name]) : at < values.length ? shown(values[at]) : "–";
      const key = svg("svg", { viewBox: "0 0 18 4", "aria-hidden": "true" }, stroke(letter, "M0 2H18"));
      return h("li", { "data-pane": letter, title: value }, key, h("b", { style: `color:var(--pane-${letter})` }, letter), h("span", {}, value));
    };
    fill(this.values, series.map(item));
  }
}

class Panel {
  constructor(app) {
    this.app = app;
    this.heard = new WeakMap(); // by turn: its tokens that carried readings
    this.chosen = new Map(); // by pane: an earlier turn, whose token was clicked
    this.residents = [];
    this.at = null; // the token that is pointed at; null follows the latest
    this.plots = [];
    this.grid = h("div.plots", { onpointerleave: (event) => event.pointerType === "mouse" && this.point(null) });
    this.slider = h("input", { type: "range", min: 0, step: 1, oninput: () => this.point(this.slider.valueAsNumber) });
    this.words = h("p.at");
    this.element = h(
      "section.probes.card",
      { hidden: true, "aria-labelledby": "probes-title" },
      h(
        "div.heading",
        {},
        h("h2", { id: "probes-title" }, "Inside the model, live"),
        h("p", {}, "The model's own ", term("probe", "gauges"), ", read at each token of its reply, from left to right."),
      ),
      this.grid,
      h("div.controls", {}, h("label", {}, "Look at a token", this.slider), this.words),
    );

    app.on("reply", (detail) => this.hear(detail));
    app.on("token", ({ pane, turn, index }) => {
      this.chosen.set(pane, turn);
      this.point(index);
    });
    app.on("pulse", (report) => {
      this.residents = report.resident;
      this.redraw();
    });
  }

  hear({ pane, turn, event }) {
    if (event.type === "started") {
      this.chosen.delete(pane);
      this.at = null;
    }
    if (event.probes) {
      if (!this.heard.has(turn)) this.heard.set(turn, []);
      this.heard.get(turn).push(event);
    }
    this.redraw();
  }

  point(index) {
    this.at = index;
    this.redraw();
  }

  // For each pane with gauges: its reply's tokens, and the readings to show when none is pointed at.
  lines() {
    return this.app.panes.flatMap((pane) => {
      const turn = pane.turns.includes(this.chosen.get(pane)) ? this.chosen.get(pane) : pane.turns.at(-1);
      const tokens = this.heard.get(turn) ?? [];
      const resident = this.residents.find(({ id }) => id === this.app.states[pane.model]?.id);
      const resting = tokens.at(-1)?.probes ?? resident?.probes ?? {};
      return Object.keys(resting).length ? [{ letter: pane.letter, model: pane.model, tokens, resting }] : [];
    });
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      const lines = this.lines();
      const state = lines.map(({ letter, model, tokens, resting }) => [letter, model, tokens.length, resting]);
      whenChanged(this.element, [state, this.at], () => this.draw(lines));
    });
  }

  draw(lines) {
    this.element.hidden = !lines.length;
    const longest = Math.max(0, ...lines.map(({ tokens }) => tokens.length));
    const at = this.at === null || !longest ? null : Math.max(0, Math.min(this.at, longest - 1));
    this.span = FEWEST * 2 ** Math.max(0, Math.ceil(Math.log2(longest / FEWEST)));
    const names = [...new Set(lines.flatMap(({ resting }) => Object.keys(resting)))];
    whenChanged(this.grid, names, () => {
      this.plots = names.map((name) => new Plot(name, (share) => this.point(Math.floor(share * this.span))));
      fill(this.grid, this.plots.map((plot) => plot.element));
    });
    for (const plot of this.plots) plot.draw(lines, this.span, at);

    const index = at ?? longest - 1;
    Object.assign(this.slider, { disabled: !longest, max: Math.max(longest - 1, 1), value: index });
    const place = longest ? `Token ${index + 1} of ${longest}` : "Press Compare to see them move.";
    const around = ({ letter, tokens }) =>
      h(
        "span.excerpt",
        {},
        h("b", { style: `color:var(--pane-${letter})` }, letter),
        h("span", {}, before(tokens, Math.min(index, tokens.length))),
        tokens[index] && h("mark", {}, tokens[index].text.replaceAll("\n", "↵")),
      );
    this.slider.setAttribute("aria-valuetext", place);
    fill(this.words, h("span.place", {}, place), lines.map(around));
  }
}

export function mount(app, panels) {
  panels.prepend(new Panel(app).element);
}
