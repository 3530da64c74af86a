// The page's state: the checkpoints on offer, the panes, and the pulse that keeps both current.

import { Composer } from "./composer.js";
import { Curve } from "./curve.js";
import { setText, showNotice } from "./dom.js";
import * as experts from "./experts/panel.js";
import * as probes from "./probes.js";
import { LETTERS, Pane } from "./pane.js";
import { Server } from "./server.js";
import { SettingsForm } from "./settings.js";
import { restore } from "./share/compare.js";
import { Telemetry } from "./telemetry.js";
import { markFailedChecks } from "./turn.js";
import { Views } from "./views.js";
import { explainTerms } from "./terms.js";

const PULSE_MS = 1000;

// Its events, each with a `detail`: "catalog"; "pulse" (the telemetry report); "asking" ({pane, request}, which a
// listener may add to); "reply" ({pane, turn, event}); "token" ({pane, turn, index}), when one is clicked.
class App extends EventTarget {
  constructor(page, server) {
    super();
    this.page = page;
    this.server = server;
    this.runs = [];
    this.entries = new Map();
    this.states = {}; // by checkpoint: its resident copy, if it has one
    this.panes = [];
    this.active = null; // the pane that a click on the curve changes
    this.shared = new SettingsForm();
    this.composer = new Composer(this, page.querySelector(".composer"));
    this.curve = new Curve(this, page.querySelector(".curve"));
    this.telemetry = new Telemetry(this, page.querySelector(".telemetry"));
    this.addButton = page.querySelector(".add-pane");
    this.addButton.onclick = () => this.addPane(this.nextModel()).select.focus();
    this.views = new Views(this);
    for (const panel of [experts, probes]) panel.mount(this, page.querySelector(".panels"));
  }

  tell(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  on(type, listener) {
    this.addEventListener(type, (event) => listener(event.detail));
  }

  async pulse() {
    if (this.views.secret && this.views.started) return;
    this.stale = true;
    if (this.pulsing) return;
    this.pulsing = true;
    let problem = null;
    try {
      while (this.stale) {
        this.stale = false;
        const report = await this.server.json(`pulse?since=${this.telemetry.since}`);
        this.states = report.states;
        if (report.version !== this.version) this.takeCatalog(await this.server.json("catalog"));
        this.panes.forEach((pane) => pane.refresh());
        markFailedChecks(this.page, report.failed_checks);
        this.telemetry.show(report);
        this.tell("pulse", report);
      }
    } catch (error) {
      problem = error.message;
      this.version = null; // a restarted server may offer other checkpoints
    }
    showNotice(this.page.querySelector(".offline"), problem);
    this.pulsing = false;
  }

  takeCatalog({ version, title, selection, runs, examples, waiting }) {
    if (waiting && !this.panes.length) throw new Error("Training has not saved a checkpoint yet. This page will open by itself when it does.");
    const entries = new Map(runs.flatMap((run) => run.checkpoints).map((entry) => [entry.id, entry]));
    for (const pane of this.panes) {
      // A run in training may delete its old checkpoints. The pane keeps its place and its chat.
      if (entries.has(pane.model)) continue;
      const gone = { ...pane.entry, run: pane.model, note: "This checkpoint is no longer on offer. Choose another." };
      entries.set(gone.id, gone);
      runs.push({ id: gone.run, label: "No longer on offer", checkpoints: [gone] });
    }
    Object.assign(this, { version, runs, examples, entries });
    if (title) setText(this.page.querySelector("h1"), title);
    if (!entries.size) throw new Error("There are no checkpoints yet. They will appear here as they are found.");
    if (!this.panes.length) {
      restore(this);
      if (!this.panes.length) selection.slice(0, LETTERS.length).forEach((model) => this.addPane(model));
      while (this.panes.length < 2) this.addPane(this.nextModel());
    }
    this.composer.form.inert = false; // until now, sending would have reloaded the page or asked no pane
    this.selectionChanged();
    this.views.start();
    this.tell("catalog");
  }

  // The latest checkpoint of the first pane's run that is not on screen, or else any that is not.
  nextModel() {
    const unused = [...this.entries.values()].filter(({ id }) => !this.panes.some((pane) => pane.model === id));
    const sameRun = unused.findLast((entry) => entry.run === this.panes[0]?.entry.run);
    return (sameRun ?? unused[0] ?? this.panes[0].entry).id;
  }

  addPane(model) {
    const letter = LETTERS.find((candidate) => !this.panes.some((pane) => pane.letter === candidate));
    const pane = (this.active = new Pane(this, letter, model));
    const index = LETTERS.indexOf(letter);
    this.page.querySelector(".panes").insertBefore(pane.element, this.panes[index]?.element ?? null);
    this.panes.splice(index, 0, pane);
    this.selectionChanged();
    return pane;
  }

  removePane(pane) {
    pane.stop();
    pane.element.remove();
    this.panes = this.panes.filter((other) => other !== pane);
    this.active = this.panes.at(-1);
    this.selectionChanged();
    this.addButton.focus();
  }

  selectionChanged() {
    this.page.querySelector(".panes").dataset.count = this.panes.length;
    this.addButton.disabled = this.panes.length === LETTERS.length;
    this.panes.forEach((pane) => pane.refresh());
    this.composer.showExamples(this.examples);
    this.curve.update();
  }

  say(message) {
    setText(this.page.querySelector(".spoken"), message);
  }
}

export function start(page, root) {
  const app = new App(page, new Server(root));
  explainTerms(page);
  app.pulse();
  setInterval(() => document.hidden || app.pulse(), PULSE_MS);
}
