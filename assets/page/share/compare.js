// The Compare tab as a link and as a report, and back from a link.

import { LETTERS } from "../pane.js";
import { reportCard } from "./dialog.js";
import { linked, linkedModels, makeLink } from "./link.js";

const MAX_ROUNDS = 50;

function report({ panes }) {
  const rounds = [...new Set(panes.flatMap((pane) => pane.turns.map((turn) => turn.round)))];
  const cards = (round) =>
    panes.flatMap((pane) => pane.turns.filter((turn) => turn.round === round).map((turn) => reportCard(pane.model, [turn])));
  const sections = rounds.slice(-MAX_ROUNDS).map((round) => ({ prompt: round.prompt, cards: cards(round) }));
  return sections.length ? { view: "compare", sections } : null;
}

export function gather(app) {
  const { box, round } = app.composer;
  const prompt = box.value.trim() || !round ? box.value : round.prompt;
  // The seed that was drawn for the replies on screen, so that the link gives the same ones.
  const drawn = (pane) => (prompt === round?.prompt ? pane?.turns.find((turn) => turn.round === round)?.seed : null);
  const values = [
    ...app.panes.map((pane) => ["model", pane.model]),
    ["prompt", prompt],
    ...app.shared.values(drawn(app.panes.find((pane) => !pane.own.checked))),
    ...app.panes.flatMap((pane, index) => (pane.own.checked ? pane.form.values(drawn(pane), `${LETTERS[index]}.`) : [])),
  ];
  const chatted = app.panes.some((pane) => pane.entry.kind === "chat" && pane.turns.length > 1);
  const remark = chatted ? "It holds the checkpoints, the settings and your last message, but not the chat before it." : null;
  return { link: makeLink(app, "compare", values), remark, report: report(app) };
}

// Add the panes that the page's address names, if it names any.
export function restore(app) {
  const values = linked("compare");
  if (!values) return;
  const { words } = linkedModels(app, values, "Compare");
  app.composer.restore(values.get("prompt"), words);
  app.shared.write(values);
  values.getAll("model").slice(0, LETTERS.length).forEach((model, index) => {
    if (!app.entries.has(model)) return;
    const pane = app.addPane(model);
    pane.own.checked = values.has(`${LETTERS[index]}.temperature`);
    pane.form.element.hidden = !pane.own.checked;
    pane.form.write(values, `${LETTERS[index]}.`);
  });
}
