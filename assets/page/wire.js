// The browser's half of a Panel: it says who the visitor is, and fires the events that keep the panel current.

import { copyLinks, describeFolds, ignoreDoubleClicks, rescueFocus, tabPastLists, takeDroppedFiles } from "./gestures.js";

const PULSE_MS = 1000;
const APPLY_MS = 30; // by when Gradio has given a draw to every component
const SAVED = "stepscope-saved";

/** Inside another site's frame, storage may be closed. Then nothing outlasts a reload. */
class Storage {
  /** @param {"localStorage" | "sessionStorage"} name */
  constructor(name) {
    this.name = name;
  }

  /** @param {string} key */
  get(key) {
    try {
      return window[this.name].getItem(key);
    } catch {
      return null;
    }
  }

  /**
   * @param {string} key
   * @param {string} value
   */
  set(key, value) {
    try {
      window[this.name].setItem(key, value);
    } catch {
      // It is full, or closed.
    }
    return value;
  }

  /** @param {string} key */
  secret(key) {
    return this.get(key) ?? this.set(key, [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join(""));
  }
}

const [forTab, forBrowser] = [new Storage("sessionStorage"), new Storage("localStorage")];
const hasLink = () => new URLSearchParams(location.hash.slice(1)).has("model");
/** @type {Record<string, string>} each panel's link, which brings it back if the server has forgotten it */
const saved = JSON.parse(forTab.get(SAVED) ?? "{}");
const hello = {
  key: forTab.secret("stepscope-visit"),
  browser: forBrowser.secret("stepscope-browser"),
  tab: new URLSearchParams(location.search).get("tab") ?? "",
  link: hasLink() ? location.hash.slice(1) : "",
  saved: { ...saved },
};

/** @type {Map<string, Mounted & {draw: number}>} */
const panels = new Map();
/** @type {Set<Mounted>} */
const unopened = new Set();
const spoken = Object.assign(document.createElement("div"), { className: "stepscope spoken", role: "status" });
const offline = Object.assign(document.createElement("p"), { className: "stepscope offline", role: "alert", hidden: true });
let session = "";
let isPulsing = false;

/** @param {Element} element */
const isOnScreen = (element) => Boolean(element.closest(".stepscope-panel")?.getClientRects().length);

/** @param {string[]} names */
function redraw(names) {
  for (const panel of names.map((name) => panels.get(name))) {
    // New choices would undo a search in an open dropdown.
    const isSearching = panel?.element.closest(".stepscope-panel")?.querySelector("[role=combobox][aria-expanded=true]:focus");
    if (panel && isOnScreen(panel.element) && !isSearching) panel.trigger("redraw");
  }
}

/** A link to another tab should not wait for the first tab's panels, which Gradio always mounts. */
function openShown() {
  const isLeaving = !["", "compare"].includes(hello.tab) && !panels.get("shell")?.draw;
  for (const panel of unopened) {
    const isBehind = panel.element.closest("#tab-compare") && (isLeaving || !isOnScreen(panel.element));
    if (!isBehind && unopened.delete(panel)) panel.trigger("open", { ...hello, root: panel.root });
  }
}

/** The address names the open tab, so that a reload comes back to it. */
function keepTab() {
  const tab = document.querySelector(".shell > .tabs > .tab-wrapper button.selected")?.getAttribute("data-tab-id");
  const address = new URL(location.href);
  if (tab && document.body.dataset.tab !== tab) document.body.dataset.tab = tab;
  if (!tab || !panels.get("shell")?.draw || tab === (address.searchParams.get("tab") ?? "compare")) return;
  address.searchParams.set("tab", tab);
  history.replaceState(null, "", address);
}

async function pulse() {
  const [first] = panels.values();
  keepTab();
  openShown();
  if (isPulsing || document.hidden || !session) return;
  isPulsing = true;
  const draws = Object.fromEntries([...panels].map(([name, { draw }]) => [name, draw]));
  const news = await new Promise((resolve) => {
    const late = setTimeout(resolve, 10 * PULSE_MS);
    first.server.pulse({ session, draws }).then(resolve, () => resolve(null)).finally(() => clearTimeout(late));
  });
  isPulsing = false;
  if (offline.hidden !== Boolean(news)) offline.hidden = Boolean(news);
  offline.textContent ||= news ? "" : "The server cannot be reached. It may be restarting. If this message stays, reload the page.";
  document.body.toggleAttribute("data-offline", !news);
  if (news?.gone) location.reload();
  else redraw(news?.stale ?? []);
}

/**
 * On a phone a result begins below the screen, where a visitor would not know that anything had happened.
 * @param {Element | null | undefined} element
 */
function reveal(element) {
  const behavior = matchMedia("(prefers-reduced-motion)").matches ? "instant" : "smooth";
  const box = element?.getBoundingClientRect();
  if (box && box.top > innerHeight - Math.min(box.height, innerHeight / 2)) element?.scrollIntoView({ behavior });
}

/** @param {Mounted & {draw: number}} panel */
function hear(panel) {
  const { draw, whole, follow, say, stale = [], applied, ...news } = panel.props.value;
  if (applied) return;
  if (!news.session) return session && pulse();
  session = news.session;
  // After a missed or late draw the count stays behind, and the pulse then asks for everything.
  if (whole || draw === panel.draw + 1) panel.draw = draw;
  setTimeout(() => panel.props.value.draw === draw && (panel.props.value = { draw, applied: true }), APPLY_MS);
  if (follow) panel.trigger("follow");
  redraw(stale);
  if (say) spoken.replaceChildren(Object.assign(document.createElement("p"), { textContent: say }));
  if (news.saved !== undefined) forTab.set(SAVED, JSON.stringify(Object.assign(saved, { [panel.panel]: news.saved })));
  if (hasLink()) history.replaceState(null, "", location.pathname + location.search); // or a reload would follow it again
  setTimeout(() => {
    const find = (/** @type {string} */ selector) => /** @type {HTMLElement | null | undefined} */ (selector && panel.element.closest(".stepscope-panel")?.querySelector(selector));
    find(news.focus)?.focus({ preventScroll: true });
    reveal(find(news.reveal));
    rescueFocus();
    describeFolds();
  }, 100);
}

/** @param {Mounted} mounted */
export function mount(mounted) {
  const panel = { ...mounted, draw: 0 };
  if (!panels.size) start();
  panels.set(panel.panel, panel);
  panel.watch("value", () => hear(panel));
  unopened.add(panel);
  openShown();
}

function start() {
  document.body.append(spoken, offline);
  ignoreDoubleClicks();
  copyLinks();
  tabPastLists();
  takeDroppedFiles((input) => [...panels.values()].find(({ element }) => element.closest(".stepscope-panel") === input.closest(".stepscope-panel"))?.trigger("folder"));
  setInterval(pulse, PULSE_MS);
  document.addEventListener("visibilitychange", pulse);
  addEventListener("click", ({ target }) => {
    setTimeout(describeFolds);
    if (target instanceof Element && target.closest("[role=tab]")) setTimeout(pulse);
  });
  // A link pasted over another differs only after the "#", so the browser would not load it.
  addEventListener("hashchange", () => hasLink() && location.reload());
}
