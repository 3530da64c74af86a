"""Several event files as one log: a resumed run is joined up, and separate runs stay separate."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath

import numpy as np

from stepscope.curves import names
from stepscope.curves.assemble import Column, assemble
from stepscope.curves.formats.events import Events, Points
from stepscope.curves.series import Log


@dataclass
class Run:
    path: PurePosixPath  # of its first file
    folder: PurePosixPath  # of its latest file
    scalars: dict[str, list[Points]] = field(default_factory=dict)


def merge(files: dict[PurePosixPath, Events]) -> Log:
    """`files` has paths relative to the folder that the owner named."""
    runs: list[Run] = []
    for path, events in sorted(files.items(), key=lambda item: (item[1].started, item[0])):
        folder, scalars = _without_split_folder(path.parent, events.scalars)
        if not scalars:
            continue
        run = next((run for run in reversed(runs) if _continues(run, folder, scalars)), None)
        if run is None:
            runs.append(run := Run(path, folder))
        run.folder = folder
        for tag, points in scalars.items():
            run.scalars.setdefault(tag, []).append(points)

    found = []
    for run in runs:
        label = None if len(runs) == 1 else _label(run, runs)
        for tag, parts in run.scalars.items():
            x, y = (np.concatenate(part) for part in zip(*parts, strict=True))
            found.append(Column(f"{label} - {tag}" if label else tag, x, y, tag, label))
    losses = [column.metric or "" for column in found if names.role_of(column.metric or "") == "train_loss"]
    keras = bool(losses) and all(loss.endswith("epoch_loss") for loss in losses)
    notes = [note for events in files.values() for note in events.notes]
    return assemble("tensorboard", found, x_counts="epochs" if keras else None, notes=notes)


def _without_split_folder(
    folder: PurePosixPath, scalars: dict[str, Points]
) -> tuple[PurePosixPath, dict[str, Points]]:
    """Keras and add_scalars write one run's training and validation under one tag, in sibling folders."""
    scalars = {tag: points for tag, points in scalars.items() if not names.is_bookkeeping(tag)}
    own = set(names.words(folder.name)) - {word for tag in scalars for word in names.words(tag)}
    if own and own <= names.TRAINING | names.VALIDATION and not any(map(names.is_split, _losses(scalars))):
        return folder.parent, {f"{folder.name}/{tag}": points for tag, points in scalars.items()}
    return folder, scalars


def _losses(scalars: dict[str, Points]) -> list[str]:
    return [tag for tag in scalars if names.role_of(tag) != "other" and "_vs_" not in tag]


def _continues(run: Run, folder: PurePosixPath, scalars: dict[str, Points]) -> bool:
    shared = [tag for tag in _losses(scalars) if tag in run.scalars]
    if not shared:
        return folder == run.folder
    if folder != run.folder and folder.parent != run.folder.parent:
        return False
    # A fresh run logs its first loss within one interval of step 0; a resumed one starts later.
    tag = max(shared, key=lambda tag: len(scalars[tag][0]))
    steps, earlier = scalars[tag][0], run.scalars[tag][0][0]
    interval = steps[1] - steps[0] if len(steps) > 1 else 0
    return steps[0] > max(earlier[0], interval) or (steps[0] > earlier[-1] and folder == run.folder)


def _label(run: Run, runs: list[Run]) -> str:
    alone = sum(other.path.parent == run.path.parent for other in runs) == 1
    return str(run.path.parent if alone and run.path.parent.name else run.path)
