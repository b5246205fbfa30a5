"""The SQLite file of a store, as docs/store-format.md describes it."""

import math
import os
import sqlite3
import threading
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import starmap
from pathlib import Path
from typing import Any

from bayesbandit.core.errors import NoSuchStore, StoreError
from bayesbandit.store.base import SNAPSHOTS_KEPT, Database, Record, to_json

APPLICATION_ID = int.from_bytes(b"BBnd")
VERSION = 2
CHECKED_BYTES = 2**21
"""A store up to this size is read whole when it is opened."""
_SMALLEST_PAGE = 512

_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    """CREATE TABLE log (
        seq INTEGER PRIMARY KEY, kind TEXT NOT NULL, id INTEGER,
        crc INTEGER NOT NULL, body TEXT NOT NULL)""",
    "CREATE TABLE pending (id INTEGER PRIMARY KEY)",
    """CREATE TRIGGER decided AFTER INSERT ON log WHEN new.kind = 'decision'
        BEGIN INSERT INTO pending VALUES (new.id); END""",
    """CREATE TRIGGER settled AFTER INSERT ON log WHEN new.kind = 'outcome'
        BEGIN DELETE FROM pending WHERE id = new.id; END""",
    """CREATE TABLE snapshots (
        key TEXT PRIMARY KEY, seq INTEGER NOT NULL, log_crc INTEGER NOT NULL,
        crc INTEGER NOT NULL, arrays BLOB NOT NULL)""",
)
_UNIT = "CASE WHEN kind = 'decision' AND json_valid(body) THEN json_extract(body, '$.unit') END"
_UPGRADE = (
    "DROP INDEX IF EXISTS log_by_id",
    "CREATE UNIQUE INDEX log_by_id ON log (kind, id, seq * (kind = 'amendment'))",
    f"CREATE UNIQUE INDEX log_by_unit ON log ({_UNIT}) WHERE {_UNIT} IS NOT NULL",
    f"PRAGMA user_version = {VERSION}",
)
"""What version 2 adds to the schema of version 1."""
_ROW = "SELECT seq, kind, id, crc, CAST(body AS BLOB) FROM log"
_CAUSES = {
    sqlite3.SQLITE_BUSY: "is locked by another writer. Try again, or raise timeout=",
    sqlite3.SQLITE_FULL: "cannot grow, because the disk is full",
    sqlite3.SQLITE_IOERR: "met a disk error. The disk may be full, or the file at a size limit",
    sqlite3.SQLITE_READONLY: "is read-only, or its folder is",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check that its folder exists and can be written",
    sqlite3.SQLITE_NOTADB: "is not a bayesbandit store",
    sqlite3.SQLITE_TOOBIG: "cannot hold so large an entry. Import the table in parts",
}


