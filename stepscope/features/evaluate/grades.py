"""Grade what a checkpoint wrote. It runs no model, so stored replies are always graded by today's rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from engines.errors import UserError
from engines.tools.spelling import message_json
from stepscope.catalog.registry.schema import GRADERS, Entry
from stepscope.features.evaluate.metrics import LONG_BITS, Metric, of_rule, with_graders
from stepscope.features.evaluate.result import Result
from stepscope.suites import graders
from stepscope.suites.grading import AnswerKey, NamedScore, named, wording
from stepscope.suites.grading.calls import BROKEN
from stepscope.suites.items import Item, Suite

# The fields of a `Result` that the rules fill in. A store neither writes nor reads them.
BY_RULES = ("found", "exact", "repetition", "graded_as", "is_short", "scores")

Functions = Mapping[str, Callable[..., Any]]


class Grading:
    """The rules for one suite, and the owner's graders."""

    def __init__(
        self,
        suite: Suite,
        entries: Sequence[Entry],
        graded_by: Sequence[str] = (),
        functions: Functions | None = None,
    ) -> None:
        functions = functions or {}
        self._key = AnswerKey(suite.items)
        self._graders = {graders.name_of(grader): graders.load(grader) for grader in graded_by}
        self._graders |= {name: graders.of_function(function, name) for name, function in functions.items()}
        if len(self._graders) < len(set(graded_by)) + len(functions):
            raise UserError("Two graders have one name. Keep one of each kind, or rename a function.")
        of_rows = (graders.name_of(item.grader) for item in suite.items if item.grader)
        self.names = list(dict.fromkeys([*self._graders, *of_rows]))  # of the graders
        with_graders(self.names)  # refuses a name that is taken
        self._graded: dict[str, None] = {}  # the names of the scores that they have given so far
        has_chat = any(entry.kind == "chat" for entry in entries)
        self._has_long_bits = has_chat and len({self._key.is_short(item) for item in suite.items}) > 1

    def _is_a_graders(self, name: str) -> bool:
        return named.group_of(name) in self.names

    def may_yet_give(self, name: str) -> bool:
        """Say whether a score of this name could come from a function of the owner's that has not graded yet."""
        grader = named.group_of(name)
        has_graded = any(named.group_of(one) == grader for one in list(self._graded))
        return grader in self._graders and grader not in GRADERS and not has_graded

    @cached_property
    def _of_rules(self) -> dict[str, Metric | None]:
        """Give the rules' named scores with their metrics. A grader of the same name takes a score's place."""
        names = [name for name in self._key.score_names if not self._is_a_graders(name)]
        return {
            name: None if name == named.LABEL else of_rule(name) for name in names
        }  # `correct` is its metric

    @property
    def metrics(self) -> tuple[Metric, ...]:
        graded = list(self._graded)
        names = []
        for grader in self.names:
            names += [name for name in graded if named.group_of(name) == grader] or [grader]
        usual = [one for one in with_graders(names) if one.name != LONG_BITS or self._has_long_bits]
        return (*usual, *filter(None, self._of_rules.values()))

    @property
    def label_sets(self) -> dict[str, list[str]]:
        """Give the labels of each named score that has a closed set of them."""
        return {name: labels for name, labels in self._key.label_sets.items() if name in self._of_rules}

    @property
    def parts_left_out(self) -> int:
        """Count the fields and arguments that are too rare for a figure."""
        return self._key.parts_left_out

    def by_rules(self, item: Item, result: Result, entry: Entry) -> Result:
        """Fill in the fields that `BY_RULES` names. This runs no code of the owner's, and cannot fail."""
        grades = {name: NamedScore(one) for name, one in result.grades.items() if self._is_a_graders(name)}
        self._graded |= dict.fromkeys(grades)
        result = replace(result, found=None, exact=None, repetition=None, graded_as=None)
        result = replace(result, is_short=self._key.is_short(item), scores=grades)
        if not item.is_written or result.reply is None:
            return result
        reply = result.reply
        result = replace(result, repetition=wording.repetition(reply))
        if not item.expected:
            return result
        calls = [*(result.calls or ()), BROKEN] if result.is_call_broken else result.calls
        grade = self._key.grade(item, reply, runs_on=entry.kind != "chat", calls=calls)
        found = None if grade.verdict == "undecided" else grade.verdict == "right"
        scores = {name: score for name, score in grade.scores.items() if name in self._of_rules}
        if result.ended is False and result.thought and not result.said.strip():
            found = None  # the length limit came while it was still thinking
            scores = {name: replace(score, value=None) for name, score in scores.items()}
        return replace(
            result, found=found, exact=grade.is_exact, graded_as=grade.kind, scores=scores | grades
        )

    def by_graders(self, item: Item, result: Result) -> Result:
        """Fill in `grades`. A grader that fails raises `UserError`."""
        if not item.is_written:
            return result
        chosen = dict(self._graders)
        if item.grader:
            chosen[graders.name_of(item.grader)] = graders.load(item.grader)
        written = graders.Written(
            reply=result.reply or "",
            expected=item.expected[0] if item.expected else None,
            prompt=item.prompt,
            messages=[message_json(turn) for turn in item.messages],
            thought=result.thought,
            category=item.category,
            calls=result.calls or (),
        )
        values: dict[str, float | None] = {}
        for name, grader in chosen.items():
            value = grader(written)
            if isinstance(value, Mapping):
                values |= {named.name_of(name, part): one for part, one in value.items()}
            else:
                values[name] = value
        grades = {name: float(value) for name, value in values.items() if value is not None}
        return replace(result, grades=grades)
