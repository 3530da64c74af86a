"""Grade what a checkpoint wrote. It runs no model, so stored replies are always graded by today's rules."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from engines.errors import UserError
from engines.events import Message
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate.metrics import LONG_BITS, Metric, with_graders
from stepscope.features.evaluate.result import Result
from stepscope.suites import graders
from stepscope.suites.grading import AnswerKey, wording
from stepscope.suites.items import Item, Suite

# The fields of a `Result` that the rules fill in. A store neither writes nor reads them.
BY_RULES = ("found", "exact", "repetition", "graded_as", "is_short")


class Grading:
    """The rules for one suite, and the owner's graders, which `graded_by` names as the registry spells them."""

    def __init__(self, suite: Suite, graded_by: Sequence[str] = ()) -> None:
        self._suite = suite
        self._key = AnswerKey(suite.items)
        self._graders = {graders.name_of(grader): graders.load(grader) for grader in graded_by}
        if len(self._graders) < len(set(graded_by)):
            raise UserError("Two graders have one name. Keep one of each kind, or rename a function.")
        of_rows = (graders.name_of(item.grader) for item in suite.items if item.grader)
        self.names = list(dict.fromkeys([*self._graders, *of_rows]))  # of the graders' metrics

    def metrics(self, entries: Iterable[Entry], names: Sequence[str]) -> tuple[Metric, ...]:
        """List what is measured of these checkpoints, with a metric for each of the graders' `names`."""
        has_chat = any(entry.kind == "chat" for entry in entries)
        is_mixed = len({self._key.is_short(item) for item in self._suite.items}) > 1
        return tuple(one for one in with_graders(names) if one.name != LONG_BITS or (has_chat and is_mixed))

    def by_rules(self, item: Item, result: Result, entry: Entry) -> Result:
        """Fill in the fields that `BY_RULES` names. This runs no code of the owner's, and cannot fail."""
        result = replace(
            result, found=None, exact=None, repetition=None, graded_as=None, is_short=self._key.is_short(item)
        )
        if not item.is_written or result.reply is None:
            return result
        reply = result.reply
        result = replace(result, repetition=wording.repetition(reply))
        if not item.expected:
            return result
        grade = self._key.grade(item, reply, runs_on=entry.kind != "chat")
        found = None if grade.verdict == "undecided" else grade.verdict == "right"
        if result.ended is False and result.thought and not reply.strip():
            found = None  # the length limit came while it was still thinking
        return replace(result, found=found, exact=grade.is_exact, graded_as=grade.kind)

    def by_graders(self, item: Item, result: Result) -> Result:
        """Fill in `grades`. A grader that fails raises `UserError`."""
        if not item.is_written:
            return result
        chosen = dict(self._graders)
        if item.grader:
            chosen[graders.name_of(item.grader)] = graders.load(item.grader)
        turns = (*item.history, Message("user", item.prompt))
        written = graders.Written(
            reply=result.reply or "",
            expected=item.expected[0] if item.expected else None,
            prompt=item.prompt,
            messages=[{"role": turn.role, "content": turn.content} for turn in turns],
            thought=result.thought,
            category=item.category,
        )
        values = {name: grader(written) for name, grader in chosen.items()}
        grades = {name: float(value) for name, value in values.items() if value is not None}
        return replace(result, grades=grades)
