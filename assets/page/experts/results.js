// The routing of two or three readings, side by side. A reading is {name, routes, pieces, ids}.

import { h } from "../dom.js";
import * as format from "../format.js";
import { LETTERS } from "../pane.js";
import { term } from "../terms.js";
import { Grid, key } from "./grid.js";
import { agreements, favourites, Loads, mean, overlaps, percent } from "./loads.js";

const FAVOURITES = 4;

function verdict(readings, loads, layers, sameTokens) {
  const pairs = readings.flatMap((_, a) => readings.slice(a + 1).map((_, after) => [a, a + 1 + after]));
  const line = ([a, b]) => {
    const byLayer = overlaps(loads[a], loads[b]);
    const least = Math.min(...byLayer);
    const where = least < 0.995 && `least in layer ${layers[byLayer.indexOf(least)]} (${percent(least)})`;
    return h("div", {}, h("dt", {}, `${readings[a].name} and ${readings[b].name}`), h("dd", {}, percent(mean(byLayer))), h("dd.more", {}, where));
  };
  // Any two samples differ by chance, and the shorter they are, the more.
  const halves = ({ routes }, index) => {
    const [first, second] = [0, 1].map((half) => new Loads(loads[index].width, routes.filter((_, at) => (at >= routes.length / 2) === Boolean(half))));
    return `${percent(mean(overlaps(first, second)))} for ${readings[index].name}`;
  };
  const scale = !sameTokens && readings.every(({ routes }) => routes.length > 1) && `For scale, the two halves of one text overlap by ${readings.map(halves).join(", ")}.`;
  return h("section.card.verdict", {}, h("h2", {}, term("overlap", "Overlap"), " in the use of experts"), h("dl.figures", {}, pairs.map(line)), scale && h("p.hint", {}, scale));
}

function ownMap(reading, index, loads, shape, grids) {
  const own = loads[index];
  const best = favourites(own, loads.filter((other) => other !== own), FAVOURITES);
  const grid = new Grid(`How often ${reading.name} picked each expert`);
  grids.push(grid);
  grid.show({
    ...shape,
    cell: (row, column) => ({ strength: own.share(row, column), marked: best.some(({ layer, expert }) => layer === row && expert === column) }),
    describe: (row, column) => `${percent(own.share(row, column))} of its tokens`,
  });
  const item = ({ layer, expert, share, rival }) =>
    h("li", {}, h("b", {}, `Layer ${shape.layers[layer]}, expert ${expert}: `), `${percent(share)} of its tokens, against ${percent(rival)}`);
  return h(
    "section.card.reading",
    { "data-letter": LETTERS[index] },
    h("h2", {}, reading.name),
    h("p.hint", {}, `${format.whole(own.tokens)} tokens · `, term("balance", "load balance"), ` ${percent(own.balance)} · ${own.unused} `, term("unused", "unused")),
    key(["ramp", "picked more often"], ["dot", "most its own"]),
    grid.element,
    h("ul.favourites", {}, best.map(item)),
  );
}

// A full square belongs to the first reading, a low one to the second, a middling one to the third.
function leaningMap(readings, loads, shape, grids) {
  const heights = readings.length === 2 ? [1, 0.45] : [1, 0.35, 0.68];
  const shares = (row, column) => loads.map((own) => own.share(row, column));
  const grid = new Grid("Which reading uses each expert most");
  grids.push(grid);
  grid.show({
    ...shape,
    cell: (row, column) => {
      const all = shares(row, column);
      const [most, next] = all.toSorted((a, b) => b - a);
      const index = all.indexOf(most);
      return { colour: `--pane-${LETTERS[index]}`, strength: Math.min(1, 2.5 * (most - next)), height: heights[index] };
    },
    describe: (row, column) => shares(row, column).map((share, index) => `${readings[index].name} ${percent(share)}`).join(", "),
  });
  const sample = ({ name }, index) => h("span", { "data-letter": LETTERS[index] }, h("i.part", { style: `--part:${100 * heights[index]}%` }), name);
  return h("section.card.leaning", {}, h("h2", {}, "Who uses each expert most"), h("p.key", {}, readings.map(sample), h("span", {}, "stronger: a larger lead")), grid.element);
}

function tokenByToken([first, second]) {
  const shared = agreements(first.routes, second.routes);
  const word = (share, index) => h("span", { title: `${percent(share)} of its experts are the same`, className: share < 0.75 ? "moved" : "", style: `--moved:${Math.round(70 * (1 - share))}%` }, first.pieces[index]);
  const about = `${percent(mean(shared))} of the picks are the same in both. Darker tokens are routed more differently; underlined ones share under three quarters of their experts.`;
  return h("section.card.by-token", {}, h("h2", {}, "Token by token"), h("p.hint", {}, about), h("p.text", {}, shared.map(word)));
}

// `shape` is {layers, width}. The grids are returned too, to be redrawn when the theme changes.
export function results(readings, shape) {
  const loads = readings.map(({ routes }) => new Loads(shape.width, routes));
  const sameTokens = readings.length === 2 && String(readings[0].ids) === String(readings[1].ids);
  const grids = [];
  const elements = [
    h("div.overview", {}, verdict(readings, loads, shape.layers, sameTokens), leaningMap(readings, loads, shape, grids)),
    sameTokens && tokenByToken(readings),
    h("div.readings", {}, readings.map((reading, index) => ownMap(reading, index, loads, shape, grids))),
  ];
  return { elements, grids };
}
