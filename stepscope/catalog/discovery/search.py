"""A source to the runs in it. Only listings, headers and small files are read."""

import json
import math
import posixpath
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engines.errors import UserError
from engines.io.http import RetryPolicy
from stepscope.catalog import checkpoint_files, swift_args
from stepscope.catalog.checkpoint_files import weightless
from stepscope.catalog.discovery.file_tree import FileTree, hub_tree, local_tree
from stepscope.catalog.discovery.first_seen import FirstSeen
from stepscope.catalog.discovery.grouping import Group, group, step_in
from stepscope.catalog.discovery.logs import Logs, find_log
from stepscope.catalog.discovery.run_ends import RunEnds
from stepscope.catalog.download.fetching import Fetcher
from stepscope.catalog.download.hub import Listing
from stepscope.catalog.errors import Missing, Offline, SourceError
from stepscope.catalog.facts import HeaderCache
from stepscope.catalog.naming import UNNAMED, Ids, Phase, is_generic, natural, phase_of, slug, stem, step_of
from stepscope.catalog.registry.conflicts import refuse_conflict
from stepscope.catalog.registry.schema import Entry, Registry, Stage, TrainingRun, names_in
from stepscope.catalog.sources import Hub, Source, Url

RETRY = RetryPolicy(attempts=3, timeout=10.0)

Report = Callable[[str], None]  # is told what was passed over, and why


def _lead(branch: str) -> str:
    """Return what a branch's name says before its step: the stage2 of stage2-step1000-tokens5B."""
    return slug(re.split(r"(?:global_?)?step|iter|checkpoint|ckpt|^\d", branch.lower())[0]).strip("_")


def _step_branches(branches: list[str]) -> list[str]:
    """List the branches that name a step, in training order."""
    steps = (branch for branch in branches if step_of(branch) is not None)
    return sorted(steps, key=lambda b: (phase_of(_lead(b)).rank, natural(_lead(b)), step_of(b), b))


def hints_for(listing: Listing, path: str, phase: Phase, fetcher: Fetcher) -> dict[str, Any]:
    """Guess a Hub checkpoint's format, size and kind from its listing and small files."""
    names = listing.sizes
    first = checkpoint_files.folder_weights(names, path)
    hints: dict[str, Any] = {"format": _format(names, path, first)}
    named = phase_of(listing.hub.repo.partition("/")[2]) if phase is UNNAMED else phase
    chats, recorded = not first and named.chats, {}
    with suppress(UserError):  # a gated or incomplete model says so when somebody loads it
        needs = checkpoint_files.needs(
            names, path, str(listing.hub), lambda name: fetcher.read_small(listing, name)
        )
        hints["size"] = sum(names[name] for name in (*needs.weights, *needs.others))
        for name in needs.others if first else ():
            if posixpath.basename(name) == "adapter_config.json":
                fetcher.read_small(listing, name)  # which names the run's base
            elif posixpath.basename(name) == swift_args.FILE:
                fetcher.read_small(listing, name)
                recorded = swift_args.recorded_in(listing.snapshot / path)
            elif posixpath.basename(name).startswith("chat_template."):
                chats = True
            elif posixpath.basename(name) == "tokenizer_config.json":
                with suppress(ValueError, AttributeError, RecursionError):
                    chats = chats or bool(json.loads(fetcher.read_small(listing, name)).get("chat_template"))
    return hints | ({"kind": "chat"} if chats else {}) | recorded


def _format(names: checkpoint_files.Names, path: str, first: str | None) -> str | None:
    if first:
        return "peft" if posixpath.basename(first).startswith("adapter") else "transformers"
    if path.lower().endswith(".gguf"):
        return "gguf"
    return "nanochat" if (checkpoint_files.meta_of(path) or "") in names else None


@dataclass(frozen=True)
class Search:
    source: Source
    defaults: Mapping[str, Any]  # fields that the owner set for everything found
    run: TrainingRun | None = None  # what the registry says of it
    single: bool = False  # one checkpoint is wanted, so no branch is looked at


