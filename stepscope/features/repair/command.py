"""`stepscope repair`: find a weakened checkpoint that keeps the task with less damage, and write it."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from stepscope.features.findings import groups_named, suite_for
from stepscope.features.repair.repairing import KEEP
from stepscope.features.repair.shipping import Order, repair_now
from stepscope.features.repair.wording import as_text
from stepscope.interface import flags
from stepscope.interface.terminal import print_json
from stepscope.service import Service, Settings, privacy
from stepscope.service.batch import BATCH
from stepscope.suites import read_suite


@flags.with_settings(*flags.TO_RUN_MODELS, "system", "suite", "grader", "intended")
def repair(
    settings: Settings,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder or id, or one checkpoint.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Write the repaired model to this new folder. Exit 1 if there is none."
        ),
    ] = None,
    keep: Annotated[
        float, typer.Option(metavar="SHARE", help="The least share of the run's gain on the suite to keep.")
    ] = KEEP,
    replay: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write rows to mix into the next run, to prevent the same damage."),
    ] = None,
    train: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The training rows, whose form the replay takes.")
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Find a weakened checkpoint that keeps the task and does less damage than the real ones."""
    rows = read_suite(train, is_training=True) if train else None
    with Service(replace(settings, max_resident=2, slots=BATCH)) as service:
        (entries,) = groups_named(service, [run])
        is_private = bool(privacy.private_suites(entries))
        order = Order(entries, suite_for([entries]), is_private, out, keep, replay=replay, train=rows)
        found = repair_now(service, order)
    if as_json:
        print_json(found.model_dump())
    else:
        print(as_text(found))
    if out and not found.out:
        print(f"stepscope: there is no repaired model, so {out} was not written.", file=sys.stderr)
        raise typer.Exit(1)


COMMANDS = {"repair": repair}
