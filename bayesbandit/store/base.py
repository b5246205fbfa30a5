"""The protocol that every store follows. A store keeps records, and knows no model."""

import json
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Self

from bayesbandit.core.errors import StoreError

KINDS = "setup decision outcome amendment table retired window note items".split()
SNAPSHOTS_KEPT = 4
ROWS_AT_ONCE = 1000


class Record(NamedTuple):
    """One event, as docs/store-format.md describes it. Every body has a `time`."""

    kind: str
    id: int | None
    body: dict[str, Any]


class Store(ABC):
    """Records in the order of their arrival, numbered from 1, and never changed or removed.

    Writers may be in several threads. A fault of the medium is raised as a `StoreError`.
    """

    name: str
    """What messages call it."""
    durable: bool
    """Whether the log outlives its agent. Bodies must then be plain JSON values."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def writing(self) -> AbstractContextManager[None]:
        """Shut out other writers. All that is appended is committed at the end, or none of it."""

    @abstractmethod
    def append(self, records: Iterable[Record]) -> None:
        """Add records, inside `writing`."""

    def append_after(self, seq: int, records: list[Record]) -> bool:
        """Commit records if the log has exactly `seq` so far, and say whether it had."""
        with self.writing():
            if unchanged := self.length() == seq:
                self.append(records)
        return unchanged

    @abstractmethod
    def length(self) -> int:
        """The number of records."""

    @abstractmethod
    def since(self, seq: int, most: int | None = None) -> Iterable[Record]:
        """The records after the first `seq`, in order; if asked, only the next `most`."""

    @abstractmethod
    def find(self, kind: str, id: int | None = None) -> Record | None:
        """The latest record of a kind, with this id."""

    @abstractmethod
    def pending(self, latest: float = math.inf) -> list[Record]:
        """The decisions that have no outcome, and were made by a time, oldest first."""

    @abstractmethod
    def of_units(self, units: list[str]) -> list[Record]:
        """The decisions that were made for any of some units."""

    def find_all(self, kind: str, ids: list[int]) -> dict[Any, Record]:
        """The latest records of a kind that have any of some ids, by id."""
        return {id: record for id in ids if (record := self.find(kind, id))}

    def ids(self, kind: str, after: int = 0) -> list[tuple[int, Any]]:
        """The number and the id of each record of a kind, leaving out the log's first `after`."""
        return [(seq, x.id) for seq, x in enumerate(self.since(after), after + 1) if x.kind == kind]

    def places(self, kind: str, after: int = 0) -> list[int]:
        """Only the numbers."""
        return [seq for seq, _ in self.ids(kind, after)]

    def body(self, seq: int) -> dict[str, Any]:
        """The body of a record, by its number."""
        [record] = self.since(seq - 1, 1)
        return record.body

    def snapshot(self, key: str) -> bytes | None:
        """What was last saved under a key, if it is whole and follows from this log."""
        return None

    def save_snapshot(self, key: str, seq: int, data: bytes) -> bool:
        """Cache what follows from the first `seq` records. Rather than wait or fail, decline."""
        return False

    def verify(self) -> int:
        """Read everything, and return the number of records."""
        return sum(1 for _ in self.since(0))

    def close(self) -> None:  # noqa: B027
        """Release what the store holds open."""


class Database(Store):
    """A store whose records are rows of `seq`, `kind`, `id`, a checksum and JSON."""

    durable = True

    def since(self, seq: int, most: int | None = None) -> Iterator[Record]:
        end = math.inf if most is None else seq + most
        while size := int(min(end - seq, ROWS_AT_ONCE)):
            rows = self._rows_after(seq, size)
            for row in rows:
                if row[0] != (seq := seq + 1):
                    raise self._damaged(f"entry {seq} is missing")
                yield self._record(*row)
            if len(rows) < size:
                return

    @abstractmethod
    def _rows_after(self, seq: int, count: int) -> list[Any]: ...

    @staticmethod
    def _row(seq: int, record: Record) -> tuple[Any, ...]:
        text = to_json(record.body)
        return seq, *record[:2], _crc(seq, *record[:2], text.encode()), text

    def _record(self, seq: int, kind: str, id: int | None, crc: int, body: bytes) -> Record:
        if crc != _crc(seq, kind, id, body or b""):
            raise self._damaged(f"entry {seq} fails its checksum")
        if kind not in KINDS:
            raise self._damaged(f"entry {seq} is of the unknown kind {kind!r}")
        return Record(kind, id, json.loads(body.decode()))

    def _damaged(self, detail: str) -> StoreError:
        return StoreError(f"{self.name} is damaged ({detail}). Restore it from a backup.")


def _crc(seq: int, kind: str, id: int | None, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(f"{seq},{kind},{'' if id is None else id},".encode()))


to_json = json.JSONEncoder(
    separators=(",", ":"), allow_nan=False, default=lambda x: x.item()
).encode
"""Strict JSON, in ASCII. NumPy's scalars become Python's."""


def frozen(value: Any) -> Any:
    """JSON's lists as tuples."""
    if isinstance(value, dict):
        return {name: frozen(item) for name, item in value.items()}
    return tuple(map(frozen, value)) if isinstance(value, list) else value
