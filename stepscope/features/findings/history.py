"""Remember the checkpoints that reviews have seen, so that their stored answers count after a trainer deletes them.

A folder is often used again for another run. So a remembered checkpoint counts only while something shows that it
belongs with those that are there now: one that was seen beside it is unchanged, or the log up to its step is.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from engines.identity import digest
from stepscope.catalog.registry.schema import Entry
from stepscope.curves import Log
from stepscope.features.findings.series import ReviewedCheckpoint
from stepscope.service import Service
from stepscope.service.batch import Batch
from stepscope.service.batch.keys import checked_part
from stepscope.service.database import Database
from stepscope.service.settings import home

FILE = "reviewed.sqlite"
_TABLES = (
    "CREATE TABLE checkpoints (run TEXT, stage TEXT, folder TEXT, step INTEGER, entry TEXT NOT NULL, "
    "key TEXT NOT NULL, settings TEXT NOT NULL, log TEXT NOT NULL, PRIMARY KEY (run, stage, folder, step))",
)
# What a checkpoint has of its own. The rest is taken from one that is still there.
_OWN = ("id", "label", "source", "step", "tokens_seen", "loss", "val_loss", "reward", "lr")
_SETTINGS = ("kind", "template", "system", "precision", "context", "base", "thinking_switch")


@dataclass(frozen=True)
class _Record:
    entry: Entry
    key: str
    settings: str  # a digest of how it was run
    log: str  # a digest of the loss up to its step, or nothing if none was logged


def _database() -> Database:
    return Database(home() / FILE, _TABLES)


def _is_saved_here(entry: Entry) -> bool:
    is_a_save = entry.step is not None and not (entry.before_training or entry.strength)
    return is_a_save and entry.source.startswith("/")


def _folder(entry: Entry) -> str:
    """Name the folder that a trainer saves into. A path need not be valid text, which SQLite demands."""
    return json.dumps(str(Path(entry.source).parent))


def _settings(entry: Entry) -> str:
    tools = [entry.tools] if entry.tools else []
    return digest(*(getattr(entry, name) for name in _SETTINGS), *tools)


def _log_until(log: Log | None, step: int | None) -> str:
    if not log or not log.main_curve or log.x_counts or log.main_curve.x_axis != "step":
        return ""
    losses = log.main_curve.y[log.main_curve.x <= (step or 0)]
    return digest(losses.tobytes()) if len(losses) else ""


def remember(checkpoint: ReviewedCheckpoint, log: Log | None) -> None:
    """Note a checkpoint that has stored answers, if it is one that a trainer may delete."""
    entry = checkpoint.entry
    if not _is_saved_here(entry):
        return
    place = (entry.run, entry.stage or "", _folder(entry), entry.step)
    own = json.dumps({name: getattr(entry, name) for name in _OWN})
    row = (*place, own, checkpoint.key, _settings(entry), _log_until(log, entry.step))
    with _database().writing() as connection:
        connection.execute("INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)


def recall(service: Service, entries: Sequence[Entry], log: Log | None) -> list[ReviewedCheckpoint]:
    """List the deleted checkpoints of the stage that these belong to. Those of an earlier run are forgotten."""
    present = {entry.step: entry for entry in entries if _is_saved_here(entry)}
    if not present:
        return []
    first, newest = next(iter(present.values())), present[max(step or 0 for step in present)]
    place = (first.run, first.stage or "", _folder(first))
    with _database().reading() as connection:
        query = "SELECT entry, key, settings, log FROM checkpoints WHERE run = ? AND stage = ? AND folder = ?"
        rows = connection.execute(query, place).fetchall()
    sibling = newest.model_copy(update={"aliases": ()})
    records = [_Record(sibling.model_copy(update=json.loads(own)), *rest) for own, *rest in rows]
    absent = [record for record in records if record.entry.step not in present]

    again = [record for record in records if record.entry.step in present]
    latest = max(again, key=lambda record: record.entry.step or 0, default=None)
    if latest:
        key = Batch(service).present_key(present[latest.entry.step]) or ""
        belonging = absent if checked_part(key) == checked_part(latest.key) else []
    else:
        belonging = [one for one in absent if one.log and one.log == _log_until(log, one.entry.step)]
    belonging = [
        record
        for record in belonging
        if record.settings == _settings(newest) and (record.entry.step or 0) < (newest.step or 0)
    ]
    strangers = [(*place, record.entry.step) for record in absent if record not in belonging]
    if strangers:
        with _database().writing() as connection:
            query = "DELETE FROM checkpoints WHERE run = ? AND stage = ? AND folder = ? AND step = ?"
            connection.executemany(query, strangers)
    return [
        ReviewedCheckpoint(record.entry, is_on_disk=False, key=record.key)
        for record in belonging
        if not Path(record.entry.source).exists()  # or else it was only left out of this review
    ]
