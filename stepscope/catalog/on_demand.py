"""An entry with `expert_cache` to a ModelSpec: its headers are read by range, and only its core is fetched."""

import hashlib
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from engines.events import Progress
from engines.experts.cache import disk_cache
from engines.experts.fetch.fetch_spec import FetchSpec
from engines.experts.fetch.layout import layout_of
from engines.experts.fetch.remote_files import RemoteFiles, read_remote_headers
from engines.experts.fetch.skeleton import skeleton_of
from engines.io.files import spare_bytes
from engines.io.http import RetryPolicy
from engines.io.ranges import Origin
from engines.readers.gguf import gguf_facts
from engines.spec import Facts, ModelSpec, context_for
from stepscope.catalog import checkpoint_files, local_files
from stepscope.catalog.catalog import Catalog
from stepscope.catalog.download.disk import CACHE_BYTES
from stepscope.catalog.download.net import is_offline
from stepscope.catalog.download.transfer import TransferMeter
from stepscope.catalog.errors import Offline, SourceError
from stepscope.catalog.facts import spec_for
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.sources import Hub, Url, parse_source
from stepscope.units import show_bytes


@dataclass(frozen=True)
class Located:
    origins: tuple[Origin, ...]
    identity: str  # the same for every revision of the source; empty for a path
    revision: str | None = None  # where a listing tells it


def locate(catalog: Catalog, entry: Entry, retry: RetryPolicy) -> Located | None:
    """Return where a GGUF's parts are. None for any other format."""
    source = parse_source(entry.source)
    if isinstance(source, Url):
        urls = [source.beside(name) for name in checkpoint_files.shards(source.name)]
        found = Located(tuple(Origin(url.name, url.address) for url in urls), urls[0].shown)
    elif isinstance(source, Hub):
        listing = catalog.fetcher.listings.latest(source, retry)
        first = checkpoint_files.checkpoint_path(listing.sizes, source.path, str(source), dict(entry))
        if not first.lower().endswith(".gguf"):
            return None
        names = checkpoint_files.shards(first)
        missing = [name for name in names if name not in listing.sizes]
        if missing:
            raise SourceError(f"{source.at(missing[0])} is missing: this GGUF has {len(names)} parts.")
        is_cached = all(map(listing.has, names))
        origins = local_origins(listing.snapshot / first) if is_cached else tuple(map(listing.origin, names))
        digests = " ".join(listing.digests.get(name, listing.commit) for name in names)
        found = Located(origins, str(source.at(first)), _digest(digests))
    else:
        path = local_files.checkpoint_path(source, dict(entry))
        return Located(local_origins(path), "") if path.suffix.lower() == ".gguf" else None
    if is_offline() and not isinstance(found.origins[0].place, Path):
        raise Offline(f"{entry.label} is read from a server, and HF_HUB_OFFLINE is set. Unset it.")
    return found


def local_origins(path: Path) -> tuple[Origin, ...]:
    return tuple(Origin(shard.name, shard) for shard in local_files.shards(path))


