"""`stepscope review`: what training changed, in a terminal or as JSON."""

import sys
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from engines.errors import UserError
from engines.io.files import write_whole
from stepscope.catalog.errors import quoted, suggestion
from stepscope.features.evaluate.running import BATCH
from stepscope.features.findings import saved
from stepscope.features.findings.attended import refuse_errors
from stepscope.features.findings.finding import KINDS, Review
from stepscope.interface import flags
from stepscope.interface.terminal import plain, print_json
from stepscope.python.run import Run
from stepscope.service import Settings


def _print(review: Review) -> None:
    def line(text: str, indent: str = "") -> None:
        print(textwrap.fill(plain(text), 110, initial_indent=indent, subsequent_indent=" " * len(indent)))

    for number, finding in enumerate(review.findings, 1):
        line(f"[{finding.kind}] {finding.summary}", f"{number}. ")
        for detail in finding.details:
            line(detail, "   ")
        for one in finding.evidence[: 5 if finding.kind == "memorised" else 1]:
            for name, text in (("asked", one.prompt), ("before", one.before), ("after", one.after)):
                line(textwrap.shorten(text, 200, placeholder="…"), f"     {name + ':':8}")
        print()
    if not review.findings:
        line(review.headline)
    tied = f" Tied with it: {', '.join(review.best.tied)}." * bool(review.best.tied)
    line(f"Keep {review.best.model}. {review.best.why}{tied}" if review.best.model else review.best.why)
    for note in review.notes:
        line(note)


@flags.with_settings(*flags.TO_RUN_MODELS, "system", "suite", "grader")
def review(
    settings: Settings,
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="A run; or checkpoints, the earliest first.")
    ],
    train: Annotated[
        Path | None, typer.Option(help="The training rows, to find those that it recites.")
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help=f"Exit 1 on such a finding: {', '.join(KINDS)}. May be repeated."),
    ] = None,
    save: Annotated[
        Path | None, typer.Option(help="Write it for the registry's `findings`, without any training row.")
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Say what training changed, with proof, and which checkpoint to keep."""
    failing = " ".join(fail_on or ()).replace(",", " ").split()
    if unknown := [kind for kind in failing if kind not in KINDS]:
        raise UserError(
            f"--fail-on: there is no kind called {quoted(unknown[0])}. {suggestion(unknown[0], KINDS)}"
        )
    if "memorised" in failing and not train:
        raise UserError("--fail-on memorised needs the training rows. Name them with --train.")
    with Run(replace(settings, max_resident=2, slots=BATCH)) as run:
        found = run.review(train=train, models=sources, strict=False)
        print_json(found.model_dump()) if as_json else _print(found)
        refuse_errors(found)
        if save:
            try:
                write_whole(save, saved.dump(run.service, found.entries, found))
            except OSError as error:
                raise UserError(f"Cannot write {save}: {error.strerror}. Choose another place.") from None
    if kinds := [kind for kind in failing if any(finding.kind == kind for finding in found.findings)]:
        print(f"stepscope: found: {', '.join(kinds)}.", file=sys.stderr)
        raise typer.Exit(1)


COMMANDS = {"review": review}
