"""What a checkpoint is, whatever it is called and wherever it lies. Nothing else decides that.

- Its `stamp` changes whenever a file that it is loaded from does, and costs no reading. A loaded model is
  current for as long as the stamp holds.
- Its `weights` are a hash of the tensors alone. Conversions, votes and identical copies go by that.
- Its `content` is a hash of all that decides what it writes. Stored scores go by that.

A checkpoint at a strength has all three of its own. They are made from the checkpoint's, its start's and the
strength, so a new strength costs no reading and leaves no note.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from engines import readers
from engines.errors import ModelError
from engines.io.files import reading, write_whole
from engines.readers.checkpoint import Architecture, Custom, Gguf, GgufLora, Headers, Peft, Transformers
from engines.readers.own_code import imported_by
from engines.readers.source import CONFIGS, SIDE_FILES, TOKENIZER_FILES, WEIGHTS_FILES
from engines.spec import ModelSpec

NOTE_FORMAT = 1
_SETTINGS = ("precision", "context", "n_gpu_layers", "n_head", "gelu", "trust_remote_code", "init", "probes")
_PROVENANCE = (
    "_name_or_path",
    "base_model_name_or_path",
    "transformers_version",
    "peft_version",
    "use_cache",
)

Stamp = tuple[tuple[str, int, int, int, int], ...]


def stamp_of(*paths: Path) -> Stamp:
    """Return the name, size, times and inode of those that exist."""
    stamps = []
    for path in paths:
        with suppress(OSError):
            seen = path.stat()
            stamps.append((path.name, seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns, seen.st_ino))
    return tuple(stamps)


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


class Identity:
    """The identity of a checkpoint's files as they are now. Hashes are remembered in the folder `notes`."""

    def __init__(self, spec: ModelSpec, notes: Path) -> None:
        self.spec = spec
        self._notes = notes
        self._variant = spec.fetch.revision if spec.fetch else spec.strength or ""  # of the same files
        if spec.fetch:
            self._weights_files = spec.fetch.local_files
            self._side_files = _beside(spec.tokenizer) if spec.tokenizer else []
        else:
            headers = readers.headers(spec)
            self._weights_files, self._side_files = list(headers.files), _side_files(spec, headers)
        # A file that appears may take the place of one that was read.
        places = (spec.path, spec.start, spec.base, *spec.deeper)
        folders = [folder for folder in places if folder and folder.is_dir()]
        rivals = [folder / name for folder in folders for name in WEIGHTS_FILES]
        self._watched = list(dict.fromkeys([*self._weights_files, *self._side_files, *rivals]))
        self.stamp = self._stamp_now()
        self._weights_stamp = digest(stamp_of(*self._weights_files))
        self._note = notes / f"{digest(self._weights_stamp, spec.init)[:32]}.weights"
        self._weights: str | None = None

    def _stamp_now(self) -> str:
        return digest(stamp_of(*self._watched), self._variant)[:32]

    def is_current(self) -> bool:
        return self._stamp_now() == self.stamp

    def verify(self) -> None:
        if not self.is_current():
            raise ModelError("Its files changed while they were being read. Try again once they are saved.")

    @cached_property
    def _ends(self) -> list["Identity"]:
        """The checkpoint that it is a strength of, and then any start that is not that one's base."""
        if not self.spec.strength:
            return []
        starts = [self.spec.of_start()] if self.spec.start else []
        return [Identity(end, self._notes) for end in (self.spec.as_trained(), *starts)]

    @property
    def as_trained(self) -> "Identity":
        """The identity of the checkpoint itself, without any strength."""
        return self._ends[0] if self._ends else self

    def known_weights(self) -> str | None:
        """Return the hash of the weights, if that is known without reading them."""
        if self._ends:
            hashes = [end.known_weights() for end in self._ends]
            return digest(self.spec.strength, *hashes) if all(hashes) else None
        self._weights = self._weights or _read_note(self._note).get("weights")
        return self._weights

    def weights(self) -> str:
        """Return the hash of the weights. It is slow the first time that these files are seen."""
        for identity in self._ends or [self]:
            if not identity.known_weights():
                identity._hash()
        found = self.known_weights()
        assert found is not None
        return found

    def _hash(self) -> readers.Hashes:
        def of_base(base: ModelSpec) -> readers.Hashes:
            identity = Identity(base, self._notes)
            return _read_note(identity._note).get("tensors") or identity._hash()

        hashes = {} if self.spec.fetch else readers.tensor_hashes(self.spec, of_base)
        self.verify()
        self._weights = self.stamp if self.spec.fetch else readers.fingerprint_of(hashes)
        files = [str(path.absolute()) for path in self._weights_files]
        note = {"format": NOTE_FORMAT, "weights": self._weights, "files": files, "stamp": self._weights_stamp}
        with suppress(OSError):  # it is only worked out again next time
            # A whole model's are kept for its adapters.
            write_whole(self._note, json.dumps(note | {"tensors": None if self.spec.base else hashes}))
        return hashes

    def settings(self) -> str:
        """Hash what the owner set that changes how the weights are run."""
        function = (self.spec.loader or "").rpartition(":")[2]
        start = ["before training"] if self.spec.before_training and self.spec.tokenizer else []
        cap = [self.spec.logit_cap] if self.spec.logit_cap else []
        return digest(function, *(getattr(self.spec, name) for name in _SETTINGS), *start, *cap)

    def content(self) -> str:
        """Hash all that decides what the checkpoint writes."""
        architecture = None if self.spec.fetch else described(readers.headers(self.spec).architecture)
        sides = _hashes(path for path in self._side_files if path.name not in CONFIGS)
        found = digest(self.weights(), architecture, sides, self.settings())
        self.verify()
        return found


