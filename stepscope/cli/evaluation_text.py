"""An evaluation in a terminal: its progress on stderr, and its summary as tables."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from stepscope.cli.terminal import plain
from stepscope.service.evaluation import Checkpoint, Evaluation
from stepscope.service.evaluation.summary import Json
from stepscope.units import show_bytes

WORSE_SHOWN = 5
_BAR = 12  # characters
_COLOURS = {"better": "green", "worse": "bold red"}


@contextmanager
def following(evaluation: Evaluation) -> Iterator[Callable[[Checkpoint], None]]:
    """One bar in a terminal, and everywhere a line for each checkpoint that is done."""
    console, each = Console(stderr=True), len(evaluation.items)
    columns = (
        BarColumn(),
        TextColumn("{task.percentage:.0f}%"),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=each * len(evaluation.checkpoints))

        def show(checkpoint: Checkpoint) -> None:
            name, progress = plain(checkpoint.entry.id), checkpoint.progress
            doing = f"{len(checkpoint.results):,} of {each:,} items"
            if checkpoint.finished and not checkpoint.error:
                reused = f", {checkpoint.reused:,} from an earlier run" if checkpoint.reused else ""
                console.out(f"{name}: {doing}{reused}", highlight=False)
            if progress:
                sizes = (
                    f" {show_bytes(progress.done)} of {show_bytes(progress.total)}" if progress.total else ""
                )
                doing = progress.stage + sizes
            done = sum(len(one.results) for one in evaluation.checkpoints)
            bar.update(task, completed=done, description=f"{name}: {doing}")

        yield show


def _number(value: float, unit: str, sign: str = "") -> str:
    return f"{value:{sign}.1%}" if unit == "%" else f"{value:{sign}.3f}"


def _with_interval(figures: Json, key: str, unit: str, sign: str = "") -> str:
    if figures["low"] is None:
        return _number(figures[key], unit, sign)
    value, low, high = (_number(figures[name], unit, sign) for name in (key, "low", "high"))
    return f"{value} ({low} to {high})"


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(Text(plain(heading)), overflow="fold")
    return table


def _short(text: str | None) -> str:
    return repr(text if len(text or "") <= 70 else f"{text:.69}…")


def _print_metric(console: Console, report: Json, metric: Json) -> None:
    name, unit = metric["name"], metric["unit"]
    block = "#" if console.options.ascii_only else "█"
    scored = [one for one in report["checkpoints"] if name in one["scores"]]
    top = 1 if unit == "%" else max(one["scores"][name]["value"] for one in scored) or 1
    comparisons = {one["model"]: one["changes"].get(name) for one in report["comparisons"]}
    table = _table("checkpoint", "step", "", "score", *(("change", "") if comparisons else ()))
    for one in scored:
        score, change = one["scores"][name], comparisons.get(one["model"])
        cells = [plain(one["model"]), "" if one["step"] is None else f"{one['step']:,}"]
        cells += [block * round(_BAR * score["value"] / top), _with_interval(score, "value", unit)]
        row = [Text(cell) for cell in cells]
        if change:
            verdict = Text(
                change["verdict"] if change["judged"] else "not judged",
                _COLOURS.get(change["verdict"], "dim"),
            )
            row += [Text(_with_interval(change, "change", unit, "+")), verdict]
        table.add_row(*row)
    console.print(
        Text(f"\n{name.replace('_', ' ').capitalize()} ({metric['better']} is better)", "bold"), table
    )


def _print_categories(console: Console, report: Json) -> None:
    metrics = report["metrics"]
    verdicts = {one["model"]: one["categories"] for one in report["comparisons"]}
    table = _table("category", "checkpoint", *(metric["name"].replace("_", " ") for metric in metrics))
    for category in report["suite"]["categories"]:
        for place, one in enumerate(one for one in report["checkpoints"] if one["scores"]):
            row = [Text("" if place else plain(category)), Text(plain(one["model"]))]
            for metric in metrics:
                score = one["categories"][category].get(metric["name"])
                verdict = (
                    verdicts.get(one["model"], {}).get(category, {}).get(metric["name"], {}).get("verdict")
                )
                row.append(Text(_number(score["value"], metric["unit"]) if score else "-"))
                if verdict in _COLOURS:
                    row[-1].append(f" {verdict}", _COLOURS[verdict])
            table.add_row(*row)
    console.print(Text("\nBy category", "bold"), table)


def _print_worse(console: Console, report: Json, comparison: Json) -> None:
    units = {metric["name"]: metric["unit"] for metric in report["metrics"]}
    title = f"Worse from {comparison['baseline']} to {comparison['model']}: {comparison['worse_count']:,} of the items"
    console.print(Text("\n" + plain(title), "bold"))
    for row in comparison["worse"][:WORSE_SHOWN]:
        changes = (
            f"{one['metric'].replace('_', ' ')} {_number(one['before'], unit)} to {_number(one['after'], unit)}"
            for one in row["changes"]
            for unit in [units[one["metric"]]]
        )
        console.out(f"  {row['item']}. {_short(row['prompt'])}: {', '.join(changes)}")
        if row["before"] != row["after"]:
            console.out(f"     was {_short(row['before'])}\n     now {_short(row['after'])}")


def print_summary(report: Json, baseline: str | None) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 160  # a pipeline's log should not fold
    against = f"is from {baseline}" if baseline else "is from the checkpoint above"
    console.out(
        plain(
            f"{report['suite']['name']}: {report['suite']['items']:,} items. "
            f"Intervals are {report['confidence'] * 100:g}%, and a change {against}."
        )
    )
    for metric in report["metrics"]:
        _print_metric(console, report, metric)
    if report["suite"]["categories"] and report["metrics"]:
        _print_categories(console, report)
    for comparison in report["comparisons"]:
        if comparison["worse"]:
            _print_worse(console, report, comparison)

    notes: dict[str, list[str]] = {}
    for one in report["checkpoints"]:
        for note in [
            *([f"Ran on {one['runtime']}, {one['precision']}."] if one["runtime"] else []),
            *one["notes"],
        ]:
            notes.setdefault(note, []).append(one["model"])
    everyone = len(report["checkpoints"])
    lines = [note if len(who) == everyone else f"{', '.join(who)}: {note}" for note, who in notes.items()]
    lines += [
        f"{one['baseline']} and {one['model']} are the same model."
        for one in report["comparisons"]
        if one["identical"]
    ]
    console.out(plain("\n".join(["", *report["notes"], *lines])))
