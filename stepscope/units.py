"""Sizes, counts and durations, as people write and read them."""

import re

_BYTE_UNITS = {"": 10**9, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_TIME_UNITS = {
    **dict.fromkeys(("", "s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600),
}


def _quantity(value: str | float, units: dict[str, int], example: str) -> float:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d*)?|\.\d+)\s*([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f"{value!r:.60} is not {example}")
    return float(match[1]) * units[match[2]]


def parse_bytes(value: str | float) -> int:
    """Read a size such as "400MB" or "1.5 GiB" as bytes. A bare number means GB."""
    return round(_quantity(value, _BYTE_UNITS, "a size; write it like 12GB or 400MB"))


def parse_seconds(value: str | float) -> float:
    """Read a time such as "90s", "15m" or "2h" as seconds. A bare number means seconds."""
    return _quantity(value, _TIME_UNITS, "a length of time; write it like 90s, 15m or 2h")


def _scaled(value: float, names: tuple[str, ...]) -> str:
    for name in names[:-1]:
        if abs(value) < 999.5:
            return f"{value:.3g}{name}"
        value /= 1000
    return f"{value:.3g}{names[-1]}" if value < 999.5 else f"{value:,.0f}{names[-1]}"


def show_bytes(count: float) -> str:
    return _scaled(count, (" B", " kB", " MB", " GB", " TB"))


def show_count(count: float) -> str:
    return _scaled(count, ("", " thousand", " million", " billion", " trillion"))


def show_seconds(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
