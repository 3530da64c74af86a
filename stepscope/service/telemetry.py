"""Counts and samples of the running app: memory, speed, and each model's use of its experts. None is estimated."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import psutil
from numpy.typing import NDArray

from engines.events import Experts
from stepscope.pool.scheduling.resident import Resident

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
            rss = resident.rss()
            if rss and not resident.is_hidden:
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


def balance(counts: NDArray[np.int64]) -> float | None:
    """The share of a layer's experts that are in effect at work, averaged over the layers. 1 is an even load.

    A layer's effective number of experts is the exponential of its load's entropy.
    """
    if not counts.any():
        return None
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    entropy = -(shares * np.log(np.where(shares > 0, shares, 1))).sum(axis=1)
    return float(np.exp(entropy).mean() / counts.shape[1])


def active_parameters(total: int, of_experts: int, experts: int, active: int) -> int:
    return total - of_experts + of_experts * active // experts


@dataclass
class _Tally:
    counts: NDArray[np.int64]  # (expert layers, experts)
    tokens: int = 0
    last: Experts = ()


class ExpertStats:
    def __init__(self) -> None:
        self._tallies: WeakKeyDictionary[Resident, _Tally] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def observe(self, resident: Resident, experts: Experts) -> None:
        width, chosen = resident.facts.experts if resident.facts else 0, np.array(experts)
        with self._lock:
            if resident not in self._tallies:
                self._tallies[resident] = _Tally(np.zeros((len(experts), width), np.int64))
            tally = self._tallies[resident]
            layers, places = np.nonzero(chosen < width)  # some routers may also pick "do nothing"
            tally.counts[layers, chosen[layers, places]] += 1
            tally.tokens, tally.last = tally.tokens + 1, experts

    def statistics(self, resident: Resident) -> dict[str, Any]:
        """Describe a model's use of its experts. `has_experts` is None until the model's headers are read."""
        facts, gauges = resident.facts, resident.gauges
        if not facts:
            return {"has_experts": None}
        if not facts.experts:
            return {"has_experts": False, "summary": "a dense model: it has no experts"}
        with self._lock:
            tally = self._tallies.get(resident) or _Tally(np.zeros((0, facts.experts), np.int64))
            counts, tokens, last = tally.counts.copy(), tally.tokens, tally.last
        active = facts.active_experts or (len(last[0]) if last else 0)
        total, of_experts = facts.parameters, gauges.get("expert_parameters")
        used = active_parameters(total, of_experts, facts.experts, active) if total and of_experts else None
        return {
            "has_experts": True,
            "summary": f"{active or 'some'} of {facts.experts} active",
            "experts": facts.experts,
            "active": active or None,
            "expert_layers": gauges.get("expert_layers", []),
            "parameters": total,
            "active_parameters": used if active else None,
            "tokens": tokens,
            "counts": counts.tolist(),
            "last_token": last,
            "balance": balance(counts),
            "unused": int((counts == 0).sum()) if tokens else None,
            "cache": gauges.get("expert_cache"),
        }
