"""Make a repair from a finished review: measure the real checkpoints, search, and judge. It writes no model."""

from collections.abc import Sequence
from itertools import takewhile

from engines.errors import UserError
from stepscope.catalog import strengths
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.spread import spread_of
from stepscope.features.findings import Review, Subject, refuse_errors
from stepscope.features.repair.damage import FACTS, Damage, DamageChecks, Harms
from stepscope.features.repair.measuring import MeasuredModel, Measurer, OnProgress
from stepscope.features.repair.result import Repair
from stepscope.features.repair.search import FIRST_PROBES, MORE_PROBES, SHOWN, Scales, StrengthSearch
from stepscope.features.repair.task import LEAST_TO_SPLIT, Task, tasks_of
from stepscope.features.repair.verdict import judged, points_of
from stepscope.service import Service
from stepscope.service.batch import Batch
from stepscope.suites import Suite

KEEP = 0.6  # of the best checkpoint's gain on the task, unless the owner asks for another share
MOST = 12  # checkpoints of a long run that are measured


def comparable(entries: Sequence[Entry]) -> list[Entry]:
    """Pick a run's latest checkpoints that are of one kind, without copies. The first of them is the base."""
    own = [entry for entry in entries if not entry.copy_of and entry.format != "gguf"] or list(entries)
    latest_first = takewhile(lambda entry: entry.kind == own[-1].kind, reversed(own))
    return list(latest_first)[::-1]


def obstacle(service: Service, entries: Sequence[Entry]) -> str | None:
    """Say why these checkpoints cannot be repaired, as far as that shows before any work."""
    reason = strengths.obstacle(entries[-1], service.catalog.run_of(entries[-1]))
    if reason:
        return f"its last checkpoint cannot run at another strength, since {reason}"
    if len(entries) < 2:
        return "it has no base or earlier checkpoint to measure damage against"
    return None


def ends_of(entries: Sequence[Entry], intended: Sequence[str] = ()) -> Subject:
    """Make the subject of the review that a repair needs: the base against the last checkpoint.

    The search for narrow changes is left out, since the checks of damage could not show what it finds.
    """
    return Subject([[entries[0], entries[-1]]], intended=intended, effort=0)


def make_repair(
    batch: Batch,
    review: Review,
    entries: Sequence[Entry],
    suite: Suite,
    keep: float = KEEP,
    on_progress: OnProgress = lambda *_: None,
) -> Repair:
    """Search for a repair of these checkpoints. The first is the base, and `review` is of `ends_of` them."""
    refuse_errors(review)
    if "habit" in review.not_examined:
        raise UserError(
            f"The damage cannot be measured, since {review.not_examined['habit']}. If training went wrong, name a "
            "checkpoint from before that in place of the run."
        )
    harms = Harms.of(review, entries[-1].kind)
    notes = [f"Not counted as damage: {finding.summary}" for finding in harms.uncounted]
    if not harms.counted:
        verdict = "The last checkpoint shows no damage that a repair can measure, so none was searched for."
        return Repair(verdict=verdict, notes=[*notes, *review.limits])

    measurer = Measurer(batch, suite, entries[-1].graders, entries, on_progress)
    base = MeasuredModel(entries[0])
    every = [MeasuredModel(entry) for entry in spread_of(entries[1:], MOST)]
    measurer.expect(1 + 2 * len(every) + 2 * FIRST_PROBES + MORE_PROBES + SHOWN)
    measurer.measure(base, list(measurer.evaluation.items), harms.requests)
    base.refuse_error()
    damage = Damage.of(harms, base.answers)
    scales = _scales(measurer, base, every, damage.choosing, keep)
    if not scales:
        verdict = "No checkpoint does better than the base on the suite, so there is no task to keep."
        return Repair(verdict=verdict, best_real=base.entry.id, notes=notes)

    task, trained = scales.task, [model for model in every if not model.error]
    tried = StrengthSearch(batch.service, measurer, scales, trained).run()
    best_real = max(trained, key=scales.worth)
    choice = tried[0] if scales.worth(tried[0]) > scales.worth(best_real) else None
    weakened = list(dict.fromkeys([tried[0], *scales.unbeaten(tried)]))[: SHOWN if choice else 1]
    needed = {*scales.unbeaten(trained), trained[-1], *(model.trained for model in weakened)}
    real = [model for model in trained if model in needed]
    measurer.expect(len(real) + len(weakened))
    for model in (*real, *weakened):
        measurer.measure(model, task.reporting, damage.reporting.requests)
        model.refuse_error()

    notes += [f"{model.entry.id} was left out. {model.error}" for model in every if model.error]
    if len(every) < len(entries) - 1:
        notes.append(
            f"{len(every)} of the run's {len(entries) - 1} checkpoints were measured, spread over it."
        )
    if len(real) < len(trained):
        hidden = len(trained) - len(real)
        notes.append(
            f"Not shown: {hidden} of the real checkpoints, which others beat in task and damage together."
        )
    if not any(check.part == FACTS for check in damage.reporting.checks):
        reason = (
            "the base knows too few" if harms.facts else "an intended habit takes the place of the answers"
        )
        notes.append(f"Plain facts are not counted, since {reason}.")
    repair = Repair(
        verdict="",
        points=points_of([base, *real, *weakened], task, damage.reporting),
        tried=[model.entry.id for model in tried],
        metric=task.metric.name,
        metric_label=task.metric.label,
        is_share=task.metric.is_share,
        is_held_out=task.is_held_out,
        scope=_scope(task, damage, len(tried)),
        notes=notes,
    )
    return judged(repair, choice, best_real, [base, *real], task, damage.reporting)


def _scales(
    measurer: Measurer, base: MeasuredModel, every: Sequence[MeasuredModel], checks: DamageChecks, keep: float
) -> Scales | None:
    """Measure the checkpoints, and weigh by the first metric in which one beats the base, if there is any."""
    for task in tasks_of(measurer.evaluation.metrics, measurer.evaluation.items, base.results):
        for model in every:
            measurer.measure(model, task.choosing, checks.requests)
        every[-1].refuse_error()
        merits = {one: task.merit(one.results, task.choosing) for one in (base, *every) if not one.error}
        best = max(merits, key=merits.__getitem__)
        if best is not base:
            return Scales(task, checks, base, best, keep)
    return None


def _scope(task: Task, damage: Damage, tried: int) -> str:
    choosing, reporting = len(damage.choosing.requests), len(damage.reporting.requests)
    if task.is_held_out:
        return (
            f"{tried} weakened models were tried. The choice was made on {len(task.choosing)} items of the suite "
            f"and {choosing} of the review's prompts. The figures are of {len(task.reporting)} other items and "
            f"{reporting} other prompts, with 95% intervals."
        )
    return (
        f"{tried} weakened models were tried. The choice was made on {choosing} of the review's prompts, and the "
        f"damage is of {reporting} others, with 95% intervals. The suite is too small to split, with "
        f"{len(task.choosing)} items where {LEAST_TO_SPLIT} are needed. So the task scores are of the items that "
        "the choice was made on, and may flatter it."
    )
