"""A SQLite file with a format version. What a `with` block wrote is on disk when it ends, or none of it is."""

import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engines.errors import UserError

log = logging.getLogger(__name__)

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class StorageError(UserError):
    """A file that cannot be read or written. The message names the file but not its folder, so a visitor may see it."""


@dataclass(frozen=True)
class Database:
    path: Path
    tables: tuple[str, ...]  # the statements that make an empty one of format 1
    migrations: tuple[str, ...] = ()  # one statement for each format after that
    # Copies an earlier release's files into a new one.
    fill: Callable[[sqlite3.Connection], None] | None = None

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Open one transaction. Other threads and processes wait for it."""
        with self._explained("Nothing could be saved in"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._connect() as connection:
                # The rollback journal needs no shared memory, which a mounted bucket may not give.
                connection.execute("PRAGMA journal_mode = PERSIST")
                connection.execute("PRAGMA synchronous = FULL")
                connection.execute("BEGIN IMMEDIATE")
                self._upgrade(connection)
                yield connection
                connection.execute("COMMIT")

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Open it without changing anything on disk. A missing or older file is made up in memory."""
        with self._explained("Nothing could be read from"), closing(sqlite3.connect(":memory:")) as memory:
            if self.path.exists():
                with self._connect() as connection:
                    connection.execute("BEGIN")
                    if self._format(connection) == self.format:
                        yield connection
                        return
                    connection.backup(memory)
            self._upgrade(memory)
            yield memory

    @property
    def format(self) -> int:
        return 1 + len(self.migrations)

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self.path, timeout=60, isolation_level=None))

    def _format(self, connection: sqlite3.Connection) -> int:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if not 0 <= found <= self.format:
            raise StorageError(
                f"{self.path.name} has format {found}, and this Stepscope reads format {self.format}. "
                "The owner can upgrade Stepscope, or move that file out of STEPSCOPE_HOME."
            )
        return int(found)

    def _upgrade(self, connection: sqlite3.Connection) -> None:
        found = self._format(connection)
        if found == self.format:
            return
        is_new = found == 0
        statements = (*self.tables, *self.migrations) if is_new else self.migrations[found - 1 :]
        for statement in statements:
            connection.execute(statement)
        if is_new and self.fill:
            self.fill(connection)
        connection.execute(f"PRAGMA user_version = {self.format:d}")

    @contextmanager
    def _explained(self, what: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            log.info("%s: %r", self.path, error)
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
                why = "it is damaged. The owner can move it out of STEPSCOPE_HOME to start a new one"
            else:
                cause = error.strerror if isinstance(error, OSError) else error
                why = f"{cause}. The owner should check that STEPSCOPE_HOME is writable and its disk has room"
            raise StorageError(f"{what} {self.path.name}: {why}.") from None


def rows_of_earlier(path: Path, last_format: int, query: str) -> list[tuple[Any, ...]]:
    """Read rows from a file that only earlier releases write, if there is one. It is left as it is."""
    if not path.exists():
        return []
    earlier = Database(path, (), ("",) * (last_format - 1))
    with earlier._explained("Nothing could be read from"), earlier._connect() as connection:
        return connection.execute(query).fetchall() if earlier._format(connection) else []
