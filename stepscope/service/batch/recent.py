"""A store for visitors' seeded replies, which keeps only the most recently used.

A file is named by a hash of the checkpoint and the whole request, so it is found only by someone who already has
the prompt, the settings and the seed. One that cannot be read or written only costs a computation.
"""

import gzip
import os
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from engines.identity import digest
from engines.io.files import write_whole
from stepscope.service.batch.keys import KeyedBy
from stepscope.service.batch.store import StoredAnswer
from stepscope.service.settings import home

FORMAT = 4  # rises when a file's shape, or the way that replies are made, changes
MAX_BYTES = 64_000_000
MAX_FILES = 4000


class RecentStore:
    keyed_by: KeyedBy = "stamp"  # so that a stored reply comes at once

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._folder = home() / "replies"
        self._max_bytes = max_bytes

    def read(self, checkpoint: str, requests: Collection[str]) -> dict[str, StoredAnswer]:
        records = {}
        for request in requests:
            path = self._path(checkpoint, request)
            with suppress(OSError, EOFError, ValueError, zlib.error):
                records[request] = StoredAnswer(gzip.decompress(path.read_bytes()).decode())
                os.utime(path)
        return records

    def write(self, checkpoint: str, records: Mapping[str, StoredAnswer]) -> None:
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for request, record in records.items():
                write_whole(self._path(checkpoint, request), gzip.compress(record.answer.encode(), 3))
            self._trim()

    def _path(self, checkpoint: str, request: str) -> Path:
        return self._folder / f"{digest(checkpoint, request)}.v{FORMAT}"

    def _trim(self) -> None:
        files = [(item.stat(), item.path) for item in os.scandir(self._folder)]
        newest_first = sorted(files, key=lambda file: -file[0].st_mtime_ns)
        size = 0
        for count, (status, path) in enumerate(newest_first, 1):
            size += status.st_size
            if size > self._max_bytes or count > MAX_FILES:
                Path(path).unlink(missing_ok=True)
