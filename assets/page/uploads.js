// Gradio tells a panel of a file only once it has arrived. A test that was started meanwhile would use the previous file.

/** @type {Map<Element, {pressed?: HTMLElement, errors: MutationObserver}>} by panel, while its files are on their way */
const uploads = new Map();

/** Hold a press of a panel's start button until the files that were chosen there have arrived. */
export function waitForUploads() {
  addEventListener("change", noteChosenFiles, true);
  addEventListener("click", holdPress, true);
}

/**
 * Repeat the press that was held, now that the panel has been told of its files.
 * @param {Element} panel
 */
export function uploadArrived(panel) {
  const pressed = uploads.get(panel)?.pressed;
  forget(panel);
  pressed?.click();
}

/** @param {Event} event */
function noteChosenFiles({ target }) {
  const panel = target instanceof HTMLInputElement && target.files?.length && target.closest(".stepscope-panel");
  if (!panel || uploads.has(panel)) return;
  // An upload that fails has no event: Gradio only shows its error. The press that waited for it is dropped.
  const earlier = new Set(shownErrors());
  const errors = new MutationObserver(() => {
    if (shownErrors().some((error) => !earlier.has(error))) forget(panel);
  });
  errors.observe(document.body, { childList: true, subtree: true });
  uploads.set(panel, { errors });
}

const shownErrors = () => [...document.querySelectorAll(".toast-body.error, .toast-body.error *")];

/** @param {Event} event */
function holdPress(event) {
  const button = event.target instanceof Element && event.target.closest(".go:not(.stops)");
  if (!(button instanceof HTMLElement)) return;
  const upload = uploads.get(button.closest(".stepscope-panel") ?? button);
  if (!upload) return;
  event.stopImmediatePropagation();
  upload.pressed = button;
  button.setAttribute("aria-busy", "true");
}

/** @param {Element} panel */
function forget(panel) {
  const upload = uploads.get(panel);
  upload?.errors.disconnect();
  upload?.pressed?.removeAttribute("aria-busy");
  uploads.delete(panel);
}
