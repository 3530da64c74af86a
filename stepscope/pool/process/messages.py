"""What the web process tells a worker. A worker answers with lists of (request number, event)."""

from dataclasses import dataclass
from pathlib import Path

from engines.events import Request
from engines.spec import ModelSpec

OWN = -1  # the number on events about the worker itself: its task, and confirmations of Threads


@dataclass(frozen=True)
class WarmUp:
    """Import what a llama.cpp model needs, before anyone waits for it. Answered with Finished."""


@dataclass(frozen=True)
class Prepare:
    """Fingerprint a checkpoint and convert it. Answered with Finished."""

    spec: ModelSpec
    folder: Path
    declined: str | None  # why not to convert it


@dataclass(frozen=True)
class Load:
    """Answered with Ready. From then on the worker takes only the messages below."""

    spec: ModelSpec


Task = WarmUp | Prepare | Load


@dataclass(frozen=True)
class Finished:
    pass


@dataclass(frozen=True)
class Run:
    number: int
    request: Request


@dataclass(frozen=True)
class Cancel:
    number: int


@dataclass(frozen=True)
class Threads:
    """Compute with this many threads, or pause at 0. The worker sends it back once it holds."""

    count: int
    serial: int
