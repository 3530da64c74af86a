// An evaluation's results, as they come: the measures' cards, one comparison in full, and the downloads.

import { onThemeChange } from "../chart.js";
import { checkbox } from "../controls.js";
import { fill, h, setText, showNotice, whenChanged } from "../dom.js";
import * as format from "../format.js";
import { term } from "../terms.js";
import { within } from "./figures.js";
import { canScale, MeasureCard } from "./measure.js";
import { changesTable, dropsList, scoresTable, worseList } from "./tables.js";

const FEW = 3; // questions that got worse, until the visitor asks for more
const DOWNLOADS = [
  ["scores", "Scores (CSV)", "stepscope-scores.csv"],
  ["items", "Every answer (CSV)", "stepscope-answers.csv"],
  ["json", "Everything (JSON)", "stepscope-evaluation.json"],
];

const card = (name, title, words, ...content) => h(`section.${name}.card`, { "aria-label": title }, h("div.title", {}, h("h2", {}, title), h("p.aside", {}, words)), ...content);

export class Results {
  constructor(app, metrics, notice) {
    Object.assign(this, { app, metrics, notice });
    this.cards = metrics.map((metric) => new MeasureCard(app, metric));
    const end = (label) => h("select", { "aria-label": label, onchange: () => ((this.byHand = true), this.compare()) });
    this.ends = [end("Compare from"), end("Compare to")];
    this.category = h("select", { "aria-label": "Which questions to count", onchange: () => this.draw() });
    this.toScale = checkbox("Space steps to scale", { onchange: () => this.draw() });
    this.pair = h("div.pair", {}, h("span", {}, "From"), this.ends[0], h("span", {}, "to"), this.ends[1]);
    const toolbar = h("div.toolbar", {}, this.pair, this.category, this.toScale.element, h("span.aside.key", {}, h("span.band"), term("interval", "Room for luck")));
    [this.changes, this.worse, this.worseCount, this.scores, this.notes] = [h("div"), h("div"), h("span"), h("div"), h("div.notes")];
    this.more = h("button.link.more", { onclick: () => ((this.all = !this.all), this.drawComparison()) });
    this.comparing = h(
      "div.comparing",
      {},
      card("changes", "What changed", ["A change counts only if it is ", term("clear", "larger than luck"), "."], this.changes),
      card("slips", "What got worse", this.worseCount, this.worse, this.more),
    );
    const download = ([what, label, name]) => h("button.button", { onclick: () => this.download(what, name) }, label);
    this.everything = card("scores", "Every score", ["Each with its ", term("interval", "room for luck"), "."], this.scores, this.notes, h("div.downloads", { role: "group", "aria-label": "Download" }, h("span.aside", {}, "Download"), DOWNLOADS.map(download)));
    this.element = h("div.results", {}, toolbar, h("div.measures", {}, this.cards.map(({ element }) => element)), this.comparing, this.everything);
    onThemeChange(() => this.draw());
    this.begin([], { categories: [] });
  }

  begin(entries, suite, { evaluation = null, notes = [] } = {}) {
    Object.assign(this, { entries, key: evaluation, suiteNotes: notes, results: new Map(), comparison: null, byHand: false, all: false, running: Boolean(evaluation) });
    fill(this.category, h("option", { value: "" }, "All questions"), suite.categories.map((value) => h("option", { value }, value)));
    this.ends.forEach((select) => fill(select, h("option", { value: "" }, "a checkpoint")));
    this.category.disabled = !suite.categories.length;
    this.draw();
  }

  get measured() {
    return this.entries.filter(({ id }) => Object.keys(this.results.get(id)?.scores ?? {}).length);
  }

  // Until the visitor chooses, the first checkpoint is compared with the latest.
  add(result) {
    this.results.set(result.model, result);
    const { measured } = this;
    if (!measured.length) return this.draw();
    this.ends.forEach((select, side) => {
      const kept = this.byHand ? select.value : measured.at(-side).id;
      fill(select, measured.map(({ id, label }) => h("option", { value: id }, label)));
      select.value = kept;
    });
    this.draw();
    if (measured.length > 1) this.compare();
  }

  end() {
    this.running = false;
    this.draw();
  }

  async compare() {
    const [baseline, model] = this.ends.map((select) => select.value);
    const asked = (this.asked = { evaluation: this.key, baseline, model });
    try {
      const comparison = await this.app.server.json("evaluate/compare", asked);
      if (asked !== this.asked || asked.evaluation !== this.key) return;
      this.comparison = comparison;
      this.draw();
    } catch (error) {
      showNotice(this.notice, error.message);
    }
  }

  draw() {
    const { entries, results, measured, comparison } = this;
    const category = this.category.value;
    const ends = comparison ? [comparison.baseline, comparison.model] : [];
    this.ends.forEach((select) => (select.disabled = measured.length < 2));
    this.toScale.input.disabled = !canScale(entries);
    const toScale = this.toScale.input.checked && canScale(entries);
    const waiting = measured.length ? null : this.running ? "Waiting for the first checkpoint…" : "Run the test to see this.";
    for (const one of this.cards) {
      const points = entries.map((entry) => ({ entry, score: within(results.get(entry.id), "scores", category)[one.metric.name] }));
      one.show(points, { change: within(comparison, "changes", category)[one.metric.name], ends, toScale, waiting });
    }
    this.used = this.metrics.filter(({ name }) => measured.some(({ id }) => results.get(id).scores[name]));
    this.everything.hidden = !measured.length;
    whenChanged(this.scores, [this.key, results.size, category], () => fill(this.scores, scoresTable(this.used, entries, results, category)));
    const said = Map.groupBy([...results.values()].flatMap(({ label, notes }) => notes.map((note) => [note, label])), ([note]) => note);
    const notes = [...this.suiteNotes, ...[...said].map(([note, who]) => `${who.map(([, label]) => label).join("; ")}: ${note}`)];
    fill(this.notes, notes.map((note) => h("p.remark", {}, note)));
    this.drawComparison();
  }

  drawComparison() {
    const { comparison, used, all } = this;
    this.comparing.hidden = !comparison;
    if (!comparison) return;
    const count = comparison.worse_count;
    const drops = comparison.drops.filter(({ baseline, model }) => baseline !== comparison.baseline || model !== comparison.model);
    whenChanged(this.changes, comparison, () => fill(this.changes, comparison.identical && h("p.remark", {}, "These two are the very same model."), dropsList(used, this.entries, { drops }), changesTable(used, comparison)));
    whenChanged(this.worse, [comparison, all], () => fill(this.worse, worseList(used, comparison, all ? Infinity : FEW)));
    setText(this.worseCount, count ? `${format.whole(count)} of the questions. A few usually do, even as a model improves.` : "");
    this.more.hidden = count <= FEW;
    this.more.setAttribute("aria-expanded", all);
    setText(this.more, all ? "Show fewer" : `Show ${comparison.worse.length - FEW} more`);
  }

  async download(what, name) {
    try {
      const file = await (await this.app.server.send("evaluate/export", { evaluation: this.key, what, baseline: this.comparison?.baseline, model: this.comparison?.model })).blob();
      const href = URL.createObjectURL(file);
      h("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      showNotice(this.notice, error.message);
      this.notice.scrollIntoView({ block: "nearest" });
    }
  }
}
