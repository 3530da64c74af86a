"""The prompts of a replay file: of the kinds that were damaged, and none that anything is tested on."""

import functools
import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from engines.events import Message
from stepscope.catalog import assets_folder
from stepscope.features.findings import (
    SKILL_KINDS,
    Question,
    Review,
    SkillCheck,
    checks_of,
    everyday_prompts,
    fresh_checks,
    searched_prompts,
)
from stepscope.suites import Suite
from stepscope.suites.grading.wording import SMALL

FACTS, EVERYDAY = "facts", "everyday"
# By kind of finding. A habit, a loop or a reply that runs on is found in the replies to both sets.
_PROMPTS_FOR = {
    "forgetting": (FACTS,),
    "general_text": (EVERYDAY,),
    **dict.fromkeys(("habit", "no_stop", "repetition"), (EVERYDAY, FACTS)),
}
_NOT_REPLAYED = {"thinking": "Replay has no thoughts in it, so it does not restore the model's thinking."}
ALIKE = 0.6  # of the telling words in either of two prompts, that both must have for one to be a near copy
ALL_CHECKS = 64  # that a review may ask of one skill
SPARE = 100  # more checks that are drawn, since many are near copies or get wrong replies


@dataclass(frozen=True)
class ReplayPrompt:
    turns: tuple[Message, ...]  # up to the user's last one
    check: SkillCheck | None = None  # that grades its reply

    @property
    def text(self) -> str:
        return self.turns[-1].content


def damaged_kinds(review: Review) -> tuple[list[str], list[str]]:
    """List the kinds of prompt on which the last checkpoint did harm, and notes on harm that they do not cover."""
    faults = (one for one in review.findings if not (one.is_intended or one.has_passed))
    kinds, notes = list[str](), list[str]()
    for kind in (kind for finding in faults for kind in finding.kinds):
        if kind in _NOT_REPLAYED:
            notes.append(_NOT_REPLAYED[kind])
        elif kind in _PROMPTS_FOR:
            kinds += _PROMPTS_FOR[kind]
        elif kind in SKILL_KINDS:
            kinds.append(kind)
    return list(dict.fromkeys(kinds)), list(dict.fromkeys(notes))


@functools.cache
def _shipped(name: str, kind: str) -> tuple[ReplayPrompt, ...]:
    """List a set's prompts. Every subject comes once before any comes again in other words."""
    groups = json.loads((assets_folder() / "repair" / "prompts.json").read_bytes())[name]
    dice = random.Random(name)
    wordings = [
        [wording.format(subject) for wording in dice.sample(group[kind], len(group[kind]))]
        for group in groups
        for subject in group["subjects"]
    ]
    dice.shuffle(wordings)
    texts = filter(None, chain.from_iterable(zip_longest(*wordings)))
    return tuple(ReplayPrompt((Message("user", text),)) for text in texts)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+|[+*/-]", text.casefold())


def _telling(text: str) -> frozenset[str]:
    words = _words(text)
    return frozenset(word for word in words if word not in SMALL and word != "s") or frozenset(words)


def _said(turns: Iterable[Message]) -> str:
    return " ".join(turn.content for turn in turns if turn.role == "user")


def _are_alike(shared: int, one: frozenset[str], other: frozenset[str]) -> bool:
    return shared >= ALIKE * (len(one) + len(other) - shared)


class Reserved:
    """The prompts that a replay must keep away from, since a score on them would then prove nothing."""

    def __init__(self, review: Review, kind: str, suite: Suite | None, train: Suite | None) -> None:
        checks = checks_of(review.levels, kind, ALL_CHECKS)
        facts = [one for one in checks["forgetting"] if isinstance(one, Question)]
        self._facts = [(_telling(one.prompt), one.answers) for one in facts]
        self._checks: defaultdict[str, list[frozenset[str]]] = defaultdict(list)  # by their solutions
        for check in chain.from_iterable(checks.values()):
            if isinstance(check, SkillCheck):
                self._checks[check.solution].append(_telling(_said(check.messages)))

        proofs = (
            one.prompt for finding in review.findings for part in finding.parts for one in part.evidence
        )
        tested = [
            *(one.prompt for one in everyday_prompts(kind)),
            *searched_prompts(kind),
            *(item.prompt for item in (suite.items if suite else ())),
        ]
        self._tested = list({*map(_telling, tested), *(words for words, _ in self._facts)})
        self._with_word: defaultdict[str, list[int]] = defaultdict(list)
        for position, words in enumerate(self._tested):
            for word in words:
                self._with_word[word].append(position)
        # A second answer to a prompt of the training data would only contradict the first.
        taught = (item.prompt for item in (train.items if train else ()))
        self._exactly = {text.casefold().strip() for text in chain(taught, proofs)}

    def has(self, prompt: ReplayPrompt) -> bool:
        """Tell whether a prompt is one of them, or a near copy of one."""
        if len(prompt.turns) == 1 and prompt.text.casefold().strip() in self._exactly:
            return True
        words = _telling(_said(prompt.turns))
        # A skill's checks all share their wording, so a near copy of one is also alike in its solution.
        twins = self._checks.get(prompt.check.solution, ()) if prompt.check else ()
        if any(_are_alike(len(words & other), words, other) for other in twins):
            return True
        shared = Counter(position for word in words for position in self._with_word.get(word, ()))
        return any(_are_alike(count, words, self._tested[position]) for position, count in shared.items())

    def is_given_away(self, text: str) -> bool:
        """Tell whether a row states one of the review's facts, as a reply on the Louvre might that of Paris."""
        words = set(_words(text))
        return any(
            len(asked & words) >= len(asked) / 2 and any(set(_words(answer)) <= words for answer in answers)
            for asked, answers in self._facts
        )


def prompts_of(
    name: str, kind: str, wanted: int, review: Review, reserved: Reserved
) -> Sequence[ReplayPrompt]:
    """List the prompts of one kind that may be used, in the order in which to try them. `kind` is the model's."""
    if name in (FACTS, EVERYDAY):
        prompts = _shipped(name, kind)
    else:
        checks = fresh_checks(name, kind, 2 * wanted + SPARE, review.levels.get(name))
        random.Random(name).shuffle(checks)  # or those in a row would all ask about one text
        prompts = tuple(ReplayPrompt(check.messages, check) for check in checks)
    return [prompt for prompt in prompts if not reserved.has(prompt)]
