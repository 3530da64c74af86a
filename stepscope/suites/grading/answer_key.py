"""Decide what kind of answer an item expects, and grade a reply as that kind."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from engines.thought import parted
from engines.tools.spelling import plain_call
from stepscope.suites.grading import (
    code,
    confusion,
    fields,
    labels,
    named,
    quantities,
    sentences,
    structured,
    wording,
)
from stepscope.suites.grading.calls import Call, score_calls
from stepscope.suites.grading.kinds import Kind, Verdict, of_any
from stepscope.suites.grading.named import NamedScore
from stepscope.suites.grading.passage import STOPS, Passage, core
from stepscope.suites.grading.phrases import AnswerSearch
from stepscope.suites.items import Item

SHORT_ANSWER = 8  # words
MOST_PARTS = 60  # fields and arguments of one suite that get a figure
PHRASE = 4  # words; a longer answer is graded as a sentence
# A few words with one of these are a sentence or a list, not a phrase.
_NOT_IN_A_PHRASE = {*STOPS, ",", "is", "are", "was", "were", "has", "have", "can", "not", "yes", "no"}


@dataclass(frozen=True)
class Grade:
    kind: Kind
    verdict: Verdict
    is_exact: bool | None  # None where its tool calls cannot be read
    scores: Mapping[str, NamedScore] = field(default_factory=dict)  # of its parts, by name


@lru_cache(maxsize=4096)
def _kind_by_form(answer: str) -> Kind:
    """Decide an answer's kind as far as it shows alone."""
    if labels.is_always_closed(answer):
        return "label"
    if structured.value_of(answer) is not None:
        return "json"
    if quantities.number_in(answer):
        return "number"
    return "code" if code.is_code(answer) else "prose"


def _continues_a_list(prompt: str) -> bool:
    end = prompt[-40:]
    return end.count(",") > 1 and bool(re.search(r",\s*\w*\s*$", end))


def _as_prose(reply: str, answer: str, answers: Sequence[str], prompt: str, runs_on: bool) -> Verdict:
    """Look for a name or a few words as they stand. Go by the content of anything longer."""
    wanted = core(answer)
    if not wanted:
        return "wrong"
    is_phrase = wording.length_in_words(answer) <= PHRASE and not any(
        word.kind == "number" or word.text in _NOT_IN_A_PHRASE for word in wanted
    )
    if is_phrase or len(wanted) == 1:
        accepted = {word.text for text in answers for word in core(text)}
        search = AnswerSearch(Passage.of(reply).answering_part(runs_on), Passage.of(prompt), wanted, accepted)
        if search.mentions or len(wanted) == 1:
            return search.verdict()
        if search.reply.content().isdisjoint(word.text for word in wanted) and answer[-1] not in ".!。":
            return "wrong"
    return sentences.grade(reply, answer, prompt, runs_on)


def _by_form(reply: str, answer: str, answers: Sequence[str], prompt: str, runs_on: bool) -> Verdict:
    if not reply.strip():
        return "wrong"
    kind = _kind_by_form(answer)
    if kind == "json":
        return structured.grade(reply, structured.value_of(answer), runs_on)
    if kind == "code":
        return code.grade(reply, answer, runs_on)
    if runs_on and _continues_a_list(prompt):  # so a list in the reply is no hedge
        return "right" if wording.matches(reply, answer, runs_on=True) else "wrong"
    if wording.matches(reply, answer, runs_on=False):
        return "right"
    if kind == "label":
        return labels.grade(reply, [answer], prompt, frozenset(), runs_on)
    number = quantities.number_in(answer)
    if number:
        return quantities.grade(reply, number, prompt, runs_on)
    return _as_prose(reply, answer, answers, prompt, runs_on)


def grade(reply: str, answers: Sequence[str], prompt: str, *, runs_on: bool) -> Verdict:
    """Grade one reply outside any suite. `runs_on` is for a completer, which does not stop after its answer."""
    return of_any(_by_form(reply, answer, answers, prompt, runs_on) for answer in answers)


def _answers(item: Item) -> list[str]:
    """List an item's answers without any thought that they open with, since a reply's is not graded either."""
    return [parted(text).answer or text for text in item.expected]


def _call_scores(item: Item, calls: Sequence[Call] | None) -> dict[str, NamedScore]:
    if calls is None and not item.uses_tools:
        return {}
    return score_calls(calls, [plain_call(call) for call in item.calls])


