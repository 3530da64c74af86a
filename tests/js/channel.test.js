import assert from "node:assert/strict";
import { mock, test } from "node:test";

import { Channel } from "../../assets/page/sync/channel.js";

mock.timers.enable({ apis: ["setTimeout"] });

async function pass(ms) {
  for (let passed = 0; passed <= ms; passed += 50) {
    mock.timers.tick(50);
    await new Promise(globalThis.setImmediate);
  }
}

// A channel whose requests wait in `out` until the test answers them.
function line() {
  const [out, received, reports] = [[], [], []];
  const post = (request) =>
    new Promise((resolve, reject) => {
      const answer = (body, status = 200) => resolve({ status, json: async () => body });
      out.push({ request: structuredClone(request), answer, lose: reject });
    });
  const receive = (changes) => received.push(...changes.map(({ value }) => value));
  const channel = new Channel({ showing: () => ["panel"], post, receive, report: (...report) => report[0] && reports.push(report) });
  return { channel, out, received, reports };
}

const numbers = ({ request }) => request.events.map(({ number }) => number);

test("an event is sent until it is confirmed, and never after", async () => {
  const { channel, out } = line();
  channel.push({ panel: "panel", action: 0 }, true);
  await pass(0);
  out[0].lose();
  await pass(400);
  await pass(4100); // the second gets no answer at all
  out[2].answer({ draw: 3, handled: 1, changes: [] });
  await pass(1100);
  assert.deepEqual(out.map(numbers), [[1], [1], [1], []]);
});

test("each change is taken once and in order, whichever answer comes first", async () => {
  const changes = [1, 2].map((draw) => ({ draw, value: draw }));
  for (const order of [[0, 1], [1, 0]]) {
    const { channel, out, received } = line();
    for (const action of [0, 1]) {
      channel.push({ panel: "panel", action }, true);
      await pass(0);
    }
    for (const at of order) {
      out[at].answer({ draw: at + 1, handled: at + 1, changes: changes.slice(0, at + 1) });
      await pass(0);
    }
    assert.deepEqual(received, [1, 2]);
  }
});

test("edits that wait are joined, but never into one that has been sent", async () => {
  const { channel, out } = line();
  const type = (was, now) => channel.push({ panel: "panel", edits: { box: { was, now } } }, false);
  type("", "a");
  await pass(0);
  type("a", "ab");
  type("ab", "abc");
  out[0].answer({ draw: 1, handled: 1, changes: [] });
  await pass(100);
  assert.deepEqual(out.map(({ request }) => request.events.map(({ edits }) => edits.box)), [[{ was: "", now: "a" }], [{ was: "a", now: "abc" }]]);
});

test("a refusal is told in the server's words, and is not asked for again", async () => {
  const { channel, out, reports } = line();
  channel.sendIn(0);
  await pass(0);
  out[0].answer({ error: "It needs its key." }, 401);
  await pass(0);
  channel.push({ panel: "panel", action: 0 }, true);
  await pass(70_000);
  assert.deepEqual([out.length, reports], [1, [["It needs its key.", 401]]]);
});
