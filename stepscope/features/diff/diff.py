"""One text scored by several checkpoints in turn. The arithmetic is in token_diff.py."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from engines.errors import UserError
from engines.events import Done, Event, Failed, Progress, Sampling, Score, Scored, ToolCall
from engines.io.files import spare_bytes
from engines.tools.spelling import calls_of, looks_like_calls
from stepscope.catalog.registry.schema import Entry
from stepscope.features.diff import token_diff
from stepscope.service.abilities import abilities_of
from stepscope.service.requests import Ask, checked_messages, checked_text
from stepscope.service.results import Answer, Stream
from stepscope.service.scratch import scratch_folder
from stepscope.service.service import Service
from stepscope.service.sweep import Sweep, checked_entries
from stepscope.units import show_bytes

MAX_TEXT = 50_000  # characters
MAX_SCRATCH = 4_000_000_000  # bytes of one model's distributions: 4 for each token and vocabulary entry


@dataclass(frozen=True)
class Compared:
    """The result. It comes on the first channel, once every checkpoint has had its turn."""

    result: dict[str, Any]


@dataclass(frozen=True)
class DiffPlan:
    """What to ask of each checkpoint. Its stream has a channel for each checkpoint, which ends with Done or Failed."""

    entries: list[Entry]
    requests: list[Score]


def plan(
    service: Service,
    models: Any,
    text: Any,
    prompt: Any = None,
    *,
    spaced: bool = False,
    tools: str | None = None,
) -> DiffPlan:
    """Check what was asked, and make each checkpoint's request.

    With a prompt, or a list of messages, the text is the answer. Without a text, a conversation's last turn is.
    `spaced` lets a completer have a space between the two. After tools, an answer that spells calls as JSON is
    scored as each checkpoint's template writes those.
    """
    entries = checked_entries(service, models)
    calls: tuple[ToolCall, ...] = ()
    if isinstance(text, list) and not prompt:
        text, prompt = None, text
    if isinstance(prompt, list):
        prompt = checked_messages(prompt)
        if not text and prompt[1:] and prompt[-1].role == "assistant":
            calls = prompt[-1].tool_calls
            prompt, text = prompt[:-1], prompt[-1].content
    else:
        prompt = checked_text("" if prompt is None else prompt, "prompt", MAX_TEXT)
    text = checked_text("" if text is None else text, "answer" if prompt else "text", MAX_TEXT)
    if not (text or calls):
        raise UserError("There is nothing to score. Give some text.")
    remote = [entry for entry in entries if not abilities_of(entry).scores]
    if remote:
        raise UserError(
            f"{remote[0].label} runs on another server, which sends only text and no probabilities. "
            "Choose another checkpoint."
        )
    needs_space = (
        spaced and isinstance(prompt, str) and re.fullmatch(r"[!-~][A-Za-z0-9]", prompt[-1:] + text[0])
    )

    def request(entry: Entry) -> Score:
        ask = Ask(entry.id, prompt, Sampling(), routes=False, tools=tools)
        after = service.request_for(ask) if prompt else None
        spelt = _calls_spelt_in(text) if after and after.tools else ()
        if spelt:
            return Score("", after, alternatives=1, calls=spelt)
        gap = " " if needs_space and entry.kind == "completer" else ""
        return Score(gap + text, after, alternatives=1, calls=calls)

    return DiffPlan(entries, [request(entry) for entry in entries])


def _calls_spelt_in(text: str) -> tuple[ToolCall, ...]:
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if looks_like_calls(value):
            return calls_of(value)
    return ()


def start(service: Service, diff: DiffPlan, visitor: str = "") -> Stream:
    def work(sweep: Sweep) -> None:
        with scratch_folder() as folder:
            answers, notes = _score_all(sweep, diff, folder / "reference")
        if any(answer.scored for answer in answers):
            sweep.put(0, Compared(_result(diff, answers, notes)))

    return Sweep(service, len(diff.entries), visitor).start(work)


def _too_large(kept: Path) -> bool:
    with suppress(OSError):
        return kept.stat().st_size > MAX_SCRATCH or not spare_bytes(kept)
    return False


def _score_all(sweep: Sweep, diff: DiffPlan, kept: Path) -> tuple[list[Answer], list[str]]:
    """Score the text on each. The first to succeed is the reference, and leaves its distributions in `kept`."""
    answers: list[Answer] = []
    notes: list[str] = []
    for channel, plain in enumerate(diff.requests):
        request = plain
        if kept.exists():
            request = replace(request, against=kept)
        elif not any(answer.scored for answer in answers) and channel + 1 < len(diff.requests):
            request = replace(request, keep=kept)
        answer = _score(sweep, diff, channel, request)
        if request.keep and not answer.scored:
            kept.unlink(missing_ok=True)
            if not answer.error:
                notes.append(
                    f"KL is left out: for this text and vocabulary it needs more than {show_bytes(MAX_SCRATCH)} "
                    "of disk, or more than the server has free. Shorten the text."
                )
                answer = _score(sweep, diff, channel, plain)
        sweep.put(channel, Done("stop") if answer.scored else Failed(answer.error or "It was stopped."))
        answers.append(answer)
    return answers, notes


def _score(sweep: Sweep, diff: DiffPlan, channel: int, request: Score) -> Answer:
    answer = Answer(diff.entries[channel].id)

    def hear(event: Event) -> None:
        answer.absorb(event)
        if not isinstance(event, Scored | Done | Failed):
            sweep.put(channel, event)
        if not isinstance(event, Progress) and channel + 1 < len(diff.entries):
            sweep.download(diff.entries[channel + 1], channel + 1)

    sweep.run(diff.entries[channel], request, hear, lambda: bool(request.keep and _too_large(request.keep)))
    return answer


def _result(diff: DiffPlan, answers: list[Answer], notes: list[str]) -> dict[str, Any]:
    pairs = list(zip(diff.entries, answers, strict=True))
    measured = [(entry, answer) for entry, answer in pairs if answer.scored]
    scores = [answer.scored for answer in answers if answer.scored]
    request = diff.requests[0]
    result = token_diff.compare(scores, whole=request.after is not None)
    result["results"] = [
        {"model": entry.id, "label": entry.label, "step": entry.step, **answer.engine_json(), **figures}
        | ({"check_id": answer.ready.check_id} if answer.ready and answer.ready.check_id else {})
        for (entry, answer), figures in zip(measured, result["results"], strict=True)
    ]
    unlike = [entry.label for entry, answer in measured[1:] if answer.scored and answer.scored.kl is None]
    if unlike and not notes:
        cause = "different tokens, or a different form of the prompt" if request.after else "different tokens"
        notes.append(
            f"{'; '.join(unlike)}: no KL, since {measured[0][0].label} reads {cause}. "
            "The texts are lined up by characters; compare their bits per byte."
        )
    shown = "".join(span["text"] for span in result["spans"])
    opening = request.text.removesuffix(shown) if request.text.endswith(shown) and not request.after else ""
    if len(shown) < min(len(scored.logprobs) for scored in scores) // 4 or not shown:
        notes.append("These checkpoints read so little of the text alike that only its end is compared.")
    if len({answer.ready and answer.ready.precision for _, answer in measured}) > 1:
        notes.append(
            "These checkpoints run at different precisions, which makes small differences of its own."
        )
    failed = [{"model": e.id, "label": e.label, "error": a.error} for e, a in pairs if not a.scored]
    return result | {"opening": opening, "failed": failed, "notes": notes}
