// What the server has the page do once, and what the page says when the server does not answer.

import { screenEdges } from "../screen.js";

const PHONE = 700; // pixels across, at most, as in the styles
const MOST_FRAMES = 120; // that an effect waits for its element, which Gradio may still be loading

const spoken = Object.assign(document.createElement("div"), { className: "stepscope spoken", role: "status" });
const banner = Object.assign(document.createElement("p"), { className: "stepscope offline", role: "alert", hidden: true });

export function addAnnouncers() {
  document.body.append(spoken, banner);
}

/**
 * Say across the foot of the screen what is wrong, or with no words take that away.
 * @param {string} words
 * @param {boolean} needsReload
 */
export function announce(words, needsReload) {
  if (banner.firstChild?.textContent === words || (banner.hidden && !words)) return;
  banner.replaceChildren(words);
  if (needsReload) banner.append(Object.assign(document.createElement("button"), { textContent: "Reload", onclick: () => location.reload() }));
  banner.hidden = !words;
  document.body.toggleAttribute("data-offline", Boolean(words));
}

/**
 * @param {Change} effect
 * @param {Element} panel
 */
export async function perform({ name, value }, panel) {
  if (name === "say") spoken.replaceChildren(Object.assign(document.createElement("p"), { textContent: value }));
  if (name === "focus") (await find(panel, value))?.focus({ preventScroll: true });
  if (name === "reveal") reveal(await find(panel, value));
  if (name === "download") download(value);
}

/**
 * @param {Element} panel
 * @param {string} selector
 */
async function find(panel, selector) {
  for (let frame = 0; frame < MOST_FRAMES; frame += 1) {
    await new Promise(requestAnimationFrame);
    const found = [...panel.querySelectorAll(selector)].find((element) => element.getClientRects().length);
    if (found) return /** @type {HTMLElement} */ (found);
  }
}

/**
 * On a phone a result begins below the screen, where a visitor would not know that anything had happened.
 * @param {Element | undefined} element
 */
function reveal(element) {
  const behavior = matchMedia("(prefers-reduced-motion)").matches ? "instant" : "smooth";
  const box = element?.getBoundingClientRect();
  if (!box) return;
  const { top, bottom } = screenEdges();
  const share = innerWidth <= PHONE ? 0.8 : 0.5; // of the screen, that it should have; on a phone, results are stacked
  const isBelow = box.top > bottom - Math.min(box.height, share * (bottom - top));
  if (isBelow || box.top < top) element?.scrollIntoView({ behavior });
}

/** @param {{name: string, content: string}} file */
function download({ name, content }) {
  const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt(0));
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
