"""What the web process tells a worker. A worker answers with lists of (request number, event)."""

from dataclasses import dataclass

from engines.events import Request
from engines.spec import ModelSpec

OWN = -1  # the number on events about the worker itself: its load, and confirmations of Threads


@dataclass(frozen=True)
class Load:
    spec: ModelSpec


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
