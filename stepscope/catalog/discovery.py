"""A source to the runs in it. Only listings, headers and small files are read."""

import itertools
import math
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepscope.catalog import files, layouts
from stepscope.catalog.errors import Missing, SourceError
from stepscope.catalog.facts import Inspector, with_guesses
from stepscope.catalog.fetching import Fetcher
from stepscope.catalog.grouping import LOG_FOLDERS, Group, group, logs_for, step_in
from stepscope.catalog.hub import Listing
from stepscope.catalog.logs import Logs
from stepscope.catalog.naming import UNNAMED, Ids, is_generic, natural, phase_of, slug, stem, step_of
from stepscope.catalog.net import Patience
from stepscope.catalog.remote_hints import branch_steps, hints_for
from stepscope.catalog.schema import Entry, Run, Stage
from stepscope.catalog.sources import Hub, Source, Url
from stepscope.curves import LogError, Mark

PATIENCE = Patience(attempts=3, timeout=10.0)
LOGS_TRIED = 6


@dataclass(frozen=True)
class Search:
    source: Source
    defaults: Mapping[str, Any]  # fields that the owner set for everything found
    run: Run | None = None  # what the registry says of it
    single: bool = False  # one checkpoint is wanted, so no branch is looked at


@dataclass(frozen=True)
class _Tree:
    """A listing, local or on the Hub, and the part of it that was asked for."""

    names: Mapping[str, int]
    top: str
    found: list[str]
    title: list[str]  # the names that lead to `top`
    source_of: Callable[[str], str]
    listing: Listing | None = None


