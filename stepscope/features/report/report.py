"""Replies, curves and evaluations as one HTML file that needs no server and no network."""

import base64
import hashlib
import math
import re
from collections.abc import Sequence
from typing import Any, Literal

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from pydantic import BaseModel, ConfigDict, Field

from engines.events import Token
from stepscope.catalog import assets_folder
from stepscope.features.evaluate.summary import stored_evaluations
from stepscope.features.report import plots
from stepscope.features.timeline.timeline import Sample
from stepscope.service import Service
from stepscope.service.privacy import without_paths
from stepscope.service.sweep import MAX_CHECKPOINTS

MAX_SECTIONS = 50
SURE = (0.5, 0.15, 0.03)  # the lens's levels, as in assets/page/lens/colours.js
_STYLES = ("page/base.css", "page/lens/lens.css", "page/timeline/timeline.css", "report/report.css")


class _Shape(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Piece(_Shape):
    text: str
    logprob: float | None = Field(None, le=1e-3)
    others: list[tuple[str, float]] = Field([], max_length=20)  # the likeliest, with their log-probabilities
    end_of_text: bool = False


class Reply(_Shape):
    pieces: list[Piece]
    seed: int | None = None
    notes: list[str] = []
    error: str | None = None


class Card(_Shape):
    model: str
    replies: list[Reply] = Field(max_length=16)
    engine: str = ""
    settings: str = ""
    bits_per_byte: float | None = Field(None, ge=0, le=1e9)  # on the fixed text, where a curve was measured


class Section(_Shape):
    prompt: str
    cards: list[Card] = Field(min_length=1, max_length=MAX_CHECKPOINTS)


class Report(_Shape):
    """What the page has on screen, or what `stepscope report` has just made."""

    view: Literal["timeline", "compare"]
    sections: list[Section] = Field(min_length=1, max_length=MAX_SECTIONS)


def _piece(token: Token) -> Piece:
    others = [(other.piece.decode(errors="backslashreplace"), other.logprob) for other in token.alternatives]
    logprob = token.chosen.logprob if token.chosen else None
    return Piece(text=token.text, logprob=logprob, others=others, end_of_text=token.end_of_text)


def card_of(samples: Sequence[Sample], settings: str) -> Card:
    def reply(sample: Sample) -> Reply:
        held = [Piece(text=sample.done.text)] if sample.done and sample.done.text else []
        pieces = [*map(_piece, sample.tokens), *held]
        return Reply(
            pieces=pieces,
            seed=sample.seed,
            notes=[without_paths(note) for note in sample.notes],
            error=sample.error,
        )

    first = samples[0]
    return Card(
        model=first.model,
        replies=[reply(sample) for sample in samples],
        engine=f"{first.ready.runtime} · {first.ready.precision}" if first.ready else "",
        settings=settings,
        bits_per_byte=first.measured.bits_per_byte if first.measured else None,
    )


def _visible(text: str) -> str:
    """An untrained model writes control characters, which are drawn as their symbols."""
    return re.sub(r"[\x00-\x08\x0b-\x1f]", lambda found: chr(0x2400 + ord(found[0])), text)


def _chance(logprob: float) -> str:
    percent = 100 * math.exp(min(0, logprob))
    return "under 0.1%" if percent < 0.1 else "over 99%" if percent > 99 else f"{percent:.2g}%"


def _level(logprob: float) -> int:
    return sum(logprob < math.log(bound) for bound in SURE)


def _tip(piece: Piece) -> str:
    def line(text: str, logprob: float) -> str:
        return f"“{_visible(text.replace(chr(10), '↵'))}” {_chance(logprob)}"

    others = [line(*other) for other in piece.others]
    return "\n".join(
        [line(piece.text, piece.logprob or 0), *(["Its likeliest choices:"] * bool(others)), *others]
    )


def _figure(value: float, metric: dict[str, Any]) -> str:
    return f"{100 * value:.0f}%" if metric["unit"] == "%" else f"{value:.2f}"


def _metric_panel(metric: dict[str, Any], checkpoints: list[dict[str, Any]]) -> plots.Panel | None:
    scale = 100 if metric["unit"] == "%" else 1
    scores = [checkpoint["scores"].get(metric["name"]) for checkpoint in checkpoints]
    title = f"{metric['label']} ({metric['unit']}; {metric['better']} is better)"
    return plots.value_panel(title, [score and scale * score["value"] for score in scores])


def _section(service: Service, section: Section) -> dict[str, Any]:
    entries = [service.entry(card.model) for card in section.cards]
    panels, problems = plots.loss_panels(service, entries)
    values = [card.bits_per_byte for card in section.cards]
    measured = plots.value_panel("Checkpoints, in training order", values)
    return {
        "prompt": section.prompt,
        "cards": list(zip(section.cards, entries, strict=True)),
        "panels": [measured] if measured else panels,
        "measured": bool(measured),
        "problems": problems,
    }


def render(service: Service, report: Report) -> str:
    folder, registry = assets_folder(), service.registry
    models = dict.fromkeys(card.model for section in report.sections for card in section.cards)
    entries = [service.entry(model) for model in models]
    runs = [run for run in registry.runs if any(entry.run == run.id for entry in entries)]
    script = (folder / "report" / "report.js").read_text(encoding="utf-8")
    environment = Environment(
        loader=FileSystemLoader(folder / "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"visible": _visible, "level": _level, "tip": _tip, "figure": _figure}
    return environment.get_template("report.html").render(
        title=registry.title or " and ".join(run.label for run in runs),
        view=report.view,
        runs=runs,
        stages={
            (run.id, stage.id): stage.label for run in runs for stage in run.stages if len(run.stages) > 1
        },
        sections=[_section(service, section) for section in report.sections],
        evaluations=stored_evaluations(service, entries),
        metric_panel=_metric_panel,
        styles=Markup("".join((folder / name).read_text(encoding="utf-8") for name in _STYLES)),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