class AnswerKey:
    """A suite's answers. It takes all the items, since only together do they show a closed set of labels."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items

    @cached_property
    def _answered(self) -> list[Item]:
        return [item for item in dict.fromkeys(self._items) if item.is_written and item.expected]

    @cached_property
    def _labels(self) -> frozenset[str]:
        answers = [(item.category, _answers(item)[0]) for item in self._answered]
        return labels.closed_set(
            (category, answer) for category, answer in answers if _kind_by_form(answer) in ("label", "prose")
        )

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """Map the labels that whole answers give, from their bare form to the way that they are first spelt."""
        spellings: dict[str, str] = {}
        for item in self._answered:
            if self.kind(item) == "label":
                answer = _answers(item)[0].strip()
                spellings.setdefault(wording.bare(answer), answer)
        return spellings

    @cached_property
    def _wanted(self) -> dict[str, list[NamedScore]]:
        """List, for each named score, what the items want. An empty reply's scores show that."""
        wanted = defaultdict(list)
        no_calls = () if any(item.uses_tools for item in self._answered) else None
        for item in self._answered:
            scores = _call_scores(item, no_calls) | self._scores(item, "", "wrong", runs_on=False)
            for name, score in scores.items():
                wanted[name].append(score)
        return dict(wanted)

    @cached_property
    def _parts(self) -> Counter[str]:
        return Counter({name: len(scores) for name, scores in self._wanted.items() if named.part_of(name)})

    @cached_property
    def score_names(self) -> list[str]:
        """List the named scores that get a figure, in the suite's order.

        A key that one answer alone has is data, such as a person's name, and not a field of the task.
        """
        least = min(2, len(self._answered))
        kept = {name for name, count in self._parts.most_common(MOST_PARTS) if count >= least}
        return [name for name in self._wanted if name in kept or name not in self._parts]

    @property
    def parts_left_out(self) -> int:
        return len(self._parts.keys() - self.score_names)

    @cached_property
    def label_sets(self) -> dict[str, list[str]]:
        """Give the labels of each named score whose wanted values are a closed set."""
        found = {name: confusion.closed_set(self._wanted[name]) for name in self.score_names}
        return {name: members for name, members in found.items() if members}

    def kind(self, item: Item) -> Kind:
        if item.calls:
            return "call"
        answer = _answers(item)[0]
        kind = _kind_by_form(answer)
        is_sentence = " " in answer.strip() and answer.rstrip().endswith((".", "!"))
        if kind == "prose" and not is_sentence and wording.bare(answer) in self._labels:
            return "label"
        return kind

    def is_short(self, item: Item) -> bool:
        """Say whether a chat model would put this item's answer in a sentence of its own making."""
        if not item.expected or wording.length_in_words(item.expected[0]) > SHORT_ANSWER:
            return False
        return _kind_by_form(item.expected[0]) not in ("json", "code")

    def grade(self, item: Item, reply: str, *, runs_on: bool, calls: Sequence[Call] | None = None) -> Grade:
        """Grade a reply's text and its tool `calls`, which are None where none could be read."""
        of_calls = _call_scores(item, calls)
        if item.calls:
            verdict = of_calls[named.WHOLE_CALL].verdict
            return Grade("call", verdict, None if calls is None else verdict == "right", of_calls)
        # A call in the place of an answer is wrong, whatever is said beside it.
        graded = self._grade_text(item, "" if calls else reply, runs_on)
        return replace(graded, scores={**of_calls, **graded.scores})

    def _grade_text(self, item: Item, reply: str, runs_on: bool) -> Grade:
        kind, answers = self.kind(item), _answers(item)
        if runs_on:  # a completer's thought is still in its reply
            reply = parted(reply).answer
        is_exact = any(wording.matches(reply, answer, runs_on=runs_on) for answer in answers)
        if kind != "label" or (runs_on and _continues_a_list(item.prompt)):
            verdict = grade(reply, answers, item.prompt, runs_on=runs_on)
        elif any(wording.matches(reply, answer, runs_on=False) for answer in answers):
            verdict = "right"
        else:
            verdict = labels.grade(reply, answers, item.prompt, self._labels, runs_on)
        if kind in ("json", "code"):  # there, case is part of the answer
            is_exact = is_exact and verdict == "right"
        return Grade(kind, verdict, is_exact, self._scores(item, reply, verdict, runs_on))

    def _scores(self, item: Item, reply: str, verdict: Verdict, runs_on: bool) -> dict[str, NamedScore]:
        kind = self.kind(item)
        if kind == "json":
            values = [structured.value_of(answer) for answer in _answers(item)]
            return fields.score_json(reply, values[0], runs_on, others=[one for one in values[1:] if one])
        if kind == "label":
            return {named.LABEL: self._label_score(item, reply, verdict, runs_on)}
        return {}

    def _label_score(self, item: Item, reply: str, verdict: Verdict, runs_on: bool) -> NamedScore:
        answer = _answers(item)[0].strip()
        wanted = self._spellings.get(wording.bare(answer), answer)
        if verdict == "right":
            return NamedScore.of(verdict, wanted, wanted)
        if not reply.strip():
            return NamedScore.of(verdict, wanted, None)
        others = [label for label in self._spellings.values() if label != wanted]
        given = labels.other_given(reply, others, item.prompt, self._labels, runs_on)
        return NamedScore.of(verdict, wanted, given or reply.strip())
