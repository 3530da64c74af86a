"""What the web process tells a worker. A worker answers with lists of (request number, event)."""

from dataclasses import dataclass
from pathlib import Path

from engines.events import Event, Failed, Request
from engines.spec import ModelSpec

OWN = -1  # the number on events about the worker itself: its task, and confirmations of Threads


@dataclass(frozen=True)
class WarmUp:
    """Import what a llama.cpp model needs, before anyone waits for it. Answered with Finished."""

    likely: ModelSpec | None = None


@dataclass(frozen=True)
class WarmUpReference:
    """Import what the check's reference needs, before it is asked to measure. Answered with Finished."""

    with_adapters: bool


@dataclass(frozen=True)
class Prepare:
    """Fingerprint a checkpoint and convert it. Answered with Finished."""

    spec: ModelSpec
    folder: Path
    declined: str | None  # why not to convert it


@dataclass(frozen=True)
class Load:
    """Load a model. Answered with Ready, after which the worker takes only the messages below."""

    spec: ModelSpec


@dataclass(frozen=True)
class Measure:
    """Compare what the backend `spec` kept with the reference. Answered with Measured.

    It is also a request that a model on torch takes. It then gives Measured and Done, or else Failed.
    """

    spec: ModelSpec
    ids: tuple[int, ...]
    start: int
    kept: Path


Task = WarmUp | WarmUpReference | Prepare | Load | Measure


@dataclass(frozen=True)
class Finished:
    pass


@dataclass(frozen=True)
class Attach:
    """A request to put a checkpoint on the loaded base. It gives Ready and then Done, or else Failed."""

    spec: ModelSpec


@dataclass(frozen=True)
class Submit:
    """Hand the worker a request, whose events come back under this number."""

    number: int
    request: Request | Attach | Measure
    adapter: int | None = None  # a number of the sender's choosing, first given with Attach


@dataclass(frozen=True)
class Feed:
    """Tell one side of an exaggerated reply what the other has said."""

    number: int
    event: Event


@dataclass(frozen=True)
class Detach:
    adapter: int
    reason: Failed  # for its requests


@dataclass(frozen=True)
class Cancel:
    number: int


@dataclass(frozen=True)
class Blocked:
    """All of the worker's requests wait for another worker, as the two sides of an exaggerated reply do."""


@dataclass(frozen=True)
class Threads:
    """Compute with this many threads, or pause at 0. The worker sends it back once it holds."""

    count: int
    serial: int
