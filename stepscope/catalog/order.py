"""Training order across runs. Within one, the registry's order is that already."""

import os
from collections.abc import Collection, Hashable, Mapping, Sequence
from pathlib import Path

from engines.spec import ModelSpec
from stepscope.catalog.schema import Entry, Registry, Run


def _places(specs: Mapping[str, ModelSpec]) -> tuple[dict[str, str], dict[str, str]]:
    """Where each checkpoint is, and where each adapter's base is."""
    own = {name: os.path.realpath(spec.path) for name, spec in specs.items()}
    return own, {name: os.path.realpath(spec.base) for name, spec in specs.items() if spec.base}


def ranks(registry: Registry, specs: Mapping[str, ModelSpec], given: Collection[str]) -> dict[str, int]:
    """Every checkpoint's place, for a visitor who ticks some in no order at all.

    Files seldom name the model that they came from, so what tends to be trained from another comes after it:
    an adapter, a chat model, a run with steps, and the owner's own sources.
    """
    own, bases = _places(specs)

    def lateness(run: Run) -> tuple[bool, ...]:
        first = run.checkpoints[0]
        return first.format == "peft", first.kind == "chat", first.step is not None, first.id in given

    runs = sorted((run for run in registry.runs if run.checkpoints), key=lateness)
    places = {entry.id: float(n) for n, entry in enumerate(e for run in runs for e in run.checkpoints)}
    first_use = {bases[name]: place for name, place in reversed(places.items()) if name in bases}
    places = {name: min(at, first_use.get(own.get(name, ""), at + 1) - 0.5) for name, at in places.items()}
    return {name: rank for rank, name in enumerate(sorted(places, key=places.__getitem__))}


def in_training_order(
    entries: Sequence[Entry], registry: Registry, specs: Mapping[str, ModelSpec]
) -> list[Entry]:
    """For a list that the owner typed. Only what is surely out of order moves: a shell puts checkpoint-1000
    before checkpoint-300, and a base comes before its adapters."""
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
        uses = (
            n for n, other in enumerate(ordered) if entry.id in own and bases.get(other.id) == own[entry.id]
        )
        if (first := next(uses, len(ordered))) < ordered.index(entry):
            ordered.insert(first, ordered.pop(ordered.index(entry)))
    return ordered
