"""`stepscope eval`. It exits 1 for a regression, if asked to, and 2 if any checkpoint could not be measured."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from engines.errors import UserError
from engines.io.files import write_whole
from stepscope.features.evaluate import export
from stepscope.features.evaluate.running import BATCH
from stepscope.features.evaluate.summary import CONFIDENCE, Json
from stepscope.interface import flags
from stepscope.interface.terminal import plain, print_json
from stepscope.python.run import Run
from stepscope.service import Settings
from stepscope.service.requests import MAX_TOKENS

WORSE_SHOWN = 5
_BAR = 12  # characters
_COLOURS = {"better": "green", "worse": "bold red"}
_MODEL_HELP = "A checkpoint or a whole run, oldest first: a registry id, a file, a folder or an hf:// source."


def _number(value: float, unit: str, sign: str = "") -> str:
    return f"{value:{sign}{ {'%': '.1%', 'tokens': '.1f'}.get(unit, '.3f') }}"


def _with_interval(figures: Json, key: str, unit: str, sign: str = "") -> str:
    if figures["low"] is None:
        return _number(figures[key], unit, sign)
    value, low, high = (_number(figures[name], unit, sign) for name in (key, "low", "high"))
    return f"{value} ({low} to {high})"


def _table(*headings: str) -> Table:
    columns = (Column(Text(plain(heading)), overflow="fold") for heading in headings)
    return Table(*columns, box=None, pad_edge=False)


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
    reading = f"{metric['better']} is better" if metric["better"] else f"in {unit}"
    console.print(Text(plain(f"\n{name.replace('_', ' ').capitalize()} ({reading})"), "bold"), table)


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
        ran_on = [f"Ran on {one['runtime']}, {one['precision']}."] if one["runtime"] else []
        for note in ran_on + one["notes"]:
            notes.setdefault(note, []).append(one["model"])
    everyone = len(report["checkpoints"])
    lines = [note if len(who) == everyone else f"{', '.join(who)}: {note}" for note, who in notes.items()]
    lines += [
        f"{one['baseline']} and {one['model']} are the same model."
        for one in report["comparisons"]
        if one["identical"]
    ]
    console.out(plain("\n".join(["", *report["notes"], *lines])))


def _check_output(path: Path, suite: Path) -> None:
    """Before the work, not after it."""
    if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise UserError(f"Cannot write {path}. Name a file in a folder that exists and is writable.")
    if path.exists() and suite.exists() and path.samefile(suite):
        raise UserError(f"{path} is the suite itself. Name another file for the results.")


def _write(path: Path, data: bytes) -> None:
    try:
        if path.exists() and not path.is_file():  # a pipe or a device
            path.write_bytes(data)
        else:
            write_whole(path, data)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. The results are stored; run again."
        ) from None


def _refuse_blind_gate(report: Json, gates: list[str]) -> None:
    """A check that cannot fail must not pass."""
    for comparison in report["comparisons"]:
        if all(change["low"] is None for name, change in comparison["changes"].items() if name in gates):
            raise UserError(
                f"--fail-on-regression cannot judge {comparison['model']}: the suite has fewer than 3 items "
                f"that measure {' or '.join(gates)}. Add some. "
                "A chat model's short answers do not count in bits_per_byte."
            )


@flags.with_settings(*flags.TO_RUN_MODELS, "system", "grader")
def evaluate(
    settings: Settings,
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help=_MODEL_HELP)],
    suite: Annotated[
        Path | None,
        typer.Option(help="A text, CSV, JSON(L) or Parquet file. Default: the run's, or the starter suite."),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Compare each with this one. Default: with the one before it."),
    ] = None,
    fail_on_regression: Annotated[
        bool, typer.Option("--fail-on-regression", help="Exit 1 if a checkpoint is clearly worse.")
    ] = False,
    gate: Annotated[
        list[str] | None,
        typer.Option(metavar="METRIC", help="Fail only on this, such as bits_per_byte. May be repeated."),
    ] = None,
    confidence: Annotated[float, typer.Option(min=0.5, max=0.995, help="Of the intervals.")] = CONFIDENCE,
    max_tokens: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_TOKENS, help="In each reply. Default: room for a whole answer."),
    ] = None,
    batch: Annotated[
        int, typer.Option(min=1, max=32, help="Items at once. 1 is slower, and repeats exactly.")
    ] = BATCH,
    fresh: Annotated[bool, typer.Option("--fresh", help="Measure again what is already stored.")] = False,
    csv: Annotated[Path | None, typer.Option(help="Write a row for each checkpoint and item.")] = None,
    scores_csv: Annotated[
        Path | None, typer.Option(help="Write a row for each checkpoint, category and metric.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT, or auto.")
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Score checkpoints on a suite of prompts, and say which changes are clear. A stopped run resumes."""
    if not confidence > 0:  # NaN passes the range check
        raise UserError("--confidence must be a number, such as 0.95.")
    fail_on_regression |= bool(gate)
    # Each is finished with before the next is loaded.
    settings = replace(settings, max_resident=1, slots=batch)

    with Run(settings) as run:
        for output in filter(None, (csv, scores_csv)):
            _check_output(output, suite or Path(run.service.add(models[-1])[-1].suite or ""))
        gates = (gate or []) if fail_on_regression else None
        scores = run.evaluate(
            suite,
            models,
            baseline=baseline,
            gates=gates,
            confidence=confidence,
            max_tokens=max_tokens,
            batch=batch,
            fresh=fresh,
            ray=ray,
            strict=False,
        )

    report, regressions = scores.report, scores.regressions
    if csv:
        _write(csv, export.to_csv(scores.to_list(items=True)))
    if scores_csv:
        _write(scores_csv, export.to_csv(export.score_rows(report)))
    if as_json:
        print_json(report | {"regressions": regressions, "results": scores.to_list(items=True)})
    elif report["metrics"]:
        print_summary(report, report["checkpoints"][0]["model"] if baseline else None)
    scores.refuse_errors()
    if fail_on_regression and regressions:
        print(plain(f"stepscope: regression: {'; '.join(regressions)}."), file=sys.stderr)
        raise typer.Exit(1)
    if fail_on_regression:
        _refuse_blind_gate(report, scores.gates)


COMMANDS = {"eval": evaluate}
