// One checkpoint's card on the timeline. It keeps its events, so that the spotlight can show a live copy.

import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { ProgressBar } from "../progress.js";
import { term } from "../terms.js";
import { Turn } from "../turn.js";

export class Moment {
  constructor(app, entry, number, onChoose) {
    Object.assign(this, { app, entry, number });
    this.samples = []; // {request, events, original}
    this.element = h("article.moment.card", { "data-model": entry.id, onclick: onChoose });
    this.copies = [];
    this.showIn(this.element);
  }

  get turns() {
    return this.copies[0].turns;
  }

  // Draw it in this element too, from now until `leave`.
  showIn(element) {
    const copy = { element, head: h("div.head"), progress: new ProgressBar(), body: h("div.samples"), turns: [] };
    fill(element, copy.head, copy.progress.element, copy.body);
    this.copies.push(copy);
    this.drawHead(copy);
    this.drawSamples(copy);
  }

  leave(element) {
    this.copies = this.copies.filter((copy) => copy.element !== element);
  }

  drawHead({ element, head }) {
    const { label, run, stage, loss, tokens_seen: seen } = this.entry;
    const stages = this.app.runs.find(({ id }) => id === run)?.stages ?? {};
    const bits = this.measured?.bits_per_byte;
    const ready = this.samples[0]?.events.find(({ type }) => type === "ready");
    const facts = [
      Object.keys(stages).length > 1 && stages[stage],
      seen && element !== this.element && `${format.count(seen)} tokens seen`,
      loss !== null && `loss ${loss.toFixed(2)}`,
      bits && `measured: ${bits.toFixed(2)} bits per byte`,
      ready && (element === this.element ? ready.precision : `${ready.runtime} · ${ready.precision}`),
    ];
    const notes = element === this.element ? [] : [this.entry.note, ...(ready?.notes ?? [])].filter(Boolean).map((note) => h("p.aside", {}, note));
    const cached = this.samples.length > 0 && this.samples.every(({ events }) => events.some(({ type }) => type === "cached"));
    fill(
      head,
      h("span.number", { "aria-hidden": "true" }, this.number),
      h("div", {}, cached && h("span.badge", {}, term("cached", "Cached")), h("h3", {}, label), h("p.aside", {}, facts.filter(Boolean).join(" · ")), notes),
    );
  }

  drawSamples(copy) {
    copy.turns = this.samples.map((sample, index) => this.replay(sample, index));
    const twins = this.entry.identical_to.map((id) => this.app.entries.get(id)?.label).filter(Boolean);
    const hint = `It will ${this.entry.kind === "chat" ? "answer you" : "carry on from your words"} here.`;
    fill(
      copy.body,
      copy.turns.length ? copy.turns.map((turn) => turn.element) : h("p.aside", {}, hint),
      twins.length > 0 && h("p.remark", {}, `Its weights are identical to those of ${twins.slice(0, 3).join("; ")}${twins.length > 3 ? ` and ${twins.length - 3} more` : ""}.`),
    );
  }

  replay(sample, index) {
    const turn = new Turn({ prompt: sample.request.prompt }, this.entry.kind, {
      request: sample.request,
      onFork: (at, id) => this.fork(index, turn.forked(at, id)),
      onUndo: sample.original && (() => this.swap(index, sample.original)),
    });
    turn.element.classList.add("queued");
    sample.events.forEach((event) => tell(turn, event));
    return turn;
  }

  swap(index, sample) {
    const focused = this.copies.find((copy) => copy.element.contains(document.activeElement));
    this.samples[index].stream?.stop(0);
    this.samples[index] = sample;
    this.redraw();
    focused?.turns[index].paragraph.focus({ preventScroll: true });
  }

  redraw() {
    for (const copy of this.copies) {
      copy.progress.hide();
      this.drawHead(copy);
      this.drawSamples(copy);
    }
  }

  // Start afresh. Returns a listener for each sample's lane.
  begin(request, count, stop) {
    this.measured = null;
    this.samples = Array.from({ length: count }, () => ({ request: { ...request, model: this.entry.id }, events: [] }));
    this.redraw();
    return this.samples.map((sample) => (event) => this.hear(sample, event, stop));
  }

  fork(index, request) {
    const sample = { request, events: [], original: this.samples[index].original ?? this.samples[index] };
    this.swap(index, sample);
    sample.stream = this.app.server.stream("ask", { panes: [request] }, [(event) => this.hear(sample, event, () => sample.stream.stop(0))]);
  }

  hear(sample, event, stop) {
    if (event.type === "measured") this.measured = event;
    else if (event.type !== "progress") sample.events.push(event);
    const index = this.samples.indexOf(sample);
    for (const copy of this.copies) {
      if (["measured", "cached", "ready"].includes(event.type)) this.drawHead(copy);
      if (index < 0) continue;
      if (event.type === "progress" && !copy.turns[index].ended) copy.progress.show(event, stop);
      else if (event.type !== "seed") copy.progress.hide();
      tell(copy.turns[index], event);
    }
  }
}

function tell(turn, event) {
  if (!["seed", "progress"].includes(event.type)) turn.element.classList.remove("queued");
  turn.hear(event);
}
