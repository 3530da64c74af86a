"""An evaluation's progress, on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TextColumn

from stepscope.features.evaluate.evaluation import EvaluatedCheckpoint, Evaluation
from stepscope.interface.terminal import plain, progress_console, stage_of


@contextmanager
def following(evaluation: Evaluation) -> Iterator[Callable[[EvaluatedCheckpoint], None]]:
    """One bar in a terminal, and everywhere a line for each checkpoint that is done."""
    console, each = progress_console(), len(evaluation.items)
    columns = (
        BarColumn(),
        TextColumn("{task.percentage:.0f}%"),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=each * len(evaluation.checkpoints))

        def show(checkpoint: EvaluatedCheckpoint) -> None:
            name, progress = plain(checkpoint.entry.id), checkpoint.progress
            doing = f"{len(checkpoint.results):,} of {each:,} items"
            if checkpoint.finished and not checkpoint.error:
                reused = f", {checkpoint.reused:,} from an earlier run" if checkpoint.reused else ""
                console.out(f"{name}: {doing}{reused}", highlight=False)
            if progress:
                doing = stage_of(progress)
            done = sum(len(one.results) for one in evaluation.checkpoints)
            bar.update(task, completed=done, description=f"{name}: {doing}")

        yield show
