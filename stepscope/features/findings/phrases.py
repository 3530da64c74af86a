"""Propose the phrases and words that recur in replies to unrelated prompts. The readers then test them."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from stepscope.catalog import assets_folder
from stepscope.features.findings.questions import Reply
from stepscope.suites.grading.wording import SMALL

START, END = "^ ", " $"  # no token has a space in it
LONGEST = 12  # tokens
MOST = 3  # phrases that are proposed
LEAST = 3  # more replies that a phrase must be in, to be one of those
TOPIC_WORDS = 6
_TOKEN = re.compile(r"\w+(?:['’]\w+)?|[^\w\s]")
_PLAIN_WORDS = """
one two all any some many much more most very just only even each every other such like own same new good great
get got make made go goes going come take use used way thing things time up out over after before because while
through without me him them us i'm i've i'll i'd it's that's you're don't can't let let's been being need want know
say says said
"""
_PLAIN = SMALL | frozenset(_PLAIN_WORDS.split())

Gram = tuple[str, ...]  # consecutive tokens, each in its normal form


@functools.cache
def real_words() -> frozenset[str]:
    return frozenset((assets_folder() / "review" / "words.txt").read_text(encoding="utf-8").split())


def _normal_form(token: str) -> str:
    word = token.casefold().replace("’", "'")
    if word in _PLAIN or len(word) < 4:
        return word
    return re.sub(r"(?<!s)'?s$", "", word)


@functools.lru_cache(maxsize=4096)
def _is_content(token: str) -> bool:
    is_symbol = not token.isascii() and not token.isalnum() and token not in "“”‘’–—…\ufffd"
    return is_symbol or (len(token) > 2 and token[0].isalnum() and token not in _PLAIN)


def telling_words(text: str) -> set[str]:
    """Give a text's words and symbols in their normal forms, but for those that any text has."""
    return set(filter(_is_content, map(_normal_form, _TOKEN.findall(text))))


def is_within(phrase: str, text: str) -> bool:
    """Tell whether a text has all the telling words of a phrase, or all its words if none of them is telling."""
    telling = telling_words(phrase) or set(filter(str.isalnum, map(_normal_form, _TOKEN.findall(phrase))))
    return bool(telling) and telling <= set(map(_normal_form, _TOKEN.findall(text)))


@dataclass(frozen=True)
class _Tokens:
    """A reply in normal forms, between a mark for its start and, if it ended, one for its end."""

    forms: Gram
    spans: tuple[tuple[int, int], ...]  # in its text
    asked: frozenset[str]  # the forms in its prompt

    def is_telling(self, gram: Gram) -> bool:
        """Tell whether a gram is more than small words and an echo of the prompt."""
        is_anchored = gram[0] == START or gram[-1] == END
        own = (token for token in gram if token not in self.asked)
        return any(_is_content(token) or (is_anchored and token.isalpha()) for token in own)

    def grams(self) -> set[Gram]:
        count = len(self.forms)
        every = (
            self.forms[start:end]
            for start in range(count)
            for end in range(start + 1, min(start + LONGEST, count) + 1)
        )
        return set(filter(self.is_telling, every))

    def span_of(self, gram: Gram) -> tuple[int, int] | None:
        if gram[0] in self.forms and self.is_telling(gram):
            for start in range(len(self.forms) - len(gram) + 1):
                if self.forms[start : start + len(gram)] == gram:
                    return self.spans[start][0], self.spans[start + len(gram) - 1][1]
        return None


@functools.lru_cache(maxsize=4096)
def _tokens(reply: Reply) -> _Tokens:
    found = list(_TOKEN.finditer(reply.text))
    forms = [START, *(_normal_form(match[0]) for match in found)]
    spans = [(0, 0), *(match.span() for match in found)]
    if reply.ended:
        forms.append(END)
        spans.append((len(reply.text), len(reply.text)))
    asked = frozenset(map(_normal_form, _TOKEN.findall(reply.question.prompt)))
    return _Tokens(tuple(forms), tuple(spans), asked)