def described(architecture: Architecture) -> object:
    """Describe an architecture with no path in it, and nothing that only tells who saved it."""

    def settings(config: Mapping[str, object]) -> str:
        kept = {name: value for name, value in config.items() if name not in _PROVENANCE}
        modules = kept.get("target_modules")
        if isinstance(modules, list):  # PEFT saves a set
            kept["target_modules"] = sorted(map(str, modules))
        return json.dumps(kept, sort_keys=True)

    match architecture:
        case Transformers(config, code):
            return settings(config), code and replace(code, folder=Path())
        case Peft(config, base):
            return settings(config), base and described(base.architecture)
        case Gguf(_, metadata):
            return metadata
        case GgufLora(_, metadata, base):
            return metadata, base and described(base.architecture)
        case Custom():
            return None
    return architecture


def living_weights(notes: Path) -> set[str]:
    """Return the hashes of weights that are still where they were seen. The notes on all others are dropped."""
    living = set()
    for path in notes.glob("*.weights"):
        note = _read_note(path)
        if note and digest(stamp_of(*map(Path, note["files"]))) == note["stamp"]:
            living.add(note["weights"])
        else:
            with suppress(OSError):
                path.unlink()
    return living


def _read_note(path: Path) -> dict:
    with suppress(OSError, ValueError, TypeError, KeyError):
        note = json.loads(path.read_bytes())
        if note["format"] == NOTE_FORMAT and {"weights", "files", "stamp"} <= note.keys():
            return dict(note)
    return {}


def _beside(path: Path) -> list[Path]:
    if path.is_dir():
        return [path / name for name in SIDE_FILES]
    return [path, *(path.parent / name for name in SIDE_FILES)]


def _side_files(spec: ModelSpec, headers: Headers) -> list[Path]:
    """List where the tokenizer, the templates and the code are looked for, whether or not anything is there."""
    architecture, tokenizer = headers.architecture, spec.tokenizer or headers.tokenizer
    files = _beside(tokenizer) if tokenizer else []
    if isinstance(architecture, Gguf | GgufLora):
        return files
    own = spec.path if spec.path.is_dir() else spec.path.parent
    folders = [own, *(file.parent for file in headers.files if file.name in CONFIGS)]
    files += [folder / name for folder in folders for name in SIDE_FILES]
    if isinstance(architecture, Peft) and not (tokenizer and tokenizer.parent == own):
        files += [own.parent / name for name in TOKENIZER_FILES]
    if isinstance(architecture, Custom):
        files += sorted(imported_by(architecture.file))
    if spec.trust_remote_code:
        for folder in dict.fromkeys(file.parent for file in (*files, *headers.files)):
            packages = (path for mark in folder.glob("*/__init__.py") for path in mark.parent.rglob("*.py"))
            files += sorted([*folder.glob("*.py"), *packages])
    return list(dict.fromkeys(files))


def _hashes(paths: Iterable[Path]) -> list[tuple[str, str]]:
    found: dict[tuple[str, str], None] = {}
    for path in filter(Path.is_file, paths):
        with reading(path), path.open("rb") as file:
            found[path.name, hashlib.file_digest(file, "sha256").hexdigest()] = None
    return sorted(found, key=lambda named: named[0])  # of two with one name, the order tells which counts
