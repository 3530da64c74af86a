// Keep the address and the whole page's tabs in step, so that a link, a reload, Back and Forward come to the right tab.

import { moreMenu } from "./menu.js";

const BAR = ":scope > .tabs > .tab-wrapper";

/** @param {Mounted} mounted */
export function mount({ element, props }) {
  const page = /** @type {HTMLElement} */ (element.closest(".stepscope-panel"));
  const buttons = () => /** @type {HTMLElement[]} */ ([...page.querySelectorAll(`${BAR} [data-tab-id]`)]);
  const named = () => new URLSearchParams(location.search).get("tab") ?? buttons()[0]?.dataset.tabId;
  const openNamed = () => buttons().findLast((button) => button.dataset.tabId === named())?.click();
  const about = /** @type {Record<string, string>} */ ({ ...props.value });
  const menu = moreMenu(about, buttons);
  /** @type {string | undefined} */
  let shown;
  /** How far down the visitor last was on the tab that is shown. A shorter tab cuts `scrollY` short as it opens. */
  let scrolled = 0;

  function follow() {
    const selected = buttons().find((button) => button.classList.contains("selected"));
    const tab = selected?.dataset.tabId;
    if (!tab) return;
    if (!menu.isConnected) page.querySelector(BAR)?.append(menu);
    for (const button of buttons()) button.toggleAttribute("data-in-menu", (button.dataset.tabId ?? "") in about);
    const hasMoved = shown !== undefined && tab !== shown;
    // What was pressed to come here has gone with its tab.
    const left = document.activeElement?.closest("[role=tabpanel]");
    if (hasMoved && left && left.id !== selected.getAttribute("aria-controls")) selected.focus({ preventScroll: true });
    shown = tab;
    document.body.dataset.tab = tab;
    if (tab === named()) return;
    // The page opens on its first tab, and the button of the one that is named may come only later.
    if (!hasMoved) return openNamed();
    const address = new URL(location.href);
    address.searchParams.set("tab", tab);
    address.hash = "";
    history.replaceState({ scrolled }, "");
    history.pushState(null, "", address);
  }

  // Until Gradio has made the bar, the whole page is watched for it.
  const observer = new MutationObserver(watch);
  function watch() {
    observer.disconnect();
    observer.observe(page.querySelector(BAR) ?? page, { subtree: true, childList: true, attributeFilter: ["aria-selected", "data-tab-id"] });
    follow();
  }

  addEventListener("scroll", () => (scrolled = scrollY), { passive: true });
  addEventListener("popstate", ({ state }) => {
    openNamed();
    if (state?.scrolled) requestAnimationFrame(() => scrollTo(0, state.scrolled));
  });
  watch();
}
