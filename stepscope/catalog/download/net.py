"""Requests that can be left at any moment, and what to tell the owner when one fails."""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, takewhile
from typing import TYPE_CHECKING, Any

from engines.io.http import POLL, STALLED, RetryPolicy, Transient, client, raise_if_transient
from stepscope.catalog.errors import Gated, Missing, Offline, SourceError

if TYPE_CHECKING:
    import httpx

LONGEST_WAIT = 330  # the Hub counts requests in windows of five minutes


@dataclass(frozen=True)
class HttpRequest:
    url: str = field(repr=False)
    shown: str  # what messages call it
    token: str | None = field(default=None, repr=False)
    on_hub: bool = False

    def failed(self, failure: Transient) -> Offline:
        cure = "Try again later"
        if failure.status == 429 and self.on_hub and not self.token:
            cure += ", or set HF_TOKEN"
        return Offline(f"Cannot download {self.shown}: {failure}. {cure}; what has arrived is kept.")


def is_set(*variables: str) -> bool:
    """Say whether the first of these that has a value says yes, as huggingface_hub reads them."""
    return next(filter(None, map(os.environ.get, variables)), "").upper() in ("1", "ON", "YES", "TRUE")


def is_offline() -> bool:
    return is_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")


def owners_timeout() -> float:
    seconds = os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", "")
    return min(int(seconds), 3600) if seconds.isdecimal() else 0


@contextmanager
def in_background(
    request: HttpRequest, retry: RetryPolicy, work: Callable[[], Iterator[Any]]
) -> Iterator[Iterator[Any]]:
    """Give what `work` yields.

    A thread does its blocking reads, so that the caller can leave even a stalled one.
    """
    if is_offline():
        raise Offline(f"{request.shown} is not downloaded, and HF_HUB_OFFLINE is set. Unset it to download.")
    arrivals: queue.Queue[Any] = queue.Queue(64)  # then None, or an exception
    left = threading.Event()

    def read() -> None:
        try:
            for item in takewhile(lambda _: not left.is_set(), work()):
                arrivals.put(item)
            arrivals.put(None)
        except Exception as error:
            arrivals.put(error)

    def take(timeout: float) -> Any:
        until = time.monotonic() + timeout
        while time.monotonic() < until or not arrivals.empty():
            retry.heartbeat("")
            with suppress(queue.Empty):
                item = arrivals.get(timeout=POLL)
                if isinstance(item, Exception):
                    raise item
                return item
        raise Transient(STALLED)

    threading.Thread(target=read, name="stepscope-download", daemon=True).start()
    try:
        first = take(max(retry.timeout, retry.first_answer) + 1)
        yield chain([first], iter(lambda: take(retry.timeout), None))
    finally:
        left.set()
        while not arrivals.empty():  # the reader may be blocked on a full queue
            arrivals.get_nowait()


@contextmanager
def opened(
    request: HttpRequest, retry: RetryPolicy, headers: dict[str, str] | None = None
) -> Iterator[tuple["httpx.Response", Iterator[bytes]]]:
    """Make one GET, and give its response and its body's chunks. httpx drops the token on leaving the origin."""
    headers = (headers or {}) | ({"Authorization": f"Bearer {request.token}"} if request.token else {})

    def get() -> Iterator[Any]:
        timeout = max(retry.timeout, retry.first_answer)
        with client().stream(
            "GET", request.url, headers=headers, timeout=timeout, follow_redirects=True
        ) as response:
            yield response
            yield from response.iter_bytes()

    with in_background(request, retry, get) as arrivals:
        response = next(arrivals)
        refuse_failure(response, request)
        yield response, arrivals


def refuse_failure(response: Any, request: HttpRequest) -> None:
    status, code, shown = response.status_code, response.headers.get("x-error-code"), request.shown
    if status < 300:
        return
    if code == "EgressLimitReached":
        raise Gated(f"Cannot download {shown}: this account has used up its allowance on the Hub. Try later.")
    raise_if_transient(response)
    if status == 403 and request.on_hub and not code and response.history:
        raise Transient("its download link was refused (403)", 0)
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
