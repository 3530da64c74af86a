"""The worker process: load one model, then run its batcher for as long as it is granted threads.

Started as `python -m stepscope.pool.process.worker_main FD`, with FD its end of a socket pair.
"""

import ctypes
import gc
import importlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakValueDictionary

from engines import loading
from engines.errors import UserError
from engines.events import FINAL, Chances, Done, Failed, Follow, Gauges, Token
from engines.generation.batcher import Adapter, Batcher, Tagged
from engines.readers.vocabulary import Tokenizers
from stepscope.pool.process.messages import (
    OWN,
    Attach,
    Blocked,
    Cancel,
    Detach,
    Feed,
    Finished,
    Load,
    Measure,
    Prepare,
    Submit,
    Threads,
    WarmUp,
    WarmUpReference,
)

if TYPE_CHECKING:
    from engines.reference.measuring import Reference
    from engines.reference.stepped_check import SteppedCheck

LOOK_SECONDS = 0.25
RETRY_SECONDS = (1.0, 8.0)  # before all the threads are tried again: at first, and at most
CROWDED = 0.35  # cores' worth of waiting
FLUSH_SECONDS = 0.08  # each message wakes the web process, which takes a core from the model for a moment
MAKE_WAY_SECONDS = 0.002  # for a first token, which otherwise waits for a core at each hop to its visitor
GAUGE_SECONDS = 0.5  # also how often a busy worker shows that it is alive
IF_OUT_OF_MEMORY = (
    "The owner can lower `ram` or `gpu_memory` to what is really free, or use a shorter `context`."
)
_PR_SET_PDEATHSIG = 1


def seconds_kept_waiting() -> float:
    total = 0
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError, IndexError):
            total += int((thread / "schedstat").read_bytes().split()[1])
    return total / 1e9


