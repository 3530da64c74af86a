"""What the commands show: progress on stderr, and other people's text made safe for a terminal."""

import json
import re
import sys
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, Progress, TextColumn

from engines import events
from stepscope.service import Answer, Stream
from stepscope.units import show_bytes

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """Spell out control characters: an untrained model writes escape codes, which a terminal would obey."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False))


def progress_console() -> Console:
    """Make the console for progress. A notebook asks for colours, but cannot redraw a line, so it is no terminal."""
    return Console(stderr=True, force_jupyter=False, force_terminal=None if sys.stderr.isatty() else False)


def stage_of(progress: events.Progress) -> str:
    sizes = f" {show_bytes(progress.done)} of {show_bytes(progress.total)}" if progress.total else ""
    return progress.stage + sizes


def _activity(answer: Answer) -> tuple[str, float, float | None]:
    """What a channel is doing, and how far it is out of how much."""
    if answer.error or answer.done or answer.scored:
        return "failed" if answer.error else "done", 1, 1
    if not answer.progress:
        return "running" if answer.ready else "loading", 0, None
    return answer.progress.stage, answer.progress.done, answer.progress.total or None


def follow(stream: Stream, answers: list[Answer]) -> None:
    """Fill in `answers`, with a bar for each in a terminal, and otherwise a line for each stage."""
    console = progress_console()
    columns = (TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[doing]}"))
    stages = [""] * len(answers)
    with Progress(
        *columns, console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal
    ) as bars:
        tasks = [bars.add_task(escape(plain(answer.model)), doing="", total=None) for answer in answers]
        for batch in stream.batches(interval=0.2):
            for channel, event in batch:
                answers[channel].absorb(event)
            for channel, answer in enumerate(answers):
                stage, done, total = _activity(answer)
                doing = stage_of(answer.progress) if answer.progress else stage
                bars.update(tasks[channel], doing=doing, completed=done, total=total)
                # A mistake found at once should be the only line, so the quick stages are left out.
                if not console.is_terminal and stage != stages[channel] and answer.progress and total:
                    stages[channel] = stage
                    console.out(f"{plain(answer.model)}: {stage} {show_bytes(total)}", highlight=False)
