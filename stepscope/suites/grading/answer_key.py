"""Grade a reply as the kind of answer that its item expects."""

from collections.abc import Sequence
from dataclasses import dataclass

from engines.thought import parted
from stepscope.suites.grading import prose, wording
from stepscope.suites.grading.kinds import Kind, Verdict
from stepscope.suites.items import Item

SHORT_ANSWER = 8  # words


@dataclass(frozen=True)
class Grade:
    kind: Kind
    verdict: Verdict
    is_exact: bool


def grade(reply: str, answers: Sequence[str], prompt: str, *, runs_on: bool) -> Verdict:
    """Grade one reply outside any suite. `runs_on` is for a completer, which does not stop after its answer."""
    return "right" if prose.is_correct(reply, answers, prompt, runs_on=runs_on) else "wrong"


class AnswerKey:
    """A suite's answers. It takes all the items, since only together do they show a closed set of labels."""

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items

    def is_short(self, item: Item) -> bool:
        """Say whether a chat model would put this item's answer in a sentence of its own making."""
        return bool(item.expected) and wording.length_in_words(item.expected[0]) <= SHORT_ANSWER

    def grade(self, item: Item, reply: str, *, runs_on: bool) -> Grade:
        answers = [text if runs_on else parted(text).answer or text for text in item.expected]
        is_exact = any(wording.matches(reply, text, runs_on=runs_on) for text in answers)
        return Grade("prose", grade(reply, answers, item.prompt, runs_on=runs_on), is_exact)
