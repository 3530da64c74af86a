// One pane: a checkpoint, its load and its chat.

import { fillChooser, fillFacts } from "./checkpoint.js";
import { fill, h, setText, showNotice } from "./dom.js";
import { approve, dismiss } from "./experts/plan.js";
import * as format from "./format.js";
import { markParting } from "./lens/parting.js";
import { ALTERNATIVES } from "./lens/words.js";
import { ProgressBar } from "./progress.js";
import { SettingsForm } from "./settings.js";
import { Turn } from "./turn.js";

export const LETTERS = ["A", "B", "C", "D"];

export class Pane {
  constructor(app, letter, model) {
    this.app = app;
    this.letter = letter;
    this.model = model;
    this.chats = new Map(); // by checkpoint, so that no model is given another's words as its own
    this.job = null; // the load or reply in progress

    this.select = h("select", { "aria-label": `Checkpoint in pane ${letter}`, onchange: () => this.choose(this.select.value) });
    this.loadButton = h("button.button.load", { onclick: () => this.load() });
    this.removeButton = h("button.remove", { "aria-label": `Remove pane ${letter}`, title: "Remove this pane", onclick: () => app.removePane(this) }, "×");
    this.facts = h("div.facts");
    this.plan = h("div");
    this.progress = new ProgressBar();
    this.notice = h("p.notice", { role: "alert", hidden: true });
    this.chat = h("div.chat", { tabIndex: 0, role: "group", "aria-label": `Replies in pane ${letter}` });
    this.form = new SettingsForm();
    this.form.element.hidden = true;
    this.own = h("input", { type: "checkbox", onchange: () => this.toggleOwnSettings() });
    this.element = h(
      "section.pane.card",
      { "data-letter": letter, "aria-label": `Pane ${letter}`, onpointerdown: () => (app.active = this) },
      h("div.top", {}, h("span.letter", { "aria-hidden": "true" }, letter), this.select, this.loadButton, this.removeButton),
      this.facts,
      h("div.body", {}, this.plan, this.progress.element, this.notice, this.chat),
      h("label.own", {}, this.own, "Own settings for this pane"),
      this.form.element,
    );
    this.element.addEventListener("focusin", () => (app.active = this));
  }

  get entry() {
    return this.app.entries.get(this.model);
  }

  get turns() {
    if (!this.chats.has(this.model)) this.chats.set(this.model, []);
    return this.chats.get(this.model);
  }

  choose(model) {
    if (model === this.model) return;
    this.stop();
    this.model = model;
    showNotice(this.notice, null);
    this.showChat();
    this.app.selectionChanged();
  }

  refresh() {
    const { app, entry } = this;
    const resident = app.states[this.model];
    const twins = entry.identical_to.map((id) => app.entries.get(id)?.label).filter(Boolean);
    fillChooser(this.select, app.runs, app.states, this.model);
    fillFacts(this.facts, entry, app.runs.find((run) => run.id === entry.run), resident, twins);
    setText(this.loadButton, resident?.runtime ? "Loaded" : this.job || resident ? "Loading" : "Load");
    this.loadButton.disabled = Boolean(resident?.runtime || this.job);
    this.loadButton.classList.toggle("loaded", Boolean(resident?.runtime));
    this.removeButton.hidden = app.panes.length <= 2;
    if (!this.turns.length) this.showChat();
  }

  showChat() {
    if (this.turns.length) {
      fill(this.chat, this.turns.map((turn) => turn.element));
      this.chat.scrollTop = this.chat.scrollHeight;
      return;
    }
    const { kind, downloaded, size, on_demand: onDemand } = this.entry;
    const fetching = downloaded || onDemand || this.app.states[this.model] ? "" : ` It will be downloaded first${size ? ` (${format.bytes(size)})` : ""}.`;
    const hint = `Press Compare, and this checkpoint will ${kind === "chat" ? "answer you" : "carry on from your words"}.${fetching}`;
    if (this.chat.textContent !== hint) fill(this.chat, h("p.hint", {}, hint));
  }

  toggleOwnSettings() {
    if (this.own.checked) this.form.copy(this.app.shared);
    this.form.element.hidden = !this.own.checked;
  }

