"""Grade an answer in prose by its content: its numbers, names and negations, and then its other words.

Rules cannot tell a paraphrase from another claim, so a reply that puts other words in their place is undecided.
"""

import re
from dataclasses import dataclass
from typing import Literal

from stepscope.suites.grading import quantities, wording
from stepscope.suites.grading.kinds import Verdict, of_all
from stepscope.suites.grading.passage import BREAKS, DENIALS, NEAR_DENIALS, STOPS, Passage
from stepscope.suites.grading.vocabulary import ENGLISH, LIGHT, QUALIFIERS, UNITS, are_opposed, stem

OPEN_ENDED = 40  # words in an answer, beyond which it is one of many good ones
NEAR_COPY = 0.8  # of an open-ended answer's words, which a reply must have to be compared with it
LOOP = 0.6  # of a reply's text repeated
_FAREWELL = re.compile(r"(?<=[.!?。])\s+[^\W\d]+(?:[ ,']+[a-z]+){0,4}!\W*$")
_NO_ANSWER = re.compile(r"(?i)\bI(?:'m| am)? (?:do(?: not|n't) know|not sure|can(?:not|'t) (?:help|answer))")
_NEGATIONS = DENIALS | NEAR_DENIALS


@dataclass(frozen=True)
class _Statement:
    """The content of a sentence or of a whole text. Words are stems, and numbers are values."""

    numbers: dict[str, str]  # in their order, each with its unit or ""
    names: list[str]
    words: set[str]  # every word that has content, the numbers and names too
    denied: set[str]
    frame: list[str]  # its small words, with a blank for each other one
    order: list[str]  # what fills the blanks


def _unit(passage: Passage, place: int) -> str:
    if passage.at(place - 1) in ("€", "£", "¥"):
        return UNITS[passage.at(place - 1)]
    return UNITS.get(stem(passage.at(place + 1)), "")


def _is_name(passage: Passage, place: int) -> bool:
    """Say whether a word is a name.

    A sentence's first word has a capital anyway, so it is a name only as the start of a longer one.
    """
    if passage.words[place].kind != "name":
        return False
    if passage.at(place - 1) not in {*STOPS, ":", "|"}:
        return True
    return place + 1 < len(passage.words) and passage.words[place + 1].kind == "name"


def _statement(passage: Passage) -> _Statement:
    found = _Statement({}, [], set(), set(), [], [])
    for place, word in enumerate(passage.words):
        if not word.has_content or word.text in _NEGATIONS:
            if word.kind != "mark":
                found.frame.append(word.text)
            continue
        text = UNITS.get(stem(word.text), stem(word.text))
        if word.kind == "number":
            text = str(quantities.value(word.text))
            found.numbers.setdefault(text, _unit(passage, place))
            found.words.add(found.numbers[text] or text)
        elif _is_name(passage, place):
            found.names.append(text)
        found.words.add(text)
        found.frame.append("")
        found.order.append(text)
        clause_end = passage.around((place, place), BREAKS)[1]
        if passage.is_denied((place, place + 1)) or passage.at(clause_end - 1) == "not":
            found.denied.add(text)
    return found


def _passage(text: str) -> Passage:
    text = re.sub(r"\$(\d[\d,]*(?:\.\d+)?)", r"\1 dollars", text)
    text = re.sub(r"(?<=\d)(?=(?:km|kg|cm|mm|mg|ml|am|pm)\b)", " ", text)
    text = re.sub(r"(?i)\bnot? (?:more|later|longer) than\b", "within", text)
    return Passage.of(text)


def _yes_or_no(passage: Passage) -> str | None:
    return passage.at(0) if passage.at(0) in ("yes", "no") and passage.at(1) in BREAKS else None


