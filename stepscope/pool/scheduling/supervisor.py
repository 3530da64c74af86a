"""Every worker process of the app, with a spare kept warm, and the watch kept on their time and memory."""

import logging
import threading
import time

from engines import memory_estimate
from engines.events import Failed
from engines.spec import ModelSpec
from stepscope.pool.process.messages import Finished, WarmUp
from stepscope.pool.process.thread_budget import ThreadBudget
from stepscope.pool.process.worker import AFRESH, NEED_LESS, Worker
from stepscope.pool.scheduling.pool import Pool
from stepscope.units import show_bytes

log = logging.getLogger(__name__)

WATCH_SECONDS = 0.25
BACKGROUND_SECONDS = 30.0  # how long a check gives way to visitors before it takes its share
LOAD_ALLOWANCE = 10  # a load may be silent this many times longer than a step


class Supervisor:
    def __init__(self, pool: Pool, hang_seconds: float) -> None:
        self.keeps_spare = False
        self.last_converted: ModelSpec | None = None  # the spare gets ready for another like it
        self._pool = pool
        self._hang_seconds = hang_seconds
        self._budget = ThreadBudget(pool.caps.threads)
        self._lock = threading.Lock()
        self._running: dict[Worker, tuple[int, float]] = {}  # the bytes that each should need, and since when
        self._spare: Worker | None = None
        self._warming: Worker | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="watch", daemon=True).start()

    def start_worker(
        self, estimate: int, *, warm: bool = False, background: bool = False, network: bool = False
    ) -> Worker:
        """Start a worker process. `warm` takes the spare if there is one, which has llama.cpp imported already."""
        with self._lock:
            spare = self._spare
            if warm and not network and spare and not spare.failure:
                worker, self._spare = spare, None
                worker.background = background
            else:
                worker = Worker(self._budget, background=background, network=network)
            self._running[worker] = estimate, time.monotonic()
        if self._closed.is_set():
            worker.stop()
        self._dismiss_spare_if_crowded()
        return worker

    def others_rss(self) -> int:
        """Return the memory of the workers that hold no resident model: checks, and the spare."""
        serving = {resident.worker for resident in self._pool.residents()}
        return sum(self._pool.gpu.ram_of(worker) for worker in self._workers() if worker not in serving)

    def others_gpu_bytes(self) -> int:
        """Return what those same workers hold on the GPU, as far as anything tells."""
        serving = {resident.worker for resident in self._pool.residents()}
        return sum(self._pool.gpu.held_by(worker) or 0 for worker in self._workers() if worker not in serving)

    def close(self) -> None:
        self._closed.set()
        for worker in self._workers():
            worker.stop()

    def _workers(self) -> list[Worker]:
        with self._lock:
            self._running = {
                worker: terms for worker, terms in self._running.items() if not worker.gone.is_set()
            }
            return [*self._running, *filter(None, (self._spare, self._warming))]

    def _watch(self) -> None:
        while not self._closed.wait(WATCH_SECONDS):
            try:
                workers = self._workers()
                self._promote_checks()
                self._end_hung()
                self._keep_to_cap(workers)
                self._keep_to_gpu_cap(workers)
                self._dismiss_spare_if_crowded()
                if self.keeps_spare and not any(resident.leases for resident in self._pool.residents()):
                    self._warm_spare()
            except Exception:
                log.exception("Watching the workers failed")

    def _promote_checks(self) -> None:
        """Give checks their share of the cores, unless they have only begun to give way to visitors."""
        leases = [lease for resident in self._pool.residents() for lease in list(resident.leases)]
        # The owner's batches keep nothing until their check is over, so they gain nothing by going before it.
        is_batch_alone = any(lease.has_slot for lease in leases) and not any(
            lease.visitor for lease in leases
        )
        for worker, (_, since) in self._running.copy().items():
            has_waited = time.monotonic() - since > BACKGROUND_SECONDS
            if worker.background and (self._pool.crowded or is_batch_alone or has_waited):
                worker.promote()

    def _end_hung(self) -> None:
        for worker, (estimate, _) in self._running.copy().items():
            limit = self._hang_seconds * (1 + estimate / 1e9) * (1 if worker.loaded else LOAD_ALLOWANCE)
            if worker.silence() > limit:
                why = f"it did not answer for {limit:.0f} seconds, not counting waits for a busy machine"
                setting = f"STEPSCOPE_HANG_TIMEOUT, which is {self._hang_seconds:g}"
                self._end(worker, why, f"{AFRESH} If it only needs longer, the owner can raise {setting}.")

    def _keep_to_cap(self, workers: list[Worker]) -> None:
        """Free memory if the workers hold more than the cap.

        Estimates keep the cap. Where one was too low, idle models go first, and then whoever broke theirs.
        """
        sizes = {worker: self._pool.gpu.ram_of(worker) for worker in workers}
        if sum(sizes.values()) <= self._pool.caps.ram or self._dismiss_spare() or self._pool.evict_one():
            return
        running = self._running.copy()
        estimates = {worker: estimate for worker, (estimate, _) in running.items()}
        worst = max(sizes, key=lambda worker: sizes[worker] - estimates.get(worker, 0))
        cap = show_bytes(self._pool.caps.ram)
        why = f"it grew to {show_bytes(sizes[worst])}, and all models together may use {cap}"
        self._end(worst, why, f"The owner can raise `ram`, {NEED_LESS}")

    def _keep_to_gpu_cap(self, workers: list[Worker]) -> None:
        """Free GPU memory in the same order. Each worker keeps to its grant, so this is for one that fails to."""
        pool = self._pool
        if not pool.caps.gpu:
            return
        sizes = {worker: pool.gpu.held_by(worker) or 0 for worker in workers if not worker.failure}
        if sum(sizes.values()) <= pool.caps.gpu or pool.evict_one(from_gpu=True):
            return
        bases = [resident for resident in pool.residents() if not resident.base]
        granted = {base.worker: sum(one.reserved_gpu for one in base.family) for base in bases}
        worst = max(sizes, key=lambda worker: sizes[worker] - granted.get(worker, 0))
        size, cap = show_bytes(sizes[worst]), show_bytes(pool.caps.gpu)
        why = f"it grew to {size} on the GPU, where all models together may use {cap}"
        self._end(worst, why, f"The owner can raise `gpu_memory`, use `--device cpu`, {NEED_LESS}")

    def _warm_spare(self) -> None:
        def warm(worker: Worker) -> None:
            outcome = worker.perform(WarmUp(self.last_converted), lambda _: None)
            with self._lock:
                self._spare = worker if isinstance(outcome, Finished) else None
                self._warming = None
            if isinstance(outcome, Failed) and outcome.code == "exception":
                self.keeps_spare = False  # llama.cpp is broken here, as the first load will say

        room = self._pool.spare_bytes() >= 2 * memory_estimate.LLAMA_OVERHEAD
        with self._lock:
            has_spare = self._warming or (self._spare and not self._spare.failure)
            if room and not has_spare and not self._closed.is_set():
                self._warming = Worker(self._budget, background=True, spare=True)
                threading.Thread(target=warm, args=(self._warming,), name="spare", daemon=True).start()

    def _dismiss_spare_if_crowded(self) -> None:
        if (self._spare or self._warming) and self._pool.spare_bytes() < memory_estimate.LLAMA_OVERHEAD:
            self._dismiss_spare()

    def _dismiss_spare(self) -> bool:
        with self._lock:
            spare, self._spare = self._spare or self._warming, None
        if spare and not spare.failure:
            spare.stop()
            return True
        return False

    def _end(self, worker: Worker, why: str, cure: str) -> None:
        names = (resident.entry.id for resident in self._pool.residents() if resident.worker is worker)
        log.warning("The worker for %s was ended: %s.", next(names, "a background job"), why)
        message = f"The model's process was ended: {why}. {cure}"
        worker.stop(Failed(message, "ended"))
