"""Run many requests on one runtime. They share each forward pass, and join and leave between steps.

Here one pass cannot mix two adapters, as on llama.cpp, so the requests on each take turns. `mixed_batcher.py`
chooses otherwise for a runtime that can.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from engines.errors import Overflow, UserError
from engines.events import FINAL, Chances, Done, Event, Exam, Failed, Follow, Generate, Request
from engines.generation.exaggeration import Following
from engines.generation.exam import Examination
from engines.generation.readout import HostReadout, Pick, Readout
from engines.generation.reply import Decoding
from engines.generation.sampling import NOT_FINITE
from engines.generation.scoring import Scoring
from engines.generation.slot import BLOCK, Slot, shared_length
from engines.runtimes.base import Chunk, LoraRuntime, Runtime
from engines.tokenizers.base import Tokenizer

Task = Decoding | Scoring | Examination | Following
Tagged = tuple[int, Event]  # an event, after its request's number
WORTH_COPYING = 8  # ids, from one slot to another
# How long one adapter runs while another waits. A change costs about as much as a third of a token.
TURN_SECONDS = 0.06


@dataclass(frozen=True, eq=False)
class Adapter:
    """Another model on the runtime's weights."""

    tokenizer: Tokenizer
    lora: object = None  # the runtime's; None for the base alone, under a run's own tokenizer


