"""Where a batch's requests run. A back end takes engine requests and gives events; it stores and retries nothing.

A new one is a module here with a `Backend`, and a line in `Batch._backends`. One that runs several checkpoints in
one pass sets `checkpoints_at_once`: that many sessions are then open together, each called from its own thread.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Protocol

from engines.events import Event, Request
from stepscope.catalog.registry.schema import Entry
from stepscope.service.abilities import Abilities
from stepscope.service.batch.keys import KeyedBy, Keys

Listener = Callable[[int, Event], None]  # hears each event after its request's index, in any thread


class WorkerLost(Exception):
    """The machine that held a session is gone. Another session may carry on."""


class Session(Protocol):
    """One checkpoint on one back end."""

    def keys(self, entry: Entry, keyed_by: KeyedBy) -> Keys | None:
        """Identify its own checkpoint or a partner. Give None if that cannot be done, or not before a load."""

    def is_current(self) -> bool:
        """Say whether all that it has identified is still as it was."""

    def run(self, requests: Sequence[Request | None], hear: Listener) -> None:
        """Run these together, and return after the last event. None only loads the model.

        It raises `UserError` if the model cannot be loaded, and `Cancelled` if it was stopped.
        """

    def widen_context(self, needed: int) -> bool:
        """Run with so many tokens of context from now on, or as near as may be. Say whether that is any more."""

    def close(self) -> None: ...


class Backend(Protocol):
    checkpoints_at_once: int
    identifies: bool  # it can tell which weights answer, so its answers can be stored

    def abilities(self, entry: Entry) -> Abilities | None:
        """Say what it can do with this checkpoint, or give None if it cannot run it."""

    def open(self, entry: Entry, partners: Sequence[Entry], cancel: threading.Event) -> Session: ...