  clear() {
    dismiss(this.plan);
    this.chats.clear();
    showNotice(this.notice, null);
    this.showChat();
  }

  // Resolves to whether to go ahead: a very large model first says what it needs.
  approve() {
    return approve(this.app, this.entry, this.plan);
  }

  stop() {
    dismiss(this.plan);
    this.job?.stop?.();
    this.job = null;
    this.progress.hide();
  }

  // Once a frame: measuring at every token would lay the whole reply out again, and a fast model would freeze the page.
  keepAtEnd() {
    if (this.frame) return;
    const { chat } = this;
    const follows = chat.scrollHeight - chat.scrollTop - chat.clientHeight < 40;
    this.frame = requestAnimationFrame(() => {
      this.frame = null;
      if (follows) chat.scrollTop = chat.scrollHeight;
    });
  }

  // Listen for a new job. Whoever starts its stream sets `job.stop`.
  begin(onEvent) {
    const job = (this.job = {});
    showNotice(this.notice, null);
    job.listen = (event) => {
      this.keepAtEnd();
      onEvent(event);
      if (this.job !== job) return;
      if (event.type === "progress") this.progress.show(event, () => job.stop());
      else if (event.type !== "seed") this.progress.hide();
      if (["done", "failed", "closed"].includes(event.type)) this.job = null;
      if (["ready", "done", "failed", "closed"].includes(event.type)) this.app.pulse();
    };
    this.refresh();
    return job;
  }

  async load() {
    if (!(await this.approve()) || this.job) return;
    let settled = false;
    const job = this.begin((event) => {
      if (!settled && event.message && this.job === job) showNotice(this.notice, event.message);
      settled ||= event.type !== "progress";
    });
    const stream = this.app.server.stream("load", { model: this.model }, [job.listen]);
    job.stop = () => stream.stop(0);
  }

  // Add this round's turn, in place of the round that it retries, and say what to ask the server.
  ask(round) {
    const { turns, entry } = this;
    if (turns.length && turns.at(-1).round === round.retries) turns.pop();
    const history = turns
      .filter((turn) => turn.text && !turn.error)
      .flatMap((turn) => [
        { role: "user", content: turn.round.prompt },
        { role: "assistant", content: turn.text },
      ]);
    const prompt = entry.kind === "chat" ? [...history, { role: "user", content: round.prompt }] : round.prompt;
    const form = this.own.checked ? this.form : this.app.shared;
    const request = { model: this.model, prompt, ...form.read(), alternatives: ALTERNATIVES };
    this.app.tell("asking", { pane: this, request });
    return { job: this.addTurn(round, request), request };
  }

  addTurn(round, request, more = {}) {
    const { app } = this;
    const turn = new Turn(round, this.entry.kind, {
      request,
      onToken: (index) => app.tell("token", { pane: this, turn, index }),
      onFork: (index, id) => this.fork(turn, turn.forked(index, id)),
      onDiff: async () => (await app.views.open("diff"))?.useReply(turn),
      ...more,
    });
    this.turns.push(turn);
    this.showChat();

    // A load in progress is let go only once this request has joined it, or it would start again.
    let loading = this.job;
    return this.begin((event) => {
      loading?.stop();
      loading = null;
      turn.hear(event);
      markParting(app.panes, round);
      app.tell("reply", { pane: this, turn, event });
    });
  }

  // Write a turn again from a token that the visitor picked. It and the turns after it wait behind "undo".
  fork(turn, request) {
    const { turns, app } = this;
    const at = turns.indexOf(turn);
    const removed = turns.splice(at);
    const original = turn.actions.original ?? removed;
    const onUndo = () => {
      this.stop();
      turns.splice(at, Infinity, ...original);
      this.showChat();
      this.refresh();
      markParting(app.panes, turn.round);
      original[0].paragraph.focus();
    };
    this.stop();
    const job = this.addTurn(turn.round, request, { original, onUndo });
    const stream = app.server.stream("ask", { panes: [request] }, [job.listen]);
    job.stop = () => stream.stop(0);
    turns.at(-1).paragraph.focus({ preventScroll: true });
  }
}
