"""A stage's training log: which file it is, and its contents, read once and again when they change."""

import hashlib
import itertools
import math
import posixpath
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from engines.errors import UserError
from engines.identity import stamp_of
from engines.io.http import RetryPolicy
from stepscope.catalog import checkpoint_files, local_files
from stepscope.catalog.checkpoint_files import join
from stepscope.catalog.discovery.file_tree import FileTree
from stepscope.catalog.discovery.grouping import LOG_FOLDERS, Group, is_log_name, logs_for
from stepscope.catalog.download.fetching import Fetcher, url_transfer
from stepscope.catalog.download.transfer import download
from stepscope.catalog.errors import Missing, Offline
from stepscope.catalog.forgetting import keep_only
from stepscope.catalog.naming import natural, stem
from stepscope.catalog.sources import Hub, Url, parse_source
from stepscope.curves import MAX_BYTES, Log, LogError, LogSeries, choose_log, locate, may_be_log, read_log
from stepscope.units import show_bytes

RETRY = RetryPolicy(attempts=2, timeout=4.0, longest_wait=1.0)
RETRY_AFTER = 60  # seconds for which a failed download's message stands
QUICK = 0.25  # seconds; a log that reads slower is re-read only so often that it takes a tenth of a core
LOGS_TRIED = 6
SMALL_LOG = 2_000_000  # bytes


@dataclass(frozen=True)
class _Reading:
    stamp: object
    outcome: Log | str  # or why it cannot be read
    rests_until: float = 0.0


class Logs:
    def __init__(self, home: Path, fetcher: Fetcher) -> None:
        self._folder = home / "logs"
        self._fetcher = fetcher
        self._readings: dict[str, _Reading] = {}
        self._used: set[str] = set()
        self._downloaded: dict[str, Path] = {}
        self._failures: dict[str, tuple[float, str]] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def read(self, source: str) -> Log:
        with self._locks[source]:
            place = parse_source(source)
            path = place if isinstance(place, Path) else self._download(place)
            return self._read(source, path)

    def at_hand(self, source: str) -> Log | None:
        """Read a log with no network. A remote one that was never fetched gives None."""
        place = parse_source(source)
        if isinstance(place, Path):
            return self.read(source)
        path = self._downloaded.get(source) or (self._url_path(place) if isinstance(place, Url) else None)
        return self._read(source, path) if path and path.exists() else None

    def forget_unused(self) -> None:
        """Drop the logs that were not read since the last call.

        A Trainer run's is a new file at every checkpoint.
        """
        used, self._used = self._used, set()
        keep_only(used, self._readings)

    def _read(self, source: str, path: Path) -> Log:
        self._used.add(source)
        last = self._readings.get(source)
        if last is None or time.monotonic() >= last.rests_until:
            stamp = _stamp(path)
            if last is None or last.stamp != stamp:
                last = self._readings[source] = _read_anew(path, stamp, last)
        if isinstance(last.outcome, str):
            raise LogError(last.outcome)
        return last.outcome

    def _url_path(self, url: Url) -> Path:
        return self._folder / hashlib.sha256(url.address.encode()).hexdigest()[:24] / url.name

    def _download(self, place: Hub | Url) -> Path:
        source = str(place)
        if source in self._downloaded and self._downloaded[source].exists():
            return self._downloaded[source]
        until, message = self._failures.get(source, (0.0, ""))
        if time.monotonic() < until:
            raise LogError(message)
        try:
            self._downloaded[source] = (
                self._from_hub(place) if isinstance(place, Hub) else self._from_url(place)
            )
        except UserError as error:
            self._failures[source] = (time.monotonic() + RETRY_AFTER, str(error))
            raise LogError(str(error)) from None
        return self._downloaded[source]

    def _from_url(self, url: Url) -> Path:
        """Fetch a log anew at each start, since the run may have gone on. The last copy serves if that fails."""
        path = self._url_path(url)
        retry = RETRY.briefly() if path.is_file() else RETRY
        try:
            transfer = url_transfer(url, path.with_name(f".{path.name}.new"), retry)
            _refuse_if_large(url.shown, transfer.size or 0)
            download(replace(transfer, limit=MAX_BYTES), retry, lambda path: None)
            with suppress(FileNotFoundError):  # another Stepscope moved it first
                transfer.path.replace(path)
        except UserError:
            if not path.is_file():
                raise
        return path

    def _from_hub(self, hub: Hub) -> Path:
        listing = self._fetcher.listings.latest(hub, RETRY)
        inside = [name for name in listing.sizes if checkpoint_files.is_within(name, hub.path)]
        path = hub.path if hub.path in inside else choose_log(inside)
        if path is None:
            raise Missing(f"There is no training log at {hub}. Check the path.")
        names = [path] if path in inside else [name for name in inside if "tfevents" in name]
        _refuse_if_large(str(hub), sum(listing.sizes[name] for name in names))
        try:
            missing = [listing.transfer(name) for name in names if not listing.has(name)]
            self._fetcher.download(missing, str(hub), RETRY)
        except Offline:
            for older in self._fetcher.listings.known(hub):
                if all(name in older.sizes and older.has(name) for name in names):
                    return older.snapshot / path
            raise
        return listing.snapshot / path


