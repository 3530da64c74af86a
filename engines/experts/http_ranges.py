"""Byte ranges from a server: redirects, retries, and a check that each reply is the one asked for."""

import functools
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import httpx

from engines.errors import ModelError
from engines.experts.ranges import Gate, Origin, Stopped, changed

ATTEMPTS = 5
FIRST_WAIT = 0.25  # seconds before the first retry; each next one waits twice as long
LONGEST_WAIT = 60  # a server that asks for more gets no retry
TIMEOUT = 15.0  # seconds of silence that count as a dropped connection
MAX_REDIRECTS = 10


class _Transient(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


@functools.cache
def _client() -> httpx.Client:
    return httpx.Client(headers={"User-Agent": "stepscope", "Accept-Encoding": "identity"}, timeout=TIMEOUT)


class Server:
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self._home = httpx.URL(str(origin.place))
        self._target: httpx.URL | None = None  # where the redirects end: on the Hub, a signed address
        self._resolving = threading.Lock()
        self._http = _client()

    def pin(self, gate: Gate) -> Origin:
        self._retrying(lambda: self._get(0, [memoryview(bytearray(1))], gate), gate)
        return self.origin

    def read(self, offset: int, into: Sequence[memoryview], gate: Gate) -> None:
        self._retrying(lambda: self._get(offset, into, gate), gate)

    def _retrying(self, attempt: Callable[[], None], gate: Gate) -> None:
        for failures in range(ATTEMPTS):
            # The library's own messages are left out: they can quote the address, and so its signature.
            try:
                return attempt()
            except _Transient as error:
                failure = error
            except httpx.TimeoutException:
                failure = _Transient("the server stopped answering")
            except (httpx.ConnectError, httpx.ProxyError) as error:
                untrusted = "CERTIFICATE" in str(error)
                failure = _Transient(f"the server {'is not trusted' if untrusted else 'cannot be reached'}")
            except (httpx.NetworkError, httpx.RemoteProtocolError):
                failure = _Transient("the connection dropped")
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise self._failed(f"its answer cannot be used ({type(error).__name__})") from None
            wait = FIRST_WAIT * 2**failures if failure.wait is None else failure.wait
            if failures == ATTEMPTS - 1 or wait > LONGEST_WAIT:
                break
            if gate.closed.wait(wait):
                raise Stopped
        raise self._failed(str(failure), "What had arrived is kept: try again later.")

    def _failed(self, cause: str, cure: str = "Check its address.") -> ModelError:
        return ModelError(f"Cannot fetch part of {self.origin.name}: {cause}. {cure}")

    def _is_home(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self._home.scheme, self._home.netloc)

    def _credentials(self, url: httpx.URL) -> dict[str, str]:
        token = self.origin.token
        return {"Authorization": f"Bearer {token}"} if token and self._is_home(url) else {}

    def _resolve(self) -> httpx.URL:
        """By HEAD and with no Range: the Hub would sign its answer for that one range."""
        with self._resolving:
            url = self._home
            for _ in range(0 if self._target else MAX_REDIRECTS):
                response = self._http.head(url, headers=self._credentials(url))
                if response.status_code != 501:  # a server without HEAD
                    _refuse_if_passing(response)
                if response.has_redirect_location:
                    url = url.join(response.headers["location"])
                if not response.has_redirect_location or not self._is_home(url):
                    break
            self._target = target = self._target or url
            return target

    def _get(self, offset: int, into: Sequence[memoryview], gate: Gate) -> None:
        with gate:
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
                        self._target = None if self._target is resolved else self._target
                    raise _Transient(f"its download link was refused ({response.status_code})", 0)
                self._check(response, offset, length)
                return _scatter(response.iter_raw(), into, gate)
        raise self._failed("the server redirects without end")

    def _check(self, response: httpx.Response, offset: int, length: int) -> None:
        _refuse_if_passing(response)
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
            raise _Transient("the server sent another range than was asked for")
        if headers.get("content-encoding", "identity") != "identity":
            raise self._failed("the server compresses its ranges", "Turn its compression off for this file.")
        if not known.size:
            self.origin = replace(known, size=int(stated[3]), version=version)


def _refuse_if_passing(response: httpx.Response) -> None:
    status, headers = response.status_code, response.headers
    if status in (408, 429) or status >= 500:
        said = re.fullmatch(r"(\d{1,9})", headers.get("retry-after", ""))
        said = said or (re.search(r"\bt=(\d{1,9})", headers.get("ratelimit", "")) if status == 429 else None)
        cause = "too many requests (429)" if status == 429 else f"the server failed ({status})"
        raise _Transient(cause, int(said[1]) if said else None)


def _scatter(chunks: Iterable[bytes], into: Sequence[memoryview], gate: Gate) -> None:
    left = list(reversed(into))
    for chunk in chunks:
        data = memoryview(chunk)
        with gate:
            while data and left:
                room = left.pop()
                count = min(len(room), len(data))
                room[:count], data = data[:count], data[count:]
                if count < len(room):
                    left.append(room[count:])
        if data:
            raise _Transient("the server's reply was longer than the range asked for")
    if left:
        raise _Transient("the server's reply was shorter than the range asked for")
