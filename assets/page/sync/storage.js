// What the browser keeps across a reload: who this tab is, each panel's link, and what the visitor has typed.

const KEY = "stepscope-visit";
const LEFT = "stepscope-left"; // set while no page in this browser tab holds the key

/** Inside another site's frame, storage may be closed. Then nothing outlasts a reload. */
class Store {
  /** @param {"localStorage" | "sessionStorage"} name */
  constructor(name) {
    this.name = name;
  }

  /** @param {string} key */
  get(key) {
    try {
      return window[this.name].getItem(key) ?? "";
    } catch {
      return "";
    }
  }

  /**
   * @param {string} key
   * @param {string} value
   */
  set(key, value) {
    try {
      window[this.name].removeItem(key); // so that an old value never stands in for one that does not fit
      if (value) window[this.name].setItem(key, value);
    } catch {
      // It is full, or closed.
    }
    return value;
  }
}

export const forTab = new Store("sessionStorage");
const forBrowser = new Store("localStorage");

const newSecret = () => [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
const leave = () => forTab.set(LEFT, "yes");

/**
 * Say who this load of the page is. Duplicating a browser tab copies its storage, key and all, while its page is still
 * open. So a key that no page has left is another tab's, and this one asks for a copy under a key of its own.
 */
export function identify() {
  const stored = forTab.get(KEY);
  const isOurs = Boolean(stored && forTab.get(LEFT));
  forTab.set(LEFT, "");
  addEventListener("pagehide", leave);
  addEventListener("pageshow", () => forTab.set(LEFT, ""));
  return {
    key: isOurs ? stored : forTab.set(KEY, newSecret()),
    copy_of: isOurs ? "" : stored,
    load: Date.now(),
    browser: forBrowser.get("stepscope-browser") || forBrowser.set("stepscope-browser", newSecret()),
  };
}

/** Another tab has this visit now, so the next load takes a copy. */
export function giveUpKey() {
  removeEventListener("pagehide", leave);
}
