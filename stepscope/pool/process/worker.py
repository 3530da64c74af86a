"""The web process's handle on one worker process: start it, talk to it, and say why it ended."""

import itertools
import logging
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any

import psutil

import engines
from engines import devices
from engines.events import FINAL, Event, Failed, Gauges, Progress, Ready, Request
from engines.io import huge_pages
from engines.spec import ModelSpec
from engines.verdict import Measured
from stepscope.pool.process.in_flight import InFlight, Signal, Sink, wait_for_all
from stepscope.pool.process.messages import (
    OWN,
    Attach,
    Blocked,
    Cancel,
    Detach,
    Feed,
    Finished,
    Measure,
    Submit,
    Task,
    Threads,
)
from stepscope.pool.process.silence import Look, seconds_between
from stepscope.pool.process.thread_budget import ThreadBudget

Process = subprocess.Popen[bytes]
# OpenMP's threads otherwise spin for milliseconds at each barrier, which is ruinous beside any other program.
SPIN_COUNT = "40000"
_SECRET = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|KEY$|_AUTH|PROXY$", re.IGNORECASE)
# The owner's own code gets only these. A secret can have any name, so a list of the forbidden would not do.
_HARMLESS = re.compile(
    r"PATH|HOME|USER|LANG|TZ|TMPDIR|VIRTUAL_ENV|SSL_CERT_(FILE|DIR)|HF_HOME|HF_HUB_CACHE|"
    r"(LC|LD|GLIBC|DYLD|XDG|OMP|GOMP|MKL|CUDA|NVIDIA|HIP|HSA|ROCR|GGML|TORCH|PYTORCH)_.*|PYTHON.*"
)
Outcome = Ready | Finished | Measured | Failed  # of a task
log = logging.getLogger(__name__)

UNLOADED = Failed("The model was unloaded.", "ended")
AFRESH = "Try again, and it will be loaded afresh."
NEED_LESS = "use a shorter `context`, or offer a smaller copy, such as a quantised GGUF."
IF_KILLED_AGAIN = (
    "If that happens again, the owner can end other programs, lower `ram` to what is really free, "
    + NEED_LESS
)
IF_IT_CRASHES_AGAIN = (
    "If that happens again, the owner can try `--device cpu`, or `--precision float32`, which runs anything but a "
    "GGUF on torch."
)


def environment(*, network: bool) -> dict[str, str]:
    """Build a worker's environment: no secrets, and no thread pools that the budget does not know about."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if _HARMLESS.fullmatch(name) and not _SECRET.search(name)
    }
    if network:  # only to fetch experts, which runs nobody's code
        kept |= {name: value for name, value in os.environ.items() if name.upper().endswith("_PROXY")}
    paths = [str(Path(engines.__file__).parent.parent), os.environ.get("PYTHONPATH")]
    kept |= devices.worker_variables()
    kept.setdefault("GOMP_SPINCOUNT", SPIN_COUNT)
    return kept | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "HF_DEACTIVATE_ASYNC_LOAD": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
    }


def spawn(descriptor: int, output: IO[bytes], *, network: bool, spare: bool) -> Process:
    """Start a worker process.

    Linux ties the parent-death signal to the calling thread, so that thread must outlive the process.
    """
    variables = environment(network=network) | (huge_pages.TUNABLES if spare else {})
    return subprocess.Popen(
        # -P keeps the working directory, which may be a checkpoint's folder, off the import path.
        [sys.executable, "-P", "-m", "stepscope.pool.process.worker_main", str(descriptor)],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=[descriptor],
        env=variables,
        process_group=0,  # Ctrl-C is for the app, which then stops its workers
    )


def reap(process: Process, output: IO[bytes]) -> tuple[str, str]:
    """Wait for a process to end, and return how it ended and the last that it printed."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(1)
    process.kill()
    status = process.wait()
    output.seek(max(0, output.seek(0, os.SEEK_END) - 4000))
    said = output.read().decode(errors="replace").strip()
    if status == -signal.SIGKILL:
        return "it was killed, perhaps for want of memory", said
    if status < 0:
        return f"it crashed with {signal.Signals(-status).name}", said
    return f"it exited with status {status}", said


