// The More menu, which holds the tabs that a newcomer does not need first, and says what each is for.

/**
 * @param {Record<string, string>} about what each of those tabs is for, by its id
 * @param {() => HTMLElement[]} buttons Gradio's own, of all the tabs that are on offer
 */
export function moreMenu(about, buttons) {
  const menu = Object.assign(document.createElement("details"), { className: "more-tabs" });
  const summary = menu.appendChild(Object.assign(document.createElement("summary"), { textContent: "More" }));
  const list = menu.appendChild(document.createElement("div"));

  /** @param {HTMLElement} tab */
  function item(tab) {
    const id = tab.dataset.tabId ?? "";
    const button = document.createElement("button");
    button.dataset.opens = id;
    button.append(Object.assign(document.createElement("b"), { textContent: tab.textContent }), " ", about[id]);
    button.addEventListener("click", () => {
      tab.click();
      menu.open = false;
      // Gradio shows the tab's own button in a moment.
      requestAnimationFrame(() => tab.focus({ preventScroll: true }));
    });
    return button;
  }

  /** @param {EventTarget | null} target */
  function closeUnlessOn(target) {
    if (target instanceof Node && !menu.contains(target)) menu.open = false;
  }

  summary.addEventListener("click", () => list.replaceChildren(...buttons().filter((tab) => about[tab.dataset.tabId ?? ""]).map(item)));
  for (const type of ["pointerdown", "focusin"]) addEventListener(type, ({ target }) => closeUnlessOn(target));
  menu.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    menu.open = false;
    summary.focus();
  });
  return menu;
}
