"""Which checkpoint to keep: by the owner's suite, or else by validation, and what that costs."""

from stepscope.features.findings.finding import Best
from stepscope.features.findings.knowledge import Scores, facts_lost
from stepscope.features.findings.significance import ALPHA, Series, sign_test

TIED = 0.01  # of the best validation figure


def _validation(series: Series) -> tuple[list[int], str]:
    """The best checkpoint and those tied with it, and what it has in words. Two stages' losses do not compare."""
    last = series.entries[-1]
    own = {
        at: entry
        for at, entry in enumerate(series.entries)
        if (entry.run, entry.stage) == (last.run, last.stage)
    }
    losses = {at: entry.val_loss for at, entry in own.items() if entry.val_loss is not None}
    if len(losses) < 2:
        return [], ""
    best = min(losses, key=losses.__getitem__)
    tied = [at for at in losses if at != best and losses[at] - losses[best] <= TIED * abs(losses[best])]
    return [best, *tied], f"the lowest validation loss, {losses[best]:.3f}"


def _on_suite(series: Series, scores: Scores) -> tuple[list[int], str]:
    """Nothing, if no checkpoint is clearly worse than the best."""

    def standing(at: int) -> list[float]:
        return [metric.worsening(sum(scores.values(metric, at))) for metric in scores.metrics]

    best = min(scores.results, key=standing)
    for metric in scores.metrics:
        near = [at for at in scores.results if sign_test(scores.marks(metric, at, best)) > ALPHA]
        if len(near) < len(scores.results):
            values, name = scores.values(metric, best), scores.evaluation.suite.name
            figure = f"{sum(values):g} of {len(values)} right" if metric.is_share else "the least surprise"
            return [best, *(at for at in near if at != best)], f"the best score on {name}, with {figure}"
    return [], ""


def _cost(series: Series, at: int) -> str:
    if (
        at == 0
        or not {0, at} <= set(series.seen)
        or not (known := sum(one.is_right for one in series.facts(0)))
    ):
        return ""
    return (
        f" It has lost {facts_lost(series, at).count(1) or 'none'} of the {known} plain facts that it knew."
    )


def best_of(series: Series, scores: Scores | None) -> Best:
    validated, by_validation = _validation(series)
    chosen, reason = _on_suite(series, scores) if scores and scores.metrics else ([], "")
    if chosen:
        more = ""
        if validated and chosen[0] not in validated:
            more = f" The signals disagree: {series.name(validated[0])} has {by_validation}."
    elif validated:
        chosen, reason = validated, by_validation
        more = (
            " The suite tells none apart."
            if scores
            else " There is no suite, which would be the better guide."
        )
        series.wanted |= {chosen[0]}
    else:
        return Best(why="The suite tells none apart, and there is no validation loss.") if scores else Best()
    name, (best, *tied) = series.name(chosen[0], in_full=True), (series.entries[at].id for at in chosen)
    opening = name[0].upper() + name[1:] if name.startswith("step ") else name
    return Best(model=best, tied=tied, why=f"{opening} has {reason}.{_cost(series, chosen[0])}{more}")
