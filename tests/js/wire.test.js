import { element, gradio, soon } from "./page.js";

import assert from "node:assert/strict";
import { test } from "node:test";

import { rescueFocus, watchFocus } from "../../assets/page/gestures.js";
import { mount } from "../../assets/page/wire.js";

globalThis.setInterval = () => {};
globalThis.crypto ??= (await import("node:crypto")).webcrypto;
window.Element.prototype.getClientRects = () => [{}];
const host = element('<div></div><button class="go"></button>', "stepscope stepscope-panel");
const pulses = [];
let answer = { stale: [] };
const pulse = async (news) => pulses.push(news) && answer;
const { events, set, mounted } = gradio(host.firstChild, { panel: "compare", server: { pulse } });
mount(mounted);

async function beat() {
  document.dispatchEvent(new Event("visibilitychange"));
  await soon();
}

test("it opens with the link, which then leaves the address, and keeps what brings the panel back", () => {
  assert.deepEqual([events[0][0], events[0][1].link], ["open", "model=a"]);
  set({ session: "s", draw: 1, whole: true, follow: true, say: "Ready.", saved: "model=b" });
  assert.deepEqual([events[1], location.hash, document.querySelector(".spoken").textContent], [["follow"], "", "Ready."]);
  assert.equal(window.sessionStorage.getItem("stepscope-saved"), '{"compare":"model=b"}');
});

test("after a missed draw the pulse reports the last good one", async () => {
  for (const draw of [2, 4, 5]) set({ session: "s", draw });
  answer = { stale: ["compare"] };
  await beat();
  assert.deepEqual([pulses.at(-1).draws, events.at(-1)], [{ compare: 2 }, ["redraw"]]);
});

test("it says so while the server is gone", async () => {
  for (const [news, isHidden] of [[null, false], [{}, true]]) {
    answer = news;
    await beat();
    assert.equal(document.querySelector(".offline").hidden, isHidden);
  }
});

test("the second click of a double click does nothing", () => {
  let clicks = 0;
  host.lastChild.onclick = () => (clicks += 1);
  host.lastChild.click();
  host.lastChild.click();
  assert.equal(clicks, 1);
});

test("the focus goes to what was around a button that has gone", () => {
  watchFocus();
  const list = element("<ul><li><button></button></li></ul>").firstChild;
  list.querySelector("button").focus();
  list.firstChild.remove();
  rescueFocus();
  assert.equal(document.activeElement, list);
});
