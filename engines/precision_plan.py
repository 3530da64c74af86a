"""The backends that could run one checkpoint, fastest first, and what is on record about each.

A backend is kept until it is shown to stray from float32. The records and the converted files lie in one folder,
named after the hash of the weights. An adapter's first backend is its base's own worker. Nothing here runs a model.
"""

import errno
import json
import platform
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from engines import convert, readers
from engines.convert.adapter import adapter_layout
from engines.errors import ModelError, Overflow
from engines.events import Progress
from engines.identity import Identity, described, digest, living_weights
from engines.io.files import write_whole
from engines.readers.checkpoint import Headers, Transformers
from engines.readers.lora import refuse_unstackable
from engines.spec import GGUFS, ModelSpec, Precision, context_for
from engines.verdict import CheckVerdict

VERSION = 2  # part of every name: raise it when a conversion or the check changes
_NAME = re.compile(r"([0-9a-f]{24})[0-9a-f]{8}[-.].*")  # it starts with the hash of the weights
_AT = "-at-"  # follows that, in the name of a strength's file
# Anyone can name a new strength, so only so many of their files are kept, by their ending.
KEPT_OF_STRENGTHS = {".gguf": 6, ".lock": 100, ".json": 1000}


def can_narrow(spec: ModelSpec) -> bool:
    """Say whether the model may be run in less than float32. The owner's own code runs as it is written."""
    return not (
        spec.loader or spec.trust_remote_code or spec.init or spec.probes or spec.precision == "float32"
    )


def suits_bfloat16(spec: ModelSpec, headers: Headers) -> bool:
    """Say whether the device is fast in bfloat16, and the model was saved in it, so that no weight is rounded."""
    whole = headers.whole
    if not (spec.hardware.bfloat16 and isinstance(whole.architecture, Transformers) and whole.tensors):
        return False
    return max(whole.tensors.values(), key=lambda tensor: tensor.size).dtype == "bfloat16"


def prefers_llama(spec: ModelSpec) -> bool:
    """Say whether it should run on llama.cpp, if that can run the model at all.

    llama.cpp is the faster for a few replies at a time, on a device that it can use. On a CPU it keeps batches too:
    torch is ahead there only in bfloat16, whose replies a pane would then not repeat.
    """
    hardware = spec.hardware
    if hardware.llama == "absent" or spec.precision == "bfloat16":
        return False
    if spec.precision == "q8" or spec.n_gpu_layers is not None:  # the owner has asked for it
        return True
    if hardware.kind != "cpu":
        return hardware.llama == "gpu" and not spec.is_for_batches
    return True


