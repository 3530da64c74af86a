"""The commands that work on files, and run no model: `scan`, `curves` and `save`."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic_core
import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from engines.errors import UserError
from stepscope.catalog import Catalog, dump_registry
from stepscope.catalog.training_settings import differences
from stepscope.curves import read_log, to_json
from stepscope.interface import flags
from stepscope.interface.terminal import plain, print_json
from stepscope.service import Service, Settings
from stepscope.service.saving import save_model
from stepscope.service.settings import home
from stepscope.units import show_bytes


@flags.with_settings("option")
def scan(
    settings: Settings,
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A folder, a file, an hf:// source or a GGUF's URL.")
    ],
    as_json: flags.AsJson = False,
) -> None:
    """Print a registry for the checkpoints that a source holds."""
    catalog = Catalog(None, [source], home=home(), options=settings.options)
    entries = [entry for run in catalog.registry.runs for entry in run.checkpoints]
    if not entries:
        raise UserError(catalog.problems[0])
    for problem in catalog.problems:
        print(f"stepscope: {plain(problem)}", file=sys.stderr)
    catalog.find_duplicates()
    if as_json:
        found = [entry.model_dump() | {"identical_to": catalog.duplicates(entry)} for entry in entries]
        print_json({"checkpoints": found})
        return
    print(dump_registry(catalog.registry), end="")
    for entry in entries:
        duplicates = catalog.duplicates(entry)
        if duplicates:
            print(f"# {entry.id} has the same weights as {', '.join(duplicates)}.")
    differing = differences(catalog, entries)
    if differing:
        for name, values in {"Set up differently": differing.names, **differing.rows}.items():
            line = f"# {name}: {' | '.join(value or 'not known' for value in values)}"
            print(plain(" ".join(line.split())))


def curves(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A training log, or a folder that holds one.")],
    as_json: flags.AsJson = False,
) -> None:
    """Show the series that a training log holds."""
    gc.disable()  # it would spend seconds looking through a million points
    try:
        log = read_log(file)
        if as_json:
            sys.stdout.buffer.write(pydantic_core.to_json(to_json(log)) + b"\n")  # much faster than json
            return
    finally:
        gc.enable()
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


@flags.with_settings("option", "registry", "disk")
def save(
    settings: Settings,
    model: flags.Model,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder to make. It must not exist yet.")],
) -> None:
    """Save a checkpoint at a strength, as an ordinary adapter or model."""
    with Service(settings) as service:
        (entry,) = service.add(model, single=True)
        folder = save_model(service, entry, out)
    kind = "a PEFT adapter" if folder.is_adapter else "a transformers model"
    print(plain(f"Saved {entry.label} in {out}, as {kind} of {show_bytes(folder.size)}."))


COMMANDS = {"scan": scan, "curves": curves, "save": save}
