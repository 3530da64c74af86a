"""Decide what kind of answer an item expects, and grade a reply as that kind."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from engines.thought import parted
from stepscope.suites.grading import code, labels, quantities, sentences, structured, wording
from stepscope.suites.grading.kinds import Kind, Verdict, of_any
from stepscope.suites.grading.passage import STOPS, Passage, core
from stepscope.suites.grading.phrases import Search
from stepscope.suites.items import Item

SHORT_ANSWER = 8  # words
PHRASE = 4  # words; a longer answer is graded as a sentence
# A few words with one of these are a sentence or a list, not a phrase.
_NOT_IN_A_PHRASE = {*STOPS, ",", "is", "are", "was", "were", "has", "have", "can", "not", "yes", "no"}


@dataclass(frozen=True)
class Grade:
    kind: Kind
    verdict: Verdict
    is_exact: bool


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
        search = Search(Passage.of(reply).answering_part(runs_on), Passage.of(prompt), wanted, accepted)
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


class AnswerKey:
    """A suite's answers. It takes all the items, since only together do they show a closed set of labels."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items

    @cached_property
    def _labels(self) -> frozenset[str]:
        written = [item for item in dict.fromkeys(self._items) if item.is_written and item.expected]
        answers = [(item.category, _answers(item)[0]) for item in written]
        return labels.closed_set(
            (category, answer) for category, answer in answers if _kind_by_form(answer) in ("label", "prose")
        )

    def kind(self, item: Item) -> Kind:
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

    def grade(self, item: Item, reply: str, *, runs_on: bool) -> Grade:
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
        return Grade(kind, verdict, is_exact)
