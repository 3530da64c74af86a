"""A summary's figures as plain text, for the terminal and for Markdown."""

from collections.abc import Callable

from stepscope.features.evaluate import summary
from stepscope.features.evaluate.summary import Json
from stepscope.suites.difference import WIDTH

NUMBERS_SHOWN = 12  # of a cell's items


def number(value: float, unit: str, sign: str = "") -> str:
    form = {"%": ".1%", "tokens": ".1f"}.get(unit, ".3f")
    return format(value, sign + form)


def _with_interval(figures: Json, key: str, unit: str, sign: str = "") -> str:
    if figures["low"] is None:
        return number(figures[key], unit, sign)
    value, low, high = (number(figures[name], unit, sign) for name in (key, "low", "high"))
    return f"{value} ({low} to {high})"


def score(metric: Json, found: Json | None) -> str:
    if not found:
        return "-"
    words = _with_interval(found, "value", metric["unit"])
    if found["undecided"]:
        words += f" of {found['items']:,}, and {found['undecided']:,} undecided"
    return words


def brief(metric: Json, found: Json | None) -> str:
    """Write a score without its interval."""
    if not found:
        return "-"
    words = number(found["value"], metric["unit"])
    return f"{words} ({found['undecided']:,} undecided)" if found["undecided"] else words


def change(metric: Json, found: Json) -> str:
    return _with_interval(found, "change", metric["unit"], "+")


def verdict(found: Json) -> str:
    if not found["judged"]:
        return "not judged"
    return f"perhaps {found['leans']}" if found["leans"] else str(found["verdict"])


def is_telling(change: Json) -> bool:
    """Say whether a verdict is worth its room in a crowded table."""
    return change["verdict"] in ("better", "worse") or change["leans"] == "worse"


def short(text: str) -> str:
    return text if len(text) <= WIDTH else text[: WIDTH - 1] + "…"


def label_totals(found: Json) -> str:
    words = f"Macro F1 {found['macro_f1']:.1%}. Outside the set: {found['outside']:,} of {found['items']:,}."
    return f"{words} Undecided: {found['undecided']:,} more." if found["undecided"] else words


def label_figures(label: Json) -> list[str]:
    return ["-" if label[name] is None else f"{label[name]:.1%}" for name in ("precision", "recall", "f1")]


def mistake(cell: Json, quote: Callable[[str], str]) -> str:
    """Name a cell of a confusion matrix, and its items."""
    given = "No label of the set" if cell["given"] is None else quote(cell["given"])
    items = cell["items"]
    numbers = ", ".join(map(str, items[:NUMBERS_SHOWN]))
    if len(items) > NUMBERS_SHOWN:
        numbers += f" and {len(items) - NUMBERS_SHOWN:,} more"
    return f"{given} for {quote(cell['wanted'])}: {'item' if len(items) == 1 else 'items'} {numbers}"


def notes(report: Json) -> list[str]:
    """List the evaluation's notes, and then each of the checkpoints' once, after those that it is about."""
    about: dict[str, list[str]] = {}
    for one in report["checkpoints"]:
        ran_on = [f"Ran on {one['runtime']}, {one['precision']}."] if one["runtime"] else []
        for note in ran_on + one["notes"]:
            about.setdefault(note, []).append(one["model"])
    everyone = len(report["checkpoints"])
    lines = [note if len(who) == everyone else f"{', '.join(who)}: {note}" for note, who in about.items()]
    for comparison in summary.all_comparisons(report):
        if comparison["identical"]:
            lines.append(f"{comparison['baseline']} and {comparison['model']} are the same model.")
    return [*report["notes"], *lines]
