"""The two ends of a run: the base that it started from, and a final save that only repeats its last checkpoint."""

import json
import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from engines import readers
from engines.errors import UserError
from engines.identity import Identity, described
from engines.readers.checkpoint import Headers
from engines.readers.peft_adapter import cannot_be_read, revision_of
from engines.readers.source import TOKENIZER_FILES
from engines.spec import Facts, ModelSpec
from engines.tokenizers import find_tokenizer
from engines.tokenizers.hub_format import chat_template_in
from stepscope.catalog import checkpoint_files, local_files, swift_args
from stepscope.catalog.download.fetching import Fetcher, base_source
from stepscope.catalog.download.hub import Listing
from stepscope.catalog.duplicates import canonical, hub_digests
from stepscope.catalog.facts import HeaderCache
from stepscope.catalog.naming import Ids, stem
from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.catalog.sources import Hub, Source, parse_source

LABEL = "Before training"
# What the base takes over from the run's first checkpoint, so that only the weights differ.
INHERITED = (
    *("stage", "kind", "examples", "template", "tokenizer", "precision", "context", "n_gpu_layers"),
    *("trust_remote_code", "opt_in", "n_head", "gelu", "logit_cap"),
    *("system", "tools", "suite", "graders", "examples_from_suite", "publish_suite", "findings", "intended"),
    "secret",
)
COMPARED_AT_ONCE = 1_000_000_000  # bytes; larger saves wait for their hashes, which come in the background


class _Start(NamedTuple):
    """What a checkpoint's files say."""

    base: Source | None = None
    tokenizer: Source | None = None
    template: str | None = None  # one that has no tokenizer beside it
    reference: Source | None = None  # a frozen copy of what the run began with, if that was not the bare base
    recorded: Mapping[str, Any] = {}  # the fields that its trainer's own record implies


class RunEnds:
    def __init__(self, fetcher: Fetcher, headers: HeaderCache, notes: Path, ids: Ids) -> None:
        self._fetcher = fetcher
        self._headers = headers
        self._notes = notes
        self._ids = ids
        # Sources that hold a run's last state by their place: a folder above its checkpoints, or a main branch.
        self.final_saves: set[str] = set()

    def is_final_save(self, entry: Entry) -> bool:
        return entry.source in self.final_saves or "final" in stem(entry.source).lower()

    def with_base(self, run: TrainingRun, options: Mapping[str, Any], *, is_listed: bool) -> TrainingRun:
        """Add a run's base as its step 0. `options` are the fields that its checkpoints will be given."""
        first = run.checkpoints[0].model_copy(update=options)
        has_start = any(entry.before_training or entry.step == 0 for entry in run.checkpoints)
        if has_start or first.remote or first.loader or first.init or first.expert_cache:
            return run
        start = self._start(first)
        base = parse_source(first.base) if first.base else start.base
        if not base:
            return run
        # Adapters that merely lie side by side may each have another base.
        unordered = (entry for entry in run.checkpoints[1:] if entry.step is None and entry.format == "peft")
        if not first.base and any(self._start(entry).base not in (base, None) for entry in unordered):
            return run
        if _place(base) in (_place(parse_source(entry.source)) for entry in run.checkpoints):
            return run
        stated: dict[str, Any] = {
            name: getattr(first, name) for name in INHERITED if name in first.model_fields_set
        }
        found = {"tokenizer": start.tokenizer and str(start.tokenizer), "template": start.template}
        found |= {name: start.recorded[name] for name in INHERITED if name in start.recorded}
        stated |= {name: value for name, value in found.items() if value and not stated.get(name)}
        prefix = run.id if is_listed else first.id.removesuffix(f"-{first.step}")
        stated |= {"id": self._ids.give((run.id, first.stage, LABEL), f"{prefix}-base"), "label": LABEL}
        stated |= {"source": str(start.reference or base), "run": run.id, "step": 0, "before_training": True}
        if start.reference and first.base:
            stated["base"] = first.base
        guesses: dict[str, Any] = {"kind": first.kind, "stage": first.stage}
        entry = Entry.model_construct(set(stated), **guesses | stated)
        return run.model_copy(update={"checkpoints": (entry, *run.checkpoints)})

    def without_repeats(self, run: TrainingRun) -> TrainingRun:
        """Drop a final save that equals the checkpoint before it, and make its id another name for that one."""
        entries: list[Entry] = []
        for entry, after in zip(run.checkpoints, [*run.checkpoints[1:], None], strict=True):
            last = entries[-1] if entries and entries[-1].stage == entry.stage else None
            ends_stage = after is None or after.stage != entry.stage or after.step is None
            is_final = self.is_final_save(entry) or entry.step is None
            if last and last.step is not None and ends_stage and is_final and self._are_equal(last, entry):
                entries[-1] = last.model_copy(update={"aliases": (*last.aliases, entry.id, *entry.aliases)})
            else:
                entries.append(entry)
        return run.model_copy(update={"checkpoints": tuple(entries)})

    def _start(self, entry: Entry) -> _Start:
        source = parse_source(entry.source)
        with suppress(UserError, OSError, ValueError, AttributeError):  # loading it will say what is wrong
            if isinstance(source, Path):
                path = local_files.checkpoint_path(source)
                facts = self._headers.facts(ModelSpec(path))
                base = base_source(facts, is_ours=True) if facts.needs_base and not entry.base else None
                if facts.format not in ("peft", "transformers") or not (base or entry.base):
                    return _Start()
                tokenizer, template = find_tokenizer(path, path.parent), chat_template_in(path)
                is_apart = not tokenizer or template != chat_template_in(tokenizer.parent)
                reference = local_files.frozen_reference(path)
                template, recorded = template if is_apart else None, swift_args.recorded_in(path)
                return _Start(base, tokenizer and tokenizer.parent, template, reference, recorded)
            if isinstance(source, Hub):
                listing = self._fetcher.listings.last_known(source)
                if listing:
                    return _on_hub(listing, source, wants_base=not entry.base)
        return _Start()

    def _are_equal(self, one: Entry, other: Entry) -> bool:
        first, second = parse_source(one.source), parse_source(other.source)
        with suppress(UserError, OSError):
            if isinstance(first, Path) and isinstance(second, Path):
                if _are_the_same(
                    first, second, local_files.model_stamp(first), local_files.model_stamp(second)
                ):
                    return True
                if (one.size or 0) > COMPARED_AT_ONCE and _settings(first) == _settings(second):
                    hashes = {
                        Identity(ModelSpec(path), self._notes).known_weights() for path in (first, second)
                    }
                    return len(hashes) == 1 and None not in hashes
            elif isinstance(first, Hub) and isinstance(second, Hub) and first.branch == second.branch:
                listing = self._fetcher.listings.last_known(first)
                if listing:
                    mine, theirs = (
                        hub_digests(listing.sizes, listing.digests, hub) for hub in (first, second)
                    )
                    return bool(mine) and mine == theirs and one.kind == other.kind
        return False


