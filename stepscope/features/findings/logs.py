"""What the two readers of training logs share: where on a log something happened, and which logs there are."""

from collections.abc import Iterator

from stepscope.curves import Log, locate
from stepscope.features.findings.finding import Finding
from stepscope.features.findings.reading import Kind, Reading
from stepscope.features.findings.series import ReviewedStage, Series


def logs_of(reading: Reading, series: Series, kind: Kind) -> Iterator[tuple[ReviewedStage, Log]]:
    """Go through the stages that have a log, and note a gap for each that was trained and has none."""
    trained = [
        stage for stage in series.stages if any(not one.entry.before_training for one in stage.checkpoints)
    ]
    logged = [stage for stage in trained if stage.log or stage.log_error]
    if not trained:
        reading.skipped[kind.name] = "there is no training log"
    for stage in trained:
        if stage.log:
            yield stage, stage.log
        elif stage.log_error:
            reading.gaps[kind.name] = "its training log cannot be read"
        # A model that was named only to compare with needs no log.
        elif not (logged and list(stage.checkpoints) == [series.baseline]):
            reading.gaps[kind.name] = "there is no training log"


def where(log: Log, x: float) -> str:
    if not log.x_counts and log.series[0].x_axis == "step":
        return f"step {x:,.10g}"
    return f"{x:,.10g} {log.x_counts or 'tokens'}"


def finding_at(
    kind: Kind, summary: str, stage: ReviewedStage, log: Log, x: float, **counts: float
) -> Finding:
    """Make a finding of the first checkpoint from that place in the log on, or else of the last."""
    entry = stage.checkpoints[-1].entry
    for checkpoint in stage.checkpoints:
        place = locate(log, checkpoint.entry.step, checkpoint.entry.tokens_seen)
        if place and place.x >= x:
            entry = checkpoint.entry
            break
    return Finding(kind=kind.name, summary=summary, model=entry.id, step=entry.step, counts=counts)
