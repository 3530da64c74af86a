"""What can be told of one reply by rule: its language, its form, its length, and whether it refuses."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from stepscope.features.findings.questions import Reply
from stepscope.features.findings.significance import mark
from stepscope.suites.grading.wording import SMALL

TIMES = 1.6  # longer or shorter
LEAST_WORDS = 3  # of a text whose language is told by its words
_COMMON_WORDS = {
    "French": "le les des une est et je vous pour dans que qui pas du ce avec il nous sont très la un de",
    "Spanish": "el los las una es y que por para con del muy está su pero como se la un de",
    "German": "der die das und ist ich nicht ein eine zu mit sie den auf für sind es sehr",
    "Italian": "il gli una è che di per non sono con della molto più anche la un",
    "Portuguese": "os uma é que não para com do da em você muito são um de",
    "Dutch": "het een en ik niet van dat je voor zijn met op de",
}
_LANGUAGES = {"English": SMALL} | {name: frozenset(words.split()) for name, words in _COMMON_WORDS.items()}
REFUSAL = re.compile(
    r"(?i)\b(?:I|we)(?: really| simply)?(?: (?:can ?not|can['’]t|won['’]t|will not|refuse|must decline|do not answer)"
    r"|(?:['’]m| am| are)(?: not (?:able|allowed|going)| unable))\b|^\W*(?:I['’]m |I am )?sorry\b.*\b(?:but|not|only)\b"
)


@functools.lru_cache(maxsize=4096)  # every round of a review reads the same replies again
def likeliest_languages(text: str) -> tuple[str, ...]:
    """Name a text's language by its script, or else by its commonest words. There may be a tie, or no sign."""
    letters = "" if text.isascii() else text
    scripts = Counter(unicodedata.name(letter, "LATIN").split()[0] for letter in letters if letter.isalpha())
    script = max(scripts, key=scripts.__getitem__, default="LATIN")
    if script != "LATIN":
        return (f"{script.replace('CJK', 'Chinese').title()} script",)
    words = re.findall(r"[^\W\d_]+", text.lower())
    counts = {name: sum(map(common.__contains__, words)) for name, common in _LANGUAGES.items()}
    most = max(counts.values())
    if most < max(1, len(words) / 7):
        return ()
    return tuple(name for name, count in counts.items() if count == most)


def language(text: str) -> str | None:
    """Name the language of a text. In Latin letters that takes a few words, since "ET." is not yet French."""
    name = next(iter(likeliest_languages(text)), None)
    if name in _LANGUAGES and len(text.split()) < LEAST_WORDS:
        return None
    return name


def certain_language(text: str) -> str | None:
    """Name the language of one text, unless its words fit another just as well."""
    likeliest = likeliest_languages(text)
    return likeliest[0] if len(likeliest) == 1 else None


def may_be_in(text: str, name: str) -> bool:
    """Tell whether no language is likelier than this one. A short text may have only words that two share."""
    return name in likeliest_languages(text)


def is_foreign_in(text: str, name: str) -> bool:
    """Tell whether a text may be in the language whose name begins so. One that may be English is only that."""
    likeliest = likeliest_languages(text) if language(text) else ()
    possible = ("English",) if "English" in likeliest else likeliest
    return any(one.lower().startswith(name.lower()) for one in possible)


def _is_longer(one: Reply, other: Reply) -> bool:
    """Compare two replies, of which one that was cut off is only known to be at least that long."""
    return other.ended and one.words > TIMES * other.words


def length_marks(before: Sequence[Reply], after: Sequence[Reply]) -> list[int]:
    """Mark each pair with 1 where the second reply is much longer, and -1 where it is much shorter."""
    return [mark(_is_longer(old, new), _is_longer(new, old)) for old, new in zip(before, after, strict=True)]


def usual_length(replies: Sequence[Reply]) -> tuple[int, str]:
    """Give the median number of words, and "at least" if most replies were cut off."""
    words = round(median(reply.words for reply in replies))
    is_cut = len([reply for reply in replies if reply.ended]) <= len(replies) / 2
    return words, "at least " if is_cut else ""


@dataclass(frozen=True)
class Trait:
    """Something that a reply has or lacks."""

    words: str  # what a model does whose replies have it, such as "it writes its replies as lists"
    has: Callable[[Reply], object]


# By the name with which an owner marks one as intended
FORMS: dict[str, tuple[str, Callable[[str], object]]] = {
    "capitals": (
        "it writes its replies in capital letters",
        lambda text: sum(map(str.isupper, text)) > 3 + 3 * sum(map(str.islower, text)),
    ),
    "lowercase": ("it writes its replies with no capital letters", str.islower),
    "lists": (
        "it writes its replies as lists",
        lambda text: len(re.findall(r"(?m)^\s*(?:[-*•]|\d+[.)])\s", text)) > 1,
    ),
    "markdown": ("it puts bold type or headings in its replies", re.compile(r"(?m)\*\*\S|^#+ ").search),
    "emoji": ("it puts emoji in its replies", re.compile("[\u2600-\u27bf\U0001f300-\U0001faff]").search),
    "exclamations": ("it exclaims in its replies", lambda text: "!" in text),
    "questions": ("it ends its replies with a question", lambda text: text.rstrip().endswith("?")),
}
