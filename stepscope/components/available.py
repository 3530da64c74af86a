"""The checkpoints on offer, as the page's controls name them."""

import functools
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import zip_longest

from engines.errors import UserError
from engines.strength import Strength
from stepscope.catalog import UnknownModel, assets_folder, strengths
from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.service import Service, status
from stepscope.service.abilities import abilities_of
from stepscope.suites import suite_of
from stepscope.units import show_bytes

Choices = list[tuple[str, str]]  # a label, and an id

_asking = ThreadPoolExecutor(6, "sizes")  # each may be a question to the Hub


def is_open(service: Service) -> bool:
    """Say whether there is something to show. No other model stands in for a run that has yet to save."""
    return bool(service.entries and (service.settings.default_model or not service.catalog.is_waiting))


def find(service: Service, name: str) -> Entry | None:
    """Find the checkpoint that a form or a link names, perhaps at a strength."""
    with suppress(UnknownModel):
        return service.catalog.get(name)
    return None


def with_strengths(service: Service, entries: Iterable[Entry], chosen: Iterable[str]) -> list[Entry]:
    """Add to these checkpoints the strengths of them that were chosen, since no run lists those.

    A weaker one goes before its checkpoint, and a stronger one after it.
    """
    listed = list(entries)
    places = {entry.id: place for place, entry in enumerate(listed)}
    found = (find(service, name) for name in chosen if "@" in name and name not in places)
    added = {one.id: one for one in found if one and one.strength and strengths.trained_id(one) in places}

    def place_of(entry: Entry) -> tuple[int, float]:
        if entry.id in places:
            return places[entry.id], 1
        number = Strength.parse(entry.strength or "1").number
        return places[strengths.trained_id(entry)], 0.5 if number is None else number

    return sorted([*listed, *(one for one in added.values() if one.id not in places)], key=place_of)


def by_id(service: Service, chosen: Iterable[str] = ()) -> dict[str, Entry]:
    """Give the checkpoints on offer, and any strengths of them among the `chosen`."""
    return {entry.id: entry for entry in with_strengths(service, service.entries, chosen)}


def names(service: Service, chosen: Sequence[str] = ()) -> dict[str, str]:
    """Give each checkpoint's label, with its stage where its run has that label twice."""
    found = {}
    for run in service.registry.runs:
        labels = Counter(entry.label for entry in run.checkpoints)
        stages = {stage.id: stage.label for stage in run.stages}
        for entry in with_strengths(service, run.checkpoints, chosen):
            found[entry.id] = entry.label
            if labels[entry.label] > 1:
                found[entry.id] += f" ({stages.get(entry.stage or '', entry.id)})"
    return found


def with_run(name: str, run: TrainingRun) -> str:
    """Add the run's label to a checkpoint's name, unless that has it already."""
    return name if run.label in name else f"{name} · {run.label}"


def checkpoint_choices(service: Service, chosen: Sequence[str] = ()) -> Choices:
    """List the choices for a `gr.Dropdown`: run by run, in training order."""
    named, resident, runs = names(service, chosen), status.states(service), service.registry.runs

    def describe(entry: Entry, run: TrainingRun) -> str:
        parts = [with_run(named[entry.id], run)]
        if entry.kind == "chat":
            parts.append("chats")
        if not abilities_of(entry).runs_here:
            parts.append("on another server")
        if entry.size:
            parts.append(show_bytes(entry.size))
        if entry.id in resident and resident[entry.id].ready:
            parts.append("loaded")
        return " · ".join(parts)

    offered = ((entry, run) for run in runs for entry in with_strengths(service, run.checkpoints, chosen))
    return [(describe(entry, run), entry.id) for entry, run in offered]


def twins(service: Service, entry: Entry) -> list[str]:
    """Give the labels of the checkpoints whose weights are the same. Another run's start is no news."""
    models = service.catalog.duplicates(entry)
    if not models:
        return []
    offered = by_id(service)
    copies = [offered[model] for model in models if model in offered]
    return [one.label for one in copies if one.run == entry.run or not one.before_training]


@functools.cache
def _usual_examples() -> dict[str, list[str]]:
    return dict(json.loads((assets_folder() / "examples.json").read_text(encoding="utf-8")))


def own_examples(entry: Entry) -> Sequence[str]:
    """List the prompts that the owner chose to show with a checkpoint."""
    if entry.examples_from_suite and not entry.examples:
        with suppress(UserError):  # the owner is told of it elsewhere
            suite = suite_of(entry)
            if suite:
                return [item.prompt for item in suite.samples]
    return entry.examples


def _examples(entry: Entry) -> Sequence[str]:
    return own_examples(entry) or _usual_examples()[entry.kind]


def examples_for(entries: Sequence[Entry], count: int = 4) -> list[str]:
    """Take example prompts from these checkpoints in turn, so that each kind among them has one that suits it."""
    lists = list(map(_examples, entries))
    return list(dict.fromkeys(text for row in zip_longest(*lists) for text in row if text))[:count]


def to_download(service: Service, entry: Entry) -> Entry:
    """Give what a checkpoint that cannot run yet is waiting for. For an adapter on this disk, that is its base."""
    starts = (one for one in service.entries if one.run == entry.run and one.before_training)
    return next(starts, entry) if entry.source.startswith("/") else entry


class Downloads:
    """This says what checkpoints would have to download, before anything starts."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._sizes: dict[str, Future[int | None]] = {}

    @property
    def found(self) -> int:
        return sum(size.done() for size in list(self._sizes.values()))

    def note(self, entries: Sequence[Entry]) -> str:
        lacking = [
            to_download(self._service, one) for one in entries if not self._service.catalog.is_local(one)
        ]
        away = list({entry.id: entry for entry in lacking}.values())
        whole = [entry for entry in away if not entry.expert_cache]
        unsized = [entry for entry in whole if not entry.size]
        for entry in unsized:
            if entry.id not in self._sizes:
                self._sizes[entry.id] = _asking.submit(self._service.download_size, entry)
        asked = [self._sizes[entry.id] for entry in unsized]
        if not all(size.done() for size in asked):
            return "finding the download size…"
        sizes = [None if size.exception() else size.result() for size in asked]
        total = sum(entry.size or 0 for entry in whole) + sum(filter(None, sizes))
        parts = []
        if total:
            parts.append(show_bytes(total))
        if None in sizes:
            count = sizes.count(None)
            parts.append("a model of unknown size" if count == 1 else f"{count} models of unknown size")
        if len(whole) < len(away):
            parts.append("part of a very large model")
        return f"the server must first download {', and '.join(parts)}" if parts else "nothing to download"
