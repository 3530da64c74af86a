"""Which checkpoint to keep, and what that costs.

Every checkpoint on disk is a candidate, unless training had gone wrong by then. The owner's suite narrows them down
to those that it cannot tell from its best. Among these the validation loss decides, if there is one. Of those that
are still tied, one from before a skill was lost is preferred.
"""

import math
from collections.abc import Sequence

import numpy as np

from stepscope.features.findings import wording
from stepscope.features.findings.finding import Best, Finding, capitalised, listed
from stepscope.features.findings.logs import where
from stepscope.features.findings.readers.facts import facts_lost
from stepscope.features.findings.reading import Reading, count
from stepscope.features.findings.scores import Scores, scores_of
from stepscope.features.findings.series import ReviewedCheckpoint, Series
from stepscope.features.findings.significance import FALSE_ALARM, best_rows, deviations_for
from stepscope.features.findings.skills.items import SKILL_KINDS, skill_named
from stepscope.features.findings.validation import noise_of

LEADING = 0.7  # of the chance of naming a clear winner by luck, for the suite's first metric


def best_of(reading: Reading, series: Series, found: Sequence[Finding]) -> Best:
    """Choose. What it lacks to tell the cost goes into `reading`."""
    candidates = candidates_of(series, found)
    if not candidates:
        return Best(why="No checkpoint on disk is from before its training went wrong.")
    tied, scores = _best_on_suite(series, candidates)
    on_suite = tied
    losses = _validation_losses(series, candidates)
    among_tied = {checkpoint: losses[checkpoint] for checkpoint in tied if checkpoint in losses}

    if scores and (len(tied) == 1 or len(among_tied) < 2):
        best = tied[0]
        reason = f"has the best score on {_on_suite(series, scores, best)}"
        if len(tied) > 1:
            reason += ", though its lead over those tied with it could be luck"
    elif among_tied:
        best = min(among_tied, key=among_tied.__getitem__)
        reason = _by_validation(series, best, among_tied, scores)
        tied = _close_in_validation(series, among_tied, best)
    elif len(candidates) == 1:
        best, reason = candidates[0], "is the only checkpoint on disk to choose from"
    else:
        return Best(why=_why_none(series))

    spared = _with_fewest_losses(series, best, tied, found)
    if spared is not best:
        lost_since = [one for one in _lost(series, best, found) if one not in _lost(series, spared, found)]
        loss = f"the clear loss in {listed(lost_since)}"
        reason = f"comes before {loss}, and may be as good as {series.name(best)}, which {reason}"
        best = spared

    name = series.name(best, in_full=True)
    sentences = [
        f"{capitalised(name) if series.goes_by_step(best) else name} {reason}.",
        _cost(reading, series, best),
        _skills_lost(series, best, found),
        _higher_on_suite(series, scores, best, on_suite),
        _other_signal(series, best, losses, is_by_suite=scores is not None),
    ]
    others = [
        checkpoint.entry.id
        for checkpoint in series.checkpoints
        if checkpoint in tied and checkpoint is not best
    ]
    return Best(model=best.entry.id, tied=others, is_clear=not others, why=" ".join(filter(None, sentences)))


def candidates_of(series: Series, found: Sequence[Finding]) -> list[ReviewedCheckpoint]:
    """List the checkpoints that could be kept: those on disk, from before training went wrong."""
    ruined = {finding.model for finding in found if finding.kind == "diverged" and not finding.has_passed}
    candidates = []
    for stage in series.stages:
        for checkpoint in stage.checkpoints:
            if checkpoint.entry.id in ruined and not _is_before_divergence(checkpoint, found):
                break
            if checkpoint.is_on_disk and not checkpoint.error and not checkpoint.weights.broken_tensors:
                candidates.append(checkpoint)
    return candidates


def _is_before_divergence(checkpoint: ReviewedCheckpoint, found: Sequence[Finding]) -> bool:
    """Tell whether it is named only because the log went wrong after the last checkpoint was saved."""
    own = [one for one in found if one.kind == "diverged" and one.model == checkpoint.entry.id]
    return all(one.counts.get("from_step", 0) > (checkpoint.entry.step or math.inf) for one in own)


def _best_on_suite(
    series: Series, candidates: list[ReviewedCheckpoint]
) -> tuple[list[ReviewedCheckpoint], Scores | None]:
    """Narrow them down, the highest score first. Give the first metric that told any apart, if one did."""
    metrics = scores_of(series)
    left = [checkpoint for checkpoint in candidates if checkpoint.results is not None]
    telling = None
    for scores in metrics if left else ():
        kept = best_rows(_table(scores, left), FALSE_ALARM * share_of(metrics, scores))
        if len(kept) < len(left):
            telling = telling or scores
            left = [left[row] for row in kept]
    if not telling:
        return candidates, None
    return left, telling


def share_of(metrics: Sequence[Scores], scores: Scores) -> float:
    """Give one metric's part of the chance of naming a winner by luck."""
    return LEADING if scores is metrics[0] else (1 - LEADING) / (len(metrics) - 1)


def _table(scores: Scores, checkpoints: Sequence[ReviewedCheckpoint]) -> np.ndarray:
    """Lay out the figures so that higher is better. Surprise goes by rank, so that no one item outweighs the rest."""
    values = np.array([scores.values(checkpoint) for checkpoint in checkpoints])
    if scores.metric.is_share:
        return values
    from scipy.stats import rankdata

    return np.asarray(rankdata(-values.round(2), axis=0))


