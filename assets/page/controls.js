// The small controls that the views' forms have in common.

import { h, setText } from "./dom.js";
import { approve } from "./experts/plan.js";
import * as format from "./format.js";

let folds = 0;

// A link that shows and hides `element`.
export function fold(label, element) {
  element.hidden = true;
  element.id ||= `stepscope-fold-${(folds += 1)}`;
  const onclick = ({ currentTarget }) => {
    element.hidden = !element.hidden;
    currentTarget.setAttribute("aria-expanded", !element.hidden);
  };
  return h("button.link.fold", { "aria-expanded": "false", "aria-controls": element.id, onclick }, label);
}

export function checkbox(label, properties = {}) {
  const input = h("input", { type: "checkbox", ...properties });
  return { input, element: h("label.check", {}, input, label) };
}

// Examples come from these checkpoints in turn, so that each kind among them has one that suits it.
export function examplesFor(entries, defaults) {
  const lists = entries.map((entry) => (entry.examples.length ? entry.examples : defaults[entry.kind]));
  const mixed = [0, 1, 2, 3].flatMap((index) => lists.map((list) => list[index]));
  return [...new Set(mixed.filter(Boolean))].slice(0, 4);
}

export function submitOnEnter(box, submit) {
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  };
}

// On a phone a result begins below the screen, where a visitor would not know that anything had happened.
export function reveal(element, needed = 200) {
  const calm = matchMedia("(prefers-reduced-motion)").matches;
  if (element.getBoundingClientRect().top > innerHeight - needed) element.scrollIntoView({ behavior: calm ? "instant" : "smooth" });
}

export function requireText(box, message) {
  if (box.value.trim()) return true;
  box.setCustomValidity(message);
  box.reportValidity();
  box.setCustomValidity("");
  return false;
}

// One button that starts a job, and stops it while it runs. It stays in place, and so keeps the focus.
export class GoButton {
  constructor(label, start) {
    this.label = label;
    this.stream = null;
    this.element = h("button.button.primary.go", { onclick: () => (this.stream ? this.stream.stop(0) : start()) }, label);
  }

  // `inert` are the controls that would change what is running.
  async follow(stream, inert) {
    const show = (running) => {
      this.stream = running;
      setText(this.element, running ? "Stop" : this.label);
      inert.forEach((element) => (element.inert = Boolean(running)));
    };
    const losingFocus = inert.some((element) => element.contains(document.activeElement));
    show(stream);
    if (losingFocus) this.element.focus({ preventScroll: true });
    await stream.finished;
    show(null);
  }
}

// What these checkpoints would have to download, said before anything starts.
export class DownloadNote {
  constructor(app) {
    this.app = app;
    this.element = h("span.download");
    this.sizes = new Map(); // from the server, for those whose size the registry does not give
  }

  async show(entries) {
    this.entries = entries;
    this.draw();
    const models = entries.filter(({ id, downloaded, size, on_demand }) => !downloaded && !on_demand && !size && !this.sizes.has(id)).map(({ id }) => id);
    if (!models.length) return;
    models.forEach((id) => this.sizes.set(id, undefined));
    const found = await this.app.server.json("sizes", { models }).catch(() => ({}));
    models.forEach((id) => this.sizes.set(id, found[id] ?? null));
    this.draw();
  }

  draw() {
    const sizes = this.entries.filter((entry) => !entry.downloaded).map((entry) => (entry.on_demand ? 0 : (entry.size ?? this.sizes.get(entry.id))));
    const total = sizes.reduce((sum, size) => sum + (size ?? 0), 0);
    const unknown = sizes.filter((size) => size === null).length;
    const onDemand = this.entries.some((entry) => entry.on_demand && !entry.downloaded);
    const parts = [total && format.bytes(total), unknown && `${unknown} of unknown size`, onDemand && "part of a very large model"].filter(Boolean);
    const words = sizes.includes(undefined) ? "finding the download size…" : `the server must first download ${parts.join(", and ")}`;
    setText(this.element, parts.length || sizes.includes(undefined) ? words : "nothing to download");
    this.element.classList.toggle("needed", parts.length > 0);
  }
}

// A model whose experts are fetched on demand says in `element` what it needs, and may wait for a yes.
export async function approveAll(app, entries, element) {
  for (const entry of entries.filter((entry) => entry?.on_demand)) {
    if (!(await approve(app, entry, element))) return false;
  }
  return true;
}

// A checkbox for each of these entries, under its stage's name. `chosen` is a Set of ids, which they change.
export function checkpointChips(app, entries, chosen, onChange) {
  const chip = (entry) => {
    const onchange = ({ target }) => {
      chosen[target.checked ? "add" : "delete"](entry.id);
      onChange();
    };
    return checkbox(entry.label, { value: entry.id, checked: chosen.has(entry.id), onchange }).element;
  };
  const name = (entry) => {
    const run = app.runs.find(({ id }) => id === entry.run);
    return Object.keys(run.stages).length > 1 ? run.stages[entry.stage] : run.label;
  };
  const groups = Map.groupBy(entries, (entry) => `${entry.run} ${entry.stage}`).values();
  return [...groups].map((group) => h("fieldset.picks", {}, h("legend", {}, name(group[0])), group.map(chip)));
}
