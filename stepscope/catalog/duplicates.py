"""Which entries hold the same weights. Local files are hashed in full only where a sample of them agrees."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from pathlib import Path

from engines import readers
from engines.errors import UserError
from engines.identity import Identity
from engines.io.files import reading
from engines.readers.source import CONFIGS
from engines.spec import ModelSpec
from stepscope.catalog import checkpoint_files, local_files
from stepscope.catalog.download.hub import Listings
from stepscope.catalog.facts import PASSED_ON
from stepscope.catalog.forgetting import keep_only
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.sources import Hub, Source, Url, parse_source

SAMPLED_TENSORS = 8


def canonical(source: Source) -> Source:
    """Return one spelling for every way of naming a checkpoint. It needs no network."""
    if isinstance(source, Url):
        return source.beside(checkpoint_files.shards(source.name)[0])
    if isinstance(source, Hub):
        folder, _, name = source.path.rpartition("/")
        of_folder = name in CONFIGS or checkpoint_files.is_folder_part(name)
        return Hub(
            source.repo, source.branch, folder if of_folder else checkpoint_files.shards(source.path)[0]
        )
    with suppress(UserError):
        source = local_files.checkpoint_path(source)
    return Path(os.path.realpath(source))


def resident_key(entry: Entry) -> str:
    """Return a key that is equal for entries that one resident copy can serve, while its files stay as they are."""
    names = (name for name in (*PASSED_ON, "remote", "remote_model") if name != "before_training")
    parts: list[object] = [getattr(entry, name) for name in names]
    if entry.before_training and entry.tokenizer:
        parts.append("before training")
    code = entry.loader and entry.loader.rpartition(":")[0]
    for text in (entry.source, entry.tokenizer, entry.base, entry.start, code):
        parts.append(canonical(parse_source(text)) if text else None)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


class Duplicates:
    def __init__(self, folder: Path, listings: Listings) -> None:
        self._folder = folder
        self._listings = listings
        self._samples: dict[ModelSpec, tuple[object, str]] = {}
        self._hashed: dict[ModelSpec, Identity] = {}

    def find(self, entries: Mapping[str, Entry], specs: dict[str, ModelSpec]) -> dict[str, tuple[str, ...]]:
        """Return each entry's duplicates, from what is known already. `specs` are those on this machine."""
        sharing: defaultdict[Hashable, list[str]] = defaultdict(list)
        for entry in entries.values():
            for mark in self._marks(entry, specs.get(entry.id)):
                sharing[mark, entry.base, entry.init, entry.strength, entry.start].append(entry.id)
        duplicates: defaultdict[str, set[str]] = defaultdict(set)
        for ids in sharing.values():
            together = set(ids).union(*(duplicates[name] for name in ids))
            duplicates.update(dict.fromkeys(together, together))
        return {
            name: tuple(other for other in entries if other in group and other != name)
            for name, group in duplicates.items()
            if len(group) > 1
        }

    def _marks(self, entry: Entry, spec: ModelSpec | None) -> list[Hashable]:
        """List things that two entries share only if their weights are the same."""
        if entry.remote:  # nothing is known of another server's weights
            return []
        source = parse_source(entry.source)
        if isinstance(source, Path):
            # A spec's path is the checkpoint's already, and `canonical` would list its folder again.
            source = Path(os.path.realpath(spec.path if spec else source))
        else:
            source = canonical(source)
        marks: list[Hashable] = [source]
        if isinstance(source, Hub):
            listing = self._listings.last_known(source)
            digests = listing and hub_digests(listing.sizes, listing.digests, source)
            if digests:
                marks.append(digests)
        identity = self._hashed.get(spec) if spec else None
        if identity and identity.is_current():
            marks.append(identity.weights())
        return marks

    def hash_lookalikes(self, specs: Collection[ModelSpec], stopped: Callable[[], bool]) -> None:
        """Hash the weights of checkpoints whose samples agree. It is slow, and so for a background thread.

        `specs` are all that are on this machine. Any others, such as those a trainer has deleted, are forgotten.
        """
        keep_only(specs, self._samples, self._hashed)
        alike: defaultdict[str, list[ModelSpec]] = defaultdict(list)
        for spec in specs:
            sample = "" if stopped() or spec.init or spec.strength else self._sample(spec)
            if sample:
                alike[sample].append(spec)
        for group in alike.values():
            if len({os.path.realpath(spec.path) for spec in group}) > 1:
                for spec in group:
                    if not stopped():
                        self._hash(spec)

    def _hash(self, spec: ModelSpec) -> None:
        known = self._hashed.get(spec)
        if known and known.is_current():
            return
        with suppress(UserError):  # being overwritten, or damaged: loading it will say so
            identity = Identity(spec, self._folder)
            identity.weights()
            self._hashed[spec] = identity

    def _sample(self, spec: ModelSpec) -> str:
        stamp = local_files.model_stamp(spec.path)
        sampled_at, sample = self._samples.get(spec, (None, ""))
        if sampled_at != stamp:
            sample = ""
            with suppress(UserError, OSError):
                sample = _sample(spec)
            self._samples[spec] = stamp, sample
        return sample


def _sample(spec: ModelSpec) -> str:
    """Return a hash of the first row of a few tensors from all through the model."""
    tensors = sorted(readers.headers(spec).tensors.items())
    # A tied head is in some copies of a model and not in others.
    tensors = [(n, t) for n, t in tensors if len(t.shape) > 1 and t.size and n != "lm_head.weight"]
    digest = hashlib.sha256(repr([(name, tensor.shape) for name, tensor in tensors]).encode())
    if not tensors and spec.path.is_file():  # a format that only the owner's loader knows
        with reading(spec.path), spec.path.open("rb") as file:
            file.seek(spec.path.stat().st_size // 2)
            digest.update(file.read(4096))
    for _, tensor in tensors[:: max(1, len(tensors) // SAMPLED_TENSORS)]:
        digest.update(tensor.sample())
    return digest.hexdigest()


def hub_digests(names: checkpoint_files.Names, digests: dict[str, str], hub: Hub) -> tuple[str, ...] | None:
    try:
        path = checkpoint_files.checkpoint_path(names, hub.path, str(hub))
    except UserError:
        return None
    weights = checkpoint_files.weights_by_name(names, path)
    # An adapter is the same model only on the same base, which its configuration names.
    adapter_config = checkpoint_files.join(path, "adapter_config.json")
    if adapter_config in names:
        weights.append(adapter_config)
    return tuple(digests[name] for name in weights) if weights and set(weights) <= digests.keys() else None
