// Join each panel's form to the page's channel. Gradio mounts this module once for each Panel.

import { copyLinks, describeFolds, ignoreDoubleClicks, rescueFocus, searchLists, tabPastLists, takeDroppedFiles } from "../gestures.js";
import { uploadArrived, waitForUploads } from "../uploads.js";
import { Channel } from "./channel.js";
import { addAnnouncers, announce, perform } from "./effects.js";
import { Form } from "./form.js";
import { giveUpKey, identify } from "./storage.js";

const SUPERSEDED = 409;
const FORGOTTEN = 410;
const NO_ROOM = 429;

/** @typedef {{form: Form, element: Element, trigger: Mounted["trigger"], isOpen: boolean}} Panel */

const identity = identify();
const wanted = new URLSearchParams(location.search).get("tab") ?? "";
const hasLink = () => location.hash.includes("=");
const link = hasLink() ? location.hash.slice(1) : "";

/** @type {Map<number, Channel>} one for each service whose panels are on this page */
const channels = new Map();
/** @type {Map<number, Panel>} by the id of its wire */
const panels = new Map();
/** @type {(() => void)[]} */
const waitingToBeCurrent = [];

globalThis.stepscopeForms = {};

/** @param {number} page */
const panelsOf = (page) => [...panels.values()].filter(({ form }) => form.layout.page === page);

/** @param {Mounted} mounted */
export function mount({ element: wire, props, trigger, root }) {
  const layout = /** @type {Layout} */ (JSON.parse(JSON.stringify(props.value)));
  const element = wire.closest(".stepscope-panel") ?? wire;
  if (!channels.size) start();
  const channel = channels.get(layout.page) ?? openChannel(layout, root);

  /** @type {ConstructorParameters<typeof Form>[1]} */
  const page = {
    trigger,
    push: (happening, isUrgent) => channel.push(happening, isUrgent),
    onUploaded: () => uploadArrived(element),
    onWritten(effects) {
      for (const effect of effects) perform(effect, element);
      rescueFocus();
      describeFolds();
      noteProgress();
    },
  };
  // Gradio mounts a panel anew when its tab was hidden meanwhile. Its form carries on.
  const known = panels.get(layout.wire);
  const form = known?.form ?? new Form(layout, page);
  form.page = page;
  panels.set(layout.wire, { form, element, trigger, isOpen: known?.isOpen ?? false });
  globalThis.stepscopeForms[layout.wire] = form;
  element.addEventListener("stepscope-view", (event) => form.hear(/** @type {Element} */ (event.target), /** @type {CustomEvent} */ (event).detail));
  element.addEventListener("keydown", (event) => noteEnter(form, /** @type {KeyboardEvent} */ (event)), { capture: true });

  // It is asked for as soon as it comes on screen.
  let wasShown = false;
  new ResizeObserver(() => {
    if (isShown(element) && !wasShown) channel.sendIn(0);
    wasShown = isShown(element);
  }).observe(element);
}

/**
 * @param {Form} form
 * @param {KeyboardEvent} event
 */
function noteEnter(form, { key, target }) {
  if (key === "Enter" && (target instanceof HTMLTextAreaElement || target instanceof HTMLInputElement)) form.entered = target.value;
}

/** @param {Element} element */
const isShown = (element) => element.getClientRects().length > 0;

/**
 * @param {Layout} layout
 * @param {string} root
 */
function openChannel({ page, wire, longestLink }, root) {
  /** @type {Channel} */
  const channel = new Channel({
    showing: () => showing(page, channel),
    // This is the route of Gradio's server functions. Its own client hides the status, and cannot abort a request.
    post(request, signal) {
      const data = { ...identity, root, ...request };
      const body = JSON.stringify({ component_id: wire, fn_name: "exchange", session_hash: "stepscope", data });
      return fetch(`${root}gradio_api/component_server/?exchange`, { method: "POST", headers: { "Content-Type": "application/json" }, body, signal });
    },
    receive(changes, handled) {
      // The server has the link now, and a reload must not follow it again.
      if (link && location.hash === `#${link}`) history.replaceState(history.state, "", location.pathname + location.search);
      for (const { form } of panelsOf(page)) form.receive(changes.filter(({ panel }) => panel === form.layout.panel), handled);
      noteProgress();
    },
    report(words, status) {
      if (status === SUPERSEDED) giveUpKey();
      if (status === SUPERSEDED || status === FORGOTTEN) location.reload();
      else announce(words, status !== undefined && status !== NO_ROOM);
    },
  });
  channels.set(page, channel);
  if (link) channel.push({ panel: wanted, link: link.slice(0, longestLink + 1) }, true);
  return channel;
}

/**
 * Name the panels that are on screen, and open those that are there for the first time.
 * @param {number} page
 * @param {Channel} channel
 */
function showing(page, channel) {
  // Gradio shows its first tab for a moment, and a link to another should not wait for that one to be drawn.
  const isLeaving = (/** @type {Panel} */ { form, element }) => wanted && !channel.drawn && form.layout.panel !== wanted && element.closest("[role=tabpanel]");
  const shown = panelsOf(page).filter((panel) => !document.hidden && isShown(panel.element) && !isLeaving(panel));
  for (const panel of shown.filter(({ isOpen }) => !isOpen)) {
    panel.isOpen = true;
    panel.form.open();
  }
  return shown.map(({ form }) => form.layout.panel);
}

function noteProgress() {
  const isBehind = [...channels.values()].some(({ outbox }) => outbox.length) || [...panels.values()].some(({ form }) => form.isWriting);
  if (!isBehind) for (const resolve of waitingToBeCurrent.splice(0)) requestAnimationFrame(resolve);
}

/**
 * Wait until the page shows the server's answer to all that the visitor has done.
 * @returns {Promise<void>}
 */
export function whenCurrent() {
  return new Promise((resolve) => {
    waitingToBeCurrent.push(resolve);
    noteProgress();
  });
}

function start() {
  addAnnouncers();
  waitForUploads();
  ignoreDoubleClicks();
  copyLinks(whenCurrent);
  searchLists();
  tabPastLists();
  takeDroppedFiles((input) => [...panels.values()].find(({ element }) => element === input.closest(".stepscope-panel"))?.trigger("upload"));
  document.addEventListener("visibilitychange", () => channels.forEach((channel) => channel.resume()));
  addEventListener("click", () => setTimeout(describeFolds));
  // A dropdown that was being searched can have its new choices now.
  addEventListener("focusout", () => setTimeout(() => panels.forEach(({ form }) => form.flush())));
  // A link pasted over another differs only after the "#", so the browser would not load it.
  addEventListener("hashchange", () => hasLink() && location.reload());
}
