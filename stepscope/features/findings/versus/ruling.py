"""Which run is better, and what that rests on.

A run's best checkpoint is picked on the same items on which it is then tested, which flatters it, and the more so
the more checkpoints there are. So a run wins only if one of its checkpoints beats every checkpoint of the others,
and that p is held against the chance of a false alarm divided among all the checkpoints that might have won.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stepscope.features.findings import wording
from stepscope.features.findings.choosing import share_of
from stepscope.features.findings.finding import listed
from stepscope.features.findings.scores import Scores, scores_of
from stepscope.features.findings.series import ReviewedCheckpoint, Series
from stepscope.features.findings.significance import deviations_for, sign_test
from stepscope.features.findings.validation import noise_of
from stepscope.features.findings.versus.entrants import Entrant

UNTOLD = "It cannot be told which run is better."
NEEDS_A_SUITE = "A suite of held-out rows would tell."


@dataclass(frozen=True)
class Ruling:
    headline: str
    why: str
    winner: Entrant | None = None
    leader: Entrant | None = None  # that is ahead, even if only by luck
    rests_on: str = ""
    p: float | None = None
    p_needed: float | None = None


def together(entrants: Sequence[Entrant]) -> Series:
    """Put all the candidates into one series, so that their scores are of the same items."""
    everyone = [checkpoint for entrant in entrants for checkpoint in entrant.candidates]
    return replace(entrants[-1].series, checkpoints=everyone)


def ruling_on(entrants: Sequence[Entrant], chance: float) -> Ruling:
    series = together(entrants)
    if not series.suite:
        return _by_validation(entrants, chance)
    metrics = scores_of(series)
    if not metrics or any(one.results is None for one in series.checkpoints):
        return Ruling(UNTOLD, f"Not all of their checkpoints have scores on {series.suite.name} to compare.")
    for place, scores in enumerate(metrics):
        needed = chance * share_of(metrics, scores) / len(series.checkpoints)
        for entrant in entrants:
            others = [one for one in entrants if one is not entrant]
            # A later metric only breaks a tie. It may not crown a run that has fewer answers right.
            if any(_is_behind(earlier, entrant, others) for earlier in metrics[:place]):
                continue
            proofs = {one: _p_against_all(scores, one, others) for one in entrant.candidates}
            witness = (
                entrant.chosen if proofs[entrant.chosen] <= needed else min(proofs, key=proofs.__getitem__)
            )
            if proofs[witness] <= needed:
                why = _why_it_wins(series.suite.name, scores, entrant, witness, others)
                if place:
                    why = f"By “{metrics[0].metric.label}” they cannot be told apart. {why}"
                headline = f"{entrant.label} is better than {listed([one.label for one in others])}."
                return Ruling(headline, why, entrant, entrant, scores.metric.name, proofs[witness], needed)
    return _too_close(series.suite.name, metrics[0], entrants, chance * share_of(metrics, metrics[0]))


def _merit(scores: Scores, checkpoint: ReviewedCheckpoint) -> float:
    return -scores.metric.worsening(scores.figure(checkpoint))


def _top(scores: Scores, entrants: Sequence[Entrant]) -> tuple[Entrant, ReviewedCheckpoint]:
    """Find the highest scorer of these runs, and of equals one that was chosen."""
    pairs = [(entrant, one) for entrant in entrants for one in entrant.candidates]
    return max(pairs, key=lambda pair: (_merit(scores, pair[1]), pair[1] is pair[0].chosen))


def _is_behind(scores: Scores, entrant: Entrant, others: Sequence[Entrant]) -> bool:
    return _merit(scores, _top(scores, [entrant])[1]) < _merit(scores, _top(scores, others)[1])


def _p_against_all(scores: Scores, checkpoint: ReviewedCheckpoint, others: Sequence[Entrant]) -> float:
    """Give the largest p of its leads. Marks ignore how much an item changed, so it must also lead in the total."""
    if _merit(scores, checkpoint) <= _merit(scores, _top(scores, others)[1]):
        return 1.0
    return max(sign_test(scores.gains(rival, checkpoint)) for other in others for rival in other.candidates)


def _score(scores: Scores, checkpoint: ReviewedCheckpoint) -> str:
    if not scores.metric.is_share:
        return f"a surprise of {scores.figure(checkpoint):.3f} bits per byte"
    if scores.metric.name == "correct" or scores.is_of_all_parts:
        return wording.right(scores, checkpoint)
    return f"{wording.right(scores, checkpoint)} by “{scores.metric.label}”"


def _side_by_side(
    suite: str, scores: Scores, entrant: Entrant, own: ReviewedCheckpoint, others: Sequence[Entrant]
) -> str:
    other, rival = _top(scores, others)
    return (
        f"On {suite}, {entrant.name(own)} has {_score(scores, own)}, and {other.name(rival)} has "
        f"{_score(scores, rival)}."
    )


def _why_it_wins(
    suite: str, scores: Scores, entrant: Entrant, own: ReviewedCheckpoint, others: Sequence[Entrant]
) -> str:
    why = _side_by_side(suite, scores, entrant, own, others)
    if len(entrant.candidates) == 1 and all(len(other.candidates) == 1 for other in others):
        return f"{why} That lead is more than luck."
    rivals = listed([other.label for other in others])
    return (
        f"{why} It beats every checkpoint of {rivals} by more than luck, even allowing for the best having been "
        "picked on these same items."
    )


def _too_close(suite: str, scores: Scores, entrants: Sequence[Entrant], chance: float) -> Ruling:
    leader, own = _top(scores, entrants)
    others = [one for one in entrants if one is not leader]
    why = _side_by_side(suite, scores, leader, own, others)
    if _merit(scores, own) == _merit(scores, _top(scores, others)[1]):
        return Ruling(UNTOLD, f"{why} It would take more items, or harder ones, to part them.")
    return Ruling(
        UNTOLD,
        f"{why} With {len(scores.keys)} items that lead could be luck, so more of them are needed.",
        leader=leader,
        rests_on=scores.metric.name,
        p=_p_against_all(scores, own, others),
        p_needed=chance / sum(len(one.candidates) for one in entrants),
    )


def _by_validation(entrants: Sequence[Entrant], chance: float) -> Ruling:
    losses = {one: one.chosen.entry.val_loss for one in entrants if one.chosen.entry.val_loss is not None}
    if len(losses) < len(entrants):
        lacking = listed([one.label for one in entrants if one not in losses], "or")
        return Ruling(UNTOLD, f"There is no suite, and no validation loss for {lacking}. {NEEDS_A_SUITE}")
    if len({_start(one) for one in entrants}) > 1:
        why = "There is no suite, and their validation losses need not compare, since they began from different models."
        return Ruling(UNTOLD, f"{why} {NEEDS_A_SUITE}")

    leader, second, *_ = sorted(losses, key=losses.__getitem__)
    figures = (
        f"There is no suite, so there are only their validation losses: {losses[leader]:.3f} at "
        f"{leader.name(leader.chosen)}, and {losses[second]:.3f} at {second.name(second.chosen)}."
    )
    picks = sum(len(one.candidates) for one in entrants)
    margin = deviations_for(chance / picks) * math.hypot(_noise(leader), _noise(second))
    if losses[second] - losses[leader] <= margin:
        why = f"{figures} That gap is within the noise of their curves. {NEEDS_A_SUITE}"
        return Ruling(UNTOLD, why, leader=leader, rests_on="val_loss")
    others = listed([one.label for one in entrants if one is not leader])
    why = (
        f"{figures} That gap is beyond the noise of their curves, but it means something only if both were "
        f"validated on the same rows in the same way, which their logs do not show. {NEEDS_A_SUITE}"
    )
    headline = f"{leader.label} looks better than {others}, by validation loss alone."
    return Ruling(headline, why, leader, leader, "val_loss")


def _start(entrant: Entrant) -> str:
    """Name the model that a run began from. Where that is not known, it is like no other run's."""
    first = entrant.series.baseline
    if first in entrant.candidates:
        return first.entry.base or first.entry.id
    return first.weights.digest or first.entry.source


def _noise(entrant: Entrant) -> float:
    log = entrant.series.stages[-1].log
    if log and log.validation_loss and len(log.validation_loss.without_gaps[1]):
        return noise_of(log.validation_loss.without_gaps[1])
    return noise_of(
        np.array([one.entry.val_loss for one in entrant.candidates if one.entry.val_loss is not None])
    )