class SqliteStore(Database):
    """One connection to the file. See `open_store`."""

    def __init__(self, path: Any, timeout: float, first: Iterable[Record] | None) -> None:
        if not isinstance(path, str | os.PathLike) or os.fspath(path) in ("", ":memory:"):
            raise StoreError(f"store must be the path of a file or a URL, not {path!r}.")
        self.path, self._timeout, self._writer = Path(path), timeout, first is not None
        self._lock, self._pid, self._upgraded = threading.RLock(), os.getpid(), False
        self.name = str(self.path)
        size = self.path.stat().st_size if self.path.is_file() else 0
        if 0 < size < _SMALLEST_PAGE:
            raise StoreError(f"{path} is not a bayesbandit store.")
        if not size and first is None:
            raise NoSuchStore(f"{path}: no such store.")
        blank = not size
        if size:
            with self._explained(), closing(_peek(self.path, timeout)) as self._connection:
                blank = self._blank()
                if not blank and self._value("PRAGMA page_count") * self._page <= CHECKED_BYTES:
                    self.verify()
        if blank and first is None:
            raise StoreError(f"{path} is empty, and not yet a store.")
        with self._explained():
            writes = self._writer and (blank or _writable(self.path))
            self._connection = (_open if writes else _peek)(self.path, timeout)
            weakref.finalize(self, self._connection.close)
        if blank and first is not None:
            with self.writing(upgrade=False):
                if self._blank():
                    for statement in (*_SCHEMA, *_UPGRADE):
                        self._query(statement)
                    self.append(first)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def length(self) -> int:
        return self._value("SELECT coalesce(max(seq), 0) FROM log")

    def _rows_after(self, seq: int, count: int) -> list[Any]:
        return self._query(f"{_ROW} WHERE seq > ? ORDER BY seq LIMIT ?", seq, count)

    def find(self, kind: str, id: int | None = None) -> Record | None:
        rows = self._query(f"{_ROW} WHERE kind = ? AND id IS ? ORDER BY seq DESC LIMIT 1", kind, id)
        return self._record(*rows[0]) if rows else None

    def find_all(self, kind: str, ids: list[int]) -> dict[Any, Record]:
        among = "id IN (SELECT value FROM json_each(?))"
        rows = self._query(f"{_ROW} WHERE kind = ? AND {among}", kind, to_json(ids))
        return {row[2]: self._record(*row) for row in sorted(rows)}

    def of_units(self, units: list[str]) -> list[Record]:
        among = f"{_UNIT} IS NOT NULL AND {_UNIT} IN (SELECT value FROM json_each(?))"
        return [*starmap(self._record, self._query(f"{_ROW} WHERE {among}", to_json(units)))]

    def ids(self, kind: str, after: int = 0) -> list[tuple[int, Any]]:
        return self._query(
            "SELECT seq, id FROM log WHERE kind = ? AND seq > ? ORDER BY 1", kind, after
        )

    def pending(self, latest: float = math.inf) -> list[Record]:
        waiting = "kind = 'decision' AND id IN pending AND json_extract(body, '$.time') < ?"
        rows = self._query(f"{_ROW} WHERE {waiting} ORDER BY id", latest + 1)  # SQLite may round.
        return [x for row in rows if (x := self._record(*row)).body["time"] <= latest]

    @contextmanager
    def writing(self, *, upgrade: bool = True) -> Iterator[None]:
        if not self._writer:
            raise StoreError(f"{self.path} was opened with read_only=True. Nothing was changed.")
        with self._explained():
            one_file = self._upgraded or (upgrade and self._drop_write_ahead_log())
            try:
                self._connection.execute("BEGIN IMMEDIATE")
                if upgrade and not self._upgraded and self._value("PRAGMA user_version") < VERSION:
                    for statement in _UPGRADE:
                        self._query(statement)
                yield
                self._connection.execute("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self._connection.execute("ROLLBACK")
            self._upgraded = one_file
            if not one_file:
                with suppress(StoreError):  # The entries are safe in the log either way.
                    self._query("PRAGMA wal_checkpoint(FULL)")

    def append(self, records: Iterable[Record]) -> None:
        rows = starmap(self._row, enumerate(records, self.length() + 1))
        with self._explained():
            self._connection.executemany("INSERT INTO log VALUES (?, ?, ?, ?, ?)", rows)

    def snapshot(self, key: str) -> bytes | None:
        rows = self._query(
            "SELECT s.crc, CAST(arrays AS BLOB) FROM snapshots s JOIN log USING (seq) "
            "WHERE key = ? AND log_crc = log.crc",
            key,
        )
        return rows[0][1] if rows and zlib.crc32(rows[0][1]) == rows[0][0] else None

    def save_snapshot(self, key: str, seq: int, data: bytes) -> bool:
        with self._impatient():
            with self.writing(upgrade=False):
                self._query(
                    "REPLACE INTO snapshots SELECT ?, seq, crc, ?, ? FROM log WHERE seq = ?",
                    *(key, zlib.crc32(data), data, seq),
                )
                self._query(
                    "DELETE FROM snapshots WHERE rowid NOT IN "
                    "(SELECT rowid FROM snapshots ORDER BY rowid DESC LIMIT ?)",
                    SNAPSHOTS_KEPT,
                )
            return True
        return False

    def verify(self) -> int:
        if (verdict := self._value("PRAGMA integrity_check(1)")) != "ok":
            raise self._damaged(" ".join(verdict.split()))
        waiting = (
            "SELECT id FROM log WHERE kind = 'decision' "
            "EXCEPT SELECT id FROM log WHERE kind = 'outcome'"
        )
        count = super().verify()
        if self._value(
            f"WITH w AS ({waiting}) SELECT (SELECT count(*) FROM w) != (SELECT count(*) FROM "
            "pending) OR EXISTS (SELECT * FROM w EXCEPT SELECT * FROM pending)"
        ):
            raise self._damaged("its pending decisions disagree with its log")
        return count

    def _query(self, sql: str, *values: Any) -> list[Any]:
        with self._explained():
            return self._connection.execute(sql, values).fetchall()

    @property
    def _page(self) -> int:
        return self._value("PRAGMA page_size")

    def _value(self, sql: str) -> Any:
        return self._query(sql)[0][0]

    def _blank(self) -> bool:
        """Whether the file holds nothing yet. If it holds anything but a store, raise."""
        [(application, version, objects)] = self._query(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        )
        if not (application or version or objects):
            return True
        if application != APPLICATION_ID:
            raise StoreError(f"{self.path} is an SQLite database, but not a bayesbandit store.")
        if version > VERSION:
            raise StoreError(
                f"{self.path} is a store of version {version}, newer than this release reads "
                f"({VERSION}). Upgrade bayesbandit."
            )
        if version < 1 or not self.length():
            raise self._damaged("it has no version, or no first entry")
        return False

    @contextmanager
    def _impatient(self) -> Iterator[None]:
        """For what can be left undone: it does not wait for a lock, or raise if it fails."""
        with self._lock:
            with suppress(StoreError):
                self._query("PRAGMA busy_timeout = 0")
            with suppress(StoreError):
                try:
                    yield
                finally:
                    self._query(f"PRAGMA busy_timeout = {int(1000 * self._timeout)}")

    def _drop_write_ahead_log(self) -> bool:
        """Version 1 had one. It can go only while no other connection is open."""
        with self._impatient():
            return self._value("PRAGMA journal_mode = DELETE") == "delete"
        return False

    @contextmanager
    def _explained(self) -> Iterator[None]:
        if self._pid != os.getpid():
            raise StoreError(f"{self.path} was opened before a fork. Open it in each process.")
        with self._lock:
            try:
                yield
            except sqlite3.ProgrammingError as error:
                raise StoreError(f"{self.path} is closed ({error})") from None
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                if cause := _CAUSES.get(_code(error)):
                    raise StoreError(f"{self.path} {cause}. Nothing was changed.") from error
                raise self._damaged(str(error)) from error


def is_database(path: Any) -> bool:
    """Whether this is the path of an SQLite file, sound or not."""
    if not isinstance(path, str | os.PathLike) or not Path(path).is_file():
        return False
    try:
        with closing(_peek(Path(path), 0)) as connection:
            return connection.execute("PRAGMA page_count").fetchone()[0] > 0
    except sqlite3.DatabaseError as error:
        return _code(error) not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN)


