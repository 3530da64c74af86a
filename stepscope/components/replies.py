"""Write a panel's replies in a job, and act on a visitor's clicks in them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from engines.errors import UserError
from engines.events import Done, Failed
from stepscope.components.sync import Job, State
from stepscope.components.turn import AFTER_PICK, TOKEN_BYTES, Turn, put_branch, switch_branch


def write(job: Job, turns: Sequence[Turn]) -> None:
    """Have these turns answered side by side, and tell a screen reader how that ended."""

    def hear(channel: int, event: Any) -> None:
        turns[channel].absorb(event)
        if isinstance(event, Done | Failed):
            job.state.touch()

    try:
        stream = turns[0].service.compare([turn.ask for turn in turns], job.visitor)
        job.follow(stream, hear, is_unwanted=lambda channel: turns[channel].unwanted)
    except UserError as error:
        for turn in turns:
            turn.absorb(Failed.of(error))
    job.state.say(outcome(turns))


def outcome(turns: Sequence[Turn]) -> str:
    """Say how these replies ended."""
    failed = list(dict.fromkeys(turn.entry.label for turn in turns if turn.error))
    if not failed:
        return "Stopped." if any(turn.is_cut for turn in turns) else "The replies are ready."
    words = f"{' and '.join(failed)} could not answer."
    if any(not turn.error and not turn.is_cut for turn in turns):
        words += " The other replies are ready."
    return words


def fork(state: State, turns: list[Turn], click: dict[str, Any]) -> None:
    """Carry on from the token's alternative that was clicked, if that token is in one of these turns."""
    old = _clicked(turns, click)
    if old is None:
        return
    state.visit.reserve(TOKEN_BYTES * (old.ask.sampling.max_tokens + AFTER_PICK))
    index = int(click["index"])
    new = old.forked(index, old.tokens[index].alternatives[int(click["choice"])].id)
    state.start(partial(write, turns=[new]))
    put_branch(turns, old, new)
    _focus(state, new)


def switch(state: State, turns: list[Turn], click: dict[str, Any]) -> None:
    """Show the next branch of the reply that was clicked, if it is one of these turns."""
    old = _clicked(turns, click)
    if old and old.branches:
        _focus(state, switch_branch(turns, old))


def _clicked(turns: list[Turn], click: dict[str, Any]) -> Turn | None:
    return next((turn for turn in turns if turn.id == click["reply"]), None)


def _focus(state: State, turn: Turn) -> None:
    state.effects["focus"] = f'[data-inspect="{turn.id}"]'
