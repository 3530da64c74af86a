// The card that opens on a token: by hover, by tap, or by the arrow keys. The page has one.

import { fill, h } from "../dom.js";
import { chance } from "./colours.js";

const OPEN_MS = 120;
const CLOSE_MS = 250; // long enough to move the pointer onto the card

const card = h("div.token-card", { hidden: true, role: "dialog", "aria-label": "About this token", "aria-live": "polite" });
let shown = null; // {token, text, pinned}
let timer;

function later(action, delay) {
  clearTimeout(timer);
  timer = setTimeout(action, delay);
}

export function closeCard() {
  clearTimeout(timer);
  if (card.contains(document.activeElement)) shown?.text.focus({ preventScroll: true });
  shown?.token.classList.remove("inspected");
  shown = null;
  card.hidden = true;
}

function place() {
  if (!shown) return;
  const at = shown.token.getClientRects()[0];
  if (!at) return closeCard();
  const below = at.bottom + 4 + card.offsetHeight < innerHeight || at.top < card.offsetHeight + 4;
  card.style.left = `${Math.max(8, Math.min(at.left - 12, document.documentElement.clientWidth - card.offsetWidth - 8))}px`;
  card.style.top = `${below ? at.bottom + 4 : at.top - 4 - card.offsetHeight}px`;
}

function open(token, text, content, pinned) {
  closeCard();
  if (!content || !token.isConnected) return;
  shown = { token, text, pinned };
  token.classList.add("inspected");
  text.closest("#stepscope").append(card);
  fill(card, content);
  card.hidden = false;
  place();
}

const leave = () => shown?.pinned || later(closeCard, CLOSE_MS);
card.onpointerenter = () => clearTimeout(timer);
card.onpointerleave = (event) => event.pointerType === "mouse" && leave();
card.onkeydown = (event) => {
  const buttons = [...card.querySelectorAll("button")];
  const move = { ArrowDown: 1, ArrowUp: -1, Tab: event.shiftKey ? -1 : 1 }[event.key];
  if (!move) return;
  event.preventDefault();
  const next = buttons[buttons.indexOf(document.activeElement) + move];
  if (next) next.focus();
  else if (event.key === "Tab") closeCard();
};
addEventListener("keydown", (event) => event.key === "Escape" && closeCard());
addEventListener("pointerdown", (event) => card.contains(event.target) || closeCard());
addEventListener("scroll", place, { capture: true, passive: true });

// `text` holds elements with a data-index. `describe(index)` gives the card's content, or nothing.
export function inspectable(text, { describe, label, byPointer = () => true, onPick = () => {} }) {
  const tokenAt = (event) => event.target.closest("[data-index]");
  const show = (token, pinned) => open(token, text, describe(Number(token.dataset.index)), pinned);
  let current = null;
  text.tabIndex = 0;
  text.setAttribute("role", "group");
  text.setAttribute("aria-label", `${label}. The left and right arrow keys go through its tokens.`);

  text.onpointerover = (event) => {
    const token = tokenAt(event);
    if (event.pointerType !== "mouse" || event.buttons || shown?.pinned || !byPointer()) return;
    if (token) later(() => show(token, false), OPEN_MS);
    else leave();
  };
  text.onpointerleave = (event) => event.pointerType === "mouse" && leave();
  text.onclick = (event) => {
    const token = tokenAt(event);
    if (!token || !getSelection().isCollapsed) return;
    current = token;
    if (byPointer()) show(token, true);
    onPick(Number(token.dataset.index));
  };
  text.onblur = (event) => event.relatedTarget && !card.contains(event.relatedTarget) && shown?.text === text && closeCard();
  text.onkeydown = (event) => {
    const tokens = [...text.querySelectorAll("[data-index]:not(:empty)")];
    const at = tokens.indexOf(current);
    const entering = ["Enter", "ArrowDown"].includes(event.key) && shown?.text === text;
    const next = tokens[{ ArrowRight: at + 1, ArrowLeft: Math.max(0, at - 1), Home: 0, End: tokens.length - 1, Enter: Math.max(0, at) }[event.key]];
    if (!entering && !next) return;
    event.preventDefault();
    if (entering) return card.querySelector("button")?.focus();
    current = next;
    next.scrollIntoView({ block: "nearest" });
    show(next, true);
    onPick(Number(next.dataset.index));
  };
}

// A line of a card: a name, a bar and a chance. With `onclick` it is a button.
export function chanceRow(name, logprob, { onclick, marked } = {}) {
  const bar = h("span.bar", { "aria-hidden": "true" }, h("span", { style: `width:${100 * Math.exp(logprob)}%` }));
  const row = h(onclick ? "button.row" : "div.row", onclick ? { onclick } : {}, name, bar, h("span.chance", {}, chance(logprob)));
  row.classList.toggle("marked", Boolean(marked));
  return row;
}
