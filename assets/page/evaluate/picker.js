// Choosing many checkpoints: a run in one go, or any of them by hand.

import { checkpointChips, DownloadNote, fold } from "../controls.js";
import { fill, h, setText, whenChanged } from "../dom.js";

// At most `count`, from the first to the last.
export const spread = (entries, count) =>
  entries.length <= count ? entries : Array.from({ length: count }, (_, at) => entries[Math.round((at * (entries.length - 1)) / (count - 1))]);

export class Picker {
  // `suggest` gives the checkpoints to start with in a run.
  constructor(app, label, suggest, onChange = () => {}) {
    Object.assign(this, { app, suggest, onChange, chosen: new Set(), touched: false });
    this.runs = h("select", { "aria-label": label, onchange: () => this.useRun(this.runs.value) });
    this.count = h("span");
    this.download = new DownloadNote(app);
    this.chips = h("div.chooser");
    this.fold = fold("Choose checkpoints", this.chips);
    this.parts = [this.runs, h("span.aside", {}, this.count, this.download.element), this.fold];
    app.on("catalog", () => this.refresh());
  }

  get offered() {
    return this.app.runs.filter((run) => run.stages);
  }

  // The first run that can be compared with itself at once: the demo, unless the owner brought their own.
  get example() {
    const here = (run) => run.checkpoints.filter((entry) => entry.downloaded).length;
    return this.offered.find((run) => here(run) > 1) ?? this.offered[0];
  }

  get entries() {
    return this.offered.flatMap((run) => run.checkpoints).filter(({ id }) => this.chosen.has(id)).sort((a, b) => a.order - b.order);
  }

  useRun(id) {
    Object.assign(this, { runId: id, touched: false });
    this.refresh();
  }

  close() {
    if (!this.chips.hidden) this.fold.click();
  }

  refresh() {
    const { offered, chosen } = this;
    const run = offered.find(({ id }) => id === this.runId) ?? this.example;
    if (!this.touched) {
      chosen.clear();
      this.suggest(run).forEach(({ id }) => chosen.add(id));
    }
    const options = offered.map(({ id, label }) => [id, label]);
    whenChanged(this.runs, options, () => fill(this.runs, options.map(([value, label]) => h("option", { value }, label))));
    this.runs.value = run.id;
    const runs = [run, ...offered.filter((other) => other !== run)];
    const byHand = () => {
      this.touched = true;
      this.describe();
    };
    const chips = ({ label, checkpoints }) => {
      const groups = checkpointChips(this.app, checkpoints, chosen, byHand);
      for (const legend of groups.map((group) => group.querySelector("legend"))) if (legend.textContent !== label) legend.prepend(`${label}: `);
      return groups;
    };
    whenChanged(this.chips, runs.map((one) => one.checkpoints.map(({ id }) => id)), () => fill(this.chips, runs.flatMap(chips)));
    for (const box of this.chips.querySelectorAll("input")) box.checked = chosen.has(box.value);
    this.describe();
  }

  describe() {
    const { entries } = this;
    setText(this.count, `${entries.length} ${entries.length === 1 ? "checkpoint" : "checkpoints"}, `);
    this.download.show(entries);
    this.onChange();
  }
}
