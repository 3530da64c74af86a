"""When work that nobody is waiting for may have the cores, and the memory."""

import threading
import time

from stepscope.catalog.registry.schema import Entry
from stepscope.service.service import Service

LOOK_SECONDS = 1.0
QUIET_SECONDS = 2.0  # since a visitor's last request
UNUSED_SECONDS = 120.0  # after which a visitor's model may be evicted for it


class Visitors(threading.Event):
    """Set while a visitor wants any model, so that the work stops and the cores are theirs."""

    def __init__(self, service: Service) -> None:
        super().__init__()
        self._service, self.last_seen = service, 0.0

    def is_set(self) -> bool:
        if any(lease.visitor for one in self._service.pool.residents() for lease in list(one.leases)):
            self.last_seen = time.monotonic()
        return self._service.closed.is_set() or time.monotonic() - self.last_seen < QUIET_SECONDS


def has_room(service: Service, entry: Entry) -> bool:
    """Without evicting what a visitor has lately used. An adapter takes none if its run's base is there."""
    residents = service.pool.residents()
    own = [one for one in residents if not one.base]
    is_there = any(one.entry.id == entry.id or (one.base and one.entry.run == entry.run) for one in residents)
    if is_there or len(own) < service.pool.caps.max_resident:
        return True
    oldest = min(own, key=lambda one: one.last_used)
    return not oldest.last_visitor or time.monotonic() - oldest.last_used > UNUSED_SECONDS
