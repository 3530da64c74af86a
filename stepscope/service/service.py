"""Take an interface's request to the pool, and hand back its events. Nothing here renders anything."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from engines.errors import UserError
from engines.events import Done, Event, Failed, Generate, Request, Score, Token
from engines.identity import stamp_of
from stepscope.catalog import Cancelled, Catalog, UnknownModel, load_registry
from stepscope.catalog.registry.schema import Entry, Registry
from stepscope.curves import Log
from stepscope.pool.loading.fidelity_check import Checks
from stepscope.pool.loading.load_job import LoadJob
from stepscope.pool.loading.reference import ReferenceProcess
from stepscope.pool.process.in_flight import wait_for_all
from stepscope.pool.scheduling.pool import Pool
from stepscope.pool.scheduling.resident import Lease, Resident
from stepscope.pool.scheduling.supervisor import Supervisor
from stepscope.service import device, remote
from stepscope.service.abilities import abilities_of
from stepscope.service.exaggeration import Exaggerator
from stepscope.service.idle_loop import IdleLoop
from stepscope.service.privacy import for_visitor, published
from stepscope.service.requests import MAX_MODELS, MAX_SCORED_CHARACTERS, Ask, checked_text, to_generate
from stepscope.service.results import Stream
from stepscope.service.settings import SPACE_DISK, Settings, home, on_space, read_env_settings
from stepscope.service.telemetry import SAMPLE_SECONDS, ExpertStats, Meter
from stepscope.service.visitors import Quota

log = logging.getLogger(__name__)

Job = tuple[Entry, Request | None]  # with no request, the model is only loaded


def _is_leased(entry: Entry, request: Request | None) -> bool:
    """Say whether a job needs a lease from `launch`. An exaggerated reply leases its two models itself."""
    is_exaggerated = isinstance(request, Generate) and bool(request.exaggerate)
    return abilities_of(entry).runs_here and not is_exaggerated


class Service:
    def __init__(self, settings: Settings) -> None:
        self._registry_file = settings.registry_path()
        self._registry_stamp = stamp_of(self._registry_file)
        registry = load_registry(self._registry_file)
        self.settings = settings
        self.catalog = Catalog(
            registry,
            settings.sources,
            home=home(),
            options=settings.options,
            disk=self._disk_cap(registry),
            default_model=settings.default_model,
            wait=settings.wait,
            restrict=published if settings.is_public else None,
        )
        if settings.default_model or not self.catalog.is_waiting:
            self.entry(None)  # a wrong default model is the owner's mistake, so it shows now
        self._env = read_env_settings()
        self.pool = Pool(settings.caps(registry), self._load, settings.hardware)
        self.supervisor = Supervisor(self.pool, self._env.hang_timeout)
        self.checks = Checks(ReferenceProcess(self.pool, self.supervisor), enabled=self._env.check)
        self.meter = Meter(self.supervisor.others_rss)
        self._device_untold = threading.Lock()  # whoever tells of it takes this, for good
        self.expert_stats = ExpertStats()
        self.closed = threading.Event()
        self.exaggerator = Exaggerator(self.pool, self.catalog, self.metered)
        self.scores: dict[str, dict[str, float]] = {}  # on its run's suite: by checkpoint, then by measure
        self.idle = IdleLoop(self.pool, self.closed)
        self.reviews_unasked = self._env.review if settings.review is None else settings.review
        each = self._env.max_per_visitor
        self.in_progress = Quota(
            each,
            2 * each,
            self._env.max_queue,
            f"One visitor may have {each} requests in progress. Wait for some of yours to end. "
            "The owner can raise STEPSCOPE_MAX_PER_VISITOR.",
            "The queue is full. Try again in a few seconds. "
            "The owner can raise STEPSCOPE_MAX_QUEUE and STEPSCOPE_MAX_PER_VISITOR.",
        )

    def __enter__(self) -> "Service":
        return self

    def __exit__(self, *_: object) -> None:
        self.closed.set()
        self.pool.close()
        self.supervisor.close()
        self.catalog.close()

    def start(self) -> None:
        """Begin what a server does in the background: watch, measure, and fetch what the registry asks for."""
        self.catalog.start()
        self.checks.in_background = True
        self.supervisor.keeps_spare = self.settings.hardware.llama != "absent"
        self.meter.sample([])
        for job in (self._keep_house, self._prepare, self._follow_registry):
            threading.Thread(target=job, name=job.__name__, daemon=True).start()

    @property
    def registry(self) -> Registry:
        """The runs and checkpoints that are available at this moment."""
        return self.catalog.registry

    @property
    def entries(self) -> list[Entry]:
        return [entry for run in self.registry.runs for entry in run.checkpoints]

    @property
    def problems(self) -> list[str]:
        """What is wrong with sources and logs, in words for the owner."""
        return self.catalog.problems

    def add(self, *sources: str, single: bool = False, with_base: bool = False) -> list[Entry]:
        """Add the checkpoints of the owner's ids, runs or sources. With `single`, each must hold just one.

        A run comes with its base, and with `with_base` so does a lone adapter.
        """
        alone = with_base and len(sources) == 1
        return [entry for source in sources for entry in self.catalog.add_all(source, single, alone)]

    def log(self, run: str, stage: str | None) -> Log | None:
        return self.catalog.log(run, stage)

    def download_size(self, entry: Entry) -> int | None:
        return self.catalog.download_size(entry)

    def stop_replies(self) -> None:
        """End every reply in progress with a message, and let no other begin."""
        self.pool.close()

    def entry(self, model: str | None) -> Entry:
        """The checkpoint with this id or alias; the default one for no name."""
        name = model or self.settings.default_model or self.catalog.registry.default_model
        if not name and self.catalog.is_waiting:
            raise UnknownModel("No checkpoint has been saved yet. Try again after the first one.")
        return self.catalog.get(name or "")

    def load(self, model: str | None, visitor: str = "") -> Stream:
        """Load a model. The stream has one channel, which ends with Ready or Failed."""
        return self.launch([(self.entry(model), None)], visitor)

    def unload(self, model: str | None, visitor: str = "") -> bool:
        bases = (resident.entry for resident in self.pool.visible() if resident.entry.id == model)
        entry = next(bases, None) or self.entry(model)  # an adapter's base need not be listed itself
        return self.pool.unload(self.catalog.key(entry), entry, visitor)

    def compare(self, asks: Sequence[Ask], visitor: str = "", blind: bool = False) -> Stream:
        """Run each ask on a channel. Models that do not fit together take turns, the resident ones first."""
        if not 1 <= len(asks) <= MAX_MODELS:
            raise UserError(f"Name between 1 and {MAX_MODELS} models, not {len(asks)}.")
        return self.launch([(self.entry(ask.model), self.request_for(ask)) for ask in asks], visitor, blind)

    def score(self, model: str | None, text: str, visitor: str = "") -> Stream:
        request = Score(checked_text(text, "text", MAX_SCORED_CHARACTERS))
        return self.launch([(self.entry(model), request)], visitor)

    def request_for(self, ask: Ask) -> Generate:
        """Put an ask in the terms of its checkpoint's kind and template."""
        entry = self.entry(ask.model)
        since = self._since(entry, ask.since) if ask.exaggerate else ""
        routes = ask.routes and self.settings.watch_experts
        return to_generate(entry, replace(ask, since=since, routes=routes))

    def _since(self, entry: Entry, model: str) -> str:
        """Find the checkpoint to exaggerate from: the one named, or else the first of its run."""
        first_of_run = next((other for other in self.entries if other.run == entry.run), entry)
        since = self.entry(model) if model else first_of_run
        if since.id == entry.id:
            raise UserError(f"{entry.label} has nothing before it to exaggerate from. Name one with `since`.")
        return since.id

    def launch(self, jobs: Sequence[Job], visitor: str = "", blind: bool = False) -> Stream:
        """Run each job on a channel. `visitor` is whom the work counts against; the owner has no name."""
        wanted = [(self.catalog.key(entry), entry) for entry, request in jobs if _is_leased(entry, request)]
        if visitor:
            self.in_progress.take(visitor, len(jobs))
        stream = Stream(len(jobs))
        leases = iter(self.pool.acquire(wanted, visitor, blind))
        for channel, job in enumerate(jobs):
            lease = next(leases) if _is_leased(*job) else None
            arguments = (stream, channel, job, lease, visitor)
            threading.Thread(target=self._run_channel, args=arguments, name="channel", daemon=True).start()
        return stream

    def tell_device(self) -> None:
        """Tell the owner, once, where models run."""
        if self._device_untold.acquire(blocking=False):
            device.tell(self.settings.hardware)

    def _load(self, resident: Resident) -> None:
        hardware = self.settings.hardware
        if hardware.uses_gpu or hardware.problem:  # a command on a machine with no GPU has nothing to tell
            self.tell_device()
        LoadJob(
            resident,
            self.catalog,
            self.pool,
            self.supervisor,
            self.checks,
            self.settings.device,
            self.settings.slots,
        ).run()

    def _run_channel(self, stream: Stream, channel: int, job: Job, lease: Lease | None, visitor: str) -> None:
        (entry, request), cancel = job, stream.cancelled[channel]

        def put(event: Event) -> None:
            stream.put(channel, for_visitor(event, entry) if visitor else event)

        try:
            if isinstance(request, Generate) and request.exaggerate:
                wait_for_all([self.exaggerator.start(entry, request, put, cancel, visitor)], cancel)
                return
            if lease is None:
                remote.run(entry, request, put, cancel)
                return
            worker, ready = self.pool.wait(lease, put, cancel)
            if request:
                self.pool.wait_for_slot(lease, put, cancel)
            put(ready)
            if request:
                worker.run(request, self.metered(lease, put), cancel)
        except Cancelled:
            put(Done("cancelled"))
        except UserError as error:
            put(Failed.of(error))
        except Exception as error:
            log.exception("A request to %s failed", entry.id)
            put(Failed(f"Stepscope failed with {type(error).__name__}. Try again."))
        finally:
            if lease:
                self.pool.release(lease)
            if visitor:
                self.in_progress.give_back(visitor)
            stream.close_channel()

    def metered(self, lease: Lease, put: Callable[[Event], None]) -> Callable[[Event], None]:
        """Wrap a request's sink, so that the telemetry counts its events."""
        resident = lease.resident
        asked_at: float | None = time.monotonic()

        def measure(event: Event) -> None:
            nonlocal asked_at
            if isinstance(event, Token) and not lease.blind:  # a speed would tell which model it is
                self.meter.count_token()
                resident.probes = event.probes or resident.probes
                if event.experts:
                    self.expert_stats.observe(resident, event.experts)
                if asked_at is not None:
                    self.meter.last_first_token, asked_at = time.monotonic() - asked_at, None
            elif isinstance(event, Done) and event.tokens_per_second and not lease.blind:
                self.meter.last_reply_speed = event.tokens_per_second
            elif isinstance(event, Failed) and event.cause == "overflow":
                event = Failed(resident.on_overflow() or event.message, event.cause)
            put(event)

        return measure

    def _keep_house(self) -> None:
        while not self.closed.wait(SAMPLE_SECONDS):
            self.pool.unload_idle()
            self.pool.retire_outdated()
            self.meter.sample(self.pool.residents())

    def _follow_registry(self) -> None:
        """Read the registry again once an edit has stood still for a moment, since an editor may write in parts."""
        seen = self._registry_stamp
        while not self.closed.wait(SAMPLE_SECONDS):
            before, seen = seen, stamp_of(self._registry_file)
            if seen == before and seen != self._registry_stamp:
                self._registry_stamp = seen
                try:
                    registry = load_registry(self._registry_file)
                    self.catalog.restate(registry)
                except UserError as error:
                    log.warning(
                        "The edit to the registry is not used, and the last good one stays: %s", error
                    )
                    continue
                self.pool.set_caps(self.settings.caps(registry))
                self.catalog.disk.cap = self._disk_cap(registry)
                log.info("The registry was read again.")

    def _disk_cap(self, registry: Registry) -> int | None:
        return self.settings.disk or registry.disk or (SPACE_DISK if on_space() else None)

    def _prepare(self) -> None:
        if self.settings.sources:  # the owner came for those, not for the registry's opening models
            return
        registry = self.catalog.registry
        for model in registry.preload[: self.pool.caps.max_resident]:
            if self.pool.closed:
                return
            for batch in self.load(model).batches(interval=1):
                for _, event in batch:
                    if isinstance(event, Failed) and not self.pool.closed:
                        log.warning("%s was not loaded at start: %s", model, event.message)
        for model in registry.download:
            try:
                self.catalog.fetch(self.entry(model), lambda _: None, self.closed)
            except Cancelled:
                return
            except UserError as error:
                log.warning("%s was not downloaded at start: %s", model, error)
