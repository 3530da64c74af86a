"""Which runs are available, with the owner's sources first."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from engines.errors import UserError
from stepscope.catalog import checkpoint_files, strengths
from stepscope.catalog.discovery.run_ends import INHERITED
from stepscope.catalog.discovery.search import Discovery, Search
from stepscope.catalog.errors import Missing, SourceError, Unopenable, listed, suggestion
from stepscope.catalog.local_files import MAX_DEPTH, walk
from stepscope.catalog.registry.conflicts import refuse_conflict
from stepscope.catalog.registry.schema import Entry, Registry, TrainingRun, names_in
from stepscope.catalog.sources import Hub, parse_source
from stepscope.curves import choose_log


@dataclass(eq=False)
class RunSource:
    """A run that the registry lists, or the runs that one source holds."""

    search: Search | None = None
    runs: list[TrainingRun] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    given: bool = False  # the owner named it as a source
    is_only_at_strengths: bool = False  # and never without one
    listed: TrainingRun | None = None  # as the registry has it, where there is no search
    options: Mapping[str, Any] = field(default_factory=dict)  # that its checkpoints will be given

    @property
    def is_on_hub(self) -> bool:
        return self.search is not None and isinstance(self.search.source, Hub)

    def entries(self) -> list[Entry]:
        return [entry for run in self.runs for entry in run.checkpoints]

    @property
    def is_one_checkpoint(self) -> bool:
        """Whether the source is itself a checkpoint, rather than a run that has saved only one so far."""
        own = [entry for entry in self.entries() if not entry.before_training]
        if not self.search or len(own) != 1:
            return False
        return str(self.search.source).startswith(own[0].source)

    def search_now(self, discovery: Discovery) -> None:
        problems: list[str] = []
        runs = []
        if self.search:
            runs = discovery.runs(self.search, problems.append)
        elif self.listed:
            runs = [self.listed]
        if not (self.search and self.search.single):
            runs = [discovery.ends.with_base(run, self.options, is_listed=not self.search) for run in runs]
        self.runs, self.problems = runs, problems

    def search_or_wait(self, discovery: Discovery, even_if_empty: bool) -> None:
        """Search, but accept a folder with no checkpoint yet: a run that has begun its log will save one soon."""
        try:
            self.search_now(discovery)
        except Missing as error:
            folder = self.search and self.search.source
            if not (isinstance(folder, Path) and folder.is_dir()):
                raise
            names = walk(folder)
            is_empty = not (
                isinstance(error, Unopenable) or checkpoint_files.checkpoints(names) or "config.json" in names
            )
            if not (choose_log(names) or (even_if_empty and is_empty)):
                raise
            self.problems = [f"No checkpoint has been saved in {folder} yet." if is_empty else str(error)]

    def search_again(self, discovery: Discovery) -> None:
        """Search, and on a failure keep what was found before, so that a disk that is briefly away costs no chat."""
        try:
            self.search_now(discovery)
        except UserError as error:
            self.problems = [str(error)]


@dataclass(frozen=True)
class _AtStrength:
    """Checkpoints that the owner named with a strength. They are listed as a run of their own."""

    strength: str
    run_source: RunSource
    ids: tuple[str, ...] | None  # None: all that the source holds, now or later
    given: bool = False

    def trained_ids(self) -> set[str]:
        return {entry.id for entry in self.run_source.entries()} if self.ids is None else set(self.ids)


def _with_options(entry: Entry, options: Mapping[str, Any]) -> Entry:
    """Apply options to an entry. A run's start takes only those that it inherits."""
    if not options:
        return entry
    if entry.before_training:
        options = {name: value for name, value in options.items() if name in INHERITED}
    return entry.model_copy(update=options)


