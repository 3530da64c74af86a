"""Load a checkpoint in the fastest way that stays true to it: convert, check, and step down on failure."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from engines import footprint
from engines.errors import ModelError, UserError
from engines.events import Failed, Progress, Ready
from engines.ladder import Ladder, Verdict
from engines.spec import ModelSpec
from stepscope.catalog import Cancelled
from stepscope.pool.checks import Check, Checks, Outcome
from stepscope.pool.messages import Prepare
from stepscope.pool.placing import Placing
from stepscope.pool.worker import Worker

log = logging.getLogger(__name__)

BEING_CHECKED = "Still being checked against float32, so this answer may yet turn out to be wrong."

OVERFLOWED = Verdict(failure="its numbers overflowed float16")


class Climb:
    def __init__(
        self,
        placing: Placing,
        ladder: Ladder,
        checks: Checks,
        make_room: Callable[[int], None],
        keep: Callable[[Iterable[Path]], None],
    ) -> None:
        self._placing = placing
        self._pool, self._resident = placing.pool, placing.resident
        self._ladder = ladder
        self._checks = checks
        self._make_room = make_room
        self._keep = keep  # from the disk cap
        self._unchecked = None if checks.enabled else "the owner turned the check off"
        self._just_converted = False

    def run(self) -> None:
        """Return once the model is open to requests and its check has ended."""
        while True:
            way, notes = self._ladder.choose()
            way = self._placing.place(way)
            self._keep([way.converted] if way.converted else [])
            if not self._ladder.is_prepared(way):
                self._prepare(way)
                continue
            worker, ready = self._placing.start(way)
            if way.precision == "float32":
                return self._placing.publish(worker, ready, notes)
            if isinstance(ready, Failed):
                self._step_down(way, ready)
            elif self._open(
                way, worker, replace(ready, notes=ready.notes + notes, stamp=self._ladder.identity.stamp)
            ):
                return None
            worker.stop()

    def _prepare(self, way: ModelSpec) -> None:
        ladder = self._ladder
        if way.converted:
            try:
                self._make_room(footprint.weights(way, self._placing.facts))
            except UserError:
                ladder.decline("there is no room on the disk for a converted copy")
                return
        self._resident.report(Progress("converting" if way.converted else "loading"))
        worker = self._placing.hire()
        outcome = worker.perform(Prepare(ladder.spec, ladder.folder, ladder.declined), self._resident.report)
        worker.stop()
        self._just_converted = True
        if isinstance(outcome, Failed) and outcome.cause == "disk":
            ladder.decline(outcome.message)
        elif isinstance(outcome, Failed):
            raise ModelError(outcome.message)
        elif not (ladder.identity.is_current() and ladder.is_prepared(ladder.choose()[0])):
            raise ModelError(f"{self._resident.entry.label} changed while it was being loaded. Try again.")

    def _step_down(self, way: ModelSpec, failure: Failed) -> None:
        if self._resident.abandoned.is_set():
            raise Cancelled
        if failure.cause == "overflow":
            self._ladder.record(way, OVERFLOWED)
        elif not way.converted or failure.cause == "ended":
            raise ModelError(failure.message)
        elif self._just_converted:
            self._ladder.decline(failure.message.partition(". ")[0].rstrip("."))
        else:  # an old conversion may have been damaged
            way.converted.unlink(missing_ok=True)

    def _open(self, way: ModelSpec, worker: Worker, ready: Ready) -> bool:
        """Open the model to requests, with its check done, begun or excused. False if it must be loaded again."""
        if way.precision == "float16":
            self._resident.on_overflow = lambda: self._overflowed(way)
        verdict, name = self._ladder.verdict(way), self._ladder.name(way)
        check = Check(way, self._placing.facts, self._ladder.folder, self._ladder.filler)
        excuse = self._unchecked or self._checks.excuse(check, self._pool.caps.ram, self._resident.reserved)
        if verdict.kl is not None or excuse:
            self._placing.publish(
                worker, _labelled(ready, verdict if verdict.kl is not None else str(excuse))
            )
            return True

        with self._checks.joined(name) as (outcome, is_ours):
            if is_ours and (failure := check.probe(worker)):
                if failure.cause == "overflow" or worker.failure:
                    self._step_down(way, failure)
                    return False
                outcome.set_result(failure.message.rstrip("."))
            elif is_ours and not self._checks.in_background:
                worker.stop()  # its place is then the check's, so commands need no more memory than one of them
                self._pool.reserve(self._resident, check.needed)
                self._resident.report(
                    Progress("loading", detail="Checking against float32 (first time only)")
                )
                self._settle(way, outcome, check.measure(self._placing.hire()))
                self._unchecked = measured if isinstance(measured := outcome.result(), str) else None
                return False
            if outcome.done() and isinstance(why := outcome.result(), str):
                self._placing.publish(worker, _labelled(ready, why))
                return True
            check_id, settled = self._checks.expect()
            try:
                early = replace(ready, check="being checked", check_id=check_id)
                self._placing.publish(worker, replace(early, notes=(*ready.notes, BEING_CHECKED)))
                if is_ours:
                    with self._checks.turn, self._pool.lend(check.needed, sparing=self._resident):
                        reference = self._placing.crew.hire(check.needed, background=True)
                        self._settle(way, outcome, check.measure(reference))
                settled.set_result(self._conclude(ready, outcome.result()))
            finally:
                if not settled.done():
                    settled.set_result(None)
        return True

    def _settle(self, way: ModelSpec, outcome: Future[Outcome], measured: Outcome) -> None:
        if not self._ladder.identity.is_current():  # float32 may have been loaded from other weights
            measured = "its files changed during the check"
        if isinstance(measured, Verdict):
            self._ladder.record(way, measured)
        outcome.set_result(measured)

    def _conclude(self, ready: Ready, outcome: Outcome) -> Ready | None:
        if not (isinstance(outcome, Verdict) and outcome.failure):
            self._pool.publish(self._resident, ready := _labelled(ready, outcome))
            return ready
        if not self._resident.abandoned.is_set():
            log.warning("%s failed its check: %s.", self._resident.entry.id, outcome.failure)
            self._pool.retire(self._resident)
            threading.Thread(target=self._load_again, name="reload", daemon=True).start()
        return None

    def _load_again(self) -> None:
        """So that its pane says why, without waiting for the next prompt."""
        with suppress(UserError, Cancelled):
            (lease,) = self._pool.acquire(
                [(self._resident.key, self._resident.entry)], blind=self._resident.is_hidden
            )
            try:
                self._pool.wait(lease, lambda _: None, threading.Event())
            finally:
                self._pool.release(lease)

    def _overflowed(self, way: ModelSpec) -> str:
        self._ladder.record(way, OVERFLOWED)
        self._pool.retire(self._resident)
        return "The model's numbers overflowed float16. Try again, and it will run in a wider precision."


def _labelled(ready: Ready, outcome: Outcome) -> Ready:
    if isinstance(outcome, str):
        return replace(
            ready, check="not checked", notes=(*ready.notes, f"Not checked against float32: {outcome}.")
        )
    added = (f"Rounding to 8 bits moved its answers from float32's by a mean KL of {outcome.kl:.1e}.",)
    return replace(
        ready,
        check="checked",
        kl=outcome.kl,
        notes=ready.notes + (added if ready.precision == "Q8_0" else ()),
    )
