"""Take a suite through checkpoints, and keep each result under what was measured. Names play no part in that."""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field

from engines.errors import ModelError, UserError
from engines.events import Message, Progress
from engines.identity import Identity
from stepscope.catalog.errors import quoted
from stepscope.catalog.registry.schema import Entry
from stepscope.features.evaluate.grades import BY_RULES, Grading
from stepscope.features.evaluate.measuring import Prompter, Result, measure
from stepscope.service.database import Database, StorageError
from stepscope.service.service import Service
from stepscope.service.settings import home
from stepscope.service.storing import identify, key_as_run, key_if_unchecked, results_key
from stepscope.suites.items import Item, Suite

FILE = "evaluations.sqlite"
METHOD = 3  # raise it when a measure changes its meaning, and older results are measured again

_TABLES = (
    "CREATE TABLE results (identity TEXT, item TEXT, result TEXT NOT NULL, PRIMARY KEY (identity, item))",
    # For reports: the owner's latest suite of each name. For Ray: what a source held when last seen.
    "CREATE TABLE suites (name TEXT PRIMARY KEY, items TEXT NOT NULL, max_tokens INTEGER NOT NULL, at REAL NOT NULL)",
    "CREATE TABLE checkpoints (files TEXT PRIMARY KEY, identity TEXT NOT NULL)",
)
_MIGRATIONS = ("ALTER TABLE suites ADD COLUMN graders TEXT NOT NULL DEFAULT '[]'",)
BATCH = 24  # items decoded at once by the command
ON_A_PAGE = 12  # items that a server is asked at once
ROUNDS = 4  # of a batch, between two saves: its slots are refilled as items end, and idle only at the last

Step = str | None | dict[str, Result]  # the key that what follows is stored under, or results by item key


@dataclass(frozen=True)
class Manner:
    """How a suite's items are put to a model."""

    max_tokens: int | None = None  # in a reply; None gives each the room that its answer needs
    at_once: int = ON_A_PAGE  # 1 measures each alone
    is_gated: bool = False  # an item that batching could have tipped is measured again alone

    def accepts(self, result: Result) -> bool:
        return not (result.is_close and (self.is_gated or self.at_once == 1))


def item_key(item: Item, max_tokens: int | None) -> str:
    turns = [astuple(turn) for turn in item.history]
    limit = max_tokens if item.is_written else None
    asked = [METHOD, item.prompt, item.expected, item.choices, limit, turns, item.rejected, item.grader]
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
        self._database = Database(home() / FILE, _TABLES, _MIGRATIONS)

    def results(self, identity: str) -> dict[str, Result]:
        with self._database.reading() as connection:
            rows = connection.execute("SELECT item, result FROM results WHERE identity = ?", (identity,))
            return {item: Result(**_measured(json.loads(result))) for item, result in rows}

    def save(self, identity: str, results: Mapping[str, Result]) -> None:
        rows = [(identity, item, json.dumps(_measured(asdict(result)))) for item, result in results.items()]
        with self._database.writing() as connection:
            connection.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)

    def note_suite(self, suite: Suite, max_tokens: int | None, metrics: Sequence[str] = ()) -> None:
        """`metrics` are the names of its graders'."""
        items = json.dumps([astuple(item) for item in suite.items])
        name = suite.name.encode(errors="replace").decode()  # a file's name need not be text
        with self._database.writing() as connection:
            row = (name, items, max_tokens or 0, time.time(), json.dumps(metrics))
            connection.execute("INSERT OR REPLACE INTO suites VALUES (?, ?, ?, ?, ?)", row)

    def suites(self) -> list[tuple[Suite, int | None, list[str]]]:
        """Newest first, each with its length of reply and its graders' names."""
        with self._database.reading() as connection:
            rows = connection.execute("SELECT name, items, max_tokens, graders FROM suites ORDER BY at DESC")
            return [
                (Suite(name, tuple(map(_item, json.loads(items)))), max_tokens or None, json.loads(metrics))
                for name, items, max_tokens, metrics in rows
            ]

    def note_checkpoint(self, files: str, identity: str) -> None:
        if self.identity(files) != identity:
            with self._database.writing() as connection:
                connection.execute("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)", (files, identity))

    def identity(self, files: str) -> str | None:
        """A guess, for a source that only a Ray worker can read: what it held when it was last measured."""
        with self._database.reading() as connection:
            row = connection.execute("SELECT identity FROM checkpoints WHERE files = ?", (files,)).fetchone()
        return row and str(row[0])


def _measured(fields: dict) -> dict:
    """Leave out what the rules made of a reply, since they may have changed by the time it is read."""
    return {name: value for name, value in fields.items() if name not in BY_RULES}