class Discovery:
    def __init__(
        self, fetcher: Fetcher, headers: HeaderCache, logs: Logs, registry: Registry, home: Path, notes: Path
    ) -> None:
        self._fetcher = fetcher
        self._headers = headers
        self._logs = logs
        self._ids = Ids(names_in(registry.runs))
        self.ends = RunEnds(fetcher, headers, notes, self._ids)
        self._first_seen = FirstSeen(home / "sources")
        self._run_ids = Ids(run.id for run in registry.runs)
        self._heirs: dict[str, tuple[str, ...]] = {}  # which of a source's runs has the registry's id for it

    def runs(self, search: Search, report: Report) -> list[TrainingRun]:
        source = search.source
        refuse_conflict({**search.defaults, "source": str(source)})
        if isinstance(source, Url):
            runs = [self._url_run(search, source)]
        elif isinstance(source, Hub):
            runs = self._hub_runs(search, source, report)
        else:
            tree = local_tree(source, search.single, search.defaults, self._headers, report)
            runs = self._runs_in(tree, search, report)
        if not runs:
            raise Missing(
                f"No checkpoint was found in {source}. Name a folder that holds a transformers model, "
                "or .gguf, .pt or .bin files. For a run that has only just begun, wait for its first checkpoint or log."
            )
        runs = list(map(self.ends.without_repeats, runs))
        return [_as_told(run, search.run) for run in runs] if search.run else runs

    def _url_run(self, search: Search, url: Url) -> TrainingRun:
        if search.defaults.get("remote"):  # visitors see the name, so it takes nothing from the address
            name, guesses = search.defaults.get("remote_model") or "remote", {"kind": "chat"}
        elif url.name.lower().endswith(".gguf"):
            name = stem(url.name)
            guesses = {"format": "gguf"} | ({"kind": "chat"} if phase_of(name).chats else {})
        else:
            raise SourceError(
                f"{url.shown} does not end in .gguf. For other formats, use hf:// or a path; "
                "for a server, set `remote`."
            )
        run = self._run_id(search, (), name)
        wanted, name = (search.run.id, search.run.label) if search.run else (name, name)
        entry = self._entry(search, guesses, id=wanted, label=name, source=str(url), run=run)
        return TrainingRun(id=run, label=name, checkpoints=(entry,))

    def _hub_runs(self, search: Search, hub: Hub, report: Report) -> list[TrainingRun]:
        listings = self._fetcher.listings
        tree = hub_tree(listings.latest(hub, RETRY), hub, search.single, search.defaults)
        runs = self._runs_in(tree, search, report)
        steps = []
        if not (search.single or hub.revision or hub.path or len(tree.found) > 1):
            try:
                steps = _step_branches(listings.branches(hub, RETRY))
            except SourceError as error:
                cure = error if isinstance(error, Offline) else f"Name another as {hub}@BRANCH."
                report(f"Only the main branch of {hub} is offered: its branches could not be listed. {cure}")
        if not (steps or runs) and "config.json" in tree.names:
            raise weightless(hub)
        return [self._branch_run(search, hub, steps, runs[0] if runs else None)] if steps else runs

    def _branch_run(
        self, search: Search, hub: Hub, branches: list[str], main: TrainingRun | None
    ) -> TrainingRun:
        """Make a run of a repository's step branches.

        No branch is listed until it is loaded: 150 of them would use up the Hub's rate limit.
        """
        name = search.run.label if search.run else hub.repo.partition("/")[2]
        run = self._run_id(search, (), name)
        last = main.checkpoints[0] if main else None
        alike = last.model_dump(include={"format", "kind"}, exclude_defaults=True) if last else {}
        entries, stages = [], []
        for branch in branches:
            lead, step = _lead(branch), step_of(branch)
            stage = Stage(id=lead or UNNAMED.id, label=lead or UNNAMED.label)
            if stage not in stages:
                stages.append(stage)
            guesses = alike | {"step": step}
            tokens = re.search(r"tokens(\d{1,6})([MBT])", branch)
            if tokens:
                guesses["tokens_seen"] = int(tokens[1]) * 1000 ** (2 + "MBT".index(tokens[2]))
            wanted = f"{search.run.id if search.run else name}-{branch}"
            label = f"{name}, " + f"{lead} step {step:,}".strip()
            source = str(Hub(hub.repo, branch))
            entries.append(
                self._entry(search, guesses, id=wanted, label=label, source=source, run=run, stage=stage.id)
            )
        if main and last:
            self.ends.final_saves.add(last.source)
            entries.append(
                last.model_copy(update={"run": run, "stage": stages[-1].id, "label": f"{name}, final"})
            )
            stages[-1] = stages[-1].model_copy(update={"log": main.stages[0].log})
        return TrainingRun(id=run, label=name, stages=tuple(stages), checkpoints=tuple(entries))

    def _runs_in(self, tree: FileTree, search: Search, report: Report) -> list[TrainingRun]:
        grouped = group(tree.found, tree.top, tree.names, tree.phase)
        everything = [stage for stages in grouped.values() for stage in stages]
        present = (name for stage in everything for name in (f"{stage.folder}/", *stage.paths))
        ranks = self._first_seen.ranks(search.source, () if search.single else present)

        def age(stage: Group) -> int:
            return ranks.get(f"{stage.folder}/", 0)

        # Every id is handed out eldest first, before anything is put in order.
        runs: dict[tuple[str, ...], TrainingRun] = {}
        stage_ids: dict[int, str] = {}
        claims, labels = [], {}
        for key, groups in sorted(grouped.items(), key=lambda item: min(map(age, item[1]))):
            parts = [part for part in key if not is_generic(part)]
            if search.run:
                wanted, label = "-".join([search.run.id, *parts]), " / ".join([search.run.label, *parts])
            else:
                parts = parts if parts and is_generic(tree.trail[-1]) else [tree.title, *parts]
                wanted, label = "-".join(parts), " / ".join(parts)
            runs[key], ids = TrainingRun(id=self._run_id(search, key, wanted), label=label), Ids()
            folder = tree.trail[-1] if tree.trail[-1] != label else runs[key].id
            labels[key] = label if runs[key].id in (wanted, slug(wanted)) else f"{label} ({folder})"
            for found in sorted(groups, key=age):
                stage_ids[id(found)] = stage_id = ids.give(found.folder + found.phase.id, found.phase.id)
                claims += [(path, runs[key], slug(wanted), stage_id, found) for path in found.paths]
        names = {}
        for claim in sorted(claims, key=lambda claim: ranks.get(claim[0], 0)):
            names[claim[0]] = self._names(tree, search, *claim)

        listed = []
        for key, groups in grouped.items():
            stages, entries = [], []
            for found in groups:
                log, steps = find_log(self._logs, tree, found, groups, everything, report)
                stages.append(Stage(id=stage_ids[id(found)], label=found.phase.label, log=log))
                stated = {"run": runs[key].id, "stage": stages[-1].id}
                made = (
                    self._found(tree, search, found, path, steps, names[path] | stated)
                    for path in found.paths
                )
                entries += sorted(made, key=self._training_order)
            listed.append(
                runs[key].model_copy(
                    update={"label": labels[key], "stages": tuple(stages), "checkpoints": tuple(entries)}
                )
            )
        return listed

    def _names(
        self,
        tree: FileTree,
        search: Search,
        path: str,
        run: TrainingRun,
        wanted: str,
        stage: str,
        found: Group,
    ) -> dict[str, Any]:
        """Give a checkpoint its id, label and aliases.

        A run's id may have a number to tell it from another source's. Its checkpoints take it only if they
        must.
        """
        numbered, label = _id_and_label(tree, run, stage, found, path)
        plain, _ = _id_and_label(tree, run.model_copy(update={"id": wanted}), stage, found, path)
        if not search.run and path == tree.top == found.folder and numbered == run.id:
            plain = numbered = run.label  # the model is the source
        owner = (run.id, tree.source_of(path))
        is_told_apart = found.phase.chats and plain != numbered
        name = self._ids.give_if_free(owner, plain) if is_told_apart else None
        names: dict[str, Any] = {"id": name or self._ids.give(owner, numbered), "label": label}
        if is_told_apart and names["id"] == slug(plain):
            alias = self._ids.give_if_free((*owner, "numbered"), numbered)
            if alias:
                names["aliases"] = (alias,)
        return names

    def _found(
        self,
        tree: FileTree,
        search: Search,
        found: Group,
        path: str,
        steps: dict[str, int],
        stated: dict[str, Any],
    ) -> Entry:
        source, step = tree.source_of(path), step_in(path, found.folder)
        if path == found.folder and len(found.paths) > 1:
            self.ends.final_saves.add(source)
        guesses: dict[str, Any] = {"step": steps.get(stem(path)) if step is None else step}
        if tree.listing:
            guesses |= hints_for(tree.listing, path, found.phase, self._fetcher)
        else:
            guesses |= self._headers.known(Path(source), search.defaults)
        return self._entry(search, guesses, source=source, **stated)

    def _training_order(self, entry: Entry) -> tuple[float, bool, list[str]]:
        """Return a sort key. A checkpoint with no step is taken for a late one, and a final save for the last."""
        step = math.inf if entry.step is None else entry.step
        return step, self.ends.is_final_save(entry), natural(entry.source)

    def _run_id(self, search: Search, key: tuple[str, ...], wanted: str) -> str:
        told = search.run.id if search.run else None
        if told and all(map(is_generic, key)) and self._heirs.setdefault(told, key) == key:
            return told
        return self._run_ids.give((told, str(search.source), search.single, key), wanted)

    def _entry(self, search: Search, guesses: dict[str, Any], **stated: Any) -> Entry:
        """Make an entry whose guessed fields do not count as set, so that `enriched` may overrule them."""
        stated["id"] = self._ids.give((stated["run"], stated["source"]), stated["id"])
        stated |= search.defaults
        return Entry.model_construct(set(stated), **(guesses | stated))


