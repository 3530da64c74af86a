"""Which files a new version of a Space may replace: only those that an earlier one wrote, and nobody has changed.

The same plan serves a folder and the Hub. No file is written here.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from stepscope.features.space.copy_files import FINDINGS, TOP

MARKER = ".stepscope-space.json"  # the hashes of the files that we wrote, which alone may be replaced
FORMAT = 2

# By relative name: SHA-256, and git's own, since the Hub tells one or the other.
Hashes = Mapping[str, list[str]]


@dataclass(frozen=True)
class Update:
    writes: dict[str, str]  # a file of the draft, and the name that it gets
    removes: list[str]
    written: Hashes  # all that is ours afterwards
    notes: list[str]

    @property
    def marker(self) -> str:
        return json.dumps({"format": FORMAT, "files": self.written}, indent=1)


def hashes_of(path: Path) -> list[str]:
    """The file's SHA-256, and its hash as a git blob."""
    plain = hashlib.sha256()
    git = hashlib.sha1(f"blob {path.stat().st_size}\0".encode())
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 22), b""):
            plain.update(block)
            git.update(block)
    return [plain.hexdigest(), git.hexdigest()]


def files_in(folder: Path) -> list[str]:
    """The relative names of all files under a folder, but for git's."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in found if path.parts[0] != ".git")


def read_marker(path: Path) -> Hashes | None:
    """The hashes that a marker records. It is None where there is no marker with hashes, as under format 1."""
    try:
        marker = json.loads(path.read_bytes())
        if marker["format"] != FORMAT:
            return None
        return {name: list(both) for name, both in marker["files"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def plan(draft: Path, earlier: Hashes, present: Mapping[str, str]) -> Update:
    """Decide what to write and what to remove. `present` has either hash of each file that is there now."""
    ours = {name: hashes_of(draft / name) for name in files_in(draft)}
    untouched = {name for name, found in present.items() if found in earlier.get(name, ())}
    written, writes, notes = dict(ours), {}, []
    for name, hashes in ours.items():
        if name not in present or name in untouched or present[name] in hashes:
            writes[name] = name
        elif name == ".gitattributes":  # the Hub's own will do, and so will the owner's
            continue
        elif hashes != earlier.get(name) or f"{name}.new" in untouched:
            writes[name] = f"{name}.new"
            written[f"{name}.new"] = hashes
            notes.append(f"Kept your {name}. The one that would have replaced it is {name}.new.")
    stale = sorted(untouched - written.keys())
    keeps_own_registry = "registry.yaml" in ours and writes.get("registry.yaml") != "registry.yaml"
    if keeps_own_registry:
        for name in stale:
            if name.startswith(f"{TOP}/") and name.endswith(f"/{FINDINGS}"):
                notes.append(
                    f"Removed {name}, which may quote a private suite. Take it out of your registry."
                )
            elif name.startswith(f"{TOP}/"):  # the registry may still name it
                written[name] = earlier[name]
    return Update(writes, [name for name in stale if name not in written], written, notes)
