// Every word of the trade is explained where it stands: by hover, tap or keyboard.

import { h } from "./dom.js";

const TERMS = {
  checkpoint: "A copy of a model, saved at one moment of its training, like a photo of a child at one age.",
  completer: "It has only read text, so it carries on from your words. It does not answer questions.",
  chat: "It had extra training on conversations, so it answers you, and remembers what was said.",
  step: "One round of practice: the model guesses at some text, and is corrected a little.",
  tokens: "Models read and write in tokens: words or pieces of words. This is how many it had practised on.",
  chance: "A model writes one token (a word or a piece of one) at a time, and first gives every possible token a chance of coming next.",
  bits: "How surprised a model is by a text, for each letter of it. Lower is better, and it is fair between any two models.",
  loss: "How wrong the model's guesses at the next piece of text were. Lower is better.",
  lr: "How large a correction each step of training was making at this point.",
  parameters: "The numbers inside the model that training adjusts. More of them can hold more.",
  engine:
    "The program that runs the model, and how exactly its numbers are kept: float32 is exact, float16 " +
    "very nearly so, and names with a Q are compressed. “Checked” means that its answers were compared with float32’s.",
  seed: "Models roll dice to choose each token. All panes share the rolls, which this number sets, so a difference between them comes from the models.",
  speed: "Tokens are words or pieces of words. This is how many are written each second.",
  first: "How long the latest reply took to start, once its model was loaded.",
  queue: "Requests that are waiting for a model to load, or for their turn.",
  evictions: "How often an idle model was unloaded to make room for another.",
  memory: "A model must be in the server's memory (RAM) to run. The bar's full width is all that there is.",
};

// A view adds the words that only it uses.
export const defineTerms = (more) => Object.assign(TERMS, more);

export const term = (name, label) => h("button.term", { "data-term": name }, label);

export function explainTerms(page) {
  const tip = page.querySelector(".tip");
  let owner = null;

  function hide() {
    owner?.removeAttribute("aria-describedby");
    owner = null;
    tip.hidden = true;
  }

  function show(event) {
    const target = event.target.closest?.(".term");
    hide();
    if (!target) return;
    owner = target;
    owner.setAttribute("aria-describedby", tip.id);
    tip.textContent = TERMS[target.dataset.term];
    tip.hidden = false;
    const at = target.getBoundingClientRect();
    const widest = document.documentElement.clientWidth - tip.offsetWidth - 8;
    const below = at.bottom + 6 + tip.offsetHeight < innerHeight;
    tip.style.left = `${Math.max(8, Math.min(at.left, widest))}px`;
    tip.style.top = `${below ? at.bottom + 6 : at.top - 6 - tip.offsetHeight}px`;
  }

  for (const type of ["pointerover", "focusin", "click"]) page.addEventListener(type, show);
  page.addEventListener("focusout", hide);
  // The keyboard's focus scrolls a term into view, which must not take its tip away.
  addEventListener("scroll", () => (owner && owner === document.activeElement ? show({ target: owner }) : hide()), { passive: true });
  addEventListener("keydown", (event) => event.key === "Escape" && hide());
}
