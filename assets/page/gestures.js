// What Gradio's own controls lack: a guard against double clicks, dropped files, and a focus that is never lost.

const DOUBLE_CLICK_MS = 500;

/** The second click of a double click must not stop, or repeat, what the first one began. */
export function ignoreDoubleClicks() {
  const guard = (/** @type {Event} */ event) => {
    const button = event.target instanceof Element && event.target.closest(".stepscope :is(.go, .once, .again, .examples button)");
    if (!button) return;
    if (button.getAttribute("aria-disabled") === "true") return event.stopImmediatePropagation();
    button.setAttribute("aria-disabled", "true");
    setTimeout(() => button.removeAttribute("aria-disabled"), DOUBLE_CLICK_MS);
  };
  addEventListener("click", guard, true);
}

/**
 * A file dropped on a `.drop-zone` goes to the upload button in it.
 * @param {(input: HTMLElement) => void} onFolder
 */
export function takeDroppedFiles(onFolder) {
  const handle = (/** @type {DragEvent} */ event) => {
    const zone = event.target instanceof Element && event.target.closest(".stepscope .drop-zone");
    const input = zone && /** @type {HTMLInputElement | null} */ (zone.querySelector("input[type=file]"));
    if (!input || !event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.toggle("dropping", event.type === "dragover");
    if (event.type !== "drop") return;
    if ([...event.dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory)) return onFolder(input);
    input.files = event.dataTransfer.files;
    input.dispatchEvent(new Event("change", { bubbles: true }));
  };
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) addEventListener(type, handle);
}

/**
 * A `.copy` button copies the text box before it, once that box shows all that the visitor has done.
 * @param {() => Promise<unknown>} whenCurrent
 */
export function copyLinks(whenCurrent) {
  addEventListener("click", async ({ target }) => {
    const button = target instanceof Element && target.closest(".stepscope .copy");
    const box = button && button.parentElement?.querySelector("input");
    if (!box) return;
    const text = whenCurrent().then(() => {
      box.select();
      return box.value;
    });
    let isCopied = true;
    try {
      // Safari allows this only during the click, so the clipboard is handed a promise.
      const blob = text.then((value) => new Blob([value], { type: "text/plain" }));
      await navigator.clipboard.write([new ClipboardItem({ "text/plain": blob })]);
    } catch {
      // In a frame, or without https, only the older way is open.
      await text;
      isCopied = document.execCommand("copy");
    }
    button.classList.toggle("copied", isCopied);
    setTimeout(() => button.classList.remove("copied"), 2000);
  });
}

/** What is typed in a dropdown searches it, in place of going into the middle of the chosen label. */
export function searchLists() {
  const boxOf = (/** @type {Event} */ { target }) => (target instanceof HTMLInputElement && target.matches(".stepscope [role=combobox]") ? target : null);
  addEventListener("focusin", (event) => boxOf(event)?.select());
  addEventListener("mousedown", (event) => {
    const box = boxOf(event);
    if (!box || box === document.activeElement) return;
    event.preventDefault(); // or the click would put the caret where it fell
    box.focus();
  });
}

/** Gradio opens a dropdown at any key, so Tab would go into its list and leave it open with the focus lost. */
export function tabPastLists() {
  const leave = (/** @type {KeyboardEvent} */ event) => {
    const { key, target } = event;
    if (key !== "Tab" || !(target instanceof Element && target.matches(".stepscope [role=combobox]"))) return;
    for (const list of document.querySelectorAll(".stepscope [role=listbox]")) list.setAttribute("tabindex", "-1");
    event.stopPropagation();
  };
  addEventListener("keydown", leave, true);
}

/** An accordion does not say whether it is open. */
export function describeFolds() {
  for (const button of document.querySelectorAll(".stepscope .fold > .label-wrap")) button.setAttribute("aria-expanded", String(button.classList.contains("open")));
}

/** @type {HTMLElement[]} the element that last had the focus, and those around it */
let focused = [];

export function watchFocus() {
  addEventListener("focusin", (event) => (focused = event.composedPath().filter((one) => one instanceof HTMLElement)));
  addEventListener("pointerdown", () => (focused = []), true);
}

/** If what had the focus has gone or is disabled, the focus goes to what was around it, and Tab carries on from there. */
export function rescueFocus() {
  const [last, ...around] = focused;
  const active = document.activeElement;
  if (!last || (last.isConnected && !last.matches(":disabled")) || (active !== document.body && active !== last)) return;
  const next = around.find((element) => element.isConnected && element.closest(".stepscope") && element.getClientRects().length);
  if (next && !next.hasAttribute("tabindex")) next.tabIndex = -1;
  next?.focus({ preventScroll: true });
}
