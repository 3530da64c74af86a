"""An evaluation's summary as Markdown, for a pull request or a model card. All text from outside is escaped."""

from collections.abc import Iterator, Sequence

from stepscope.features.evaluate import labels, summary, wording
from stepscope.features.evaluate.gate import Gate
from stepscope.features.evaluate.summary import Json
from stepscope.interface.markdown import code, table, text

COLUMNS = 8  # checkpoints in one table
SHOWN = 5  # of the items that got worse, and of a large label set's mistakes
_MARKS = {True: "✅ met", False: "❌ **not met**", None: "⚠️ cannot tell"}


def _gate(gate: Gate) -> Iterator[str]:
    if gate.failures:
        yield "**❌ The gate failed.**"
        yield "\n".join(f"- {text(failure)}" for failure in gate.failures)
    elif gate.unexamined:
        yield f"**⚠️ The gate could not tell.** {text(gate.unexamined)}"
    else:
        yield "**✅ The gate passed.**"
        yield from map(text, gate.doubts)


def _requirements(checked: Sequence[Json]) -> str:
    rows = [[code(one["requirement"]), _MARKS[one["met"]], text(one["words"])] for one in checked]
    return table([f"Required of {text(checked[0]['model'])}", "", ""], rows)


def _name(metric: Json) -> str:
    return code(metric["part"]) if metric["part"] else text(metric["label"])


def _verdict(change: Json) -> str:
    return f"**{change['verdict']}**" if change["verdict"] == "worse" else wording.verdict(change)


def _cell(metric: Json, scores: Json, changes: Json) -> str:
    """Write a score, with its verdict if that says anything."""
    words, change = wording.brief(metric, scores.get(metric["name"])), changes.get(metric["name"])
    return f"{words} {_verdict(change)}" if change and wording.is_telling(change) else words


def _ends(report: Json, scored: Sequence[Json]) -> str:
    """Tabulate the first and the last checkpoint, and the change between them."""
    comparison = summary.of_the_ends(report)
    ends = [scored[0], scored[-1]] if comparison else scored[-1:]
    rows = []
    for metric in report["metrics"]:
        row = [_name(metric), *(wording.score(metric, one["scores"].get(metric["name"])) for one in ends)]
        change = comparison["changes"].get(metric["name"]) if comparison else None
        if change:
            row += [wording.change(metric, change), _verdict(change)]
        elif comparison:
            row += ["-", ""]
        rows.append(row)
    headings = ["", *(text(one["model"]) for one in ends)]
    return table([*headings, "Change", ""] if comparison else headings, rows)


def _along(report: Json, scored: Sequence[Json]) -> Iterator[str]:
    changes = {one["model"]: one["changes"] for one in report["comparisons"]}
    for start in range(0, len(scored), COLUMNS):
        some, rows = scored[start : start + COLUMNS], []
        for metric in report["metrics"]:
            cells = [_cell(metric, one["scores"], changes.get(one["model"], {})) for one in some]
            rows.append([_name(metric), *cells])
        yield table(["", *(text(one["model"]) for one in some)], rows)


def _categories(report: Json, last: Json) -> str:
    metrics = [metric for metric in report["metrics"] if metric["decides"] and not metric["part"]]
    comparison = summary.of_the_ends(report)
    rows = []
    for category, scores in last["categories"].items():
        changes = comparison["categories"][category] if comparison else {}
        rows.append([text(category), *(_cell(metric, scores, changes) for metric in metrics)])
    return table([text(last["model"]), *map(_name, metrics)], rows)


def _labels(found: Json) -> Iterator[str]:
    yield f"### Labels of {text(found['title'])}"
    yield wording.label_totals(found)
    headings = ["Wanted", "Precision", "Recall", "F1"]
    rows = [[code(one["label"]), *wording.label_figures(one)] for one in found["labels"]]
    if len(rows) <= labels.LARGEST_MATRIX:
        headings += [*(f"Gave {code(one['label'])}" for one in found["labels"]), "Outside the set"]
        for row, cells in zip(rows, labels.grid(found), strict=True):
            row += [str(len(cell["items"])) if cell else "" for cell in cells]
    yield table(headings, rows)
    mistakes = [f"- {wording.mistake(cell, code)}" for cell in labels.mistakes(found)[:SHOWN]]
    if mistakes:
        yield "\n".join(mistakes)


def _worse(comparison: Json) -> Iterator[str]:
    pair = f"from {text(comparison['baseline'])} to {text(comparison['model'])}"
    yield f"### Worse {pair}: {comparison['worse_count']:,} of the items"
    rows = [
        [str(row["item"]), code(wording.short(row["prompt"])), code(row["was"]), code(row["now"])]
        for row in comparison["worse"][:SHOWN]
    ]
    yield table(["Item", "Prompt", "Was", "Now"], rows)


def _blocks(report: Json, gate: Gate) -> Iterator[str]:
    yield f"## Scores on {text(report['suite']['name'])}"
    if gate.is_set:
        yield from _gate(gate)
    if report["requirements"]:
        yield _requirements(report["requirements"])
    scored = [one for one in report["checkpoints"] if one["scores"]]
    if scored:
        yield _ends(report, scored)
        yield f"{report['suite']['items']:,} items. Intervals are {report['confidence'] * 100:g}%."
        if len(scored) > 2:
            yield "### Every checkpoint"
            has_baseline = len({one["baseline"] for one in report["comparisons"]}) == 1
            yield f"A verdict compares a checkpoint with the {'first' if has_baseline else 'one before it'}."
            yield from _along(report, scored)
        if len(report["suite"]["categories"]) > 1:
            yield "### By category"
            yield _categories(report, scored[-1])
        for found in labels.shown(scored[-1]["labels"]):
            yield from _labels(found)
    for comparison in summary.all_comparisons(report):
        if comparison["worse"] and any(one["verdict"] == "worse" for one in comparison["changes"].values()):
            yield from _worse(comparison)
    failed = [f"{one['model']} could not be measured." for one in report["checkpoints"] if one["error"]]
    notes = [*failed, *wording.notes(report)]
    if notes:
        yield "### Notes"
        yield "\n".join(f"- {text(note)}" for note in notes)


def to_markdown(report: Json, gate: Gate) -> str:
    return "\n\n".join(_blocks(report, gate)) + "\n"
