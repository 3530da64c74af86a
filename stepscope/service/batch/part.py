"""One checkpoint's part of a batch: identify it, reuse what is stored, run the rest, and store that.

An answer counts only if the files were the same from first to last, and the model has not failed its check.
"""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from engines.errors import ModelError, UserError
from engines.events import Progress, Ready
from stepscope.catalog import Cancelled, UnknownModel
from stepscope.catalog.errors import Missing
from stepscope.catalog.local_files import checkpoint_path
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.sources import parse_source
from stepscope.service.batch.backends import Backend, Session, WorkerLost
from stepscope.service.batch.keys import Keys
from stepscope.service.batch.options import Options
from stepscope.service.batch.outcome import Failure, Outcome
from stepscope.service.batch.requests import BatchRequest, Target
from stepscope.service.batch.runner import Runner
from stepscope.service.batch.store import StoredAnswer, read_answers
from stepscope.service.batch.turns import Turns
from stepscope.service.database import StorageError
from stepscope.service.privacy import without_paths

log = logging.getLogger(__name__)

Answers = Mapping[BatchRequest[Any], Any]

LOSSES = 3  # of a worker, in a row and without a new answer, after which a checkpoint fails
CHANGED = "Its files changed while it was being measured. Run again once they are saved."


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


class Part:
    _session: Session

    def __init__(
        self,
        options: Options,
        backend: Backend,
        turns: Turns,
        outcome: Outcome,
        stop: threading.Event,
        on_change: Callable[[Outcome], None],
        on_progress: Callable[[Outcome], None],
    ) -> None:
        self._options = options
        self._service = options.service
        self._backend = backend
        self._turns = turns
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
                        f"{LOSSES} Ray workers were lost in a row ({lost}). Check the nodes' memory with "
                        "`ray status`, or leave out --ray to run it here."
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
            runner = self._runner()
            try:
                answers = runner.answer(unanswered[start : start + at_once])
            except UserError:
                self._refuse_changed_files(runner)
                raise
            self._refuse_changed_files(runner)
            self._store(answers, runner)
            self._add(answers)

    def _runner(self) -> Runner:
        abilities = self._backend.abilities(self._entry)
        assert abilities is not None
        target = Target(self._entry, abilities)
        return Runner(self._options, self._session, self._turns, target, self._stop, self._show)

    def _show(self, progress: Progress | None) -> None:
        if progress != self._outcome.progress:
            self._outcome.progress = progress
            self._on_progress(self._outcome)

    def _identify(self) -> None:
        keyed_by = self._options.store.keyed_by
        keys = self._session.keys(self._entry, keyed_by)
        if keys is None:
            self._runner().load()  # this downloads it, or says what is wrong in words fit for whoever asked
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
            # Only a load tells whether there is room for the check.
            key = self._keys.as_run(self._runner().load())
        else:
            key = self._keys.unchecked
        # Even if that is the checked key, since some may have been stored as the check ended.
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

    def _add(self, answers: Answers) -> None:
        self._outcome.answers.update(answers)
        self._outcome.progress = None
        self._on_change(self._outcome)

    def _refuse_changed_files(self, runner: Runner) -> None:
        if self._keys:
            is_same = all(ready.stamp == self._keys.stamp for ready in runner.readies)
            if not (is_same and self._session.is_current()):
                raise ModelError(CHANGED)

    def _store(self, answers: Answers, runner: Runner) -> None:
        readies = runner.readies
        if not (self._keys and readies):
            return
        if self._options.waits_for_check:
            if len({self._keys.as_run(ready) for ready in readies}) > 1:
                raise ModelError(
                    "It had to be loaded in another way while it was being measured. Run again, and if this "
                    "recurs, use `--precision float32`."
                )
            self._write(answers, runner, readies.pop())
        else:
            verdicts = [self._service.checks.final_ready(ready) for ready in readies]
            pending = next((verdict for verdict in verdicts if not verdict.done()), verdicts[0])
            pending.add_done_callback(lambda _: self._write_if_passed(answers, runner, verdicts))

    def _write_if_passed(
        self, answers: Answers, runner: Runner, verdicts: Sequence[Future[Ready | None]]
    ) -> None:
        """Store answers that came before their check ended or as it did, unless they are of two loads."""
        finals = {verdict.result() if verdict.done() else None for verdict in verdicts}
        ready = finals.pop()
        if ready and not finals:
            for answer in runner.heard:
                answer.ready = ready
            self._write(answers, runner, ready)

    def _write(self, answers: Answers, runner: Runner, ready: Ready) -> None:
        assert self._keys is not None
        records = {}
        for request, answer in answers.items():
            name = request.key(self._entry, self._partner_keys)
            text = request.dump(answer) if name else None
            if name and text:
                records[name] = StoredAnswer(text, is_cut=request in runner.cut)
        if not records:
            return
        key = self._keys.as_run(ready)
        self._options.store.write(key, records)
        if key != self._keys.checked:
            self._outcome.key = key
