"""The one policy for asking a server again: which failures pass, and how long to wait after each."""

import functools
import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

POLL = 0.05  # seconds between two heartbeats
FIRST_WAIT = 0.5  # seconds before the first retry; each next one waits twice as long
STALLED = "the server stopped answering"


class Transient(Exception):
    """A failure that another attempt may not meet. Its text is the cause."""

    def __init__(self, cause: str, wait: float | None = None, status: int | None = None) -> None:
        super().__init__(cause)
        self.wait = wait  # seconds, where the server said
        self.status = status  # of its answer, if that was the failure


@dataclass(frozen=True)
class RetryPolicy:
    attempts: int = 5
    timeout: float = 20.0  # seconds of silence that count as a dropped connection
    longest_wait: float = 20.0  # a server that asks for more gets no retry
    heartbeat: Callable[[str], None] = lambda _: None  # called while waiting; it may raise to stop that
    first_answer: float = 0.0  # seconds, if over `timeout`: a mirror may fetch a file before it answers

    def briefly(self) -> "RetryPolicy":
        """Return a policy of one short attempt, for when there is a cached answer to fall back on."""
        return RetryPolicy(1, 3.0, 0.0, self.heartbeat)


@functools.cache
def client() -> "httpx.Client":
    import httpx

    for name in ("httpx", "httpcore"):  # below this level they log each address, signature and all
        logging.getLogger(name).setLevel(logging.WARNING)
    return httpx.Client(headers={"User-Agent": "stepscope", "Accept-Encoding": "identity"}, timeout=15)


def retrying(
    attempt: Callable[[], T],
    retry: RetryPolicy,
    give_up: Callable[[Transient], Exception],
    headway: Callable[[], int] = lambda: 0,
) -> T:
    """Call `attempt` until it succeeds, or the policy gives up.

    Failures are counted afresh whenever `headway` reaches a new high, so a flaky line still finishes.
    """
    failures, best = 0, headway()
    while True:
        try:
            return attempt()
        except Exception as error:
            failure = error if isinstance(error, Transient) else _of_network(error)
            if failure is None:
                raise
        reached = headway()
        failures = 1 if reached > best else failures + 1
        best = max(best, reached)
        wait = FIRST_WAIT * 2 ** (failures - 1) if failure.wait is None else failure.wait
        if failures >= retry.attempts or wait > retry.longest_wait:
            raise give_up(failure)
        until = time.monotonic() + wait
        left = wait
        while left > 0:
            retry.heartbeat(f"trying again in {left + 0.5:.0f} s")
            time.sleep(min(POLL, left))
            left = until - time.monotonic()


def _of_network(error: Exception) -> Transient | None:
    """Return an error of the network as a Transient, and None for any other.

    It goes by the classes' names, since huggingface_hub has its own copy of httpx. Their messages can quote a
    token, so none is kept.
    """
    kinds, never = {kind.__name__ for kind in type(error).__mro__}, float("inf")
    if "TimeoutException" in kinds:
        return Transient(STALLED)
    if "ConnectError" in kinds and "CERTIFICATE" in str(error):
        return Transient(
            "the server's certificate is not trusted (set SSL_CERT_FILE if you use a proxy)", never
        )
    if kinds & {"ConnectError", "ProxyError"}:
        return Transient("the server cannot be reached")
    if kinds & {"NetworkError", "RemoteProtocolError"}:
        return Transient("the connection dropped")
    if kinds & {"HTTPError", "InvalidURL"}:
        return Transient(f"its address or its answer cannot be used ({type(error).__name__})", never)
    return None


def raise_if_transient(response: Any) -> None:
    status, headers = response.status_code, response.headers
    if status in (408, 429) or status >= 500:
        said = re.fullmatch(r"(\d{1,9})", headers.get("retry-after", ""))
        # RateLimit comes with every answer, and is the reason only once nothing remains.
        said = said or re.search(r"\br=0\s*;\s*t=(\d{1,9})", headers.get("ratelimit", ""))
        cause = "too many requests (429)" if status == 429 else f"the server failed ({status})"
        raise Transient(cause, int(said[1]) if said else None, status)
