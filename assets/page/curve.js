// The training curve's panel: its controls, the runs on show, and logs that the visitor adds.

import { drawChart, onPick, onThemeChange } from "./chart.js";
import { fill, h, showNotice, whenChanged } from "./dom.js";
import { figure } from "./figure.js";
import { UNREACHABLE } from "./server.js";

const MAX_UPLOAD = 100e6;
const MAX_EXTRAS = 8;

export class Curve {
  constructor(app, element) {
    this.app = app;
    this.element = element;
    this.plot = element.querySelector(".plot");
    this.notice = element.querySelector(".notice");
    this.inputs = Object.fromEntries([...element.querySelectorAll("[name]")].map((input) => [input.name, input]));
    this.extras = []; // {label, run} or {label, upload}
    this.plots = null;
    this.plotly = new Promise((onload, onerror) => document.head.append(h("script", { src: app.server.url("plotly.js"), onload, onerror })));

    for (const name of ["smoothing", "log_x", "log_y", "metric"]) this.inputs[name].oninput = () => this.update();
    this.inputs.overlay.onchange = ({ target }) => this.addExtra({ label: target.selectedOptions[0].text, run: target.value });
    onThemeChange(() => this.draw());
    onPick(this.plot, (model) => this.pick(model));
    this.acceptLogs();
  }

  acceptLogs() {
    const picker = this.element.querySelector("input[type=file]");
    this.element.querySelector(".pick-log").onclick = () => picker.click();
    picker.onchange = () => this.upload([...picker.files]).then(() => (picker.value = ""));
    const hover = (over) => (event) => {
      event.preventDefault();
      this.element.classList.toggle("dropping", over);
    };
    this.element.ondragover = hover(true);
    this.element.ondragleave = hover(false);
    this.element.ondrop = (event) => {
      hover(false)(event);
      this.upload([...event.dataTransfer.files]);
    };
  }

  async upload(files) {
    showNotice(this.notice, null);
    for (const file of files) {
      try {
        if (file.size > MAX_UPLOAD) throw new Error(`${file.name} is too large: the limit is 100 MB.`);
        const { key } = await this.app.server.json(`log?name=${encodeURIComponent(file.name)}`, file);
        this.addExtra({ label: file.name, upload: key });
      } catch (error) {
        showNotice(this.notice, error.message);
      }
    }
  }

  addExtra(extra) {
    if (this.extras.length < MAX_EXTRAS) this.extras.push(extra);
    else showNotice(this.notice, `Up to ${MAX_EXTRAS} curves can be added. Remove one first.`);
    this.update();
  }

  get view() {
    const { smoothing, log_x, log_y, metric } = this.inputs;
    const runs = [...this.app.panes.map((pane) => pane.entry.run), ...this.extras.map((extra) => extra.run)];
    return {
      runs: [...new Set(runs.filter(Boolean))],
      uploads: this.extras.map((extra) => extra.upload).filter(Boolean),
      metric: metric.value || null,
      smoothing: Number(smoothing.value),
      log_x: log_x.checked,
      log_y: log_y.checked,
    };
  }

  // One request at a time: changes made meanwhile are taken together by the next.
  async update() {
    this.stale = true;
    if (this.fetching) return;
    this.fetching = true;
    try {
      while (this.stale) {
        this.stale = false;
        this.plots = (await this.app.server.json("curves", this.view)).plots;
        if (this.notice.textContent === UNREACHABLE) showNotice(this.notice, null);
        this.showControls();
        await this.draw();
      }
    } catch (error) {
      showNotice(this.notice, error.message ?? UNREACHABLE);
    }
    this.fetching = false;
  }

  showControls() {
    const { metric, overlay } = this.inputs;
    const view = this.view;
    const metrics = [...new Set(this.plots.flatMap((plot) => plot.metrics ?? []))];
    whenChanged(metric, metrics, () => {
      fill(metric, h("option", { value: "" }, "Loss"), metrics.map((value) => h("option", { value }, value)));
      metric.value = metrics.includes(view.metric) ? view.metric : "";
      metric.hidden = !metrics.length;
      this.stale ||= Boolean(view.metric && !metric.value);
    });

    const others = this.app.runs.filter((run) => run.has_log && !view.runs.includes(run.id)).map(({ id, label }) => [id, label]);
    whenChanged(overlay, others, () => {
      fill(overlay, h("option", { value: "" }, "Overlay a run…"), others.map(([value, label]) => h("option", { value }, label)));
      overlay.hidden = !others.length;
    });
    overlay.value = "";

    const extras = this.element.querySelector(".extras");
    const remove = (extra) => () => {
      this.extras = this.extras.filter((other) => other !== extra);
      this.update();
    };
    const chip = (extra) => h("button.chip", { onclick: remove(extra), "aria-label": `Remove ${extra.label}` }, `${extra.label} ×`);
    whenChanged(extras, this.extras, () => fill(extras, this.extras.map(chip)));

    const about = this.element.querySelector(".about");
    const runs = this.app.runs.filter((run) => view.runs.includes(run.id) && run.description);
    const lines = [
      ...runs.map((run) => [run.label, run.description]),
      ...this.plots.flatMap((plot) => (plot.error ? [`The log cannot be drawn: ${plot.error}`] : plot.notes).map((note) => [plot.run, note])),
    ];
    whenChanged(about, lines, () => fill(about, lines.map(([label, words]) => h("p", {}, h("b", {}, `${label}: `), words))));
  }

  async draw() {
    if (!this.plots) return;
    const plots = this.plots.filter((plot) => plot.lines?.length);
    showNotice(this.element.querySelector(".empty"), plots.length ? null : "There is no training curve for these checkpoints. Drop a training log here, or have one measured in the Timeline tab.");
    this.plot.hidden = !plots.length;
    if (!plots.length) return;

    await drawChart(this.app, this.plot, (color) => figure(plots, this.app.panes, this.view, color));
  }

  // A click picks the nearest checkpoint, for the pane last touched.
  pick(model) {
    this.app.active.choose(model);
    this.app.say(`Pane ${this.app.active.letter} now has ${this.app.entries.get(model).label}.`);
  }
}
