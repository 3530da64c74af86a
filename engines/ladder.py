"""The ways to run one checkpoint, fastest first, and what is on record about each.

A way is kept until it is shown to stray from float32. The records and the converted files lie in one folder,
named after the weights' fingerprint. Nothing here runs a model.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from engines import native, readers
from engines.errors import ModelError, Overflow
from engines.events import Progress
from engines.readers.checkpoint import Architecture, Peft
from engines.spec import ModelSpec, context_for

VERSION = 1  # part of every name: raise it when a conversion or the check changes
MAX_KL = 1e-3


@dataclass(frozen=True)
class Verdict:
    kl: float | None = None  # the mean over the probe text, in nats
    failure: str | None = None  # why this way must not be used


def judged(spec: ModelSpec, kl: float) -> Verdict:
    if kl <= MAX_KL or spec.precision == "q8":  # whoever asks for q8 accepts its error, and is shown it
        return Verdict(kl)
    return Verdict(
        kl, f"its answers strayed from float32's (mean KL {kl:.1e}, and the limit is {MAX_KL:.0e})"
    )


def can_narrow(spec: ModelSpec) -> bool:
    """The owner's own code runs as it is written."""
    return not (
        spec.loader or spec.trust_remote_code or spec.init or spec.probes or spec.precision == "float32"
    )


class Ladder:
    """For a checkpoint that `can_narrow`, and is not a GGUF already."""

    def __init__(self, spec: ModelSpec, folder: Path) -> None:
        self.spec = spec
        self.folder = folder
        self._headers = readers.headers(spec)
        self._stamp = self._stamp_path()
        self.declined: str | None = None
        self._layout = None
        self._verdicts: dict[str, Verdict] = {}  # in case the disk takes no more
        self._disk_failed: str | None = None
        if self._headers.lacks:
            raise ModelError(self._headers.lacks)
        try:
            self._layout = native.layout_of(self._headers.architecture, self._headers.tensors)
        except native.Unsupported as reason:
            self.declined = str(reason)
        if self._layout and context_for(spec, self._headers.facts.context) > int(
            self._layout.settings["context_length"]
        ):
            self.decline("llama.cpp does not follow its sliding window")

    def decline(self, reason: str) -> None:
        """Pass over the way that was chosen, for a reason that may not last and so is not recorded."""
        if self._layout:
            self._layout, self.declined = None, reason
        else:
            self._disk_failed = reason

    def choose(self) -> tuple[ModelSpec, tuple[str, ...]]:
        """The fastest way with nothing against it, and why each faster one was passed over."""
        notes = [f"It runs on torch, not llama.cpp: {self.declined}."] if self.declined else []
        for way in self._ways():
            failure = None if way.precision == "float32" else self._disk_failed or self.verdict(way).failure
            if not failure:
                return way, tuple(notes)
            if way.precision == "q8":
                raise ModelError(f"This model cannot run as q8: {failure}. Drop the precision.")
            instead = "on torch, not llama.cpp" if way.runtime == "llama.cpp" else "in float32, not float16"
            notes.append(f"It runs {instead}: {failure}.")
        raise AssertionError("float32 is never passed over")

    def is_prepared(self, way: ModelSpec) -> bool:
        if way.precision == "float32":
            return True
        return self._identity() is not None and (way.converted is None or way.converted.is_file())

    def prepare(self, on_progress: Callable[[Progress], None]) -> None:
        """Fingerprint the weights, and convert them unless that is done. It reads them all: use a worker."""
        if self._identity() is None:
            weights = readers.fingerprint(self.spec)
            if self._stamp_path() != self._stamp:
                raise ModelError(
                    "The checkpoint changed while it was being read. Load it again once it is saved."
                )
            _write_whole(self._stamp, _digest(weights, _settings(self._headers.architecture)))
        way, _ = self.choose()
        if way.converted and self._layout and not way.converted.is_file():
            try:
                _convert(self._layout, way.converted, way.precision == "q8", on_progress)
            except Overflow as error:
                self.record(way, Verdict(failure=str(error)))

    def name(self, way: ModelSpec) -> str:
        return f"{self._identity()}-{'native' if way.runtime == 'llama.cpp' else 'torch'}-{way.precision}"

    def verdict(self, way: ModelSpec) -> Verdict:
        name = self.name(way)
        with suppress(OSError, ValueError, TypeError):
            return self._verdicts.get(name) or Verdict(
                **json.loads((self.folder / f"{name}.json").read_bytes())
            )
        return Verdict()

    def record(self, way: ModelSpec, verdict: Verdict) -> None:
        self._verdicts[self.name(way)] = verdict
        with suppress(OSError):
            if verdict.failure and way.converted:
                way.converted.unlink(missing_ok=True)
            _write_whole(self.folder / f"{self.name(way)}.json", json.dumps(vars(verdict)))

    def _ways(self) -> Iterator[ModelSpec]:
        spec = self.spec
        if self._layout:
            precision, wide_keys = spec.precision or "float16", self._layout.wide_keys
            way = replace(spec, runtime="llama.cpp", precision=precision, wide_keys=wide_keys)
            yield replace(way, converted=self.folder / f"{self.name(way)}.gguf")
        if spec.precision == "q8":
            reason = self.declined or "its architecture is not one that Stepscope converts"
            raise ModelError(
                f"q8 needs llama.cpp, and this model runs on torch: {reason}. Drop the precision."
            )
        yield replace(spec, runtime="torch", precision="float16")
        yield replace(spec, runtime="torch", precision="float32")

    def _stamp_path(self) -> Path:
        """Remembers the fingerprint of these very files, so that the next load need not read them twice."""
        statuses = [(str(path), path.stat()) for path in self._headers.files]
        files = [(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in statuses]
        return self.folder / f"{_digest(files, _settings(self._headers.architecture))}.stamp"

    def _identity(self) -> str | None:
        with suppress(OSError, ValueError):
            identity = self._stamp.read_text()
            return identity if len(bytes.fromhex(identity)) == 16 else None
        return None


def _settings(architecture: Architecture) -> object:
    return (architecture.config, architecture.base) if isinstance(architecture, Peft) else architecture


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr((VERSION, *parts)).encode()).hexdigest()[:32]


def _write_whole(path: Path, text: str) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}-{time.monotonic_ns()}")
    try:
        partial.write_text(text)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _convert(
    layout: native.Layout, path: Path, quantised: bool, on_progress: Callable[[Progress], None]
) -> None:
    from filelock import FileLock, Timeout

    from engines.native.writing import write

    began = told = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal told
        if time.monotonic() - told > 0.1 or done == total:
            told = time.monotonic()
            on_progress(Progress("converting", done, total, done / (told - began)))

    for leftover in path.parent.glob("*.partial"):  # of a conversion that was killed
        with suppress(Timeout), FileLock(leftover.with_suffix(".lock"), timeout=0):
            leftover.unlink(missing_ok=True)
    partial = path.with_suffix(".partial")
    with FileLock(path.with_suffix(".lock")):
        try:
            if not path.is_file():
                write(layout, partial, quantised=quantised, on_progress=report)
                partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
