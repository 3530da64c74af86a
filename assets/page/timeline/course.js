// The run's curve with a numbered pin for each card, and the slider that scrubs through them.

import { drawChart, onPick, onThemeChange } from "../chart.js";
import { fill, h, showNotice } from "../dom.js";
import { figure } from "../figure.js";
import { term } from "../terms.js";

// Checkpoints that crowd the start are easier to tell apart on a logarithmic axis.
function crowded(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const median = (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
  return sorted.length > 3 && median < sorted.at(-1) / 4;
}

// The scores on the fixed text, in the shape of the server's plots.
function measuredPlots(run, moments) {
  const stages = [...Map.groupBy(moments, ({ entry }) => entry.stage).values()];
  const rising = (steps) => steps.every((step, index) => step !== null && (!index || step > steps[index - 1]));
  const byStep = stages.every((stage) => rising(stage.map(({ entry }) => entry.step)));
  const plot = (stage, position) => {
    const markers = stage
      .filter((moment) => moment.measured?.bits_per_byte)
      .map(({ entry, number, measured }) => ({ id: entry.id, label: entry.label, x: byStep ? entry.step : number, y: measured.bits_per_byte }));
    const raw = { x: markers.map(({ x }) => x), y: markers.map(({ y }) => y) };
    const lines = [{ name: "Measured on one fixed text", role: "other", run: null, raw, gaps: [] }];
    return { run: run.label, stage: run.stages[stage[0].entry.stage], position, axis: byStep ? "step" : "Checkpoints, in order", lines, markers };
  };
  return (byStep ? stages : [moments]).map(plot).filter(({ markers }) => markers.length);
}

export class Course {
  constructor(app, choose) {
    this.app = app;
    this.moments = [];
    this.logged = [];
    this.about = h("p.aside");
    this.plot = h("div.plot", { role: "img", "aria-label": "The training curve, with a pin for each card" });
    this.empty = h("p.empty", { hidden: true });
    this.notice = h("p.notice", { role: "alert", hidden: true });
    this.slider = h("input", { type: "range", min: 0, oninput: () => choose(this.moments[this.slider.value]) });
    this.element = h("div.course.card", {}, this.about, this.plot, this.empty, this.notice, h("label.scrub", {}, "Slide through training", this.slider));
    onPick(this.plot, (id) => choose(this.moments.find(({ entry }) => entry.id === id)));
    onThemeChange(() => this.draw());
  }

  // Resolves once `logged` holds this run's logs.
  async show(run, moments) {
    if (run.id !== this.run?.id) this.logged = null;
    Object.assign(this, { run, moments });
    this.slider.max = moments.length - 1;
    const stages = Map.groupBy(moments, ({ entry }) => entry.stage).values();
    this.stretched = [...stages].some((stage) => crowded(stage.map(({ entry }) => entry.step).filter((step) => step !== null)));
    const answer = await this.app.server.json("curves", { runs: [run.id], smoothing: 0.6, log_x: this.stretched }).catch((error) => ({ plots: [{ error: error.message }] }));
    if (this.moments !== moments) return;
    const failed = answer.plots.find((plot) => plot.error);
    showNotice(this.notice, failed && `The log cannot be drawn: ${failed.error}`);
    this.logged = answer.plots.filter((plot) => plot.lines?.length);
    this.draw();
  }

  choose(moment) {
    this.chosen = moment;
    this.slider.value = moment.number - 1;
    this.slider.setAttribute("aria-valuetext", moment.entry.label);
    this.draw();
  }

  // At most once a frame, however fast the slider moves.
  draw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      if (this.logged) this.drawNow();
    });
  }

  drawNow() {
    const logged = this.logged.length > 0;
    const onShow = (marker) => this.moments.some(({ entry }) => entry.id === marker.id);
    const plots = logged ? this.logged.map((plot) => ({ ...plot, markers: plot.markers.filter(onShow) })) : measuredPlots(this.run, this.moments);
    const stretched = this.stretched && plots.every((plot) => logged || plot.axis === "step") && plots.every((plot) => plot.lines[0].raw.x.at(-1) > 0);
    const words = logged
      ? [term("loss", "Loss"), " is how wrong its guesses were: lower is better."]
      : [h("b", {}, "Measured, not logged: "), "how surprised each checkpoint is by one fixed text, in ", term("bits", "bits per byte"), ". Lower is better."];
    const key = `${logged} ${stretched}`;
    if (this.described !== key) fill(this.about, words, " Click the curve to jump to a moment.", stretched && " Its start is stretched (a log scale).");
    this.described = key;
    const failure = this.moments.find((moment) => moment.measured?.error)?.measured.error;
    const absent = failure ? `No curve could be measured. ${failure}` : "This run has no training log. With “Measure a curve” ticked, one is drawn here as the timeline runs.";
    showNotice(this.empty, plots.length ? null : absent);
    this.plot.hidden = !plots.length;
    const pins = this.moments.map((moment) => ({ model: moment.entry.id, letter: moment.number, color: "--pane-A", quiet: moment !== this.chosen }));
    const view = { log_x: stretched, metric: logged ? null : "Bits per byte (measured)" };
    if (plots.length) drawChart(this.app, this.plot, (color) => figure(plots, pins, view, color)).catch(() => {});
  }
}
