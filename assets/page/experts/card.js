// One pane's routing, live: which experts its reply uses, and where each of them is kept.

import { fill, h, setText, whenChanged } from "../dom.js";
import * as format from "../format.js";
import { term } from "../terms.js";
import { Grid, key } from "./grid.js";
import { Loads, percent } from "./loads.js";

const PLACES = {
  r: { words: "in memory", cell: { colour: "--good", strength: 1 } },
  d: { words: "on disk", cell: { colour: "--run-2", strength: 1, height: 0.45 } },
  ".": { words: "remote", cell: {} },
};

function figures(...items) {
  const values = items.map(() => h("dd", {}, "–"));
  const element = h("dl.figures", {}, items.map(([name, label], index) => h("div", {}, h("dt", {}, name ? term(name, label) : label), values[index])));
  return { element, show: (...texts) => texts.forEach((text, index) => setText(values[index], text ?? "–")) };
}

export class Card {
  constructor(pane) {
    this.pane = pane;
    this.title = h("strong");
    this.scope = h("select", { "aria-label": "Whose tokens to count", onchange: () => this.draw() }, h("option", { value: "reply" }, "This reply"), h("option", { value: "all" }, "All visitors"));
    this.grid = new Grid(`How often each expert was picked in pane ${pane.letter}`);
    this.caption = h("span.token");
    this.picks = h("ol.picks-by-layer");
    this.list = h("details", { ontoggle: () => this.draw() }, h("summary", {}, "This token's experts, as a list"), this.picks);
    this.figures = figures(["activeParameters", "Active parameters"], ["balance", "Load balance"], ["unused", "Unused experts"]);
    this.places = new Grid(`Where each expert of pane ${pane.letter} is kept`);
    this.counts = [h("span"), h("span"), h("span")];
    this.cacheFigures = figures(["hits", "Found in memory"], ["fetched", "Fetched per token"], [null, "Memory"], [null, "Disk"]);
    this.diskFull = h("p.remark", { hidden: true }, "The disk is full, so new experts are not being kept on it.");
    const placesKey = key(["ram", this.counts[0]], ["disk", this.counts[1]], ["remote", this.counts[2]]);
    this.cache = h("div.cache", { hidden: true }, placesKey, this.places.element, this.cacheFigures.element, this.diskFull);
    const routing = h("div", {}, key(["ramp", "picked more often"], ["dot", this.caption]), this.grid.element, this.figures.element);
    this.element = h(
      "section.routing.card",
      { "data-letter": pane.letter, "aria-label": `Experts in pane ${pane.letter}` },
      h("div.heading", {}, h("h2", {}, h("span.letter", {}, pane.letter), this.title, " ", term("experts", "experts"), " active"), this.scope),
      h("div.maps", {}, routing, this.cache),
      this.list,
    );
  }

  // `record` is a turn's {tokens, loads}; `index` is the token that was clicked, if one was.
  show(statistics, record, index, watching) {
    Object.assign(this, { statistics, record, index, watching });
    this.draw();
  }

  draw() {
    const { statistics, record, index } = this;
    const { experts: width, expert_layers: layers, parameters, active_parameters: active } = statistics;
    const token = record?.tokens.at(index ?? -1);
    const route = token?.experts.length ? token.experts : null;
    const everyone = Object.assign(new Loads(width), { counts: statistics.counts, tokens: statistics.tokens });
    const loads = this.scope.value === "all" ? everyone : (record?.loads ?? new Loads(width));
    const most = Math.max(1, ...loads.counts.map((row) => Math.max(...row)));
    const count = (row, column) => loads.counts[row]?.[column] ?? 0;
    const marked = (row, column) => route?.[row].includes(column);
    setText(this.title, `${statistics.active ?? "Some"} of ${width}`);
    setText(this.caption, this.words(token, route));
    this.grid.show({
      layers,
      width,
      cell: (row, column) => ({ strength: count(row, column) && 0.12 + (0.88 * count(row, column)) / most, marked: marked(row, column) }),
      describe: (row, column) => `${count(row, column)} of ${format.whole(loads.tokens)} tokens${marked(row, column) ? ", and this one" : ""}`,
    });
    this.figures.show(
      active && `${format.count(active)} of ${format.count(parameters)}`,
      loads.tokens ? percent(loads.balance) : null,
      loads.tokens ? `${format.whole(loads.unused)} of ${format.whole(width * layers.length)}` : null,
    );
    const listed = this.list.open ? (route ?? []) : [];
    whenChanged(this.picks, listed, () => fill(this.picks, listed.map((picked, row) => h("li", {}, h("b", {}, `Layer ${layers[row]}: `), picked.join(", ")))));
    this.cache.hidden = !statistics.cache;
    if (statistics.cache) this.drawCache(statistics.cache, layers, width);
  }

  words(token, route) {
    if (!this.watching) return "the owner has switched watching off";
    if (!token) return "for the newest token";
    if (!route) return "this model's routes are not available";
    const piece = (token.chosen?.piece ?? token.text).trim(); // its text may still be held back
    const text = piece ? `“${piece}”` : "a space";
    return this.index === undefined ? `for ${text} (click any word)` : `for ${text}, token ${this.index + 1}`;
  }

  drawCache(cache, layers, width) {
    const place = (row, column) => PLACES[cache.where[row][column]];
    this.places.show({ layers, width, cell: (...at) => place(...at).cell, describe: (...at) => place(...at).words });
    [cache.in_ram, cache.on_disk, cache.remote].forEach((count, index) => setText(this.counts[index], `${format.whole(count)} ${Object.values(PLACES)[index].words}`));
    const filled = (used, cap) => `${format.bytes(used)} of ${format.bytes(cap)}`;
    this.cacheFigures.show(
      cache.hit_rate === null ? null : percent(cache.hit_rate),
      cache.tokens ? format.bytes(cache.disk_cap_bytes || cache.fetches ? cache.bytes_per_token : cache.disk_bytes_per_token) : null,
      filled(cache.ram_bytes, cache.ram_cap_bytes),
      cache.disk_cap_bytes ? filled(cache.disk_bytes, cache.disk_cap_bytes) : "no cache",
    );
    this.diskFull.hidden = !cache.disk_full;
  }
}