class Worker:
    def __init__(
        self, budget: ThreadBudget, *, background: bool = False, network: bool = False, spare: bool = False
    ) -> None:
        self.background = background  # its task or its check takes only cores that nobody else wants
        self.failure: Failed | None = None
        self.gauges: Mapping[str, Any] = {}
        self.gone = threading.Event()
        self.on_death: Callable[[Failed], None] = lambda _: None
        self.pid: int | None = None
        self.loaded = False
        self.most_threads: int | None = None
        self._budget = budget
        self._connection, far_end = multiprocessing.Pipe()
        self._lock = threading.Lock()  # for the requests; taken before the budget's lock, never after
        self._outbox: SimpleQueue[object] = SimpleQueue()
        self._sinks: dict[int, Sink] = {}
        self._numbers = itertools.count()
        self._check: int | None = None  # the number of the request that checks this model
        self._serial = 0
        self._own: SimpleQueue[Progress | Outcome] = SimpleQueue()
        self._silent_for, self._last_look = 0.0, Look(time.monotonic())
        self._process: Process | None = None
        self._watched: psutil.Process | None = None
        spawned = threading.Event()
        threading.Thread(
            target=self._run_process, args=(far_end, network, spare, spawned), name="worker", daemon=True
        ).start()
        spawned.wait()

    def _living(self) -> psutil.Process:
        """Return the process, or raise `psutil.Error` if there is none."""
        if not self._process or self._process.returncode is not None:
            raise psutil.NoSuchProcess(self.pid or 0)
        self._watched = self._watched or psutil.Process(self.pid)
        return self._watched

    def rss(self) -> int:
        with suppress(psutil.Error):
            return self._living().memory_info().rss
        return 0

    def silence(self) -> float:
        """Return how long it has computed or slept without a word. Ask often: this is counted in the asking."""
        with suppress(psutil.Error):
            look = Look.of(self._living(), time.monotonic())
            seconds = seconds_between(self._last_look, look, self._budget.held(self))
            self._silent_for += seconds
            self._last_look = look
        return self._silent_for

    def perform(self, task: Task, on_progress: Callable[[Progress], None]) -> Outcome:
        """Have the worker do a task, and wait for its outcome."""
        with self._lock:
            if self.failure:
                return self.failure
            self.suspend(True)
            self._budget.claim(self, most=1, background=self.background)
            self._outbox.put(task)  # last, since its outcome undoes those two, and can come at once
        while True:
            event = self._own.get()
            if not isinstance(event, Progress):
                return event
            on_progress(event)

    def run(
        self,
        request: Request | Attach,
        sink: Sink,
        cancel: Signal,
        connect: Callable[[Sink], None] = lambda _: None,
        adapter: int | None = None,
    ) -> None:
        """Stream a request's events to `sink`, and return after the last. `connect` is given a way to feed it."""
        wait_for_all([self.start(request, sink, connect, adapter)], cancel)

    def measure(self, task: Measure, *, background: bool) -> Measured | Failed:
        """Run a check's reference beside the loaded model, and wait for its outcome."""
        events: list[object] = []
        self.background = background
        self.start(task, events.append).finished.wait()
        return next(event for event in events if isinstance(event, Measured | Failed))

    def start(
        self,
        request: Request | Attach | Measure,
        sink: Sink,
        connect: Callable[[Sink], None] = lambda _: None,
        adapter: int | None = None,
    ) -> InFlight:
        """Send a request, and return at once. Its events reach `sink` in the thread that reads the worker."""
        number = next(self._numbers)
        in_flight = InFlight(sink, lambda: self._outbox.put(Cancel(number)))
        with self._lock:
            failure = self.failure
            if not failure:
                self._sinks[number] = in_flight.deliver
                if isinstance(request, Measure):
                    self._check = number
                self._claim()
        if failure:
            in_flight.deliver(failure)
            return in_flight
        connect(lambda event: self._outbox.put(Feed(number, event)))
        self._outbox.put(Submit(number, request, adapter))
        return in_flight

    def _claim(self) -> None:
        """Ask for threads. A check in the background takes one at most, and leaves the rest for other models."""
        if self.background and self._sinks.keys() == {self._check}:
            self._budget.claim(self, most=1, background=True)
        else:
            self._budget.claim(self, self.most_threads)

    def detach(self, adapter: int, reason: Failed) -> None:
        self._outbox.put(Detach(adapter, reason))

    def promote(self) -> None:
        self.background = False
        self._budget.promote(self)

    def stop(self, reason: Failed = UNLOADED) -> None:
        """Kill the process, and return once it and all of its memory are gone."""
        self.failure = self.failure or reason
        if self._process:
            self._process.kill()
            self._process.wait()

    def set_threads(self, count: int) -> bool:
        if not self.loaded:  # a load has no steps to pause between, so it takes its turns by signal
            self.suspend(not count)
            return True
        self._serial += 1
        self._outbox.put(Threads(count, self._serial))
        return False

    def suspend(self, suspended: bool) -> None:
        if self._process:
            self._process.send_signal(signal.SIGSTOP if suspended else signal.SIGCONT)

    def _write(self) -> None:
        """Send the outbox's messages.

        This has a thread of its own, since a suspended worker does not read, and its pipe may fill.
        """
        with suppress(OSError):  # a death is reported by _run_process
            for message in iter(self._outbox.get, None):
                self._connection.send(message)

    def _run_process(self, far_end: Any, network: bool, spare: bool, spawned: threading.Event) -> None:
        writer = threading.Thread(target=self._write, name="worker-writer", daemon=True)
        writer.start()
        try:
            with far_end, tempfile.TemporaryFile() as output:
                self._process = spawn(far_end.fileno(), output, network=network, spare=spare)
                self.pid = self._process.pid
                far_end.close()
                spawned.set()
                self._receive()
                how, said = reap(self._process, output)
            if not self.failure or "Traceback" in said:
                log.warning("Worker %d ended: %s. %s", self.pid, how, said)
            failure = Failed(f"The model's process stopped: {how}. {AFRESH}")
            if self._process.returncode == -signal.SIGKILL:
                failure = Failed(f"{failure.message} {IF_KILLED_AGAIN}", "ended")
            elif self._process.returncode < 0:
                failure = Failed(f"{failure.message} {IF_IT_CRASHES_AGAIN}")
        except OSError as error:
            cure = "The owner can lower `max_resident`, or raise the system's limits on processes and open files."
            failure = Failed(f"A process for the model could not be started: {error}. {cure}")
        self.failure = self.failure or failure
        spawned.set()
        self._outbox.put(None)
        writer.join()
        self._connection.close()
        self._fail_all(self.failure)

    def _receive(self) -> None:
        try:
            while True:
                for number, event in self._connection.recv():
                    self._silent_for = 0
                    if number == OWN:
                        self._handle_own(event)
                    else:
                        self._deliver(number, event)
        except (EOFError, OSError):
            pass
        except Exception:  # its requests must still be ended
            log.exception("A worker's message could not be handled")

    def _handle_own(self, event: Threads | Blocked | Gauges | Progress | Outcome) -> None:
        if isinstance(event, Threads):
            if event.serial == self._serial:
                self._budget.confirm(self, event.count)
        elif isinstance(event, Blocked):
            self._budget.end_turn(self)
        elif isinstance(event, Gauges):
            self.gauges = event.values
        elif isinstance(event, Failed):
            self.stop(event)
        else:
            if not isinstance(event, Progress):
                self._budget.release(self)
                self.suspend(False)  # it may have been suspended just after it spoke
                self.loaded = isinstance(event, Ready)
            self._own.put(event)

    def _deliver(self, number: int, event: Event) -> None:
        sink = self._sinks[number]
        if isinstance(event, FINAL):
            with self._lock:
                del self._sinks[number]
                if not self._sinks:
                    self._budget.release(self)
                    self.set_threads(0)  # it reads this before any later request
                elif self._check in self._sinks:
                    self._claim()
        sink(event)

    def _fail_all(self, failure: Failed) -> None:
        with self._lock:
            sinks, self._sinks = self._sinks, {}
            self._budget.release(self)
        self.on_death(failure)  # first, so that a retry finds the pool without this worker
        self.gone.set()
        self._own.put(failure)
        for sink in sinks.values():
            sink(failure)


