// An evaluation's tables and lists.

import { h } from "../dom.js";
import * as format from "../format.js";
import { term } from "../terms.js";
import { amount, oneLine, range, signed, verdict, within } from "./figures.js";

// On a phone each row becomes a small card, and its cells are named by `data-label`.
function table(label, corner, metrics, rows) {
  const cell = (content, at) => h("td", { "data-label": metrics[at].label, "data-empty": !content }, content ?? h("span.none", { role: "img", "aria-label": "not measured" }, "–"));
  return h(
    "table",
    { "aria-label": label },
    h("thead", {}, h("tr", {}, [corner, ...metrics.map((metric) => metric.label)].map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", {}, rows.map(([name, cells]) => h("tr", {}, h("th", { scope: "row" }, name), cells.map(cell)))),
  );
}

export function changesTable(metrics, comparison) {
  const row = (name, changes) => [
    name,
    metrics.map((metric) => {
      const change = changes[metric.name];
      const unit = metric.unit === "%" ? " points" : "";
      return change && [verdict(change), h("span.aside", {}, `${signed(metric, change.change)}${unit} ` + (change.judged ? `(${range(metric, change, signed)})` : ""))];
    }),
  ];
  const categories = Object.entries(comparison.categories).map(([name, changes]) => row(name, changes));
  return table("What changed", "Questions", metrics, [row("All together", comparison.changes), ...categories]);
}

export function dropsList(metrics, entries, { drops }) {
  const label = (id) => h("b", {}, entries.find((entry) => entry.id === id)?.label ?? id);
  const line = (drop) => {
    const metric = metrics.find(({ name }) => name === drop.metric);
    const size = `${signed(metric, drop.change)}${metric.unit === "%" ? " points" : ""}`;
    return h("p.remark.drop", {}, `On the way, “${metric.label}” got clearly worse (${size}) from `, label(drop.baseline), " to ", label(drop.model), ".");
  };
  return drops.map(line);
}

export function scoresTable(metrics, entries, results, category) {
  const row = (entry, at) => {
    const result = results.get(entry.id);
    const engine = result?.runtime && h("span.aside", {}, term("engine", `${result.runtime} · ${result.precision}`), result.measured === 0 && [" · ", term("kept", "kept from before")]);
    const cells = metrics.map((metric) => {
      const score = within(result, "scores", category)[metric.name];
      return score && [h("b", {}, amount(metric, score.value)), h("span.aside", {}, range(metric, score))];
    });
    return [[h("span", {}, h("span.number", {}, `${at + 1}. `), entry.label), engine], cells];
  };
  return table("Every score", "Checkpoint", metrics, entries.map(row));
}

export const question = ({ prompt, expected, choices }) => [
  h("p.prompt", {}, oneLine(prompt), expected && [" ", h("span.expected", {}, h("span.spoken", {}, "The right answer is: "), oneLine(expected))]),
  choices.length > 0 && h("p.aside", {}, `Choices: ${choices.map(oneLine).join(" · ")}`),
];

const SLIPS = {
  choice_accuracy: () => "It no longer picks the right choice.",
  correct: () => "It no longer gives the right answer.",
  bits_per_byte: (was, now) => `It is more surprised: ${was} → ${now}.`,
  repetition: (was, now) => `It repeats itself more: ${was} → ${now}.`,
};

export function worseList(metrics, { worse, worse_count: count }, shown) {
  if (!count) return [h("p.empty", {}, "No question got noticeably worse.")];
  const slip = ({ metric: name, before, after }) => {
    const metric = metrics.find((one) => one.name === name);
    return SLIPS[name](amount(metric, before), amount(metric, after));
  };
  const item = (row) =>
    h(
      "li",
      {},
      question(row),
      h("p.slip", {}, row.changes.map(slip).join(" ")),
      row.before !== row.after &&
        h("dl", {}, [["Before", row.before], ["After", row.after]].flatMap(([when, reply]) => [h("dt", {}, when), h("dd", {}, oneLine(reply ?? "").trim() || "(nothing)")])),
    );
  const more = shown >= worse.length && count > worse.length && h("p.aside", {}, `These are the worst ${worse.length} of ${format.whole(count)}. The downloads hold every answer.`);
  return [h("ul.worse", {}, worse.slice(0, shown).map(item)), more];
}