class PrecisionPlan:
    """The choice of a backend for a checkpoint that `can_narrow`, and is not a GGUF already."""

    def __init__(self, spec: ModelSpec, folder: Path) -> None:
        self.spec = spec
        self.folder = folder
        self.identity = Identity(spec, folder)
        self._headers = readers.headers(spec)
        context = context_for(spec, self._headers.facts.context)
        change = max((at for at in self._headers.facts.changes_at if at < context), default=0)
        self.filler = change + min(change, 256)  # tokens before the check's text, to put it past that
        self.declined: str | None = None
        self._verdicts: dict[str, CheckVerdict] = {}  # in case the disk takes no more
        self._disk_failed: str | None = None
        if self._headers.lacks:
            raise ModelError(self._headers.lacks)
        self._unshared: str | None = None  # why an adapter needs a copy of its base
        self._layout: convert.Layout | None = None
        self._shares = prefers_llama(spec) and self._find_layouts(context)
        self._unstacked: str | None = None  # the same, on torch
        self._stacks = self._can_stack()
        self._base_runs: tuple[str | None, str | None] | None = None  # as a loaded base was found to

    def _can_stack(self) -> bool:
        """Say whether it could share its base's worker on torch."""
        headers = self._headers
        if not headers.base:
            is_a_start = bool(self.spec.before_training and self.spec.tokenizer)
            return is_a_start and isinstance(headers.architecture, Transformers)
        try:
            refuse_unstackable(headers)
        except convert.Unsupported as reason:
            self._unstacked = str(reason)
        return not self._unstacked

    def _find_layouts(self, context: int) -> bool:
        """Work out how it would be converted, and return whether it could share its base's worker."""
        headers = self._headers
        try:
            self._layout = layout = convert.layout_of(headers.architecture, headers.tensors)
        except convert.Unsupported as reason:
            self.declined = str(reason)
            return False
        if layout is None:
            return False
        # Phi-3's window is one token short of the usual context, which is not worth losing llama.cpp for.
        slack = 0 if self.spec.context else 1
        if context > layout.context + slack:
            self.decline(f"llama.cpp does not follow its {layout.limit}")
            return False
        try:
            if headers.base:
                return bool(adapter_layout(headers))
            return bool(self.spec.before_training and self.spec.tokenizer)
        except convert.Unsupported as reason:
            self._unshared = str(reason)
            return False

    def decline(self, reason: str) -> None:
        """Pass over the backend that was chosen, for a reason that may not last and so is not recorded."""
        if self._layout:
            self._layout, self.declined = None, reason
        else:
            self._disk_failed = reason

    def decline_sharing(self, reason: str) -> None:
        self._shares = self._stacks = False
        self._unshared = self._unstacked = reason

    def follow_base(self, runtime: str, precision: str, why_not_llama: str | None) -> None:
        """Learn how its base does run, which may be otherwise than was planned."""
        self._base_runs = runtime, precision
        if runtime != "llama.cpp" and self._layout:
            self.decline((why_not_llama or "its base does").rstrip("."))

    @cached_property
    def _base_plan(self) -> "PrecisionPlan":
        spec = self.spec.as_trained()
        base = replace(spec, path=spec.weights_path, base=None, deeper=(), before_training=False)
        return PrecisionPlan(base, self.folder)

    def _base_failure(self, backend: ModelSpec) -> str | None:
        """Return what is on record against its base, on this backend's runtime and in its precision."""
        plan = self._base_plan
        if not plan.identity.known_weights():
            return None
        return plan.verdict(backend).failure

    def _is_stacked_in(self, precision: Precision) -> bool:
        """Say whether it goes into its base's worker, because that runs on torch in this precision."""
        if not self._stacks:
            return False
        if self._base_runs:
            return self._base_runs == ("torch", precision)
        base, _ = self._base_plan.choose()
        return (base.runtime, base.precision) == ("torch", precision)

    def _objection(self, backend: ModelSpec) -> str | None:
        """Return the reason not to use a backend, if there is one."""
        has_base = backend.shares_base or self._shares or self._headers.base
        base_failure = self._base_failure(backend) if has_base else None
        return base_failure or self._disk_failed or self.verdict(backend).failure

    def why_not_llama(self) -> str | None:
        """Return the reason why llama.cpp is passed over, if there is one."""
        if not self._layout:
            return self.declined
        own_worker = next(backend for backend in self._rounding_backends() if not backend.shares_base)
        return self._objection(own_worker)

    def choose(self) -> tuple[ModelSpec, tuple[str, ...]]:
        """Return the fastest backend with nothing against it, and why each faster one was passed over."""
        notes = [f"It runs on torch, not llama.cpp: {self.declined}."] if self.declined else []
        unshared = {"llama.cpp": self._unshared, "torch": self._unstacked}
        backends = [*self._rounding_backends()]
        for backend, following in zip(backends, [*backends[1:], None], strict=True):
            assert backend.runtime is not None
            failure, reason = self._objection(backend), unshared[backend.runtime]
            if not failure:
                if backend.converted and self._headers.base:
                    notes.append(f"It is merged into a copy of its base: {reason}.")
                elif reason and not backend.shares_base and self._headers.base:
                    notes.append(f"It runs on a copy of its base: {reason}.")
                return backend, tuple(notes)
            if backend.shares_base:
                unshared[backend.runtime] = failure
                continue
            if backend.precision == "q8":
                raise ModelError(f"This model cannot run as q8: {failure}. Drop the precision.")
            instead = f"in {following.precision if following else 'float32'}, not {backend.precision}"
            if backend.runtime == "llama.cpp":
                instead = "on torch, not llama.cpp"
            notes.append(f"It runs {instead}: {failure}.")
        shares_base = self._is_stacked_in("float32")
        return replace(self.spec, runtime="torch", precision="float32", shares_base=shares_base), tuple(notes)

    def is_prepared(self, backend: ModelSpec) -> bool:
        if backend.precision == "float32" or backend.shares_base:
            return True
        return bool(self.identity.known_weights()) and (
            backend.converted is None or backend.converted.is_file()
        )

    def prepare(self, on_progress: Callable[[Progress], None]) -> None:
        """Fingerprint the weights, and convert them unless that is done. It reads them all: use a worker."""
        self.identity.weights()
        if not Identity(self.spec, self.folder).known_weights():
            self.identity.verify()
            raise OSError(errno.EIO, "the hash of the weights could not be kept")
        self._shares = self._stacks = False
        backend, _ = self.choose()
        if backend.converted and self._layout and not backend.converted.is_file():
            try:
                self._convert(self._layout, backend.converted, on_progress)
            except Overflow as error:
                self.record(backend, CheckVerdict(failure=str(error)))

    def name(self, backend: ModelSpec) -> str:
        """Return the name of a backend's check.

        The same weights may be rounded otherwise on another device, or tried further into the context.
        """
        hardware = self.spec.hardware
        device = [hardware.kind, hardware.name, hardware.llama] if hardware.uses_gpu else "auto"
        return f"{self._stem(backend)}-{digest(device, platform.machine(), self.filler)[:8]}"

    def verdict(self, backend: ModelSpec) -> CheckVerdict:
        name = self.name(backend)
        with suppress(OSError, ValueError, TypeError):
            return self._verdicts.get(name) or CheckVerdict(
                **json.loads((self.folder / f"{name}.json").read_bytes())
            )
        return CheckVerdict()

    def record(self, backend: ModelSpec, verdict: CheckVerdict) -> None:
        """Note a backend's verdict.

        It is not saved for later loads if the files have changed, since it may then be about other weights.
        """
        self._verdicts[self.name(backend)] = verdict
        with suppress(OSError):
            if self.identity.is_current():
                if verdict.failure and backend.converted:
                    backend.converted.unlink(missing_ok=True)
                write_whole(self.folder / f"{self.name(backend)}.json", json.dumps(vars(verdict)))

    @cached_property
    def _described(self) -> object:
        return described(self._headers.architecture)

    def _stem(self, backend: ModelSpec) -> str:
        weights, settings = self.identity.as_trained.known_weights(), self._described
        runtime = "native" if backend.runtime == "llama.cpp" else "torch"
        if self._headers.base and backend.shares_base:
            runtime = "adapter" if backend.runtime == "llama.cpp" else "stacked"
        elif self._headers.base:
            runtime = f"merged-{runtime}"
        # A strength's files begin as its checkpoint's do, so that they go when that does.
        strength = f"{_AT}{self.identity.known_weights()!s:.24}" if self.spec.strength else ""
        return f"{weights!s:.24}{digest(VERSION, settings):.8}{strength}-{runtime}-{backend.precision}"

    def _rounding_backends(self) -> Iterator[ModelSpec]:
        spec = self.spec
        if self._layout:
            precision, wide_keys = spec.precision or "float16", self._layout.wide_keys
            backend = replace(spec, runtime="llama.cpp", precision=precision, wide_keys=wide_keys)
            if self._layout.context < context_for(spec, self._headers.facts.context):
                backend = replace(backend, context=self._layout.context)
            if self._shares:
                yield replace(backend, shares_base=True)
            yield replace(backend, converted=self.folder / f"{self._stem(backend)}.gguf")
        if spec.precision == "q8":
            if self._layout:
                return
            reason = self.declined or "its architecture is not one that Stepscope converts"
            if spec.hardware.llama == "absent":
                reason = "llama-cpp-python is not installed"
            raise ModelError(
                f"q8 needs llama.cpp, and this model runs on torch: {reason}. Drop the precision."
            )
        is_bfloat16 = spec.precision == "bfloat16" or (
            not spec.precision and suits_bfloat16(spec, self._headers)
        )
        precisions: list[Precision] = ["bfloat16", "float16"] if is_bfloat16 else ["float16"]
        for precision in precisions:
            backend = replace(spec, runtime="torch", precision=precision)
            if self._is_stacked_in(precision):
                yield replace(backend, shares_base=True)
            yield backend

    def _convert(self, layout: convert.Layout, path: Path, on_progress: Callable[[Progress], None]) -> None:
        from filelock import FileLock, Timeout

        from engines.convert.writing import write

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
                    write(layout, partial, quantised=self.spec.precision == "q8", on_progress=report)
                    self.identity.verify()
                    partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)


