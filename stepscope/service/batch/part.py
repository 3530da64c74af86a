"""One checkpoint's part of a batch: identify it, reuse what is stored, run the rest, and store that.

An answer counts only if the files were the same from first to last, and the model has not failed its check.
"""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from engines.errors import Busy, ModelError, UserError
from engines.events import Done, Event, Failed, Progress, Ready, Request, Token
from stepscope.catalog import Cancelled, UnknownModel
from stepscope.catalog.errors import Missing
from stepscope.catalog.local_files import checkpoint_path
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.sources import parse_source
from stepscope.pool.loading.fidelity_check import CHECKING
from stepscope.service.batch.backends import Backend, Session, WorkerLost
from stepscope.service.batch.keys import Keys
from stepscope.service.batch.outcome import Failure, Outcome
from stepscope.service.batch.requests import BatchRequest, Step, Steps, Target, Value
from stepscope.service.batch.store import AnswerStore, Record, Store
from stepscope.service.database import StorageError
from stepscope.service.idle_loop import has_room
from stepscope.service.privacy import for_visitor, without_paths
from stepscope.service.results import Answer
from stepscope.service.service import Service

log = logging.getLogger(__name__)

PRECISIONS = 3  # ways to run a model, each tried after the one before has failed its check
LOSSES = 3  # of a worker, in a row and without a new answer, after which a checkpoint fails
BUSY_SECONDS = 0.5  # between two tries, while a visitor may have no more requests in progress
CHANGED = "Its files changed while it was being measured. Run again once they are saved."


@dataclass(frozen=True)
class Options:
    service: Service
    store: Store = field(default_factory=AnswerStore)
    at_once: int = 12  # requests between two saves, and so the most that a stop can lose
    visitor: str = ""  # whom the work counts against, and who must see no path. The owner has no name.
    cancel: threading.Event = field(default_factory=threading.Event)
    gives_way: bool = False  # nobody waits for it, so it stops as soon as a visitor wants any model
    evicts: bool = True  # it may take the place of a model that a visitor has lately used
    fresh: bool = False  # it runs again what is already stored
    widens_context: bool = False  # it loads a model with the context that a request turns out to need
    waits_for_check: bool = True  # or else it answers first, and stores when the verdict comes
    needed_contexts: set[int] = field(
        default_factory=set
    )  # so far, so that the next checkpoint is loaded only once


def read_answers(
    store: Store,
    entry: Entry,
    key: str,
    requests: Sequence[BatchRequest[Value]],
    partner_keys: Mapping[str, str],
    *,
    with_cut: bool,
) -> dict[BatchRequest[Value], Value]:
    """Read those of these requests' answers that are stored under exactly this key, and that they accept."""
    names = {request: request.key(entry, partner_keys) for request in requests}
    records = store.read(key, [name for name in names.values() if name])
    answers = {}
    for request, name in names.items():
        record = records.get(name or "")
        if record and (with_cut or not record.is_cut):
            answer = request.load(record.answer, entry)
            if answer is not None:
                answers[request] = answer
    return answers


def is_deleted(entry: Entry) -> bool:
    """Say whether a checkpoint that was on this disk is gone, or is no more than an emptied folder."""
    source = parse_source(entry.source)
    if not isinstance(source, Path):
        return False
    try:
        checkpoint_path(source, dict(entry))
    except UserError as error:
        return isinstance(error, Missing)
    return False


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


