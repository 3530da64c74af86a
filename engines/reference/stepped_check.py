"""Run a check's reference in the worker of the model that it checks, so that torch is in memory only once."""

import gc
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

import torch

from engines.events import Failed
from engines.verdict import Measured

STEP_SECONDS = 0.04
SHARE = 0.2  # of the worker's time, while it also has requests

# It is given a function to call wherever it can pause.
Measurement = Callable[[Callable[[], None]], Measured]


class SteppedCheck:
    """A measurement that is made a little at a time, between the model's own steps.

    Its thread runs only while `step` waits for it, since torch and transformers keep some settings for the whole
    process. `explain` turns an error into the check's outcome, and the model goes on.
    """

    def __init__(self, measure: Measurement, explain: Callable[[Exception], Failed]) -> None:
        self._turns: SimpleQueue[int] = SimpleQueue()  # the threads for each
        self._outcomes: SimpleQueue[Measured | Failed | None] = SimpleQueue()
        self._turn_ends = self._due_at = 0.0
        threading.Thread(target=self._run, args=(measure, explain), daemon=True).start()

    @property
    def is_due(self) -> bool:
        """Whether the model's requests have had their share of the time since its last step."""
        return time.monotonic() >= self._due_at

    def step(self, threads: int) -> Measured | Failed | None:
        """Go on for a moment. Return the outcome, or None if there is more to do."""
        began = time.monotonic()
        self._turns.put(threads)
        outcome = self._outcomes.get()
        self._due_at = began + (time.monotonic() - began) / SHARE
        return outcome

    def _run(self, measure: Measurement, explain: Callable[[Exception], Failed]) -> None:
        self._wait_for_turn()
        outcome: Measured | Failed
        try:
            outcome = measure(self._pause)
        except Exception as error:
            outcome = explain(error)
        gc.collect()  # the models that it built refer to themselves, and a worker seldom collects
        self._outcomes.put(outcome)

    def _pause(self) -> None:
        if time.monotonic() >= self._turn_ends:
            self._outcomes.put(None)
            self._wait_for_turn()

    def _wait_for_turn(self) -> None:
        threads = self._turns.get()
        if threads != torch.get_num_threads():  # each thread has its own count
            torch.set_num_threads(threads)
        self._turn_ends = time.monotonic() + STEP_SECONDS
