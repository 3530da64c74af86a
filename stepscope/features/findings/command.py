"""`stepscope review`: what training changed, in a terminal or as JSON, and as a gate."""

import sys
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from engines.errors import UserError
from engines.io.files import write_whole
from stepscope.catalog.errors import quoted, suggestion
from stepscope.features.findings import saved
from stepscope.features.findings.finding import Best, Finding, Review
from stepscope.features.findings.readers import KINDS
from stepscope.features.findings.review import refuse_errors, review_now
from stepscope.features.findings.subject import Subject, groups_named
from stepscope.interface import flags
from stepscope.interface.terminal import plain, print_json
from stepscope.service import Service, Settings
from stepscope.service.batch import BATCH
from stepscope.suites import read_suite, suite_of


def _print_line(text: str, indent: str = "") -> None:
    print(textwrap.fill(plain(text), 110, initial_indent=indent, subsequent_indent=" " * len(indent)))


def _print_finding(number: int, finding: Finding) -> None:
    _print_line(f"[{finding.kind}] {finding.summary}", f"{number}. ")
    for detail in finding.details:
        _print_line(detail, "   ")
    if finding.trace:
        _print_line(finding.trace.summary, "   ")
    for one in finding.evidence[: 5 if finding.kind == "memorised" else 1]:
        for name, text in (("asked", one.prompt), ("before", one.before), ("after", one.after)):
            _print_line(textwrap.shorten(text, 200, placeholder="…") or "(nothing)", f"     {name + ':':8}")
    print()


def _which_to_keep(best: Best) -> str:
    if not best.model:
        return best.why
    if best.tied:
        return f"Keep {best.model}. {best.why} Tied with it: {', '.join(best.tied)}."
    return f"Keep {best.model}. {best.why}"


def _print(review: Review) -> None:
    for number, finding in enumerate(review.findings, 1):
        _print_finding(number, finding)
    if not review.findings:
        _print_line(review.headline)
    if not review.errors:
        _print_line(_which_to_keep(review.best))
    print()
    for line in (review.scope, *review.limits, *review.notes):
        _print_line(line)


def _gate(review: Review, kinds: Sequence[str]) -> None:
    """Exit 1 on a finding of one of these kinds, and 2 if one of them was not examined."""
    found = [kind for kind in kinds if any(finding.kind == kind for finding in review.findings)]
    if found:
        print(f"stepscope: found: {', '.join(found)}.", file=sys.stderr)
        raise typer.Exit(1)
    unexamined = [kind for kind in kinds if kind not in review.examined]
    if unexamined:
        reasons = (f"--fail-on {kind} cannot pass, since {review.not_examined[kind]}." for kind in unexamined)
        raise UserError(plain(" ".join(reasons)))


@flags.with_settings(*flags.TO_RUN_MODELS, "system", "suite", "grader", "ray")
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
        typer.Option(
            metavar="KIND",
            help=f"Exit 1 on such a finding, and 2 if it could not be looked for: {', '.join(KINDS)}. "
            "May be repeated.",
        ),
    ] = None,
    save: Annotated[
        Path | None, typer.Option(help="Write it for the registry's `findings`, without any training row.")
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Say what training changed, with proof, and which checkpoint to keep."""
    failing = " ".join(fail_on or ()).replace(",", " ").split()
    for kind in failing:
        if kind not in KINDS:
            raise UserError(f"--fail-on: there is no kind called {quoted(kind)}. {suggestion(kind, KINDS)}")
    if "memorised" in failing and not train:
        raise UserError("--fail-on memorised needs the training rows. Name them with --train.")
    rows = read_suite(train, is_training=True) if train else None

    with Service(replace(settings, max_resident=2, slots=BATCH)) as service:
        groups = groups_named(service, sources)
        suite = suite_of(groups[-1][-1])
        found = review_now(service, Subject(groups, suite, rows))
        if as_json:
            print_json(found.model_dump())
        else:
            _print(found)
        refuse_errors(found)
        if save:
            entries = [entry for group in groups for entry in group]
            try:
                write_whole(save, saved.dump(service, entries, found, suite))
            except OSError as error:
                raise UserError(f"Cannot write {save}: {error.strerror}. Choose another place.") from None
    _gate(found, failing)


COMMANDS = {"review": review}
