"""Replies, curves, findings and evaluations as one HTML file that needs no server and no network.

The file is made to be passed on, so it is drawn only from what `service/privacy.py` lets leave.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any, Literal

from engines.errors import UserError
from engines.events import Sampling, Token
from stepscope import suites
from stepscope.catalog import Entry, TrainingRun
from stepscope.catalog.training_settings import differences
from stepscope.components import available, curve, offline
from stepscope.components.turn import Turn, round_caveats
from stepscope.components.wording import chance, spelt
from stepscope.features.evaluate import charts, labels, run_suite, stored_evaluations, summary
from stepscope.features.findings import Review, TrainingRows, reviewer_of
from stepscope.features.findings import cards as finding_cards
from stepscope.service import Service, privacy

_SETTINGS = {"top_k": "top-k", "top_p": "top-p", "repetition_penalty": "repetition penalty"}
NOT_REVIEWED = "This run had not been reviewed when the page was saved, so there are no findings here."
STILL_REVIEWING = "The review had not finished when the page was saved, so there are no findings here."
FROM_A_PRIVATE_SUITE = (
    "The findings are left out, because they draw on a test that is not published. "
    "The owner's command “stepscope report” finds them again without that test."
)
_NO_EXTRAS = curve.Extras()


@dataclass(frozen=True)
class Card:
    """One checkpoint's replies to one prompt."""

    mark: str  # its pane's letter, or its number on the timeline
    turns: Sequence[Turn]
    bits_per_byte: float | None = None  # on the fixed text, where a curve was measured

    @property
    def made(self) -> str:
        """The runtime and the settings with which the replies were written."""
        first = self.turns[0]
        sampling = first.ask.sampling
        parts = []
        if first.ready:
            parts += [first.ready.runtime, first.ready.precision]
        parts.append(f"seed {', '.join(str(turn.seed) for turn in self.turns)}")
        parts.append(f"temperature {sampling.temperature:g}")
        given, usual = asdict(sampling), asdict(Sampling())
        parts += [f"{label} {given[name]}" for name, label in _SETTINGS.items() if given[name] != usual[name]]
        if sampling.stop:
            parts.append(f"stop at {', '.join(map(repr, sampling.stop))}")
        system = first.ask.system
        if not system and first.entry.kind == "chat":
            system = first.entry.system
        if system:
            parts.append(f"system prompt: {system}")
        return " · ".join(parts)


@dataclass(frozen=True)
class _Findings:
    """A review under the name of its run, or else the reason why the report has none."""

    run: str
    review: Review | None = None
    why_absent: str = ""


def _tip(token: Token) -> str:
    """The token's own chance, and then its model's likeliest choices."""
    candidates = [one for one in (token.chosen, *token.alternatives) if one]
    lines = [f"“{spelt(one.piece)}” {chance(one.logprob)}" for one in candidates]
    if len(lines) > 1:
        lines.insert(1, "Its likeliest choices:")
    return "\n".join(lines)


def _with_published_scores(plot: curve.Plot, entries: Sequence[Entry]) -> curve.Plot:
    tested = {entry.id for entry in entries if privacy.published(entry).suite}
    return replace(plot, scores={model: scores for model, scores in plot.scores.items() if model in tested})


def _pins(cards: Sequence[Card], is_timeline: bool) -> list[curve.Pin]:
    """A pin for each card: in its pane's colour, or on a timeline an outline that fills when it is chosen."""
    if not is_timeline:
        return [curve.Pin(card.turns[0].entry.id, card.mark, f"var(--pane-{card.mark})") for card in cards]
    outlines = [curve.Pin(card.turns[0].entry.id, card.mark) for card in cards]
    return outlines + [replace(pin, colour="var(--pane-A)", when_chosen=True) for pin in outlines]


def _section(
    service: Service, cards: Sequence[Card], is_timeline: bool, extras: curve.Extras
) -> dict[str, Any]:
    """What the template shows for one prompt: its cards, and the curve that they are pinned to."""
    entries = [card.turns[0].entry for card in cards]
    measured = [card.bits_per_byte for card in cards]
    plots, problems = curve.logged(service, [entry.run for entry in entries], [entry.id for entry in entries])
    if any(measured):
        plots = curve.measured(entries, measured)
    plots = [_with_published_scores(plot, service.entries) for plot in plots]
    overlaid = [_with_published_scores(plot, service.entries) for plot in extras.plots]
    return {
        "cards": cards,
        "chart": curve.for_report(plots, _pins(cards, is_timeline), replace(extras, plots=overlaid)),
        "caveats": [] if is_timeline else round_caveats([card.turns[0] for card in cards]),
        "problems": list(problems),
        "differences": differences(service.catalog, entries),
    }


def _served_findings(service: Service, run: TrainingRun) -> _Findings:
    """The server's own review of a run, if it is finished and may leave."""
    status = reviewer_of(service).status(run)
    if privacy.private_suites(run.checkpoints):
        return _Findings(run.label, why_absent=FROM_A_PRIVATE_SUITE)
    if status.is_due:
        return _Findings(run.label, why_absent=STILL_REVIEWING)
    if not status.review.finished:
        return _Findings(run.label, why_absent=NOT_REVIEWED)
    return _Findings(run.label, status.review)


def _published_suites(entries: Sequence[Entry]) -> list[suites.Suite]:
    """The suites that these checkpoints' owner has published, and the one that Stepscope comes with."""
    own = run_suite.readable(map(privacy.published, entries))
    starter = suites.read_suite(suites.shipped()[suites.DEFAULT_SUITE])
    return [*(suite for suite, _ in own.values()), starter]


def render(
    service: Service,
    view: Literal["timeline", "compare"],
    rounds: Sequence[Sequence[Card]],
    extras: curve.Extras = _NO_EXTRAS,
    reviews: Sequence[Review] | None = None,
    train: suites.Suite | None = None,
    required: Sequence[dict[str, Any]] = (),
) -> str:
    """Write the report of these rounds of replies, one round for each prompt.

    `extras` are what a visitor added to the curve. `reviews` must be drawn from no private suite; with
    None, they are the server's own. No row of `train` is shown. `required` are thresholds, already checked.
    """
    entries = list({card.turns[0].model: card.turns[0].entry for cards in rounds for card in cards}.values())
    if not entries:
        raise UserError("There are no replies to save yet.")
    runs = [run for run in service.registry.runs if any(entry.run == run.id for entry in entries)]
    run_names = " and ".join(run.label for run in runs)
    rows = TrainingRows(train)
    if reviews is None:
        findings = [_served_findings(service, run) for run in runs if len(run.checkpoints) > 1]
    else:
        findings = [_Findings(run_names, rows.removed_from(review)) for review in reviews]
    sections = [_section(service, cards, view == "timeline", extras) for cards in rounds]
    for before, after in reversed(list(pairwise(sections))):
        if view == "compare" and after["chart"] == before["chart"]:  # a chat needs its curve only once
            after["chart"] = after["differences"] = ""
    evaluations = stored_evaluations(service, entries, _published_suites(entries), rows.are_recited_in)
    return offline.page(
        "report/report.html",
        title=service.registry.title or run_names,
        has_charts=bool(evaluations) or any(section["chart"] for section in sections),
        view=view,
        runs=runs,
        stages={
            (run.id, stage.id): stage.label for run in runs for stage in run.stages if len(run.stages) > 1
        },
        sections=sections,
        reviewed=findings,
        names=available.names(service),
        look=finding_cards,
        evaluations=evaluations,
        required=required,
        charts=charts,
        labels=labels,
        summary=summary,
        tip=_tip,
        rows=rows,
    )
