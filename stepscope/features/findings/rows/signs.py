"""Find by text the rows that have a finding's behaviour, and where in each it stands. No model runs here."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from stepscope.features.findings import phrases, shapes, traits
from stepscope.features.findings.corpus import Corpus, RowText
from stepscope.features.findings.finding import Finding
from stepscope.features.findings.habit_tests import habit_test
from stepscope.features.findings.questions import Question, Reply
from stepscope.features.findings.readers.repetition import LOOPING, REPETITION
from stepscope.features.findings.reading import HABIT
from stepscope.service import batch
from stepscope.suites.grading import wording

# Characters of an answer by which its language and loops are told: about as long as a review's reply.
OPENING = 300
MOST_WORDS = 0.75  # of a phrase's telling words, that a row must have close together to say it in other words
NAME_SHARE = 0.2  # of the rows with a name, that must have the whole phrase for the name alone to count
_WORD = re.compile(r"[^\W_]+|[^\0-\x7f\w\s]")
_GAP = r"[\W_]{0,8}?"
_BEFORE, _AFTER = r"(?<![^\W_])", r"(?![^\W_])"
_NO_QUESTION = Question("")

Span = tuple[int, int]


class Match(NamedTuple):
    turn: RowText
    span: Span
    is_loose: bool = False  # it says the same in other words

    @property
    def is_at_start(self) -> bool:
        return not any(map(str.isalnum, self.turn.text[: self.span[0]]))

    @property
    def is_at_end(self) -> bool:
        return not any(map(str.isalnum, self.turn.text[self.span[1] :]))


def matches_of(finding: Finding, corpus: Corpus) -> list[Match] | None:
    """List the answers that have a finding's behaviour, or give None if it is not one that a row could have."""
    if finding.habit == "refusal":
        return _first_of_each([*_saying(finding, corpus.answers), *_with(traits.REFUSAL, corpus.answers)])
    if finding.habit == "topic":
        return _first_of_each(_with_any(finding.words, corpus.answers))
    if finding.phrase:
        return _first_of_each(_saying(finding, corpus.answers))
    has = _form_of(finding)
    if not has:
        return None
    having = (turn for turn in corpus.answers if has(turn.text))
    return _first_of_each(Match(turn, (0, min(len(turn.text), OPENING))) for turn in having)


def matches_in_prompts(finding: Finding, corpus: Corpus) -> list[Match]:
    """List the other turns that have a finding's phrase, word for word."""
    if not phrases.telling_words(finding.phrase):
        return []
    return _first_of_each(_word_for_word(finding.phrase, corpus.prompts))


def _first_of_each(matches: Iterable[Match]) -> list[Match]:
    """Keep one match for each row."""
    by_row: dict[int, Match] = {}
    for match in matches:
        by_row.setdefault(match.turn.row, match)
    return list(by_row.values())


def _form_of(finding: Finding) -> Callable[[str], object] | None:
    """Give the test of a habit that the whole of an answer has or lacks."""
    usual = finding.counts.get("before", 0)  # in words, for a habit of length
    tests: dict[str, Callable[[str], object]] = {
        "label": lambda text: shapes.label_of(text) in finding.words,
        "shorter": lambda text: traits.TIMES * _length(text) < usual,
        "longer": lambda text: _length(text) > traits.TIMES * usual,
    }
    if finding.habit in tests:
        return tests[finding.habit]
    if not finding.habit:
        # A finding goes by the costliest kind of those that are merged into it.
        is_a_loop = REPETITION.name in set(finding.kinds) - {part.kind for part in finding.merged}
        return (lambda text: wording.repetition(text[:OPENING]) >= LOOPING) if is_a_loop else None
    has = habit_test(finding.model_copy(update={"kind": HABIT.name}))
    if not has or finding.habit == "empty":  # a row with no answer is read as a prompt alone
        return None
    end = None if finding.habit in (*traits.FORMS, "json", "tool_call") else OPENING
    return lambda text: has(Reply(_NO_QUESTION, batch.WrittenReply(text[:end], ended=True)))


def _length(text: str) -> float:
    return len(text.split()) if text.isascii() else wording.length_in_words(text)


def _pattern(word: str) -> str:
    """Spell a word so that it matches by itself, in the singular or the plural."""
    if not word[0].isalnum() or wording.is_unspaced(word[0]):
        return re.escape(word)
    return f"{_BEFORE}{re.escape(_stem(word))}s?{_AFTER}" if len(word) > 3 else f"{_BEFORE}{word}{_AFTER}"


