"""Byte ranges from a server: redirects, retries, and a check that each reply is the one asked for."""

import re
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace

import httpx

from engines.errors import ModelError
from engines.io.http import RetryPolicy, Transient, client, raise_if_transient, retrying
from engines.io.ranges import Cancellation, Origin, Stopped, changed

MAX_REDIRECTS = 10


class Server:
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self._home = httpx.URL(str(origin.place))
        self._target: httpx.URL | None = None  # where the redirects end: on the Hub, a signed address
        self._resolving = threading.Lock()
        self._http = client()

    def pin(self, cancellation: Cancellation) -> Origin:
        self.read(0, [memoryview(bytearray(1))], cancellation)
        return self.origin

    def read(self, offset: int, into: Sequence[memoryview], cancellation: Cancellation) -> None:
        def heartbeat(_: str) -> None:
            if cancellation.closed.is_set():
                raise Stopped

        retrying(
            lambda: self._get(offset, into, cancellation),
            RetryPolicy(longest_wait=60, heartbeat=heartbeat),
            lambda failure: self._failed(str(failure), "What had arrived is kept: try again later."),
        )

    def _failed(self, cause: str, cure: str = "Check its address.") -> ModelError:
        return ModelError(f"Cannot fetch part of {self.origin.name}: {cause}. {cure}")

    def _is_home(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self._home.scheme, self._home.netloc)

    def _credentials(self, url: httpx.URL) -> dict[str, str]:
        token = self.origin.token
        return {"Authorization": f"Bearer {token}"} if token and self._is_home(url) else {}

    def _resolve(self) -> httpx.URL:
        """Follow the redirects once, by HEAD and with no Range: the Hub would sign its answer for that one range."""
        with self._resolving:
            if self._target:
                return self._target
            url = self._home
            for _ in range(MAX_REDIRECTS):
                response = self._http.head(url, headers=self._credentials(url))
                if response.status_code != 501:  # a server without HEAD
                    raise_if_transient(response)
                if response.has_redirect_location:
                    url = url.join(response.headers["location"])
                if not response.has_redirect_location or not self._is_home(url):
                    break
            self._target = url
            return url

    def _get(self, offset: int, into: Sequence[memoryview], cancellation: Cancellation) -> None:
        with cancellation:
            length = sum(map(len, into))
        url = resolved = self._resolve()
        for _ in range(MAX_REDIRECTS):
            headers = {"Range": f"bytes={offset}-{offset + length - 1}"} | self._credentials(url)
            with self._http.stream("GET", url, headers=headers) as response:
                if response.has_redirect_location:
                    url = url.join(response.headers["location"])
                    continue
                if response.status_code in (400, 401, 403, 404, 410) and url != self._home:
                    with self._resolving:  # once, however many reads find it expired
                        if self._target is resolved:
                            self._target = None
                    raise Transient(f"its download link was refused ({response.status_code})", 0)
                self._check(response, offset, length)
                return _scatter(response.iter_raw(), into, cancellation)
        raise self._failed("the server redirects without end")

    def _check(self, response: httpx.Response, offset: int, length: int) -> None:
        raise_if_transient(response)
        status, headers, known = response.status_code, response.headers, self.origin
        version = headers.get("etag") or headers.get("last-modified")
        if known.size and (status == 416 or (status in (200, 206) and version != known.version)):
            raise changed(known)
        if status == 200:
            raise self._failed(
                "the server ignores Range requests, and sends the whole file",
                "Serve it from one that honours them, or drop `expert_cache` to download it whole.",
            )
        if status in (401, 403):
            cure = "Check that the address has not expired, or that HF_TOKEN may read it."
            raise self._failed(f"the server refused it ({status})", cure)
        if status != 206:
            raise self._failed(
                "it was not found" if status in (404, 410) else f"the server answered {status}"
            )

        stated = re.fullmatch(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})", headers.get("content-range", ""))
        if stated and known.size and int(stated[3]) != known.size:
            raise changed(known)
        if not stated or (int(stated[1]), int(stated[2])) != (offset, offset + length - 1):
            raise Transient("the server sent another range than was asked for")
        if headers.get("content-encoding", "identity") != "identity":
            raise self._failed("the server compresses its ranges", "Turn its compression off for this file.")
        if not known.size:
            self.origin = replace(known, size=int(stated[3]), version=version)


def _scatter(chunks: Iterable[bytes], into: Sequence[memoryview], cancellation: Cancellation) -> None:
    left = list(reversed(into))
    for chunk in chunks:
        data = memoryview(chunk)
        with cancellation:
            while data and left:
                room = left.pop()
                count = min(len(room), len(data))
                room[:count], data = data[:count], data[count:]
                if count < len(room):
                    left.append(room[count:])
        if data:
            raise Transient("the server's reply was longer than the range asked for")
    if left:
        raise Transient("the server's reply was shorter than the range asked for")
