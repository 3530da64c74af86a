// The Timeline tab: one prompt through a whole run.

import { approveAll, checkbox, checkpointChips, DownloadNote, examplesFor, fold, GoButton, requireText, reveal, submitOnEnter } from "../controls.js";
import { fill, h, setText, showNotice, whenChanged } from "../dom.js";
import { lensLegend, lensSwitch } from "../lens/switch.js";
import { ALTERNATIVES } from "../lens/words.js";
import { SettingsForm } from "../settings.js";
import { reportCard, shareButton } from "../share/dialog.js";
import { linked, linkedModels, makeLink } from "../share/link.js";
import { defineTerms, term } from "../terms.js";
import { Course } from "./course.js";
import { Moment } from "./moment.js";

const EXAMPLE_SEED = 1; // the same for every visitor, so that an example is computed once
const SAMPLES = 5;

defineTerms({
  cached: "These very weights were given the same words, settings and seed before, so the reply was kept and is shown at once.",
  samples: "A model rolls dice for each token, so one reply may be luck. What all five have in common is what it has learnt.",
  measure: "This run came with no training log. Each checkpoint can read one fixed text instead, and its surprise is drawn as a curve.",
});

class Timeline {
  constructor(app, element) {
    Object.assign(this, { app, moments: [], models: new Set(), choices: 0, asked: null });
    this.box = h("textarea", { rows: 2, "aria-label": "Your words", placeholder: "Type a few words, or pick an example" });
    submitOnEnter(this.box, () => this.start());
    this.go = new GoButton("Run the timeline", () => this.start());
    this.examples = h("div.examples", { role: "group", "aria-label": "Examples" });
    this.runs = h("select", { "aria-label": "Training run", onchange: () => this.useRun(this.runs.value) });
    this.count = h("span");
    this.download = new DownloadNote(app);
    this.chips = h("div.chooser");
    this.five = checkbox("Five samples each");
    this.measure = checkbox("Measure a curve", { checked: true });
    this.measuring = h("span.option", { hidden: true }, this.measure.element, term("measure", "What?"));
    this.settings = new SettingsForm({ max_tokens: 64 });
    this.notice = h("p.notice", { role: "alert", hidden: true });
    this.plan = h("div");
    this.course = new Course(app, (moment) => this.choose(moment, true));
    this.spotlight = h("div.spotlight.card", { tabIndex: 0, role: "group", "aria-label": "The chosen checkpoint" });
    this.cards = h("div.moments");
    this.scope = h("div.scope", {}, this.runs, h("span.aside", {}, this.count, this.download.element), fold("Choose checkpoints", this.chips), h("span.option", {}, this.five.element, term("samples", "Why?")), this.measuring);
    this.form = h(
      "div.composer.card",
      {},
      h("div.entry", {}, this.box, h("div.actions", {}, this.go.element)),
      h("div.under", {}, this.examples, h("div.tools", {}, lensSwitch(), shareButton(app, () => this.gather()), fold("Settings", this.settings.element))),
      this.settings.element,
      this.scope,
      this.chips,
    );
    const intro = h("p.intro", {}, h("strong", {}, "Watch a model learn."), " The same words go to each ", term("checkpoint", "checkpoint"), " of one training run, from its first step to its last.");
    element.classList.add("timeline");
    fill(element, intro, this.form, this.plan, this.notice, lensLegend(), h("div.theatre", {}, this.course.element, this.spotlight), this.cards);
    app.on("catalog", () => this.refresh());
  }

  get run() {
    return this.app.runs.find(({ id }) => id === this.runId) ?? this.app.runs[0];
  }

  get entries() {
    return this.run.checkpoints.filter(({ id }) => this.models.has(id));
  }

  async open() {
    const values = linked("timeline");
    const { models, words } = values ? linkedModels(this.app, values, "Run the timeline") : { models: [] };
    if (values) {
      this.form.before((this.fromLink = words));
      this.box.value = values.get("prompt") ?? "";
      this.five.input.checked = values.get("samples") === String(SAMPLES);
      this.measure.input.checked = values.has("measure");
      this.settings.write(values);
    }
    await this.useRun(this.app.entries.get(models[0])?.run ?? this.app.panes[0].entry.run, models);
  }

  async useRun(id, models = []) {
    this.runId = id;
    const spread = await this.app.server.json("spread", { run: id }).catch((error) => showNotice(this.notice, error.message));
    if (!spread || this.runId !== id) return;
    this.most = spread.most;
    this.byHand = models.length > 0;
    this.models = new Set(this.byHand ? models : spread.models);
    this.choices += 1;
    this.rebuild();
  }

  // The catalog has changed: a download has ended, or a run in training has a new checkpoint.
  refresh() {
    const grown = this.offered !== this.run.checkpoints.map(({ id }) => id).join();
    if (grown && !this.byHand && !this.asked) return this.useRun(this.run.id);
    this.showChoices();
    if (this.moments.length) this.course.show(this.run, this.moments);
  }

