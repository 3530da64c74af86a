"""The keys under which a checkpoint's answers are stored. They go by its files, and never by its name."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Literal

from engines.events import Ready
from engines.identity import Identity, digest
from engines.precision_plan import planned_backend
from stepscope.catalog.registry.schema import Entry
from stepscope.service.abilities import abilities_of
from stepscope.service.service import Service

# By content, copies of a model share their answers, but the weights must be read once. A stamp costs no reading.
KeyedBy = Literal["content", "stamp"]


@dataclass(frozen=True)
class Keys:
    checked: str  # for answers that were not rounded, or whose rounding passed the check
    unchecked: str  # for those of the rounding that it would be loaded in now, if that is not checked
    stamp: str  # of the files

    def as_run(self, ready: Ready) -> str:
        """Give the key for a loaded model's answers. Unchecked ones hold for that rounding alone."""
        if ready.check != "not checked":
            return self.checked
        precision = "q8" if ready.precision == "Q8_0" else ready.precision
        return f"{self.checked} {ready.runtime} {precision}"


def checked_part(key: str) -> str:
    """Give the key of the same weights, without any unchecked rounding."""
    return key.partition(" ")[0]


def identify(service: Service, entry: Entry) -> Identity | None:
    """Identify a checkpoint's files, unless they are on another server, not downloaded, or on demand and not loaded."""
    if abilities_of(entry).reads_weights:
        spec = service.catalog.local_spec(entry)
        return service.catalog.identify(spec) if spec else None
    key = service.catalog.key(entry)
    for resident in service.pool.residents():
        if resident.key == key and resident.identity and resident.identity.is_current():
            return resident.identity
    return None


def keys_of(service: Service, entry: Entry, identity: Identity, keyed_by: KeyedBy = "content") -> Keys:
    if keyed_by == "stamp":
        checked = digest(_versions(), identity.stamp, identity.settings(), service.settings.device)
    else:
        system = [entry.system] if entry.system else []
        tools = [("tools", entry.tools)] if entry.tools else []
        checked = digest(identity.content(), entry.kind, entry.template, *system, *tools)
    return Keys(checked, _unchecked(checked, service, identity), identity.stamp)


def _unchecked(checked: str, service: Service, identity: Identity) -> str:
    backend = planned_backend(service.settings.placed(identity.spec), service.catalog.native_folder)
    if backend is None or backend.precision == "float32":
        return checked
    return f"{checked} {backend.runtime} {backend.precision}"


@cache
def _versions() -> dict[str, str]:
    versions = {}
    for package in ("stepscope", "llama-cpp-python", "torch", "transformers"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
