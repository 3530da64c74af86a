"""Which of the files around a stage's checkpoints is its log. grouping.py ranks the names; this tries them."""

import itertools
import math
import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from stepscope.catalog.grouping import LOG_FOLDERS, Group, logs_for
from stepscope.catalog.layouts import join
from stepscope.catalog.logs import Logs
from stepscope.catalog.naming import natural, stem
from stepscope.catalog.trees import Tree
from stepscope.curves import LogError, Series, locate, may_be_log

LOGS_TRIED = 6
SMALL_LOG = 2_000_000  # bytes


def find_log(
    logs: Logs,
    tree: Tree,
    stage: Group,
    stages: list[Group],
    everything: list[Group],
    report: Callable[[str], None],
) -> tuple[str | None, dict[str, int]]:
    """The first likely log that holds a loss, and the step that it records for each checkpoint's file."""
    failures, lossless = [], None
    for name in itertools.islice(logs_for(stage, stages, everything, tree.names), LOGS_TRIED):
        source = tree.source_of(name)
        if tree.listing and not (name.endswith("stats.json") and tree.names[name] < SMALL_LOG):
            return source, {}  # fetched when somebody looks at the curve
        try:
            log = logs.read(source)
        except LogError as error:
            failures.append(str(error))
            continue
        if log.main_loss and log.format == "trainer_state":
            others = [other for other in tree.names if not other.endswith("trainer_state.json")]
            rest = {other for other in tree.names if other != name}
            rivals = (next(logs_for(stage, stages, everything, names), None) for names in (others, rest))
            return _furthest(
                logs, source, log.main_loss, [tree.source_of(rival) for rival in rivals if rival]
            ), {}
        if log.main_loss:
            return source, {stem(mark.file): mark.step for mark in log.marks if mark.file}
        lossless = lossless or source
    if not tree.listing and len(stages) == 1:
        for source in itertools.islice(_by_content(tree, stage), LOGS_TRIED):
            with suppress(LogError):
                if logs.read(source).main_loss:
                    return source, {}
    if failures and not lossless:
        report(failures[0])
    return lossless, {}


def _furthest(logs: Logs, source: str, curve: Series, rivals: list[str]) -> str:
    """Trainer's state ends where it was saved. Another log takes over if it agrees with it and goes on."""
    for rival in rivals:
        with suppress(LogError):
            log = logs.read(rival)
            if log.main_loss and log.main_loss.x_axis == "step" and log.main_loss.x[-1] > curve.x[-1]:
                place = locate(log, int(curve.x[-1]))
                if place and math.isclose(place.y, curve.y[-1], rel_tol=1e-3):
                    source, curve = rival, log.main_loss
    return source


def _by_content(tree: Tree, stage: Group) -> Iterator[str]:
    """Files such as results.csv, whose names say nothing."""
    folders = {stage.folder, *(join(stage.folder, name) for name in LOG_FOLDERS)}
    if posixpath.basename(stage.folder) in ("checkpoints", "ckpts", "models", "weights"):
        folders.add(posixpath.dirname(stage.folder))
    near = sorted((name for name in tree.names if posixpath.dirname(name) in folders), key=natural)
    return (source for source in map(tree.source_of, near) if may_be_log(Path(source)))