def _refuse_if_large(shown: str, size: int) -> None:
    if size > MAX_BYTES:
        raise LogError(f"{shown} is {show_bytes(size)}; a log may take {show_bytes(MAX_BYTES)}. Thin it out.")


def _stamp(path: Path) -> object:
    with suppress(UserError, OSError):
        if path.is_dir():
            return stamp_of(
                *(path / name for name in local_files.walk(path) if is_log_name(name.rpartition("/")[2]))
            )
    return stamp_of(path)


def _read_anew(path: Path, stamp: object, last: _Reading | None) -> _Reading:
    started = time.monotonic()
    outcome: Log | str
    try:
        outcome = read_log(path)
    except LogError as error:
        # A trainer that rewrites its log in place leaves it unreadable for a moment.
        outcome = last.outcome if last and isinstance(last.outcome, Log) and stamp else str(error)
    took = time.monotonic() - started
    return _Reading(stamp, outcome, started + 10 * took if took > QUICK else 0.0)


def find_log(
    logs: Logs,
    tree: FileTree,
    stage: Group,
    stages: list[Group],
    everything: list[Group],
    report: Callable[[str], None],
) -> tuple[str | None, dict[str, int]]:
    """Return the first likely log that holds a loss, and the step that it records for each checkpoint's file."""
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
        if log.main_curve and log.format == "trainer_state":
            others = [other for other in tree.names if not other.endswith("trainer_state.json")]
            rest = {other for other in tree.names if other != name}
            rivals = (next(logs_for(stage, stages, everything, names), None) for names in (others, rest))
            sources = [tree.source_of(rival) for rival in rivals if rival]
            return _furthest(logs, source, log.main_curve, sources), {}
        if log.main_curve:
            return source, {stem(mark.file): mark.step for mark in log.marks if mark.file}
        lossless = lossless or source
    if not tree.listing and len(stages) == 1:
        for source in itertools.islice(_by_content(tree, stage), LOGS_TRIED):
            with suppress(LogError):
                if logs.read(source).main_curve:
                    return source, {}
    if failures and not lossless:
        report(failures[0])
    return lossless, {}


def _furthest(logs: Logs, source: str, curve: LogSeries, rivals: list[str]) -> str:
    """Choose the log that goes furthest.

    Trainer's state ends where it was saved. Another log takes over if it agrees with it and goes on.
    """
    for rival in rivals:
        with suppress(LogError):
            log = logs.read(rival)
            if log.main_curve and log.main_curve.x_axis == "step" and log.main_curve.x[-1] > curve.x[-1]:
                place = locate(log, int(curve.x[-1]))
                if place and math.isclose(place.y, curve.y[-1], rel_tol=1e-3):
                    source, curve = rival, log.main_curve
    return source


def _by_content(tree: FileTree, stage: Group) -> Iterator[str]:
    """Yield the files near a stage that look like logs inside, such as results.csv, whose name says nothing."""
    folders = {stage.folder, *(join(stage.folder, name) for name in LOG_FOLDERS)}
    if posixpath.basename(stage.folder) in ("checkpoints", "ckpts", "models", "weights"):
        folders.add(posixpath.dirname(stage.folder))
    near = sorted((name for name in tree.names if posixpath.dirname(name) in folders), key=natural)
    return (source for source in map(tree.source_of, near) if may_be_log(Path(source)))
