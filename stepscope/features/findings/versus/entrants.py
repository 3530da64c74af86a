"""The runs of a review that are set against each other, and the checkpoint that stands for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stepscope.features.findings.choosing import best_of, candidates_of
from stepscope.features.findings.finding import Best, Finding
from stepscope.features.findings.reading import Reading
from stepscope.features.findings.scores import scores_of
from stepscope.features.findings.series import ReviewedCheckpoint, Series


@dataclass(frozen=True, eq=False)
class Entrant:
    label: str
    series: Series
    candidates: Sequence[ReviewedCheckpoint]  # the trained checkpoints that could be kept
    chosen: ReviewedCheckpoint
    best: Best

    @property
    def run(self) -> str:
        return self.chosen.entry.run

    def name(self, checkpoint: ReviewedCheckpoint) -> str:
        """Give words such as "step 24 of tickets"."""
        step = checkpoint.entry.step
        if step is None:
            return self.label if len(self.candidates) == 1 else f"{checkpoint.entry.label} of {self.label}"
        return f"step {step:,} of {self.label}"


def entrants_of(reading: Reading, every_series: Sequence[Series], found: Sequence[Finding]) -> list[Entrant]:
    """List one for each run, from its last series. With fewer than two runs there are none."""
    by_run = {}
    for series in every_series:
        trained = _trained(series)
        for run in dict.fromkeys(one.entry.run for one in trained):
            by_run[run] = series, [one for one in trained if one.entry.run == run]
    if len(by_run) < 2 or _are_of_one_folder([own for _, own in by_run.values()]):
        return []
    entrants = [_entrant(reading, series, own, found) for series, own in by_run.values()]
    sound = [entrant for entrant in entrants if entrant]
    return sound if len(sound) > 1 else []


def _trained(series: Series) -> list[ReviewedCheckpoint]:
    """List all but the starting point, which among models named one by one is the first, unless it is an adapter."""
    first = series.baseline.entry
    is_named_first = first.run != series.last.entry.run and first.format != "peft"
    is_a_start = first.before_training or first.step == 0 or is_named_first
    return list(series.checkpoints[1:] if is_a_start else series.checkpoints)


def _are_of_one_folder(runs: Sequence[Sequence[ReviewedCheckpoint]]) -> bool:
    """Tell whether these are a single trainer's checkpoints, which were only named one by one."""
    entries = [own[0].entry for own in runs]
    are_lone = all(len(own) == 1 for own in runs)
    are_saves = all(
        entry.step is not None and str(entry.step) in Path(entry.source).name for entry in entries
    )
    return are_lone and are_saves and len({Path(entry.source).parent for entry in entries}) == 1


def _entrant(
    reading: Reading, series: Series, own: Sequence[ReviewedCheckpoint], found: Sequence[Finding]
) -> Entrant | None:
    kept = [one for one in series.checkpoints if one in own or one is series.baseline]
    stages = [stage for stage in series.stages if any(one in own for one in stage.checkpoints)]
    series = replace(series, checkpoints=kept, stages=stages)
    candidates = [one for one in candidates_of(series, found) if one in own]
    if not candidates:
        return None
    best = best_of(reading, series, found)
    chosen = next((one for one in candidates if one.entry.id == best.model), None)
    chosen = chosen or _highest(series, candidates)
    reading.to_look_at.append(chosen)
    return Entrant(series.run_label(chosen), series, candidates, chosen, best)


def _highest(series: Series, candidates: Sequence[ReviewedCheckpoint]) -> ReviewedCheckpoint:
    """Stand in for the checkpoint to keep, where there is none: the one with most right, and of equals the last."""
    scores = next((one for one in scores_of(series) if one.metric.is_share), None)
    scored = [one for one in reversed(candidates) if scores and one in scores.results]
    if not scores or not scored:
        return candidates[-1]
    return max(scored, key=lambda one: sum(scores.values(one)))
