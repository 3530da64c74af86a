"""Logs that visitors drop on the page, each kept in memory under a key that only its sender knows."""

import asyncio
import re
import tempfile
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request

from engines.errors import Busy, UserError
from stepscope.curves import Log
from stepscope.curves.apart import read_apart
from stepscope.ui.kept import Kept
from stepscope.units import show_bytes
from stepscope.web import limited, visitor_of

MAX_UPLOAD = 100_000_000
MAX_SENDING_SECONDS = 300
ARRIVING, ARRIVING_EACH = 6, 2  # uploads under way: in all, and for one visitor
KEPT, KEPT_EACH = 64, 8
KEPT_POINTS = 20_000_000  # of 16 bytes each


class Uploads:
    """Changed only on the event loop, so it needs no lock."""

    def __init__(self) -> None:
        self.kept = Kept[tuple[str, Log]](
            "it is no longer kept here. Add it again.", KEPT, KEPT_EACH, KEPT_POINTS
        )
        self._arriving: list[str] = []
        self._reading = asyncio.Lock()  # one reader's memory at a time

    async def add(self, request: Request) -> str:
        visitor, declared = visitor_of(request), request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > MAX_UPLOAD:
            raise UserError(f"That is too large: the limit is {show_bytes(MAX_UPLOAD)}.")
        if len(self._arriving) >= ARRIVING or self._arriving.count(visitor) >= ARRIVING_EACH:
            raise Busy("Other logs are still being read. Try again in a few seconds.")
        # Some formats name their series only in the file's name, so the name is kept.
        name = (
            re.sub(r".*[/\\]|[\0-\x1f]", "", request.query_params.get("name", ""))[-60:].lstrip(".") or "log"
        )
        self._arriving.append(visitor)
        try:
            log = await self._receive(request, name)
        finally:
            self._arriving.remove(visitor)
        points = sum(len(series.x) for series in log.series)
        if points > KEPT_POINTS // 2:
            raise UserError(f"{name} has over {KEPT_POINTS // 2:,} points. Keep every tenth line.")
        return self.kept.add((name, log), visitor, points)

    async def _receive(self, request: Request, name: str) -> Log:
        try:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, name)
                with path.open("wb") as file:
                    async with asyncio.timeout(MAX_SENDING_SECONDS):
                        async for block in limited(request, MAX_UPLOAD, "application/octet-stream"):
                            file.write(block)
                async with self._reading:
                    return await run_in_threadpool(read_apart, path, MAX_UPLOAD)
        except (TimeoutError, ClientDisconnect):
            raise UserError(f"{name} did not arrive whole. Try again, or send a smaller file.") from None
        except OSError as error:
            raise UserError(f"{name} cannot be taken now ({error.strerror}). Try again later.") from None
