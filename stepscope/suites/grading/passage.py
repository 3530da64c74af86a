"""A text as a row of words, in which a grader finds sentences, clauses, lists and denials."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stepscope.suites.grading.wording import END, Word, words

STOPS = frozenset({END, "?"})
BREAKS = STOPS | {*",;:()|", "but", "though", "although", "while", "whereas", "because", "so", "and"}
JOINS = {",", "/", "|", ";", "or", "and"}
ARTICLES = {"a", "an", "the"}
# Each of these denies the rest of its clause. The words of a passage have no accents.
DENIALS = {
    *("not", "cannot", "never", "neither", "nor", "unlike", "instead", "rather", "except", "longer"),
    *("nicht", "kein", "keine", "keinen", "niet", "geen", "pas", "nao", "nunca", "inte", "ikke", "nie", "не"),
}
# These deny only the next word or two, as in "non-toxic", "no es urgente" and "不太相关".
NEAR_DENIALS = {
    *(
        "no",
        "non",
        "un",
        "without",
        "nothing",
        "hardly",
        "barely",
        "sin",
        "sans",
        "sem",
        "senza",
        "ohne",
        "без",
        "нет",
    ),
    *("tidak", "bukan", "khong", "لا", "غير", "ليس", *"不非没沒无無未勿"),
}
_DENIED_AFTERWARDS = re.compile(
    r"(is|was|are|would be) (not(?! only| just)|wrong|incorrect)\b|free$|degil\b"
    + unicodedata.normalize("NFKD", "|(.{1,3} ){0,4}(な い|ま せ ん)|な し|無 し|없|아니|아님")
)
_REACH = 30  # words between a denial and what it denies

Span = tuple[int, int]


@dataclass(frozen=True)
class Passage:
    words: Sequence[Word]
    _places: dict[frozenset[str], list[int]] = field(default_factory=dict)  # of each set of edges

    @classmethod
    def of(cls, text: str) -> "Passage":
        return cls(words(text))

    def at(self, place: int) -> str:
        return self.words[place].text if 0 <= place < len(self.words) else END

    def between(self, start: int, end: int) -> list[str]:
        return [word.text for word in self.words[start:end]]

    def content(self) -> set[str]:
        return {word.text for word in self.words if word.has_content}

    def find(self, wanted: Sequence[str]) -> Iterator[Span]:
        size = len(wanted)
        starts = (n for n, word in enumerate(self.words) if word.text == wanted[0])
        return ((n, n + size) for n in starts if self.between(n, n + size) == list(wanted))

    def around(self, span: Span, edges: frozenset[str]) -> Span:
        """Widen a span up to the nearest of `edges` on each side: to its sentence, or to its clause."""
        if edges not in self._places:
            inside = (place for place, word in enumerate(self.words) if word.text in edges)
            self._places[edges] = [-1, *inside, len(self.words)]
        places = self._places[edges]
        return places[bisect_left(places, span[0]) - 1] + 1, places[bisect_left(places, span[1])]

    def sentences(self) -> list["Passage"]:
        """Split it into sentences, each with its closing mark."""
        found, start = [], 0
        for end in range(len(self.words) + 1):
            if self.at(end) in STOPS:
                if end > start:
                    found.append(Passage(self.words[start : end + 1]))
                start = end + 1
        return found

    def phrase(self, span: Span, kind: str) -> Span:
        """Widen a span over the words of its kind next to it: from a surname to the whole name."""
        start, end = span
        while start and self.words[start - 1].kind == kind:
            start -= 1
        while end < len(self.words) and self.words[end].kind == kind:
            end += 1
        return start, end

    def is_question(self, span: Span) -> bool:
        return self.at(self.around(span, STOPS)[1]) == "?"

    def is_denied(self, span: Span) -> bool:
        start, end = self.around(span, BREAKS)
        before = " ".join(self.between(max(start, span[0] - _REACH), span[0]))
        earlier = (
            re.sub(r"not only|no doubt|非 常|不 仅|不 但", "", before).replace("far from", "not").split()
        )
        if not DENIALS.isdisjoint(earlier) or not NEAR_DENIALS.isdisjoint(earlier[-2:]):
            return True
        return bool(_DENIED_AFTERWARDS.match(" ".join(self.between(span[1], min(end, span[1] + _REACH)))))

    def listed_with(self, span: Span, kind: str) -> list[tuple[set[str], Span]]:
        """Find the other members of a list that a span stands in, each with the words that join it on."""
        kinds = {kind, "name"} if kind == "word" else {kind}  # a sentence starts with a capital
        found = []
        for step in (-1, 1):
            member = self.phrase(span, kind)
            while True:
                place = member[1] if step > 0 else member[0] - 1
                joins = set()
                while self.at(place) in JOINS | ARTICLES:
                    joins.add(self.at(place))
                    place += step
                if not (joins & JOINS and self.at(place) != END and self.words[place].kind in kinds):
                    break
                member = self.phrase((place, place + 1), kind)
                if kind == "word" and member[1] - member[0] > 2:
                    break
                found.append((joins, member))
        return found

    def answering_part(self, runs_on: bool) -> "Passage":
        """Keep what follows "The answer is". Of a completer, which writes on for ever, keep the first sentence."""
        if runs_on:
            start = 1 if self.at(0) == END else 0
            end = self.around((start, start), STOPS)[1]
            rest = self.between(end, len(self.words))
            is_list = end <= 3 and rest.count(END) > 1 and len(rest) <= 3 * rest.count(END)
            return self if is_list else Passage(self.words[: end + 1])
        marks = [end for mark in (["answer", "is"], ["answer", ":"]) for _, end in self.find(mark)]
        if not marks:
            return self
        start = max(marks)
        while self.at(start) in (":", END) and start < len(self.words):
            start += 1
        rest = self.between(start, len(self.words))
        if rest.count(END) > 2 and len(rest) < 12:  # a list, with a member on each line
            return Passage(self.words[start:])
        return Passage(self.words[start : self.around((start, start), STOPS)[1] + 1])


def core(answer: str) -> list[Word]:
    """Give an answer's words without an opening article or closing punctuation."""
    found = words(answer)
    while len(found) > 1 and found[-1].text in STOPS:
        found.pop()
    if len(found) > 1 and found[0].text in ARTICLES:
        return found[1:]
    return found
