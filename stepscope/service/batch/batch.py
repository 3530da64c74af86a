"""The call itself: give each checkpoint to a back end that can answer its requests, and gather what comes of it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.service.batch.backends import Backend, on_ray
from stepscope.service.batch.backends.engine import BatchedEngine, stacked_base
from stepscope.service.batch.backends.local import LocalPool
from stepscope.service.batch.backends.servers import RemoteServers
from stepscope.service.batch.keys import checked_part, identify, keys_of
from stepscope.service.batch.options import Options
from stepscope.service.batch.outcome import Failure, Outcome
from stepscope.service.batch.part import Part
from stepscope.service.batch.requests import BatchRequest, Value
from stepscope.service.batch.store import StoredAnswer, read_answers
from stepscope.service.batch.turns import Turns
from stepscope.service.service import Service
from stepscope.service.signals import SetWhen

BATCH = 24  # requests that a command's model decodes at once
CANNOT = "It runs on another server, which sends only text, so that cannot be measured."

Work = Iterable[tuple[Entry, Iterable[BatchRequest[Any]]]]
Listener = Callable[[Outcome], None]


@dataclass(frozen=True)
class Batch(Options):
    """One caller's way of running requests. It may be used for any number of rounds."""

    cluster: Backend | None = None  # tried before this machine
    _keys: dict[str, str] = field(default_factory=dict, repr=False)  # those given out, by their checked part

    def run(
        self, work: Work, on_change: Listener = lambda _: None, on_progress: Listener = lambda _: None
    ) -> list[Outcome]:
        """Answer each checkpoint's requests, and give an outcome for each, in the order of `work`.

        A checkpoint that fails has its `failure`, and the others go on. It raises `Cancelled` if it is stopped or
        gives way, and `StorageError` if answers cannot be kept. What was answered by then is stored.

        `on_change` is called when a checkpoint's turn comes, has new answers, and is over, and never twice at once.
        `on_progress` is called when its `progress` changes, in any thread, so it must not wait for anything.
        """
        outcomes = [
            Outcome(index, entry, list(dict.fromkeys(requests)))
            for index, (entry, requests) in enumerate(work)
        ]
        stop = SetWhen(self._must_stop)
        telling = threading.Lock()

        def tell(outcome: Outcome) -> None:
            with telling:
                self._keep_key_steady(outcome)
                on_change(outcome)

        backends = self._backends()
        engines: dict[Path, Backend] = defaultdict(lambda: BatchedEngine(self.service, self.visitor))
        shared_turns: dict[Path, Turns] = defaultdict(Turns)  # only one base's checkpoints share passes
        parts: dict[Backend, list[Part]] = defaultdict(list)
        for outcome in outcomes:
            backend = next((one for one in backends if _can_answer(one, outcome)), None)
            base = stacked_base(self.service, outcome.entry) if isinstance(backend, LocalPool) else None
            if base:
                backend = engines[base]
            if backend:
                turns = shared_turns[base] if base else Turns()
                parts[backend].append(Part(self, backend, turns, outcome, stop, tell, on_progress))
            else:
                outcome.failure, outcome.finished = Failure(CANNOT), True
                tell(outcome)
        for engine in engines.values():  # one after another, since each wants all of this machine
            _run_parts({engine: parts.pop(engine)}, stop)
        _run_parts(parts, stop)
        return outcomes

    def answer_ahead(
        self, entry: Entry, requests: Iterable[BatchRequest[Any]], on_progress: Listener
    ) -> None:
        """Answer these while a server checks the model, so that neither waits for the other.

        The answers only go to the store, and only once the check has passed. A `run` then finds them there.
        """
        checks = self.service.checks
        if checks.enabled and checks.in_background and not entry.remote:
            replace(self, waits_for_check=False).run([(entry, requests)], on_progress, on_progress)

    def stored(
        self,
        entry: Entry,
        key: str,
        requests: Iterable[BatchRequest[Value]],
        partner_keys: Mapping[str, str] | None = None,
    ) -> dict[BatchRequest[Value], Value]:
        """Read the answers that are stored under an outcome's key. No model runs, and no file of it is needed.

        `partner_keys` are, by id, the keys of the checkpoints that exaggerated replies count from.
        """
        partners = {model: checked_part(one) for model, one in (partner_keys or {}).items()}
        wanted = list(requests)
        answers: dict[BatchRequest[Value], Value] = {}
        for one in dict.fromkeys([key, checked_part(key)]):  # a checked answer replaces an unchecked one
            answers |= read_answers(self.store, entry, one, wanted, partners, with_cut=True)
        return answers

    def present_key(self, entry: Entry) -> str | None:
        """Give the key for `stored` of a checkpoint's files as they are now, if they are on this machine."""
        with suppress(UserError, OSError):
            identity = identify(self.service, entry)
            if identity:
                return keys_of(self.service, entry, identity, self.store.keyed_by).unchecked
        return None

    def amend(self, entry: Entry, key: str, answers: Mapping[BatchRequest[Value], Value]) -> None:
        """Replace stored answers with what a feature has added to them, such as grades. Nothing new is stored."""
        texts = {}
        for request, answer in answers.items():
            name, text = request.key(entry, {}), request.dump(answer)
            if name and text:
                texts[name] = text
        for one in dict.fromkeys([key, checked_part(key)]):
            records = self.store.read(one, texts)
            changed = {
                name: StoredAnswer(texts.pop(name), record.is_cut)
                for name, record in records.items()
                if record.answer != texts[name]
            }
            if changed:
                self.store.write(one, changed)

    def _must_stop(self) -> bool:
        return self.cancel.is_set() or (self.gives_way and self.service.idle.visitors.is_set())

    def _backends(self) -> list[Backend]:
        """List the back ends, the preferred one first."""
        here: list[Backend] = [LocalPool(self.service, self.visitor), RemoteServers()]
        return [self.cluster, *here] if self.cluster else here

    def _keep_key_steady(self, outcome: Outcome) -> None:
        """Give the same key in every round, once any round's answers were stored as unchecked."""
        if outcome.key:
            checked = checked_part(outcome.key)
            if outcome.key != checked:
                self._keys[checked] = outcome.key
            outcome.key = self._keys.get(checked, checked)


