"""Where answers are kept: each under its checkpoint's key and its request's, as text that the request spells."""

import json
import sqlite3
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from stepscope.catalog.registry.schema import Entry
from stepscope.service.batch.keys import KeyedBy
from stepscope.service.batch.requests import BatchRequest, Value
from stepscope.service.database import Database, rows_of_earlier
from stepscope.service.settings import home

FILE = "answers.sqlite"
_TABLES = (
    "CREATE TABLE answers (checkpoint TEXT, request TEXT, answer TEXT NOT NULL, is_cut INTEGER NOT NULL, "
    "PRIMARY KEY (checkpoint, request))",
)
# Each file that earlier releases kept answers in, with its last format. They marked a cut only in a note, and they
# did not keep a reply's thought.
_EARLIER = (
    (
        "evaluations.sqlite",
        2,
        "SELECT identity, item, result, result LIKE '%tokens that this model can read%' "
        "OR result LIKE '%so it lost sight of the start%' FROM results",
    ),
    (
        "findings.sqlite",
        1,
        """SELECT identity, probe, '{"thought": null, ' || substr(reply, 2), 0 FROM replies""",
    ),
)


class StoredAnswer(NamedTuple):
    answer: str
    # By Stepscope's limit on the context, so a command, which may raise that, asks again.
    is_cut: bool = False


class Store(Protocol):
    keyed_by: KeyedBy

    def read(self, checkpoint: str, requests: Collection[str]) -> dict[str, StoredAnswer]:
        """Give those of these requests' answers that are stored."""

    def write(self, checkpoint: str, records: Mapping[str, StoredAnswer]) -> None: ...


class AnswerStore:
    """The owner's answers, which are kept for good."""

    keyed_by: KeyedBy = "content"

    def __init__(self) -> None:
        self._database = Database(home() / FILE, _TABLES, fill=self._copy_earlier_files)

    def read(self, checkpoint: str, requests: Collection[str]) -> dict[str, StoredAnswer]:
        if not requests:
            return {}
        query = (
            "SELECT request, answer, is_cut FROM answers "
            "WHERE checkpoint = ? AND request IN (SELECT value FROM json_each(?))"
        )
        with self._database.reading() as connection:
            rows = connection.execute(query, (checkpoint, json.dumps(list(requests))))
            return {request: StoredAnswer(answer, bool(is_cut)) for request, answer, is_cut in rows}

    def write(self, checkpoint: str, records: Mapping[str, StoredAnswer]) -> None:
        rows = [(checkpoint, key, *record) for key, record in records.items()]
        with self._database.writing() as connection:
            connection.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)", rows)

    def _copy_earlier_files(self, connection: sqlite3.Connection) -> None:
        for name, last_format, query in _EARLIER:
            rows = rows_of_earlier(self._database.path.with_name(name), last_format, query)
            connection.executemany("INSERT INTO answers VALUES (?, ?, ?, ?)", rows)


class MemoryStore:
    """Answers to a visitor's own requests, of which nothing is written to disk."""

    keyed_by: KeyedBy = "content"

    def __init__(self) -> None:
        self._records: dict[str, dict[str, StoredAnswer]] = {}

    def read(self, checkpoint: str, requests: Collection[str]) -> dict[str, StoredAnswer]:
        records = self._records.get(checkpoint, {})
        return {key: records[key] for key in requests if key in records}

    def write(self, checkpoint: str, records: Mapping[str, StoredAnswer]) -> None:
        self._records.setdefault(checkpoint, {}).update(records)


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
