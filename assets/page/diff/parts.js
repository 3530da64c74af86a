// What the Diff tab's panels have in common.

import { h } from "../dom.js";
import * as format from "../format.js";

export const panel = (name, title, about, ...content) => h(`section.card.${name}`, {}, h("h2", {}, title), h("p.aside", {}, about), ...content);

export const scroller = (label, table) => h("div.scroller", { tabIndex: 0, role: "group", "aria-label": label }, table);

export const bar = (share) => h("span.bar", { "aria-hidden": "true" }, h("span", { style: `width:${100 * Math.min(1, share)}%` }));

export const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`;

// A change in log-probability, as a factor.
export function times(change) {
  const factor = Math.exp(Math.abs(change));
  if (factor < 1.01) return "as likely as before";
  const size = factor < 1.5 ? `${factor.toFixed(2)}×` : factor < 1e15 ? `${factor < 10 ? factor.toFixed(1) : format.count(Number(factor.toPrecision(2)))}×` : "vastly";
  return `${size} ${change > 0 ? "more" : "less"} likely`;
}
