"""What a large model will take, said before it is loaded. A very large one waits for the visitor's word."""

import threading
import time
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from engines.errors import UserError
from stepscope.catalog import Cancelled
from stepscope.catalog.registry.schema import Entry
from stepscope.components.markup import macros
from stepscope.components.sync import Job, Visit
from stepscope.features.experts.plan import plan
from stepscope.service import Service, status
from stepscope.service.abilities import abilities_of
from stepscope.service.privacy import without_paths

SHOWN = 1e9  # bytes from which the plan is shown beside the load
ASKED = 10e9  # and from which the load waits for a yes
PLAN_SECONDS = 120  # that a plan is reused for, since making one takes a sample of the line

_plans: dict[str, tuple[float, dict[str, Any] | str]] = {}
_planning = threading.Lock()  # two at once would halve each other's bandwidth
_approved: WeakKeyDictionary[Visit, set[str]] = WeakKeyDictionary()


def _recent_plan(service: Service, job: Job, entry: Entry) -> dict[str, Any] | str:
    while not _planning.acquire(timeout=0.2):
        job.check()
    try:
        if _plans.get(entry.id, (0,))[0] < time.monotonic():
            _plans[entry.id] = time.monotonic() + PLAN_SECONDS, plan(service, entry)
    except UserError as error:
        _plans[entry.id] = time.monotonic() + 5, without_paths(str(error), entry)
    finally:
        _planning.release()
    return _plans[entry.id][1]


def approve(service: Service, job: Job, entries: Sequence[Entry]) -> None:
    """Return once these may all be loaded. A no cancels the job."""
    show, approved = macros("experts/plan.html"), _approved.setdefault(job.state.visit, set())
    for entry in entries:
        is_large = (entry.size or 0) >= SHOWN or (entry.expert_cache and not entry.size)
        if not (is_large and abilities_of(entry).runs_here):
            continue
        if entry.id in approved or entry.id in status.states(service):
            continue
        job.shown = show.working(entry)
        needs = _recent_plan(service, job, entry)
        job.check()
        # The load will meet the same trouble and report it; but one that large does not start unannounced.
        if isinstance(needs, str):
            asks = (entry.size or 0) >= ASKED
        else:
            asks = needs["file_bytes"] >= ASKED or not needs["fits"]
        job.shown = show.needs(entry, needs, asks)
        if asks and not job.ask(job.shown):
            raise Cancelled
        approved.add(entry.id)
