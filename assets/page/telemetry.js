// The machine's panel: memory by model against the real limit, what is loaded, and speed.

import { fill, h, setText, showNotice, whenChanged } from "./dom.js";
import * as format from "./format.js";

const SECONDS = 180; // the width of the history, as in its viewBox
const HEIGHT = 60;
const APP = ""; // stands where a model's id would, for Stepscope's own process
const BLIND = " "; // and for the models that only blind rounds have used
const STATES = { ready: "idle", busy: "in use" };

export class Telemetry {
  constructor(app, element) {
    this.app = app;
    this.element = element;
    this.history = [];
    this.sizes = new Map();
  }

  get since() {
    return this.history.at(-1)?.time ?? 0;
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  // A model on screen has its pane's colour.
  color(id) {
    if (id === APP) return "var(--faint)";
    if (id === BLIND) return "var(--muted)";
    const pane = this.app.panes.find(({ model }) => model === id || this.app.states[model]?.id === id);
    if (pane) return `var(--pane-${pane.letter})`;
    return `var(--run-${1 + ([...id].reduce((sum, letter) => sum + letter.codePointAt(0), 0) % 7)})`;
  }

  show(report) {
    const since = this.since;
    this.history = [...this.history, ...report.history.filter((sample) => sample.time > since)].slice(-SECONDS);
    const { used_bytes: used, limit_bytes: limit, blind_bytes: blind } = report.ram;
    const models = report.resident.reduce((sum, resident) => sum + resident.rss_bytes, 0);
    const rows = [...report.resident, ...(blind ? [{ id: BLIND, label: "Players in blind tests", rss_bytes: blind }] : []), { id: APP, label: "Stepscope itself", rss_bytes: used - models - blind }];
    setText(this.part(".used"), `${format.bytes(used)} of ${format.bytes(limit)}`);
    const share = (row) => h("span", { style: `width:${(100 * row.rss_bytes) / limit}%;background:${this.color(row.id)}` });
    fill(this.part(".gauge"), rows.toReversed().map(share));
    this.showHistory(limit);
    this.showResidents(rows);

    const speed = report.tokens_per_second || report.last_reply_tokens_per_second;
    const figures = {
      speed: speed ? format.speed(speed) : "–",
      first: report.time_to_first_token === null ? "–" : format.seconds(report.time_to_first_token),
      queue: String(report.queue),
      evictions: String(report.evictions),
    };
    for (const [name, value] of Object.entries(figures)) setText(this.part(`[data-figure=${name}]`), value);
  }

  showHistory(limit) {
    if (!this.history.length) return;
    const samples = this.history.map((sample) => ({ x: SECONDS - (this.since - sample.time), bytes: { [APP]: sample.app, ...sample.models, ...(sample.blind && { [BLIND]: sample.blind }) } }));
    const peak = Math.max(...samples.map(({ bytes }) => Object.values(bytes).reduce((a, b) => a + b)));
    const top = Math.min(limit, 0.25e9 * 2 ** Math.max(0, Math.ceil(Math.log2((peak * 1.1) / 0.25e9))));
    let floor = samples.map(() => 0);
    const points = (levels) => levels.map((level, index) => `${samples[index].x.toFixed(1)},${(HEIGHT * (1 - level / top)).toFixed(1)}`);
    const areas = [...new Set(samples.flatMap(({ bytes }) => Object.keys(bytes)))].map((id) => {
      const ceiling = floor.map((level, index) => level + (samples[index].bytes[id] ?? 0));
      const area = document.createElementNS("http://www.w3.org/2000/svg", "polygon");
      area.setAttribute("points", [...points(ceiling), ...points(floor).reverse()].join(" "));
      area.style.fill = this.color(id);
      floor = ceiling;
      return area;
    });
    fill(this.part(".history svg"), areas);
    setText(this.part(".history .top"), format.bytes(top) + (top === limit ? " (the limit)" : ""));
  }

  showResidents(rows) {
    const list = this.part(".residents");
    whenChanged(list, rows.map((row) => [row.id, row.label]), () => {
      const item = ({ id, label }) =>
        h(
          "li",
          { "data-model": id },
          h("span.swatch"),
          h("span.label", { title: label }, label),
          h("span.state"),
          h("span.size"),
          id === APP || id === BLIND ? h("span") : h("button.link", { "aria-label": `Unload ${label}`, onclick: () => this.unload(id) }, "Unload"),
        );
      fill(list, rows.map(item));
    });
    rows.forEach((row, index) => {
      const [swatch, , state, size, button] = list.children[index].children;
      swatch.style.background = this.color(row.id);
      setText(state, STATES[row.state] ?? row.state ?? "");
      setText(size, row.rss_bytes ? format.bytes(row.rss_bytes) : "");
      button.disabled = row.state !== "ready";
    });
  }

  async unload(model) {
    const refusal = await this.app.server.json("unload", { model }).then(() => null, (error) => error.message);
    showNotice(this.part(".notice"), refusal);
    this.app.pulse();
  }
}