def _item(row: list) -> Item:
    """Format 1 has only the first four."""
    prompt, right, choices, category, *rest = row
    turns, *more = rest or [[]]
    return Item(
        prompt, tuple(right), tuple(choices), category, tuple(Message(*turn) for turn in turns), *more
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


def storage_key(prompter: Prompter, has_all: Callable[[str], bool]) -> tuple[Identity, str, str]:
    """With its identity, and the key of a checked model. It loads the model, unless that key `has_all`."""
    identity, plain = _identified(prompter)
    if has_all(plain):
        return identity, plain, plain
    if not prompter.service.checks.enabled:
        return identity, plain, key_if_unchecked(plain, prompter.service, identity)
    (loaded,) = prompter.run([None])
    return identity, plain, key_as_run(plain, loaded.ready) if loaded.ready else plain


def steps(
    prompter: Prompter,
    items: Mapping[str, Item],
    manner: Manner,
    done: Callable[[str], Collection[str]],
) -> Iterator[Step]:
    """One checkpoint's whole part, here or on a Ray worker. `done` names what is stored for an identity."""
    identity, plain, name = None, None, None
    if not prompter.entry.remote:
        identity, plain, name = storage_key(prompter, lambda key: items.keys() <= set(done(key)))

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
    for start in range(0, len(keys), manner.at_once):
        group = keys[start : start + manner.at_once]
        try:
            results = measure(
                prompter, [items[key] for key in group], manner.max_tokens, batched=manner.at_once > 1
            )
            for at in [at for at, result in enumerate(results) if not manner.accepts(result)]:
                (results[at],) = measure(prompter, [items[group[at]]], manner.max_tokens, batched=False)
        except ModelError as error:
            unchanged()
            where = f" (It had reached {quoted(items[group[0]].prompt)}.)" if start else ""
            raise ModelError(f"{error}{where}") from None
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
        manner: Manner = Manner(),
        graded_by: Sequence[str] = (),
        fresh: bool = False,
    ) -> None:
        """`graded_by` are the owner's graders, as the registry spells them."""
        self.service = service
        self.suite = suite
        self.manner = manner
        self.keys = [item_key(item, manner.max_tokens) for item in suite.items]
        self.grading = Grading(suite, graded_by)
        self.graded = self.grading.names
        self.items = dict(zip(self.keys, suite.items, strict=True))  # an item given twice is measured once
        self.metrics = self.grading.metrics(entries, self.graded)
        self.checkpoints = [Checkpoint(entry) for entry in entries]
        self._store = store
        self._fresh = fresh

    @property
    def complete(self) -> list[Checkpoint]:
        return [one for one in self.checkpoints if not one.error and len(one.results) == len(self.items)]

    def stored(self, identity: str | None) -> dict[str, Result]:
        found = self._store.results(identity) if identity and not self._fresh else {}
        return {
            key: result for key, result in found.items() if key in self.items and self.manner.accepts(result)
        }

    def by_rules(self, entry: Entry, results: Mapping[str, Result]) -> dict[str, Result]:
        return {key: self.grading.by_rules(self.items[key], result, entry) for key, result in results.items()}

    def _by_graders(self, results: Mapping[str, Result]) -> dict[str, Result]:
        return {key: self.grading.by_graders(self.items[key], result) for key, result in results.items()}

    def address(self, entry: Entry) -> str:
        return f"{self.service.catalog.key(entry)} {entry.kind} {entry.template} {entry.system}"

    def absorb(self, checkpoint: Checkpoint, step: Step) -> None:
        checkpoint.progress = None
        if isinstance(step, dict):
            try:
                step = self._by_graders(step)
            finally:  # a grader that fails costs no measurement
                if checkpoint.identity:
                    self._store.save(checkpoint.identity, step)
            checkpoint.results.update(self.by_rules(checkpoint.entry, step))
        elif step is None or step != checkpoint.identity:  # a second attempt may find the same checkpoint
            checkpoint.identity, checkpoint.results = step, {}
            kept = self.stored(step)
            graded = self._by_graders(kept)
            if step and graded != kept:
                self._store.save(step, graded)
            checkpoint.results = self.by_rules(checkpoint.entry, graded)
            checkpoint.reused = len(checkpoint.results)
            if step and isinstance(self._store, Store):
                self._store.note_checkpoint(self.address(checkpoint.entry), step)

    def run(
        self,
        on_change: Callable[[Checkpoint], None],
        *,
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
                for step in steps(prompter, self.items, self.manner, self.stored):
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
