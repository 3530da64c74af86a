"""Take a suite through checkpoints, and keep each result under what was measured. Names play no part in that."""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from engines.errors import ModelError, UserError
from engines.events import Progress
from engines.identity import Identity
from stepscope.catalog.errors import quoted
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate.measuring import Prompter, Result, measure
from stepscope.features.evaluate.suites import Item, Suite
from stepscope.service.database import Database, StorageError
from stepscope.service.service import Service
from stepscope.service.settings import home
from stepscope.service.storing import identify, key_as_run, key_if_unchecked, results_key

FILE = "evaluations.sqlite"
METHOD = 2  # raise it when a measure changes its meaning, and older results are measured again

_TABLES = (
    "CREATE TABLE results (identity TEXT, item TEXT, result TEXT NOT NULL, PRIMARY KEY (identity, item))",
    # For reports: the owner's latest suite of each name. For Ray: what a source held when last seen.
    "CREATE TABLE suites (name TEXT PRIMARY KEY, items TEXT NOT NULL, max_tokens INTEGER NOT NULL, at REAL NOT NULL)",
    "CREATE TABLE checkpoints (files TEXT PRIMARY KEY, identity TEXT NOT NULL)",
)
REPLY_TOKENS = 32

Step = str | None | dict[str, Result]  # the key that what follows is stored under, or results by item key


def item_key(item: Item, max_tokens: int) -> str:
    asked = [METHOD, item.prompt, item.expected, item.choices, None if item.choices else max_tokens]
    return hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:32]


class InMemory:
    """For a visitor's own suite, of which nothing is written to disk."""

    def __init__(self) -> None:
        self._results: dict[str, dict[str, Result]] = {}

    def results(self, identity: str) -> dict[str, Result]:
        return dict(self._results.get(identity, {}))

    def save(self, identity: str, results: Mapping[str, Result]) -> None:
        self._results.setdefault(identity, {}).update(results)


class Store:
    def __init__(self) -> None:
        self._database = Database(home() / FILE, _TABLES)

    def results(self, identity: str) -> dict[str, Result]:
        with self._database.reading() as connection:
            rows = connection.execute("SELECT item, result FROM results WHERE identity = ?", (identity,))
            return {item: Result(**json.loads(result)) for item, result in rows}

    def save(self, identity: str, results: Mapping[str, Result]) -> None:
        rows = [(identity, item, json.dumps(asdict(result))) for item, result in results.items()]
        with self._database.writing() as connection:
            connection.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)

    def note_suite(self, suite: Suite, max_tokens: int) -> None:
        items = json.dumps([[i.prompt, i.expected, i.choices, i.category] for i in suite.items])
        name = suite.name.encode(errors="replace").decode()  # a file's name need not be text
        with self._database.writing() as connection:
            row = (name, items, max_tokens, time.time())
            connection.execute("INSERT OR REPLACE INTO suites VALUES (?, ?, ?, ?)", row)

    def suites(self) -> list[tuple[Suite, int]]:
        """Newest first, each with its length of reply."""
        with self._database.reading() as connection:
            rows = connection.execute("SELECT name, items, max_tokens FROM suites ORDER BY at DESC")
            return [(Suite(name, _items(json.loads(items))), max_tokens) for name, items, max_tokens in rows]

    def note_checkpoint(self, files: str, identity: str) -> None:
        if self.identity(files) != identity:
            with self._database.writing() as connection:
                connection.execute("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)", (files, identity))

    def identity(self, files: str) -> str | None:
        """A guess, for a source that only a Ray worker can read: what it held when it was last measured."""
        with self._database.reading() as connection:
            row = connection.execute("SELECT identity FROM checkpoints WHERE files = ?", (files,)).fetchone()
        return row and str(row[0])


def _items(rows: Sequence[list]) -> tuple[Item, ...]:
    return tuple(
        Item(prompt, tuple(right), tuple(choices), category) for prompt, right, choices, category in rows
    )


@dataclass(eq=False)
class Checkpoint:
    entry: Entry
    identity: str | None = None
    results: dict[str, Result] = field(default_factory=dict)  # by item key
    reused: int = 0  # results that an earlier run left
    progress: Progress | None = None  # while the model is on its way
    finished: bool = False
    error: str | None = None


def _identified(prompter: Prompter) -> tuple[Identity, str]:
    """With the key of its results."""
    for _ in range(2):
        with suppress(UserError):
            if identity := identify(prompter.service, prompter.entry):
                return identity, results_key(identity, prompter.entry)
        # This downloads it, or says what is wrong in words that are fit for whoever asked.
        prompter.run([None])
    raise ModelError("Its files could not be read just now. Run again once they are saved.")