def _open(path: Path, timeout: float) -> sqlite3.Connection:
    """A connection for writing."""
    for side in _side_files(path):  # A reader of a read-only store of version 1 leaves them so.
        if side.exists() and not os.access(side, os.W_OK):
            with suppress(OSError):
                side.chmod(path.stat().st_mode)
    connection = _connect(path, "mode=rwc", timeout)
    connection.execute("PRAGMA synchronous = EXTRA")  # A commit is the journal's removal.
    connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync is not enough.
    return connection


def _peek(path: Path, timeout: float) -> sqlite3.Connection:
    """A connection that leaves the file as it is, with nothing new beside it.

    On a store of version 1, a writer would fold the write-ahead log into the file as it closed,
    and a reader would leave an empty one behind. Python's `open` will not do: closing it drops
    this process's locks.
    """
    if _side_files(path)[0].exists():
        return _connect(path, "mode=ro", timeout)
    if not _writable(path):
        connection = _connect(path, "mode=ro&immutable=1", timeout)
        if connection.execute("PRAGMA user_version").fetchone() == (1,):
            return connection
        connection.close()
    connection = _connect(path, "mode=rw", timeout)
    connection.execute("PRAGMA query_only = ON")
    return connection


def _side_files(path: Path) -> list[Path]:
    return [Path(f"{path.resolve()}-{end}") for end in ("wal", "shm")]


def _writable(path: Path) -> bool:
    return os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)


def _connect(path: Path, options: str, timeout: float) -> sqlite3.Connection:
    address = f"{path.resolve().as_uri()}?{options}"
    return sqlite3.connect(
        address, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True
    )


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
