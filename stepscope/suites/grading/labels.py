"""Grade an answer that is one of a closed set: a class, yes or no, or an option's letter."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from stepscope.suites.grading import wording
from stepscope.suites.grading.kinds import Verdict
from stepscope.suites.grading.passage import BREAKS, JOINS, STOPS, Passage, Span, core
from stepscope.suites.grading.phrases import AnswerSearch
from stepscope.suites.grading.wording import Word

LONGEST = 4  # words in a label
MOST = 200  # labels in a set
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}


def is_always_closed(answer: str) -> bool:
    """Say whether it is yes, no, true, false or an option's letter, which need no suite to show their set."""
    return bool(re.fullmatch(r"\s*((?i:yes|no|true|false)|\(?[A-H]\)?)[.!]?\s*", answer))


def closed_set(answers: Iterable[tuple[str, str]]) -> frozenset[str]:
    """Find a suite's labels, given each item's category and answer. They are short, and recur twice on average."""
    groups: defaultdict[str | None, list[str]] = defaultdict(list)
    for category, answer in answers:
        if wording.length_in_words(answer) <= LONGEST:
            groups[category].append(wording.bare(answer))
            groups[None].append(wording.bare(answer))
    labels: set[str] = set()
    for group in groups.values():
        if len(set(group)) <= min(MOST, len(group) / 2):
            labels.update(group)
    return frozenset(labels) if len(labels) > 1 else frozenset()


def _respelt(text: str) -> str:
    """Spell "not_spam", "non-spam" and "not spam" alike."""
    return re.sub(r"(?i)\bnon?\b[- ](?=\w)", "not ", re.sub(r"(?<=\w)_(?=\w)", " ", text))


def grade(reply: str, answers: Sequence[str], prompt: str, labels: frozenset[str], runs_on: bool) -> Verdict:
    """Find which label the reply gives. One label may be part of another, so the longest match counts."""
    if wording.bare(reply) in labels and not any(
        wording.matches(reply, one, runs_on=False) for one in answers
    ):
        return "wrong"
    if all(map(is_always_closed, answers)):
        said = Passage.of(reply).answering_part(runs_on)
        return "right" if any(_is_given(said, answer) for answer in answers) else "wrong"
    said, asked = Passage.of(_respelt(reply)).answering_part(runs_on), Passage.of(_respelt(prompt))
    right = {wording.bare(answer) for answer in answers}
    spelt = {label: core(_respelt(label)) for label in sorted(labels | right)}
    accepted = {word.text for label in right for word in spelt[label]}
    searches = {
        label: AnswerSearch(said, asked, words, accepted) for label, words in _mentioned(said, spelt).items()
    }
    claims = _claims(searches)
    given = [label for _, label in claims]
    ours = [label for label in given if label in right]
    if not ours:
        return "wrong"
    verdict = searches[ours[0]].verdict()
    if verdict == "wrong" or len(ours) == len(given):
        return verdict
    (span, first), (following, _) = claims[:2]
    search = searches[first]
    is_next = all(text in JOINS for text in said.between(span[1], following[0]))
    if is_next or search.is_listed(span):
        return "wrong"
    if not search.stands_alone(span):
        return "undecided"
    return "right" if first in right else "wrong"


def other_given(
    reply: str, others: Sequence[str], prompt: str, labels: frozenset[str], runs_on: bool
) -> str | None:
    """Find which of `others` a wrong reply gives: the one for which it would have been right."""
    for label in others:
        if wording.matches(reply, label, runs_on=False):
            return label
    present = {word.text for word in wording.words(_respelt(reply))}
    given = [
        label
        for label in others
        if _may_be_among(label, present) and grade(reply, [label], prompt, labels, runs_on) == "right"
    ]
    return given[0] if len(given) == 1 else None


def _may_be_among(label: str, words: set[str]) -> bool:
    """Rule most labels out quickly, since grading a reply against each of a large set is slow."""
    return is_always_closed(label) or any(word.text in words for word in core(_respelt(label)))


def _mentioned(said: Passage, spelt: dict[str, list[Word]]) -> dict[str, list[Word]]:
    present = {word.text for word in said.words}
    return {label: words for label, words in spelt.items() if words and words[0].text in present}


def _claims(searches: dict[str, AnswerSearch]) -> list[tuple[Span, str]]:
    """List the labels that the reply asserts, in its order, without those that lie inside a longer one."""
    mentions = [(span, label) for label, search in searches.items() for span in search.mentions]
    mentions.sort(key=lambda mention: (mention[0][0], -mention[0][1]))
    claims, covered_to = [], 0
    for span, label in mentions:
        if span[1] > covered_to and searches[label].is_claim(span):
            claims.append((span, label))
        covered_to = max(covered_to, span[1])
    return claims


def _is_given(reply: Passage, answer: str) -> bool:
    """Look for yes or no, or an option's letter. These are everyday words too, so only one on its own counts."""
    wanted = answer.strip(" \t\n().!").lower()
    given = []
    for place, word in enumerate(reply.words):
        if len(wanted) == 1:
            is_option = len(word.text) == 1 and word.is_capital and word.text != "i"
        else:
            is_option = word.text in _OPPOSITES
        is_set_off = reply.at(place + 1) in BREAKS | JOINS | {"is"} or (place == 0 and word.text != "a")
        if (
            is_option
            and is_set_off
            and reply.at(place - 1) != "not"
            and not reply.is_question((place, place))
        ):
            given.append((place, word.text))
    if not given or given[0][1] != wanted:
        return False
    first = given[0][0]
    end = reply.around((first, first), STOPS)[1]
    others = {text for place, text in given if place < end + 2 and text != wanted}
    return _OPPOSITES[wanted] not in others if wanted in _OPPOSITES else not others
