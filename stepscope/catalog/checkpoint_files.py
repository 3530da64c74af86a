"""Which names in a listing are checkpoints, and which files each one needs. No file is opened here."""

import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from engines.readers import foreign
from engines.readers.source import (
    ADAPTER_WEIGHTS,
    CHAT_TEMPLATES,
    CONFIGS,
    TOKENIZER_EXTRAS,
    TOKENIZER_FILES,
    WEIGHTS_FILES,
)
from stepscope.catalog import swift_args
from stepscope.catalog.errors import Missing, SourceError, listed
from stepscope.catalog.naming import natural, step_of

PLAIN_WEIGHTS = (".gguf", ".safetensors")  # files that hold weights and next to nothing else
_FOLDER_PART = re.compile(
    r"(adapter_|pytorch_)?model(\.safetensors)?(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?"
)
_WEIGHTS = re.compile(r"[^.].*\.(gguf|pth?|bin|ckpt|safetensors)", re.IGNORECASE)
_NOT_A_MODEL = re.compile(
    r"(optim|scheduler|scaler|rng_state|random_states|training_args|token_bytes|state_\d|mmproj|imatrix).*"
    r"|.*(optim_states|model_states|debug_state|tokenizer|imatrix)\.\w+"
    r"|(model|extra_state)_world_size_\d+_rank_\d+\.pt|data\.pt|model_optim_rng\.pt"  # verl's and Megatron's
    r"|(.*_)?(train|val|test)(_\d+)?\.bin",  # token data, as nanoGPT and llm.c keep it
    re.IGNORECASE,
)
_FROZEN = re.compile(r"ref(erence)?([_-](model|adapter|policy))?")  # what TRL and others name the start
_SPLIT = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE)

Names = Collection[str]  # relative, with forward slashes
Fields = Mapping[str, Any]  # of a checkpoint, in the registry's words
USUAL: Fields = {}


@dataclass(frozen=True)
class Needs:
    path: str  # what the engine is given
    weights: tuple[str, ...]
    others: tuple[str, ...]


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def is_within(name: str, folder: str) -> bool:
    return not folder or name == folder or name.startswith(folder + "/")


def ancestors(folder: str) -> Iterator[str]:
    """Yield the folder itself, then each above it."""
    while folder:
        yield folder
        folder = posixpath.dirname(folder)
    yield ""


def is_folder_part(name: str) -> bool:
    """Say whether a file is a transformers folder's weights, or a shard or index of them."""
    return bool(_FOLDER_PART.fullmatch(name))


def shards(name: str) -> tuple[str, ...]:
    """Name every file of a split GGUF, given any of them. Any other file is its own only shard."""
    match = _SPLIT.fullmatch(name)
    if not match or not 1 <= int(match[2]) <= int(match[3]):
        return (name,)
    return tuple(f"{match[1]}-{n:05}-of-{match[3]}{match[4]}" for n in range(1, int(match[3]) + 1))


def meta_of(name: str) -> str | None:
    """Return the file in which nanochat would describe these weights."""
    match = re.fullmatch(r"(.*/)?model_(\d+)\.pt", name)
    return f"{match[1] or ''}meta_{match[2]}.json" if match else None


def folder_weights(names: Names, folder: str) -> str | None:
    """Return the weights, or their index, of a transformers or PEFT folder."""
    for weights in WEIGHTS_FILES:
        config = "adapter_config.json" if weights.startswith("adapter") else "config.json"
        if join(folder, weights) in names and join(folder, config) in names:
            return join(folder, weights)
    return None


def weights_by_name(names: Names, path: str) -> list[str]:
    """Return a checkpoint's weights files as their names tell, with no index read."""
    first = folder_weights(names, path)
    if first is None or not first.endswith(".json"):
        return [first] if first else list(shards(path))
    extension = first.split(".")[-3]
    inside = (name for name in names if posixpath.dirname(name) == path and "-of-" in name)
    return sorted(
        name for name in inside if name.endswith(extension) and is_folder_part(posixpath.basename(name))
    )


