"""Print an evaluation's summary in a terminal, and end a command as its gate says."""

import sys

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from stepscope.features.evaluate import labels, summary, wording
from stepscope.features.evaluate.gate import Gate
from stepscope.features.evaluate.summary import Json
from stepscope.interface.terminal import plain

SHOWN = 5  # of the items that got worse, and of a label set's mistakes
_BAR = 12  # characters
_CELL = 16  # characters that a checkpoint's column takes, roughly
_COLOURS = {"better": "green", "worse": "bold red"}
_MET = {True: ("met", "green"), False: ("not met", "bold red"), None: ("cannot tell", "yellow")}


def _table(*headings: str) -> Table:
    columns = (Column(Text(plain(heading)), overflow="fold") for heading in headings)
    return Table(*columns, box=None, pad_edge=False)


def _heading(words: str) -> Text:
    return Text("\n" + plain(words), "bold")


def _cell(metric: Json, score: Json | None, change: Json | None) -> Text:
    """Write a score, with its verdict if that says anything."""
    cell = Text(wording.brief(metric, score))
    if change and wording.is_telling(change):
        cell.append(f" {wording.verdict(change)}", _COLOURS.get(change["verdict"], "dim"))
    return cell


def _print_metric(console: Console, report: Json, metric: Json) -> None:
    name, unit = metric["name"], metric["unit"]
    block = "#" if console.options.ascii_only else "█"
    scored = [one for one in report["checkpoints"] if name in one["scores"]]
    top = 1 if unit == "%" else max(one["scores"][name]["value"] for one in scored) or 1
    comparisons = {one["model"]: one["changes"].get(name) for one in report["comparisons"]}
    headings = ["checkpoint", "step", "", "score"]
    if comparisons:
        headings += ["change", ""]
    table = _table(*headings)
    for one in scored:
        score, change = one["scores"][name], comparisons.get(one["model"])
        cells = [plain(one["model"]), "" if one["step"] is None else f"{one['step']:,}"]
        cells += [block * round(_BAR * score["value"] / top), wording.score(metric, score)]
        row = [Text(cell) for cell in cells]
        if change:
            verdict = Text(wording.verdict(change), _COLOURS.get(change["verdict"], "dim"))
            row += [Text(wording.change(metric, change)), verdict]
        table.add_row(*row)
    reading = f"{metric['better']} is better" if metric["better"] else f"in {unit}"
    console.print(_heading(f"{name.replace('_', ' ').capitalize()} ({reading})"), table)


