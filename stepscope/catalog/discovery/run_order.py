"""The training order of checkpoints, across runs."""

import os
from collections.abc import Collection, Hashable, Mapping, Sequence
from pathlib import Path

from engines.spec import ModelSpec
from stepscope.catalog.registry.schema import Entry, Registry, TrainingRun


def _places(specs: Mapping[str, ModelSpec]) -> tuple[dict[str, str], dict[str, str]]:
    """Return where each checkpoint is, and where each adapter's base is."""
    own = {name: os.path.realpath(spec.path) for name, spec in specs.items()}
    return own, {name: os.path.realpath(spec.base) for name, spec in specs.items() if spec.base}


def _starts(registry: Registry) -> set[str]:
    """Return the runs' starts, which stand before their own run and must not move to another with the same base."""
    return {entry.id for run in registry.runs for entry in run.checkpoints if entry.before_training}


def ranks(registry: Registry, specs: Mapping[str, ModelSpec], given: Collection[str]) -> dict[str, int]:
    """Give every checkpoint its place, for a visitor who ticks some in no order at all.

    Files seldom name the model that they came from, so what tends to be trained from another comes after it: an
    adapter, a chat model, a run with steps, and the owner's own sources.
    """
    own, bases = _places(specs)

    def lateness(run: TrainingRun) -> tuple[bool, ...]:
        first = next((entry for entry in run.checkpoints if not entry.before_training), run.checkpoints[0])
        return first.format == "peft", first.kind == "chat", first.step is not None, first.id in given

    runs = sorted((run for run in registry.runs if run.checkpoints), key=lateness)
    places = {entry.id: float(n) for n, entry in enumerate(e for run in runs for e in run.checkpoints)}
    first_use = {bases[name]: place for name, place in reversed(places.items()) if name in bases}
    starts = _starts(registry)
    for name, path in own.items():
        if name in places and name not in starts and path in first_use:
            # A base goes just before its first adapter.
            places[name] = min(places[name], first_use[path] - 0.5)
    return {name: rank for rank, name in enumerate(sorted(places, key=places.__getitem__))}


def in_training_order(
    entries: Sequence[Entry], registry: Registry, specs: Mapping[str, ModelSpec]
) -> list[Entry]:
    """Put a list that the owner typed in order, moving only what is surely out of it.

    A shell puts checkpoint-1000 before checkpoint-300, and a base comes before its adapters.
    """
    own, bases = _places(specs)
    in_run = {e.id: n for run in registry.runs if run.checkpoints[1:] for n, e in enumerate(run.checkpoints)}

    def series(entry: Entry) -> Hashable:
        is_saved_step = entry.id not in in_run and entry.step is not None and entry.id in own
        return Path(own[entry.id]).parent if is_saved_step else entry.run

    members: dict[Hashable, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: in_run.get(entry.id, entry.step or 0)):
        members.setdefault(series(entry), []).append(entry)
    ordered = [members[series(entry)].pop(0) for entry in entries]
    for entry in list(ordered):
        if entry.before_training or entry.id not in own:
            continue
        adapters = [at for at, other in enumerate(ordered) if bases.get(other.id) == own[entry.id]]
        if adapters and adapters[0] < ordered.index(entry):
            ordered.remove(entry)
            ordered.insert(adapters[0], entry)
    return ordered
