// The card that opens on a token: by hover, by tap, or by the arrow keys. The page has one, which Python fills in.

import { placeBeside } from "./tips.js";

const OPEN_MS = 120;
const CLOSE_MS = 250; // long enough to move the pointer onto the card

/** @typedef {{describe: (text: string, index: number) => Promise<string>, act: (data: object) => void}} Owner */
/** @typedef {{token: HTMLElement, text: HTMLElement, pinned: boolean, owner: Owner, early?: string[]}} Shown `early` holds the keys that were meant for the card before it came. */

const card = document.createElement("div");
Object.assign(card, { className: "stepscope token-card", hidden: true, role: "dialog", ariaLabel: "About this token", ariaLive: "polite" });
/** @type {Shown | null} */
let shown = null;
/** @type {ReturnType<typeof setTimeout> | undefined} */
let timer;

/**
 * @param {() => void} action
 * @param {number} delay
 */
function later(action, delay) {
  clearTimeout(timer);
  timer = setTimeout(action, delay);
}

function close() {
  clearTimeout(timer);
  if (card.contains(document.activeElement)) shown?.text.focus({ preventScroll: true });
  shown?.token.classList.remove("inspected");
  shown = null;
  card.hidden = true;
}

function place() {
  const at = shown?.token.getClientRects()[0];
  if (at) placeBeside(card, at);
  else if (shown) close();
}

/** @param {Shown} wanted */
async function open(wanted) {
  close();
  shown = wanted;
  wanted.token.classList.add("inspected");
  const html = await wanted.owner.describe(wanted.text.dataset.inspect ?? "", Number(wanted.token.dataset.index));
  if (shown !== wanted) return;
  card.innerHTML = html;
  card.hidden = false;
  document.body.append(card);
  place();
  for (const key of wanted.early ?? []) if (shown === wanted) steer(key);
}

/**
 * Enter and the down arrow lead into the card, and go on to choose in it.
 * @param {string} key
 */
function steer(key) {
  const buttons = [...card.querySelectorAll("button")];
  const at = buttons.findIndex((button) => button === document.activeElement);
  if (key === "Enter" && at >= 0) buttons[at].click();
  else buttons[at + (key === "ArrowUp" ? -1 : 1)]?.focus();
}

const leave = () => shown?.pinned || later(close, CLOSE_MS);
card.onpointerenter = () => clearTimeout(timer);
card.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && leave());
card.addEventListener("click", ({ target }) => {
  const button = target instanceof Element && target.closest("button");
  if (!button) return;
  shown?.owner.act({ ...button.dataset });
  close();
});
card.addEventListener("keydown", (event) => {
  const { key, shiftKey, target } = event;
  if (!["ArrowDown", "ArrowUp", "Tab"].includes(key)) return;
  event.preventDefault();
  steer(key === "Tab" && shiftKey ? "ArrowUp" : key);
  if (key === "Tab" && document.activeElement === target) close();
});
addEventListener("keydown", ({ key }) => key === "Escape" && close());
addEventListener("pointerdown", ({ target }) => (target instanceof Node && card.contains(target)) || close());
addEventListener("scroll", place, { capture: true, passive: true });

/**
 * Inside `view`, a text has a `data-inspect`, and its tokens a `data-index`.
 * @param {HTMLElement} view
 * @param {Owner} owner
 */
export function inspect(view, owner) {
  /** @type {HTMLElement | undefined} */
  let current;

  /** @param {Event} event */
  function under({ target }) {
    const element = /** @type {HTMLElement} */ (target);
    const text = /** @type {HTMLElement | null} */ (element.closest("[data-inspect]"));
    const token = /** @type {HTMLElement | null} */ (element.closest("[data-index]"));
    return { text, token, isOn: Boolean(element.closest(".lens")) };
  }

  /**
   * @param {HTMLElement} text
   * @param {HTMLElement} token
   * @param {boolean} withCard
   */
  function pick(text, token, withCard) {
    current = token;
    if (withCard) open({ token, text, pinned: true, owner });
    if (text.closest("[data-follows]")) owner.act({ do: "token", reply: text.dataset.inspect, index: token.dataset.index });
  }

  view.addEventListener("pointerover", (event) => {
    const { text, token, isOn } = under(event);
    if (event.pointerType !== "mouse" || event.buttons || shown?.pinned) return;
    if (text && token && isOn) later(() => open({ token, text, pinned: false, owner }), OPEN_MS);
    else leave();
  });
  view.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && leave());
  view.addEventListener("click", (event) => {
    const { text, token, isOn } = under(event);
    if (text && token && getSelection()?.isCollapsed) pick(text, token, isOn);
  });
  view.addEventListener("focusout", ({ target, relatedTarget: next }) => next instanceof Node && !card.contains(next) && shown?.text === target && close());
  view.addEventListener("keydown", (event) => {
    const { text } = under(event);
    if (!text) return;
    const tokens = /** @type {HTMLElement[]} */ ([...text.querySelectorAll("[data-index]:not(:empty)")]);
    const at = current ? tokens.indexOf(current) : -1;
    const isEntering = ["Enter", "ArrowDown", "ArrowUp"].includes(event.key) && shown?.text === text;
    const next = tokens[{ ArrowRight: at + 1, ArrowLeft: Math.max(0, at - 1), Home: 0, End: tokens.length - 1, Enter: Math.max(0, at) }[event.key] ?? -1];
    if (!isEntering && !next) return;
    event.preventDefault();
    if (isEntering && shown && card.hidden) return void (shown.early ??= []).push(event.key);
    if (isEntering) return steer(event.key);
    next.scrollIntoView({ block: "nearest" });
    pick(text, next, true);
  });
}
