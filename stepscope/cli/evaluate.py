"""`stepscope eval`. It exits 1 for a regression, if asked to, and 2 if any checkpoint could not be measured."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from engines.disk import write_whole
from engines.errors import UserError
from stepscope.catalog.errors import quoted, suggestion
from stepscope.cli import options as flags
from stepscope.cli.evaluation_text import following, print_summary
from stepscope.cli.terminal import plain, print_json
from stepscope.service import Service, Settings
from stepscope.service.evaluation import Evaluation, export, suites, summarise
from stepscope.service.evaluation.on_ray import run_on_ray
from stepscope.service.evaluation.running import REPLY_TOKENS, chosen_by_owner
from stepscope.service.evaluation.store import Store
from stepscope.service.evaluation.summary import CONFIDENCE, METRICS, Json
from stepscope.service.requests import MAX_TOKENS

_MODEL_HELP = "A checkpoint or a whole run, oldest first: a registry id, a file, a folder or an hf:// source."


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


def _regressions(report: Json, gates: list[str]) -> list[str]:
    return [
        f"{comparison['model']} is clearly worse than {comparison['baseline']} in {name.replace('_', ' ')}"
        for comparison in report["comparisons"]
        for name, change in comparison["changes"].items()
        if name in gates and change["verdict"] == "worse"
    ]


def _refuse_blind_gate(report: Json, gates: list[str]) -> None:
    """A check that cannot fail must not pass."""
    for comparison in report["comparisons"]:
        if all(change["low"] is None for name, change in comparison["changes"].items() if name in gates):
            raise UserError(
                f"--fail-on-regression cannot judge {comparison['model']}: the suite has fewer than 3 items "
                f"that measure {' or '.join(gates)}. Add some. "
                "A chat model's short answers do not count in bits_per_byte."
            )


@flags.with_settings(*flags.TO_RUN_MODELS)
def evaluate(
    settings: Settings,
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help=_MODEL_HELP)],
    suite: Annotated[
        Path | None, typer.Option(help="A text, CSV or JSONL file of prompts. Default: the starter suite.")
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
    max_tokens: Annotated[int, typer.Option(min=1, max=MAX_TOKENS, help="In each reply.")] = REPLY_TOKENS,
    batch: Annotated[
        int, typer.Option(min=1, max=8, help="Items at once. More is faster, but repeats less exactly.")
    ] = 1,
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
    names = [metric.name for metric in METRICS]
    if unknown := [name for name in gate or () if name not in names]:
        raise UserError(
            f"--gate: there is no metric called {quoted(unknown[0])}. {suggestion(unknown[0], names)}"
        )
    if not confidence > 0:  # NaN passes the range check
        raise UserError("--confidence must be a number, such as 0.95.")
    fail_on_regression |= bool(gate)
    path = suite or suites.shipped()[suites.DEFAULT_SUITE]
    items = suites.read_suite(path)
    for output in filter(None, (csv, scores_csv)):
        _check_output(output, path)
    settings = replace(settings, max_resident=1)  # each is finished with before the next is loaded

    with Service(settings) as service:
        entries, store = chosen_by_owner(service, models, baseline, fail_on_regression), Store()
        if fail_on_regression and len(entries) < 2:
            raise UserError("--fail-on-regression needs two checkpoints. Name the older one first.")
        store.note_suite(items, max_tokens)
        evaluation = Evaluation(service, items, entries, store, max_tokens=max_tokens, fresh=fresh)
        with following(evaluation) as show:
            if ray:
                run_on_ray(evaluation, show, ray, batch=batch)
            else:
                evaluation.run(show, batch=batch)

    first = evaluation.checkpoints[0] if baseline else None
    report = summarise(evaluation, baseline=first, confidence=confidence, worst=None)
    gates = gate or [metric.name for metric in METRICS if metric.decides]
    regressions = _regressions(report, gates)
    if csv:
        _write(csv, export.to_csv(export.item_rows(evaluation)))
    if scores_csv:
        _write(scores_csv, export.to_csv(export.score_rows(report)))
    if as_json:
        print_json(report | {"regressions": regressions, "results": list(export.item_rows(evaluation))})
    elif report["metrics"]:
        print_summary(report, first.entry.id if first else None)
    if errors := [f"{one.entry.id}: {one.error}" for one in evaluation.checkpoints if one.error]:
        raise UserError(plain(" ".join(errors)))
    if fail_on_regression and regressions:
        print(plain(f"stepscope: regression: {'; '.join(regressions)}."), file=sys.stderr)
        raise typer.Exit(1)
    if fail_on_regression:
        _refuse_blind_gate(report, gates)


COMMANDS = {"eval": evaluate}
