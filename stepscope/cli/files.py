"""The commands that only read: `scan` and `curves`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stepscope import catalog
from stepscope.cli import options as flags
from stepscope.cli.terminal import plain, print_json
from stepscope.curves import read_log, to_json
from stepscope.service.settings import home


def scan(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A folder, a file, an hf:// source or a GGUF's URL.")
    ],
    option: flags.Options = None,
    as_json: flags.AsJson = False,
) -> None:
    """Print a registry for the checkpoints that a source holds."""
    options = flags.settings(precision=None, options=option, ram=None, disk=None).options
    registry = catalog.scan(source, home=home(), options=options)
    if as_json:
        print_json(
            {"checkpoints": [entry.model_dump() for run in registry.runs for entry in run.checkpoints]}
        )
    else:
        print(catalog.dump_registry(registry), end="")


def curves(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A training log, or a folder that holds one.")],
    as_json: flags.AsJson = False,
) -> None:
    """Show the series that a training log holds."""
    log = read_log(file)
    if as_json:
        print_json(to_json(log))
        return
    table = Table(box=None, pad_edge=False)
    for heading in ("series", "role", "x", "points", "gaps", "first", "last"):
        table.add_column(
            heading, overflow="fold", justify="right" if heading in ("points", "gaps") else "left"
        )
    for series in log.series:
        counts = (f"{len(series.x):,}", f"{np.isnan(series.y).sum():,}")
        ends = (f"{series.y[at]:.5g} at {series.x[at]:,.12g}" for at in (0, -1))
        table.add_row(Text(plain(series.name)), series.role, log.x_counts or series.x_axis, *counts, *ends)
    Console(highlight=False).print(table)
    for note in log.notes:
        print(plain(note))
