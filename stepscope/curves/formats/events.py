"""One TensorBoard event file: checksummed records, each a protobuf Event. Only scalars are kept."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from stepscope.curves.assemble import check_series_count
from stepscope.curves.series import LogError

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
            if not number and (kind := value.WhichOneof("value")) != "simple_value":  # asking is slow
                if kind != "tensor" or tag in not_scalars:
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
    while head := file.read(HEAD.size):
        length = lengths.get(head)
        if length is None and recognises(head) and HEAD.unpack(head)[0] <= LARGEST_RECORD:
            length = lengths[head] = HEAD.unpack(head)[0]
        if length is None and len(head) == HEAD.size:
            notes.append(
                f"An event file is damaged at byte {file.tell() - len(head):,}; the rest is left out."
            )
            break
        if length is None or len(body := file.read(length + 4)) < length + 4:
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
    """TensorFlow 2 writes a scalar as a tensor, its number either in a typed list or as raw bytes."""
    if tensor.tensor_shape.dim and any(dim.size != 1 for dim in tensor.tensor_shape.dim):
        return None
    from tensorboard.util.tensor_util import make_ndarray

    try:
        values = make_ndarray(tensor)
    except (KeyError, TypeError, ValueError):
        return None  # a type that holds no number
    return float(values.item()) if values.dtype.kind in "fiu" else None
