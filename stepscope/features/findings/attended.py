"""A review that its owner waits for: in a command, or in Python."""

import sys
from itertools import groupby
from pathlib import Path

from engines.errors import UserError
from engines.events import Progress
from stepscope import suites
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate.running import BATCH
from stepscope.features.findings import saved
from stepscope.features.findings.finding import Review
from stepscope.features.findings.probing import Prober
from stepscope.features.findings.review import Reviewing, Subject
from stepscope.interface.terminal import plain
from stepscope.service import Service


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
    refuse_errors(review)
    return review


def refuse_errors(review: Review) -> None:
    if review.errors:
        raise UserError(plain(" ".join(f"{model}: {error}" for model, error in review.errors.items())))
