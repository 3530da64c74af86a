// Where the panes' replies to one prompt first differ. It goes by characters, so tokenizers may differ.

function firstDifference(turns) {
  const shortest = Math.min(...turns.map((turn) => turn.text.length));
  for (let at = 0; at < shortest; at++) {
    if (turns.some((turn) => turn.text[at] !== turns[0].text[at])) return at;
  }
  const oneStopped = turns.some((turn) => turn.ended && turn.text.length === shortest);
  return oneStopped && turns.some((turn) => turn.text.length > shortest) ? shortest : null;
}

export function markParting(panes, round) {
  const turns = panes.map((pane) => pane.turns.find((turn) => turn.round === round)).filter((turn) => turn && !turn.error);
  const offset = turns.length > 1 ? firstDifference(turns) : null;
  turns.forEach((turn) => turn.words.markParting(offset));
}
