"""The GPU's memory as it is now: what each worker holds, and what other programs, such as a trainer, leave free."""

import time

from engines.devices import Hardware, nvidia
from stepscope.pool.process.worker import AnyWorker

FRESH_SECONDS = 0.2  # that a reading of the driver is used for


class Gpu:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self._usage: nvidia.Usage | None = None
        self._read_at = float("-inf")

    def usage(self) -> nvidia.Usage | None:
        """Read the whole GPU's memory. It is None where no driver tells, or the GPU has none of its own."""
        if self.hardware.memory and time.monotonic() - self._read_at >= FRESH_SECONDS:
            self._usage, self._read_at = nvidia.usage(self.hardware.uuid), time.monotonic()
        return self._usage

    def forget(self) -> None:
        """Drop the last reading, since a worker has just ended."""
        self._read_at = float("-inf")

    def held_by(self, worker: AnyWorker | None) -> int | None:
        """Measure what a worker holds on the GPU, or return None if nothing tells.

        The driver's figure includes CUDA's own context. In a container it knows other process ids than we do,
        and then a torch worker's own count serves.
        """
        if not (worker and self.hardware.uses_gpu):
            return None
        usage = self.usage()
        if usage and worker.pid in usage.by_process:
            return usage.by_process[worker.pid]
        return worker.gauges.get("gpu_bytes")

    def ram_of(self, worker: AnyWorker) -> int:
        """Measure a worker's RAM. A Mac's GPU takes its buffers from RAM too, and no RSS counts them."""
        if self.hardware.memory:
            return worker.rss()
        return worker.rss() + (self.held_by(worker) or 0)
