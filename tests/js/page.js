// A page for the modules to find when they are imported. Each test file has a process of its own.

import { JSDOM } from "jsdom";

const { window } = new JSDOM("<body></body>", { url: "http://localhost/?tab=compare#model=a", pretendToBeVisual: true });
for (const name of "document location history Element HTMLElement Node Event CustomEvent MutationObserver getSelection getComputedStyle innerHeight addEventListener".split(" ")) {
  globalThis[name] = name === "addEventListener" || name.startsWith("get") ? window[name].bind(window) : window[name];
}
globalThis.window = window;
globalThis.matchMedia = () => ({ matches: false });
window.Element.prototype.scrollIntoView = () => {};

export function element(html = "", className = "stepscope") {
  return document.body.appendChild(Object.assign(document.createElement("div"), { className, innerHTML: html }));
}

export const press = (target, key) => target.dispatchEvent(new window.KeyboardEvent("keydown", { key, bubbles: true }));
export const soon = (ms = 0) => new Promise((resolve) => setTimeout(resolve, ms));

// What Gradio gives to `mount`, with a record of the events that were triggered.
export function gradio(host, more = {}) {
  const [events, watchers, props] = [[], [], { value: {} }];
  const set = (value) => {
    props.value = value;
    watchers.forEach((watcher) => watcher());
  };
  const given = { element: host, props, root: "/", folder: "", styles: [], server: {}, ...more };
  return { events, set, mounted: { ...given, trigger: (...event) => events.push(event), watch: (_, watcher) => watchers.push(watcher) } };
}