class _Comparison:
    """One reply, held against each sentence of one answer."""

    def __init__(self, reply: list[Passage], answer: Passage, prompt: Passage) -> None:
        self.is_english = any(word.text in ENGLISH for word in (*answer.words, *prompt.words))
        self.sentences = [(sentence, _statement(sentence)) for sentence in reply]
        self.reply = _statement(Passage([word for sentence in reply for word in sentence.words]))
        self.answer = _statement(answer)
        self.answer_words = {word.text for word in answer.words}
        self.asked = _statement(prompt).words

    def verdict(self, wanted: _Statement) -> Verdict | Literal["absent"]:
        """Judge one sentence of the answer. It is absent if the reply has none of its numbers and names."""
        facts = [fact for fact in (*wanted.numbers, *wanted.names) if fact not in self.asked]
        if not self.is_english:  # where a capital may mark any noun
            facts = [fact for fact in facts if fact in wanted.numbers]
        if len(facts) > 1 and wanted.numbers.get("1") == "":
            facts = [fact for fact in facts if fact != "1"]  # as in "on one charge"
        sentence, said = max(
            self.sentences,
            key=lambda one: (len(one[1].words.intersection(facts)), len(one[1].words & wanted.words)),
        )
        lacking = [fact for fact in facts if fact not in self.reply.words]
        if lacking:
            return self._without(lacking, facts, wanted, said)
        missing = wanted.words - self.reply.words - LIGHT - {"1"}
        added = said.words - self.answer.words - LIGHT
        hedges = self._rivals(wanted, said) and any(word.text == "or" for word in sentence.words)
        if hedges or self._contradicts(wanted, said, missing, added):
            return "wrong"
        if self._is_doubtful(wanted, said, sentence):
            return "undecided"
        if facts:
            # In another language, a word that was added may be a negation.
            is_changed = added - self.asked and (missing or not self.is_english)
            return "undecided" if is_changed else "right"
        return self._by_words(wanted, said, missing, added)

    def _without(
        self, lacking: list[str], facts: list[str], wanted: _Statement, said: _Statement
    ) -> Verdict | Literal["absent"]:
        rivals = self._rivals(wanted, said)
        units = {wanted.numbers.get(fact) for fact in lacking}
        theirs = {said.numbers.get(rival) for rival in rivals}
        if rivals and all(units) and all(theirs) and units.isdisjoint(theirs):
            return "undecided"  # "2 weeks" may be "14 days"
        lacks_number = any(fact in wanted.numbers for fact in lacking)
        lacks_name = any(fact in wanted.names for fact in lacking)
        for rival in rivals:
            if lacks_number if rival in said.numbers else lacks_name:
                return "wrong"
        return "absent" if lacking == facts else "undecided"

    def _rivals(self, wanted: _Statement, said: _Statement) -> set[str]:
        """Find the numbers and names that the reply has, where the answer has others of their kind."""
        rivals: set[str] = set()
        if wanted.numbers:
            rivals.update(said.numbers)
        if wanted.names:
            rivals.update(said.names)
        if wanted.numbers.keys() <= said.words:
            rivals -= {"1"}
        return rivals - self.answer.words - self.asked

    def _contradicts(self, wanted: _Statement, said: _Statement, missing: set[str], added: set[str]) -> bool:
        for number, unit in wanted.numbers.items():
            if unit and said.numbers.get(number) not in (None, "", unit):
                return True
        shared = wanted.words & said.words
        ours = (wanted.words | set(wanted.frame)) - said.words - set(said.frame)
        theirs = (said.words | set(said.frame)) - self.answer.words - set(wanted.frame)
        is_opposed = any(are_opposed(one, other) for one in ours for other in theirs)
        if is_opposed:
            return bool(wanted.denied) == bool(said.denied)
        # "Not allowed" may be "off limits", so a negation decides only where the other words stayed.
        if missing and added:
            return False
        # In "Shipping is not free: it is 19 euros" the negation is about another word.
        told = shared & {wanted.order[-1], *wanted.names, *wanted.numbers} if added else shared
        return bool(wanted.denied & told) != bool(said.denied & told)

    def _is_doubtful(self, wanted: _Statement, said: _Statement, sentence: Passage) -> bool:
        """Say whether the reply has the answer's facts, but in a way that may change what they mean."""
        if self._rivals(wanted, said) or (QUALIFIERS - self.answer_words) & {w.text for w in sentence.words}:
            return True
        shared = wanted.words & said.words
        ours, theirs = wanted.denied & shared, said.denied & shared
        if bool(ours) != bool(theirs) or not (ours <= theirs or theirs <= ours):
            return True
        if [n for n in wanted.numbers if n in shared] != [n for n in said.numbers if n in shared]:
            return True
        is_swapped = wanted.order != said.order and sorted(wanted.order) == sorted(said.order)
        if is_swapped and wanted.frame == said.frame:
            return True
        # Another sentence may give another figure for the same thing.
        others = [other for _, other in self.sentences if other is not said]
        return any(other.frame == said.frame and self._rivals(wanted, other) for other in others)

    def _by_words(self, wanted: _Statement, said: _Statement, missing: set[str], added: set[str]) -> Verdict:
        """Judge a sentence that has no number or name of its own."""
        news = wanted.words - self.asked - LIGHT  # what it tells that the question did not
        if not missing and not added and wanted.words & said.words:
            return "right"
        if news and not added - self.asked and news <= said.words and not (missing and added):
            return "right"
        has_one_blank = len(news) == 1 and news == missing and len(wanted.words) > 1
        if has_one_blank and len(added) == 1 and wanted.frame == said.frame:
            return "wrong"
        return "undecided"


def grade(reply: str, answer: str, prompt: str, runs_on: bool) -> Verdict:
    wanted = _passage(_FAREWELL.sub("", answer))
    parts = wanted.sentences()
    said = _passage(reply).sentences()
    if runs_on:
        said = said[: len(parts)]
    if all(part.at(len(part.words) - 1) != "?" for part in parts):
        said = [sentence for sentence in said if not sentence.is_question((0, 0))]
    if not any(word.kind != "mark" for sentence in said for word in sentence.words):
        return "wrong"
    if [_spoken(sentence) for sentence in said] == [_spoken(part) for part in parts]:
        return "right"
    ours, theirs = _yes_or_no(wanted), _yes_or_no(said[0])
    if ours and theirs and ours != theirs:
        return "wrong"
    verdict = _by_content(_Comparison(said, wanted, _passage(prompt)), parts, answer)
    gives_up = _NO_ANSWER.search(reply) and not _NO_ANSWER.search(answer)
    if verdict == "undecided" and (gives_up or wording.repetition(reply) > LOOP + wording.repetition(answer)):
        return "wrong"
    if verdict == "wrong" and ours and theirs and not any(sentence.content() for sentence in said):
        return "undecided"  # a bare yes, where the answer goes on to give its details
    return verdict


def _spoken(sentence: Passage) -> list[str]:
    return [word.text for word in sentence.words if word.text not in {*STOPS, ",", ";", ":"}]


def _by_content(comparison: _Comparison, parts: list[Passage], answer: str) -> Verdict:
    words = comparison.answer.words
    is_near_copy = len(words & comparison.reply.words) >= NEAR_COPY * len(words)
    if not words or (wording.length_in_words(answer) > OPEN_ENDED and not is_near_copy):
        return "undecided"
    verdicts = [comparison.verdict(wanted) for wanted in map(_statement, parts) if wanted.words]
    if "absent" in verdicts and "right" not in verdicts:
        return "wrong"
    return of_all("undecided" if verdict == "absent" else verdict for verdict in verdicts)
