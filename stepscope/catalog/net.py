"""HTTP requests that can be left at any moment, with retries and plain errors. Nothing is written here."""

import functools
import logging
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from stepscope.catalog.errors import Gated, Missing, Offline, SourceError

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
POLL = 0.05  # seconds between two looks at the caller's wishes
FIRST_WAIT = 0.5  # seconds before the first retry; each next one waits twice as long
LONGEST_WAIT = 330  # the Hub counts requests in windows of five minutes


class Transient(Offline):
    """A failure that another attempt may not meet."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait  # seconds, where the server said


@dataclass(frozen=True)
class Patience:
    attempts: int = 5
    timeout: float = 20.0  # seconds of silence that count as a dropped connection
    longest_wait: float = 20.0
    pulse: Callable[[str], None] = lambda note: None  # called while waiting; it may raise to stop the wait
    first_answer: float = (
        0.0  # seconds, if longer than `timeout`: a mirror may fetch a file before it answers
    )

    def briefly(self) -> "Patience":
        """For when there is a cached answer to fall back on."""
        return Patience(1, 3.0, 0.0, self.pulse)


@dataclass(frozen=True)
class Request:
    url: str = field(repr=False)
    shown: str  # what messages call it
    token: str | None = field(default=None, repr=False)
    on_hub: bool = False


def is_set(*variables: str) -> bool:
    """Whether the first of these that has a value says yes, as huggingface_hub reads them."""
    return next(filter(None, map(os.environ.get, variables)), "").upper() in ("1", "ON", "YES", "TRUE")


def is_offline() -> bool:
    return is_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")


def owners_timeout() -> float:
    seconds = os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", "")
    return min(int(seconds), 3600) if seconds.isdecimal() else 0


def retrying(attempt: Callable[[], T], patience: Patience, headway: Callable[[], int] = lambda: 0) -> T:
    """Failures are counted afresh whenever `headway` reaches a new high, so a flaky line still finishes."""
    failures, best = 0, headway()
    while True:
        try:
            return attempt()
        except Transient as error:
            failures = 1 if headway() > best else failures + 1
            best = max(best, headway())
            wait = FIRST_WAIT * 2 ** (failures - 1) if error.wait is None else error.wait
            if failures >= patience.attempts or wait > patience.longest_wait:
                raise
            until = time.monotonic() + wait
            while (left := until - time.monotonic()) > 0:
                patience.pulse(f"trying again in {left + 0.5:.0f} s")
                time.sleep(min(POLL, left))


@functools.cache
def _client() -> "httpx.Client":
    import httpx

    for name in ("httpx", "httpcore"):  # below this level they log each address, signature and all
        logging.getLogger(name).setLevel(logging.WARNING)
    # httpx drops the Authorization header when a redirect leaves the origin.
    return httpx.Client(
        follow_redirects=True, headers={"User-Agent": "stepscope", "Accept-Encoding": "identity"}
    )


@contextmanager
def opened(
    request: Request, patience: Patience, headers: dict[str, str] | None = None
) -> Iterator[tuple["httpx.Response", Iterator[bytes]]]:
    """One GET. A thread does the blocking reads, so that the caller can leave even a stalled connection."""
    if is_offline():
        raise Offline(f"{request.shown} is not downloaded, and HF_HUB_OFFLINE is set. Unset it to download.")
    headers = (headers or {}) | ({"Authorization": f"Bearer {request.token}"} if request.token else {})
    arrivals: queue.Queue[Any] = queue.Queue(64)  # the response, its chunks, then None; or an exception
    left = threading.Event()
    longest = max(patience.timeout, patience.first_answer)

    def read() -> None:
        try:
            with _client().stream("GET", request.url, headers=headers, timeout=longest) as response:
                arrivals.put(response)
                for chunk in response.iter_bytes():
                    if left.is_set():
                        return
                    arrivals.put(chunk)
            arrivals.put(None)
        except Exception as error:
            arrivals.put(error)

    def take(timeout: float = patience.timeout) -> Any:
        until = time.monotonic() + timeout
        while time.monotonic() < until or not arrivals.empty():
            patience.pulse("")
            with suppress(queue.Empty):
                item = arrivals.get(timeout=POLL)
                if isinstance(item, Exception):
                    raise _unreachable(request, item) from None
                return item
        raise _stalled(request)

    threading.Thread(target=read, name="stepscope-download", daemon=True).start()
    try:
        response = take(longest + 1)
        _check(response, request)
        yield response, iter(take, None)
    finally:
        left.set()
        while not arrivals.empty():  # the reader may be blocked on a full queue
            arrivals.get_nowait()


def _stalled(request: Request) -> Transient:
    return Transient(
        f"Cannot download {request.shown}: the server stopped answering. Check the network and try again."
    )


def _unreachable(request: Request, error: Exception) -> SourceError:
    """The library's own message is left out: it can quote a header, and so the token."""
    import httpx

    cause = f"Cannot download {request.shown}"
    if isinstance(error, httpx.TimeoutException):
        return _stalled(request)
    if isinstance(error, httpx.ConnectError) and "CERTIFICATE" in str(error):
        return Offline(
            f"{cause}: the server's certificate is not trusted. Set SSL_CERT_FILE if you use a proxy."
        )
    if isinstance(error, httpx.ConnectError | httpx.ProxyError):
        return Transient(f"{cause}: the server cannot be reached. Check the network and try again.")
    if isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError):
        return Transient(f"{cause}: the connection dropped. Try again, and it resumes where it stopped.")
    return SourceError(
        f"{cause} ({type(error).__name__}). Check its address, and HF_ENDPOINT if that is set."
    )