def _place(source: Source) -> Source:
    """Return one spelling for a source. A listed checkpoint's path need not be searched again."""
    return Path(os.path.realpath(source)) if isinstance(source, Path) else canonical(source)


def _on_hub(listing: Listing, source: Hub, *, wants_base: bool) -> _Start:
    path = checkpoint_files.checkpoint_path(listing.sizes, source.path, str(source))
    base, name = None, checkpoint_files.join(path, "adapter_config.json")
    is_adapter = "adapter" in posixpath.basename(checkpoint_files.folder_weights(listing.sizes, path) or "")
    if wants_base and is_adapter and listing.has(name):
        config = json.loads(listing.read(name))
        named = Facts(
            "peft", needs_base=config.get("base_model_name_or_path"), base_revision=revision_of(config)
        )
        base = None if cannot_be_read(str(named.needs_base)) else base_source(named, is_ours=False)
    frozen = checkpoint_files.frozen_reference(listing.sizes, path)
    reference = source.at(frozen) if frozen else None
    recorded = swift_args.recorded_in(listing.snapshot / path)
    for folder in checkpoint_files.ancestors(path):
        if any(checkpoint_files.join(folder, file) in listing.sizes for file in TOKENIZER_FILES):
            return _Start(base, source.at(folder), reference=reference, recorded=recorded)
    return _Start(base, reference=reference, recorded=recorded)


def _settings(path: Path) -> object:
    """Return all beside the weights that decides what a checkpoint writes."""
    headers: Headers = readers.headers(ModelSpec(path))
    folders = [path if path.is_dir() else path.parent]
    if headers.tokenizer:
        folders.append(headers.tokenizer.parent)
    template = next(filter(None, map(chat_template_in, folders)), None)
    return described(headers.architecture), headers.tokenizer and headers.tokenizer.read_bytes(), template


@lru_cache(maxsize=64)
def _are_the_same(first: Path, second: Path, *_stamps: object) -> bool:
    ones, others = (readers.headers(ModelSpec(path)).tensors for path in (first, second))
    if not ones or ones.keys() != others.keys() or sum(t.nbytes for t in ones.values()) > COMPARED_AT_ONCE:
        return False
    if any(readers.hash_of(one) != readers.hash_of(others[name]) for name, one in ones.items()):
        return False
    return _settings(first) == _settings(second)
