"""Bring a model from its source to a worker that is ready. Each load runs in a thread of its own."""

import logging
from dataclasses import replace
from functools import partial

from engines import readers
from engines.errors import UserError
from engines.events import Failed, Progress
from engines.ladder import Ladder, can_narrow
from engines.spec import Device, Facts, ModelSpec
from stepscope.catalog import Cancelled, Catalog, on_demand
from stepscope.pool.checks import Checks
from stepscope.pool.climb import Climb
from stepscope.pool.crew import Crew
from stepscope.pool.placing import Placing, too_large
from stepscope.pool.pool import Caps, Pool
from stepscope.pool.resident import Resident
from stepscope.units import show_bytes

log = logging.getLogger(__name__)


class Loader:
    def __init__(
        self, catalog: Catalog, caps: Caps, *, device: Device, check: bool, hang_seconds: float
    ) -> None:
        self.pool = Pool(caps, self._load)
        self.crew = Crew(self.pool, hang_seconds)
        self.checks = Checks(enabled=check)
        self._catalog = catalog
        self._device = device

    def close(self) -> None:
        self.pool.close()
        self.crew.close()

    def _load(self, resident: Resident) -> None:
        try:
            with self._catalog.hold(resident.entry) as keep:
                spec, facts = self._fetch(resident)
                spec, resident.facts = replace(spec, device=self._device), facts
                placing = Placing(self.pool, self.crew, resident, facts)
                if facts.format != "gguf" and can_narrow(spec):
                    ladder = Ladder(spec, self._catalog.native_folder)
                    resident.identity = ladder.identity
                    make_room = partial(self._catalog.make_room, resident.entry)
                    Climb(placing, ladder, self.checks, make_room, keep).run()
                else:
                    resident.identity = self._catalog.identify(spec)
                    keep([spec.supply.folder] if spec.supply and spec.supply.folder else [])
                    placing.publish(*placing.start(placing.place(spec)))
                self._catalog.tidy()
                resident.abandoned.wait()  # its files are held for as long as it is resident
        except Cancelled:
            self.pool.remove(resident)
        except UserError as error:
            self.pool.remove(resident, Failed(str(error)))
        except Exception as error:
            log.exception("Loading %s failed", resident.entry.id)
            self.pool.remove(resident, Failed(f"{resident.entry.label} could not be loaded: {error}"))

    def _fetch(self, resident: Resident) -> tuple[ModelSpec, Facts]:
        entry = resident.entry

        def admit(spec: ModelSpec, facts: Facts) -> None:
            Placing(self.pool, self.crew, resident, facts).fit(spec)

        if entry.expert_cache:
            return on_demand.prepare(self._catalog, entry, resident.report, resident.abandoned, admit)
        if not self._catalog.is_local(entry):
            resident.report(Progress("downloading"))
            is_gguf = entry.format == "gguf" or ".gguf" in entry.source.lower()
            # Other formats may be stored in float32, and then run in a half or a quarter of their size.
            shrink = 1 if is_gguf else 4 if entry.precision == "q8" else 2
            least, cap = (self._catalog.weight_bytes(entry) or 0) // shrink, self.pool.caps.ram
            if least > cap:
                raise too_large(resident, f"at least {show_bytes(least)}", cap, may_have_experts=is_gguf)
        spec = self._catalog.fetch(entry, resident.report, resident.abandoned)
        return spec, readers.inspect(spec)
