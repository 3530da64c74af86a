"""`stepscope review`: what training changed, in a terminal or as JSON."""

import sys
import textwrap
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from engines.errors import UserError
from engines.events import Progress
from engines.io.files import write_whole
from stepscope import suites
from stepscope.catalog.errors import quoted, suggestion
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate.running import BATCH
from stepscope.features.findings import saved
from stepscope.features.findings.finding import KINDS, Review
from stepscope.features.findings.probing import Prober
from stepscope.features.findings.review import Reviewing, Subject
from stepscope.interface import flags
from stepscope.interface.terminal import plain, print_json
from stepscope.service import Service, Settings


def reviewed(service: Service, subject: Subject) -> Review:
    """With a line on stderr for each thing that it begins."""
    told = set()

    def on_progress(entry: Entry, progress: Progress) -> None:
        if (line := f"{entry.id}: {progress.detail or progress.stage}") not in told and progress.total:
            told.add(line)
            print(plain(line), file=sys.stderr)

    *_, review = Reviewing(Prober(service, 2 * BATCH, on_progress=on_progress), subject).steps()
    return review


def to_publish(service: Service, entries: list[Entry], train: Path | None = None) -> Review:
    """For a report or a Space: a suite counts only if it is published too."""
    if not train and (review := saved.load(service, entries)):
        return review
    suite = suites.suite_of(entries[-1]) if entries[-1].publish_suite else None
    review = reviewed(
        service,
        Subject(
            [list(run) for _, run in groupby(entries, lambda e: e.run)],
            suite,
            suites.read_suite(train) if train else None,
        ),
    )
    _refuse_errors(review)
    return review


def _refuse_errors(review: Review) -> None:
    if review.errors:
        raise UserError(plain(" ".join(f"{model}: {error}" for model, error in review.errors.items())))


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
    rows = suites.read_suite(train) if train else None
    with Service(replace(settings, max_resident=2, slots=BATCH)) as service:
        groups = [service.catalog.add_all(source, with_base=at == 0) for at, source in enumerate(sources)]
        groups = [[service.entry(entry.id) for entry in group] for group in groups]
        entries = [entry for group in groups for entry in group]
        found = reviewed(service, Subject(groups, suites.suite_of(entries[-1]), rows))
        print_json(found.model_dump()) if as_json else _print(found)
        _refuse_errors(found)
        if save:
            try:
                write_whole(save, saved.dump(service, entries, found))
            except OSError as error:
                raise UserError(f"Cannot write {save}: {error.strerror}. Choose another place.") from None
    if kinds := [kind for kind in failing if any(finding.kind == kind for finding in found.findings)]:
        print(f"stepscope: found: {', '.join(kinds)}.", file=sys.stderr)
        raise typer.Exit(1)


COMMANDS = {"review": review}