def checkpoints(names: Names, under: str = "") -> list[str]:
    """Return the files and folders that are models, going by their names."""
    found = set()
    for name in names:
        folder, base = posixpath.split(name)
        if not is_within(name, under):
            continue
        if folder_weights(names, folder) and not base.lower().endswith(".gguf"):
            found.add(folder)  # whatever else lies in it is another copy of the weights, or training state
        elif _WEIGHTS.fullmatch(base) and not _NOT_A_MODEL.fullmatch(base):
            in_pieces = is_folder_part(base) and "-of-" in base
            found.add(folder if in_pieces else shards(name)[0])
    # A transformers folder's own subfolders hold exports of it, such as original/consolidated.00.pth.
    exports = {join(path, name) for path in found for name in ("original", "onnx", "openvino", "coreml")}
    # Preference training saves its frozen reference adapter inside each checkpoint.
    for path in found - {under}:
        folder, base = posixpath.split(path)
        if _FROZEN.fullmatch(base) and (folder in found or step_of(posixpath.basename(folder)) is not None):
            exports.add(path)
    return sorted((path for path in found if exports.isdisjoint(ancestors(path))), key=natural)


def frozen_reference(names: Names, path: str) -> str | None:
    """Find the folder in which a checkpoint of preference training keeps the model that its run began with."""
    folders = sorted({posixpath.dirname(name) for name in names})
    for folder in folders:
        above, base = posixpath.split(folder)
        if above == path and _FROZEN.fullmatch(base) and folder_weights(names, folder):
            return folder
    return None


def unjoined(names: Names, under: str, found: Collection[str], shown: Callable[[str], str]) -> str | None:
    """Write one message for all the folders that hold a distributed checkpoint, and no whole model."""
    held = foreign.sharded(name for name in names if is_within(name, under))
    whole = {folder for path in found for folder in ancestors(path)}
    left = [(folder, words) for folder, words in held if folder not in whole]
    if not left:
        return None
    folder, words = min(left, key=lambda one: natural(one[0]))
    return f"{shown(folder)} {words}" + more_like_it(len(left) - 1)


def more_like_it(count: int) -> str:
    return f" The same holds for {count:,} more of this run's checkpoints." if count else ""


def is_untrained(names: Names, folder: str, fields: Fields) -> bool:
    """Say whether a folder is a model by its configuration alone, as it is with `init: random`."""
    return fields.get("init") == "random" and join(folder, "config.json") in names


def is_model_folder(names: Names, folder: str, fields: Fields) -> bool:
    return is_untrained(names, folder, fields) or bool(folder_weights(names, folder))


def weightless(shown: object) -> Missing:
    return Missing(
        f"{shown} has a config.json but no weights. Add them, or set `init: random` to run it untrained."
    )


def checkpoint_path(names: Names, path: str, shown: str, fields: Fields = USUAL) -> str:
    """Return the one checkpoint that a path stands for."""
    folder, base = posixpath.split(path)
    if path in names:
        # The owner's loader expects the very file that was named.
        for_loader = fields.get("loader") and base in WEIGHTS_FILES and not base.endswith(".json")
        of_folder = (is_folder_part(base) or base in CONFIGS) and not for_loader
        return folder if of_folder and is_model_folder(names, folder, fields) else shards(path)[0]
    if is_model_folder(names, path, fields):
        return path
    found = checkpoints(names, path)
    if len(found) > 1:
        choices = listed(name.removeprefix(path).lstrip("/") for name in found)
        raise SourceError(f"{shown} holds {len(found)} checkpoints. Add one of these to its path: {choices}.")
    if found:
        return found[0]
    shards_here = unjoined(names, path, found, lambda folder: shown + folder.removeprefix(path))
    if shards_here:
        raise Missing(shards_here)
    if join(path, "config.json") in names:
        raise weightless(shown)
    elsewhere = [name or "its top folder" for name in checkpoints(names)]
    cure = (
        f"There is: {listed(elsewhere)}." if elsewhere else "Name a weights file, or a folder that holds one."
    )
    raise Missing(f"There is no checkpoint at {shown}. {cure}")


