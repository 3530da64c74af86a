"""What a checkpoint is and what it would cost to fetch, learnt from its headers without downloading it."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from engines import readers
from engines.errors import ModelError, UserError
from engines.experts.fetch.layout import ExpertLayout, layout_of
from engines.experts.fetch.remote_files import read_remote_headers, reader_for
from engines.io.files import MAX_JSON_BYTES
from engines.io.ranges import Cancellation, RangeReader
from engines.readers.gguf import gguf_facts
from engines.spec import Facts, ModelSpec
from stepscope.catalog import on_demand
from stepscope.catalog.catalog import Catalog
from stepscope.catalog.download.fetching import QUICKLY
from stepscope.catalog.download.hub import Listing
from stepscope.catalog.facts import spec_for
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.sources import Hub, parse_source


@dataclass(frozen=True)
class Preview:
    spec: ModelSpec  # its path may not exist
    facts: Facts
    size: int  # of its files
    missing: int = 0  # bytes of them that a whole download would fetch
    # On its largest file, where that will be read as the model loads or runs.
    reader: RangeReader | None = None
    layout: ExpertLayout | None = None  # of a GGUF with experts
    guessed: bool = False  # the facts come from the files' sizes


def preview(catalog: Catalog, entry: Entry) -> Preview:
    here = None if entry.expert_cache else catalog.local_spec(entry)
    if here:
        facts = readers.inspect(here)
        if facts.format != "gguf":
            return Preview(here, facts, entry.size or facts.weight_bytes)
    if here and here.path.is_file():
        return _gguf(catalog, entry, on_demand.Located(on_demand.local_origins(here.path), ""))
    located = on_demand.locate(catalog, entry, QUICKLY)
    if located:
        return _gguf(catalog, entry, located)
    if entry.expert_cache:
        raise on_demand.not_gguf(entry)
    source = parse_source(entry.source)
    if isinstance(source, Hub):
        return _on_hub(catalog, entry, source)
    spec = spec_for(Path(str(source)), dict(entry))  # it is here, but lacks a tokenizer or is damaged
    facts = readers.inspect(spec)
    return Preview(spec, facts, entry.size or facts.weight_bytes)


def _gguf(catalog: Catalog, entry: Entry, located: on_demand.Located) -> Preview:
    found = read_remote_headers(located.origins, lambda: None)
    name, facts = located.origins[0].name, gguf_facts(found.headers)
    missing = sum(origin.size for origin in found.origins if not isinstance(origin.place, Path))
    largest = max(found.readers, key=lambda reader: reader.origin.size)
    if entry.expert_cache:
        spec = on_demand.arrange(catalog, entry, located, found)
    else:
        spec = spec_for(Path(name), dict(entry))
    layout = None
    with suppress(ModelError):  # a dense model
        layout = layout_of(found.headers, name)
    return Preview(spec, facts, found.size, missing, largest if missing or spec.fetch else None, layout)


def _on_hub(catalog: Catalog, entry: Entry, source: Hub) -> Preview:
    part = catalog.fetcher.plan(source, "path", QUICKLY, dict(entry))
    listing = part.listing
    assert listing is not None
    names = [path.relative_to(listing.snapshot).as_posix() for path in part.files]
    size, missing = sum(listing.sizes[name] for name in names), sum(t.size or 0 for t in part.transfers)
    spec = spec_for(part.path, dict(entry))
    largest = _reader(listing, max(names, key=listing.sizes.__getitem__))
    with tempfile.TemporaryDirectory(prefix="stepscope-") as scratch:
        likeness = replace(spec, path=Path(scratch) / part.path.relative_to(listing.snapshot))
        for name in names:
            _imitate(catalog, listing, name, Path(scratch) / name)
        with suppress(UserError):
            return Preview(spec, readers.inspect(likeness), size, missing, largest)
        facts = Facts(entry.format or "unknown")
        with suppress(UserError):  # its config.json still tells the shape
            facts = readers.inspect(replace(likeness, init="random"))
    weight_bytes = sum(listing.sizes[name] for name in part.weights)
    facts = replace(facts, parameters=entry.parameters or weight_bytes // 2, weight_bytes=weight_bytes)
    return Preview(spec, facts, size, missing, largest, guessed=True)


def _reader(listing: Listing, name: str) -> RangeReader:
    reader = reader_for(listing.origin(name))
    reader.pin(Cancellation())
    return reader


def _imitate(catalog: Catalog, listing: Listing, name: str, path: Path) -> None:
    """Write a file that the readers cannot tell from the real one until they want a tensor's values."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if listing.has(name):
        path.symlink_to(listing.snapshot / name)
    elif path.name.endswith(("config.json", ".index.json")):
        path.write_bytes(catalog.fetcher.read_small(listing, name))
    elif path.suffix == ".safetensors" and listing.sizes[name] > 8:
        reader, length = _reader(listing, name), bytearray(8)
        reader.read(0, [memoryview(length)], Cancellation())
        header = bytearray(
            max(1, min(int.from_bytes(length, "little"), MAX_JSON_BYTES, listing.sizes[name] - 8))
        )
        reader.read(8, [memoryview(header)], Cancellation())
        with path.open("wb") as file:
            file.write(length + header)
            file.truncate(listing.sizes[name])
