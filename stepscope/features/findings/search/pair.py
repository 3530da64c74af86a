"""The two checkpoints that are searched, and the one way in which the search gets their answers."""

from collections.abc import Sequence
from typing import TypeVar

from stepscope.features.findings.reading import Reading
from stepscope.features.findings.search import prompts
from stepscope.features.findings.series import ReviewedCheckpoint, Series
from stepscope.service.batch import BatchRequest

Value = TypeVar("Value")


class Lacking(Exception):
    """The search needs answers that the next round will bring."""


class CannotSearch(Exception):
    """The search cannot go on. The message says why, in words that may follow "since"."""


class Pair:
    def __init__(self, series: Series, reading: Reading) -> None:
        self.series = series
        self.before, self.after = series.baseline, series.last
        self.prompts = prompts.for_kind(series.baseline.entry.kind)
        self.tried: set[str] = set()  # every prompt so far. A proof may use none of them.
        self._reading = reading

    def scaled(self, count: int) -> int:
        """Give how many of something to try, where the default effort tries `count`."""
        return max(1, round(count * self.series.effort))

    def ask(self, checkpoint: ReviewedCheckpoint, requests: Sequence[BatchRequest[Value]]) -> list[Value]:
        """Give a checkpoint's answers, or raise `Lacking` once they have been asked for."""
        self.tried |= {getattr(request, "prompt", "") for request in requests}
        answers = self._reading.need(checkpoint, requests)
        if answers is not None:
            return answers
        refusal = checkpoint.refusal(requests)
        if refusal:
            raise CannotSearch(refusal)
        raise Lacking

    def ask_both(self, requests: Sequence[BatchRequest[Value]]) -> tuple[list[Value], list[Value]]:
        """Give the baseline's answers and the checkpoint's, which are asked for in one round."""
        try:
            before = self.ask(self.before, requests)
        except Lacking:
            self.ask(self.after, requests)
            raise
        return before, self.ask(self.after, requests)