def _print_parts(console: Console, report: Json, title: str, metrics: list[Json]) -> None:
    """Print a row for each field or argument, with as many checkpoints side by side as fit."""
    scored = [one for one in report["checkpoints"] if one["scores"]]
    changes = {one["model"]: one["changes"] for one in report["comparisons"]}
    at_once = max(1, console.width // _CELL - 1)
    console.print(_heading(f"{title} (higher is better)"))
    for start in range(0, len(scored), at_once):
        some = scored[start : start + at_once]
        table = _table("", *(one["model"] for one in some))
        for metric in metrics:
            name = metric["name"]
            cells = [
                _cell(metric, one["scores"].get(name), changes.get(one["model"], {}).get(name))
                for one in some
            ]
            table.add_row(Text(plain(name)), *cells)
        console.print(table)


def _print_labels(console: Console, report: Json, last: Json, found: Json) -> None:
    """Print a label set's figures along the run, and the last checkpoint's matrix."""
    along = _table("checkpoint", "macro F1", "outside the set")
    sets, models = ([one[name] for one in report["checkpoints"]] for name in ("labels", "model"))
    for model, own in labels.along(found["score"], sets, models):
        along.add_row(Text(plain(model)), f"{own['macro_f1']:.1%}", f"{own['outside']:,} of {own['items']:,}")
    names = [one["label"] for one in found["labels"]]
    headings = [f"{last['model']}: wanted", "precision", "recall", "F1"]
    rows = [[plain(one["label"]), *wording.label_figures(one)] for one in found["labels"]]
    if len(names) <= labels.LARGEST_MATRIX:
        headings += [f"gave: {names[0]}", *names[1:], "(outside)"]
        for row, cells in zip(rows, labels.grid(found), strict=True):
            row += [str(len(cell["items"])) if cell else "." for cell in cells]
    table = _table(*headings)
    for row in rows:
        table.add_row(*map(Text, row))
    console.print(_heading(f"Labels of {found['title']}"), along, "", table)
    for cell in labels.mistakes(found)[:SHOWN]:
        console.out(f"  {wording.mistake(cell, repr)}")


def _print_categories(console: Console, report: Json) -> None:
    metrics = [metric for metric in report["metrics"] if not metric["group"]]
    changes = {one["model"]: one["categories"] for one in report["comparisons"]}
    table = _table("category", "checkpoint", *(metric["name"].replace("_", " ") for metric in metrics))
    for category in report["suite"]["categories"]:
        for place, one in enumerate(one for one in report["checkpoints"] if one["scores"]):
            scores, own = one["categories"][category], changes.get(one["model"], {}).get(category, {})
            cells = [_cell(metric, scores.get(metric["name"]), own.get(metric["name"])) for metric in metrics]
            table.add_row(Text("" if place else plain(category)), Text(plain(one["model"])), *cells)
    console.print(_heading("By category"), table)


def _print_worse(console: Console, report: Json, comparison: Json) -> None:
    units = {metric["name"]: metric["unit"] for metric in report["metrics"]}
    pair = f"from {comparison['baseline']} to {comparison['model']}"
    console.print(_heading(f"Worse {pair}: {comparison['worse_count']:,} of the items"))
    for row in comparison["worse"][:SHOWN]:
        changes = []
        for one in row["changes"]:
            name, unit = one["metric"], units[one["metric"]]
            changes.append(
                f"{name} {wording.number(one['before'], unit)} to {wording.number(one['after'], unit)}"
            )
        console.out(plain(f"  {row['item']}. {wording.short(row['prompt'])!r}: {', '.join(changes)}"))
        if row["was"] != row["now"]:
            console.out(f"     was {row['was']!r}\n     now {row['now']!r}")


def _print_overall(console: Console, report: Json) -> None:
    overall, table = report["overall"], _table("", "change", "")
    for metric in report["metrics"]:
        change = overall["changes"].get(metric["name"])
        if change:
            verdict = Text(wording.verdict(change), _COLOURS.get(change["verdict"], "dim"))
            table.add_row(Text(plain(metric["name"])), Text(wording.change(metric, change)), verdict)
    console.print(_heading(f"First to last: from {overall['baseline']} to {overall['model']}"), table)


def _print_requirements(console: Console, checked: list[Json]) -> None:
    table = _table("", "", "")
    table.show_header = False
    for one in checked:
        table.add_row(Text(plain(one["requirement"])), Text(*_MET[one["met"]]), Text(plain(one["words"])))
    console.print(_heading(f"Required of {checked[0]['model']}"), table)


def print_summary(report: Json, baseline: str | None) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 160  # a pipeline's log should not fold
    against = f"is from {baseline}" if baseline else "is from the checkpoint before"
    console.out(
        plain(
            f"{report['suite']['name']}: {report['suite']['items']:,} items. "
            f"Intervals are {report['confidence'] * 100:g}%, and a change {against}."
        )
    )
    for metric in report["metrics"]:
        if not metric["group"]:
            _print_metric(console, report, metric)
    for title, metrics in summary.tables_of(report["metrics"]).items():
        _print_parts(console, report, title, metrics)
    last = [one for one in report["checkpoints"] if one["scores"]][-1]
    for found in labels.shown(last["labels"]):
        _print_labels(console, report, last, found)
    if report["suite"]["categories"]:
        _print_categories(console, report)
    if report["overall"]:
        _print_overall(console, report)
    for comparison in report["comparisons"]:
        if comparison["worse"]:
            _print_worse(console, report, comparison)
    console.out(plain("\n".join(["", *wording.notes(report)])))
    if report["requirements"]:
        _print_requirements(console, report["requirements"])


def exit_by(gate: Gate) -> None:
    """End a command with 1 if the gate fails, and with 2 if it could not look."""
    if gate.goes_by_falls and gate.regressions:
        print(plain(f"stepscope: regression: {'; '.join(gate.regressions)}."), file=sys.stderr)
    for sentence in gate.unmet if gate.failures else gate.doubts:
        print(plain(f"stepscope: {sentence}"), file=sys.stderr)
    if gate.failures:
        raise typer.Exit(1)
    gate.refuse_unexamined()
