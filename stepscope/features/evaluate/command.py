"""`stepscope eval`. It exits 1 if a gate fails, and 2 if a checkpoint or a gate's figure could not be measured."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from engines.errors import UserError
from stepscope import suites
from stepscope.features.evaluate import export
from stepscope.features.evaluate.scores import evaluate
from stepscope.features.evaluate.summary import CONFIDENCE
from stepscope.features.evaluate.terminal import exit_by, print_summary
from stepscope.interface import flags
from stepscope.interface.output import STDOUT, check_output, write_output
from stepscope.interface.terminal import print_json
from stepscope.service import Service, Settings, privacy
from stepscope.service.batch import BATCH
from stepscope.service.requests import MAX_TOKENS

_MODEL_HELP = "A checkpoint or a whole run, oldest first: a registry id, a file, a folder or an hf:// source."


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
        typer.Option(
            metavar="METRIC", help="Fail on a clear fall in this, such as field:urgent. May be repeated."
        ),
    ] = None,
    require: flags.Required = None,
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
    markdown: Annotated[
        Path | None, typer.Option(help="Write a summary for a pull request or a model card. - is stdout.")
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Score checkpoints on a suite of prompts, and say which changes are clear. A stopped run resumes."""
    if not confidence > 0:  # NaN passes the range check
        raise UserError("--confidence must be a number, such as 0.95.")
    if gate:
        fail_on_regression = True
    outputs = [path for path in (csv, scores_csv, markdown) if path]
    if outputs.count(STDOUT) > (0 if as_json else 1):
        raise UserError("Only one output can go to stdout. Name a file for the others.")
    # Each is finished with before the next is loaded.
    settings = replace(settings, max_resident=1, slots=batch)

    with Service(settings) as service:
        entries = service.add(*models) if outputs and not suite else []
        for output in outputs:
            check_output(output, *([suite] if suite else {Path(one.suite) for one in entries if one.suite}))
        if markdown and privacy.private_suites(entries):
            raise UserError(f"--markdown would quote the suite. {privacy.suite_notices(entries)[0]}")
        gates = (gate or []) if fail_on_regression else None
        scores = evaluate(
            service,
            models,
            suites.read_suite(suite) if suite else None,
            baseline=baseline,
            gates=gates,
            require=require or (),
            confidence=confidence,
            max_tokens=max_tokens,
            batch=batch,
            fresh=fresh,
        )

    report = scores.report
    if csv:
        write_output(csv, export.to_csv(scores.to_list(items=True)))
    if scores_csv:
        write_output(scores_csv, export.to_csv(export.score_rows(report)))
    if markdown:
        write_output(markdown, scores.to_markdown().encode())
    if as_json:
        print_json(report | {"regressions": scores.regressions, "results": scores.to_list(items=True)})
    elif report["metrics"] and STDOUT not in outputs:
        print_summary(report, report["checkpoints"][0]["model"] if baseline else None)
    scores.refuse_errors()
    exit_by(scores.gate)


COMMANDS = {"eval": eval_command}
