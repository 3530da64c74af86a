// The browser's half of a View: it applies each drawing that Python sends, and reports clicks as Gradio events.

import { drawChart, onPick } from "./chart.js";
import { rescueFocus, watchFocus } from "./gestures.js";
import { drawGrid } from "./grid.js";
import { inspect } from "./lens.js";
import { morph } from "./morph.js";
import { savePicture } from "./picture.js";
import { writeTokens } from "./reply.js";
import { watchScreen } from "./screen.js";
import { explainTips } from "./tips.js";

const POINT_MS = 80;

/** @type {Promise<unknown> | undefined} */
let plotly;
/** @type {string | undefined} the letter of the pane that was last touched, which a click on the curve changes */
let pane;
let hasStyles = false;

explainTips();
watchFocus();
watchScreen();
for (const type of ["pointerdown", "focusin"]) addEventListener(type, notePane, true);

/** @param {Event} event */
function notePane({ target }) {
  const touched = target instanceof Element ? target.closest(".pane") : null;
  pane = touched?.className.match(/letter-(\w)/)?.[1] ?? pane;
}

/**
 * @param {HTMLElement} element
 * @param {string} selector
 */
const all = (element, selector) => /** @type {HTMLElement[]} */ ([...element.querySelectorAll(selector)]);

/** @param {HTMLElement} chat */
function scrollToEnd(chat) {
  chat.scrollTop = chat.scrollHeight;
}

/**
 * Plotly takes a while to start, so the rest of the page is shown first.
 * @param {string} src
 */
async function loadAfterPaint(src) {
  await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
  await new Promise((onload) => document.head.append(Object.assign(document.createElement("script"), { src, onload })));
}

/** @param {Mounted} mounted */
export function mount({ element, trigger: tellGradio, props, server, watch, root, folder, styles, plotly: plotlyAddress }) {
  /** A Blocks app hears it from Gradio, and a panel from the DOM. */
  const trigger = (/** @type {string} */ name, /** @type {object} */ data) => {
    tellGradio(name, data);
    element.dispatchEvent(new CustomEvent("stepscope-view", { bubbles: true, detail: { name, data } }));
  };
  if (!hasStyles) {
    for (const name of styles) document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href: root + folder + name }));
  }
  hasStyles = true;
  // Gradio owns the element's children, and would put its template back.
  const view = element.appendChild(Object.assign(document.createElement("div"), { className: "view" }));
  let shown = { html: "", stamp: 0 };

  function draw() {
    // As it mounts a component, Gradio may hand it a value that a later one has already replaced.
    const { html, tokens, stamp = shown.stamp } = props.value || {};
    if (html === undefined || stamp < shown.stamp) return;
    const atEnd = all(view, ".chat").filter((chat) => chat.scrollHeight - chat.scrollTop - chat.clientHeight < 40);
    const isNew = !shown.html;
    const turnsBefore = all(view, ".chat .turn").length;
    if (html !== shown.html) morph(view, html);
    shown = { html, stamp };
    element.closest(".block")?.toggleAttribute("data-empty", !html);
    for (const reply of all(view, ".reply[data-reply]")) writeTokens(reply, tokens[reply.dataset.reply ?? ""] ?? "");
    // Asking for the selection lays the page out, so only a chat does.
    const isSelecting = atEnd.length > 0 && !getSelection()?.isCollapsed && view.contains(getSelection()?.anchorNode ?? null);
    const hasNewTurn = isNew || all(view, ".chat .turn").length > turnsBefore;
    if (hasNewTurn) all(view, ".chat").forEach(scrollToEnd);
    else if (!isSelecting) atEnd.forEach(scrollToEnd);
    all(view, "[data-grid]").forEach(drawGrid);
    for (const plot of all(view, "[data-figure]")) {
      plotly ??= loadAfterPaint(root + plotlyAddress);
      plotly.then(() => drawChart(plot));
    }
    rescueFocus();
  }

  view.addEventListener("click", ({ target }) => {
    const wanted = /** @type {HTMLElement | null} */ (/** @type {Element} */ (target).closest("[data-do]"));
    if (wanted && wanted.ariaDisabled !== "true") trigger("click", { ...wanted.dataset });
    const saving = /** @type {HTMLElement | null} */ (/** @type {Element} */ (target).closest("[data-picture]"));
    if (saving) savePicture(/** @type {HTMLElement} */ (saving.closest(".card")), saving.dataset.picture ?? "");
  });
  view.addEventListener("toggle", ({ target }) => /** @type {Element} */ (target).querySelector("[open] > .exact")?.scrollIntoView({ block: "nearest" }), true);
  onPick(view, (value) => trigger("select", { index: 0, value, pane }));
  const describe = (/** @type {string} */ text, /** @type {number} */ index) => server.card({ text, index }).catch(() => null);
  inspect(view, { describe: async (...which) => (await describe(...which)) ?? "<p>The server cannot be reached.</p>", act: (data) => trigger("click", data) });
  followPointer(view, (index) => trigger("select", { index, value: null }));
  watch("value", draw);
  draw();
}

/**
 * Over a plot with a `data-across` of so many tokens, say which one the pointer is on; and null when it leaves.
 * @param {HTMLElement} view
 * @param {(index: number | null) => void} tell
 */
function followPointer(view, tell) {
  /** @type {(number | null)[]} */
  let [told, at] = [null, null];
  let isWaiting = false;
  const move = (/** @type {PointerEvent} */ event) => {
    const plot = /** @type {HTMLElement | null} */ (/** @type {Element} */ (event.target).closest("[data-across]"));
    const box = plot?.getBoundingClientRect();
    if (plot && box) at = Math.floor(((event.clientX - box.left) / box.width) * Number(plot.dataset.across));
    else if (event.type === "pointerleave" && event.pointerType === "mouse") at = null;
    if (isWaiting || at === told) return;
    isWaiting = true;
    setTimeout(() => {
      isWaiting = false;
      told = at;
      tell(at);
    }, POINT_MS);
  };
  for (const type of /** @type {const} */ (["pointermove", "pointerdown", "pointerleave"])) view.addEventListener(type, move);
}
