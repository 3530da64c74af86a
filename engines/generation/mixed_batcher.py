"""The batcher of a runtime whose passes mix adapters, and whose batch is as large as its memory allows."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from engines.generation.batcher import Batcher, Tagged, Task
from engines.generation.exaggeration import Following
from engines.generation.exam import Examination
from engines.generation.slot import BLOCK, Slot
from engines.runtimes.base import Chunk, MixingRuntime

# Reading prompts takes passes of its own. So under a queue, requests join once this share of the batch is free.
WAVE = 0.25
LOOKED_AT = 32  # free slots, the latest first, that may hold the start of a prompt


class MixedBatcher(Batcher):
    runtime: MixingRuntime

    def gauges(self) -> Mapping[str, Any]:
        held = self.runtime.gpu_bytes()
        return {**super().gauges(), "gpu_bytes": held} if held else super().gauges()

    def _capacity(self, tasks: Iterable[Task]) -> int:
        return self.runtime.capacity(max(task.longest for task in tasks))

    def _next_chunks(self, able: dict[int, Task]) -> dict[int, Chunk]:
        """Take the oldest requests, as far as the memory and the time of one step go. The others pause."""
        chunks: dict[int, Chunk] = {}
        tokens = scored = 0
        capacity = self._capacity(able.values())
        for number, task in islice(able.items(), capacity):
            if tokens >= self.runtime.step_tokens:
                break
            wants_rows = task.wants_rows
            # A reply's one row of logits is in `capacity`.
            if wants_rows and scored >= max(task.slot.readout.most_rows, capacity):
                continue
            chunks[number] = chunk = task.next_chunk()
            tokens += len(chunk.ids)
            if wants_rows:
                scored += chunk.rows
        return chunks

    def _admissible(self) -> list[int]:
        """List the waiting requests that may join now, in the order in which they came."""
        longest = max((task.longest for task in self._running.values()), default=0)
        joining: list[int] = []
        for number, task in islice(self._waiting.items(), len(self._free)):
            longest = max(longest, task.longest)
            if len(self._running) + len(joining) >= self.runtime.capacity(longest):
                break
            joining.append(number)
        if len(joining) == len(self._waiting) or len(joining) >= WAVE * (len(self._running) + len(joining)):
            return joining
        return []

    def _joining(self) -> list[int]:
        # An exaggerated reply holds its slot while it waits for its follower, which therefore waits for nobody.
        followers = [number for number, task in self._waiting.items() if isinstance(task, Following)]
        others = self._admissible()
        if not others and all(task.is_waiting for task in self._running.values()):
            others = list(islice(self._waiting, 1))
        return list(dict.fromkeys([*followers, *others]))[: len(self._free)]

    def _admit(self) -> list[Tagged]:
        events = []
        for number in self._joining() if self._waiting else ():
            task = self._waiting.pop(number)
            events += self._begin(number, task, self._slot_for(task, self._adapters[number].lora))
        return events

    def _slot_for(self, task: Task, lora: object) -> Slot:
        """Choose a free slot: the one that holds the most of the prompt, or else the one unused for longest."""
        block = 1 if isinstance(task, Examination) else BLOCK
        recent = [slot for slot in self._free[: -LOOKED_AT - 1 : -1] if slot.lora is lora and slot.ids]
        for slot in recent:
            slot.block = block
        slot = max(recent, key=lambda one: one.reusable(task.ids), default=self._free[0])
        if slot.lora is not lora or not slot.reusable(task.ids):
            slot = self._free[0]
            slot.open((), 0)
            slot.lora, slot.block = lora, block
            self.runtime.assign(slot.index, lora)
        return slot

    def _spoil(self, number: int) -> None:
        self._running[number].slot.open((), 0)

    def _release(self, number: int) -> Task:
        task = super()._release(number)
        self.runtime.release(task.slot.index)
        return task