def _on_suite(series: Series, scores: Scores, checkpoint: ReviewedCheckpoint) -> str:
    assert series.suite
    if not scores.metric.is_share:
        return f"{series.suite.name}, with the least surprise"
    return f"{series.suite.name}, with {wording.right(scores, checkpoint)}"


def _validation_losses(
    series: Series, candidates: Sequence[ReviewedCheckpoint]
) -> dict[ReviewedCheckpoint, float]:
    """Give those of the last stage alone, since two stages' losses do not compare."""
    own = [checkpoint for checkpoint in candidates if checkpoint in series.stages[-1].checkpoints]
    return {one: one.entry.val_loss for one in own if one.entry.val_loss is not None}


def _by_validation(
    series: Series, best: ReviewedCheckpoint, losses: dict[ReviewedCheckpoint, float], scores: Scores | None
) -> str:
    if len(losses) == 1:
        return f"is the only sound checkpoint on disk with a validation loss, {losses[best]:.3f}"
    reason = f"has the lowest validation loss, {losses[best]:.3f}"
    if scores:
        reason += f", of the {len(losses)} that do best on {_on_suite(series, scores, best)}"
    return reason


def _close_in_validation(
    series: Series, losses: dict[ReviewedCheckpoint, float], best: ReviewedCheckpoint
) -> list[ReviewedCheckpoint]:
    log = series.stages[-1].log
    curve = np.array(list(losses.values()))
    if log and log.validation_loss and len(log.validation_loss.without_gaps[1]) > len(curve):
        curve = log.validation_loss.without_gaps[1]
    margin = deviations_for(FALSE_ALARM / 2) * math.sqrt(2) * noise_of(curve)
    return [checkpoint for checkpoint, loss in losses.items() if loss - losses[best] <= margin]


def _why_none(series: Series) -> str:
    log = series.stages[-1].log
    if log and log.validation_loss and len(log.validation_loss.without_gaps[0]):
        validation = "its validation loss was not measured at the checkpoints' steps"
    elif series.suite:
        validation = "there is no validation loss"
    else:
        return Best().why
    if series.suite:
        return f"The suite tells none apart, and {validation}."
    return f"There is no suite to choose a checkpoint by, and {validation}."


def _cost(reading: Reading, series: Series, best: ReviewedCheckpoint) -> str:
    reading.to_look_at.append(best)
    if best is series.baseline or not (best.has_replies and series.baseline.has_replies):
        return ""
    known = count(lambda reply: reply.is_right, series.baseline.fact_replies)
    if not known:
        return ""
    lost = facts_lost(reading, series, best).count(1)
    return f"It has lost {lost or 'none'} of the {known} plain facts that it knew."


def _lost(series: Series, checkpoint: ReviewedCheckpoint, found: Sequence[Finding]) -> list[str]:
    """List the skills whose loss is dated at this checkpoint or before."""
    so_far = {one.entry.id for one in series.checkpoints[: series.checkpoints.index(checkpoint) + 1]}
    return [skill_named(one.kind) for one in found if one.kind in SKILL_KINDS and one.model in so_far]


def _with_fewest_losses(
    series: Series, best: ReviewedCheckpoint, tied: Sequence[ReviewedCheckpoint], found: Sequence[Finding]
) -> ReviewedCheckpoint:
    """Prefer, of the trained checkpoints that may be as good as `best`, the latest that has lost fewest skills."""
    trained = [one for one in reversed(series.checkpoints[1:]) if one in tied and one.has_replies]
    return min([best, *trained], key=lambda checkpoint: len(_lost(series, checkpoint, found)))


def _skills_lost(series: Series, best: ReviewedCheckpoint, found: Sequence[Finding]) -> str:
    skills = _lost(series, best, found)
    return f"By then the run had got worse in {listed(skills)}." if skills else ""


def _higher_on_suite(
    series: Series, scores: Scores | None, best: ReviewedCheckpoint, others: Sequence[ReviewedCheckpoint]
) -> str:
    """Say so if another measure decided against a checkpoint that has more answers right."""
    if not scores or not scores.metric.is_share:
        return ""
    highest = max(others, key=lambda checkpoint: sum(scores.values(checkpoint)))
    if scores.figure(highest) <= scores.figure(best):
        return ""
    right = wording.right(scores, highest)
    return f"The signals disagree: {series.name(highest)} has {right}, though that lead could be luck."


def _other_signal(
    series: Series, best: ReviewedCheckpoint, losses: dict[ReviewedCheckpoint, float], is_by_suite: bool
) -> str:
    """Say where the validation loss was lower, and what was not there to go by."""
    sentences = []
    lowest = min(losses, key=losses.__getitem__, default=best)
    log = series.stages[-1].log
    if lowest is not best:
        sentences.append(
            f"The signals disagree: {series.name(lowest)} has the lowest validation loss, {losses[lowest]:.3f}."
        )
    elif best in losses and log and log.validation_loss:
        x, logged = log.validation_loss.without_gaps
        if len(logged) and round(logged.min(), 3) < round(losses[best], 3):
            place = where(log, x[logged.argmin()])
            sentences.append(
                f"The validation loss was lower at {place}, {logged.min():.3f}, but no checkpoint of that is on disk."
            )
    if not series.suite:
        sentences.append("There is no suite, which would be the better guide.")
    elif not is_by_suite and len(series.checkpoints) > 1:
        sentences.append("The suite tells none apart.")
    return " ".join(sentences)