  showChoices() {
    const { app, run, entries } = this;
    this.offered = run.checkpoints.map(({ id }) => id).join();
    whenChanged(this.runs, app.runs.map(({ id, label }) => [id, label]), () => fill(this.runs, app.runs.map(({ id, label }) => h("option", { value: id }, label))));
    this.runs.value = run.id;
    setText(this.count, `${entries.length} of ${run.checkpoints.length} checkpoints: `);
    this.download.show(entries);
    const changed = () => {
      this.byHand = true;
      this.rebuild();
    };
    whenChanged(this.chips, [this.offered, this.choices], () => fill(this.chips, checkpointChips(app, run.checkpoints, this.models, changed)));
    const examples = examplesFor([run.checkpoints[0], run.checkpoints.at(-1)], app.examples);
    whenChanged(this.examples, examples, () => {
      const chip = (text) => h("button.chip", { title: text, onclick: () => this.useExample(text) }, text.trim());
      fill(this.examples, h("span", {}, "Try"), examples.map(chip));
      if (!this.box.value || this.suggested?.includes(this.box.value)) this.box.value = examples[0];
      this.suggested = examples;
    });
  }

  async rebuild() {
    this.asked = null;
    showNotice(this.notice, null);
    this.showChoices();
    this.moments = this.entries.map((entry, index) => new Moment(this.app, entry, index + 1, () => this.choose(this.moments[index], true)));
    fill(this.cards, this.moments.map((moment) => moment.element));
    fill(this.spotlight);
    this.choose(this.moments[0]);
    await this.course.show(this.run, this.moments);
    this.measuring.hidden = this.course.logged?.length !== 0;
  }

  choose(moment, byVisitor) {
    if (byVisitor) this.following = false;
    if (!moment || moment === this.chosen) return;
    this.chosen?.element.classList.remove("chosen");
    this.chosen?.leave(this.spotlight);
    this.chosen = moment;
    moment.element.classList.add("chosen");
    moment.showIn(this.spotlight);
    this.course.choose(moment);
  }

  useExample(text) {
    this.box.value = text;
    this.start();
  }

  async start() {
    if (this.go.stream || !requireText(this.box, "Type a few words first, or pick an example.")) return;
    if (this.entries.length !== this.moments.length) await this.rebuild(); // a run in training has deleted one
    const { app, moments } = this;
    const fits = moments.length > 0 && moments.length <= this.most;
    showNotice(this.notice, fits ? null : `Choose between 1 and ${this.most} checkpoints.`);
    if (!fits || !(await approveAll(app, this.entries, this.plan)) || this.go.stream) return;
    this.fromLink?.remove();
    const request = { prompt: this.box.value, ...this.settings.read(), alternatives: ALTERNATIVES };
    if (this.suggested.includes(request.prompt)) request.settings.seed ??= EXAMPLE_SEED;
    const { samples } = this;
    const measure = !this.course.logged?.length && this.measure.input.checked;
    const asked = (this.asked = { prompt: request.prompt, samples, measure });
    this.following = true;
    const listeners = moments.flatMap((moment) =>
      moment.begin(request, samples, () => stream.stop(0)).map((listen) => (event) => {
        if (event.type === "seed") asked.seed ??= event.seed;
        if (event.type === "closed" && asked.seed === undefined) return (asked.refusal = event.message);
        listen(event);
        if (event.type === "started" && this.following) this.choose(moment);
        if (event.type === "measured") this.course.draw();
      }),
    );
    const stream = app.server.stream("timeline", { ...request, models: moments.map(({ entry }) => entry.id), samples, measure }, listeners);
    app.say("The checkpoints are writing, one after another.");
    reveal(this.course.element, 420);
    await this.go.follow(stream, [this.scope, this.chips, this.examples]);
    if (asked.refusal) await this.rebuild();
    showNotice(this.notice, asked.refusal);
    app.say(asked.refusal ?? "The timeline is ready.");
  }

  get samples() {
    return this.five.input.checked ? SAMPLES : 1;
  }

  gather() {
    const { asked, moments } = this;
    const values = [
      ...this.entries.map(({ id }) => ["model", id]),
      ["prompt", this.box.value],
      ["samples", this.samples],
      ["measure", this.measure.input.checked ? 1 : null],
      ...this.settings.values(asked?.prompt === this.box.value ? asked.seed : null),
    ];
    const card = (moment) => reportCard(moment.entry.id, moment.turns, { bits_per_byte: moment.measured?.bits_per_byte });
    const report = asked && { view: "timeline", sections: [{ prompt: asked.prompt, cards: moments.map(card) }] };
    return { link: makeLink(this.app, "timeline", values), report };
  }
}

export async function mount(app, element) {
  const timeline = new Timeline(app, element);
  await timeline.open();
  return { show: () => timeline.course.draw() };
}
