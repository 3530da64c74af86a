"""Set the runs' best checkpoints side by side: their scores, the facts that they lost, and their habits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations

from stepscope.features.findings import traits
from stepscope.features.findings.change import LEAST_REPLIES, marks_of
from stepscope.features.findings.finding import Best, Comparison, Contender, Row, capitalised, counted
from stepscope.features.findings.readers.facts import facts_lost
from stepscope.features.findings.reading import Grounds, Reading, count
from stepscope.features.findings.scores import Scores, parts_of, scores_of
from stepscope.features.findings.series import ReviewedCheckpoint
from stepscope.features.findings.significance import FALSE_ALARM, sign_test
from stepscope.features.findings.versus.entrants import Entrant
from stepscope.features.findings.versus.ruling import ruling_on, together

# Parts of the chance that a comparison calls anything clear by luck
RULING, SCORES, HABITS = 0.7, 0.15, 0.15
# About as many as a review looks for. Those that it found are the likeliest to differ by luck.
HABITS_TRIED = 24

Marks = Callable[
    [ReviewedCheckpoint, ReviewedCheckpoint], Sequence[int]
]  # 1 where only the second has something


def compare(
    reading: Reading, entrants: Sequence[Entrant], grounds: Sequence[Grounds]
) -> tuple[Comparison, Entrant]:
    """Compare, and give the run that is ahead, or else the last. What it lacks goes into `reading`."""
    ruling = ruling_on(entrants, FALSE_ALARM * RULING)
    comparison = Comparison(
        runs=[
            Contender(run=one.run, label=one.label, model=one.chosen.entry.id, name=one.name(one.chosen))
            for one in entrants
        ],
        better=ruling.winner.run if ruling.winner else None,
        rests_on=ruling.rests_on,
        p=ruling.p,
        p_needed=ruling.p_needed,
        verdict=ruling.headline,
        why=ruling.why,
        scores=_score_rows(entrants),
    )
    chosen = [one.chosen for one in entrants]
    if len({one.entry.kind for one in chosen}) > 1:
        comparison.why += " Their habits are not compared, since only some of them chat."
    elif all(one.has_replies for one in chosen):
        comparison.habits = [
            *_facts_row(reading, entrants),
            *_habit_rows(chosen, grounds),
            _length_row(chosen),
        ]
    return comparison, ruling.leader or entrants[-1]


def best_of_all(comparison: Comparison, leader: Entrant, entrants: Sequence[Entrant]) -> Best:
    """Choose the better run's checkpoint. Unless a suite showed that run to be better, the others' are tied with it."""
    if comparison.better and comparison.p is not None:
        return leader.best.model_copy(update={"why": f"It is of the better run. {leader.best.why}"})
    if not comparison.rests_on or not leader.best.model:
        own = [f"{one.label}: {one.best.why}" for one in entrants]
        return Best(why=" ".join(["No run is ahead, so none is chosen.", *own]))
    tied = [*leader.best.tied, *(one.chosen.entry.id for one in entrants if one is not leader)]
    why = f"It is of the run that is ahead, though not for certain. {leader.best.why}"
    return Best(model=leader.best.model, tied=tied, why=why)


def _any_differ(chosen: Sequence[ReviewedCheckpoint], marks: Marks, chance: float) -> bool:
    pairs = list(permutations(chosen, 2))
    return any(sign_test(marks(one, other)) <= chance / len(pairs) for one, other in pairs)


def _score_rows(entrants: Sequence[Entrant]) -> list[Row]:
    series, chosen = together(entrants), [one.chosen for one in entrants]
    every = [
        one for one in (*scores_of(series), *parts_of(series)) if all(own in one.results for own in chosen)
    ]
    every.sort(key=lambda scores: not scores.metric.is_share)
    rows = [
        Row(
            name=scores.metric.label,
            values=[_cell(scores, one) for one in chosen],
            is_clear=_any_differ(chosen, scores.gains, FALSE_ALARM * SCORES / len(every)),
        )
        for scores in every
    ]
    losses = [one.entry.val_loss for one in chosen]
    if any(loss is not None for loss in losses):
        values = ["not known" if loss is None else f"{loss:.3f}" for loss in losses]
        rows.append(Row(name="Validation loss, as logged", values=values))
    return rows


def _cell(scores: Scores, checkpoint: ReviewedCheckpoint) -> str:
    if not scores.metric.is_share:
        return f"{scores.figure(checkpoint):.3f} {scores.metric.unit}"
    if scores.is_of_all_parts:
        return f"{scores.figure(checkpoint):.0%}"
    return f"{round(sum(scores.values(checkpoint)), 1):g} of {len(scores.keys)}"


def _facts_row(reading: Reading, entrants: Sequence[Entrant]) -> list[Row]:
    values = []
    for entrant in entrants:
        baseline = entrant.series.baseline
        known = count(lambda reply: reply.is_right, baseline.fact_replies) if baseline.has_replies else 0
        if not known or baseline is entrant.chosen:
            return []
        values.append(f"{facts_lost(reading, entrant.series, entrant.chosen).count(1)} of {known}")

    def lost(one: ReviewedCheckpoint, other: ReviewedCheckpoint) -> list[int]:
        pair = replace(entrants[0].series, checkpoints=[one, other])
        return [mark or 0 for mark in facts_lost(reading, pair, other)]

    is_clear = _any_differ([one.chosen for one in entrants], lost, FALSE_ALARM * HABITS / HABITS_TRIED)
    return [Row(name="Plain facts lost", values=values, is_clear=is_clear)]


def _trait_marks(trait: traits.Trait, one: ReviewedCheckpoint, other: ReviewedCheckpoint) -> list[int]:
    return marks_of(trait.has, one.replies, other.replies)


def _habit_rows(chosen: Sequence[ReviewedCheckpoint], grounds: Sequence[Grounds]) -> list[Row]:
    """Look in every run for each habit that was found in any: to be found in one alone is no proof of a difference."""
    rows: dict[str, Row] = {}
    for found in grounds:
        trait = found.trait
        if not trait or found.change.shown.entry.kind != chosen[0].entry.kind:
            continue
        counts = [count(trait.has, one.replies) for one in chosen]
        is_clear = _any_differ(chosen, partial(_trait_marks, trait), FALSE_ALARM * HABITS / HABITS_TRIED)
        if is_clear or (max(counts) >= LEAST_REPLIES and not found.finding.is_minor):
            values = [f"{one} of {len(chosen[0].replies)}" for one in counts]
            name = capitalised(trait.words.removeprefix("it "))
            rows.setdefault(name, Row(name=name, values=values, is_clear=is_clear))
    return list(rows.values())


def _length_row(chosen: Sequence[ReviewedCheckpoint]) -> Row:
    def longer(one: ReviewedCheckpoint, other: ReviewedCheckpoint) -> list[int]:
        return traits.length_marks(one.open_replies, other.open_replies)

    lengths = [traits.usual_length(one.open_replies) for one in chosen]
    return Row(
        name="Usual length of a reply",
        values=[bound + counted(words, "word") for words, bound in lengths],
        is_clear=_any_differ(chosen, longer, FALSE_ALARM * HABITS / HABITS_TRIED),
    )