def steps(
    prompter: Prompter,
    items: Mapping[str, Item],
    max_tokens: int,
    batch: int,
    done: Callable[[str], Collection[str]],
) -> Iterator[Step]:
    """One checkpoint's whole part, here or on a Ray worker. `done` names what is stored for an identity."""
    service, entry = prompter.service, prompter.entry
    identity, name = (None, None) if entry.remote else _identified(prompter)
    plain = name
    if identity and name and not items.keys() <= set(done(name)):
        if service.checks.enabled:
            (loaded,) = prompter.run([None])
            name = key_as_run(name, loaded.ready) if loaded.ready else name
        else:
            name = key_if_unchecked(name, service, identity)

    def unchanged() -> None:
        if identity and not (
            identity.is_current() and all(r.stamp == identity.stamp for r in prompter.heard)
        ):
            raise ModelError("Its files changed while it was being measured. Run again once they are saved.")

    unchanged()
    yield name
    stored = done(name) if name else ()
    prompter.heard.clear()
    keys = [key for key in items if key not in stored]
    for start in range(0, len(keys), batch):
        group = keys[start : start + batch]
        try:
            results = measure(prompter, [items[key] for key in group], max_tokens)
        except ModelError as error:
            unchanged()
            at = f" (It had reached {quoted(items[group[0]].prompt)}.)" if start else ""
            raise ModelError(f"{error}{at}") from None
        unchanged()
        if plain and any(key_as_run(plain, ready) not in (plain, name) for ready in prompter.heard):
            raise ModelError("It had to be loaded in another way while it was being measured. Run again.")
        yield dict(zip(group, results, strict=True))


class Evaluation:
    def __init__(
        self,
        service: Service,
        suite: Suite,
        entries: Sequence[Entry],
        store: Store | InMemory,
        *,
        max_tokens: int = REPLY_TOKENS,
        fresh: bool = False,
    ) -> None:
        self.service = service
        self.suite = suite
        self.max_tokens = max_tokens
        self.keys = [item_key(item, max_tokens) for item in suite.items]
        self.items = dict(zip(self.keys, suite.items, strict=True))  # an item given twice is measured once
        self.checkpoints = [Checkpoint(entry) for entry in entries]
        self._store = store
        self._fresh = fresh

    @property
    def complete(self) -> list[Checkpoint]:
        return [one for one in self.checkpoints if not one.error and len(one.results) == len(self.items)]

    def stored(self, identity: str | None) -> dict[str, Result]:
        found = self._store.results(identity) if identity and not self._fresh else {}
        return {key: result for key, result in found.items() if key in self.items}

    def address(self, entry: Entry) -> str:
        return f"{self.service.catalog.key(entry)} {entry.kind} {entry.template}"

    def absorb(self, checkpoint: Checkpoint, step: Step) -> None:
        checkpoint.progress = None
        if isinstance(step, dict):
            if checkpoint.identity:
                self._store.save(checkpoint.identity, step)
            checkpoint.results.update(step)
        elif step is None or step != checkpoint.identity:  # a second attempt may find the same checkpoint
            checkpoint.identity, checkpoint.results = step, self.stored(step)
            checkpoint.reused = len(checkpoint.results)
            if step and isinstance(self._store, Store):
                self._store.note_checkpoint(self.address(checkpoint.entry), step)

    def run(
        self,
        on_change: Callable[[Checkpoint], None],
        *,
        batch: int = 1,
        visitor: str = "",
        cancel: threading.Event | None = None,
    ) -> None:
        """A checkpoint that fails keeps its error, and the others go on."""
        for checkpoint in self.checkpoints:

            def on_progress(progress: Progress, checkpoint: Checkpoint = checkpoint) -> None:
                checkpoint.progress = progress
                on_change(checkpoint)

            stop, by_owner = cancel or threading.Event(), isinstance(self._store, Store)
            prompter = Prompter(self.service, checkpoint.entry, visitor, stop, on_progress, by_owner)
            on_change(checkpoint)
            try:
                for step in steps(prompter, self.items, self.max_tokens, batch, self.stored):
                    self.absorb(checkpoint, step)
                    on_change(checkpoint)
            except StorageError:
                raise
            except UserError as error:
                checkpoint.error = str(error)
            checkpoint.finished, checkpoint.progress = True, None
            on_change(checkpoint)


def chosen_by_owner(service: Service, models: list[str], baseline: str | None, gated: bool) -> list[Entry]:
    """A gate takes the order as given: it may be asked whether going back to an earlier one is safe."""
    entries = service.add(*models)
    entries = entries if gated else service.catalog.in_training_order(entries)
    if not baseline:
        return entries
    first = service.catalog.add(baseline)
    others = [
        entry
        for entry in entries
        if service.catalog.key(entry) != service.catalog.key(first) or entry.kind != first.kind
    ]
    # It may have its run's name there.
    same = next((entry for entry in entries if entry not in others), first)
    return [same, *(others or entries)]
