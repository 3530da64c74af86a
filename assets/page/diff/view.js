// The Diff tab: one text, read by several checkpoints.

import { onThemeChange } from "../chart.js";
import { approveAll, reveal } from "../controls.js";
import { fill, h, setText, showNotice } from "../dom.js";
import { ProgressBar } from "../progress.js";
import { linked, linkedModels } from "../share/link.js";
import { defineTerms, term } from "../terms.js";
import { examplesFor, fromReply } from "./examples.js";
import { DiffForm } from "./form.js";
import { heatMap } from "./heat.js";
import { answerPlot, summary } from "./summary.js";
import { colouredText, movers } from "./tokens.js";
import { weightMovement } from "./weights.js";

defineTerms({
  perplexity: "As unsure as if it chose evenly among this many tokens at each step. Lower is better. It compares only models that cut text into the same tokens.",
  kl: "How different its guesses are from those of Before, over every token that could have come next. 0 means the very same guesses. In nats per token.",
  agreement: "How often its likeliest next token is the same as that of Before.",
  layer: "A model is a stack of layers. Text enters at the first, and the guess comes out of the last.",
  attention: "The part of a layer that looks back at earlier tokens.",
  mlp: "The part of a layer that works on each token alone. Much of what a model knows is kept here.",
  norm: "A few numbers that keep a layer's signals at a steady size.",
});

// The end of a prompt, to stand before its answer.
function lastWords(prompt, { spans }) {
  const end = prompt.length > 200 ? `…${prompt.slice(-200)}` : prompt;
  return /\s$/.test(end) || /^\s/.test(spans[0]?.text) ? end : `${end} → `;
}

class Diff {
  constructor(app, element) {
    this.app = app;
    this.form = new DiffForm(app, () => this.start());
    this.notice = h("p.notice", { role: "alert", hidden: true });
    this.plan = h("div");
    this.doing = h("p");
    this.progress = new ProgressBar();
    this.waiting = h("div.waiting.card", {}, this.doing, this.progress.element);
    this.results = h("div.results");
    const intro = h("p.intro", {}, h("strong", {}, "See what it learnt."), " Two ", term("checkpoint", "checkpoints"), " read the same text, and you see which words each saw coming.");
    element.classList.add("diff");
    fill(element, intro, this.form.element, this.plan, this.notice, this.results);
    this.invite();
    onThemeChange(() => this.answer?.draw());

    const values = linked("diff");
    this.form.select(this.opening());
    this.form.write({ ...examplesFor(app, this.form.ends)[0], models: null });
    if (!values) return;
    const { models, words } = linkedModels(app, values, "Measure");
    this.form.element.before((this.fromLink = words));
    this.form.write({ models, exactly: true, prompt: values.get("prompt"), text: values.get("text") });
  }

  // The two ends of the first pane's stage of training if they are at hand, and otherwise the panes' own.
  opening() {
    const { panes, entries } = this.app;
    const { run, stage } = panes[0].entry;
    const steps = [...entries.values()].filter((entry) => entry.run === run && entry.stage === stage && entry.step !== null && entry.downloaded);
    return steps.length > 1 ? [steps[0].id, steps.at(-1).id] : [panes[0].model, panes.at(-1).model];
  }

  invite() {
    setText(this.doing, "Press Measure, or pick an example. The text will come back coloured by what training changed.");
    this.progress.hide();
    fill(this.results, this.waiting);
  }

  async start() {
    const { app, form } = this;
    const asked = !form.go.stream && form.read();
    if (!asked || !(await approveAll(app, asked.models.map((id) => app.entries.get(id)), this.plan)) || form.go.stream) return;
    this.fromLink?.remove();
    this.weights?.stop();
    this.answer = null;
    showNotice(this.notice, null);
    fill(this.results, this.waiting);
    let [turn, result, problem, stopped] = [0, null, null, false];
    const announce = () => setText(this.doing, `${app.entries.get(asked.models[turn])?.label} is reading the text (${turn + 1} of ${asked.models.length})…`);
    const listener = (lane) => (event) => {
      if (event.type === "compared") result = event.result;
      if (event.type === "progress" && lane === turn) this.progress.show(event, () => stream.stop(0));
      if (event.type === "ready") this.progress.show({ detail: "Reading" }, () => stream.stop(0));
      stopped ||= event.finish_reason === "cancelled";
      problem ??= event.message;
      if (["done", "failed"].includes(event.type) && (turn = lane + 1) < asked.models.length) announce();
    };
    announce();
    reveal(this.results);
    const stream = app.server.stream("diff", asked, asked.models.map((_, lane) => listener(lane)));
    await form.go.follow(stream, [form.scope, form.chips, form.examples]);
    if (result) return this.show(asked.prompt ? { ...result, opening: lastWords(asked.prompt, result) } : result, Boolean(asked.prompt));
    this.invite();
    showNotice(this.notice, stopped ? null : problem);
  }

  show(diff, answering) {
    const { results, spans } = diff;
    const compared = results.length > 1;
    this.answer = answering && compared ? answerPlot(this.app, diff) : null;
    this.weights = compared ? weightMovement(this.app, results[0].model, results.at(-1).model) : null;
    const byToken = compared && spans.length > 0 ? [colouredText(diff), heatMap(diff), ...movers(diff)] : [];
    fill(this.results, summary(diff, answering), this.answer?.element ?? byToken.shift(), byToken, this.weights?.element);
    this.answer?.draw();
    this.app.say(this.results.querySelector(".verdict").textContent);
  }
}

export function mount(app, element) {
  const diff = new Diff(app, element);
  return {
    show() {
      diff.form.refresh();
      diff.answer?.draw();
    },
    useReply(turn) {
      if (diff.form.go.stream) return;
      diff.form.go.element.focus();
      diff.form.use(fromReply(app, turn));
    },
  };
}
