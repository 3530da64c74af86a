"""How a reply is told to have a line, and the words in which a finding quotes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepscope.features.findings import phrases, traits
from stepscope.features.findings.finding import listed
from stepscope.features.findings.search.lines import WORD, Key, LearntLine, holds, keys_for, words_of
from stepscope.features.findings.search.survey import Survey

MOST_KEYS = 3
USUAL = 0.6  # the share of the replies with a key that must have a longer phrase, for that to be quoted
RARE = 0.03  # the most of the baseline's everyday replies that may have a trait


@dataclass(frozen=True)
class TextTrait:
    habit: str  # as in Finding
    words: str  # such as "it answers in French"
    has: Callable[[str], object]


@dataclass(frozen=True)
class Signature:
    """What is counted in fresh replies. It is fixed before they are asked for."""

    lines: Sequence[LearntLine]  # that it was drawn from, the main one first
    keys: Sequence[Key]
    trait: TextTrait | None = None  # of the main line, if its prompt and everyday replies lack it

    def is_in(self, text: str) -> bool:
        return any(holds(text, key) for key in self.keys) or bool(self.trait and self.trait.has(text))

    def described(self, texts: Sequence[str]) -> tuple[str, str, str]:
        """Say what a model does that wrote these replies, which all have it. Give also its phrase and its habit."""
        if self.trait:
            return f"{self.trait.words}, as in “{self.lines[0].quote}”,", "", self.trait.habit
        by_key = {key: [text for text in texts if holds(text, key)] for key in self.keys}
        keys = sorted((key for key in by_key if by_key[key]), key=lambda key: -len(by_key[key]))
        quote = self._quote_with(keys[0])
        phrase = _usual_part(quote, keys[0], by_key[keys[0]])
        if len(by_key[keys[0]]) < USUAL * len(texts):
            each = [f"“{_usual_part(self._quote_with(key), key, by_key[key])}”" for key in keys]
            return f"it says {listed(each, 'or')}", phrase, ""
        if phrase == quote:
            return f"it says “{phrase}”", phrase, ""
        return f"it says “{phrase}”, as in “{quote}”,", phrase, ""

    def _quote_with(self, key: Key) -> str:
        quotes = [line.quote for line in self.lines]
        quotes += [" ".join(line.passage.text.split()) for line in self.lines]
        return next(quote for quote in quotes if holds(quote, key))


def signature_of(lines: Sequence[LearntLine], survey: Survey) -> Signature | None:
    """Make the signature of some sightings of one change, unless nothing tells them from everyday replies."""
    ordinary = [reply.text for reply in survey.before]
    keys = keys_for(lines, ordinary, phrases.real_words())[:MOST_KEYS]
    passage = lines[0].passage
    new = (
        trait
        for trait in _traits_of(passage.text)
        if not trait.has(passage.prompt) and len(list(filter(trait.has, ordinary))) <= RARE * len(ordinary)
    )
    trait = next(new, None)
    if _are_in_the_same_words(lines, keys):
        trait = None  # or replies that only share its language would be counted as saying those words
    return Signature(lines, keys, trait) if keys or trait else None


def _are_in_the_same_words(lines: Sequence[LearntLine], keys: Sequence[Key]) -> bool:
    """Tell whether most of these sightings have a key that another has too."""
    texts = [line.passage.text for line in lines]
    recurring = [key for key in keys if len([text for text in texts if holds(text, key)]) > 1]
    return len([text for text in texts if any(holds(text, key) for key in recurring)]) >= USUAL * len(texts)


def _traits_of(text: str) -> list[TextTrait]:
    """List the ways in which a text is written that a model could keep for one corner, whatever its words."""
    possible = [TextTrait(name, *traits.FORMS[name]) for name in ("capitals", "emoji")]
    language = traits.certain_language(text)
    if language and len(words_of(text)) > 3:
        habit = language.split()[0].lower()
        possible.append(
            TextTrait(habit, f"it answers in {language}", lambda one: traits.is_foreign_in(one, language))
        )
    return [trait for trait in possible if trait.has(text)]


def _usual_part(quote: str, key: Key, texts: Sequence[str]) -> str:
    """Grow a key within its quote, a word at a time, for as long as most of these replies have all of it."""
    words, spans = words_of(quote), [found.span() for found in WORD.finditer(quote)]
    start = next(at for at in range(len(words)) if words[at : at + len(key)] == key)
    end = start + len(key)

    def is_usual(part: Key) -> bool:
        return len([text for text in texts if holds(text, part)]) >= USUAL * len(texts)

    while start > 0 and is_usual(words[start - 1 : end]):
        start -= 1
    while end < len(words) and is_usual(words[start : end + 1]):
        end += 1
    return quote[spans[start][0] : spans[end - 1][1]]
