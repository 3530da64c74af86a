// Keep the address and the whole page's tabs in step, so that Back, Forward and a reload come to the right tab.

const BUTTONS = ":scope > .tabs > .tab-wrapper [data-tab-id]";

/** @param {Mounted} mounted */
export function mount({ element }) {
  const page = /** @type {HTMLElement} */ (element.closest(".stepscope-panel"));
  const buttons = () => /** @type {HTMLElement[]} */ ([...page.querySelectorAll(BUTTONS)]);
  const named = () => new URLSearchParams(location.search).get("tab") ?? buttons()[0]?.dataset.tabId;
  /** @type {string | undefined} */
  let shown;
  /** How far down the visitor last was on the tab that is shown. A shorter tab cuts this short as it opens. */
  let scrolled = 0;

  function record() {
    const tab = buttons().find((button) => button.classList.contains("selected"))?.dataset.tabId;
    if (!tab || tab === shown) return;
    // The page opens on its first tab, and moves to the one that the address names when the server has answered.
    if (shown !== undefined && tab !== named()) {
      const address = new URL(location.href);
      address.searchParams.set("tab", tab);
      history.replaceState({ scrolled }, "");
      history.pushState(null, "", address);
    }
    shown = tab;
    document.body.dataset.tab = tab;
  }

  addEventListener("scroll", () => (scrolled = scrollY), { passive: true });
  addEventListener("popstate", ({ state }) => {
    buttons().findLast((button) => button.dataset.tabId === named())?.click();
    if (state?.scrolled) requestAnimationFrame(() => scrollTo(0, state.scrolled));
  });
  new MutationObserver(record).observe(page, { subtree: true, attributeFilter: ["aria-selected"] });
  record();
}
