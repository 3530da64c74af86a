// How a checkpoint is described: in the dropdown, and on its fact card.

import { fill, h, setText, whenChanged } from "./dom.js";
import * as format from "./format.js";
import { term } from "./terms.js";

const KINDS = { completer: "continues text", chat: "chats" };

export const kindTerm = ({ kind }) => term(kind, kind === "chat" ? "Chats" : "Continues text");

const some = (names) => (names.length > 4 ? `${names.slice(0, 3).join(", ")} and ${names.length - 3} others` : names.join(", "));

export function fillChooser(select, runs, states, chosen) {
  const outline = runs.map((run) => [run.label, run.checkpoints.map((entry) => entry.id)]);
  whenChanged(select, outline, () => {
    const group = ([label, ids]) => h("optgroup", { label }, ids.map((value) => h("option", { value })));
    fill(select, outline.map(group));
  });
  runs
    .flatMap((run) => run.checkpoints)
    .forEach((entry, index) => {
      const parts = [entry.label, KINDS[entry.kind], entry.remote && "on another server", entry.size && format.bytes(entry.size), states[entry.id]?.runtime && "loaded"];
      setText(select.options[index], parts.filter(Boolean).join(" · "));
    });
  if (select.value !== chosen) select.value = chosen;
}

export function fillFacts(card, entry, run, resident, twins) {
  const engine = resident?.runtime && [resident.runtime, resident.precision, resident.device === "cuda" && "GPU", resident.check];
  const notes = resident?.notes ?? entry.notes ?? [];
  whenChanged(card, [entry, engine, notes, twins], () => {
    const facts = [
      ["step", "Step", entry.step, format.whole],
      ["tokens", "Tokens seen", entry.tokens_seen, format.count],
      ["loss", "Loss", entry.loss, (loss) => loss.toFixed(2)],
      ["lr", "Learning rate", entry.lr, format.small],
      ["parameters", "Parameters", entry.parameters, format.count],
    ];
    const fact = ([name, label, value, show]) => value !== null && h("div", {}, h("dt", {}, term(name, label)), h("dd", {}, show(value)));
    const unknown = facts
      .filter(([, , value]) => value === null)
      .flatMap(([name, label], place) => (place ? [", ", term(name, label.toLowerCase())] : [term(name, label)]));
    fill(
      card,
      h(
        "p.tags",
        {},
        h("span.run", {}, run.label),
        h("span.name", {}, entry.label),
        kindTerm(entry),
        engine && term("engine", engine.filter(Boolean).join(" · ")),
      ),
      h("dl", {}, facts.map(fact), unknown.length > 0 && h("div", {}, h("dt", {}, unknown), h("dd.unknown", {}, "not known"))),
      entry.note && h("p.note", {}, entry.note),
      twins.length > 0 && h("p.remark", {}, `This is the very same model as ${some(twins)}: their weights are identical.`),
      notes.map((note) => h("p.remark", {}, note)),
    );
  });
}
