"""One run's findings as an HTML file, which a visitor saves from the Findings tab."""

from engines.errors import UserError
from stepscope.catalog.registry.schema import TrainingRun
from stepscope.components import available, curve, offline
from stepscope.features.findings import cards
from stepscope.features.findings.finding import Review
from stepscope.service import Service, privacy


def refusal(run: TrainingRun, review: Review) -> str:
    """Say why this review cannot be saved. The words are empty if it can."""
    if privacy.private_suites(run.checkpoints):
        return (
            "These findings draw on a test that is not published, so they cannot be saved from here. "
            "The owner can write them without it with stepscope report."
        )
    if not (review.finished or review.findings):
        return "There is nothing to save until the review has found something, or has finished."
    return ""


def render(service: Service, run: TrainingRun, review: Review) -> str:
    why_not = refusal(run, review)
    if why_not:
        raise UserError(why_not)
    plots, _ = curve.logged(service, [run.id])
    chart = curve.for_report(plots, cards.pins(review), curve.Extras())
    return offline.page(
        "findings/download.html",
        title=run.label,
        has_charts=bool(chart),
        run=run,
        review=review,
        chart=chart,
        names=available.names(service),
        look=cards,
    )
