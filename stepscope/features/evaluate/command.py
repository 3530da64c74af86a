"""`stepscope eval`. It exits 1 for a regression, if asked to, and 2 if any checkpoint could not be measured."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from engines.errors import UserError
from engines.io.files import write_whole
from stepscope import suites
from stepscope.features.evaluate import export
from stepscope.features.evaluate.scores import evaluate
from stepscope.features.evaluate.summary import CONFIDENCE
from stepscope.features.evaluate.terminal import print_summary
from stepscope.interface import flags
from stepscope.interface.terminal import plain, print_json
from stepscope.service import Service, Settings
from stepscope.service.batch import BATCH
from stepscope.service.requests import MAX_TOKENS

_MODEL_HELP = "A checkpoint or a whole run, oldest first: a registry id, a file, a folder or an hf:// source."


def _check_output(path: Path, suite: Path) -> None:
    """Refuse a place that cannot take the results, before the work and not after it."""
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


@flags.with_settings(*flags.TO_RUN_MODELS, "system", "grader", "ray")
def eval_command(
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
    as_json: flags.AsJson = False,
) -> None:
    """Score checkpoints on a suite of prompts, and say which changes are clear. A stopped run resumes."""
    if not confidence > 0:  # NaN passes the range check
        raise UserError("--confidence must be a number, such as 0.95.")
    if gate:
        fail_on_regression = True
    # Each is finished with before the next is loaded.
    settings = replace(settings, max_resident=1, slots=batch)

    with Service(settings) as service:
        for output in filter(None, (csv, scores_csv)):
            _check_output(output, suite or Path(service.add(models[-1])[-1].suite or ""))
        gates = (gate or []) if fail_on_regression else None
        scores = evaluate(
            service,
            models,
            suites.read_suite(suite) if suite else None,
            baseline=baseline,
            gates=gates,
            confidence=confidence,
            max_tokens=max_tokens,
            batch=batch,
            fresh=fresh,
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
        scores.gate.refuse_unexamined()


COMMANDS = {"eval": eval_command}
