// The report reads well without this. It adds dark mode, the slider and each token's alternatives.

const page = document.querySelector("#stepscope");
const dark = matchMedia("(prefers-color-scheme: dark)");
(dark.onchange = () => document.body.classList.toggle("dark", dark.matches))();
document.querySelector("#lens").onchange = ({ target }) => document.documentElement.toggleAttribute("data-lens", target.checked);

for (const section of document.querySelectorAll("[data-kind=timeline]")) {
  const slider = section.querySelector("input");
  const cards = [...section.querySelectorAll(".moment")];
  const pick = (index) => {
    slider.value = index;
    slider.setAttribute("aria-valuetext", cards[index].dataset.label);
    cards.forEach((card, other) => card.classList.toggle("chosen", other === index));
    for (const pin of section.querySelectorAll(".pin")) pin.classList.toggle("chosen", Number(pin.dataset.index) === index);
    section.querySelector(".spotlight").replaceChildren(...cards[index].cloneNode(true).children);
  };
  slider.oninput = () => pick(Number(slider.value));
  cards.forEach((card, index) => (card.onclick = () => pick(index)));
  for (const area of section.querySelectorAll(".area")) {
    area.onclick = ({ clientX }) => {
      const distance = (pin) => Math.abs(pin.getBoundingClientRect().left + pin.offsetWidth / 2 - clientX);
      const [nearest] = [...area.querySelectorAll(".pin")].sort((a, b) => distance(a) - distance(b));
      if (nearest) pick(Number(nearest.dataset.index));
    };
  }
  section.classList.add("alive");
  pick(0);
}

const tip = page.querySelector(".tip");
function explain({ target }) {
  tip.hidden = !target.dataset.tip;
  if (tip.hidden) return;
  tip.textContent = target.dataset.tip;
  const at = target.getBoundingClientRect();
  const below = at.bottom + 6 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(8, Math.min(at.left, document.documentElement.clientWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${below ? at.bottom + 6 : at.top - 6 - tip.offsetHeight}px`;
}
for (const type of ["pointerover", "click"]) page.addEventListener(type, explain);
addEventListener("scroll", () => (tip.hidden = true), { passive: true });
