// The Evaluate tab: many checkpoints sit the same test.

import { fold, GoButton } from "../controls.js";
import { fill, h, setText, showNotice } from "../dom.js";
import * as format from "../format.js";
import { defineTerms, term } from "../terms.js";
import { Picker, spread } from "./picker.js";
import { Results } from "./results.js";
import { question } from "./tables.js";
import { follow } from "./working.js";

const SUGGESTED = 8; // checkpoints of a long run
const STAGES = { waiting: "waiting for its turn", downloading: "downloading", converting: "preparing a faster copy", loading: "loading" };

defineTerms({
  interval: "Other questions of the same sort would give a slightly different score. This range holds the true one 19 times out of 20 (a 95% interval).",
  clear: "Both checkpoints get the same questions. If other questions of the same sort could easily have tipped it the other way, it says: no clear difference.",
  kept: "These very weights have answered these questions before, so their results were kept and are shown at once.",
});

// A fine-tuned model reads a question as a chat message, so it starts out beside its own kind only.
const firstKind = (run) => spread(run.checkpoints.filter((entry) => entry.kind === run.checkpoints[0].kind), SUGGESTED);
const suggest = (run) => (firstKind(run).length > 1 ? firstKind(run) : spread(run.checkpoints, SUGGESTED));

class Evaluate {
  constructor(app, element, { suites, metrics, limits }) {
    Object.assign(this, { app, suites, limits });
    this.notice = h("p.notice", { role: "alert", hidden: true });
    this.go = new GoButton("Run the test", () => this.start());
    this.example = h("button.chip", { onclick: () => this.runExample() });
    this.picker = new Picker(app, "Whose checkpoints", suggest, () => setText(this.example, `The starter test on ${this.picker.example.label}`));
    this.select = h("select", { "aria-label": "Which questions", onchange: () => this.showSuite() });
    this.file = h("input", { type: "file", hidden: true, onchange: () => this.upload(this.file.files[0]) });
    this.about = h("span.aside");
    this.samples = h("ul.samples");
    const own = h(
      "p.aside",
      {},
      "Your own file may be plain text, with a prompt on each line; or CSV or JSONL, with the fields ",
      ["prompt", "expected", "choices", "category"].flatMap((name, at) => [at > 0 && ", ", h("code", {}, name)]),
      `. Only the first is needed, and choices are written like red|green|blue. Up to ${limits.items} questions and ${format.bytes(limits.size)}. Only you will see it.`,
    );
    const inside = h("div.inside", {}, this.samples, own);
    const choose = h("button.link", { onclick: () => this.file.click() }, "Use your own file");
    this.fields = h(
      "div.fields",
      {},
      h("div.row", {}, h("b", {}, "Questions"), this.select, this.about, fold("See some", inside), choose, this.file),
      inside,
      h("div.row", {}, h("b", {}, "Sat by"), this.picker.parts),
      this.picker.chips,
    );
    this.progress = h("progress", { "aria-label": "Progress of the test", value: 0, hidden: true });
    this.status = h("span.status");
    this.examples = h("div.examples", {}, h("span", {}, "Try"), this.example);
    this.results = new Results(app, metrics, this.notice);
    const form = h("div.setup.composer.card", {}, this.fields, this.go.element, h("div.foot", {}, this.examples, h("div.running", {}, this.status, this.progress)));
    const intro = h("p.intro", {}, h("strong", {}, "Did it really get better?"), " One good reply may be luck. Here each ", term("checkpoint", "checkpoint"), " sits the same test, and a change counts only if luck cannot explain it.");
    element.classList.add("evaluate");
    fill(element, intro, form, this.notice, this.results.element);
    form.ondragover = (event) => event.preventDefault();
    form.ondrop = (event) => (event.preventDefault(), this.go.stream || this.upload(event.dataTransfer.files[0]));
    this.picker.refresh();
    this.listSuites(suites[0]);
  }

  get suite() {
    return this.suites.find(({ id }) => id === this.select.value);
  }

