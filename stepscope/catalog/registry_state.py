"""The registry as it stands: what the file says, what was discovered, and what headers and logs add.

The catalog publishes what is built here; nothing here touches the network.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engines.errors import UserError
from engines.identity import stamp_of
from engines.spec import ADAPTERS, Facts, ModelSpec
from stepscope.catalog import local_files, swift_args
from stepscope.catalog.discovery.available_runs import AvailableRuns
from stepscope.catalog.discovery.logs import Logs
from stepscope.catalog.download.fetching import Fetched, Fetcher
from stepscope.catalog.errors import quoted, suggestion
from stepscope.catalog.facts import HeaderCache, enriched, fields_of, spec_for
from stepscope.catalog.forgetting import keep_only
from stepscope.catalog.registry.schema import Entry, Registry, TrainingRun
from stepscope.catalog.sources import parse_source
from stepscope.curves import Log, LogError


def resolve(
    stated: Registry, by_name: Mapping[str, Entry], given: Sequence[Entry], withheld: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """Return the settings, and a message for each name that is unknown.

    `given` is what the owner's sources hold.
    """
    problems = []

    def ids(setting: str, names: Sequence[str]) -> tuple[str, ...]:
        for name in names:
            if name in withheld:
                problems.append(
                    f"{setting}: {name} is opt_in. Name it on the command line, or remove opt_in."
                )
            elif name not in by_name:
                problems.append(
                    f"{setting}: no checkpoint has the id {quoted(name)}. {suggestion(name, by_name)}"
                )
        return tuple(by_name[name].id for name in names if name in by_name)

    everything = list({entry.id: entry for entry in by_name.values()}.values())
    runs = {entry.run for entry in everything}
    ids("copy_of", [entry.copy_of for entry in everything if entry.copy_of and entry.copy_of not in runs])
    given_ids = {entry.id for entry in given}
    opening = [entry.id for entry in _early_and_late(given or everything)]
    named = ids("default_model", [stated.default_model] if stated.default_model else [])
    default = [*(name for name in named if name in given_ids), *_latest(given), *named, *_latest(everything)]
    selection = ids("selection", stated.selection)
    if given and given_ids.isdisjoint(selection):
        selection = ()  # whoever names sources came to see those
    story = stated.story
    if story and story not in runs:
        problems.append(f"story: no run has the id {quoted(story)}. {suggestion(story, runs)}")
    if story not in {entry.run for entry in given or everything}:
        story = by_name[opening[-1]].run if opening and not selection else None
    whole = [by_name[name] for name in ids("download", stated.download)]
    for entry in whole:
        if entry.expert_cache:
            problems.append(f"download: {entry.id} has an expert_cache, so it is fetched only as it is used.")
    settings = {
        "default_model": default[0] if default else None,
        "selection": selection or tuple(opening),
        "story": story,
        "download": tuple(entry.id for entry in whole if not (entry.expert_cache or entry.remote)),
        "preload": ids("preload", stated.preload),
    }
    return settings, problems


def _latest(entries: Sequence[Entry]) -> list[str]:
    """Return the last checkpoint of the first run that chats, or else of the first run."""
    candidates = [entry for entry in entries if entry.kind == "chat"] or entries
    return [entry.id for entry in candidates if entry.run == candidates[0].run][-1:]


def _early_and_late(entries: Sequence[Entry]) -> list[Entry]:
    """Choose an early and a late checkpoint of the first run, or the first two where that run has only one."""
    run = [entry for entry in entries if entry.run == entries[0].run]
    if len(run) > 1 and run[0].before_training:
        return [run[0], run[-1]]
    stage = [entry for entry in run if entry.stage == run[0].stage]
    run = stage if len(stage) > 1 else run  # one prompt should suit both
    if len(run) < 2:
        return [entry for entry in entries if not entry.before_training][:2]
    trained = [entry for entry in run[:-1] if entry.step != 0]  # step 0 writes noise
    return [(trained or run)[0], run[-1]]


@dataclass(frozen=True)
class RegistryState:
    registry: Registry
    by_name: dict[str, Entry]  # ids and aliases
    plain: dict[str, Entry]  # by id, before headers and logs were added
    problems: tuple[str, ...]
    logs: dict[str, Log] = field(default_factory=dict)  # compared by identity
    stamps: dict[str, object] = field(default_factory=dict)  # of the entries that have been looked at
    is_waiting: bool = False  # for the first checkpoint of the owner's sources


@dataclass(frozen=True)
class _Learnt:
    fields: dict[str, Any] = field(default_factory=dict)
    spec: ModelSpec | None = None  # where its weights are on this machine
    stamp: object = None
    problem: str | None = None


class StateBuilder:
    def __init__(
        self, fetcher: Fetcher, headers: HeaderCache, logs: Logs, restrict: Callable[[Entry], Entry] | None
    ) -> None:
        self._restrict = restrict
        self._fetcher = fetcher
        self._headers = headers
        self._logs = logs
        self._learnt: dict[str, _Learnt] = {}
        self._read: dict[str, Log] = {}
        self._unread: dict[str, str] = {}  # why
        self._made: dict[str, tuple[object, Entry]] = {}

    def specs(self) -> dict[str, ModelSpec]:
        return {name: learnt.spec for name, learnt in list(self._learnt.items()) if learnt.spec}

    def learn(self, entry: Entry, fetched: Fetched | None = None) -> None:
        """Look at an entry's files, if they are here. Remote ones change only when they are fetched."""
        source = parse_source(entry.source)
        if isinstance(source, Path) and not entry.remote:
            self._learnt[entry.id] = self._local(entry, source)
            return
        if fetched is None and entry.id not in self._learnt:
            with suppress(UserError):  # loading it will say what is wrong
                fetched = self._fetcher.cached(entry)
        if fetched:
            size = sum(size for _, size, *_ in stamp_of(*fetched.parts["path"].files))
            fields = fields_of(fetched.facts) | _recorded(entry, fetched.spec.path) | {"size": size}
            self._learnt[entry.id] = _Learnt(fields, fetched.spec, fetched.spec.path)
        self._learnt.setdefault(entry.id, _Learnt())

    def learn_again(self, entry: Entry) -> None:
        """Look at an entry's files if they were not here before."""
        if not self._learnt.get(entry.id, _Learnt()).spec:
            with suppress(UserError):
                self.learn(entry, self._fetcher.cached(entry))

    def take_facts(self, entry: Entry, facts: Facts, size: int) -> None:
        if not self._learnt.get(entry.id, _Learnt()).spec:  # files on this machine speak for themselves
            self._learnt[entry.id] = _Learnt(fields_of(facts) | {"size": size})

    def _local(self, entry: Entry, source: Path) -> _Learnt:
        try:
            path = local_files.checkpoint_path(source, dict(entry))
        except UserError as error:
            return _Learnt(problem=f"{entry.id}: {error}")
        problem = self._headers.why_wait(path, dict(entry))
        fields = self._headers.known(path, dict(entry))
        spec = spec_for(path, dict(entry))
        with suppress(UserError):  # an adapter's size and kind are its base's, once that is here
            fetched = self._fetcher.cached(entry) if fields.get("format") in ADAPTERS else None
            if fetched:
                fields, spec = fields | fields_of(fetched.facts), fetched.spec
        return _Learnt(fields | _recorded(entry, path), spec, local_files.model_stamp(path), problem)

    def read_log(self, source: str) -> bool:
        """Read a log as far as that needs no network, and return whether it reads differently now."""
        before = self._read.get(source), self._unread.get(source)
        try:
            log = self._logs.at_hand(source)
            if log:
                self._read[source] = log
            self._unread.pop(source, None)
        except LogError as error:
            self._read.pop(source, None)
            self._unread[source] = str(error)
        return before != (self._read.get(source), self._unread.get(source))

    def build(self, stated: Registry, available: AvailableRuns) -> RegistryState:
        found, runs, given = available.names(), available.runs(), available.given()
        plain = {entry.id: entry for run in runs for entry in run.checkpoints}
        sources = {stage.log for run in runs for stage in run.stages if stage.log}
        keep_only(plain, self._learnt, self._made)
        keep_only(sources, self._read, self._unread)
        runs = [run.model_copy(update={"checkpoints": self._checkpoints(run)}) for run in runs]
        entries = [entry for run in runs for entry in run.checkpoints]
        by_name = {name: entry for entry in entries for name in (entry.id, *entry.aliases)}
        owners = [entry for entry in entries if entry.id in given]
        settings, unknown = resolve(stated, by_name, owners, set(found) - set(by_name))
        is_waiting = available.is_waiting()
        if is_waiting:  # no other model stands in for the one that the owner came to see
            settings |= {"default_model": None, "selection": (), "story": None}
        learnt = dict(self._learnt)
        problems = [
            *(() if available.is_pending() else unknown),
            *self._unread.values(),
            *(item.problem for item in learnt.values() if item.problem),
        ]
        return RegistryState(
            stated.model_copy(update={"runs": tuple(runs), **settings}),
            by_name,
            plain,
            tuple(problems),
            dict(self._read),
            {name: item.stamp for name, item in learnt.items()},
            is_waiting,
        )

    def _checkpoints(self, run: TrainingRun) -> tuple[Entry, ...]:
        logs = {stage.id: self._read.get(stage.log or "") for stage in run.stages}
        for entry in run.checkpoints:
            inputs = (entry, self._learnt.get(entry.id, _Learnt()).fields, logs.get(entry.stage or ""))
            if entry.id not in self._made or self._made[entry.id][0] != inputs:
                made = enriched(*inputs)
                self._made[entry.id] = (inputs, self._restrict(made) if self._restrict else made)
        return tuple(self._made[entry.id][1] for entry in run.checkpoints)


def _recorded(entry: Entry, path: Path) -> dict[str, Any]:
    """Return what its trainer recorded of its prompts. A run's start has the run's, whatever made it."""
    return {} if entry.before_training else swift_args.recorded_in(path)