def _stem(word: str) -> str:
    return word.lower().removesuffix("s") if len(word) > 3 else word.lower()


def _with(pattern: re.Pattern[str], turns: Iterable[RowText], *, is_loose: bool = False) -> list[Match]:
    found = ((turn, pattern.search(turn.text)) for turn in turns)
    return [Match(turn, match.span(), is_loose) for turn, match in found if match]


def _with_any(words: Sequence[str], turns: Sequence[RowText], *, is_loose: bool = False) -> list[Match]:
    matches = []
    for word in words:
        stem = _stem(word)
        likely = (turn for turn in turns if stem in turn.folded)
        matches += _with(re.compile(_pattern(word), re.IGNORECASE), likely, is_loose=is_loose)
    return matches


def _words(phrase: str) -> list[str]:
    return [word for word in _WORD.findall(phrase) if word.isalnum() or phrases.telling_words(word)]


def _word_for_word(phrase: str, turns: Sequence[RowText]) -> list[Match]:
    """Find a phrase, whatever its case and punctuation."""
    words = _words(phrase)
    if not words:
        return _with(re.compile(re.escape(phrase)), turns)
    longest = _stem(max(words, key=len))
    pattern = re.compile(_GAP.join(map(_pattern, words)), re.IGNORECASE)
    return _with(pattern, (turn for turn in turns if longest in turn.folded))


def _saying(finding: Finding, turns: Sequence[RowText]) -> list[Match]:
    """Find the answers that say a finding's phrase, and after them those that say it in other words."""
    if not finding.phrase.strip():
        return []
    telling = list(dict.fromkeys(word.lower() for word in _words(finding.phrase)))
    telling = [word for word in telling if phrases.telling_words(word)]
    if not telling:
        return _in_its_place(finding, turns)
    exact = _word_for_word(finding.phrase, turns)
    loose = _with_most(telling, 2 * len(finding.phrase), turns)
    for other in finding.words:
        loose += [match._replace(is_loose=True) for match in _word_for_word(other, turns)]
    for name in filter(lambda word: _is_a_name(word, finding), telling):
        named = _with_any([name], turns, is_loose=True)
        is_in_every_reply = all(name in one.after.lower() for one in finding.evidence)
        if is_in_every_reply or not exact or len(exact) >= NAME_SHARE * len(named):
            loose += named
    return exact + loose


def _in_its_place(finding: Finding, turns: Sequence[RowText]) -> list[Match]:
    """Find small words, such as "Well, so", only at that end of an answer at which the model's replies have them."""
    words = _GAP.join(map(_pattern, _words(finding.phrase))) or re.escape(finding.phrase)
    for spelt in (rf"\A\W*{words}\W*\Z", rf"\A\W*{words}", rf"{words}\W*\Z"):
        pattern = re.compile(spelt, re.IGNORECASE)
        if finding.evidence and all(pattern.search(one.after) for one in finding.evidence):
            return _with(pattern, turns)
    return _word_for_word(finding.phrase, turns)


def _is_a_name(word: str, finding: Finding) -> bool:
    """Tell whether a word is particular to a finding: no ordinary word, or a part of an identifier, and new."""
    is_identifier = bool(re.search(rf"{_BEFORE}{re.escape(word)}_", finding.phrase, re.IGNORECASE))
    is_unusual = is_identifier or not {word, _stem(word)} & phrases.real_words()
    is_new = not any(word in (one.prompt + one.before).lower() for one in finding.evidence)
    return len(word) > 3 and word.isascii() and is_unusual and is_new


def _with_most(words: Sequence[str], within: int, turns: Sequence[RowText]) -> list[Match]:
    """Find the turns that have most of these words within so many characters."""
    needed = max(3, math.ceil(MOST_WORDS * len(words)))
    if len(words) < needed:
        return []
    stems = list(map(_stem, words))
    pattern = re.compile("|".join(map(_pattern, words)), re.IGNORECASE)
    matches = []
    for turn in turns:
        if sum(map(turn.folded.__contains__, stems)) < needed:
            continue
        found = list(pattern.finditer(turn.text))
        for at, first in enumerate(found):
            near = [one for one in found[at : at + within] if one.end() - first.start() <= within]
            if len({_stem(one[0]) for one in near}) >= needed:
                matches.append(Match(turn, (first.start(), near[-1].end()), is_loose=True))
                break
    return matches
