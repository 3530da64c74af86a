// The bar that follows a model from download to memory.

import { h, setText } from "./dom.js";
import * as format from "./format.js";

const STAGES = {
  waiting: "Waiting for a turn",
  downloading: "Downloading",
  converting: "Preparing a faster copy (first time only)",
  loading: "Loading into memory",
};

export class ProgressBar {
  constructor() {
    this.label = h("span.stage");
    this.figures = h("span.numbers");
    this.bar = h("progress", { "aria-label": "Loading" });
    this.cancel = h("button.link.cancel", {}, "Cancel");
    this.element = h("div.loading", { hidden: true }, h("div.row", {}, this.label, this.cancel), this.bar, this.figures);
  }

  show({ stage, done, total, bytes_per_second: rate, detail, position }, onCancel) {
    const figures = total ? [`${format.bytes(done)} of ${format.bytes(total)}`] : [];
    if (total && rate) {
      figures.push(`${format.bytes(rate)}/s`, `${format.seconds(Math.max(1, (total - done) / rate))} left`);
    }
    if (position) figures.push(position === 1 ? "You are next." : `You are number ${position} in the queue.`);
    setText(this.label, detail || STAGES[stage]);
    setText(this.figures, figures.join(" · "));
    if (total) this.bar.value = done / total;
    else this.bar.removeAttribute("value");
    this.cancel.onclick = onCancel;
    this.element.hidden = false;
  }

  hide() {
    this.element.hidden = true;
  }
}
