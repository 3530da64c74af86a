"""Fetch two checkpoints and measure how far their weights moved. No model is loaded."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from engines import readers
from engines.errors import ModelError, UserError
from engines.readers.tensors import Tensor
from stepscope.analysis.movement import movement
from stepscope.catalog.schema import Entry
from stepscope.service.errands import TICK, Errand, checked_entries
from stepscope.service.service import Service
from stepscope.service.stream import Stream

_reading = threading.Lock()  # one pair at a time, so that it never takes more than a core from the models


@dataclass(frozen=True)
class Reading:
    share: float


@dataclass(frozen=True)
class Moved:
    result: dict[str, Any]


def start(service: Service, before: str, after: str, visitor: str = "") -> Stream:
    """One lane, which has Moved before its Done, or else ends with Failed."""
    entries = checked_entries(service, [before, after])
    for entry in entries:
        if entry.remote or entry.expert_cache or entry.init:
            raise UserError(
                f"The weights cannot be compared: those of {entry.label} are not all on this server."
            )

    def work(errand: Errand) -> None:
        with service.catalog.hold(entries[0]), service.catalog.hold(entries[1]):
            try:
                errand.put(0, Moved(_measure(errand, *(_tensors(errand, entry) for entry in entries))))
            except ModelError:  # a reader's message names the owner's files
                raise UserError(
                    "The weights could not be read. They may be being saved: try again."
                ) from None

    return Errand(service, 1, visitor).start(work)


def _tensors(errand: Errand, entry: Entry) -> Mapping[str, Tensor]:
    spec = errand.service.catalog.local_spec(entry)
    if spec is None:
        raise UserError(f"The weights of {entry.label} are not on this server now. Load it, and try again.")
    return readers.tensors_of(spec)


def _measure(errand: Errand, before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> dict[str, Any]:
    told = time.monotonic()

    def on_progress(share: float) -> None:
        nonlocal told
        errand.check()
        if time.monotonic() - told > 0.2:
            told = time.monotonic()
            errand.put(0, Reading(share))

    while not _reading.acquire(timeout=TICK):
        errand.check()
    try:
        return movement(before, after, on_progress)
    finally:
        _reading.release()
