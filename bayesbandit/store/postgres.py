"""An experiment in PostgreSQL, as docs/store-format.md describes it."""

import math
import secrets
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice, starmap
from typing import Any

from bayesbandit.core.checks import check_name
from bayesbandit.core.errors import NoSuchStore, StoreError
from bayesbandit.store.base import ROWS_AT_ONCE, SNAPSHOTS_KEPT, Database, Record, to_json
from bayesbandit.store.connection import Connection, Lost

VERSION = 2

_SCHEMA = """
CREATE TABLE bayesbandit_experiments (
    experiment serial PRIMARY KEY, name text UNIQUE NOT NULL,
    version integer NOT NULL, length bigint NOT NULL);
CREATE TABLE bayesbandit_log (
    experiment integer, seq bigint, kind text NOT NULL, id bigint, crc bigint NOT NULL,
    body text NOT NULL, unit text, receipt bigint NOT NULL, PRIMARY KEY (experiment, seq));
CREATE UNIQUE INDEX ON bayesbandit_log (experiment, kind, id, (seq * (kind = 'amendment')::int));
CREATE UNIQUE INDEX ON bayesbandit_log (experiment, unit) WHERE unit IS NOT NULL;
CREATE TABLE bayesbandit_pending (
    experiment integer, id bigint, seq bigint NOT NULL, time float8 NOT NULL,
    PRIMARY KEY (experiment, id));
CREATE TABLE bayesbandit_snapshots (
    experiment integer, key text, seq bigint NOT NULL, log_crc bigint NOT NULL,
    crc bigint NOT NULL, arrays bytea NOT NULL, PRIMARY KEY (experiment, key));
"""
_ROW = "SELECT seq, kind, id, crc, body FROM bayesbandit_log WHERE experiment = %s"
_APPEND = """
WITH head AS (
    UPDATE bayesbandit_experiments SET length = %(last)s
    WHERE experiment = %(experiment)s AND length = %(after)s RETURNING experiment),
new AS (
    SELECT * FROM head, json_to_recordset(%(rows)s::json) AS given (
        seq bigint, kind text, id bigint, crc bigint, body text, unit text, waits float8)),
logged AS (
    INSERT INTO bayesbandit_log
    SELECT experiment, seq, kind, id, crc, body, unit, %(receipt)s FROM new),
decided AS (
    INSERT INTO bayesbandit_pending
    SELECT experiment, id, seq, waits FROM new WHERE waits IS NOT NULL),
settled AS (
    DELETE FROM bayesbandit_pending WHERE experiment = %(experiment)s
    AND id = ANY (ARRAY(SELECT id FROM new WHERE kind = 'outcome')))
SELECT FROM head"""
_NAMES = "seq", "kind", "id", "crc", "body"


