"""`stepscope review`: what training changed, in a terminal or as JSON, and as a gate."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from engines.errors import UserError
from engines.io.files import write_whole
from stepscope.catalog.errors import quoted, suggestion
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings import saved
from stepscope.features.findings.finding import Review
from stepscope.features.findings.readers import KINDS
from stepscope.features.findings.reading import FORGETTING, HABIT, REGRESSION
from stepscope.features.findings.review import refuse_errors, review_now
from stepscope.features.findings.skills.items import SKILL_KINDS
from stepscope.features.findings.subject import Subject, groups_named, suite_for
from stepscope.features.findings.summary import as_markdown
from stepscope.features.findings.terminal import print_review
from stepscope.features.findings.training_rows import TrainingRows
from stepscope.interface import flags
from stepscope.interface.output import STDOUT, check_output, write_output
from stepscope.interface.terminal import plain, print_json
from stepscope.service import Service, Settings, privacy
from stepscope.service.batch import BATCH
from stepscope.suites import read_suite


def _gate(review: Review, kinds: Sequence[str], *, has_suite: bool) -> None:
    """Exit 1 on a finding of one of these kinds, and 2 if one of them was not examined."""
    found = [kind for kind in kinds if kind in review.found]
    if found:
        print(f"stepscope: found: {', '.join(found)}.", file=sys.stderr)
        raise typer.Exit(1)
    sentences = []
    for kind in kinds:
        if kind not in review.examined:
            sentences.append(f"--fail-on {kind} cannot pass, since {review.not_examined[kind]}.")
            sentences += _cures(review, kind, has_suite=has_suite)
    if sentences:
        raise UserError(plain(" ".join(dict.fromkeys(sentences))))


def _cures(review: Review, kind: str, *, has_suite: bool) -> list[str]:
    """Name the settings with which a kind could be examined."""
    if KINDS[kind] is REGRESSION and not has_suite:
        return ["Name one with --suite."]
    if len(review.checkpoints) == 1 and kind in (FORGETTING.name, HABIT.name, *SKILL_KINDS):
        return ["Name the model that it was trained from before it, or with --option base=MODEL."]
    if KINDS[kind] is FORGETTING and not has_suite:
        return ["A suite of your own, named with --suite, could show a loss."]
    return []


def _check_markdown(path: Path, entries: Sequence[Entry], train: Path | None) -> None:
    """Refuse, before any work, a summary that cannot be written or that would tell of a private suite."""
    if train and path.exists() and path.samefile(train):
        raise UserError(f"{path} holds the training rows. Name another file for --markdown.")
    check_output(path, *(Path(entry.suite) for entry in entries if entry.suite))
    private = privacy.private_suites(entries)
    if private:
        raise UserError(
            f"--markdown is made to be passed on, and would tell of {private[0].name}, which is private. "
            "To allow that, name it with --suite, or set `publish_suite`."
        )


@flags.with_settings(*flags.TO_RUN_MODELS, "system", "suite", "grader", "intended", "ray")
def review(
    settings: Settings,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="Runs; or checkpoints, the earliest first. A server's URL after one is checked against it.",
        ),
    ],
    train: Annotated[
        Path | None, typer.Option(help="The training rows, to list those that show each finding.")
    ] = None,
    all_rows: Annotated[
        bool, typer.Option("--all-rows", help="Have the model score every training row, however many.")
    ] = False,
    effort: Annotated[
        float | None,
        typer.Option(metavar="N", help="Search N times as long for narrow changes; 0 does not. Default: 1."),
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
    markdown: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a summary for a pull request or a model card; - prints it."),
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
    if all_rows and not train:
        raise UserError("--all-rows needs the training rows. Name them with --train.")
    all_rows = all_rows or "memorised" in failing  # a gate passes only what was examined
    if markdown == STDOUT and as_json:
        raise UserError("--json and --markdown - would both be printed. Name a file for --markdown.")
    rows = read_suite(train, is_training=True) if train else None

    with Service(replace(settings, max_resident=2, slots=BATCH)) as service:
        groups = groups_named(service, sources)
        entries = [entry for group in groups for entry in group]
        if markdown:
            _check_markdown(markdown, entries, train)
        suite = suite_for(groups)
        found = review_now(service, Subject(groups, suite, rows, all_rows=all_rows, effort=effort))
        if as_json:
            print_json(found.model_dump())
        elif markdown != STDOUT:
            print_review(found)
        if markdown:
            write_output(markdown, as_markdown(found, rows).encode())
        refuse_errors(found)
        if save:
            try:
                write_whole(save, saved.dump(service, entries, TrainingRows(rows).removed_from(found), suite))
            except OSError as error:
                raise UserError(f"Cannot write {save}: {error.strerror}. Choose another place.") from None
    _gate(found, failing, has_suite=suite is not None)


COMMANDS = {"review": review}
