"""TensorBoard's event files, of which only scalars are kept. A resumed run is joined up; separate runs stay so."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import numpy as np

from stepscope.curves import names
from stepscope.curves.assemble import Column, assemble, check_series_count
from stepscope.curves.series import Log, LogError

HEAD = struct.Struct("<QI")  # the payload's length, and that length's checksum
LARGEST_RECORD = 256_000_000
Points = tuple["array[float]", "array[float]"]


@dataclass
class Events:
    scalars: dict[str, Points] = field(default_factory=lambda: defaultdict(lambda: (array("d"), array("d"))))
    started: float = 0  # wall time
    notes: list[str] = field(default_factory=list)


def _masked(checksum: int) -> int:
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


def recognises(head: bytes) -> bool:
    import google_crc32c

    return len(head) >= HEAD.size and HEAD.unpack_from(head)[1] == _masked(google_crc32c.value(head[:8]))


def read(file: BinaryIO) -> Events:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    events, not_scalars = Events(), set()
    for payload in _records(file, events.notes):
        try:
            event = Event.FromString(payload)
        except DecodeError:
            raise LogError(
                "its records are not TensorBoard events. Give an events.out.tfevents file."
            ) from None
        events.started = events.started or event.wall_time
        for value in event.summary.value:
            number, tag = value.simple_value, value.tag
            if not number and not value.HasField("simple_value"):  # asking is slow
                if not value.HasField("tensor") or tag in not_scalars:
                    continue
                # A writer may name the plugin only the first time that it uses a tag.
                if value.metadata.plugin_data.plugin_name not in ("", "scalars"):
                    not_scalars.add(tag)
                    continue
                number = _scalar(value.tensor)
            if number is not None:
                steps, values = events.scalars[tag]
                steps.append(event.step)
                values.append(number)
    check_series_count(len(events.scalars))
    return events


def _records(file: BinaryIO, notes: list[str]) -> Iterator[bytes]:
    from google_crc32c import value as checksum

    lengths: dict[bytes, int] = {}  # few distinct heads occur, so each is checked once
    damaged = 0
    for head in iter(lambda: file.read(HEAD.size), b""):
        length = lengths.get(head)
        if length is None and recognises(head) and HEAD.unpack(head)[0] <= LARGEST_RECORD:
            length = lengths[head] = HEAD.unpack(head)[0]
        if length is None and len(head) == HEAD.size:
            notes.append(
                f"An event file is damaged at byte {file.tell() - len(head):,}; the rest is left out."
            )
            break
        body = b"" if length is None else file.read(length + 4)
        if length is None or len(body) < length + 4:
            notes.append("The last record is cut short and is left out.")
            break
        payload = body[:length]
        if _masked(checksum(payload)) == int.from_bytes(body[length:], "little"):
            yield payload
        else:
            damaged += 1
    if damaged:
        notes.append(f"Records that fail their checksum are left out: {damaged:,} of them.")


def _scalar(tensor: Any) -> float | None:
    """Read a tensor's one number.

    TensorFlow 2 writes a scalar as a tensor, its number either in a typed list or as raw bytes.
    """
    if tensor.tensor_shape.dim and any(dim.size != 1 for dim in tensor.tensor_shape.dim):
        return None
    from tensorboard.util.tensor_util import make_ndarray

    try:
        values = make_ndarray(tensor)
    except (KeyError, TypeError, ValueError):
        return None  # a type that holds no number
    return float(values.item()) if values.dtype.kind in "fiu" else None


@dataclass
class _LoggedRun:
    path: PurePosixPath  # of its first file
    folder: PurePosixPath  # of its latest file
    scalars: dict[str, list[Points]] = field(default_factory=dict)


def merge(files: dict[PurePosixPath, Events]) -> Log:
    """Join event files into one log. `files` has paths relative to the folder that the owner named."""
    runs: list[_LoggedRun] = []
    for path, events in sorted(files.items(), key=lambda item: (item[1].started, item[0])):
        folder, scalars = _without_split_folder(path.parent, events.scalars)
        if not scalars:
            continue
        run = next((run for run in reversed(runs) if _continues(run, folder, scalars)), None)
        if run is None:
            run = _LoggedRun(path, folder)
            runs.append(run)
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
    """Move a folder's name into its tags, if it names a split.

    Keras and add_scalars write one run's training and validation under one tag, in sibling folders.
    """
    scalars = {tag: points for tag, points in scalars.items() if not names.is_bookkeeping(tag)}
    own = set(names.words(folder.name)) - {word for tag in scalars for word in names.words(tag)}
    if own and own <= names.TRAINING | names.VALIDATION and not any(map(names.is_split, _losses(scalars))):
        return folder.parent, {f"{folder.name}/{tag}": points for tag, points in scalars.items()}
    return folder, scalars


def _losses(scalars: dict[str, Points]) -> list[str]:
    return [tag for tag in scalars if names.role_of(tag) != "other" and "_vs_" not in tag]


def _continues(run: _LoggedRun, folder: PurePosixPath, scalars: dict[str, Points]) -> bool:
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


def _label(run: _LoggedRun, runs: list[_LoggedRun]) -> str:
    alone = sum(other.path.parent == run.path.parent for other in runs) == 1
    return str(run.path.parent if alone and run.path.parent.name else run.path)
