"""An entry to a ModelSpec whose files are all on this machine. checkpoint_files.py says which."""

import hashlib
import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from engines.errors import UserError
from engines.events import Progress
from engines.identity import stamp_of
from engines.io.http import RetryPolicy, retrying
from engines.spec import ADAPTERS, Facts, ModelSpec
from stepscope.catalog import checkpoint_files, local_files
from stepscope.catalog.checkpoint_files import USUAL, Fields, Needs
from stepscope.catalog.download.disk import Disk
from stepscope.catalog.download.hub import FRESH_FOR, Listing, Listings
from stepscope.catalog.download.net import LONGEST_WAIT, HttpRequest, opened, owners_timeout
from stepscope.catalog.download.transfer import Transfer, TransferMeter, download, version_of, writing
from stepscope.catalog.errors import Missing, SourceError
from stepscope.catalog.facts import HeaderCache, spec_for
from stepscope.catalog.registry.conflicts import refuse_conflict, unpinned
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.sources import Hub, Source, Url, parse_companion, parse_source

SMALL = 20_000_000  # bytes: the most that an index or a configuration may take
QUICKLY = RetryPolicy(attempts=2, timeout=5.0, longest_wait=2.0)  # for questions that nobody can cancel
# The field of ModelSpec that a part fills. A number stands for a base: 0 for its own, 1 for that one's.
Role = Literal["path", "tokenizer", "start"] | int


@dataclass(frozen=True)
class ModelFiles:
    """A model, its tokenizer or its base: where it is, or will be once `transfers` are done."""

    path: Path
    files: tuple[Path, ...] = ()  # those that came, or will come, from a server
    transfers: tuple[Transfer, ...] = ()
    listing: Listing | None = None
    weights: tuple[str, ...] = ()  # by their names in the listing


@dataclass(frozen=True)
class Fetched:
    spec: ModelSpec
    facts: Facts
    parts: dict[Role, ModelFiles]


