"""The one object through which the application sees checkpoints. It loads no model and draws nothing."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from engines import readers
from engines.errors import UserError
from engines.events import Progress
from engines.identity import Identity, stamp_of
from engines.spec import Facts, ModelSpec
from stepscope.catalog import checkpoint_files, strengths
from stepscope.catalog.discovery import run_order
from stepscope.catalog.discovery.available_runs import AvailableRuns
from stepscope.catalog.discovery.logs import Logs
from stepscope.catalog.discovery.search import Discovery
from stepscope.catalog.discovery.watching import Watcher, disk_state
from stepscope.catalog.download.disk import Disk
from stepscope.catalog.download.fetching import Fetcher
from stepscope.catalog.download.transfer import writing
from stepscope.catalog.duplicates import Duplicates, resident_key
from stepscope.catalog.errors import Offline, SourceError, UnknownModel, quoted, suggestion
from stepscope.catalog.facts import HeaderCache
from stepscope.catalog.naming import name_of, slug
from stepscope.catalog.registry.file import parse_options
from stepscope.catalog.registry.schema import Entry, Registry, TrainingRun
from stepscope.catalog.registry_state import RegistryState, StateBuilder
from stepscope.catalog.sources import parse_source
from stepscope.curves import Log, LogError

WATCH_EVERY = 1.5  # seconds
REFRESH_EVERY = 20.0  # seconds, for the rare change that `disk_state` misses
REFRESH_SHARE = 0.005  # of a core, at most, for that
LIST_EVERY = 30.0  # seconds between two turns at listing what is on the Hub
_OF_THE_WORKER = ("precision", "context", "n_gpu_layers")
LISTED_AT_ONCE = 12  # branches, at two requests each: half of what the Hub allows without a token


class Catalog:
    def __init__(
        self,
        registry: Registry | None,
        sources: Sequence[str] = (),
        *,
        home: Path,
        options: Mapping[str, object] | None = None,
        disk: int | None = None,
        default_model: str | None = None,
        wait: bool = False,
        restrict: Callable[[Entry], Entry] | None = None,  # takes out of each entry what must not be offered
    ) -> None:
        registry = registry or Registry(runs=())
        self._lock = threading.RLock()  # never held across the network or a long read
        self._searching = threading.Lock()
        self._watcher = Watcher(
            {self._watch: WATCH_EVERY, self.find_duplicates: WATCH_EVERY, self._list_remote: LIST_EVERY}
        )
        self._log_failures: dict[str, str] = {}
        self.version = 0  # rises whenever entries, their facts, their duplicates or their logs change
        self._hashed = 0  # the version whose files were last compared
        self._seen: object = None
        self._refresh_at = 0.0

        home, headers = Path(home).absolute(), HeaderCache()
        self.disk = Disk(home, disk or registry.disk)
        self.fetcher = Fetcher(home, self.disk, headers)
        self._logs = Logs(home, self.fetcher)
        self._duplicates = Duplicates(self.disk.conversions, self.fetcher.listings)
        self._state = RegistryState(registry, {}, {}, ())
        self._same: dict[str, tuple[str, ...]] = {}

        def search(stated: Registry, wait: bool) -> tuple[StateBuilder, Discovery, AvailableRuns]:
            discovery = Discovery(self.fetcher, headers, self._logs, stated, home, self.disk.conversions)
            runs = AvailableRuns(stated, parse_options(options or {}), discovery, bool(sources))
            runs.put_first(sources, wait)
            if default_model:  # naming it is opting in to it
                runs.ask_for(default_model)
            return StateBuilder(self.fetcher, headers, self._logs, restrict), discovery, runs

        self._search = search
        self.restate(registry, wait)

    def restate(self, registry: Registry, wait: bool = True) -> None:
        """Serve this registry's runs beside the same sources. If that fails, nothing has changed."""
        with self._searching:
            builder, discovery, runs = self._search(registry, wait)
            known = runs.given() | self._state.stamps.keys()
            if self._state.stamps:  # visitors are here already, and must not see entries without their facts
                for run in runs.runs():
                    for entry in run.checkpoints:
                        if entry.id in known:
                            builder.learn(entry)
            with self._lock:
                self._stated = registry
                self._builder = builder
                self._discovery = discovery
                self._runs = runs
        self._learn(known)

    @property
    def registry(self) -> Registry:
        return self._state.registry

    @property
    def stated_entries(self) -> list[Entry]:
        """The entries as the owner stated them, before anything was added or taken out."""
        return list(self._state.plain.values())

    @property
    def problems(self) -> list[str]:
        searches = (problem for run_source in self._runs.run_sources for problem in run_source.problems)
        failures = (self._log_failures | self._watcher.failures).values()
        return list(dict.fromkeys([*searches, *self._state.problems, *failures]))

    @property
    def is_waiting(self) -> bool:
        """Whether the owner's sources have yet to save their first checkpoint.

        It changes only with the registry, or another model would stand in for the moment in between.
        """
        return self._state.is_waiting

    @property
    def native_folder(self) -> Path:
        """The folder of conversions, made if need be."""
        folder = self.disk.conversions
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        return folder

    def make_room(self, entry: Entry, size: int) -> None:
        """Make room for an entry's conversion, and for its run to save another checkpoint as large."""
        source = parse_source(entry.source)
        saved = [*source.glob("*"), source] if isinstance(source, Path) else []
        leaving = sum(size for _, size, *_ in stamp_of(*saved))
        self.disk.make_room(size, "Converting the model", self.native_folder, leaving)

    def get(self, name: str) -> Entry:
        """Find an entry by id or alias, either of which may be followed by @ and a strength.

        The name may come from a visitor, so it is never taken for a path, and nothing is kept of a strength.
        """
        entry = self._state.by_name.get(name)
        trained, _, strength = name.rpartition("@")
        if entry is None and trained in self._state.by_name:
            return self._at_strength(self.get(trained), strengths.spelt(strength))
        if entry is None:
            raise UnknownModel(
                f"There is no model called {quoted(name)}. {suggestion(name, self._state.by_name)}"
            )
        if entry.id not in self._state.stamps:
            self._learn({entry.id})
        return self._state.by_name.get(name, entry)

    def _at_strength(self, entry: Entry, strength: str | None) -> Entry:
        if not strength:
            return entry
        name, run = strengths.name_at(entry.id, strength), self.run_of(entry)
        listed = self._state.by_name.get(name)
        if listed and listed.strength == strength:
            return self.get(name)
        strengths.refuse_obstacle(entry, run, strength, taken=self._state.by_name)
        return strengths.at_strength(entry, run, strength)

    def run_of(self, entry: Entry) -> TrainingRun:
        """Return an entry's run. One that has just been deleted has no checkpoints."""
        runs = (run for run in self.registry.runs if run.id == entry.run)
        return next(runs, TrainingRun(id=entry.run, label=entry.run))

    def listed_id(self, entry: Entry) -> str:
        """Return an entry's id, or for a strength that is not listed, its checkpoint's."""
        return entry.id if entry.id in self._state.by_name else strengths.trained_id(entry)

    def add(self, source: str) -> Entry:
        """Add a registry id, or a source that holds exactly one checkpoint. This is for the owner only."""
        return self.add_all(source, single=True)[0]

    def add_all(self, source: str, single: bool = False, with_base: bool = False) -> list[Entry]:
        """Add every checkpoint of an id, a run's id or a source, in training order. This is for the owner only."""
        with self._searching:
            ids = self._runs.add(source, single, with_base)
        self._learn(set(ids))
        return [self.get(name) for name in ids]

    def given(self) -> set[str]:
        """Return the ids of the checkpoints in the owner's sources."""
        return self._runs.given()

    def ranks(self) -> dict[str, int]:
        """Return each checkpoint's place in training order, over all runs."""
        return run_order.ranks(self.registry, self._builder.specs(), self._runs.given())

    def in_training_order(self, entries: Sequence[Entry]) -> list[Entry]:
        return run_order.in_training_order(entries, self.registry, self._builder.specs())

    def key(self, entry: Entry) -> str:
        """Return a key that is equal for entries that one resident copy can serve."""
        return resident_key(entry)

    def base_entry(self, entry: Entry, spec: ModelSpec) -> Entry:
        """Return the whole model in whose worker an entry runs.

        It is one that is already listed, if there is one, so that it is loaded once.
        """
        path, fields = spec.weights_path, {name: getattr(entry, name) for name in _OF_THE_WORKER}
        headers = readers.headers(ModelSpec(path))
        if headers.facts.format != "gguf" and (not headers.tokenizer or headers.tokenizer.suffix == ".model"):
            fields["tokenizer"] = str(spec.tokenizer or readers.headers(spec).tokenizer or "") or None
        elif headers.facts.format == "gguf":
            fields["tokenizer"] = entry.tokenizer
        name = name_of(path)
        base = Entry(id=f"{slug(name)}@base", label=name, source=str(path), run=entry.run, **fields)
        for model, known in self._builder.specs().items():
            listed = self._state.by_name.get(model)
            if not listed or known.path != path:
                continue
            if self.key(listed) == self.key(base.model_copy(update={"source": listed.source})):
                return listed
        return base

    def stamp(self, entry: Entry) -> object:
        """Return the stamp of its weights and settings when they were last looked at. No file is looked at."""
        return self._state.stamps.get(self.listed_id(entry))

    def place_of(self, entry: Entry) -> Path | None:
        """Return where its weights were last seen on this machine. No file is looked at."""
        spec = self._builder.specs().get(self.listed_id(entry))
        return spec.path if spec else None

    def adapters_on(self, base: Path, run: str) -> list[ModelSpec]:
        """List a run's adapters on this base whose files are here."""
        names = {name for name, one in self._state.by_name.items() if one.format == "peft" and one.run == run}
        return [spec for name, spec in self._builder.specs().items() if spec.base == base and name in names]

    def is_local(self, entry: Entry) -> bool:
        return self.fetcher.is_local(entry)

    def local_spec(self, entry: Entry) -> ModelSpec | None:
        """Return an entry's spec if every file is here and sound. It uses no network."""
        with suppress(UserError):
            fetched = self.fetcher.cached(self._as_stated(entry))
            if fetched:
                return fetched.spec
        return None

    def download_size(self, entry: Entry) -> int | None:
        """Return the bytes of its weights files: 0 if they are here, None if nobody can say."""
        if self.is_local(entry):
            return 0
        with suppress(UserError):
            return sum(self.fetcher.weight_sizes(entry).values()) or None
        return None

    def fetch(
        self, entry: Entry, on_progress: Callable[[Progress], None], cancel: threading.Event
    ) -> ModelSpec:
        """Download whatever an entry lacks, and return its spec."""
        if entry.expert_cache:
            fetched = self.fetcher.cached(self._as_stated(entry))
            if fetched:
                return fetched.spec
            raise SourceError(f"{entry.label} has an expert_cache, so it is never downloaded whole.")
        with self.disk.holding(entry.id) as keep:
            fetched = self.fetcher.fetch(self._as_stated(entry), on_progress, cancel, keep)
        plain = self._state.plain.get(self.listed_id(entry))
        if plain:
            self._builder.learn(plain, fetched if plain.id == entry.id else self.fetcher.cached(plain))
            for other in self._state.plain.values():  # its base may have come with it
                if other.before_training and other.run == entry.run and fetched.spec.base:
                    self._builder.learn_again(other)
            self._publish()
        return fetched.spec

    def learn_facts(self, entry: Entry, facts: Facts, size: int) -> None:
        """Note what an entry's headers said, when they were read by range and its files stay on their server."""
        self._builder.take_facts(entry, facts, size)
        self._publish()

    def weight_bytes(self, entry: Entry) -> int | None:
        """Return the size of its weights, or None where the files' size says little, as with optimizer state."""
        try:
            sizes = self.fetcher.weight_sizes(entry)
        except Offline:
            return None  # the fetch that follows is more patient, and can be cancelled
        self._publish()  # a listing may have shown duplicates
        is_plain = all(name.lower().endswith(checkpoint_files.PLAIN_WEIGHTS) for name in sizes)
        return sum(sizes.values()) if sizes and is_plain else None

    @contextmanager
    def hold(self, entry: Entry) -> Iterator[Callable[[Iterable[Path]], None]]:
        """Keep the entry's files from the disk cap while this lasts, with any given to the yielded function."""
        with self.disk.holding(entry.id) as keep:
            with suppress(UserError):
                fetched = self.fetcher.cached(entry)
                if fetched:
                    keep(path for part in fetched.parts.values() for path in part.files)
            yield keep

    def log(self, run_id: str, stage_id: str | None) -> Log | None:
        stages = (stage for run in self.registry.runs if run.id == run_id for stage in run.stages)
        source = next((stage.log for stage in stages if stage.id == stage_id), None)
        if source is None:
            return None
        try:
            log = self._logs.read(source)
        except LogError as error:
            self._log_failures[source] = str(error)
            raise
        self._log_failures.pop(source, None)
        if self._state.logs.get(source) is not log:
            self._builder.read_log(source)
            self._publish()
        return log

    def duplicates(self, entry: Entry) -> tuple[str, ...]:
        return self._same.get(entry.id, ())

    def find_duplicates(self) -> None:
        """Compare the weights on this machine. Slow the first time that two files look alike."""
        version = self.version
        if self._hashed != version:
            self._duplicates.hash_lookalikes(self._builder.specs().values(), self._watcher.closed.is_set)
            self._hashed = version
            self._publish()

    def identify(self, spec: ModelSpec) -> Identity:
        return Identity(spec, self.disk.conversions)

    def refresh(self) -> None:
        """Look once at every served folder, local checkpoint and log."""
        with self._searching:
            self._runs.search_local()
        self._learn(None)
        self._logs.forget_unused()
        self.disk.tidy()

    def start(self) -> None:
        self._watcher.start()

    def close(self) -> None:
        self._watcher.close()

    def _watch(self) -> None:
        """Search again at a sign of change. Searching 150 checkpoints takes a third of a second."""
        seen = disk_state(self._runs.local_sources())
        if seen != self._seen or time.monotonic() > self._refresh_at:
            began = time.thread_time()
            self.refresh()
            rest = max(REFRESH_EVERY, (time.thread_time() - began) / REFRESH_SHARE)
            self._seen, self._refresh_at = seen, time.monotonic() + rest
        else:
            logs = [stage.log for run in self.registry.runs for stage in run.stages if stage.log]
            changed = [log for log in logs if self._builder.read_log(log)]
            if changed:
                self._publish()

    def _list_remote(self) -> None:
        for run_source in self._runs.unlisted():
            if not self._watcher.closed.is_set():
                run_source.search_again(self._discovery)
                self._publish()
        # A branch's checksums show whether it repeats another, before either is downloaded.
        on_hub = (run_source for run_source in self._runs.run_sources if run_source.is_on_hub)
        found = (parse_source(entry.source) for run_source in on_hub for entry in run_source.entries())
        self.fetcher.listings.list_some(found, LISTED_AT_ONCE, self._watcher.closed.is_set)
        self._publish()

    def _as_stated(self, entry: Entry) -> Entry:
        """Return an entry without what headers added, which an overwritten or newly fetched file may contradict."""
        is_ours = self._state.by_name.get(entry.id) == entry
        return self._state.plain.get(entry.id, entry) if is_ours else entry

    def _learn(self, ids: set[str] | None) -> None:
        for run in self._runs.runs():
            entries = [entry for entry in run.checkpoints if ids is None or entry.id in ids]
            for entry in entries:
                self._builder.learn(entry)
            for stage in run.stages:
                if stage.log and (ids is None or any(entry.stage == stage.id for entry in entries)):
                    self._builder.read_log(stage.log)
        self._publish()

    def _publish(self) -> None:
        with self._lock:
            state = self._builder.build(self._stated, self._runs)
            same = self._duplicates.find(state.plain, self._builder.specs())
            if (state, same) != (self._state, self._same):
                self._state, self._same = state, same
                self.version += 1
