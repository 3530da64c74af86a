"""Cut two replies down to the part in which they differ, for a line that says what one was and now is."""

import os.path
from typing import Any

from stepscope.suites.grading import structured

WIDTH = 70  # characters
_LEAD = 20  # characters that are kept before the first difference


def differing(before: str, after: str, width: int = WIDTH) -> tuple[str, str]:
    """Give excerpts of at most `width` characters that differ whenever the two texts do.

    Of two JSON objects, only the fields that differ are kept.
    """
    old, new = structured.value_of(before), structured.value_of(after)
    if isinstance(old, dict) and isinstance(new, dict) and not _is_same(old, new):
        before, after = _without_shared(old, new), _without_shared(new, old)
    if max(len(before), len(after)) <= width:
        return before, after
    shared = len(os.path.commonprefix([before, after]))
    start = max(0, shared - min(_LEAD, width // 3))
    space = before.find(" ", start, shared)
    if start and space >= 0:
        start = space + 1
    return _excerpt(before, start, width), _excerpt(after, start, width)


def _is_same(one: Any, other: Any) -> bool:
    return structured.compared(one, other) == "right"


def _without_shared(value: Any, other: Any) -> str:
    """Write a value, with "…" in the place of the fields that `other` has too."""
    if not (isinstance(value, dict) and isinstance(other, dict)):
        return structured.text_of(value)
    own = [key for key in value if key not in other or not _is_same(value[key], other[key])]
    parts = [f"{structured.text_of(key)}: {_without_shared(value[key], other.get(key))}" for key in own]
    if len(own) < len(value):
        parts.append("…")
    return "{" + ", ".join(parts) + "}"


def _excerpt(text: str, start: int, width: int) -> str:
    rest = "…" + text[start:] if start else text
    return rest if len(rest) <= width else rest[: width - 1] + "…"
