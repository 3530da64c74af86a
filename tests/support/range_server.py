"""A server of byte ranges on loopback, with a line of a chosen speed, and faults on request."""

import mmap
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Protocol

from tests.support.local_server import LocalServer

STEP = 1 << 18  # bytes sent at a time


class Served(Protocol):
    size: int

    def chunks(self, offset: int, length: int) -> Iterable[memoryview]: ...


class OnDisk:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        self.size = len(self._data)

    def chunks(self, offset: int, length: int) -> Iterator[memoryview]:
        yield self._data[offset : offset + length]


@dataclass
class Reply:
    """What is about to be sent. A fault changes it."""

    status: int
    headers: dict[str, str]
    offset: int = 0
    length: int = 0  # sent; if that is not what Content-Length says, the connection is then closed
    stall: bool = False  # send the headers, then nothing


class RangeServer:
    def __init__(
        self, files: Mapping[str, Served], bytes_per_second: float | None = None, latency: float = 0
    ) -> None:
        self.files = dict(files)
        self.bytes_per_second = bytes_per_second  # shared by all connections
        self.latency = latency  # seconds before each reply
        self.etag: str | None = '"first"'
        self.fault: Callable[[Reply], object] = lambda reply: None
        self.ranges: list[tuple[int, int]] = []  # the offset and length of each GET
        self.bytes_sent = 0
        self.closing = threading.Event()
        self._free_at = 0.0
        self._lock = threading.Lock()

    def __enter__(self) -> "RangeServer":
        self._serving = ExitStack()
        server = self._serving.enter_context(_Server(_Handler))
        server.owner = self
        self.url = f"{server.url}/{next(iter(self.files))}"
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self._serving.close()

    def pace(self, count: int) -> None:
        with self._lock:
            self.bytes_sent += count
            if not self.bytes_per_second:
                return
            self._free_at = due = max(self._free_at, time.monotonic()) + count / self.bytes_per_second
        time.sleep(max(0, due - time.monotonic()))


class _Server(LocalServer):
    request_queue_size = 64
    owner: RangeServer

    def handle_error(self, *_: Any) -> None:
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def do_HEAD(self) -> None:
        self._begin(Reply(200, {"Content-Length": "0"}))

    def do_GET(self) -> None:
        owner = self.server.owner
        file = owner.files.get(self.path.partition("?")[0].lstrip("/"))
        if file is None:
            self._begin(Reply(404, {"Content-Length": "0"}))
            return
        reply = Reply(200, {"ETag": owner.etag} if owner.etag else {}, 0, file.size)
        if asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            first, last = int(asked[1]), min(int(asked[2] or file.size), file.size - 1)
            reply.status, reply.offset, reply.length = 206, first, last - first + 1
            reply.headers["Content-Range"] = f"bytes {first}-{last}/{file.size}"
        reply.headers["Content-Length"] = str(reply.length)
        owner.ranges.append((reply.offset, reply.length))
        owner.fault(reply)
        time.sleep(owner.latency)
        self._begin(reply)
        self.close_connection = reply.headers.get("Content-Length") != str(reply.length)
        if reply.stall:
            owner.closing.wait()
        with suppress(OSError):
            for chunk in file.chunks(reply.offset, reply.length):
                for at in range(0, len(chunk), STEP):
                    owner.pace(len(chunk[at : at + STEP]))
                    self.wfile.write(chunk[at : at + STEP])

    def _begin(self, reply: Reply) -> None:
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
