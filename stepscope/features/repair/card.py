"""The README.md of a repaired model. It travels with the weights, so it quotes no prompt, reply, habit or path."""

from importlib import metadata

from stepscope.features.repair import wording
from stepscope.features.repair.result import Repair
from stepscope.interface.markdown import code, table, text

STRENGTH = (
    "Each weight is where training began, plus a share of the change that training made. The strength {} gives "
    "those shares: a bare number is for all weights, and a later term replaces it in the layers or modules that it "
    "names. Nothing was trained."
)
DAMAGE = (
    "Damage is the share of Stepscope's everyday checks that the base passed and a model fails: the mean of the "
    "columns after it. Habits that the owner marked as intended do not count. The brackets hold 95% intervals."
)


def card_of(repair: Repair, *, is_suite_private: bool, has_system: bool = False) -> str:
    """Write the card. Of a private suite it tells nothing, not even a score."""
    assert repair.repaired
    chosen = repair.point(repair.repaired)
    assert chosen.strength
    rows = wording.rows_of(repair, with_task=not is_suite_private)
    tried = f"The search tried {len(repair.tried)} weakened models, and this one was chosen."
    if is_suite_private:
        outcome = f"{tried} Its task was scored on a private suite, of which no figure is given here."
    else:
        outcome = f"{repair.verdict} {repair.why} {repair.scope}"
    blocks = [
        "---\ntags: [stepscope]\n---",
        "# A repaired fine-tune",
        f"This is {text(chosen.name)} of a training run, as `stepscope repair` {metadata.version('stepscope')} "
        "chose and wrote it.",
        "## How it was made",
        STRENGTH.format(code(chosen.strength)),
        "## What was measured",
        text(outcome),
        table([text(name) for name in rows[0]], [[text(cell) for cell in row.values()] for row in rows]),
        DAMAGE,
    ]
    if has_system:
        blocks.append("It was measured with a system prompt of its owner's, which is not in this folder.")
    return "\n\n".join(blocks) + "\n"
