// The Diff tab's form: which checkpoints, and which text.

import { fillChooser } from "../checkpoint.js";
import { checkpointChips, DownloadNote, fold, GoButton, requireText } from "../controls.js";
import { fill, h, setText, whenChanged } from "../dom.js";
import { shareButton } from "../share/dialog.js";
import { makeLink } from "../share/link.js";
import { examplesFor } from "./examples.js";

const BETWEEN = 6; // checkpoints that are added unasked, if they need no download

export class DiffForm {
  constructor(app, start) {
    Object.assign(this, { app, start, others: new Set(), choices: 0 });
    const chooser = (label) => h("select", { "aria-label": label, onchange: () => this.select([this.before.value, this.after.value]) });
    this.before = chooser("Before");
    this.after = chooser("After");
    this.prompt = h("textarea", { rows: 1, placeholder: "The capital of France is" });
    this.text = h("textarea", { rows: 2 });
    this.textName = h("span.name");
    this.promptField = h("label.field", {}, h("span.name", {}, "The prompt"), this.prompt);
    const mode = (value, label) => h("label.check", {}, h("input", { type: "radio", name: "diff-mode", value, onchange: () => this.setMode(value) }), label);
    this.modes = h("div.modes", { role: "radiogroup", "aria-label": "What to measure" }, mode("text", "A text"), mode("answer", "A prompt and its expected answer"));
    this.go = new GoButton("Measure", start);
    this.examples = h("div.examples", { role: "group", "aria-label": "Examples" });
    this.count = h("span");
    this.download = new DownloadNote(app);
    this.chips = h("div.chooser");
    const end = (label, select) => h("label.end", {}, h("b", {}, label), select);
    this.scope = h("div.scope", {}, end("Before", this.before), end("After", this.after), h("span.aside", {}, this.count, this.download.element), fold("Add others", this.chips));
    this.element = h(
      "div.composer.card",
      {},
      this.modes,
      h("div.entry", {}, this.promptField, h("label.field", {}, this.textName, this.text), h("div.actions", {}, this.go.element)),
      h("div.under", {}, this.examples, h("div.tools", {}, shareButton(app, () => ({ link: this.link() })))),
      this.scope,
      this.chips,
    );
    this.setMode("text");
    app.on("catalog", () => this.refresh());
  }

  setMode(mode) {
    this.mode = mode;
    this.modes.querySelector(`[value=${mode}]`).checked = true;
    this.promptField.hidden = mode === "text";
    setText(this.textName, mode === "text" ? "The text" : "The expected answer");
    this.text.placeholder = mode === "text" ? "Type or paste any text, or pick an example" : "Paris";
  }

  // The first is Before and the last After. Between two of one run, a few that are at hand are added.
  select(models, { exactly = models.length > 2 } = {}) {
    const [first, last] = (this.ends = [models[0], models.at(-1)]);
    const run = this.app.runs.find(({ checkpoints }) => [first, last].every((id) => checkpoints.some((entry) => entry.id === id)));
    const ids = run?.checkpoints.map(({ id }) => id) ?? [];
    const between = ids.slice(ids.indexOf(first) + 1, Math.max(0, ids.indexOf(last))).map((id) => this.app.entries.get(id));
    const atHand = between.filter((entry) => entry.downloaded && entry.step !== null);
    const spaced = Array.from({ length: BETWEEN }, (_, n) => atHand[Math.floor(atHand.length * (n / BETWEEN) ** 2)]);
    this.others = new Set(exactly ? models.slice(1, -1) : (atHand.length > BETWEEN ? spaced : atHand).map(({ id }) => id));
    this.choices += 1;
    this.refresh();
  }

  get models() {
    const others = [...this.app.entries.keys()].filter((id) => this.others.has(id) && !this.ends.includes(id));
    const order = (id) => this.app.entries.get(id)?.order ?? 0;
    const backwards = order(this.ends[0]) > order(this.ends[1]);
    return [this.ends[0], ...others, this.ends[1]].sort((a, b) => (order(a) - order(b)) * (backwards ? -1 : 1));
  }

  refresh() {
    const { app, ends } = this;
    fillChooser(this.before, app.runs, app.states, ends[0]);
    fillChooser(this.after, app.runs, app.states, ends[1]);
    const offered = [...app.entries.values()].filter(({ id }) => !ends.includes(id));
    const runs = this.models.map((id) => app.entries.get(id)?.run);
    const ordered = offered.toSorted((a, b) => runs.includes(b.run) - runs.includes(a.run));
    whenChanged(this.chips, [this.choices, offered.map(({ id }) => id)], () => fill(this.chips, checkpointChips(app, ordered, this.others, () => this.tick())));
    this.showCount();
    const examples = examplesFor(app, ends);
    whenChanged(this.examples, examples, () => {
      const chip = (example) => h("button.chip", { title: example.text, onclick: () => this.use(example) }, example.label);
      fill(this.examples, h("span", {}, "Try"), examples.map(chip));
    });
  }

  // One that was trained before Before, or after After, takes that end.
  tick() {
    const { models, ends } = this;
    if (models[0] === ends[0] && models.at(-1) === ends[1]) this.showCount();
    else this.select(models, { exactly: true });
  }

  showCount() {
    const more = this.models.length - 2;
    setText(this.count, more ? `and ${more} more: ` : "");
    this.download.show(this.models.map((id) => this.app.entries.get(id)).filter(Boolean));
  }

  write({ models, exactly, prompt, text }) {
    if (models?.length) this.select(models, { exactly });
    this.setMode(prompt ? "answer" : "text");
    this.prompt.value = prompt ?? "";
    this.text.value = text ?? "";
  }

  use(example) {
    this.write(example);
    this.start();
  }

  // Null, once the visitor has been told what is missing.
  read() {
    const answering = this.mode === "answer";
    if (answering && !requireText(this.prompt, "Type a prompt first, or pick an example.")) return null;
    if (!requireText(this.text, "Type some text first, or pick an example.")) return null;
    return { models: this.models, text: this.text.value, prompt: answering ? this.prompt.value : "" };
  }

  link() {
    const prompt = this.mode === "answer" ? this.prompt.value : null;
    return makeLink(this.app, "diff", [...this.models.map((id) => ["model", id]), ["prompt", prompt], ["text", this.text.value]]);
  }
}
