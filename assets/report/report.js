// The report's replies read well without this. It adds dark mode, the curves, the slider and each token's alternatives.

import { drawChart, onPick } from "../page/chart.js";
import { explainTips } from "../page/tips.js";

const dark = matchMedia("(prefers-color-scheme: dark)");
const followTheme = () => document.body.classList.toggle("dark", dark.matches);
dark.onchange = followTheme;
followTheme();
explainTips();
document.querySelector(".lens-switch")?.addEventListener("change", () => document.querySelector("main")?.classList.toggle("lens"));

/**
 * @param {ParentNode} parent
 * @param {string} selector
 */
const within = (parent, selector) => /** @type {HTMLElement[]} */ ([...parent.querySelectorAll(selector)]);

for (const section of within(document, "[data-kind=timeline]")) {
  const slider = /** @type {HTMLInputElement} */ (section.querySelector(".scrub input"));
  const cards = within(section, ".moment");
  const choose = (/** @type {number} */ index) => {
    Object.assign(slider, { value: index, ariaValueText: cards[index].dataset.label });
    cards.forEach((card, other) => card.classList.toggle("chosen", other === index));
    section.querySelector(".spotlight")?.replaceChildren(...cards[index].cloneNode(true).childNodes);
    for (const plot of within(section, "[data-figure]")) {
      plot.dataset.chosen = cards[index].dataset.model;
      drawChart(plot);
    }
  };
  slider.oninput = () => choose(Number(slider.value));
  cards.forEach((card, index) => (card.onclick = () => choose(index)));
  onPick(section, (id) => choose(cards.findIndex((card) => card.dataset.model === id)));
  section.classList.add("alive");
  choose(0);
}
within(document, "[data-figure]").forEach(drawChart);
