// The Experts tab: the same model reads different texts, or two checkpoints read the same one.

import { onThemeChange } from "../chart.js";
import { fillChooser } from "../checkpoint.js";
import { DownloadNote, GoButton, requireText } from "../controls.js";
import { fill, h, setText, showNotice } from "../dom.js";
import { ProgressBar } from "../progress.js";
import { term } from "../terms.js";
import { approve } from "./plan.js";
import { results } from "./results.js";
import { PROMPTS, TOPICS } from "./topics.js";
import "./words.js";

const MAX_CHARACTERS = 4000;
const MODES = {
  topics: { label: "Code, maths and prose", texts: TOPICS },
  prompts: { label: "Two prompts", texts: { "Prompt 1": PROMPTS[0], "Prompt 2": PROMPTS[1] } },
  checkpoints: { label: "Two checkpoints", texts: { "The text that both read": TOPICS.Prose } },
};
const INVITATION = "Press Compare routing, and each text comes back as a map of the experts that it used.";

class Experts {
  constructor(app, element) {
    this.app = app;
    this.mode = "topics";
    this.counts = {}; // by checkpoint: its experts per layer, where that is known
    this.grids = [];
    const box = ([name, value]) => [name, h("textarea", { value, rows: 5, maxLength: MAX_CHARACTERS, spellcheck: false })];
    this.boxes = Object.fromEntries(Object.entries(MODES).map(([mode, { texts }]) => [mode, Object.entries(texts).map(box)]));
    this.choosers = [0, 1].map(() => h("select", { onchange: () => this.refresh() }));
    this.labels = this.choosers.map((select, index) => h("label", {}, index ? "and" : "Model", select));
    const radio = ([mode, { label }]) => h("label.check", {}, h("input", { type: "radio", name: "experts-mode", checked: mode === this.mode, onchange: () => this.setMode(mode) }), label);
    this.texts = h("div.texts");
    this.fields = h("div.fields", {}, h("div.row", {}, h("fieldset.modes", { "aria-label": "What to compare" }, Object.entries(MODES).map(radio)), this.labels), this.texts);
    this.go = new GoButton("Compare routing", () => this.start());
    this.download = new DownloadNote(app);
    this.about = h("span.about");
    this.plan = h("div");
    this.notice = h("p.notice", { role: "alert", hidden: true });
    this.doing = h("p", {}, INVITATION);
    this.progress = new ProgressBar();
    this.waiting = h("div.waiting.card", {}, this.doing, this.progress.element);
    this.results = h("div.results", {}, this.waiting);
    const intro = h("p.intro", {}, h("strong", {}, "See it choose."), " Some models send each token to a few of their ", term("experts", "experts"), ". Does code go to other experts than a story does?");
    element.classList.add("experts");
    fill(element, intro, h("div.form.card", {}, this.fields, h("div.row", {}, this.go.element, this.about, this.download.element), this.plan), this.notice, this.results);
    onThemeChange(() => this.grids.forEach((grid) => grid.draw()));
    app.on("catalog", () => this.refresh());
    this.setMode(this.mode);
    this.chooseModels();
  }

  async chooseModels() {
    const before = this.choosers.map((select) => select.value);
    this.counts = await this.app.server.json("experts/counts").catch(() => ({}));
    const entries = [...this.app.panes.map((pane) => pane.entry), ...this.app.entries.values()];
    const likely = ({ id, label, note, on_demand }) => !(id in this.counts) && (on_demand || /moe|expert/i.test(`${id} ${label} ${note}`));
    const ids = [...new Set([...entries.filter(({ id }) => this.counts[id]), ...entries.filter(likely)].map(({ id }) => id))];
    this.choosers.forEach((select, index) => {
      if (ids.length && select.value === before[index] && !this.go.stream) select.value = ids[index] ?? ids[0];
    });
    this.refresh();
  }

  setMode(mode) {
    this.mode = mode;
    fill(this.texts, this.boxes[mode].map(([name, box]) => h("label", {}, name, box)));
    this.labels[1].hidden = mode !== "checkpoints";
    this.refresh();
  }

