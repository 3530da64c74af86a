"""Run many requests on one runtime. They share each forward pass, and join and leave between steps."""

from collections.abc import Iterator

from engines.errors import UserError
from engines.events import FINAL, Done, Event, Failed, Generate, Request
from engines.generation.reply import Reply
from engines.generation.scoring import Scoring
from engines.generation.slot import Slot
from engines.runtimes.base import Runtime
from engines.tokenizers.base import Tokenizer

Task = Reply | Scoring
Tagged = tuple[int, Event]  # an event, after its request's number


class Batcher:
    def __init__(self, runtime: Runtime, tokenizer: Tokenizer) -> None:
        self.runtime = runtime
        self.tokenizer = tokenizer
        self._free = [Slot(runtime, index) for index in range(runtime.slots)]
        self._waiting: dict[int, Task] = {}
        self._running: dict[int, Task] = {}
        self._passing: list[int] = []

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    @property
    def numbers(self) -> set[int]:
        return {*self._waiting, *self._running}

    @property
    def pass_wanted(self) -> bool:
        """Whether any request of the forward pass in progress is still there."""
        return any(number in self._running for number in self._passing)

    def add(self, number: int, request: Request) -> list[Tagged]:
        try:
            if isinstance(request, Generate):
                self._waiting[number] = Reply(request, self.tokenizer, self.runtime.context)
            else:
                self._waiting[number] = Scoring(request, self.tokenizer, self.runtime.context)
        except UserError as error:
            return [(number, Failed.of(error))]
        return []

    def cancel(self, number: int) -> list[Tagged]:
        task = self._release(number) if number in self._running else self._waiting.pop(number, None)
        if task is None:  # it had just finished
            return []
        return [(number, task.finish("cancelled") if isinstance(task, Reply) else Done("cancelled"))]

    def step(self) -> list[Tagged]:
        """Admit the waiting requests, or else make one forward pass for every running one."""
        events = self._admit()
        if events or not self._running:
            return events
        # Scoring wants many rows of logits, so only one text is scored in a step.
        scoring = [number for number, task in self._running.items() if isinstance(task, Scoring)]
        batch = {number: task for number, task in self._running.items() if number not in scoring[1:]}
        self.runtime.instruments.watch_routes(any(task.request.routes for task in batch.values()))
        self._passing = list(batch)
        results = self.runtime.forward([task.next_chunk() for task in batch.values()])
        for (number, task), logits in zip(batch.items(), results, strict=True):
            if number not in self._running:  # cancelled during the pass
                continue
            try:
                new = task.absorb(logits)
            except UserError as error:
                new = [Failed.of(error)]
            events += [(number, event) for event in new]
            if new and isinstance(new[-1], FINAL):
                self._release(number)
        return events

    def run(self, request: Request) -> Iterator[Event]:
        """One request alone, from start to end."""
        yield from (event for _, event in self.add(0, request))
        while self.busy:
            yield from (event for _, event in self.step())

    def _admit(self) -> list[Tagged]:
        events = []
        while self._waiting and self._free:
            number = next(iter(self._waiting))
            task = self._waiting.pop(number)
            # A chat's next turn goes back to the slot that holds it; otherwise the least is overwritten.
            slot = max(self._free, key=lambda free: (free.reusable(task.ids), *self._preference(free)))
            self._free.remove(slot)
            self._running[number] = task
            events += [(number, event) for event in task.begin(slot)]
        return events

    def _preference(self, free: Slot) -> tuple[bool, int, int]:
        """llama.cpp batches only slots that are neighbours."""
        beside = any(abs(task.slot.index - free.index) == 1 for task in self._running.values())
        return beside, -len(free.ids), -free.index

    def _release(self, number: int) -> Task:
        task = self._running.pop(number)
        self._free.append(task.slot)
        return task