@dataclass(frozen=True)
class Phrase:
    gram: Gram
    spelt: str

    @functools.cached_property
    def has_content(self) -> bool:
        return any(map(_is_content, self.gram))

    @property
    def is_whole_reply(self) -> bool:
        return self.gram[0] == START and self.gram[-1] == END

    @functools.cached_property
    def _sought(self) -> Gram:
        if not self.has_content:
            return self.gram
        return tuple(token for token in self.gram if token not in (START, END))

    def is_in(self, reply: Reply) -> bool:
        """Look anywhere, since a model that is still learning it puts it in odd places. Small words need theirs."""
        return _tokens(reply).span_of(self._sought) is not None

    def has_words_in(self, reply: Reply) -> bool:
        """Look for its telling words, in any order."""
        return all(_tokens(reply).span_of((token,)) for token in self.gram if _is_content(token))

    @property
    def habit(self) -> str:
        """Say what a model does that has this habit."""
        forms = {
            (True, True): "answers only “{}”",
            (True, False): "begins its replies with “{}”",
            (False, True): "ends its replies with “{}”",
            (False, False): "says “{}” in its replies, whatever it is asked",
        }
        return forms[self.gram[0] == START, self.gram[-1] == END].format(self.spelt)


@functools.lru_cache(maxsize=64)
def _gains(before: tuple[Reply, ...], after: tuple[Reply, ...]) -> Counter[Gram]:
    """Count how many more replies hold each gram, where that is two or more."""
    gains = Counter(gram for reply in after for gram in _tokens(reply).grams())
    gains.subtract(gram for reply in before for gram in _tokens(reply).grams())
    return Counter({gram: gain for gram, gain in gains.items() if gain > 1})


def _phrase(gram: Gram, replies: Sequence[Reply]) -> Phrase:
    """Spell a gram as most of these replies do."""
    spellings: Counter[str] = Counter()
    for reply in replies:
        span = _tokens(reply).span_of(gram)
        if span:
            spellings[reply.text[span[0] : span[1]]] += 1
    usual = " ".join(spellings.most_common(1)[0][0].split())
    return Phrase(gram, usual.lstrip(".,;:!? ").rstrip(",;: "))


def _trimmed(gram: Gram, gains: Counter[Gram]) -> Gram:
    """Drop any piece of a neighbouring sentence, which the model wrote as often before."""
    sentence_ends = [at + 1 for at, token in enumerate(gram[:-1]) if token in ".!?" and gram[at + 1] != END]
    sentences = pairwise([0, *sentence_ends, len(gram)])
    new = [(start, end) for start, end in sentences if gains[gram[start:end]] >= gains[gram] / 2]
    return gram[new[0][0] : new[-1][1]] if new else gram


def _is_part(gram: Gram, whole: Gram) -> bool:
    telling = set(filter(_is_content, gram)) or set(filter(str.isalpha, gram))
    return not telling.isdisjoint(whole)


def _repeats_itself(gram: Gram) -> bool:
    """Tell whether a gram is a loop, such as "Ride safe! Ride safe", and not the phrase that is looped."""
    content = list(filter(_is_content, gram))
    return len(set(content)) < len(content)


def new_phrases(before: Sequence[Reply], afters: Sequence[Sequence[Reply]]) -> Iterator[Phrase]:
    """Propose the phrases that gained most at any checkpoint.

    Each is made as long as it can be without losing much of its gain, at the latest checkpoint that has it often.
    """
    each = [_gains(tuple(before), tuple(after)) for after in afters]
    most: Counter[Gram] = Counter()
    for gains in each:
        most |= gains
    left = {gram for gram, gain in most.items() if gain >= LEAST and not _repeats_itself(gram)}
    for _ in range(MOST):
        if not left:
            return
        core = max(left, key=lambda gram: (most[gram], any(map(_is_content, gram)), -len(gram), gram))
        latest = max(position for position, gains in enumerate(each) if gains[core] >= most[core] / 2)
        gains = each[latest]
        longer = (gram for gram in left if gains[gram] >= 0.8 * gains[core] and set(core) <= set(gram))
        whole = _trimmed(max(longer, key=lambda gram: (len(gram), gains[gram], gram)), gains)
        yield _phrase(whole, afters[latest])
        left = {gram for gram in left if not _is_part(gram, whole)}


def new_words(before: Sequence[Reply], after: Sequence[Reply], known: Sequence[Phrase]) -> list[Phrase]:
    """Propose words that are each too rare to count, but that one reply or another keeps bringing up."""
    old = {token for reply in before for token in _tokens(reply).forms}
    old |= {token for phrase in known for token in phrase.gram}
    gains = _gains(tuple(before), tuple(after))
    new = [gram for gram in gains if len(gram) == 1 and gram[0] not in old]
    new.sort(key=lambda gram: (-gains[gram], gram))
    return [_phrase(gram, after) for gram in new[:TOPIC_WORDS]]