  get entries() {
    const chosen = this.choosers.slice(0, this.mode === "checkpoints" ? 2 : 1);
    return chosen.map((select) => this.app.entries.get(select.value));
  }

  refresh() {
    const { app } = this;
    for (const select of this.choosers) fillChooser(select, app.runs, app.states, app.entries.has(select.value) ? select.value : app.panes[0].model);
    const dense = this.entries.find(({ id }) => this.counts[id] === 0);
    setText(this.about, dense ? `${dense.label} is a dense model: it has no experts.` : "");
    this.download.element.hidden = Boolean(dense) || this.entries.some((entry) => entry.on_demand);
    this.download.show([...new Set(this.entries)]);
  }

  async start() {
    const { app, entries } = this;
    const boxes = this.boxes[this.mode];
    if (!boxes.every(([, box]) => requireText(box, "Type a text for the model to read."))) return;
    showNotice(this.notice, null);
    if (entries.some(({ id }) => this.counts[id] === 0)) return showNotice(this.notice, `${this.about.textContent} Choose a mixture of experts.`);
    for (const entry of entries) if (!(await approve(app, entry, this.plan))) return;

    const named = (entry, index) => (entries[0].label === entries.at(-1).label ? `${entry.label} (${index + 1})` : entry.label);
    const readings = entries.flatMap((entry, index) => boxes.map(([name, box]) => ({ model: entry.id, text: box.value, name: entries.length > 1 ? named(entry, index) : name })));
    let [problem, stopped] = [null, false];
    const stop = () => readings.forEach((_, lane) => stream.stop(lane));
    const listener = (reading) => (event) => {
      if (event.type === "progress") this.progress.show(event, stop);
      if (event.type === "ready") {
        this.progress.hide();
        reading.shape = this.shapeOf(reading.model); // asked now, since the other model may take its place
      }
      if (event.type === "scored") Object.assign(reading, { routes: event.experts, pieces: event.pieces, ids: event.token_ids });
      stopped ||= event.finish_reason === "cancelled";
      if (!reading.routes) problem ??= event.message;
    };
    setText(this.doing, "Reading…");
    fill(this.results, this.waiting);
    const stream = app.server.stream("experts/route", { texts: readings.map(({ model, text }) => ({ model, text })) }, readings.map(listener));
    await this.go.follow({ finished: stream.finished, stop }, [this.fields]);
    this.progress.hide();
    setText(this.doing, INVITATION);
    if (!stopped) showNotice(this.notice, problem ?? (await this.present(readings)));
  }

  async shapeOf(model) {
    const report = await this.app.server.json(`pulse?since=${Date.now()}`).catch(() => null);
    const found = report?.resident.find(({ id }) => id === report.states[model]?.id)?.experts;
    if (found) this.counts[model] = found.experts ?? 0;
    return found;
  }

  // Returns what is wrong, if these cannot be compared.
  async present(readings) {
    const shapes = await Promise.all(readings.map(({ shape }) => shape));
    const label = ({ model }) => this.app.entries.get(model)?.label;
    const silent = readings.findIndex(({ routes }) => !routes.length);
    if (silent >= 0) return shapes[silent]?.has_experts ? `The routes of ${label(readings[silent])} are not available.` : `${label(readings[silent])} is a dense model: it has no experts.`;
    const highest = ({ routes }) => routes.flat(2).reduce((a, b) => Math.max(a, b)) + 1;
    const sizes = readings.map((reading, index) => [reading.routes[0].length, shapes[index]?.experts ?? Math.max(...readings.map(highest))]);
    if (new Set(sizes.map(String)).size > 1) {
      const described = sizes.map(([layers, width], index) => `${label(readings[index])} has ${layers} layers of ${width} experts`);
      return `${described.join(", and ")}. Choose two checkpoints of one shape.`;
    }
    const numbers = shapes.find((shape) => shape?.expert_layers?.length)?.expert_layers;
    const shown = results(readings, { layers: numbers ?? [...readings[0].routes[0].keys()], width: sizes[0][1] });
    this.grids = shown.grids;
    fill(this.results, shown.elements);
    this.app.say("The routing is compared below.");
    return null;
  }
}

export function mount(app, element) {
  return new Experts(app, element);
}
