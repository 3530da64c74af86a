"""The web process's handle on one worker process. It knows nothing of other workers, or of the caps."""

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
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

import engines
from engines.events import FINAL, Event, Failed, Gauges, Progress, Ready, Request
from stepscope.pool.budget import ThreadBudget
from stepscope.pool.messages import OWN, Cancel, Load, Run, Threads

Sink = Callable[[Event], None]
log = logging.getLogger(__name__)


def _environment() -> dict[str, str]:
    """No secrets, no network, and no thread pools that the budget does not know about."""
    secret = re.compile(r"TOKEN|SECRET|PASSWORD|_KEY$")
    environment = {name: value for name, value in os.environ.items() if not secret.search(name)}
    paths = [str(Path(engines.__file__).parent.parent), os.environ.get("PYTHONPATH")]
    return environment | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "HF_HUB_OFFLINE": "1",
        "HF_DEACTIVATE_ASYNC_LOAD": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
    }


def _cause_of_death(status: int) -> str:
    if status == -signal.SIGKILL:
        return "it was killed, perhaps for want of memory"
    return (
        f"it crashed with {signal.Signals(-status).name}" if status < 0 else f"it exited with status {status}"
    )


class Worker:
    """`on_event` hears of the load (Progress, then Ready), and gets Failed when the process has gone."""

    def __init__(self, budget: ThreadBudget, task: Load, on_event: Sink) -> None:
        self._budget = budget
        self._on_event = on_event
        self._connection, far_end = multiprocessing.Pipe()
        self._lock = threading.Lock()  # for the requests; taken before the budget's lock, never after
        self._sending = threading.Lock()
        self._sinks: dict[int, Sink] = {}
        self._numbers = itertools.count()
        self._serial = 0
        self._loading = True
        self._failure: Failed | None = None
        self._process: subprocess.Popen[bytes] | None = None
        spawned = threading.Event()
        # Linux ties the parent-death signal to the spawning thread, so that thread lives as long as the worker.
        threading.Thread(
            target=self._attend, args=(far_end, task, spawned), name="worker", daemon=True
        ).start()
        spawned.wait()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def rss(self) -> int:
        with suppress(psutil.Error):
            if self._process and self._process.returncode is None:
                return psutil.Process(self._process.pid).memory_info().rss
        return 0

    def run(self, request: Request, sink: Sink, cancel: threading.Event) -> None:
        """Stream a request's events to `sink`, and return after the last."""
        finished = threading.Event()

        def deliver(event: Event) -> None:
            sink(event)
            if isinstance(event, FINAL):
                finished.set()

        with self._lock:
            if self._failure:
                sink(self._failure)
                return
            number = next(self._numbers)
            self._sinks[number] = deliver
            self._send(Run(number, request))
            self._budget.claim(self)
        while not finished.wait(0.1):
            if cancel.is_set():
                self._send(Cancel(number))
                finished.wait()

    def stop(self) -> None:
        """Return once the process, and so all of its memory, is gone."""
        self._failure = self._failure or Failed("The model was unloaded.")
        if self._process:
            self._process.kill()
            self._process.wait()

    def set_threads(self, count: int) -> bool:
        if self._loading:  # a load has no steps to pause between, so it takes its turns by signal
            if self._process:
                self._process.send_signal(signal.SIGCONT if count else signal.SIGSTOP)
            return True
        self._serial += 1
        self._send(Threads(count, self._serial))
        return False

    def _send(self, message: object) -> None:
        with self._sending, suppress(OSError):  # a death is reported by _attend
            self._connection.send(message)

    def _attend(self, far_end: Any, task: Load, spawned: threading.Event) -> None:
        try:
            with far_end, tempfile.TemporaryFile() as output:
                self._process = subprocess.Popen(
                    # -P keeps the working directory, which may be a checkpoint's folder, off the import path.
                    [sys.executable, "-P", "-m", "stepscope.pool.child", str(far_end.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[far_end.fileno()],
                    env=_environment(),
                    process_group=0,  # Ctrl-C is for the app, which then stops its workers
                )
                far_end.close()
                spawned.set()
                self._send(task)
                self.set_threads(0)
                self._budget.claim(self, most=1)
                self._receive()
                self._record_death(self._process, output)
        except OSError as error:
            self._failure = self._failure or Failed(f"A process for the model could not be started: {error}")
        finally:
            spawned.set()
            self._fail_all()

    def _receive(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                for number, event in self._connection.recv():
                    if number == OWN:
                        self._hear(event)
                    else:
                        self._deliver(number, event)

    def _hear(self, event: Threads | Progress | Ready | Gauges | Failed) -> None:
        if isinstance(event, Threads):
            if event.serial == self._serial:
                self._budget.confirm(self, event.count)
        elif isinstance(event, Failed):
            self._failure = event
            self.stop()
        else:
            if isinstance(event, Ready):
                self._budget.release(self)
                self.set_threads(1)  # it may have been suspended just after it spoke
                self._loading = False
            self._on_event(event)

    def _deliver(self, number: int, event: Event) -> None:
        sink = self._sinks[number]
        if isinstance(event, FINAL):
            with self._lock:
                del self._sinks[number]
                if not self._sinks:
                    self._budget.release(self)
                    self.set_threads(0)  # it reads this before any later request
        sink(event)

    def _record_death(self, process: subprocess.Popen[bytes], output: IO[bytes]) -> None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
        process.kill()
        status = process.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - 4000))
        said = output.read().decode(errors="replace").strip()
        if not self._failure or "Traceback" in said:
            log.warning("Worker %d ended with status %d. %s", process.pid, status, said)
        self._failure = self._failure or Failed(
            f"The model's process stopped: {_cause_of_death(status)}. Try again, and it will be loaded afresh."
        )

    def _fail_all(self) -> None:
        failure = self._failure = self._failure or Failed("The model's process stopped. Try again.")
        with self._lock:
            sinks, self._sinks = self._sinks, {}
            self._budget.release(self)
        with self._sending:
            self._connection.close()
        self._on_event(failure)  # first, so that a retry finds the pool without this worker
        for sink in sinks.values():
            sink(failure)
