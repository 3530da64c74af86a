"""The one object through which the application sees checkpoints. It loads no model and draws nothing."""

import hashlib
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from engines.errors import UserError
from engines.events import Progress
from engines.spec import ModelSpec
from stepscope.catalog import files, layouts
from stepscope.catalog.discovery import Discovery
from stepscope.catalog.disk import Disk
from stepscope.catalog.errors import Offline, UnknownModel, quoted, suggestion
from stepscope.catalog.facts import PASSED_ON, Inspector
from stepscope.catalog.fetching import Fetcher
from stepscope.catalog.fields import parse_options
from stepscope.catalog.logs import Logs
from stepscope.catalog.naming import Ids
from stepscope.catalog.offer import Offer
from stepscope.catalog.schema import Entry, Registry
from stepscope.catalog.snapshots import Builder, Snapshot
from stepscope.catalog.sources import parse_source
from stepscope.catalog.twins import Twins, canonical
from stepscope.curves import Log, LogError

logger = logging.getLogger(__name__)

WATCH_EVERY = 0.7  # seconds
RETRY_EVERY = 60.0  # seconds, for a remote run that could not be listed


class Catalog:
    def __init__(
        self,
        registry: Registry | None,
        sources: Sequence[str] = (),
        *,
        home: Path,
        options: Mapping[str, str] | None = None,
        disk: int | None = None,
    ) -> None:
        self._stated = registry = registry or Registry(runs=())
        self._lock = threading.RLock()  # never held across the network or a long read
        self._searching = threading.Lock()
        self._closed = threading.Event()
        self._threads: list[threading.Thread] = []
        self._failures: dict[str, str] = {}
        self._holds: Counter[str] = Counter()
        self._held_files: dict[str, set[Path]] = {}
        self._version = 0

        inspector = Inspector()
        self._disk = Disk(home.absolute(), disk or registry.disk, self._files_in_use)
        self._fetcher = Fetcher(home, self._disk, inspector)
        self._logs = Logs(home, self._fetcher)
        self._twins = Twins(home / "fingerprints", self._fetcher.listings)
        self._builder = Builder(self._fetcher, inspector, self._logs)
        names = (name for run in registry.runs for e in run.checkpoints for name in (e.id, *e.aliases))
        run_ids = Ids(run.id for run in registry.runs)
        self._discovery = Discovery(self._fetcher, inspector, self._logs, Ids(names), run_ids)
        self._offer = Offer(registry, parse_options(options or {}), self._discovery)
        self._offer.put_first(sources)
        self._snapshot = Snapshot(registry, {}, {}, ())
        self._same: dict[str, tuple[str, ...]] = {}
        self._learn(self._offer.given() if sources else set())

    @property
    def registry(self) -> Registry:
        return self._snapshot.registry

    @property
    def version(self) -> int:
        """Rises whenever entries, their facts, their twins or their logs change."""
        return self._version

    @property
    def problems(self) -> list[str]:
        searches = (problem for slot in self._offer.slots for problem in slot.problems)
        return list(dict.fromkeys([*searches, *self._snapshot.problems, *list(self._failures.values())]))

    @property
    def native_folder(self) -> Path:
        return self._disk.native_folder

    def make_room(self, size: int) -> None:
        self._disk.make_room(size, "Converting the model", self.native_folder)

    def get(self, name: str) -> Entry:
        """By id or alias. The name may come from a visitor, so it is never taken for a path."""
        entry = self._snapshot.by_name.get(name)
        if entry is None:
            raise UnknownModel(
                f"There is no model called {quoted(name)}. {suggestion(name, self._snapshot.by_name)}"
            )
        if not self._builder.knows(entry):
            self._learn({entry.id})
        return self._snapshot.by_name.get(name, entry)

    def add(self, source: str) -> Entry:
        """For the owner only: a registry id, or a source that holds exactly one checkpoint."""
        with self._searching:
            slot, entry = self._offer.find_one(source)
            if slot:
                self._offer.slots = [*self._offer.slots, slot]
        self._learn({entry.id})
        return self.get(entry.id)

    def key(self, entry: Entry) -> str:
        """Equal for entries that one resident copy can serve."""
        places = [entry.source, entry.tokenizer, entry.base, entry.loader and entry.loader.rpartition(":")[0]]
        parts: list[object] = [getattr(entry, name) for name in PASSED_ON if name not in ("kind", "template")]
        for text in places:
            source = canonical(parse_source(text)) if text else None
            parts += [source, files.model_stamp(source) if isinstance(source, Path) else None]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]

    def is_local(self, entry: Entry) -> bool:
        try:
            return self._fetcher.cached(entry) is not None
        except UserError:
            return True  # it is here, and damaged or gone: no download would mend that

    def fetch(
        self, entry: Entry, on_progress: Callable[[Progress], None], cancel: threading.Event
    ) -> ModelSpec:
        with self._holding(entry) as keep:
            fetched = self._fetcher.fetch(self._as_stated(entry), on_progress, cancel, keep)
        if plain := self._snapshot.plain.get(entry.id):
            self._builder.learn(plain, fetched)
            self._publish()
        return fetched.spec

    def weight_bytes(self, entry: Entry) -> int | None:
        """None where a file's size says little, as when it may hold optimizer state."""
        try:
            sizes = self._fetcher.weight_sizes(parse_source(entry.source))
        except Offline:
            return None  # the fetch that follows is more patient, and can be cancelled
        self._publish()  # a listing may have shown twins
        is_plain = all(name.lower().endswith(layouts.PLAIN_WEIGHTS) for name in sizes)
        return sum(sizes.values()) if sizes and is_plain else None

    @contextmanager
    def hold(self, entry: Entry) -> Iterator[None]:
        """While this lasts, the disk cap leaves the entry's files alone."""
        with self._holding(entry) as keep:
            with suppress(UserError):
                if fetched := self._fetcher.cached(entry):
                    keep(path for part in fetched.parts.values() for path in part.files)
            yield

    def log(self, run_id: str, stage_id: str | None) -> Log | None:
        stages = (stage for run in self.registry.runs if run.id == run_id for stage in run.stages)
        source = next((stage.log for stage in stages if stage.id == stage_id), None)
        if source is None:
            return None
        try:
            log = self._logs.read(source)
        except LogError as error:
            self._failures[source] = str(error)
            raise
        self._failures.pop(source, None)
        if self._snapshot.logs.get(source) is not log:
            self._builder.read_log(source)
            self._publish()
        return log

    def twins(self, entry: Entry) -> tuple[str, ...]:
        return self._same.get(entry.id, ())

    def refresh(self) -> None:
        """Look once at every served folder, local checkpoint and log."""
        with self._searching:
            for slot in self._offer.slots:
                if not slot.is_remote:
                    slot.look_again(self._discovery)
        self._learn(None)
        self._logs.keep_only({stage.log for run in self._offer.runs() for stage in run.stages if stage.log})

    def start(self) -> None:
        """Three threads, so that neither a slow server nor a long hash delays a new checkpoint."""
        jobs = ((self.refresh, WATCH_EVERY), (self._list_remote, RETRY_EVERY), (self._hash, WATCH_EVERY))
        with self._lock:
            if not self._threads:
                self._threads = [threading.Thread(target=self._repeat, args=job, daemon=True) for job in jobs]
                for thread in self._threads:
                    thread.start()

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join(0.5)  # one that is in a long read ends after it

    def _repeat(self, job: Callable[[], None], interval: float) -> None:
        while not self._closed.is_set():
            started = time.thread_time()
            try:
                job()
                self._failures.pop(job.__name__, None)
            except Exception as error:
                if job.__name__ not in self._failures:
                    logger.exception("Watching the checkpoints failed")
                self._failures[job.__name__] = f"Watching the checkpoints failed: {error!r}"
            # However many checkpoints there are, the models keep most of the processor.
            self._closed.wait(max(interval, min(10 * (time.thread_time() - started), 1.5)))

    def _list_remote(self) -> None:
        for slot in self._offer.slots:
            if slot.is_remote and not slot.runs and not self._closed.is_set():
                slot.look_again(self._discovery)
                self._publish()

    def _hash(self) -> None:
        self._twins.hash_lookalikes(self._builder.specs().values(), self._closed.is_set)
        self._publish()

    def _as_stated(self, entry: Entry) -> Entry:
        """Without what headers added, which an overwritten or newly fetched file may contradict."""
        is_ours = self._snapshot.by_name.get(entry.id) == entry
        return self._snapshot.plain.get(entry.id, entry) if is_ours else entry

    def _learn(self, ids: set[str] | None) -> None:
        for run in self._offer.runs():
            entries = [entry for entry in run.checkpoints if ids is None or entry.id in ids]
            for entry in entries:
                self._builder.learn(entry)
            for stage in run.stages:
                if stage.log and (ids is None or any(entry.stage == stage.id for entry in entries)):
                    self._builder.read_log(stage.log)
        self._publish()

    def _publish(self) -> None:
        with self._lock:
            snapshot = self._builder.build(self._stated, self._offer.runs(), self._offer.given())
            same = self._twins.find(snapshot.plain.values(), self._builder.specs())
            if (snapshot, same) != (self._snapshot, self._same):
                self._snapshot, self._same = snapshot, same
                self._version += 1

    @contextmanager
    def _holding(self, entry: Entry) -> Iterator[Callable[[Iterable[Path]], None]]:
        """Holds of one entry share their files, so an outer hold keeps what a fetch inside it brings."""

        def keep(paths: Iterable[Path]) -> None:
            with self._lock:
                self._held_files.setdefault(entry.id, set()).update(paths)

        with self._lock:
            self._holds[entry.id] += 1
        try:
            yield keep
        finally:
            with self._lock:
                self._holds[entry.id] -= 1
                if not self._holds[entry.id]:
                    self._disk.touch(self._held_files.pop(entry.id, ()))

    def _files_in_use(self) -> list[Path]:
        with self._lock:
            return [path for paths in self._held_files.values() for path in paths]


def scan(source: str, *, home: Path, options: Mapping[str, str] | None = None) -> Registry:
    """What a source holds. Whatever was passed over is logged as a warning."""
    catalog = Catalog(None, [source], home=home, options=options)
    for problem in catalog.problems:
        logger.warning("%s", problem)
    return catalog.registry