def not_gguf(entry: Entry) -> SourceError:
    return SourceError(
        f"{entry.label} is not a GGUF, and only a GGUF's experts can be fetched on demand. "
        "Drop `expert_cache`, or name a GGUF of this model."
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def arrange(catalog: Catalog, entry: Entry, located: Located, found: RemoteFiles) -> ModelSpec:
    """Decide what goes where. Nothing is fetched or written, so a plan says exactly what a load will do."""
    name, cache = located.origins[0].name, entry.expert_cache or 0
    layout = layout_of(found.headers, name)
    least = max(layer.block_bytes for layer in layout.layers)
    if cache < least:
        raise SourceError(
            f"`expert_cache` is {show_bytes(cache)}, but one expert of {name} takes {show_bytes(least)}. "
            f"Raise it: each token uses {show_bytes(layout.token_bytes)} of experts."
        )
    facts = gguf_facts(found.headers)
    fetch = FetchSpec(found.origins, layout, skeleton_of(found, layout), facts, found.headers[0].metadata)
    revision = located.revision or found.revision
    if not fetch.is_local:
        fetch = replace(fetch, revision=f"{located.identity} {revision or secrets.token_hex()}")
    if not fetch.is_local and revision:
        home = catalog.native_folder.with_name("experts") / _digest(located.identity)
        fetch = _on_disk(catalog, entry, fetch, disk_cache.folder_for(home, revision))
    elif not fetch.is_local:
        note = "Its server gives no ETag or date to tell versions apart, so nothing of it is kept on disk."
        fetch = replace(fetch, notes=(note,))

    spec = replace(spec_for(Path(name), dict(entry)), fetch=fetch)
    # Each visitor's KV cache is RAM that the owner meant to save, so a small cache serves one at a time.
    per_visitor = 2 * facts.kv_values_per_token * context_for(spec, facts.context)
    return replace(spec, slots=max(1, min(spec.slots, cache // 4 // max(per_visitor, 1))))


def _on_disk(catalog: Catalog, entry: Entry, fetch: FetchSpec, folder: Path) -> FetchSpec:
    """Divide the disk cap, the core first. A core that the cap cannot hold is fetched into RAM at every load."""
    cap = entry.expert_disk
    if not cap:
        spare = (spare_bytes(catalog.native_folder) + disk_cache.bytes_in(folder)) // 2
        cap = min(max(CACHE_BYTES, 4 * (entry.expert_cache or 0)), spare, catalog.registry.disk or spare)
    core_room = disk_cache.core_room(fetch.skeleton)
    core = folder / "core.gguf" if core_room <= cap else None
    room = cap - (core_room if core else disk_cache.OVERHEAD)
    return replace(fetch, folder=folder, core=core, disk_room=max(0, min(room, fetch.whole_disk_cache)))


def prepare(
    catalog: Catalog,
    entry: Entry,
    on_progress: Callable[[Progress], None],
    cancel: threading.Event,
    admit: Callable[[ModelSpec, Facts], object] = lambda spec, facts: None,
) -> tuple[ModelSpec, Facts]:
    """Read a model's headers, and fetch all but its experts.

    `admit` may refuse the model once its headers are known, before its core is fetched.
    """
    meter = TransferMeter(on_progress, cancel)
    retry = RetryPolicy(heartbeat=meter.check)
    on_progress(Progress("loading", detail="Reading its headers"))
    located = locate(catalog, entry, retry)
    if not located:
        raise not_gguf(entry)
    found = read_remote_headers(located.origins, meter.check)
    spec = arrange(catalog, entry, located, found)
    fetch = spec.fetch
    assert isinstance(fetch, FetchSpec)
    if located.identity:
        catalog.learn_facts(entry, fetch.facts, found.size)
    admit(spec, fetch.facts)
    if entry.tokenizer and not spec.tokenizer:
        part = catalog.fetcher.plan(parse_source(entry.tokenizer), "tokenizer", retry)
        catalog.fetcher.download(list(part.transfers), entry.label, retry)
        spec = replace(spec, tokenizer=part.path)
    return replace(spec, fetch=_with_core(fetch, found, bool(entry.expert_disk), meter)), fetch.facts


def _with_core(fetch: FetchSpec, found: RemoteFiles, has_own_cap: bool, meter: TransferMeter) -> FetchSpec:
    def on_bytes(done: int | None) -> None:
        meter.check()
        if done is not None and (meter.is_due() or done == fetch.skeleton.size > meter.recent[-1][1]):
            meter.show(done, fetch.skeleton.size, "Downloading all but the experts")

    if not fetch.folder:
        return fetch
    try:
        disk_cache.open_folder(fetch.folder, has_own_cap)
        if fetch.core:
            disk_cache.keep_core(fetch.folder, fetch.skeleton, found.readers, on_bytes)
        else:
            disk_cache.drop_core(fetch.folder)
    except OSError as error:
        disk_cache.drop_core(fetch.folder)
        note = f"The disk cache cannot be written ({error.strerror}), so more is downloaded than need be."
        return replace(fetch, core=None, notes=(*fetch.notes, note))
    return fetch
