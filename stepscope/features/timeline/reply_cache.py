"""Seeded replies and scores, kept on disk. A file is named by a hash of the weights and the whole request,
so it is found only by someone who already has the prompt, the settings and the seed."""

import gzip
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from engines.events import Done, Event, Ready, Request, Scored, Started, Token
from engines.identity import Identity, digest
from engines.io.files import write_whole
from stepscope.service.service import Service

FORMAT = 3  # rises when a recording's shape, or the way that replies are made, changes
MAX_BYTES = 64_000_000
MAX_FILES = 4000


class _Recording(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    ready: Ready
    started: Started | None = None
    tokens: list[Token] = []
    done: Done | None = None
    scored: Scored | None = None


@cache
def _versions() -> list[str | None]:
    def version(package: str) -> str | None:
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(package)
        return None

    return [version(package) for package in ("stepscope", "llama-cpp-python", "torch", "transformers")]


def replies_key(service: Service, identity: Identity) -> str:
    """It costs no reading, so a reply from the cache comes at once."""
    return digest(FORMAT, _versions(), identity.stamp, identity.settings(), service.settings.device)


class ReplyCache:
    """The least recently used go first. A file that cannot be read or written only costs a computation."""

    def __init__(self, folder: Path, max_bytes: int = MAX_BYTES) -> None:
        self._folder = folder
        self._max_bytes = max_bytes

    def get(self, mark: str, request: Request) -> list[Event] | None:
        path = self._path(mark, request)
        try:
            kept = _Recording.model_validate_json(gzip.decompress(path.read_bytes()))
        except (OSError, EOFError, ValueError, zlib.error):
            return None
        with suppress(OSError):
            os.utime(path)
        return [event for event in (kept.ready, kept.started, *kept.tokens, kept.done, kept.scored) if event]

    def put(self, mark: str, request: Request, events: Sequence[Event]) -> None:
        """Keep a request's events, if it ran to its end."""
        last = events[-1] if events else None
        if not (isinstance(last, Scored) or (isinstance(last, Done) and last.finish_reason != "cancelled")):
            return
        single = {type(event).__name__.lower(): event for event in events}
        recording = _Recording.model_validate(
            single | {"tokens": [e for e in events if isinstance(e, Token)]}
        )
        with suppress(OSError, ValueError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self._path(mark, request), gzip.compress(recording.model_dump_json().encode(), 3))
            self._trim()

    def _path(self, mark: str, request: Request) -> Path:
        return self._folder / f"{digest(mark, request)}.v{FORMAT}"

    def _trim(self) -> None:
        found = [(item.stat(), item.path) for item in os.scandir(self._folder)]
        size = 0
        for count, (status, path) in enumerate(sorted(found, key=lambda item: -item[0].st_mtime_ns), 1):
            size += status.st_size
            if size > self._max_bytes or count > MAX_FILES:
                Path(path).unlink(missing_ok=True)
