"""A reply's text: whether it is exactly the answer, how much it repeats, and its words as a reader takes them."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Literal

STRETCH = 12  # characters: longer than most words, so that ordinary prose scores 0
_CLOSING = ".!?。 "
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
END = "\n"  # stands for whatever ends a sentence, except a question mark
_SMALL_WORDS = """
a an the it its this that these those there here he she they we you i my your his her their our
is are was were be been am do does did has have had will would can could may might should must
of in on at to for from by with as about into than and or but so if not no yes which who what when where why
how sure well ok okay certainly actually however hmm oh hello hi answer question also too now then
"""
SMALL = frozenset(_SMALL_WORDS.split())
_UNITS = """
zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen
"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: n for n, word in enumerate(_UNITS.split())} | {
    word: 20 + 10 * n for n, word in enumerate(_TENS.split())
}
_VALUES |= {character: n for n, character in enumerate("二三四五六七八九", start=2)}
_SCALES = {"hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9}
_FILLERS = {"maybe", "perhaps", "possibly", "probably", "either", "definitely", "indeed", "currently"}
_TOKEN = re.compile(r"(?:(?<![\w)])-)?\d+(?:[.:/]\d+)*(?!\w)|[A-Za-z](?:\+\+?|#)(?![\w(])|\w+|[^\w \t-]")
_REWRITES = (
    (r"(?s)^.*</think>|<think>.*", ""),
    (r"[\u0300-\u036f]|(?<!\w)[*_`$]+(?=\S)|(?<=\S)[*_`$]+(?!\w)|[\"“”„«»]|\\[()\[\]]", ""),
    (r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}|####(?! ?[^\W\d]|#)|<answer>", r"\nanswer: \1"),
    (r"(?<=\d),(?=\d{3}(?!\d))|(?<=\d)\.0+(?![\d.]\d|\d)", ""),
    (r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"(?i)\bcan't\b", "can not"),
    (r"(?i)\bwon't\b", "will not"),
    (r"(?i)n't\b", " not"),
    (r"(?i)\b(it|that|he|she|there)'s\b", r"\1 is"),
    (r"'s\b|(?<!\w)'|'(?!\w)", ""),
    (r"\b(Mr|Mrs|Ms|Dr|St|Mt|Jr)\.|(?<=\b[A-Z]\.)([A-Z])\.|\b([A-Z])\.(?=[A-Z]\.)", r"\1\2\3 "),
    (r"(?<=[a-z] [A-Z])\.(?= [A-Z][a-z])", ""),  # a middle initial
    (r"</answer>", "\n"),
    (r"还是|或者|或|または", " or "),
    (r"不是", " not "),
    (r"、", ","),
    (r" [-–—] |[–—]", " ; "),
)
_BULLET = re.compile(
    r"(?m)^[ \t]*[-*•+][ \t]+|(?:^|(?<=\s))\(?(?:[A-Ha-h]|\d\d?)\)[ \t]*|^[ \t]*(?:[A-H]|\d\d?)\.[ \t]+"
)


def _normal(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def bare(text: str) -> str:
    """Drop a text's case, spacing and closing punctuation."""
    return _normal(text).rstrip(_CLOSING) or _normal(text)


def is_unspaced(character: str) -> bool:
    """Say whether it is of a script that puts no spaces between words."""
    return unicodedata.name(character, "").startswith(_UNSPACED)


def length_in_words(text: str) -> float:
    """Count a text's words. Two characters count as a word where there are no spaces."""
    unspaced = 0 if text.isascii() else sum(map(is_unspaced, text))
    return len(text.split()) + unspaced / 2


def matches(reply: str, expected: str, *, runs_on: bool) -> bool:
    """Say whether a reply is the bare answer. A reply that `runs_on` need only begin with it."""
    wanted, said = bare(expected), _normal(reply)
    if bare(reply) == wanted:
        return True
    if not (runs_on and said.startswith(wanted)):
        return False
    if not wanted[-1].isalnum() or is_unspaced(wanted[-1]):
        return True
    # "No" is not the start of "Nobody", nor "4" of "4.5".
    return not re.match(r"\w|['-]\w|[.,:/]\d", said[len(wanted) :])


def is_on_the_way(reply: str, expected: str) -> bool:
    """Say whether a reply that was cut short could still become the answer."""
    return bare(expected).startswith(_normal(reply).rstrip("\ufffd"))


def repetition(text: str) -> float:
    """Give the share of the characters that lie in a stretch which the text has already had."""
    seen: set[str] = set()
    repeated = covered_to = 0
    for start in range(len(text) - STRETCH + 1):
        stretch = text[start : start + STRETCH]
        if stretch in seen:
            repeated += start + STRETCH - max(start, covered_to)
            covered_to = start + STRETCH
        seen.add(stretch)
    return repeated / len(text) if text else 0.0


@dataclass(frozen=True)
class Word:
    text: str  # in lower case
    kind: Literal["name", "number", "word", "small", "mark"]
    is_capital: bool = False

    @property
    def has_content(self) -> bool:
        return self.kind not in ("small", "mark")


def words(text: str) -> list[Word]:
    text = unicodedata.normalize("NFKD", text).replace("’", "'").replace("−", "-")
    text = re.sub(*_REWRITES[0], text)
    if len(_BULLET.findall(text)) > 1:
        text = re.sub(r"\s*\0", " | ", _BULLET.sub("\0", text))
    for pattern, replacement in _REWRITES[1:]:
        text = re.sub(pattern, replacement, text)
    text = re.sub(r"[.!。]+(?=\s|$)|。", END, text)
    if not text.isascii():
        text = "".join(f" {character} " if is_unspaced(character) else character for character in text)
    found = [_word(token) for token in _TOKEN.findall(text) if token.lower() not in _FILLERS]
    pairs = pairwise([_word(END), *found])
    return _with_digits([word for before, word in pairs if word.text != END or before.text != END])


@lru_cache(maxsize=4096)
def _word(token: str) -> Word:
    text, is_capital = token.casefold(), token[0].isupper()
    if re.fullmatch(r"-?[\d.:/]*\d", text):
        return Word(text, "number")
    if not re.match(r"\w", text):
        return Word(text, "mark")
    if text in SMALL:
        return Word(text, "small", is_capital)
    return Word(text, "name" if is_capital else "word", is_capital)


def _with_digits(found: list[Word]) -> list[Word]:
    """Turn "forty-two" into 42, and "3 million" into 3000000. The "one" of "one of them" stays."""
    result: list[Word] = []
    total = None  # of the number that is being spelt out
    for word, after in zip(found, [*found[1:], None], strict=False):
        value, scale = _VALUES.get(word.text), _SCALES.get(word.text)
        if total is not None and scale:
            total += total % 1000 * (scale - 1)
        elif total and value and total % (10 if value < 10 else 100) == 0:
            total += value
        elif total and total % 100 == 0 and word.text == "and" and after and after.text in _VALUES:
            continue
        elif word.kind == "number" and after and after.text in _SCALES and word.text.isdecimal():
            total = int(word.text[:30])
            result.append(word)
        else:
            total = None if value == 1 and after and after.text == "of" else value
            result.append(word)
        if total is not None:
            result[-1] = Word(str(total), "number")
    return result
