"""Replies, curves and evaluations as one HTML file that needs no server and no network."""

import base64
import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any, Literal

from markupsafe import Markup

from engines.errors import UserError
from engines.events import Sampling, Token
from stepscope import suites
from stepscope.catalog import assets_folder
from stepscope.catalog.training_settings import differences
from stepscope.components import assets, available, curve, markup, palette
from stepscope.components.turn import Turn, round_caveats
from stepscope.components.wording import chance, spelt
from stepscope.features.evaluate import charts, run_suite, stored_evaluations
from stepscope.features.findings import cards as finding_cards
from stepscope.features.findings.finding import Review
from stepscope.features.findings.reviewer import reviewer_of
from stepscope.service import Service

_STYLES = (
    *(f"page/{name}.css" for name in ("base", "chart", "lens", "timeline", "findings")),
    "report/report.css",
)
_NO_EXTRAS = curve.Extras()
_SETTINGS = {
    "top_k": "top-k",
    "top_p": "top-p",
    "repetition_penalty": "repetition penalty",
    "stop": "stop at",
}


@dataclass(frozen=True)
class Card:
    """One checkpoint's replies to one prompt."""

    mark: str  # its pane's letter, or its number on the timeline
    turns: Sequence[Turn]
    bits_per_byte: float | None = None  # on the fixed text, where a curve was measured

    @property
    def made(self) -> str:
        ready, ask = self.turns[0].ready, self.turns[0].ask
        settings, usual = asdict(ask.sampling), asdict(Sampling())
        parts = [f"{ready.runtime} · {ready.precision}"] if ready else []
        parts += [
            f"seed {', '.join(str(turn.seed) for turn in self.turns)}",
            f"temperature {ask.sampling.temperature:g}",
        ]
        system = ask.system or self.turns[0].entry.system * (self.turns[0].entry.kind == "chat")
        settings["stop"] = ", ".join(map(repr, settings["stop"])) or ()
        parts += [
            f"{label} {settings[name]}" for name, label in _SETTINGS.items() if settings[name] != usual[name]
        ]
        return " · ".join([*parts, *[f"system prompt: {system}"] * bool(system)])


def _tip(token: Token) -> str:
    chosen, *others = (
        f"“{spelt(one.piece)}” {chance(one.logprob)}" for one in (token.chosen, *token.alternatives) if one
    )
    return "\n".join([chosen, *["Its likeliest choices:"] * bool(others), *others])


def _section(
    service: Service, cards: Sequence[Card], is_timeline: bool, extras: curve.Extras
) -> dict[str, Any]:
    entries, values = [card.turns[0].entry for card in cards], [card.bits_per_byte for card in cards]
    plots, problems = curve.logged(service, [entry.run for entry in entries], [entry.id for entry in entries])
    plots = curve.measured(entries, values) if any(values) else plots
    pins = [
        curve.Pin(entry.id, card.mark, None if is_timeline else f"var(--pane-{card.mark})")
        for entry, card in zip(entries, cards, strict=True)
    ]
    pins += [replace(pin, colour="var(--pane-A)", when_chosen=True) for pin in pins if is_timeline]
    chart = curve.for_report(plots, pins, extras)
    return {
        "cards": cards,
        "chart": chart,
        "caveats": [] if is_timeline else round_caveats([card.turns[0] for card in cards]),
        "problems": list(problems),
        "differences": differences(service.catalog, entries),
    }


def _script(text: str) -> tuple[Markup, str]:
    return Markup(text), f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def render(
    service: Service,
    view: Literal["timeline", "compare"],
    rounds: Sequence[Sequence[Card]],
    extras: curve.Extras = _NO_EXTRAS,
    reviews: Sequence[Review] | None = None,
) -> str:
    """`extras` are what a visitor added to the curve. With no `reviews`, it is saved from the served
    page, which has them already, and shows its runs' suites anyway."""
    folder, registry = assets_folder(), service.registry
    entries = list({card.turns[0].model: card.turns[0].entry for cards in rounds for card in cards}.values())
    if not entries:
        raise UserError("There are no replies to save yet.")
    runs = [run for run in registry.runs if any(entry.run == run.id for entry in entries)]
    is_served = reviews is None
    if reviews is None:
        reviews = [one for run in runs if (one := reviewer_of(service).status(run).review).finished]
    sections = [_section(service, cards, view == "timeline", extras) for cards in rounds]
    for before, after in reversed(list(pairwise(sections))):
        if view == "compare" and after["chart"] == before["chart"]:  # a chat needs its curve only once
            after["chart"] = after["differences"] = ""
    named = run_suite.readable(entry for entry in entries if is_served or entry.publish_suite)
    quotable = [*map(suites.read_suite, suites.shipped().values()), *(suite for suite, _ in named.values())]
    evaluations = stored_evaluations(service, entries, quotable)
    # The page's own modules come first, in the place of their imports.
    modules = "".join(
        (folder / name).read_text(encoding="utf-8")
        for name in ("page/chart.js", "page/tips.js", "report/report.js")
    )
    script, script_hash = _script(re.sub(r"(?m)^import .*\n", "", modules))
    is_charted = evaluations or any(section["chart"] for section in sections)
    plotly, plotly_hash = _script(assets.plotly_script().read_text(encoding="utf-8") if is_charted else "")
    return markup.render(
        "report/report.html",
        title=registry.title or " and ".join(run.label for run in runs),
        view=view,
        runs=runs,
        stages={
            (run.id, stage.id): stage.label for run in runs for stage in run.stages if len(run.stages) > 1
        },
        sections=sections,
        reviews=reviews,
        names=available.names(service),
        look=finding_cards,
        evaluations=evaluations,
        charts=charts,
        tip=_tip,
        styles=Markup(
            palette.css() + "".join((folder / name).read_text(encoding="utf-8") for name in _STYLES)
        ),
        script=script,
        plotly=plotly,
        hashes=Markup(f"{script_hash} {plotly_hash}"),
    )