class Part:
    _session: Session

    def __init__(
        self,
        options: Options,
        backend: Backend,
        outcome: Outcome,
        stop: threading.Event,
        on_change: Callable[[Outcome], None],
        on_progress: Callable[[Outcome], None],
    ) -> None:
        self._options = options
        self._service = options.service
        self._backend = backend
        self._outcome = outcome
        self._stop = stop
        self._on_change = on_change
        self._on_progress = on_progress
        self._entry = outcome.entry
        self._partners = list(
            {one.partner.id: one.partner for one in outcome.requests if one.partner}.values()
        )
        self._keys: Keys | None = None
        self._partner_keys: dict[str, str] = {}
        self._cut: set[BatchRequest[Any]] = set()  # where a wider context might give another answer
        self._heard: list[Answer] = []  # to the steps of the present group of requests

    def run(self) -> None:
        if self._options.cancel.is_set():
            raise Cancelled
        self._on_change(self._outcome)
        try:
            self._answer_despite_losses()
        except StorageError:
            raise
        except UserError as error:
            if self._service.closed.is_set():
                raise Cancelled from None
            self._outcome.failure = self._failure(error)
        self._outcome.finished, self._outcome.progress = True, None
        self._on_change(self._outcome)

    def _failure(self, error: UserError) -> Failure:
        if self._entry.format:  # its files were once here. Any other may be a mistake, or on a cluster alone.
            if is_deleted(self._entry):
                return Failure("It was deleted, and is no longer on disk.", is_deleted=True)
            for partner in self._partners:
                if is_deleted(partner):
                    return Failure(f"{partner.label}, which it is compared with, was deleted.")
        return Failure(without_paths(str(error), self._entry) if self._options.visitor else str(error))

    def _answer_despite_losses(self) -> None:
        losses = 0
        while True:
            answered = len(self._outcome.answers)
            try:
                with closing(self._backend.open(self._entry, self._partners, self._stop)) as self._session:
                    self._answer_all()
                return
            except WorkerLost as lost:
                losses = 1 if len(self._outcome.answers) > answered else losses + 1
                if losses == LOSSES:
                    raise ModelError(
                        f"{LOSSES} Ray workers were lost in a row ({lost}). Run again."
                    ) from None
                log.warning("%s: its Ray worker was lost, so another carries on.", self._entry.id)

    def _answer_all(self) -> None:
        if self._backend.identifies:
            self._identify()
            if self._options.needed_contexts:
                self._session.widen_context(max(self._options.needed_contexts))
            self._reuse()
        unanswered, at_once = self._outcome.unanswered, self._options.at_once
        for start in range(0, len(unanswered), at_once):
            self._heard = []
            try:
                answers = self._answer(unanswered[start : start + at_once])
            except UserError:
                self._refuse_changed_files()
                raise
            self._refuse_changed_files()
            self._store(answers)
            self._add(answers)

    def _identify(self) -> None:
        keyed_by = self._options.store.keyed_by
        keys = self._session.keys(self._entry, keyed_by)
        if keys is None:
            self._load()  # this downloads it, or says what is wrong in words that are fit for whoever asked
            with suppress(UnknownModel):
                self._entry = self._service.entry(self._entry.id)  # its headers have now been read
            keys = self._session.keys(self._entry, keyed_by)
        if keys is None:
            raise ModelError("Its files could not be read just now. Run again once they are saved.")
        if self._keys and self._keys.checked != keys.checked:  # as a second worker may find
            raise ModelError(CHANGED)
        self._keys = keys
        self._outcome.key = self._outcome.key or keys.checked
        for partner in self._partners:
            partner_keys = self._session.keys(partner, keyed_by)
            if partner_keys:
                self._partner_keys[partner.id] = partner_keys.checked

    def _reuse(self) -> None:
        """Take what is stored. What an unchecked rounding said counts only where there will be no check now."""
        assert self._keys is not None
        if self._options.fresh:
            return
        self._take_stored(self._keys.checked)
        if not self._outcome.unanswered:
            return
        if self._service.checks.enabled and self._options.waits_for_check:
            key = self._keys.as_run(self._load())  # only a load tells whether there is room for the check
        else:
            key = self._keys.unchecked
        if key != self._keys.checked:
            self._take_stored(key)

    def _take_stored(self, key: str) -> None:
        options, outcome = self._options, self._outcome
        with_cut = not options.widens_context
        answers = read_answers(
            options.store, self._entry, key, outcome.unanswered, self._partner_keys, with_cut=with_cut
        )
        if answers:
            outcome.key = key
            outcome.reused += len(answers)
            self._add(answers)

    def _add(self, answers: Mapping[BatchRequest[Any], Any]) -> None:
        self._outcome.answers.update(answers)
        self._outcome.progress = None
        self._on_change(self._outcome)

    def _refuse_changed_files(self) -> None:
        if self._keys:
            is_same = all(ready.stamp == self._keys.stamp for ready in _readies(self._heard))
            if not (is_same and self._session.is_current()):
                raise ModelError(CHANGED)

    def _store(self, answers: Mapping[BatchRequest[Any], Any]) -> None:
        readies = _readies(self._heard)
        if not (self._keys and readies):
            return
        if self._options.waits_for_check:
            if len({self._keys.as_run(ready) for ready in readies}) > 1:
                raise ModelError("It had to be loaded in another way while it was being measured. Run again.")
            self._write(answers, readies.pop())
        elif (
            len(readies) == 1
        ):  # or the model was loaded again in between, and one verdict does not cover all
            verdict = self._service.checks.final_ready(readies.pop())
            verdict.add_done_callback(partial(self._write_if_passed, answers, self._heard))

    def _write_if_passed(
        self, answers: Mapping[BatchRequest[Any], Any], heard: Sequence[Answer], verdict: Future[Ready | None]
    ) -> None:
        ready = verdict.result()
        if ready:
            for answer in heard:
                answer.ready = ready
            self._write(answers, ready)

    def _write(self, answers: Mapping[BatchRequest[Any], Any], ready: Ready) -> None:
        assert self._keys is not None
        records = {}
        for request, answer in answers.items():
            name = request.key(self._entry, self._partner_keys)
            text = request.dump(answer) if name else None
            if name and text:
                records[name] = Record(text, is_cut=request in self._cut)
        if not records:
            return
        key = self._keys.as_run(ready)
        self._options.store.write(key, records)
        if key != self._keys.checked:
            self._outcome.key = key

    def _answer(self, requests: Sequence[BatchRequest[Any]]) -> dict[BatchRequest[Any], Any]:
        """Take all these requests through their first step together, then their second, and so on."""
        abilities = self._backend.abilities(self._entry)
        assert abilities is not None
        target = Target(self._entry, abilities)
        unfinished: dict[BatchRequest[Any], Steps[Any]] = {one: one.steps(target) for one in requests}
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
                self._cut |= {request for request in steps if heard[request].needed_context}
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

    def _load(self) -> Ready:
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
                self._heard += answers
                return answers
        raise ModelError("Its check against float32 did not end. Try again.")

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
            if step and step.on_event:
                step.on_event(event)

        first, together = 0, len(steps)
        while first < len(steps):
            if self._run_within_quota(requests[first : first + together], partial(hear, first)):
                first += together
            elif together > 1:
                together = 1
            else:
                self._show(Progress("waiting"))
                time.sleep(BUSY_SECONDS)
        return [one.answer for one in heard]

    def _run_within_quota(
        self, requests: Sequence[Request | None], hear: Callable[[int, Event], None]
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
            self._session.run(requests, hear)
        finally:
            for _ in range(count):
                quota.give_back(visitor)
        return True

    def _show(self, progress: Progress | None) -> None:
        if progress != self._outcome.progress:
            self._outcome.progress = progress
            self._on_progress(self._outcome)


def _readies(answers: Sequence[Answer]) -> set[Ready]:
    """Give each copy of the model that had a part in these answers."""
    return {answer.ready for answer in answers if answer.ready}


def _resume(generator: Steps[Any], answer: Answer | None) -> Step:
    if answer is None:
        return next(generator)
    if answer.error:
        return generator.throw(ModelError(answer.error))
    return generator.send(answer)


def wait_for_checks(
    service: Service,
    answers: Sequence[Answer],
    cancel: threading.Event,
    on_progress: Callable[[Progress], None] = lambda _: None,
) -> bool:
    """Put the check's verdict into each answer. Give False if one failed, and must be asked for again."""
    for answer in answers:
        if answer.ready:
            verdict = service.checks.final_ready(answer.ready)
            while not wait([verdict], timeout=0.1).done:
                on_progress(CHECKING)
                if cancel.is_set():
                    raise Cancelled
            answer.ready = verdict.result()
            if answer.ready is None:
                return False
    return True
