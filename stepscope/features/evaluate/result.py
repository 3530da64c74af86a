"""What was measured of one item on one checkpoint, and how it was graded."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepscope.suites.grading import Kind, NamedScore, Verdict


@dataclass(frozen=True)
class Result:
    """A field is None where the item does not ask for it, or the model cannot say."""

    bits: float | None = None  # of the right answer, or of the prompt if there is none
    size: int | None = None  # the bytes that those bits are for
    reply: str | None = None  # or the choice that it picked
    exact: bool | None = None
    found: bool | None = None  # whether the reply gives the answer; None too where the rules cannot tell
    correct: bool | None = None  # whether it picked a right choice
    repetition: float | None = None
    runtime: str = ""
    precision: str = ""
    notes: Sequence[str] = ()
    thought: str = ""  # that the reply opened with, which is not graded
    preferred: bool | None = None  # whether the chosen answer is likelier than the rejected one
    ended: bool | None = None  # whether a chat's reply ended by itself
    length: int | None = None  # tokens in it, with its thought
    grades: Mapping[str, float] = field(default_factory=dict)  # as the graders last gave them, by name
    scores: Mapping[str, NamedScore] = field(
        default_factory=dict
    )  # the rules' named scores, and those grades
    is_close: bool = False  # measured in a batch, whose rounding could have changed its reply or its pick
    graded_as: Kind | None = None  # the kind of answer that `found` took it for
    is_short: bool = False  # a chat model would put the answer in a sentence, so its bits say little
    # The reply's tool calls, each with its name and arguments. None: it had no tools, or their form is not known.
    calls: Sequence[Mapping[str, Any]] | None = None
    is_call_broken: bool = False  # it began a call that cannot be read, which is still in `reply`

    @property
    def said(self) -> str:
        """Spell the whole reply for a reader: its text, and then any tool calls as JSON."""
        if not self.calls:
            return self.reply or ""
        calls = json.dumps(self.calls[0] if len(self.calls) == 1 else self.calls, ensure_ascii=False)
        return f"{self.reply or ''}\n{calls}".lstrip()

    @property
    def is_undecided(self) -> bool:
        """Say whether the reply was graded, and the rules could not tell if it is right."""
        return self.graded_as is not None and self.found is None

    @property
    def verdict(self) -> Verdict | None:
        if self.found is None:
            return "undecided" if self.is_undecided else None
        return "right" if self.found else "wrong"
