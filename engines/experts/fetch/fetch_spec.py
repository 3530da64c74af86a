"""What a worker is told about a model whose experts it fetches itself. It crosses the process boundary."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engines.experts.fetch.layout import ExpertLayout
from engines.experts.fetch.skeleton import Skeleton
from engines.io.ranges import Origin
from engines.readers.checkpoint import Checkpoint, Gguf, Headers
from engines.readers.source import Source
from engines.readers.vocabulary import tokenizer_for
from engines.spec import Facts, ModelSpec

WORKING_BYTES = 30_000_000  # for the HTTP client, its threads, and what passes through them
WORKING_SHARE = 0.15  # the most of a small `expert_cache` that they are charged


@dataclass(frozen=True, eq=False, repr=False)
class FetchSpec:
    origins: tuple[Origin, ...]
    layout: ExpertLayout
    skeleton: Skeleton
    facts: Facts
    metadata: Mapping[str, Any] = field(default_factory=dict)
    revision: str = ""  # tells this version of a file on a server from any other
    core: Path | None = None  # None: the worker fetches it into RAM
    folder: Path | None = None  # of the disk cache
    disk_room: int = 0  # bytes that experts may take there
    notes: tuple[str, ...] = ()

    @property
    def local_files(self) -> list[Path]:
        return [origin.place for origin in self.origins if isinstance(origin.place, Path)]

    @property
    def is_local(self) -> bool:
        return len(self.local_files) == len(self.origins)

    @property
    def whole_disk_cache(self) -> int:
        """The bytes of disk that hold every expert."""
        return self.layout.experts * sum(layer.disk_bytes for layer in self.layout.layers)

    def checkpoint(self, spec: ModelSpec) -> Checkpoint:
        architecture = Gguf(spec.path, self.metadata)
        tokenizer, notes = tokenizer_for(Source(spec), Headers(self.facts, architecture, {}, ()))
        return Checkpoint(self.facts, architecture, {}, tokenizer, (), self.notes + notes)

    def resident_bytes(self, spec: ModelSpec) -> int:
        return self.skeleton.size + self.ram_room(spec) + WORKING_BYTES

    def ram_room(self, spec: ModelSpec) -> int:
        """Return the RAM for the experts themselves.

        `expert_cache` also pays for fetching, unless it holds them all.
        """
        cache, layout = spec.expert_cache or 0, self.layout
        if cache >= layout.block_bytes:
            return layout.block_bytes
        room = cache - min(WORKING_BYTES, round(WORKING_SHARE * cache))
        return max(room, *(layer.block_bytes for layer in layout.layers))
