"""Links that bring a tab back. What they hold comes after the "#", which no server writes in its log."""

import base64
import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any, Literal
from urllib.parse import urlencode

import gradio as gr
from pydantic import BaseModel, Field

from engines.errors import UserError
from stepscope.components.controls import fold
from stepscope.components.files import download_button
from stepscope.components.sync import Drawn, Link, Panel, State, View
from stepscope.components.turn import Turn, conversation
from stepscope.interface.web import MAX_BODY
from stepscope.service import Service, make_ask
from stepscope.service.requests import MAX_MESSAGES, MAX_TOKENS

_CHAT_SETTINGS = ("max_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "seed", "stop")


class Asked(BaseModel):
    """Holds the request behind one reply. Its conversation is the replies before it in the same place."""

    place: int = Field(ge=0)  # a pane, or a sample on the timeline
    number: int
    prompt: str
    system: str
    settings: dict[str, Any]
    picked: list[int] = Field([], max_length=MAX_TOKENS)  # the ids of its tokens, up to the last pick
    picked_at: list[int] = Field([], max_length=MAX_TOKENS)  # which of those were picked by hand
    is_result: bool = False  # `prompt` is the result of the tool calls in the reply before

    @classmethod
    def of(cls, place: int, turn: Turn) -> "Asked":
        settings = {
            name: value for name, value in asdict(turn.ask.sampling).items() if name in _CHAT_SETTINGS
        }
        settings["stop"] = list(settings["stop"])
        if turn.ask.template_options:
            settings["chat_template_kwargs"] = json.loads(turn.ask.template_options)
        if turn.ask.tools is not None:
            settings["tools"] = turn.ask.tools
        if turn.ask.exaggerate:
            settings |= {"exaggerate": turn.ask.exaggerate, "since": turn.ask.since}
        if turn.ended and turn.is_cut and turn.tokens:
            settings["max_tokens"] = len(turn.tokens)
        picked = list(turn.ask.reply_ids[: settings["max_tokens"]])
        return cls(
            place=place,
            number=turn.number,
            prompt=turn.prompt,
            system=turn.ask.system,
            settings=settings,
            picked=picked,
            picked_at=[at for at in turn.picked_at if at < len(picked)],
            is_result=turn.answers_result,
        )

    def turn(self, service: Service, model: str, before: Sequence[Turn] = ()) -> Turn:
        is_chat = service.entry(model).kind == "chat"
        words = conversation(before, self.prompt, is_result=self.is_result) if is_chat else self.prompt
        ask = replace(
            make_ask(model, words, self.settings, seed=0, system=self.system), reply_ids=tuple(self.picked)
        )
        turn = Turn(service, ask, self.prompt, self.number)
        turn.can_fork = True
        turn.picked_at = sorted({*self.picked_at, *turn.picked_at})
        return turn


class _Replay(BaseModel):
    version: Literal[1] = 1
    asked: list[Asked] = Field(max_length=2 * MAX_MESSAGES)


def encode(values: Iterable[tuple[str, Any]], asked: Sequence[Asked] = ()) -> str:
    """Write the part of a link that follows the "#". Empty values are left out."""
    pairs = []
    for name, value in values:
        if isinstance(value, float):
            pairs.append((name, f"{value:g}"))
        elif value not in (None, "", (), []):
            pairs.append((name, value))
    if asked:
        packed = zlib.compress(_Replay(asked=list(asked)).model_dump_json().encode())
        pairs.append(("replay", base64.urlsafe_b64encode(packed).decode().rstrip("=")))
    return urlencode(pairs, errors="replace")


def replay_of(link: Link) -> list[Asked]:
    """Read the requests that a link holds."""
    if "replay" not in link:
        return []
    try:
        packed = base64.urlsafe_b64decode(link["replay"][0] + "==")
        found = _Replay.model_validate_json(zlib.decompressobj().decompress(packed, MAX_BODY)).asked
        for asked in found:
            asked.settings["max_tokens"] = make_ask("", "", asked.settings, seed=0).sampling.max_tokens
        return found
    except (ValueError, zlib.error, UserError):
        raise UserError(
            "This link was cut short or changed, so its replies are lost. Ask for it again."
        ) from None


class Share:
    """Offers the tab's link, and perhaps its `report`, which gives what is on screen as one HTML file."""

    def __init__(self, panel: Panel[Any], report: Callable[[Any], str] | None = None) -> None:
        self._panel, self._save = panel, None
        with fold("Share", "share"):
            hint = (
                "It holds the checkpoints, your words and the settings. Nothing is kept on the server for it."
            )
            with gr.Row(elem_classes="linking"):
                self._link = panel.output(gr.Textbox(label="Link", info=hint, max_lines=1, interactive=True))
                gr.Button("Copy", variant="primary", elem_classes="copy")
            if report:

                def make(state: State) -> bytes:
                    return report(state).encode(errors="replace")

                with gr.Row(elem_classes="saving"):
                    self._save = panel.output(
                        download_button(panel, "Download the page", "stepscope.html", make)
                    )
                    View(
                        "One file with these replies, their curve and their runs’ findings. It works offline.",
                        elem_classes="aside",
                    )

    def draw(self, state: State, can_save: bool = False) -> Drawn:
        link = f"{state.visit.root}?tab={self._panel.key}#{self._panel.link(state)}"
        return {self._link: link} | ({self._save: gr.update(interactive=can_save)} if self._save else {})
