"""Checkpoints sorted into runs and stages, each with the logs that may be its own, from names alone."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from stepscope.catalog.checkpoint_files import Names, ancestors, is_within
from stepscope.catalog.naming import (
    UNNAMED,
    Phase,
    is_generic,
    natural,
    phase_of,
    stem,
    step_of,
    without_phase,
)
from stepscope.curves import choose_log

LOG_FOLDERS = ("log", "logs", "runs", "tb", "tb_logs", "tensorboard", "lightning_logs")
_QUANTISATION = re.compile(r"gguf|(ud-)?(i?q\d\w*|b?f16|f32)", re.IGNORECASE)


@dataclass
class Group:
    """One stage's checkpoints."""

    folder: str
    phase: Phase
    paths: list[str] = field(default_factory=list)


@functools.lru_cache(maxsize=20_000)
def is_log_name(name: str) -> bool:
    return choose_log([name]) is not None


def _below(path: str, folder: str) -> list[str]:
    return [part for part in path.removeprefix(folder).split("/") if part] if is_within(path, folder) else []


def step_in(path: str, folder: str) -> int | None:
    """Return the step that a checkpoint's path names, as in step_500/model.pt or model_00500.pt."""
    steps = (step_of(stem(part)) for part in reversed(_below(path, folder)))
    return next((step for step in steps if step is not None), None)


def _folder_of(path: str, top: str, names: Names, found: list[str]) -> str:
    """Return the folder that the trainer wrote into."""
    folder = top
    for part in _below(path, top):
        if step_of(stem(part)) is not None:
            return folder
        folder = posixpath.join(folder, part)
    parent, name = posixpath.split(path)
    if path in names:
        return posixpath.dirname(parent) if _QUANTISATION.fullmatch(posixpath.basename(parent)) else parent
    if path == top:
        return parent if step_of(name) is not None else path
    if any(other != path and is_within(other, path) for other in found):
        return path  # Trainer leaves the final model above its checkpoints
    has_log = choose_log(other for other in names if is_within(other, path))
    return path if has_log and not (is_generic(name) and phase_of(name) is UNNAMED) else parent


def group(found: list[str], top: str, names: Names, title: Phase) -> dict[tuple[str, ...], list[Group]]:
    """Sort checkpoints into runs, by what their folders' names share, and those into stages in training order.

    `title` is the stage that `top` names.
    """
    groups: dict[tuple[str, int], Group] = {}
    for path in found:
        folder = _folder_of(path, top, names, found)
        phase = phase_of(*map(stem, _below(path, top)))
        phase = title if phase is UNNAMED else phase
        groups.setdefault((folder, phase.rank), Group(folder, phase)).paths.append(path)
    runs = defaultdict(list)
    for stage in sorted(groups.values(), key=lambda stage: (stage.phase.rank, natural(stage.folder))):
        runs[tuple(filter(None, map(without_phase, _below(stage.folder, top))))].append(stage)
    return {key: runs[key] for key in sorted(runs, key=lambda key: natural("/".join(key)))}


def _best_first(candidates: list[str]) -> Iterator[str]:
    """Yield the logs among these files, from the likeliest down."""
    while True:
        log = choose_log(candidates)
        if log is None:
            return
        yield log
        # A log that is none of the files is a folder of event files, and stands for all of those.
        spent = {log} if log in candidates else {name for name in candidates if "tfevents" in name}
        if not spent:
            return
        candidates = [name for name in candidates if name not in spent]


def logs_for(stage: Group, stages: list[Group], everything: list[Group], names: Names) -> Iterator[str]:
    """Yield a stage's likeliest logs first: in its own folder, and then above a folder such as checkpoints/."""
    names = [name for name in names if is_log_name(posixpath.basename(name))]
    foreign = {other.folder for other in everything if not is_within(stage.folder, other.folder)}
    pools = [(stage.folder, [name for name in names if is_within(name, stage.folder)])]
    if stage.folder and is_generic(posixpath.basename(stage.folder)):
        parent = posixpath.dirname(stage.folder)
        near = [(name, _below(name, parent)) for name in names if is_within(name, parent)]
        pools.append((parent, [name for name, parts in near if len(parts) == 1 or parts[0] in LOG_FOLDERS]))
    for folder, pool in pools:
        phases = {
            "/".join(_below(name, folder)): phase_of(*_below(name, folder))
            for name in pool
            if not foreign or foreign.isdisjoint(ancestors(name))
        }
        # A log that names no stage belongs to the first of the stages that share its folder.
        is_first = stage is next(other for other in stages if is_within(other.folder, folder))
        named = [
            name for name, phase in phases.items() if phase is not UNNAMED and phase.rank == stage.phase.rank
        ]
        plain = [name for name, phase in phases.items() if phase is UNNAMED and is_first]
        rest = [name for name in phases if len(stages) == 1 and stage.phase is UNNAMED]
        for candidates in (named + plain, rest):
            for log in _best_first(candidates):
                yield posixpath.normpath(posixpath.join(folder, log)).removesuffix(".")