class Batcher:
    def __init__(self, runtime: Runtime, tokenizer: Tokenizer, readout: Readout | None = None) -> None:
        self.runtime = runtime
        self._readout = readout or HostReadout(runtime)
        self.tokenizer = tokenizer
        self.own_context: int | None = None  # the most that the model was built for, if it declares that
        self._free = self._empty_slots()
        self._waiting: dict[int, Task] = {}
        self._running: dict[int, Task] = {}
        self._passing: list[int] = []
        self._adapters: dict[int, Adapter] = {}  # by request
        self._followers: dict[
            int, int
        ] = {}  # by the exaggerated reply that each follows, if that is here too
        self._turns: list[object] = [None]  # the LoRAs at work: the one in use first, and then the next
        self._turn_ends = 0.0
        self._spoilt: list[Slot] = []

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    @property
    def has_work(self) -> bool:
        """Whether a step would do anything. An exaggerated reply may be waiting for its other model."""
        can_admit = bool(self._waiting and (self._free or not self._running))
        return can_admit or any(not task.is_waiting for task in self._running.values())

    @property
    def numbers(self) -> set[int]:
        return {*self._waiting, *self._running}

    @property
    def pass_wanted(self) -> bool:
        """Whether any request of the forward pass in progress is still there."""
        return any(number in self._running for number in self._passing)

    @property
    def lora_runtime(self) -> LoraRuntime:
        return cast(LoraRuntime, self.runtime)

    def gauges(self) -> Mapping[str, Any]:
        return self.runtime.instruments.gauges() or {}

    def add(self, number: int, request: Request, adapter: Adapter | None = None) -> list[Tagged]:
        adapter = adapter or Adapter(self.tokenizer)
        limits = self.runtime.context, self.own_context
        try:
            if isinstance(request, Generate):
                self._waiting[number] = Decoding(request, adapter.tokenizer, *limits)
            elif isinstance(request, Exam):
                self._waiting[number] = Examination(request, adapter.tokenizer, *limits)
            elif isinstance(request, Follow):
                self._waiting[number] = Following(request, adapter.tokenizer, self.runtime.context)
                if request.reply in self._running:
                    self._followers[request.reply] = number
            else:
                self._waiting[number] = Scoring(request, adapter.tokenizer, *limits)
        except UserError as error:
            return [(number, Failed.of(error))]
        self._adapters[number] = adapter
        return []

    def drop(self, adapter: Adapter, reason: Failed) -> list[Tagged]:
        """End its requests, and free it."""
        numbers = [number for number in self.numbers if self._adapters[number] is adapter]
        for number in numbers:
            self.cancel(number)
        if adapter.lora:
            self.lora_runtime.free_lora(adapter.lora)
        return [(number, reason) for number in numbers]

    def cancel(self, number: int) -> list[Tagged]:
        task = self._release(number) if number in self._running else self._waiting.pop(number, None)
        self._adapters.pop(number, None)
        if task is None:  # it had just finished
            return []
        return [(number, task.finish("cancelled") if isinstance(task, Decoding) else Done("cancelled"))]

    def step(self) -> list[Tagged]:
        """Admit the waiting requests, or else make one forward pass for every running one."""
        events = self._admit()
        able = {number: task for number, task in self._running.items() if not task.is_waiting}
        if events or not able:
            return events
        chunks = self._next_chunks(able)
        self.runtime.instruments.watch_routes(any(able[number].request.routes for number in chunks))
        self._passing = list(chunks)
        for number, logits in zip(chunks, self._readout.run(list(chunks.values())), strict=True):
            events += self._advance(number, partial(able[number].absorb, logits))
        return events + self._draw()

    def feed(self, number: int, given: Any) -> list[Tagged]:
        """Pass an event to one side of an exaggerated reply, from the other."""
        self._pass_on(number, given)
        return self._draw()

    def _pass_on(self, number: int, given: Any) -> None:
        task = self._running.get(number)
        if isinstance(task, Decoding | Following):
            task.feed(given)

    def _empty_slots(self) -> list[Slot]:
        return [Slot(self.runtime, index, self._readout) for index in range(self.runtime.slots)]

    def _next_chunks(self, able: dict[int, Task]) -> dict[int, Chunk]:
        """Choose the requests of the next pass, and take a chunk from each."""
        self._close_gaps()
        lora = self._take_turns([task.slot.lora for task in able.values()])
        batch = {number: task for number, task in able.items() if task.slot.lora is lora}
        # Scoring wants many rows of logits, so only one text is scored in a step.
        scoring = [number for number, task in batch.items() if task.wants_rows]
        for number in scoring[1:]:
            del batch[number]
        return {number: task.next_chunk() for number, task in batch.items()}

    def _draw(self) -> list[Tagged]:
        """Choose the next token of every reply that has its logits."""
        asked = {number: task.draw for number, task in self._running.items()}
        draws = {number: draw for number, draw in asked.items() if draw}
        events = []
        for number, pick in zip(draws, self._readout.draw(list(draws.values())), strict=True):
            events += self._advance(number, partial(_take, self._running[number], pick))
        return events

    def _advance(self, number: int, move: Callable[[], list[Event]]) -> list[Tagged]:
        if number not in self._running:  # cancelled during the pass
            return []
        try:
            new = move()
        except UserError as error:
            new = [Failed.of(error)]
            if error.cause == "overflow":
                self._spoil(number)
        if new and isinstance(new[-1], FINAL):
            self._release(number)
        return self._sent(number, new)

    def _spoil(self, number: int) -> None:
        """Keep a request's NaNs from the next adapter in its slot, since masked cells are multiplied by zero."""
        slot = self._running[number].slot
        if slot.lora:
            self._spoilt.append(slot)

    def _sent(self, number: int, events: list[Event]) -> list[Tagged]:
        """Tag a request's events. What the two sides of an exaggerated reply say stays here, if both are here."""
        sent: list[Tagged] = []
        for event in events:
            if isinstance(event, Follow) and number in self._followers:
                self._pass_on(self._followers[number], event)
            elif isinstance(event, Follow):
                sent.append((number, replace(event, reply=number)))
            elif isinstance(event, Chances):
                sent += self._sent_chances(number, event)
            else:
                sent.append((number, event))
        return sent

    def _sent_chances(self, number: int, chances: Chances) -> list[Tagged]:
        reply = cast(Follow, self._running[number].request).reply
        if reply is None:
            return [(number, Chances(self._readout.to_host(chances.logprobs)))]
        self._pass_on(reply, chances)
        return []

    def run(self, request: Request, adapter: Adapter | None = None) -> Iterator[Event]:
        """Run one request alone, from start to end."""
        yield from (event for _, event in self.add(0, request, adapter))
        while self.busy:
            yield from (event for _, event in self.step())

    def _take_turns(self, wanted: list[object]) -> object:
        """Choose the LoRA of the next pass, and put it to use."""
        before = self._turns[0]
        self._turns = [lora for lora in dict.fromkeys([*self._turns, *wanted]) if lora in wanted]
        if self._turns[0] is before and time.monotonic() > self._turn_ends:
            self._turns.append(self._turns.pop(0))
        if self._turns[0] is not before:
            self.lora_runtime.use_lora(self._turns[0])
            self._turn_ends = time.monotonic() + TURN_SECONDS
        return self._turns[0]

    def _close_gaps(self) -> None:
        """Move the slots of each adapter next to each other.

        llama.cpp reads the weights once for each row of neighbouring slots, so a gap costs a whole pass.
        """
        running = sorted((task.slot for task in self._running.values()), key=lambda slot: slot.index)
        loras = dict.fromkeys(slot.lora for slot in running)
        groups = [[slot for slot in running if slot.lora is lora] for lora in loras]
        if self._spoilt or all(group[-1].index - group[0].index < len(group) for group in groups):
            return
        start = 0
        for group in groups:
            row = range(start, start + len(group))
            start = row.stop
            misplaced = [slot for slot in group if slot.index not in row]
            others = [slot for slot in (*running, *self._free) if slot.index in row and slot not in group]
            for slot, other in zip(misplaced, others, strict=False):
                slot.swap(other)

    def _admit(self) -> list[Tagged]:
        if self._spoilt and not self._running:
            self.lora_runtime.wipe()
            self._free, self._spoilt = self._empty_slots(), []
        events = []
        while self._waiting and self._free:
            number = next(iter(self._waiting))
            if self._is_being_read(self._waiting[number], self._adapters[number].lora):
                break
            task = self._waiting.pop(number)
            events += self._begin(number, task, self._slot_for(task, self._adapters[number].lora))
        return events

    def _begin(self, number: int, task: Task, slot: Slot) -> list[Tagged]:
        self._free.remove(slot)
        self._running[number] = task
        return self._sent(number, task.begin(slot))

    def _is_being_read(self, task: Task, lora: object) -> bool:
        """Say whether another exam is about to have read the start of this one's prompt, which can then be copied."""
        if not (isinstance(task, Examination) and hasattr(self.runtime, "copy_slot")):
            return False
        exams = [
            one for one in self._running.values() if isinstance(one, Examination) and one.slot.lora is lora
        ]
        slots = [slot for slot in (*self._free, *(one.slot for one in exams)) if slot.lora is lora]
        read = max((shared_length(slot.ids, task.ids) for slot in slots), default=0)
        unread = (one for one in exams if one.is_reading_prompt)
        return any(shared_length(one.ids, task.ids) >= read + WORTH_COPYING for one in unread)

    def _slot_for(self, task: Task, lora: object) -> Slot:
        """Choose a free slot: the one that holds a chat's earlier turns, or else where the least is overwritten."""

        is_exam = isinstance(task, Examination)
        for free in self._free:
            free.block = 1 if is_exam else BLOCK

        def preference(free: Slot) -> tuple[int, bool, int, int]:
            # llama.cpp batches only slots that are neighbours.
            near = (other.slot for other in self._running.values() if abs(other.slot.index - free.index) == 1)
            reusable = free.reusable(task.ids) if free.lora is lora and not is_exam else 0
            return reusable, any(slot.lora is lora for slot in near), -len(free.ids), -free.index

        slot = max(self._free, key=preference)
        if slot.lora is not lora:
            slot.open((), 0)
            slot.lora = lora
        if is_exam:
            others = (
                one for one in (*self._free, *(t.slot for t in self._running.values())) if one.lora is lora
            )
            best = max(others, key=lambda one: shared_length(one.ids, task.ids))
            if shared_length(best.ids, task.ids) >= shared_length(slot.ids, task.ids) + WORTH_COPYING:
                slot.copy(best)
        return slot

    def _release(self, number: int) -> Task:
        task = self._running.pop(number)
        del self._adapters[number]
        self._followers.pop(number, None)
        if task.slot not in self._spoilt:
            self._free.append(task.slot)
        return task


def _take(task: Task, pick: Pick | None) -> list[Event]:
    assert isinstance(task, Decoding | Examination)
    if pick is None:
        raise Overflow(NOT_FINITE)
    return task.take(pick)
