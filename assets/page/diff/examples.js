// One-click examples for the Diff tab: the demo run's own, general ones, and the replies in the panes.

const DEMO = [
  { label: "A speech from a play", models: ["demo-0", "demo-3000"], text: "ROMEO:\nBut soft, what light through yonder window breaks?\nIt is the east, and Juliet is the sun.\nArise, fair sun, and kill the envious moon,\nWho is already sick and pale with grief." },
  { label: "When did it learn a name?", models: ["demo-0", "demo-3000"], prompt: "KING RICHARD", text: "III:" },
  { label: "What did chat training cost?", models: ["demo-3000", "demo-chat-400"], text: "First Citizen:\nBefore we proceed any further, hear me speak.\n\nAll:\nSpeak, speak." },
];
const GENERAL = [
  { label: "A plain paragraph", text: "The old bridge stood at the edge of the town. Every morning the baker crossed it with a basket of bread." },
  { label: "When did it learn a fact?", prompt: "The capital of France is", text: "Paris" },
];

// A reply is given to the checkpoints in the panes: a chat's as an answer, a completer's with its beginning.
export function fromReply(app, turn) {
  const words = turn.kind === "chat" ? { prompt: turn.round.prompt, text: turn.text } : { text: turn.round.prompt + turn.text };
  return { models: app.panes.map((pane) => pane.model), exactly: true, ...words };
}

export function examplesFor(app, chosen) {
  const onDemo = chosen.every((id) => app.entries.get(id)?.run === "demo");
  const demo = onDemo ? DEMO.filter(({ models }) => models.every((id) => app.entries.has(id))) : [];
  const replies = app.panes.flatMap(({ letter, turns }) => (turns.at(-1)?.text ? [{ label: `Pane ${letter}’s reply`, ...fromReply(app, turns.at(-1)) }] : []));
  return [...(demo.length ? demo : GENERAL), ...replies];
}