class Fetcher:
    def __init__(self, home: Path, disk: Disk, headers: HeaderCache) -> None:
        self.listings = Listings(home / "listings")
        self._disk = disk
        self._headers = headers
        self._fresh_until: dict[Url, float] = {}

    def is_local(self, entry: Entry) -> bool:
        named = entry.tokenizer or entry.base or entry.strength
        if not named and self._headers.needed_nothing(spec_for(Path(entry.source), dict(entry))):
            return True  # the page asks this of every checkpoint whenever a log grows
        try:
            return self.cached(entry) is not None
        except UserError:
            return True  # it is on another server, or here and damaged: no download would mend that

    def cached(self, entry: Entry) -> Fetched | None:
        """Assemble an entry with no network. Return None if something must be downloaded first."""
        parts: dict[Role, ModelFiles] = {}
        wanted = _named_parts(entry)
        while True:
            for role, source in wanted.items():
                part = self.cached_part(source, role, dict(entry))
                if part is None:
                    return None
                parts[role] = part
            fetched, wanted = self._assemble(entry, parts)
            if not wanted:
                return fetched

    def fetch(
        self,
        entry: Entry,
        on_progress: Callable[[Progress], None],
        cancel: threading.Event,
        keep: Callable[[Iterable[Path]], None],
    ) -> Fetched:
        """Download all that an entry needs.

        `keep` is told of each file before it is relied on, so that no eviction takes it.
        """
        meter = TransferMeter(on_progress, cancel)
        retry = RetryPolicy(
            longest_wait=LONGEST_WAIT, heartbeat=meter.heartbeat, first_answer=owners_timeout()
        )
        parts: dict[Role, ModelFiles] = {}
        wanted = _named_parts(entry)
        while True:
            meter.heartbeat("")
            for source in wanted.values():
                if isinstance(source, Url):
                    self._drop_outdated(source, retry.briefly())
            planned = {role: self.plan(source, role, retry, dict(entry)) for role, source in wanted.items()}
            paths = [path for part in planned.values() for path in part.files]
            keep(paths)
            transfers = [transfer for part in planned.values() for transfer in part.transfers]
            if transfers:
                meter.add(transfers)
                self.download(transfers, entry.label, retry)
                meter.report()
            self._disk.touch(paths)
            for part in planned.values():
                if part.listing:
                    part.listing.note_branch()
            parts |= planned
            fetched, wanted = self._assemble(entry, parts)
            if not wanted:
                return fetched

    def _assemble(self, entry: Entry, parts: dict[Role, ModelFiles]) -> tuple[Fetched, dict[Role, Source]]:
        """Return the model so far, and what its headers say that it still needs."""
        spec = spec_for(parts["path"].path, dict(entry))
        bases = [part for role, part in parts.items() if isinstance(role, int)]
        tokenizer = parts["tokenizer"].path if "tokenizer" in parts else None
        paths = [part.path for part in bases]
        spec = replace(spec, tokenizer=tokenizer, base=next(iter(paths), None), deeper=tuple(paths[1:]))
        facts = self._headers.facts(spec)
        start = parts["start"].path if "start" in parts else None
        is_on_its_start = bool(start and spec.base and start.resolve() == spec.base.resolve())
        spec = replace(spec, start=None if is_on_its_start else start)
        wanted: dict[Role, Source] = {}
        # A run's start may inherit the run's `base`, which is itself.
        named = None if entry.before_training and entry.base == entry.source else entry.base
        if named and facts.format in ADAPTERS and not bases:
            wanted[0] = parse_source(named)
        elif facts.needs_base:
            adapter = bases[-1] if bases else parts["path"]
            base = base_source(facts, is_ours=not adapter.files)
            wanted[len(bases)] = base
            if entry.trust_remote_code and isinstance(base, Hub):
                raise SourceError(unpinned("base", base))
        elif facts.needs_tokenizer and not tokenizer:
            wanted["tokenizer"] = Hub(facts.needs_tokenizer)
        elif entry.strength and not start:
            source = _start_source(entry, parts["path"], facts)
            if source:
                wanted["start"] = source
        return Fetched(spec, facts, parts), wanted

    def download(self, transfers: list[Transfer], what: str, retry: RetryPolicy) -> None:
        with self._disk.claim(transfers, what):
            for transfer in sorted(transfers, key=lambda transfer: transfer.size or 0):
                download(transfer, retry, self._disk.record)

    def read_small(self, listing: Listing, name: str, retry: RetryPolicy = QUICKLY) -> bytes:
        if listing.sizes[name] > SMALL:
            raise SourceError(
                f"{listing.hub.at(name)} is too large to be what its name says. Save the model again."
            )
        if not listing.has(name):
            self.download([listing.transfer(name)], name, retry)
        return listing.read(name)

    def cached_part(self, source: Source, role: Role, fields: Fields) -> ModelFiles | None:
        if isinstance(source, Path):
            local_files.require(source)
            return ModelFiles(source if role == "tokenizer" else local_files.checkpoint_path(source, fields))
        if isinstance(source, Url):
            paths = self._url_paths(source)
            return ModelFiles(paths[0], paths) if all(path.is_file() for path in paths) else None
        for listing in self.listings.known(source):
            with suppress(UserError, OSError):  # what a partial cache lacks, the Hub may have
                needs = _needs(listing, source, role, listing.read, fields)
                if all(listing.has(name) for name in (*needs.weights, *needs.others)):
                    return _hub_part(listing, needs)
        return None

    def plan(self, source: Source, role: Role, retry: RetryPolicy, fields: Fields = USUAL) -> ModelFiles:
        cached = self.cached_part(source, role, fields)
        if not isinstance(source, Hub):
            return cached or self._plan_url(Url(str(source)), retry)
        try:
            listing = self.listings.fresh(source, retry.briefly() if cached else retry)
        except SourceError:
            if cached:
                return cached
            raise
        needs = _needs(listing, source, role, lambda name: self.read_small(listing, name, retry), fields)
        return _hub_part(listing, needs)

    def weight_sizes(self, entry: Entry) -> dict[str, int]:
        """Return the size of each weights file, from listings alone."""
        fields = dict(entry)
        refuse_conflict(fields)
        if entry.remote:
            return {}
        source = parse_source(entry.source)
        if isinstance(source, Hub):
            names = self.listings.latest(source, QUICKLY).sizes
            path = checkpoint_files.checkpoint_path(names, source.path, str(source), fields)
            return {
                name: names[name] for name in checkpoint_files.weights_by_name(names, path) if name in names
            }
        part = self.plan(source, "path", QUICKLY, fields)
        sizes = {name: size for name, size, *_ in stamp_of(*local_files.weights_of(part.path))}
        return sizes | {transfer.path.name: transfer.size for transfer in part.transfers if transfer.size}

    def _url_paths(self, url: Url) -> tuple[Path, ...]:
        names = checkpoint_files.shards(url.name)
        key = hashlib.sha256(url.beside(names[0]).address.encode()).hexdigest()[:24]
        return tuple(self._disk.own_folder / "urls" / key / name for name in names)

    def _drop_outdated(self, url: Url, retry: RetryPolicy) -> None:
        """Delete our copies of files that their server has replaced. They stay if it cannot be asked."""
        if time.monotonic() < self._fresh_until.get(url, 0):
            return
        for path in filter(Path.is_file, self._url_paths(url)):
            try:
                latest = url_transfer(url.beside(path.name), path, retry)
            except SourceError:
                return
            if not latest.is_done() or (latest.version and not latest.is_noted()):
                with writing(path.parent):
                    path.unlink(missing_ok=True)
        self._fresh_until[url] = time.monotonic() + FRESH_FOR

    def _plan_url(self, url: Url, retry: RetryPolicy) -> ModelFiles:
        paths = self._url_paths(url)
        transfers = (url_transfer(url.beside(path.name), path, retry) for path in paths if not path.is_file())
        return ModelFiles(paths[0], paths, tuple(transfers))