def _can_answer(backend: Backend, outcome: Outcome) -> bool:
    abilities = backend.abilities(outcome.entry)
    if abilities is None:
        return False
    partners = {request.partner.id: request.partner for request in outcome.requests if request.partner}
    has_partners = all(backend.abilities(partner) is not None for partner in partners.values())
    return has_partners and all(abilities.covers(needs) for needs in {one.needs for one in outcome.requests})


def _run_parts(parts: Mapping[Backend, Sequence[Part]], stop: threading.Event) -> None:
    """Run every back end's parts, in order, and as many at once as it takes. Each then has one thread."""
    if sum(min(backend.checkpoints_at_once, len(own)) for backend, own in parts.items()) == 1:
        (own,) = parts.values()
        for part in own:
            part.run()
        return
    with ExitStack() as stack:
        futures: list[Future[None]] = []
        for backend, own in parts.items():
            executor = stack.enter_context(ThreadPoolExecutor(backend.checkpoints_at_once, "batch"))
            futures += [executor.submit(part.run) for part in own]
        try:
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        except BaseException:  # after an error or Ctrl-C, the others end before they are waited for
            stop.set()
            raise


@contextmanager
def command_batch(service: Service, ray: str | None = None, **options: Any) -> Iterator[Batch]:
    """Make the batch of an owner who waits for it: on the Ray cluster of `ray` or of the settings, if there is one."""
    address = ray or service.settings.ray
    options = {"at_once": 2 * BATCH, "widens_context": True} | options
    with ExitStack() as stack:
        cluster = stack.enter_context(on_ray.joined(address, service.settings)) if address else None
        yield Batch(service, cluster=cluster, **options)