class AvailableRuns:
    """The registry's runs and the owner's sources, each with what was last found in it."""

    def __init__(
        self, registry: Registry, options: Mapping[str, Any], discovery: Discovery, has_sources: bool
    ) -> None:
        self._options = options
        # Options describe the sources that come with them: n_head=12 is not meant for the shipped models.
        self._for_all = {
            name: value for name, value in options.items() if not has_sources or name == "precision"
        }
        self._asked: set[str] = set()  # ids and aliases that the owner named in any other way
        self._discovery = discovery
        self._named: list[str] = []  # checkpoints that the owner gave as sources, by id
        self._at_strengths: list[_AtStrength] = []
        self.run_sources = [
            RunSource(Search(parse_source(run.source), run.defaults | self._for_all, run))
            if run.source
            else RunSource(listed=run, options=self._for_all)
            for run in registry.runs
        ]
        self.search_local()

    def search_local(self) -> None:
        for run_source in self.run_sources:
            if not run_source.is_on_hub:
                run_source.search_again(self._discovery)

    def unlisted(self) -> list[RunSource]:
        return [run_source for run_source in self.run_sources if run_source.is_on_hub and not run_source.runs]

    def ask_for(self, name: str) -> None:
        self._asked = self._asked | {name}

    def runs(self) -> list[TrainingRun]:
        """List the runs with the options applied, and without what the owner has yet to opt in to."""
        given = self.given()
        runs = self._trained_runs(given)
        chosen: dict[str, set[str]] = {}  # by strength
        for named in self._at_strengths:
            chosen.setdefault(named.strength, set()).update(named.trained_ids())
        others = [
            strengths.run_at_strength(run, ids, strength)
            for strength, ids in chosen.items()
            for run in runs
            if any(entry.id in ids and strengths.can_vary(entry, run) for entry in run.checkpoints)
        ]
        if not others:
            return runs
        # The owner's sources stay first.
        return sorted([*runs, *others], key=lambda run: given.isdisjoint(one.id for one in run.checkpoints))

    def _trained_runs(self, given: set[str]) -> list[TrainingRun]:
        named, runs = self._asked.union(given, *(one.trained_ids() for one in self._at_strengths)), []
        several = sum(run_source.given for run_source in self.run_sources) > 1
        for run_source, run in ((one, run) for one in self.run_sources for run in one.runs):
            entries = []
            for entry in run.checkpoints:
                is_picked = several and run_source.given and run_source.is_one_checkpoint
                if entry.before_training and is_picked and entry.id not in self._asked:
                    continue  # the owner picked these one by one, and nothing has needed this one's base
                is_named = not named.isdisjoint((entry.id, *entry.aliases))
                configured = _with_options(entry, self._options if is_named else self._for_all)
                if is_named or not configured.opt_in:
                    entries.append(configured)
            if entries:
                runs.append(run.model_copy(update={"checkpoints": tuple(entries)}))
        return runs

    def names(self) -> list[str]:
        """List the ids and aliases of all that was found, whether or not the owner has opted in to it."""
        return names_in(run for run_source in self.run_sources for run in run_source.runs)

    def local_sources(self) -> Iterator[tuple[Path, int]]:
        """Yield what there is to watch, and how many folders deep."""
        for run_source in self.run_sources:
            search = run_source.search
            places = [search.source] if search else [parse_source(e.source) for e in run_source.entries()]
            depth = MAX_DEPTH if search and not search.single else 0
            yield from ((place, depth) for place in places if isinstance(place, Path))

    def is_pending(self) -> bool:
        """Say whether a remote run has yet to be listed, so that more ids may come."""
        return any(not run_source.problems for run_source in self.unlisted())

    def is_waiting(self) -> bool:
        return any(run_source.given for run_source in self.run_sources) and not self.given()

    def given(self) -> set[str]:
        sources = [one for one in self.run_sources if one.given and not one.is_only_at_strengths]
        ids = {*self._named, *(entry.id for run_source in sources for entry in run_source.entries())}
        for named in self._at_strengths:
            if named.given:
                ids |= {strengths.name_at(trained, named.strength) for trained in named.trained_ids()}
        return ids

    def put_first(self, sources: Sequence[str], wait: bool) -> None:
        """Search the owner's sources, and put them ahead of the registry's runs."""
        first: list[RunSource] = []
        as_trained: set[RunSource] = set()
        for source, strength in dict.fromkeys(map(self._split, sources)):
            run_source, entry = self._holder(source)
            if entry:
                refuse_conflict(dict(entry) | dict(self._options))
            elif run_source:
                run_source.given, run_source.options = True, self._options
                search = run_source.search
                if search:
                    run_source.search = replace(search, defaults={**search.defaults, **self._options})
                run_source.search_now(self._discovery)
            else:
                new = self._new_run_source(source, single=False)
                new.given = True
                new.search_or_wait(self._discovery, wait)
                # It may be another spelling of an earlier one.
                run_source = next((other for other in first if other.search == new.search), new)
            assert run_source is not None
            first.append(run_source)
            if strength:
                ids = (entry.id,) if entry else None
                self._at_strengths.append(_AtStrength(strength, run_source, ids, given=True))
            elif entry:
                self._named.append(entry.id)
            else:
                as_trained.add(run_source)
        for run_source in first:
            run_source.is_only_at_strengths = run_source not in as_trained
        self.run_sources = list(dict.fromkeys(first + self.run_sources))
        for named in self._at_strengths:
            self._refuse_obstacles(named)

    def _split(self, source: str) -> tuple[str, str | None]:
        """Split a source from its strength. An id may have an @ of its own."""
        ids = {*self.names(), *(run.id for run_source in self.run_sources for run in run_source.runs)}
        if source in ids:
            return source, None
        name, _, strength = source.rpartition("@")
        if name in ids and not os.path.exists(source):  # noqa: PTH110
            return name, strengths.spelt(strength)
        return strengths.split(source)

    def _refuse_obstacles(self, named: _AtStrength) -> None:
        """Raise unless all that was named can run at a strength. A start among others just stays as it is."""
        ids = named.trained_ids()
        for run in self._trained_runs(self.given()):
            for entry in run.checkpoints:
                is_a_start = len(ids) > 1 and entry is strengths.start_of(entry, run)
                if entry.id in ids and not is_a_start:
                    strengths.refuse_obstacle(entry, run, named.strength, self.names())

    def add(self, source: str, single: bool, with_base: bool) -> list[str]:
        """Make available what an id or a source names, and return its checkpoints' ids.

        A run's include its base. `with_base` asks for that of a source that is itself one checkpoint, too.
        """
        source, strength = self._split(source)
        run_source, ids = self._add_trained(source, single, with_base)
        if not strength:
            return ids
        named = _AtStrength(strength, run_source, tuple(ids))
        self._refuse_obstacles(named)
        if named not in self._at_strengths:
            self._at_strengths = [*self._at_strengths, named]
        return [strengths.name_at(trained, strength) for trained in ids]

    def _add_trained(self, source: str, single: bool, with_base: bool) -> tuple[RunSource, list[str]]:
        run_source, entry = self._holder(source)
        if entry:
            ids = [entry.id]
        elif run_source:
            run_source.search_now(self._discovery)
            runs = [run for run in run_source.runs if run.id == source] or run_source.runs
            ids = [entry.id for run in runs for entry in run.checkpoints]
        else:
            new = self._new_run_source(source, single)
            run_source = next((other for other in self.run_sources if other.search == new.search), new)
            run_source.search_now(self._discovery)
            if run_source is new:
                self.run_sources = [*self.run_sources, new]
            ids = [entry.id for entry in run_source.entries()]
        if run_source and not entry:
            leaves_out_base = single or (run_source.is_one_checkpoint and not with_base)
            if leaves_out_base:
                ids = [one.id for one in run_source.entries() if one.id in ids and not one.before_training]
        if single and len(ids) > 1:
            raise SourceError(f"{source} is a run of {len(ids)} checkpoints. Name one: {listed(ids)}.")
        self._asked = self._asked | set(ids)
        assert run_source is not None
        return run_source, ids

    def _holder(self, name: str) -> tuple[RunSource | None, Entry | None]:
        """Return the source that holds the checkpoint or, failing that, is the run of this id."""
        is_path = os.path.exists(name)  # noqa: PTH110
        if not (is_path or "/" in name or name in self.names()):
            for run_source in self.unlisted():  # the id may be in one of these
                run_source.search_again(self._discovery)
        for run_source in self.run_sources:
            for entry in run_source.entries():
                if name in (entry.id, *entry.aliases):
                    # A folder's name is often its checkpoint's id too. It then means what its path would.
                    is_the_source = (
                        is_path and run_source.search and run_source.search.source == parse_source(name)
                    )
                    return run_source, None if is_the_source and run_source.given else entry
        for run_source in self.run_sources:
            told = run_source.search and run_source.search.run
            if not is_path and any(run and run.id == name for run in (*run_source.runs, told)):
                return run_source, None
        return None, None

    def _new_run_source(self, text: str, single: bool) -> RunSource:
        source = parse_source(text)
        ids = self.names()
        if ids and isinstance(source, Path) and text == source.name and not os.path.exists(source):  # noqa: PTH110
            raise Missing(
                f"{text} is neither a file, a folder nor a checkpoint's id. {suggestion(text, ids)}"
            )
        return RunSource(Search(source, self._options, single=single))
