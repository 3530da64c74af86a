"""The components that change at each token or under the pointer. Each works in any `gr.Blocks`."""

import math
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

import gradio as gr
from markupsafe import Markup

from stepscope.components import curve, routing
from stepscope.components.markup import macros
from stepscope.components.sync import UPDATE_SECONDS, Drawing, View, drawing
from stepscope.components.turn import Turn, conversation
from stepscope.interface.web import plain_errors, visitor_of
from stepscope.service import Service, make_ask, new_seed, status
from stepscope.service.telemetry import HISTORY

LETTERS = "ABCD"


class ChatPane(View):
    """Replies as they are written, with the load bar and the token lens. Its value is a list of `Turn`."""

    def __init__(self, service: Service, *, lens: bool = False, **kwargs: Any) -> None:
        self._service = service
        usual: dict[str, Any] = {"value": [], "elem_classes": "lens" if lens else ""}
        super().__init__(**usual | kwargs)

    def draw(self, turns: Sequence[Turn], hint: str = "The reply will appear here.", **more: Any) -> Drawing:
        more["progress"] = more.get("progress") or (turns[-1].progress if turns else None)
        return drawing(macros("turn.html").pane(turns, hint, **more), turns)

    async def reply(
        self, model: str, prompt: str, chat: list[Turn], request: gr.Request, **settings: Any
    ) -> AsyncIterator[tuple[list[Turn], list[Turn]]]:
        """Stream one more reply, for an event whose outputs are this pane and `chat`, a `gr.State([])`."""
        service = self._service
        with plain_errors():
            entry = service.entry(model)
            # No model gets another's words as its own.
            chat = [turn for turn in chat if turn.model == entry.id]
            words = conversation(chat, prompt) if entry.kind == "chat" else prompt
            turn = Turn(service, make_ask(entry.id, words, settings, seed=new_seed()), prompt)
            chat.append(turn)
            stream = service.compare([turn.ask], visitor_of(request))
        async with aclosing(stream.async_batches(UPDATE_SECONDS)) as batches:
            async for batch in batches:
                for _, event in batch:
                    turn.absorb(event)
                yield chat, chat


class TrainingCurve(View):
    """This draws the logs of some checkpoints' runs, with a pin on each. Its value is a list of their ids.

    A click on it is its `select` event, whose `value` is the nearest checkpoint's id.
    """

    def __init__(self, service: Service, value: Sequence[str] = (), **kwargs: Any) -> None:
        self._service = service
        super().__init__(value, **kwargs)

    def draw(self, models: Sequence[str]) -> Drawing:
        entries = [self._service.entry(model) for model in models]
        plots, _ = curve.logged(self._service, [entry.run for entry in entries])
        pins = [
            curve.Pin(e.id, mark, f"var(--pane-{mark})") for e, mark in zip(entries, LETTERS, strict=False)
        ]
        return drawing(curve.chart(plots, pins, curve.CurveOptions()))


class Telemetry(View):
    """Memory by model against the real limit, what is loaded, and speed. Its value is the service."""

    def draw(self, service: Service, colours: Mapping[str, str] = {}, can_unload: bool = False) -> Drawing:
        report = status.telemetry(service)
        ram, history = report["ram"], report["history"]
        own = ram["used_bytes"] - ram["blind_bytes"] - sum(one["rss_bytes"] for one in report["resident"])
        # The first two keys stand for the app itself, and for the players of blind rounds.
        known = {"": "var(--faint)", " ": "var(--muted)", **colours}

        def colour(model: str) -> str:
            return known.get(model) or f"var(--run-{1 + sum(map(ord, model)) % 7})"

        rows = list(report["resident"])
        if ram["blind_bytes"]:
            rows.append({"id": " ", "label": "Players in blind tests", "rss_bytes": ram["blind_bytes"]})
        rows.append({"id": "", "label": "Stepscope itself", "rss_bytes": own})
        samples = [{"": sample["app"], **sample["models"], " ": sample["blind"]} for sample in history]
        peak = max((sum(sample.values()) for sample in samples), default=1)
        top = min(ram["limit_bytes"], 0.25e9 * 2 ** max(0, math.ceil(math.log2(1.1 * peak / 0.25e9))))
        xs = [f"{HISTORY - (history[-1]['time'] - sample['time']):.0f}" for sample in history]
        areas, floor = [], [0.0] * len(samples)
        for model in dict.fromkeys(name for sample in samples for name, size in sample.items() if size):
            ceiling = [level + sample.get(model, 0) for level, sample in zip(floor, samples, strict=True)]
            outline = [*zip(xs, ceiling, strict=True), *zip(xs[::-1], floor[::-1], strict=True)]
            areas.append((colour(model), " ".join(f"{x},{60 * (1 - y / top):.1f}" for x, y in outline)))
            floor = ceiling
        rows = [{"state": "", "colour": colour(row["id"])} | row for row in rows]
        for row in rows:
            for adapter in row.get("adapters", ()):
                adapter["colour"] = colours.get(adapter["id"], "transparent")
                if adapter["label"] == row["label"]:  # two runs start from this base
                    row["label"] = "The base that these share"
        gpu_parts = _gpu_parts(report["gpu_memory"], rows) if report["gpu_memory"] else []
        return drawing(macros("telemetry.html").show(report, rows, areas, top, gpu_parts, can_unload))


def _gpu_parts(gpu: Mapping[str, Any], rows: list[dict[str, Any]]) -> list[tuple[str | None, int]]:
    """Give the colour and bytes of each part of the GPU's bar: other programs, our unlisted workers, and each model."""
    models = [(row["colour"], row["gpu_bytes"]) for row in reversed(rows) if row.get("gpu_bytes")]
    listed = sum(size for _, size in models)
    own = max(gpu["own_bytes"] or 0, listed)
    return [(None, max(0, (gpu["used_bytes"] or 0) - own)), ("var(--faint)", own - listed), *models]


class ExpertMap(View):
    """Which experts each reply has used so far. Its value is a list of `Turn`: one for each map."""

    def draw(self, turns: Sequence[Turn]) -> Drawing:
        known = [(status.routing(turn.service, turn.model), turn) for turn in turns]
        maps = (
            routing.live(*one, letter)
            for one, letter in zip(known, LETTERS, strict=False)
            if one[0].get("experts")
        )
        return drawing(Markup().join(maps))


class TokenHeatMap(View):
    """Each token's chance at each checkpoint. Its value is a result of `/score`."""

    PAGE = 100  # tokens at a time

    def draw(self, result: dict[str, Any], start: int = 0) -> Drawing:
        return drawing(macros("heat.html").show(result["results"], result["spans"], start, self.PAGE))