  listSuites(chosen) {
    const name = (suite) => (suite.id === "starter.jsonl" ? "The starter test" : suite.name);
    fill(this.select, this.suites.map((suite) => h("option", { value: suite.id }, name(suite))));
    this.select.value = chosen?.id;
    this.showSuite();
  }

  showSuite() {
    const { items = 0, categories = [], samples = [] } = this.suite ?? {};
    const sorts = categories.length ? `: ${categories.slice(0, 5).join(", ")}${categories.length > 5 ? "…" : ""}` : "";
    setText(this.about, `${format.whole(items)} ${items === 1 ? "question" : "questions"}${sorts}`);
    fill(this.samples, samples.map((item) => h("li", {}, item.category && h("p.sort", {}, item.category), question({ ...item, expected: item.expected[0] }))));
  }

  async upload(file) {
    if (!file) return;
    showNotice(this.notice, null);
    try {
      if (file.size > this.limits.size) throw new Error(`${file.name} is too large: the limit is ${format.bytes(this.limits.size)}.`);
      const suite = await this.app.server.json(`evaluate/suite?name=${encodeURIComponent(file.name)}`, file);
      this.suites = [...this.suites.filter(({ id, name }) => id === name || name !== suite.name), suite];
      this.listSuites(suite);
      this.say([`${suite.name} is ready. Press Run the test.`, ...suite.notes].join(" "));
    } catch (error) {
      showNotice(this.notice, error.message);
    }
    this.file.value = "";
  }

  say(words) {
    setText(this.status, words);
    this.app.say(words);
  }

  runExample() {
    this.listSuites(this.suites[0]);
    this.picker.useRun(this.picker.example.id);
    this.start();
  }

  async start() {
    const { suite, results, limits } = this;
    const { entries } = this.picker;
    const mistake = (!suite && "Add a file of questions first.") || (!entries.length && "Choose at least one checkpoint.") || (entries.length > limits.models && `Choose at most ${limits.models} checkpoints. You have ${entries.length}.`);
    showNotice(this.notice, mistake || null);
    if (mistake) return;

    let [each, finished, done] = [suite.items, 0, false];
    const failures = [];
    const hear = (message) => {
      if (message.type === "started") {
        each = message.items;
        results.begin(entries, suite, message);
      } else if (message.type === "working") {
        const { stage, done: loaded, total } = message.loading ?? {};
        const doing = stage ? STAGES[stage] + (total ? `, ${format.bytes(loaded)} of ${format.bytes(total)}` : "") : `question ${Math.min(each, message.done + 1)} of ${each}`;
        setText(this.status, `${entries[finished].label}: ${doing}`);
        this.progress.value = (finished + message.done / each) / entries.length;
      } else if (message.type === "checkpoint") {
        finished += 1;
        if (message.error) failures.push(`${message.label} could not finish: ${message.error}`);
        showNotice(this.notice, failures.join(" ") || null);
        results.add(message);
      } else done = true;
    };
    Object.assign(this.progress, { value: 0, hidden: false });
    this.say("The test has started.");
    const work = follow(this.app.server, "evaluate/run", { suite: suite.id, models: entries.map(({ id }) => id) }, "done", hear);
    await this.go.follow(work, [this.fields, this.examples]);
    this.progress.hidden = true;
    results.end();
    showNotice(this.notice, [await work.finished, ...failures].filter(Boolean).join(" ") || null);
    this.say(done ? `Finished: ${finished - failures.length} of ${entries.length} checkpoints sat the test.` : "Stopped. Run it again to carry on from here.");
  }
}

export function mount(app, element) {
  let view = null;
  // If the server cannot be reached now, opening the tab again tries again.
  const show = async () => {
    if (view) return view.results.draw();
    try {
      const offer = await app.server.json("evaluate/suites");
      view ??= new Evaluate(app, element, offer);
    } catch (error) {
      fill(element, h("p.notice", { role: "alert" }, error.message, " ", h("button.link", { onclick: show }, "Try again")));
    }
  };
  return { show };
}