def _check(response: "httpx.Response", request: Request) -> None:
    status, code, shown = response.status_code, response.headers.get("x-error-code"), request.shown
    if status < 300:
        return
    if code == "EgressLimitReached":
        raise Gated(f"Cannot download {shown}: this account has used up its allowance on the Hub. Try later.")
    if status == 429:
        said = re.fullmatch(r"(\d{1,9})", response.headers.get("retry-after", ""))
        # RateLimit comes with every answer, and is the reason only once nothing remains.
        said = said or re.search(r"\br=0\s*;\s*t=(\d{1,9})", response.headers.get("ratelimit", ""))
        cure = "Wait a few minutes" + (", or set HF_TOKEN" if request.on_hub and not request.token else "")
        raise Transient(
            f"Cannot download {shown}: too many requests (429). {cure}.", int(said[1]) if said else None
        )
    if status >= 500 or status == 408:
        raise Transient(f"Cannot download {shown}: the server failed ({status}). Try again later.")
    if status == 403 and request.on_hub and not code and response.history:
        raise Transient(f"Cannot download {shown}: its download link was refused (403). Try again.", 0)
    if code == "GatedRepo":
        raise gated(shown)
    if response.headers.get("x-error-message") == "Access to this resource is disabled.":
        raise Missing(f"{shown} has been disabled on the Hub. Use another copy of the model.")
    if code == "RevisionNotFound":
        raise Missing(
            f"{shown} was not found: the repository has no such branch, tag or commit. Check the name."
        )
    if status in (404, 410) or code == "RepoNotFound":
        private = ", or set HF_TOKEN if it is private" if request.on_hub and code != "EntryNotFound" else ""
        raise Missing(f"{shown} was not found. Check the name{private}.")
    if status in (401, 403) and request.on_hub:
        cure = "that HF_TOKEN is valid and may read it" if request.token else "set HF_TOKEN if it is private"
        raise Gated(f"The Hub refused {shown} ({status}). Check the name, and {cure}.")
    if status in (401, 403):
        raise Gated(f"The server refused {shown} ({status}). Use an address that needs no login.")
    raise SourceError(f"Cannot download {shown}: the server answered {status}. Check the address.")


def gated(shown: str) -> Gated:
    return Gated(
        f"{shown} is gated. Accept its terms on the Hub, and set HF_TOKEN to a token of that account."
    )
