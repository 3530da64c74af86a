// Whatever has a `data-tip` explains itself: by hover, tap or keyboard.

import { screenEdges } from "./screen.js";

/**
 * Put a floating element just below a place, or above it where the screen ends.
 * @param {HTMLElement} floating
 * @param {DOMRect} at
 */
export function placeBeside(floating, at) {
  const { offsetWidth: width, offsetHeight: height } = floating;
  const { top, bottom } = screenEdges();
  const below = at.bottom + 5 + height < bottom || at.top - 5 - height < top;
  floating.style.left = `${Math.max(8, Math.min(at.left - 8, document.documentElement.clientWidth - width - 8))}px`;
  floating.style.top = `${below ? at.bottom + 5 : at.top - 5 - height}px`;
}

export function explainTips() {
  const tip = Object.assign(document.createElement("div"), { className: "stepscope tip", id: "stepscope-tip", role: "tooltip", hidden: true });
  document.body.append(tip);
  /** @type {HTMLElement | null} */
  let owner = null;

  /** @param {EventTarget | null} target */
  function show(target) {
    owner?.removeAttribute("aria-describedby");
    owner = target instanceof Element ? target.closest(".stepscope [data-tip]") : null;
    tip.hidden = !owner;
    if (!owner) return;
    owner.setAttribute("aria-describedby", tip.id);
    tip.textContent = owner.dataset.tip ?? "";
    placeBeside(tip, owner.getBoundingClientRect());
  }

  for (const type of ["pointerover", "focusin", "click"]) addEventListener(type, ({ target }) => show(target), true);
  addEventListener("focusout", () => show(null));
  // The keyboard's focus scrolls a term into view, which must not take its tip away.
  addEventListener("scroll", () => show(owner === document.activeElement ? owner : null), { passive: true });
  addEventListener("keydown", ({ key }) => key === "Escape" && show(null));
}
