"""Counts and samples of the running app. Every figure here is measured; none is estimated."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import psutil

from stepscope.pool.resident import Resident

SAMPLE_SECONDS = 1.0
HISTORY = 180


class Meter:
    def __init__(self, others_rss: Callable[[], int]) -> None:
        self._others_rss = others_rss
        self._lock = threading.Lock()
        self._process = psutil.Process()
        self._history: deque[dict[str, Any]] = deque(maxlen=HISTORY)
        self._tokens = 0
        self._sampled_at = time.monotonic()
        self.last_reply_speed: float | None = None
        self.last_first_token: float | None = None  # seconds from a loaded model to its first token

    def count_token(self) -> None:
        with self._lock:
            self._tokens += 1

    def app_rss(self) -> int:
        """The web process, with the workers that hold no resident model."""
        return self._process.memory_info().rss + self._others_rss()

    def sample(self, residents: list[Resident]) -> None:
        models: dict[str, int] = {}
        blind = sum(resident.rss() for resident in residents if resident.is_hidden)
        for resident in residents:
            if not resident.is_hidden and (rss := resident.rss()):
                models[resident.entry.id] = models.get(resident.entry.id, 0) + rss
        app, now = self.app_rss(), time.monotonic()
        with self._lock:
            speed = self._tokens / (now - self._sampled_at)
            self._tokens, self._sampled_at = 0, now
            self._history.append(
                {
                    "time": time.time(),
                    "app": app,
                    "blind": blind,
                    "models": models,
                    "tokens_per_second": speed,
                }
            )

    def history(self, since: float = 0) -> list[dict[str, Any]]:
        with self._lock:
            return [sample for sample in self._history if sample["time"] > since]
