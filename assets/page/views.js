// The tabs. A view's module is fetched when its tab is first opened, and its `mount(app, element)` is called once.
// It may return {show, hide}, to hear of its tab being opened and left.

import { fill, h } from "./dom.js";
import { UNREACHABLE } from "./server.js";

const VIEWS = { compare: "Compare", timeline: "Timeline", diff: "Diff", experts: "Experts", evaluate: "Evaluate", blind: "Blind test" };

export class Views {
  constructor(app) {
    this.app = app;
    this.current = "compare";
    this.mounted = new Map([["compare", {}]]);
    this.tabs = app.page.querySelector(".tabs");
    const tab = ([name, label]) => h("button", { "data-tab": name, "aria-current": name === this.current, onclick: () => this.open(name) }, label);
    fill(this.tabs, Object.entries(VIEWS).map(tab));
    const sections = Object.entries(VIEWS).slice(1).map(([name, label]) => h("section.view", { "data-view": name, "aria-label": label, hidden: true }));
    this.element("compare").after(...sections);
  }

  // The pulse says which models are busy, which would give a blind round away.
  get secret() {
    return this.current === "blind";
  }

  element(name) {
    return this.app.page.querySelector(`[data-view="${name}"]`);
  }

  // Once the checkpoints are known, open the view that the address or an early click asked for.
  start() {
    if (this.started) return;
    this.started = true;
    const named = new URLSearchParams(location.search).get("tab");
    this.open(this.current === "compare" && Object.hasOwn(VIEWS, named) ? named : this.current);
  }

  // Resolves to what the view's `mount` returned.
  async open(name) {
    const left = this.mounted.get(this.current);
    if (name !== this.current) Promise.resolve(left).then((view) => view?.hide?.());
    this.current = name;
    for (const tab of this.tabs.children) tab.setAttribute("aria-current", tab.dataset.tab === name);
    for (const other of Object.keys(VIEWS)) this.element(other).hidden = other !== name;
    if (!this.started) return null;
    if (!this.mounted.has(name)) this.mounted.set(name, this.mount(name));
    const view = await this.mounted.get(name);
    if (name === "compare") this.app.curve.draw();
    view?.show?.();
    return view;
  }

  async mount(name) {
    const module = await import(`./${name}/view.js`).catch(() => null);
    if (module) return module.mount(this.app, this.element(name));
    fill(this.element(name), h("p.notice", { role: "alert" }, `${UNREACHABLE} Then reload the page.`));
  }
}
