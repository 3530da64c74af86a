// The token lens is on or off for the whole page. Replies always come with their chances, so it works on any.

import { h } from "../dom.js";
import { term } from "../terms.js";
import { legend } from "./colours.js";

export const lensIsOn = () => document.documentElement.hasAttribute("data-lens");

export function lensSwitch() {
  const onchange = ({ target }) => {
    document.documentElement.toggleAttribute("data-lens", target.checked);
    for (const other of document.querySelectorAll(".lens-switch input")) other.checked = target.checked;
  };
  const title = "Colour each word piece by how sure the model was";
  return h("label.check.lens-switch", { title }, h("input", { type: "checkbox", checked: lensIsOn(), onchange }), "Token lens");
}

export const lensLegend = (...more) =>
  h("p.legend.lens-legend", {}, h("span", {}, "The ", term("chance", "chance"), " it gave each token:"), legend(), more, h("span", {}, "Tap a token to see what else it might have said."));