def _id_and_label(tree: FileTree, run: TrainingRun, stage: str, found: Group, path: str) -> tuple[str, str]:
    """Name a checkpoint from its path alone, so that an id means the same after a restart, whatever was saved since."""
    prefix, spoken = run.id, run.label
    if found.phase.chats and phase_of(run.label) != found.phase:
        prefix, spoken = f"{prefix}-{stage}", f"{spoken} {stage}"
    name, step, is_gguf = stem(path), step_in(path, found.folder), path.lower().endswith(".gguf")
    if step is not None and not is_gguf:
        return f"{prefix}-{step}", f"{spoken}, step {step:,}"
    if path == found.folder:
        return prefix, f"{spoken}, final" if len(found.paths) > 1 else spoken
    if not is_generic(name) and (is_gguf or path not in tree.names):
        return slug(name), name
    return f"{prefix}-{name}", f"{spoken}, {name}"


def _as_told(run: TrainingRun, told: TrainingRun) -> TrainingRun:
    """Give a run the registry's own words for it, and the registry's log on its first stage."""
    update: dict[str, Any] = {"description": told.description}
    if run.id == told.id:
        update["label"] = told.label
    if told.stages and (run.id == told.id or not any(stage.log for stage in run.stages)):
        first = (run.stages or told.stages)[0].model_copy(update={"log": told.stages[0].log})
        entries = (entry.model_copy(update={"stage": entry.stage or first.id}) for entry in run.checkpoints)
        update |= {"stages": (first, *run.stages[1:]), "checkpoints": tuple(entries)}
    return run.model_copy(update=update)