def needs(names: Names, path: str, shown: str, read: Callable[[str], bytes], fields: Fields = USUAL) -> Needs:
    """Return what must be fetched to run the checkpoint at `path`. Only an index of shards is ever read."""
    path = checkpoint_path(names, path, shown, fields)
    if is_model_folder(names, path, fields):
        first = folder_weights(names, path)
        weights: tuple[str, ...] = (first,) if first else ()
        others = (
            *_present(names, path, (*CONFIGS, "generation_config.json", swift_args.FILE)),
            *_nearest_tokenizer(names, path),
            *_present(names, path, CHAT_TEMPLATES),
            *(name for name in _present(names, path, ADAPTER_WEIGHTS)[:1] if name != first),
        )
        others = tuple(dict.fromkeys(others))
        if first and first.endswith(".json"):
            weights, others = _indexed(path, read(first), shown), (*others, first)
    elif path in names or path.lower().endswith(".gguf"):
        weights, others = shards(path), _beside(names, path)
        if fields.get("loader"):
            others += _present(names, posixpath.dirname(path), CONFIGS)
    else:
        raise Missing(
            f"{shown} has shards of weights but lacks config.json or their index. Add the missing file."
        )
    absent = [posixpath.basename(name) for name in weights if name not in names]
    if absent:
        raise Missing(f"{shown} is incomplete: it lacks {listed(absent, 3)}. Add the missing shards.")
    code = [name for name in names if name.endswith(".py")] if fields.get("trust_remote_code") else []
    return Needs(path, weights, (*others, *code))


def tokenizer_needs(names: Names, path: str, shown: str) -> Needs:
    if path in names:
        return Needs(path, (), tuple(dict.fromkeys((path, *_tokenizer_in(names, posixpath.dirname(path))))))
    files = _tokenizer_in(names, path)
    if not files:
        raise Missing(f"{shown} holds no tokenizer. Name a repository or folder that has a tokenizer.json.")
    return Needs(path, (), (*files, *_present(names, path, ("config.json",))))


def _present(names: Names, folder: str, wanted: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(join(folder, name) for name in wanted if join(folder, name) in names)


def _tokenizer_in(names: Names, folder: str) -> tuple[str, ...]:
    files = _present(names, folder, TOKENIZER_FILES)
    return (*files, *_present(names, folder, TOKENIZER_EXTRAS + CHAT_TEMPLATES)) if files else ()


def _nearest_tokenizer(names: Names, folder: str) -> tuple[str, ...]:
    for above in ancestors(folder):
        files = _tokenizer_in(names, above)
        if files:
            return files
    return ()


def _beside(names: Names, path: str) -> tuple[str, ...]:
    """Return the small files that a single weights file relies on."""
    if path.lower().endswith(".gguf"):
        return ()
    folder = posixpath.dirname(path)
    meta = meta_of(path)
    if meta and meta in names:
        places = (
            _present(names, above, ("tokenizer.pkl", "tokenizer/tokenizer.pkl"))
            for above in ancestors(folder)
        )
        return (meta, *next(filter(None, places), ()))
    # nanoGPT's character table is data/<dataset>/meta.pkl, and only the weights file names the dataset.
    tables = [name for name in names if posixpath.basename(name) == "meta.pkl"]
    settings = _present(names, folder, ("config.json", "generation_config.json"))
    return tuple(dict.fromkeys((*tables, *settings, *_tokenizer_in(names, folder))))


def _indexed(folder: str, index: bytes, shown: str) -> tuple[str, ...]:
    try:
        return tuple(sorted({join(folder, str(name)) for name in json.loads(index)["weight_map"].values()}))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise SourceError(f"The index of shards in {shown} is damaged. Save the model again.") from None
