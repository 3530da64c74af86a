import { element } from "./page.js";

import assert from "node:assert/strict";
import { test } from "node:test";

import { ignoreDoubleClicks, rescueFocus, watchFocus } from "../../assets/page/gestures.js";
import { Form } from "../../assets/page/sync/form.js";

const [BOX, VIEW] = [1, 2];

function panel() {
  const events = [];
  const layout = { panel: "p", page: 0, fields: [{ name: "box", id: BOX, value: "", isText: true }], outputs: [{ id: BOX }, { id: VIEW }], actions: [{ source: BOX, event: "submit" }], longestText: 9 };
  const form = new Form(layout, { trigger() {}, push: (event) => events.push(event), onWritten() {} });
  return { form, events };
}

test("a field does not take a value that crossed an edit, and takes the answer to that edit", () => {
  const { form } = panel();
  form.read(["typed"]);
  form.receive([{ target: BOX, name: "value", value: "old" }], 0);
  assert.equal(form.write(["typed"])[0], undefined);
  form.written(["typed"]);
  form.receive([{ target: BOX, name: "value", value: "new" }], 1);
  assert.equal(form.write(["typed"])[0].value, "new");
});

test("a field that Gradio has yet to write is no edit", () => {
  const { form, events } = panel();
  form.receive([{ target: BOX, name: "value", value: "new" }], 0);
  form.write([""]);
  form.read([""]);
  form.written(["new"]);
  assert.deepEqual(events, []);
});

test("a letter typed straight after Enter is no part of the message", () => {
  const { form, events } = panel();
  form.entered = "Who?";
  form.act(0, ["Who?A"]);
  assert.deepEqual(events.map(({ action, edits }) => [action, edits.box.now]), [[0, "Who?"], [undefined, "Who?A"]]);
});

test("a view's texts grow, and go with their keys", () => {
  const { form } = panel();
  const texts = [{ a: [true, "one"], b: [true, "x"] }, { a: [true, " two"] }];
  form.receive(texts.map((value) => ({ target: VIEW, name: "texts", value })), 0);
  assert.deepEqual(form.write([])[1].value.tokens, { a: "one two" });
});

test("the second click of a double click does nothing", () => {
  ignoreDoubleClicks();
  const button = element('<button class="go"></button>').firstChild;
  let clicks = 0;
  button.onclick = () => (clicks += 1);
  button.click();
  button.click();
  assert.equal(clicks, 1);
});

test("the focus goes to what was around a button that has gone", () => {
  window.Element.prototype.getClientRects = () => [{}];
  watchFocus();
  const list = element("<ul><li><button></button></li></ul>").firstChild;
  list.querySelector("button").focus();
  list.firstChild.remove();
  rescueFocus();
  assert.equal(document.activeElement, list);
});
