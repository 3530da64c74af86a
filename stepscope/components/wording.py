"""Numbers, tokens and errors as a visitor reads them."""

import functools
import logging
import math
import re

from stepscope.catalog.registry.schema import Entry, Globals
from stepscope.service.privacy import without_paths
from stepscope.units import show_count

log = logging.getLogger(__name__)

SURE = (0.5, 0.15, 0.03)  # the bounds between the token lens's levels
_SYMBOLS = {code: 0x2400 + code for code in range(0x20) if chr(code) not in "\t\n"}
_SUPERSCRIPT = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
# Only the owner can set a registry field, a flag or a variable.
_FIELDS = "|".join((*Entry.model_fields, *Globals.model_fields))
_FOR_OWNER = re.compile(
    rf"`({_FIELDS})[`:]|--(option|device)\b|\b(HF|STEPSCOPE)_[A-Z]|The owner (can|must|should)"
)


def whole(value: float) -> str:
    return f"{value:,.0f}"


def count(value: float) -> str:
    return whole(value) if value < 1e6 else show_count(value)


def digits(value: float, figures: int = 2) -> str:
    """Round to significant figures, with no exponent."""
    rounded = float(f"{value:.{figures}g}")
    return f"{rounded:,.12f}".rstrip("0").rstrip(".") if abs(rounded) < 1 else f"{rounded:,.12g}"


def speed(value: float) -> str:
    return f"{value:.1f}" if value < 10 else whole(value)


def percent(share: float) -> str:
    return f"{100 * share:.0f}%"


def some(names: list[str]) -> str:
    return f"{'; '.join(names[:3])} and {len(names) - 3} others" if len(names) > 4 else "; ".join(names)


def chance(logprob: float) -> str:
    share = math.exp(min(0, logprob))
    if share > 0.99:
        return "over 99%"
    if share >= 0.01:
        return f"{digits(100 * share)}%"
    if share > 1e-14:
        return f"1 in {count(float(f'{1 / share:.2g}'))}"
    return "1 in 10" + f"{-logprob / math.log(10):.0f}".translate(_SUPERSCRIPT)


def level(logprob: float) -> int:
    """Count the bounds that this chance is under: 0 is sure, and 3 a long shot."""
    return len([bound for bound in SURE if logprob < math.log(bound)])


def visible(text: str) -> str:
    """Replace control characters, which an untrained model writes, by their symbols."""
    return text.translate(_SYMBOLS)


def spelt(piece: str | bytes) -> str:
    """Spell a token on its own, where a space or a new line would not be seen."""
    if isinstance(piece, bytes):
        piece = re.sub("\ufffd+", "(part\xa0of\xa0a\xa0symbol)", piece.decode(errors="replace"))
    return visible(piece.replace("\n", "↵").replace("\t", "⇥").replace(" ", "·")) or "∅"


@functools.lru_cache(256)  # so that a message which is drawn again is not logged again
def actionable(message: str, instead: str = "") -> str:
    """Leave out the sentences that only the owner can act on. Those go to the log."""
    sentences = re.split(r"(?<=[.!?])\s+", without_paths(message))
    kept = [sentence for sentence in sentences if not _FOR_OWNER.search(sentence)]
    if kept != sentences:
        log.warning("%s", message)
        kept = [*kept, instead] if kept or instead else ["The server’s log has a note on this for its owner."]
    return " ".join(kept).strip()


def failure(message: str) -> str:
    return actionable(
        message, "Try another checkpoint, or tell this page’s owner: the server’s log says more."
    )
