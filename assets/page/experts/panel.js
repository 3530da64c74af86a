// Under the panes: a live card for each mixture of experts on screen, and one line for the dense models.

import { h, setText } from "../dom.js";
import { term } from "../terms.js";
import { Card } from "./card.js";
import { Loads } from "./loads.js";
import "./words.js";

class Panel {
  constructor(app, panels) {
    this.app = app;
    this.known = new Map(); // by checkpoint: its latest statistics, which outlast its being unloaded
    this.records = new WeakMap(); // by turn
    this.clicked = new WeakMap(); // by pane
    this.cards = new Map(); // by pane
    this.watching = true;
    this.element = h("div.experts.live", { hidden: true });
    this.names = h("span");
    this.dense = h("p.no-experts", { hidden: true }, this.names, term("experts", "experts"), ".");
    app.page.querySelector(".panes").after(this.element);
    panels.append(this.dense);
    app.on("pulse", (report) => this.take(report));
    app.on("reply", (detail) => this.hear(detail));
    app.on("token", ({ pane, turn, index }) => {
      this.clicked.set(pane, { turn, index });
      this.draw();
    });
    app.page.querySelector(".panes").addEventListener("change", () => this.draw());
  }

  take(report) {
    this.watching = report.watch_experts;
    for (const [model, { id }] of Object.entries(report.states)) {
      const { experts, runtime } = report.resident.find((resident) => resident.id === id) ?? {};
      if (runtime && (!experts.has_experts || experts.expert_layers.length)) this.known.set(model, experts);
    }
    this.draw();
  }

  hear({ pane, turn, event }) {
    if (event.type === "started") this.clicked.delete(pane);
    if (event.type !== "token") return;
    if (!this.records.has(turn)) this.records.set(turn, { tokens: [], counted: 0 });
    this.records.get(turn).tokens.push(event);
    if (event.experts.length) this.draw();
  }

  // Tokens may come before the pulse that tells how many experts there are.
  record(turn, width) {
    const record = turn && this.records.get(turn);
    if (!record) return null;
    record.loads ??= new Loads(width);
    for (const { experts } of record.tokens.slice(record.counted)) if (experts.length) record.loads.add(experts);
    return Object.assign(record, { counted: record.tokens.length });
  }

  draw() {
    const { panes } = this.app;
    const routed = panes.filter((pane) => this.known.get(pane.model)?.has_experts);
    this.cards = new Map(routed.map((pane) => [pane, this.cards.get(pane) ?? new Card(pane)]));
    const elements = [...this.cards.values()].map((card) => card.element);
    if (elements.length !== this.element.children.length || elements.some((element) => !element.parentNode)) this.element.replaceChildren(...elements);
    this.element.hidden = !routed.length;
    for (const [pane, card] of this.cards) {
      const statistics = this.known.get(pane.model);
      const clicked = this.clicked.get(pane);
      const { turn, index } = pane.turns.includes(clicked?.turn) ? clicked : { turn: pane.turns.at(-1) };
      card.show(statistics, this.record(turn, statistics.experts), index, this.watching);
    }

    const dense = panes.filter((pane) => this.known.get(pane.model)?.has_experts === false).map((pane) => pane.letter);
    const listed = new Intl.ListFormat("en").format(dense);
    setText(this.names, dense.length > 1 ? `${listed} are dense models: they have no ` : `${listed} is a dense model: it has no `);
    this.dense.hidden = !dense.length;
  }
}

export function mount(app, panels) {
  return new Panel(app, panels);
}