class Discovery:
    def __init__(self, fetcher: Fetcher, inspector: Inspector, logs: Logs, ids: Ids, run_ids: Ids) -> None:
        self._fetcher = fetcher
        self._inspector = inspector
        self._logs = logs
        self._ids = ids
        self._run_ids = run_ids

    def runs(self, search: Search, report: Callable[[str], None]) -> list[Run]:
        source = search.source
        if isinstance(source, Url):
            runs = [self._url_run(search, source)]
        elif isinstance(source, Hub):
            runs = self._hub_runs(search, source, report)
        else:
            runs = self._local_runs(search, source, report)
        if not runs:
            layouts_known = "transformers folders, GGUF, nanoGPT, nanochat and llm.c files"
            raise Missing(f"No checkpoint was found in {source}. Stepscope looks for {layouts_known}.")
        return [_as_told(run, search.run, len(runs) == 1) for run in runs] if search.run else runs

    def _url_run(self, search: Search, url: Url) -> Run:
        if not url.name.lower().endswith(".gguf"):
            raise SourceError(
                f"{url.shown} is not a GGUF. A URL must end in .gguf; for others use hf:// or a path."
            )
        name = stem(url.name)
        run = self._run_id(search, (), name)
        guesses = {"format": "gguf"} | ({"kind": "chat"} if phase_of(name).chats else {})
        return Run(
            id=run, label=name, checkpoints=(self._entry(search, run, None, str(url), name, name, guesses),)
        )

    def _local_runs(self, search: Search, path: Path, report: Callable[[str], None]) -> list[Run]:
        files.require(path)
        is_stats = path.is_file() and path.name.endswith("stats.json")
        one = files.settle(path) if search.single or (path.is_file() and not is_stats) else None
        path = one or (path.parent if is_stats else path)
        top = path if path.is_dir() else path.parent
        looked_at = {top: files.MAX_DEPTH if path == top and not one else 0}
        for folder in (top, top.parent) if is_generic(top.name) or step_of(top.name) is not None else (top,):
            looked_at = {folder: 0, **{folder / name: 3 for name in LOG_FOLDERS}} | looked_at
        anchor = Path(path.anchor)

        def name_of(file: Path) -> str:
            return "/".join(file.parts[1:])

        names = {
            layouts.join(name_of(folder), name): size
            for folder, depth in looked_at.items()
            for name, size in files.walk(folder, depth).items()
        }
        found = [name_of(one)] if one else layouts.checkpoints(names, name_of(top))
        waiting = {name: self._inspector.why_wait(anchor / name, search.defaults) for name in found}
        if found != [name_of(path)]:  # a model named outright stays, to tell its fault in its own pane
            found = [name for name in found if not waiting[name]]
        for reason in filter(None, waiting.values()):
            if not found:
                raise Missing(f"No checkpoint in {path} can be read. {reason}")
            report(reason)
        tree = _Tree(names, name_of(top), found, list(top.parts[1:]), lambda name: str(anchor / name))
        return self._runs_in(tree, search)

    def _hub_runs(self, search: Search, hub: Hub, report: Callable[[str], None]) -> list[Run]:
        tree = self._hub_tree(hub, search.single)
        runs = self._runs_in(tree, search)
        if search.single or hub.revision or hub.path or len(tree.found) > 1:
            return runs
        try:
            steps = branch_steps(self._fetcher.listings.branches(hub, PATIENCE))
        except SourceError as error:
            report(
                f"Only the main branch of {hub} is offered, since its branches could not be listed. {error}"
            )
            return runs
        if not steps:
            return runs
        if not tree.found:  # main may hold no more than a README
            tree = self._hub_tree(Hub(hub.repo, steps[-1].branch), single=True)
        name = hub.repo.partition("/")[2]
        run = self._run_id(search, (), name)
        main = runs[0].checkpoints[0] if runs else None
        shared = {"format": main.format, **({"kind": "chat"} if main.kind == "chat" else {})} if main else {}
        path = tree.found[0] if tree.found[0] not in tree.names else ""  # a file's name may carry its step
        entries = [
            self._entry(
                search,
                run,
                step.stage.id,
                str(Hub(hub.repo, step.branch, path)),
                f"{run}-{step.branch}",
                f"{name}, {step.label}",
                shared | step.guesses,
            )
            for step in steps
        ]
        stages = list(dict.fromkeys(step.stage for step in steps))
        if main:
            entries.append(
                main.model_copy(update={"run": run, "stage": stages[-1].id, "label": f"{name}, final"})
            )
            stages[-1] = stages[-1].model_copy(update={"log": runs[0].stages[0].log})
        return [Run(id=run, label=name, stages=tuple(stages), checkpoints=tuple(entries))]

    def _hub_tree(self, hub: Hub, single: bool) -> _Tree:
        listing = self._fetcher.listings.latest(hub, PATIENCE)
        names, top = listing.sizes, hub.path
        found = layouts.checkpoints(names, top)
        if single or top in names or (top and not found):
            found = [layouts.settle(names, top, str(hub))]
            top = posixpath.dirname(top) if top in names else top
        title = [hub.repo.partition("/")[2], *filter(None, top.split("/"))]
        return _Tree(names, top, found, title, lambda name: str(hub.at(name)), listing)

    def _runs_in(self, tree: _Tree, search: Search) -> list[Run]:
        own = [name for name in tree.title if not is_generic(name) and step_of(name) is None]
        title = own[-1] if own else "run"
        near = [name for index, name in enumerate(reversed(tree.title[-2:])) if not index or is_generic(name)]
        grouped = group(tree.found, tree.top, tree.names, phase_of(*near))
        everything = [stage for stages in grouped.values() for stage in stages]
        runs = []
        for key, groups in grouped.items():
            parts = [part for part in key if not is_generic(part)]
            name = search.run.label if search.run else title
            run = self._run_id(search, key, "-".join([search.run.id if search.run else title, *parts]))
            label, stage_ids = " / ".join([name, *parts]), Ids()
            stages, entries = [], []
            for stage in groups:
                log, marks = self._log(tree, stage, groups, everything)
                stages.append(
                    Stage(id=stage_ids.give(id(stage), stage.phase.id), label=stage.phase.label, log=log)
                )
                made = [
                    self._found(tree, search, run, label, stages[-1], stage, p, marks) for p in stage.paths
                ]
                entries += sorted(made, key=_training_order)
            runs.append(Run(id=run, label=label, stages=tuple(stages), checkpoints=tuple(entries)))
        return runs

    def _log(
        self, tree: _Tree, stage: Group, stages: list[Group], everything: list[Group]
    ) -> tuple[str | None, dict[str, Mark]]:
        """The first likely log that reads as one, and the checkpoints that it records, by file name."""
        for name in itertools.islice(logs_for(stage, stages, everything, tree.names), LOGS_TRIED):
            source = tree.source_of(name)
            if tree.listing and not (name.endswith("stats.json") and tree.names[name] < 2_000_000):
                return source, {}  # fetched when somebody looks at the curve
            try:
                return source, {stem(mark.file): mark for mark in self._logs.read(source).marks if mark.file}
            except LogError:
                continue
        return None, {}

    def _found(
        self,
        tree: _Tree,
        search: Search,
        run: str,
        run_label: str,
        stage: Stage,
        found_in: Group,
        path: str,
        marks: dict[str, Mark],
    ) -> Entry:
        source, name = tree.source_of(path), stem(path) or tree.title[0]
        named_step = step_in(path, found_in.folder)
        guesses: dict[str, Any] = {"step": named_step}
        if tree.listing:
            guesses |= hints_for(tree.listing, path, found_in.phase, self._fetcher)
        else:
            guesses |= self._inspector.known(Path(source), search.defaults)
        if guesses["step"] is None and name in marks:
            guesses["step"] = marks[name].step

        prefix, spoken = (
            (f"{run}-{stage.id}", f"{run_label} {stage.id}") if found_in.phase.chats else (run, run_label)
        )
        if slug(stage.id) in run.split("-") or found_in.phase is UNNAMED:
            prefix, spoken = run, run_label
        if named_step is not None and not path.lower().endswith(".gguf"):
            wanted, label = f"{prefix}-{named_step}", f"{spoken}, step {named_step:,}"
        elif path == found_in.folder:
            wanted = slug(name) if path == tree.top and not search.run else prefix
            label = f"{spoken}, final" if len(found_in.paths) > 1 else name
        elif not is_generic(name) and (path.lower().endswith(".gguf") or path not in tree.names):
            wanted = label = name
        else:
            wanted, label = f"{prefix}-{name}", f"{spoken}, {name}"
        return self._entry(search, run, stage.id, source, wanted, label, guesses)

    def _run_id(self, search: Search, key: tuple[str, ...], wanted: str) -> str:
        if search.run and all(map(is_generic, key)):
            owner = (search.run.id, str(search.source))
            if self._run_ids.first(owner, key):
                return search.run.id
        return self._run_ids.give((search.run and search.run.id, str(search.source), key), wanted)

    def _entry(
        self,
        search: Search,
        run: str,
        stage: str | None,
        source: str,
        wanted: str,
        label: str,
        guesses: dict[str, Any],
    ) -> Entry:
        name = self._ids.give((run, source), wanted)
        stated = {"id": name, "label": label, "source": source, "run": run, "stage": stage}
        return with_guesses(stated | dict(search.defaults), guesses)


def _training_order(entry: Entry) -> tuple[float, bool, list[str]]:
    """A checkpoint with no step is taken for a late one, and one called final for the last."""
    is_final = "final" in stem(entry.source).lower() or entry.label.endswith("final")
    return (math.inf if entry.step is None else entry.step, is_final, natural(entry.source))


def _as_told(run: Run, told: Run, alone: bool) -> Run:
    """With the registry's own words for it, and its log on the first stage."""
    update: dict[str, Any] = {"description": told.description} | ({"label": told.label} if alone else {})
    if told.stages and (alone or run.id == told.id):
        first = (run.stages or told.stages)[0].model_copy(update={"log": told.stages[0].log})
        update["stages"] = (first, *run.stages[1:])
        update["checkpoints"] = tuple(
            e.model_copy(update={"stage": e.stage or first.id}) for e in run.checkpoints
        )
    return run.model_copy(update=update)