class CpuContention:
    """A limit on threads, set while Linux counts them as kept waiting: one off its core stalls all the rest."""

    def __init__(
        self, waited: Callable[[], float] = seconds_kept_waiting, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._waited, self._clock = waited, clock
        self._looked_at, self._before = clock(), waited()
        self._crowded = False
        self._limit, self._until, self._retry = 0, 0.0, RETRY_SECONDS[0]

    def threads(self, granted: int) -> int:
        """Return how many of the granted threads to use. Ask before each step."""
        now = self._clock()
        using = min(granted, self._limit) if now < self._until else granted
        if now - self._looked_at < LOOK_SECONDS:
            return using
        waited = self._waited()
        crowding = (waited - self._before) / (now - self._looked_at)
        had_all = self._looked_at >= self._until
        self._looked_at, self._before = now, waited
        was_crowded, self._crowded = self._crowded, using > 1 and crowding > CROWDED
        if self._crowded and (was_crowded or self._retry > RETRY_SECONDS[0]):  # once may be a hiccup
            using = self._limit = max(1, using - max(1, round(crowding)))
            self._until, self._retry = now + self._retry, min(2 * self._retry, RETRY_SECONDS[1])
        elif had_all and not self._crowded:
            self._retry = RETRY_SECONDS[0]
        return using


def _listen(connection: Connection, inbox: SimpleQueue[Any]) -> None:
    try:
        while True:
            inbox.put(connection.recv())
    finally:
        os._exit(0)  # the app has gone


@cache
def _reference() -> "Reference":
    from engines.reference.measuring import Reference

    return Reference()


def _explained(error: Exception) -> Failed:
    """Turn an error into what is told of it, and log where it came from if it was not expected."""
    if isinstance(error, UserError):
        return Failed.of(error)
    # This reaches the log, so it gives the place but not the text, which may quote a prompt.
    print("Traceback:\n", *traceback.format_tb(error.__traceback__), type(error).__name__, flush=True)
    message = f"The model failed with {type(error).__name__}: {str(error).strip()[:300]}"
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":  # torch's
        message = f"{message.rstrip(': .')}. {IF_OUT_OF_MEMORY}"
    return Failed(message, code="exception")


class Loop:
    def __init__(
        self, batcher: Batcher, connection: Connection, inbox: SimpleQueue[Any], tokenizers: Tokenizers
    ) -> None:
        self._batcher = batcher
        self._tokenizers = tokenizers
        self._adapters: dict[int | None, Adapter] = {None: Adapter(batcher.tokenizer)}
        self._connection = connection
        self._inbox = inbox
        self._threads = 0
        self._contention = CpuContention()
        self._arrived: dict[int, Submit] = {}  # even tokenizing waits for a thread
        self._unheard: set[int] = set()  # a first token is never kept waiting
        self._check: tuple[int, SteppedCheck] | None = None  # after its request's number
        self._outbox: list[tuple[int, Any]] = []
        self._flushed_at = self._gauged_at = 0.0

    def run(self) -> NoReturn:
        self._batcher.runtime.instruments.while_waiting(self._poll)
        self._gauge()
        while True:
            while not self._can_step() or not self._inbox.empty():
                self._flush()
                self._handle(self._inbox.get())
            for number in list(self._arrived):
                self._outbox += self._begin(self._arrived.pop(number))
            began = time.monotonic()
            events = self._step(self._contention.threads(self._threads))
            self._outbox += events
            if self._batcher.busy and not (self._batcher.has_work or self._check):
                self._outbox.append((OWN, Blocked()))
            now = time.monotonic()
            if now - self._gauged_at > GAUGE_SECONDS or not (self._batcher.busy or self._check):
                self._gauge()
            spoke = {number for number, event in events if isinstance(event, Token)}
            first = spoke & self._unheard
            self._unheard -= spoke
            urgent = first or any(isinstance(event, (*FINAL, Follow, Chances)) for _, event in events)
            if urgent or now - self._flushed_at + (now - began) > FLUSH_SECONDS:
                self._flush()
            if first:
                time.sleep(MAKE_WAY_SECONDS)
            self._unheard &= self._batcher.numbers

    def _can_step(self) -> bool:
        return bool(self._threads and (self._arrived or self._batcher.has_work or self._check))

    def _step(self, threads: int) -> list[tuple[int, Any]]:
        """Make one step of the model's requests, or of its check."""
        if self._check:
            number, check = self._check
            if check.is_due or not self._batcher.has_work:
                return self._step_check(number, check, threads)
        self._batcher.runtime.set_threads(threads)
        return self._batcher.step()

    def _step_check(self, number: int, check: "SteppedCheck", threads: int) -> list[tuple[int, Any]]:
        outcome = check.step(threads)
        if outcome is None:
            return []
        self._check = None
        if isinstance(outcome, Failed):
            return [(number, outcome)]
        return [(number, outcome), (number, Done("stop"))]

    def _begin(self, submitted: Submit) -> list[Tagged]:
        number, request, adapter = submitted.number, submitted.request, submitted.adapter
        if isinstance(request, Attach):
            try:
                self._adapters[adapter], ready = loading.attach(self._batcher, request.spec, self._tokenizers)
            except UserError as error:
                return [(number, Failed.of(error))]
            return [(number, ready), (number, Done("stop"))]
        if isinstance(request, Measure):
            from engines.reference.stepped_check import SteppedCheck

            measure = partial(_reference().measure, request.spec, request.ids, request.start, request.kept)
            self._check = number, SteppedCheck(measure, _explained)
            return []
        if adapter not in self._adapters:
            return [(number, Failed("The adapter was unloaded.", "ended"))]
        return self._batcher.add(number, request, self._adapters[adapter])

    def _poll(self) -> bool:
        """Handle messages within a pass that waits for weights, and return whether the pass is still wanted.

        It stands still for as long as this worker holds no thread.
        """
        while not self._inbox.empty() or (not self._threads and self._batcher.pass_wanted):
            self._handle(self._inbox.get())
        if time.monotonic() - self._gauged_at > GAUGE_SECONDS:
            self._gauge()
            self._flush()
        return self._batcher.pass_wanted

    def _handle(self, message: Submit | Feed | Cancel | Detach | Threads) -> None:
        match message:
            case Detach(adapter, reason):
                self._detach(adapter, reason)
            case Feed(number, event):
                self._outbox += self._batcher.feed(number, event)
            case Submit(number):
                self._arrived[number] = message
                self._unheard.add(number)
                if not self._batcher.busy:  # so that nothing is sent while the prompt is being read
                    self._flushed_at = self._gauged_at = time.monotonic()
            case Cancel(number) if self._arrived.pop(number, None):
                self._outbox.append((number, Done("cancelled")))
            case Cancel(number):
                self._outbox += self._batcher.cancel(number)
            case Threads(count):
                if count:
                    self._batcher.runtime.set_threads(count)
                if count < self._threads or not count:
                    self._outbox.append((OWN, message))
                self._threads = count
        self._flush()

    def _detach(self, adapter: int, reason: Failed) -> None:
        """End an adapter's requests, and free it."""
        for number, submitted in list(self._arrived.items()):
            if submitted.adapter == adapter:
                del self._arrived[number]
                self._outbox.append((number, reason))
        if adapter in self._adapters:
            self._outbox += self._batcher.drop(self._adapters.pop(adapter), reason)

    def _gauge(self) -> None:
        self._gauged_at = time.monotonic()
        values = self._batcher.gauges()
        self._outbox.insert(0, (OWN, Gauges(values)))  # before a reply's end, so that its reader finds them

    def _flush(self) -> None:
        if self._outbox:
            self._connection.send(self._outbox)
            self._outbox, self._flushed_at = [], time.monotonic()


def _work(connection: Connection, inbox: SimpleQueue[Any]) -> NoReturn:
    def tell(event: Any) -> None:
        connection.send([(OWN, event)])

    while True:
        match inbox.get():
            case Measure(spec, ids, start, kept):
                tell(_reference().measure(spec, ids, start, kept))
                continue
            case WarmUp(likely):
                loading.warm_up(likely)
            case WarmUpReference(with_adapters):
                importlib.import_module("engines.reference.measuring")
                importlib.import_module(
                    f"engines.runtimes.torch.{'adapting' if with_adapters else 'building'}"
                )
            case Prepare(spec, folder, declined):
                loading.prepare(spec, folder, declined, tell)
            case Load(spec):
                tokenizers: Tokenizers = WeakValueDictionary()
                batcher, ready = loading.load(spec, tell, tokenizers)
                gc.freeze()  # all of this lives as long as we do, so collections need not walk it
                tell(ready)
                Loop(batcher, connection, inbox, tokenizers).run()
        tell(Finished())


def main() -> None:
    if sys.platform == "linux":  # the listener cannot notice the app's death while we are suspended
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    gc.set_threshold(100_000)  # or a fifth of the time that torch takes to import goes on collections
    connection = Connection(int(sys.argv[1]))
    inbox: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(connection, inbox), daemon=True).start()
    try:
        _work(connection, inbox)
    except Exception as error:
        connection.send([(OWN, _explained(error))])
    os._exit(1)  # after a failed pass, the KV cache cannot be trusted


if __name__ == "__main__":
    main()
