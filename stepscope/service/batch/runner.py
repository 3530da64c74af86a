"""Take a group of requests through their steps on one session, with the retries that a step may need.

Nothing here knows of stores or keys.
"""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from engines.errors import Busy, ModelError
from engines.events import Done, Event, Failed, Progress, Ready, Request, Token
from stepscope.catalog import Cancelled
from stepscope.service.batch.backends import Session
from stepscope.service.batch.checking import PRECISIONS, wait_for_checks
from stepscope.service.batch.options import Options
from stepscope.service.batch.requests import BatchRequest, Step, Steps, Target
from stepscope.service.batch.turns import Turns
from stepscope.service.idle_loop import has_room
from stepscope.service.privacy import for_visitor
from stepscope.service.results import Answer

BUSY_SECONDS = 0.5  # between two tries, while a visitor may have no more requests in progress


class _Heard:
    """One engine request's events, added up."""

    def __init__(self, model: str) -> None:
        self.answer = Answer(model)
        self._is_over = False

    def absorb(self, event: Event) -> None:
        # A completer's reply ends with its document, since what follows is another one.
        if not self._is_over:
            self.answer.absorb(event)
        elif isinstance(event, Done):
            self.answer.done = replace(event, finish_reason="stop", text="")
        elif isinstance(event, Failed):
            self.answer.absorb(event)
        if isinstance(event, Token) and event.end_of_text:
            self._is_over = True


class Runner:
    def __init__(
        self,
        options: Options,
        session: Session,
        turns: Turns,
        target: Target,
        stop: threading.Event,
        show: Callable[[Progress | None], None],
    ) -> None:
        self._options = options
        self._service = options.service
        self._session = session
        self._target = target
        self._entry = target.entry
        self._turns = turns
        self._stop = stop
        self._show = show
        self.heard: list[Answer] = []  # to every step
        self.cut: set[BatchRequest[Any]] = set()  # those to which a wider context might give another answer

    @property
    def readies(self) -> set[Ready]:
        """Each copy of the model that had a part in the answers."""
        return {answer.ready for answer in self.heard if answer.ready}

    def answer(self, requests: Sequence[BatchRequest[Any]]) -> dict[BatchRequest[Any], Any]:
        """Take all these requests through their first step together, then their second, and so on."""
        unfinished: dict[BatchRequest[Any], Steps[Any]] = {one: one.steps(self._target) for one in requests}
        heard: dict[BatchRequest[Any], Answer] = {}
        answers = {}
        while unfinished:
            steps = {}
            for request, generator in list(unfinished.items()):
                try:
                    steps[request] = _resume(generator, heard.get(request))
                except StopIteration as end:
                    answers[request] = end.value
                    del unfinished[request]
            together = [request for request, step in steps.items() if not step.alone]
            alone = [[request] for request, step in steps.items() if step.alone]
            for group in filter(None, [together, *alone]):
                heard |= zip(group, self._run_uncut([steps[request] for request in group]), strict=True)
            if not self._options.widens_context:
                self.cut |= {request for request in steps if heard[request].needed_context}
        return {request: answers[request] for request in requests}

    def _run_uncut(self, steps: Sequence[Step]) -> list[Answer]:
        """Run steps. Those that did not fit the context run again in a wider one, where that is allowed."""
        answers = self._run_checked(steps)
        while self._options.widens_context:
            cut = [index for index, answer in enumerate(answers) if answer.needed_context]
            needed = max((answers[index].needed_context for index in cut), default=0)
            if not (cut and self._session.widen_context(needed)):
                break
            self._options.needed_contexts.add(needed)
            for index, answer in zip(cut, self._run_checked([steps[index] for index in cut]), strict=True):
                answers[index] = answer
        return answers

    def load(self) -> Ready:
        (answer,) = self._run_checked([None])
        assert answer.ready is not None
        return answer.ready

    def _run_checked(self, steps: Sequence[Step | None]) -> list[Answer]:
        """Run steps until the model that answered has not failed its check. After a failure it runs in a truer way."""
        for _ in range(PRECISIONS):
            answers = self._run(steps)
            if not self._options.waits_for_check or wait_for_checks(
                self._service, answers, self._stop, self._show
            ):
                self.heard += answers
                return answers
        raise ModelError(
            "Its check against float32 did not end. Try again, or use `--precision float32`, which needs none."
        )

    def _run(self, steps: Sequence[Step | None]) -> list[Answer]:
        heard = [_Heard(self._entry.id) for _ in steps]
        requests = [step.request if step else None for step in steps]

        def hear(first: int, index: int, event: Event) -> None:
            if self._options.visitor:
                event = for_visitor(event, self._entry)
            if isinstance(event, Progress | Ready):
                self._show(event if isinstance(event, Progress) else None)
            heard[first + index].absorb(event)
            step = steps[first + index]
            if step and step.on_event and not isinstance(event, Progress):
                step.on_event(event)

        first, together = 0, len(steps)
        alone = any(step and step.alone for step in steps)
        while first < len(steps):
            if self._run_within_quota(requests[first : first + together], partial(hear, first), alone):
                first += together
            elif together > 1:
                together = 1
            else:
                self._show(Progress("waiting"))
                time.sleep(BUSY_SECONDS)
        return [one.answer for one in heard]

    def _run_within_quota(
        self, requests: Sequence[Request | None], hear: Callable[[int, Event], None], alone: bool
    ) -> bool:
        """Run these, or give False if the visitor may not have so many in progress just now."""
        if self._stop.is_set() or not (self._options.evicts or has_room(self._service.pool, self._entry)):
            raise Cancelled
        visitor, quota = self._options.visitor, self._service.in_progress
        count = len(requests) if visitor else 0
        try:
            if count:
                quota.take(visitor, count)
        except Busy:
            return False
        try:
            with self._turns.alone() if alone else self._turns.together():
                self._session.run(requests, hear)
        finally:
            for _ in range(count):
                quota.give_back(visitor)
        return True


def _resume(generator: Steps[Any], answer: Answer | None) -> Step:
    if answer is None:
        return next(generator)
    if answer.error:
        return generator.throw(ModelError(answer.error))
    return generator.send(answer)
