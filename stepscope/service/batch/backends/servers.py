"""The back end of other people's servers, which send only text."""

import threading
from collections.abc import Sequence
from functools import partial

from engines.events import Request
from stepscope.catalog.registry.schema import Entry
from stepscope.service import remote
from stepscope.service.abilities import TEXT_ONLY, Abilities
from stepscope.service.batch.backends import Listener
from stepscope.service.batch.keys import KeyedBy


class RemoteServers:
    checkpoints_at_once = 1  # several may be on one server, which would have to swap them
    identifies = False

    def abilities(self, entry: Entry) -> Abilities | None:
        return TEXT_ONLY if entry.remote else None

    def open(self, entry: Entry, partners: Sequence[Entry], cancel: threading.Event) -> "RemoteSession":
        return RemoteSession(entry, cancel)


class RemoteSession:
    def __init__(self, entry: Entry, cancel: threading.Event) -> None:
        self._entry = entry
        self._cancel = cancel

    def keys(self, entry: Entry, keyed_by: KeyedBy) -> None:
        return None

    def is_current(self) -> bool:
        return True

    def run(self, requests: Sequence[Request | None], hear: Listener) -> None:
        # One at a time: nothing tells how many the server can take, and a refusal would fail the checkpoint.
        for index, request in enumerate(requests):
            remote.run(self._entry, request, partial(hear, index), self._cancel)

    def widen_context(self, needed: int) -> bool:
        return False

    def close(self) -> None:
        """Do nothing, since each request has closed its own connection."""
