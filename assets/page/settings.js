// The sampling settings: one form shared by all panes, and one of the same shape in each pane.

import { h } from "./dom.js";

const SLIDERS = [
  ["max_tokens", "Length", "The most tokens (word pieces) in a reply.", 8, 1024, 8, 128],
  ["temperature", "Randomness (temperature)", "At 0 it always picks its likeliest token.", 0, 2, 0.05, 0.8],
  ["top_k", "Shortlist (top-k)", "Pick among this many likeliest tokens; 0 allows all.", 0, 200, 1, 50],
  ["top_p", "Cut-off (top-p)", "Below 1, the least likely tokens are left out.", 0.05, 1, 0.05, 1],
  ["repetition_penalty", "Repetition penalty", "Above 1, it avoids tokens that it has seen.", 1, 2, 0.05, 1],
];

const field = (label, hint, input, output) =>
  h("label.field", {}, h("span.name", {}, label, output), input, h("span.hint", {}, hint));

export class SettingsForm {
  constructor(defaults = {}) {
    this.inputs = {};
    const sliders = SLIDERS.map(([name, label, hint, min, max, step, usual]) => {
      const value = defaults[name] ?? usual;
      const output = h("span.value", { "aria-hidden": "true" }, String(value));
      const oninput = (event) => (output.textContent = event.target.value);
      this.inputs[name] = h("input", { type: "range", name, min, max, step, value, oninput });
      return field(label, hint, this.inputs[name], output);
    });
    const text = (name, placeholder, more) =>
      (this.inputs[name] = h("input", { type: "text", name, placeholder, autocomplete: "off", ...more }));
    this.element = h(
      "div.settings",
      {},
      sliders,
      field("Seed", "The same number gives the same luck again.", text("seed", "New each time", { inputMode: "numeric", maxLength: 20 })),
      field("Stop at", "End a reply at this text. Write \\n for a new line.", text("stop", "Nothing", { maxLength: 200 })),
      field("Standing instruction", "A system prompt, which only chat models read.", text("system", "None")),
    );
  }

  copy(other) {
    this.write(new Map(other.values()));
  }

  // Names and values, as a link holds them. `drawn` stands in for a seed that was left empty.
  values(drawn, prefix = "") {
    return Object.entries(this.inputs).map(([name, { value }]) => [prefix + name, name === "seed" && !value.trim() ? (drawn ?? "") : value]);
  }

  write(values, prefix = "") {
    for (const [name, input] of Object.entries(this.inputs)) {
      if (!values.has(prefix + name)) continue;
      input.value = values.get(prefix + name);
      input.dispatchEvent(new Event("input"));
    }
  }

  read() {
    const { seed, stop, system } = this.inputs;
    const settings = Object.fromEntries(SLIDERS.map(([name]) => [name, Number(this.inputs[name].value)]));
    settings.seed = seed.value.trim() || null; // the server says so if it is no number
    settings.stop = stop.value ? [stop.value.replaceAll("\\n", "\n")] : [];
    return { settings, system: system.value };
  }
}
