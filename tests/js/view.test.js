import { element, gradio, press, soon } from "./page.js";

import assert from "node:assert/strict";
import { test } from "node:test";

import { morph } from "../../assets/page/morph.js";
import { writeTokens } from "../../assets/page/reply.js";
import { mount } from "../../assets/page/view.js";

const lines = (...tokens) => tokens.map((token) => `${JSON.stringify(token)}\n`).join("");

test("morphing keeps the nodes that stay, and what the visitor opened", () => {
  const host = element('<details><summary>a</summary></details><p data-key="x" class="old">x</p><p data-key="y">y</p>');
  const [details, , y] = host.children;
  details.open = true;
  morph(host, '<details><summary>b</summary></details><p data-key="new">n</p><p data-key="y" title="t">z</p>');
  assert.equal(host.innerHTML, '<details open=""><summary>b</summary></details><p data-key="new">n</p><p data-key="y" title="t">z</p>');
  assert.ok(host.firstChild === details && host.lastChild === y);
});

test("morphing always ends at the wanted HTML", () => {
  const parts = ["text", "<p>a</p>", '<p data-key="1"><b>b</b></p>', '<ul data-key="2"><li>c</li></ul>', '<i class="d">d</i>'];
  const host = element();
  for (let seed = 1, round = 0; round < 200; round += 1) {
    const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
    const html = parts.map((part) => [random(), part]).sort().slice(round % 4).map(([, part]) => part).join("");
    morph(host, html);
    assert.equal(host.innerHTML, html);
  }
});

test("tokens are added as text, once each, and marks move", () => {
  const reply = element('<span data-reply="r" data-forced="0" data-parting="-1"></span>').firstChild;
  writeTokens(reply, lines(["<img src=x>", 0]));
  const first = reply.firstChild;
  reply.dataset.parting = 1;
  writeTokens(reply, lines(["<img src=x>", 0], ["\nb", null, true], ["c"]));
  assert.equal(reply.firstChild, first);
  assert.deepEqual([...reply.children].map((one) => [one.className, one.textContent]), [
    ["token forced", "<img src=x>"],
    ["token break parting", "\nbc"],
    ["marker", "end of text"],
  ]);
});

test("a view ignores an older drawing, and reports clicks", () => {
  const host = element();
  const { events, set, mounted } = gradio(host);
  mount(mounted);
  set({ html: '<button data-do="unload" data-model="m">new</button>', tokens: {}, stamp: 2 });
  set({ html: "old", tokens: {}, stamp: 1 });
  host.querySelector("button").click();
  assert.deepEqual(events, [["click", { do: "unload", model: "m" }]]);
});

test("the arrow keys ask Python for each token's card, whose buttons are the view's clicks", async () => {
  const host = element();
  const card = async ({ text, index }) => `<button data-do="fork" data-choice="${text}${index}"></button>`;
  const { events, set, mounted } = gradio(host, { server: { card } });
  window.Element.prototype.getClientRects = () => [{ top: 0, bottom: 0, left: 0 }];
  mount(mounted);
  set({ html: '<p data-inspect="r" tabindex="0"><span class="reply" data-reply="r"></span></p>', tokens: { r: lines(["a", 0], ["", 0], ["b", 1]) }, stamp: 1 });
  for (const key of ["ArrowRight", "ArrowRight"]) press(host.querySelector("p"), key);
  await soon();
  document.querySelector(".token-card button").click();
  assert.deepEqual(events, [["click", { do: "fork", choice: "r2" }]]);
});

test("a tip is text, and goes at Escape", () => {
  const term = element('<button data-tip="<b>plain</b>"></button>').firstChild;
  term.focus();
  const tip = document.querySelector(".tip");
  assert.deepEqual([tip.hidden, tip.textContent, term.getAttribute("aria-describedby")], [false, "<b>plain</b>", tip.id]);
  press(term, "Escape");
  assert.ok(tip.hidden);
});
