"""Whether training left the model as it was."""

from collections.abc import Sequence

from stepscope.features.findings.finding import Finding
from stepscope.features.findings.reading import Kind, Reader, Reading
from stepscope.features.findings.series import ReviewedCheckpoint, Series

NO_EFFECT = Kind("no_effect", "No effect", "bad", rank=20)


def read(series: Series, chance: float, found: Sequence[Finding]) -> Reading:
    """Go by the last checkpoint: an early one may have been saved during a warm-up."""
    reading, last, baseline = Reading(), series.last, series.baseline
    if last.weights.is_zero_adapter:
        first = next(one for one in series.checkpoints if one.weights.is_zero_adapter)
        summary = (
            "This adapter changes nothing: every lora_B is still zero, so it is its base under another name."
        )
        reading.findings.append(_finding(first, summary))
    elif last is baseline or not baseline.has_replies:
        reading.gaps[NO_EFFECT.name] = "there is no second checkpoint to compare with"
    elif (
        baseline.entry.before_training
        and last.weights.digest
        and last.weights.digest == baseline.weights.digest
    ):
        summary = f"Training changed nothing: its weights {series.at(last)} are those of its base."
        reading.findings.append(_finding(last, summary))
    elif [reply.text for reply in last.replies] == [reply.text for reply in baseline.replies]:
        reading.gaps[NO_EFFECT.name] = (
            "every reply is the same as before, so any effect lies outside our prompts"
        )
    return reading


def _finding(checkpoint: ReviewedCheckpoint, summary: str) -> Finding:
    return Finding(
        kind=NO_EFFECT.name,
        summary=summary,
        model=checkpoint.entry.id,
        step=checkpoint.entry.step,
        details=[
            "Check that its parameters reached the optimizer, and that the learning rate was above zero."
        ],
    )


READER = Reader(read, (NO_EFFECT,), weight=0, needs="last")