def url_transfer(url: Url, path: Path, retry: RetryPolicy) -> Transfer:
    request = HttpRequest(url.address, url.shown)

    def ask() -> Transfer:
        # A GET that is left at once, since a signed address allows no HEAD.
        with opened(request, retry) as (response, _):
            if response.headers.get("content-type", "").startswith("text/html"):
                raise SourceError(f"{url.shown} is a web page. Use the address of the file itself.")
            length = (
                "" if "content-encoding" in response.headers else response.headers.get("content-length", "")
            )
            size, version = int(length) if length.isdigit() else None, version_of(response.headers.get)
            # The Hub and its mirrors give a large file's SHA-256 as they redirect to it.
            linked = "".join(step.headers.get("x-linked-etag", "") for step in response.history).strip('"')
        digest = linked if re.fullmatch(r"[0-9a-f]{64}", linked) else None
        return Transfer(request, size, path, path, path.with_name(f".{path.name}.lock"), digest, version)

    return retrying(ask, retry, request.failed)


def _named_parts(entry: Entry) -> dict[Role, Source]:
    refuse_conflict(dict(entry))
    if entry.remote:
        raise SourceError(f"{entry.label} runs on another server, so its files cannot be read here.")
    named: dict[Role, str | None] = {"path": entry.source, "tokenizer": entry.tokenizer}
    return {role: parse_source(text) for role, text in named.items() if text}


def _start_source(entry: Entry, own: ModelFiles, facts: Facts) -> Source | None:
    """Find what a strength is counted from: the run's start, a frozen copy beside it, or a whole model's `base`."""
    if entry.start:
        return parse_source(entry.start)
    source = parse_source(entry.source)
    frozen: Source | None
    if isinstance(source, Hub) and own.listing:
        folder = "/".join(own.path.relative_to(own.listing.snapshot).parts)
        name = checkpoint_files.frozen_reference(own.listing.sizes, folder)
        frozen = source.at(name) if name else None
    else:
        frozen = local_files.frozen_reference(own.path)
    if frozen or facts.format in ADAPTERS or not entry.base:
        return frozen
    return parse_source(entry.base)


def base_of(facts: Facts) -> Source:
    """Return the base that an adapter names, at the revision that it was trained on."""
    source = parse_companion(facts.needs_base or "")
    if isinstance(source, Hub) and facts.base_revision:
        return parse_source(str(replace(source, revision=facts.base_revision)))  # which checks its spelling
    return source


def base_source(facts: Facts, *, is_ours: bool) -> Source:
    """Return an adapter's base, or raise if it is not here. One from the Hub may name only another on the Hub."""
    source, named = base_of(facts), facts.needs_base
    if isinstance(source, Hub) or (isinstance(source, Path) and is_ours and source.exists()):
        return source
    raise Missing(f"This adapter was trained on {named}, which is not here. Set `base` to that model.")


def _needs(listing: Listing, hub: Hub, role: Role, read: Callable[[str], bytes], fields: Fields) -> Needs:
    if role == "tokenizer":
        return checkpoint_files.tokenizer_needs(listing.sizes, hub.path, str(hub))
    return checkpoint_files.needs(listing.sizes, hub.path, str(hub), read, fields)


def _hub_part(listing: Listing, needs: Needs) -> ModelFiles:
    names = (*needs.others, *needs.weights)
    paths = tuple(listing.snapshot / name for name in names)
    transfers = tuple(listing.transfer(name) for name in names if not listing.has(name))
    return ModelFiles(listing.snapshot / needs.path, paths, transfers, listing, needs.weights)
