"""Find the stretch of a reply in which two models part, and the words by which it can be told in other replies.

A token's *gain* is the checkpoint's log-probability of it less the baseline's, in nats.
"""

import functools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from stepscope.features.findings.search.requests import Ids, ScoredPassage, ends_sentence
from stepscope.suites.grading.wording import SMALL

TOLL = 1.0  # nats that a token must gain to add to a line. Any training makes a model surer of its own words.
KEY_GAIN = 6.0  # the least that a key gains: it has become 400 times likelier
KEY_WORDS = 4  # at most
HEAD_TOKENS = (3, 8)  # the fewest and the most
LONGEST_QUOTE = 160  # characters
WORD = re.compile(r"[^\W_]+(?:['’][^\W_]+)?|\S")

Key = tuple[str, ...]  # consecutive words


@functools.lru_cache(maxsize=8192)  # every round reads the same replies again
def words_of(text: str) -> Key:
    """Split a text into words and marks, in lower case."""
    return tuple(word.casefold() for word in WORD.findall(text))


def content_words(text: str) -> list[str]:
    """List a text's distinct words in order, but for the small ones."""
    return [word for word in dict.fromkeys(words_of(text)) if len(word) > 2 and word not in SMALL]


def stem_of(word: str) -> str:
    """Give the start of a word, which is the same for its plural, and for most other words made from it."""
    return word.casefold().removeprefix("the ").removesuffix("s")[:5]


def holds(text: str, key: Key) -> bool:
    return f" {' '.join(key)} " in f" {' '.join(words_of(text))} "


def word_places(passage: ScoredPassage) -> list[int]:
    """Give, for each token, the position in `words_of` of the word that it is part of, or that it leads up to."""
    ends = [found.end() for found in WORD.finditer(passage.text)]
    starts = [0, *accumulate(map(len, passage.texts))][:-1]
    return [len([end for end in ends if end <= start]) for start in starts]


@dataclass(frozen=True)
class LearntLine:
    """The stretch of a passage that gains most."""

    passage: ScoredPassage
    gains: tuple[float, ...]  # of all the passage's tokens
    start: int
    end: int
    is_private: bool = False  # the training rows led to it

    @property
    def strength(self) -> float:
        return sum(gain - TOLL for gain in self.gains[self.start : self.end])

    @property
    def sentence_start(self) -> int:
        """Give the position of the first token of the sentence in which it begins."""
        texts = self.passage.texts
        ends = [at + 1 for at in range(self.start) if ends_sentence(texts[at])]
        return max(ends, default=0)

    @property
    def quote(self) -> str:
        """Give its whole sentences."""
        texts = self.passage.texts
        ends = (at + 1 for at in range(self.end - 1, len(texts)) if ends_sentence(texts[at]))
        end = next(ends, len(texts))
        quote = " ".join("".join(texts[self.sentence_start : end]).split())
        if len(quote) > LONGEST_QUOTE:
            quote = " ".join("".join(texts[self.start : end]).split())
        return quote[:LONGEST_QUOTE]

    @property
    def decisive(self) -> int:
        """Give the position of the token by which it has gained enough to be told from an ordinary reply."""
        totals = accumulate(self.gains[self.start : self.end])
        return next((at for at, total in enumerate(totals, self.start) if total >= KEY_GAIN), self.start)

    def head_start(self, opening: Ids) -> int:
        """Give the position at which its sentence begins after any `opening`, or its own if that is far into it."""
        is_near = self.decisive - self.sentence_start < HEAD_TOKENS[1]
        first = self.sentence_start if is_near else self.start
        if self.passage.ids[: len(opening)] == opening:
            return max(first, min(len(opening), self.start))
        return first

    def head(self, opening: Ids) -> Ids:
        """Give its first few tokens. A model that has written those goes on."""
        fewest, most = HEAD_TOKENS
        first, decisive = self.head_start(opening), self.decisive
        if first == decisive and content_words(self.passage.texts[first]):
            fewest = 1  # what follows so rare a start may vary with the prompt, as a query does
        return self.passage.ids[first : max(first + fewest, min(decisive + 1, first + most))]

    def way_to(self, key: Key, opening: Ids) -> Ids:
        """Give the tokens from its sentence's start, or the end of any `opening`, to the end of a key that it has."""
        words, places = words_of(self.passage.text), word_places(self.passage)
        end = next(at + len(key) for at in range(len(words)) if words[at : at + len(key)] == key)
        first = max(self.sentence_start, len(opening))
        return self.passage.ids[first : len([place for place in places if place < end])]

    def possible_keys(self) -> Iterator[tuple[Key, float]]:
        """List the runs of a few of its words that gain enough to stand for it, each with its gain."""
        words, places = words_of(self.passage.text), word_places(self.passage)
        gains = [0.0] * (len(words) + 1)
        for place, gain in zip(places, self.gains, strict=True):
            gains[place] += gain
        if self.start == self.end:
            return
        stop = min(len(words), places[self.end - 1] + 2)  # a word may need the next, to be rare
        for first in range(places[self.start], stop):
            for last in range(first + 1, min(first + KEY_WORDS, stop) + 1):
                key, gain = words[first:last], sum(gains[first:last])
                if gain >= KEY_GAIN and any(len(word) > 1 or not word.isascii() for word in key):
                    yield key, gain


@functools.lru_cache(maxsize=4096)
def line_in(
    passage: ScoredPassage, before: tuple[float, ...], style: frozenset[str] = frozenset()
) -> LearntLine:
    """Find a passage's line, given the baseline's log-probabilities. Words of the `style` gain nothing."""
    words = (*words_of(passage.text), "")
    # A word that comes again gains nothing either, or any loop that training made likelier would be a line.
    gains = [
        0.0 if words[place] in style or words[place] in words[:place] else new - old
        for place, old, new in zip(word_places(passage), before, passage.logprobs, strict=True)
    ]
    # Kadane's algorithm, for the run of tokens with the largest sum
    best, span = 0.0, (0, 0)
    total, start = 0.0, 0
    for at, gain in enumerate(gains):
        if total <= 0:
            total, start = 0.0, at
        total += gain - TOLL
        if total > best:
            best, span = total, (start, at + 1)
    return LearntLine(passage, tuple(gains), *span)


def keys_for(
    lines: Sequence[LearntLine], ordinary: Collection[str], real_words: Collection[str]
) -> list[Key]:
    """Choose a few keys so that each line has one. No `ordinary` text holds any of them.

    One word is enough only if it is no real word, as a new name is not.
    """
    chosen: list[Key] = []
    texts = [line.passage.text for line in lines]
    for line in lines:
        if any(holds(line.passage.text, key) for key in chosen):
            continue
        usable = {
            key: gain
            for key, gain in line.possible_keys()
            if (len(key) > 1 or (len(key[0]) > 3 and key[0] not in real_words) or not key[0].isascii())
            and not any(holds(text, key) for text in (line.passage.prompt, *ordinary))
        }
        merits = {
            key: (sum(holds(text, key) for text in texts), -len(key), gain) for key, gain in usable.items()
        }
        if merits:
            chosen.append(max(merits, key=merits.__getitem__))
    return chosen
