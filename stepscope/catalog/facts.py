"""What headers and logs add to an entry. What the owner wrote always wins."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from engines import readers
from engines.errors import UserError
from engines.identity import stamp_of
from engines.spec import Facts, ModelSpec
from engines.thought import has_switch
from stepscope.catalog import local_files
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.sources import parse_source
from stepscope.catalog.strengths import MEASURED_IN_TRAINING
from stepscope.curves import Log, locate

# An entry's fields that an engine is given as they are.
PASSED_ON = tuple(
    field.name
    for field in dataclasses.fields(ModelSpec)
    if field.name in Entry.model_fields and field.name not in ("tokenizer", "base", "start")
)


def spec_for(path: Path, fields: Mapping[str, Any]) -> ModelSpec:
    """Make a spec from an entry's fields, with the other files that it names only where they are local paths."""
    values = {name: fields[name] for name in PASSED_ON if fields.get(name) is not None}
    for name in ("tokenizer", "base", "start"):
        source = parse_source(fields[name]) if fields.get(name) else None
        if isinstance(source, Path):
            values[name] = source
    return ModelSpec(path, **values)


class HeaderCache:
    """Each checkpoint's headers, read once and again when its files change."""

    def __init__(self) -> None:
        self._read: dict[ModelSpec, tuple[object, Facts | UserError]] = {}
        self._last: dict[Path, dict[str, Any]] = {}

    def facts(self, spec: ModelSpec) -> Facts:
        """Return what its headers say. Those of its strengths say the same, and are not kept apart."""
        spec = spec.as_trained()
        stamp = _stamp(spec)
        if spec not in self._read or self._read[spec][0] != stamp:
            try:
                self._read[spec] = (stamp, readers.inspect(spec))
            except UserError as error:
                self._read[spec] = (stamp, type(error)(str(error)))  # without the frames and what they hold
        outcome = self._read[spec][1]
        if isinstance(outcome, UserError):
            raise type(outcome)(str(outcome))
        return outcome

    def needed_nothing(self, spec: ModelSpec) -> bool:
        """Say whether it had its own tokenizer and base when it was last read. No file is looked at."""
        facts = self._read.get(spec.as_trained(), (None, None))[1]
        return isinstance(facts, Facts) and not (facts.needs_tokenizer or facts.needs_base)

    def why_wait(self, path: Path, fields: Mapping[str, Any]) -> str | None:
        """Say why a file is not listed yet. One that was listed stays while it is being overwritten."""
        try:
            self.facts(spec_for(path, fields))
        except UserError as error:
            return None if path in self._last else str(error)
        return None

    def known(self, path: Path, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return an entry's fields from a local checkpoint, as of when it could last be read."""
        with suppress(UserError):
            facts = self.facts(spec_for(path, fields))
            stamps = stamp_of(*local_files.weights_of(path))
            self._last[path] = fields_of(facts) | {"size": sum(size for _, size, *_ in stamps)}
        return self._last.get(path, {})


def _stamp(spec: ModelSpec) -> object:
    # A trainer writes its state after the weights, and the tokenizer may be in the folder above.
    beside = (spec.path / "trainer_state.json", spec.path.with_name("tokenizer_config.json"))
    paths = (spec.path, spec.tokenizer, spec.base, *spec.deeper)
    companions = [local_files.model_stamp(path) for path in paths if path]
    return companions, stamp_of(*beside)


def fields_of(facts: Facts) -> dict[str, Any]:
    names = ("format", "parameters", "kind", "thinking_switch", "step", "loss")
    return {name: getattr(facts, name) for name in names if getattr(facts, name) is not None}


def enriched(entry: Entry, known: Mapping[str, Any], log: Log | None) -> Entry:
    """Add to an entry what its headers and its log say, wherever the owner said nothing."""
    stated = entry.model_dump(exclude_unset=True)
    if entry.before_training:  # its own files tell of the run that made it
        known = {name: value for name, value in known.items() if name not in ("step", "loss")} | {"step": 0}
    fields = entry.model_dump(exclude_defaults=True) | dict(known) | stated
    place = locate(log, fields.get("step"), fields.get("tokens_seen")) if log else None
    if place:
        logged = {
            "tokens_seen": place.tokens_seen,
            "loss": place.loss,
            "reward": place.reward,
            "val_loss": place.val_loss,
            "lr": place.lr,
        }
        fields |= {name: value for name, value in logged.items() if value is not None and name not in stated}
    if fields.get("reward") is not None and "loss" not in stated:  # a policy's says nothing
        fields.pop("loss", None)
    if entry.strength:
        fields |= dict.fromkeys(MEASURED_IN_TRAINING)
    if entry.template and "thinking_switch" not in stated:
        fields["thinking_switch"] = has_switch(entry.template)
    return Entry.model_construct(**fields)
