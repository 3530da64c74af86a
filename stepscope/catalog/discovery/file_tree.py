"""The listing around a source, local or on the Hub, with the names in it that look like checkpoints."""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from stepscope.catalog import checkpoint_files, local_files
from stepscope.catalog.checkpoint_files import Fields
from stepscope.catalog.discovery.grouping import LOG_FOLDERS
from stepscope.catalog.download.hub import Listing
from stepscope.catalog.errors import Missing, Unopenable
from stepscope.catalog.facts import HeaderCache
from stepscope.catalog.naming import Phase, is_generic, phase_of, stem, step_of
from stepscope.catalog.sources import Hub


@dataclass(frozen=True)
class FileTree:
    names: Mapping[str, int]  # with sizes
    top: str  # the folder that was asked for, or that holds the file asked for
    found: list[str]
    trail: list[str]  # the names that lead to `top`, and then that file if it is a GGUF
    source_of: Callable[[str], str]
    listing: Listing | None = None

    @property
    def title(self) -> str:
        """The nearest name that says whose run this is: "out", for out/checkpoints/step-500."""
        own = [name for name in self.trail if not is_generic(name) and step_of(name) is None]
        return own[-1] if own else "run"

    @property
    def phase(self) -> Phase:
        """What the source's own name says, or a folder such as chatsft_checkpoints just above it."""
        return phase_of(*self.trail[-1:], *filter(is_generic, self.trail[-2:]))


def _own_name(name: str) -> list[str]:
    """Return a GGUF's name, which is its model's. Any other weights file is named after its step."""
    return [stem(name)] if name.lower().endswith(".gguf") else []


def belongs_above(folder: Path) -> bool:
    """Say whether a folder, such as checkpoints/ or step-500/, is only a part of its run."""
    return is_generic(folder.name) or step_of(folder.name) is not None


def local_tree(
    path: Path, single: bool, fields: Fields, headers: HeaderCache, report: Callable[[str], None]
) -> FileTree:
    """List a local source. Names run from the file system's root, so that a log above the source has one too."""
    local_files.require(path)
    is_stats = path.is_file() and path.name.endswith("stats.json")  # it stands for the checkpoints around it
    path = path.parent if is_stats else path
    single = single or (fields.get("init") == "random" and (path / "config.json").is_file())
    if single and path.is_dir():
        _refuse_if_none_opens(path, fields, headers)
    one = local_files.checkpoint_path(path, fields) if single or path.is_file() else None
    path = one or path
    top, anchor = path if path.is_dir() else path.parent, Path(path.anchor)

    names = _files_around(top, 0 if one else local_files.MAX_DEPTH)
    found = [_name_of(one)] if one else checkpoint_files.checkpoints(names, _name_of(top))
    shards = (
        None if one else checkpoint_files.unjoined(names, _name_of(top), found, lambda f: str(anchor / f))
    )
    if shards and not found:
        raise Unopenable(shards)
    if shards:
        report(shards)
    if not found and (top / "config.json").is_file():
        raise checkpoint_files.weightless(top)
    if found != [_name_of(path)]:  # a model named outright stays, to tell its fault in its own pane
        found, reasons = _readable(found, anchor, fields, headers)
        if reasons and not found:
            raise Missing(f"No checkpoint in {path} can be read. {reasons[0]}")
        for reason in reasons:
            report(reason)
    trail = [*top.parts[1:], *_own_name(path.name)]
    return FileTree(names, _name_of(top), found, trail, lambda name: str(anchor / name))


def _refuse_if_none_opens(folder: Path, fields: Fields, headers: HeaderCache) -> None:
    """Raise if a folder holds several checkpoints and none can be read, rather than ask which is meant."""
    held = checkpoint_files.checkpoints(local_files.walk(folder, 0))
    if len(held) < 2:
        return
    reasons = (headers.why_wait(folder / name, fields) for name in held)
    first_reason = next(reasons)
    if first_reason and all(reasons):
        raise Unopenable(first_reason)


def _files_around(top: Path, depth: int) -> dict[str, int]:
    """Return the size of each file under a folder, and in the places where its run's logs may be."""
    depths = {top: depth}
    for folder in (top, top.parent) if belongs_above(top) else (top,):
        depths = {folder: 0, **{folder / name: 3 for name in LOG_FOLDERS}} | depths
    return {
        checkpoint_files.join(_name_of(folder), name): size
        for folder, its_depth in depths.items()
        for name, size in local_files.walk(folder, its_depth).items()
    }


def _readable(
    found: list[str], anchor: Path, fields: Fields, headers: HeaderCache
) -> tuple[list[str], list[str]]:
    """Return the checkpoints that can be read, and why the others cannot, with each reason given once."""
    readable = []
    alike: dict[str, list[str]] = {}
    for name in found:
        reason = headers.why_wait(anchor / name, fields)
        if reason:
            without_path = reason.replace(str(anchor / name), "")
            alike.setdefault(without_path, []).append(reason)
        else:
            readable.append(name)
    return readable, [first + checkpoint_files.more_like_it(len(others)) for first, *others in alike.values()]


def _name_of(path: Path) -> str:
    return "/".join(path.parts[1:])


def hub_tree(listing: Listing, hub: Hub, single: bool, fields: Fields) -> FileTree:
    names, top = listing.sizes, hub.path
    if top in names and top.endswith("stats.json"):
        top = posixpath.dirname(top)
    found = checkpoint_files.checkpoints(names, top)
    if not found:
        shards = checkpoint_files.unjoined(names, top, found, lambda folder: str(hub.at(folder)))
        if shards:
            raise Unopenable(shards)
    single = single or checkpoint_files.is_untrained(names, top, fields)
    if single or top in names or (top and not found):
        found = [checkpoint_files.checkpoint_path(names, top, str(hub), fields)]
        top = posixpath.dirname(top) if top in names else top
    trail = [hub.repo.partition("/")[2], *filter(None, top.split("/")), *_own_name(hub.path)]
    return FileTree(names, top, found, trail, lambda name: str(hub.at(name)), listing)
