"""Judge a reply's text: whether it is the expected answer, and how much it repeats itself. No tokens here."""

import re
import unicodedata

STRETCH = 12  # characters: longer than most words, so that ordinary prose scores 0
_CLOSING = ".!?。 "
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")


def _normal(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def _bare(text: str) -> str:
    return _normal(text).rstrip(_CLOSING) or _normal(text)


def is_unspaced(character: str) -> bool:
    """Whether it is of a script that puts no spaces between words."""
    return unicodedata.name(character, "").startswith(_UNSPACED)


def length_in_words(text: str) -> float:
    """Two characters count as a word where there are no spaces."""
    return len(text.split()) + sum(map(is_unspaced, text)) / 2


def matches(reply: str, expected: str, *, runs_on: bool) -> bool:
    """Case, spacing and closing punctuation aside. A reply that `runs_on` need only begin with the answer."""
    wanted, said = _bare(expected), _normal(reply)
    if _bare(reply) == wanted:
        return True
    if not (runs_on and said.startswith(wanted)):
        return False
    if not wanted[-1].isalnum() or is_unspaced(wanted[-1]):
        return True
    # "No" is not the start of "Nobody", nor "4" of "4.5".
    return not re.match(r"\w|['-]\w|[.,:/]\d", said[len(wanted) :])


def is_on_the_way(reply: str, expected: str) -> bool:
    """Whether a reply that was cut short could still become the answer."""
    return _bare(expected).startswith(_normal(reply).rstrip("\ufffd"))


def repetition(text: str) -> float:
    """The share of the characters that lie in a stretch which the text has already had."""
    seen: set[str] = set()
    repeated = covered_to = 0
    for start in range(len(text) - STRETCH + 1):
        stretch = text[start : start + STRETCH]
        if stretch in seen:
            repeated += start + STRETCH - max(start, covered_to)
            covered_to = start + STRETCH
        seen.add(stretch)
    return repeated / len(text) if text else 0.0
