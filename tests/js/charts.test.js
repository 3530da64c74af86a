import "./page.js";

import assert from "node:assert/strict";
import { test } from "node:test";

import { fitted, nearest } from "../../assets/page/chart.js";
import { readout } from "../../assets/page/grid.js";

test("a figure gets the page's colours, and the traces for its width, its legend and its choice", () => {
  const data = [
    { name: "line", line: { color: "var(--ink)" }, text: "var(--nothing)" },
    { name: "hidden", legendgroup: "off" },
    { name: "narrow", meta: { least: 0, most: 330 } },
    { name: "wide", meta: { least: 330, most: 520 } },
    { name: "chosen", meta: { chosen: "a" } },
    { name: "other", meta: { chosen: "b" } },
  ];
  const figure = fitted(JSON.stringify({ data }), { colour: (name) => ({ "--ink": "#111" })[name], width: 330, hidden: ["off"], chosen: "a" });
  assert.deepEqual(figure.data.map(({ name }) => name), ["line", "wide", "chosen"]);
  assert.deepEqual([figure.data[0].line.color, figure.data[0].text], ["#111", "var(--nothing)"]);
});

test("a click means the nearest moment, unless it is on a visitor's own log", () => {
  const traces = [{ x: [0, 100], y: [0, 50], customdata: ["early", "late"] }, { x: [40, 45], y: [200, null], meta: { own: true } }];
  const click = (x, y) => nearest(traces, (across, up) => [across - x, up - y]);
  assert.deepEqual([click(30, 60), click(70, 0), click(42, 195)], ["early", "late", undefined]);
});

test("in a scatter plot, a click's height counts as much as its place across", () => {
  const traces = [{ x: [0, 20], y: [100, 0], customdata: ["high", "low"], meta: { isScatter: true } }];
  assert.equal(nearest(traces, (across, up) => [across - 18, up - 95]), "high");
});

test("a cell of the expert map is read out by its layer's own number", () => {
  const map = { layers: [1, 3], width: 2, cells: [0, 0, 0, 1], looks: [{ words: "none" }, { words: "all" }] };
  assert.equal(readout(map, [1, 1]), "Layer 3, expert 1: all");
});