def planned_backend(spec: ModelSpec, folder: Path) -> ModelSpec | None:
    """Return the backend that a load would try first, or None if the checkpoint runs as it is stored or written."""
    if spec.fetch or not can_narrow(spec) or readers.inspect(spec).format in GGUFS:
        return None
    return PrecisionPlan(spec, folder).choose()[0]


def is_of_a_strength(path: Path) -> bool:
    return _AT in path.name


def surplus_of_strengths(folder: Path) -> list[Path]:
    """List the strengths' conversions and verdicts beyond those that are kept, which are the last that were used."""
    surplus = []
    for ending, kept in KEPT_OF_STRENGTHS.items():
        used = {}
        for path in folder.glob(f"*{_AT}*{ending}"):
            with suppress(OSError):
                seen = path.stat()
                used[path] = max(seen.st_atime, seen.st_mtime)
        surplus += sorted(used, key=used.__getitem__)[:-kept]
    return surplus


def orphans(folder: Path) -> list[Path]:
    """List the conversions and verdicts whose weights are no longer anywhere that they were seen."""
    found = [(path, _NAME.fullmatch(path.name)) for path in folder.glob("*") if path.suffix != ".weights"]
    living = {weights[:24] for weights in living_weights(folder)}  # second, as a note is written first
    return [path for path, name in found if name and name[1] not in living]