class PostgresStore(Database):
    """Writers take turns on the experiment's row of `bayesbandit_experiments`.

    Each write carries a random *receipt*. If the connection breaks before the answer comes, the
    receipt in the log tells whether the write was committed.
    """

    def __init__(
        self, address: str, name: str, timeout: float, first: Iterable[Record] | None
    ) -> None:
        name, self._writer, self._seen = check_name("name", name), first is not None, (0, 0)
        self._experiment: int | None = None
        greet = weakref.WeakMethod(self._check_history)
        self._server = server = Connection(address, timeout, lambda: greet()())  # type: ignore[misc]
        self.name, self._query = f"{server.name} ({name})", server.query
        weakref.finalize(self, server.drop)
        if not self._locate(name) and first is None:
            raise NoSuchStore(f"{self.name}: no such store.{self._others()}")
        if not self._experiment and first is not None:
            self._create(name, first)

    def close(self) -> None:
        self._server.close()

    def length(self) -> int:
        return self._head("")

    def find(self, kind: str, id: int | None = None) -> Record | None:
        if id is not None:
            return self.find_all(kind, [id]).get(id)
        places = self.places(kind)
        return next(self.since(places[-1] - 1, 1)) if places else None

    def find_all(self, kind: str, ids: list[int]) -> dict[Any, Record]:
        found = self._records("kind = %s AND id = ANY (%s::bigint[])", kind, ids) if ids else []
        return {record.id: record for record in found}

    def of_units(self, units: list[str]) -> list[Record]:
        return self._records("unit = ANY (%s::text[])", units)

    def pending(self, latest: float = math.inf) -> list[Record]:
        waiting = "SELECT seq FROM bayesbandit_pending WHERE experiment = %s AND time <= %s"
        return self._records(f"seq = ANY (ARRAY({waiting}))", self._experiment, float(latest))

    def ids(self, kind: str, after: int = 0) -> list[tuple[int, Any]]:
        sql = "SELECT seq, id FROM bayesbandit_log WHERE experiment = %s AND kind = %s AND seq > %s"
        return sorted(self._query(sql, (self._experiment, kind, after)))

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._check_writer()
        with self._server.lock:
            with self._server.transaction():
                self._end = start = self._head("FOR UPDATE")
                self._receipt = secrets.randbits(63)
                yield
                with suppress(Lost):
                    self._server.once("COMMIT")
                    return
            with self._uncertain():
                self._head("FOR UPDATE")  # The old transaction has ended once this is granted.
                stored = self._end == start or self._receipt_at(start + 1) == self._receipt
        if not stored:
            raise StoreError(f"The connection to {self.name} was lost. Nothing was changed.")

    def append(self, records: Iterable[Record]) -> None:
        left = iter(records)
        while some := [*islice(left, ROWS_AT_ONCE)]:
            self._server.once(_APPEND, self._values(self._end, some, self._receipt))
            self._end += len(some)

    def append_after(self, seq: int, records: list[Record]) -> bool:
        if len(records) > ROWS_AT_ONCE:
            return super().append_after(seq, records)
        self._check_writer()
        with self._server.lock:
            values = self._values(seq, records, receipt := secrets.randbits(63))
            try:
                stored = bool(self._server.once(_APPEND, values))
            except Lost:
                with self._uncertain():  # Only one of the two tries can find the length at `seq`.
                    again = self._query(_APPEND, values)
                    stored = bool(again) or self._receipt_at(seq + 1) == receipt
            self._seen = self._written if stored else self._seen
        return stored

    def snapshot(self, key: str) -> bytes | None:
        rows = self._query(
            "SELECT s.crc, arrays FROM bayesbandit_snapshots s JOIN bayesbandit_log l "
            "USING (experiment, seq) WHERE experiment = %s AND key = %s AND log_crc = l.crc",
            (self._experiment, key),
        )
        return rows[0][1] if rows and zlib.crc32(rows[0][1]) == rows[0][0] else None

    def save_snapshot(self, key: str, seq: int, data: bytes) -> bool:
        values = {"experiment": self._experiment, "key": key, "seq": seq, "data": data}
        with suppress(StoreError):
            self._check_writer()
            self._query(
                """WITH old AS (
                    DELETE FROM bayesbandit_snapshots WHERE experiment = %(experiment)s AND key IN (
                        SELECT key FROM bayesbandit_snapshots WHERE experiment = %(experiment)s
                        AND key != %(key)s ORDER BY seq DESC OFFSET %(others)s))
                INSERT INTO bayesbandit_snapshots
                SELECT experiment, %(key)s, seq, crc, %(crc)s, %(data)b FROM bayesbandit_log
                WHERE experiment = %(experiment)s AND seq = %(seq)s
                ON CONFLICT (experiment, key) DO UPDATE SET (seq, log_crc, crc, arrays) =
                    (excluded.seq, excluded.log_crc, excluded.crc, excluded.arrays)""",
                values | {"crc": zlib.crc32(data), "others": SNAPSHOTS_KEPT - 1},
            )
            return True
        return False

    def verify(self) -> int:
        if (length := self.length()) > (count := super().verify()):
            raise self._damaged(f"it has {count:,} of its {length:,} entries")
        ids = "SELECT id FROM bayesbandit_log WHERE experiment = %(own)s AND kind ="
        if self._query(
            f"""SELECT FROM ({ids} 'decision' EXCEPT {ids} 'outcome') AS due FULL JOIN (
                SELECT id FROM bayesbandit_pending WHERE experiment = %(own)s) AS listed USING (id)
            WHERE due.id IS NULL OR listed.id IS NULL LIMIT 1""",
            {"own": self._experiment},
        ):
            raise self._damaged("its pending decisions disagree with its log")
        return count

    def _rows_after(self, seq: int, count: int) -> list[Any]:
        sql = f"{_ROW} AND seq > %s AND seq <= %s ORDER BY seq"
        rows = self._query(sql, (self._experiment, seq, seq + count))
        if rows and not self._server.in_transaction:
            self._seen = max(self._seen, (rows[-1][0], rows[-1][3]))
        return _encoded(rows)

    def _records(self, condition: str, *values: Any) -> list[Record]:
        rows = self._query(f"{_ROW} AND {condition}", (self._experiment, *values))
        return [*starmap(self._record, _encoded(sorted(rows)))]

    def _values(self, after: int, records: list[Record], receipt: int) -> dict[str, Any]:
        settled = {id for kind, id, _ in records if kind == "outcome"}
        texts = starmap(self._row, enumerate(records, after + 1))
        rows = [dict(zip(_NAMES, row, strict=True)) for row in texts]
        for row, (kind, id, body) in zip(rows, records, strict=True):
            if kind == "decision":
                row |= {"unit": body.get("unit"), "waits": None if id in settled else body["time"]}
        self._written = rows[-1]["seq"], rows[-1]["crc"]
        values = {"after": after, "last": after + len(rows), "rows": to_json(rows)}
        return values | {"experiment": self._experiment, "receipt": receipt}

    def _head(self, clause: str) -> int:
        sql = f"SELECT length FROM bayesbandit_experiments WHERE experiment = %s {clause}"
        if not (rows := self._query(sql, (self._experiment,))):
            raise StoreError(f"{self.name} has been removed.")
        return rows[0][0]

    def _receipt_at(self, seq: int) -> int | None:
        sql = "SELECT max(receipt) FROM bayesbandit_log WHERE experiment = %s AND seq = %s"
        return self._query(sql, (self._experiment, seq))[0][0]

    def _has_tables(self) -> bool:
        return self._query("SELECT to_regclass('bayesbandit_experiments') IS NOT NULL")[0][0]

    def _locate(self, name: str) -> bool:
        sql = "SELECT experiment, version FROM bayesbandit_experiments WHERE name = %s"
        rows = self._query(sql, (name,)) if self._has_tables() else []
        self._experiment, version = rows[0] if rows else (None, VERSION)
        if version > VERSION:
            raise StoreError(
                f"{self.name} is a store of version {version}, newer than this release reads "
                f"({VERSION}). Upgrade bayesbandit."
            )
        return bool(rows)

    def _others(self) -> str:
        sql = "SELECT name FROM bayesbandit_experiments ORDER BY name LIMIT 20"
        names = [name for (name,) in self._query(sql)] if self._has_tables() else []
        return f" The database has the names {names}." if names else ""

    def _create(self, name: str, records: Iterable[Record]) -> None:
        with self._server.transaction():
            self._query("SELECT pg_advisory_xact_lock(hashtext('bayesbandit'))")
            tables = "pg_tables WHERE schemaname = current_schema AND tablename = 'bayesbandit_log'"
            if not self._query(f"SELECT FROM {tables}") and not self._has_tables():
                self._query(_SCHEMA)
            if not self._locate(name):
                sql = "INSERT INTO bayesbandit_experiments VALUES (DEFAULT, %s, %s, 0)"
                self._query(sql, (name, VERSION))
                self._locate(name)
                self._end = self._receipt = 0
                self.append(records)
            self._query("COMMIT")

    def _check_writer(self) -> None:
        if not self._writer:
            raise StoreError(f"{self.name} was opened with read_only=True. Nothing was changed.")

    def _check_history(self) -> None:
        """A server that was restored from a backup may lack entries that the agent has learnt."""
        if seq := self._seen[0]:
            rows = self._server.once(f"{_ROW} AND seq = %s", (self._experiment, seq))
            if not rows or rows[0][3] != self._seen[1]:
                raise StoreError(
                    f"{self.name} has lost entries that it had, as after a restore from "
                    "a backup. Open it again."
                )

    @contextmanager
    def _uncertain(self) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise StoreError(
                f"The connection to {self.name} was lost during a write, which is stored whole or "
                "not at all. It is safe to repeat an observe, or a select with a unit."
            ) from None


def _encoded(rows: list[Any]) -> list[Any]:
    return [(*row[:4], row[4].encode()) for row in rows]