class AdapterWorker:
    """What stands for a worker, to an adapter that runs in its base's."""

    _numbers = itertools.count()

    def __init__(self, base: Worker) -> None:
        self.pid = base.pid
        self._base = base
        self._number = next(self._numbers)
        self._stopped: Failed | None = None

    @property
    def failure(self) -> Failed | None:
        return self._stopped or self._base.failure

    @property
    def gauges(self) -> Mapping[str, Any]:
        return self._base.gauges

    def rss(self) -> int:
        """Return 0, since its memory is all counted as the base's."""
        return 0

    def attach(self, spec: ModelSpec) -> Ready | Failed:
        events: list[Event] = []
        self._base.run(Attach(spec), events.append, threading.Event(), adapter=self._number)
        if self._stopped:  # perhaps before the worker knew of it
            self.stop()
        return next(event for event in events if isinstance(event, Ready | Failed))

    def run(
        self, request: Request, sink: Sink, cancel: Signal, connect: Callable[[Sink], None] = lambda _: None
    ) -> None:
        self._base.run(request, sink, cancel, connect, self._number)

    def start(
        self, request: Request, sink: Sink, connect: Callable[[Sink], None] = lambda _: None
    ) -> InFlight:
        return self._base.start(request, sink, connect, self._number)

    def stop(self, reason: Failed = UNLOADED) -> None:
        self._stopped = self._stopped or reason
        self._base.detach(self._number, reason)


AnyWorker = Worker | AdapterWorker
