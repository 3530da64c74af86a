"""Gradio's upload route, within bounds.

A file gets a path that only its sender knows, and only such paths may be named in a call. The page deletes a file
once it has read it.
"""

import asyncio
import re
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from engines.io.files import spare_bytes
from stepscope.interface.web import visitor_of
from stepscope.units import show_bytes

ROUTE = "/gradio_api/upload"
MAX_UPLOAD = 100_000_000  # bytes in one request
MAX_FILES = 8
ENVELOPE = 100_000  # what multipart adds to the files; it is also the least that a request counts for
AT_ADDRESS, IN_ALL = 250_000_000, 600_000_000  # bytes arriving or waiting to be read
SENDING_SECONDS = 300
KEPT_SECONDS = 600


@dataclass(eq=False)
class _Batch:
    address: str
    size: int
    folder: Path
    files: list[Path] | None = None  # once they have arrived


class Uploads:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._batches: list[_Batch] = []

    def holds(self, path: object) -> bool:
        return any(path == str(file) for batch in self._batches for file in batch.files or ())

    async def receive(self, request: Request) -> Response:
        try:
            batch = self._admit(request)
        except HTTPException as refused:
            return PlainTextResponse(refused.detail, refused.status_code, {"Connection": "close"})
        asyncio.get_running_loop().call_later(KEPT_SECONDS, self._remove, batch)
        try:
            async with (
                asyncio.timeout(SENDING_SECONDS),
                request.form(max_files=MAX_FILES, max_fields=0) as form,
            ):
                files = [file for file in form.getlist("files") if isinstance(file, UploadFile)]
                batch.files = await run_in_threadpool(_save, files, batch.folder)
        except (TimeoutError, ClientDisconnect, OSError, HTTPException):
            return PlainTextResponse(
                f"That did not arrive whole. Send up to {MAX_FILES} files, and no folder.", 400
            )
        finally:
            if not batch.files:
                self._remove(batch)
        return JSONResponse(list(map(str, batch.files)))

    def _admit(self, request: Request) -> _Batch:
        """Reserve room for an upload, or refuse it. The server reads no more of a body than its length says."""
        headers, address = request.headers, visitor_of(request)
        if headers.get("sec-fetch-site") in ("cross-site", "same-site"):  # any site's form can send multipart
            raise HTTPException(403, "Files are taken only from this page.")
        if not headers.get("content-length", "").isdecimal() or "transfer-encoding" in headers:
            raise HTTPException(411, "An upload must say how long it is.")
        size = int(headers["content-length"])
        if size > MAX_UPLOAD + ENVELOPE:
            raise HTTPException(413, f"That is too large: the limit is {show_bytes(MAX_UPLOAD)}.")
        for read in [one for one in self._batches if one.files and not any(map(Path.exists, one.files))]:
            self._remove(read)
        batch = _Batch(address, max(size, ENVELOPE), self._folder / secrets.token_urlsafe())
        at_address = sum(one.size for one in [*self._batches, batch] if one.address == address)
        in_all = sum(one.size for one in [*self._batches, batch])
        needed = 2 * size  # the form's own copy, and ours
        if at_address > AT_ADDRESS or in_all > IN_ALL or needed > spare_bytes(self._folder):
            raise HTTPException(429, "Other files are still being read. Try again in a minute.")
        self._batches.append(batch)
        return batch

    def _remove(self, batch: _Batch) -> None:
        self._batches = [one for one in self._batches if one is not batch]
        shutil.rmtree(batch.folder, ignore_errors=True)


def _save(files: list[UploadFile], folder: Path) -> list[Path]:
    paths = []
    for number, file in enumerate(files):
        # Some formats name their series only in the file's name, so the name is kept.
        name = re.sub(r".*[/\\]|[\0-\x1f]", "", file.filename or "")[-60:].lstrip(".") or "file"
        path = folder / str(number) / name
        paths.append(path)
        path.parent.mkdir(parents=True)
        with path.open("wb") as copy:
            shutil.copyfileobj(file.file, copy)
    return paths
