"""The store of an agent that was given no `store=`."""

import math
import threading
from collections.abc import Iterable

from bayesbandit.store.base import Record, Store


class _Transaction:
    def __init__(self, records: list[Record]) -> None:
        self._records, self.lock = records, threading.RLock()

    def __enter__(self) -> None:
        self.lock.acquire()
        self.new: list[Record] = []

    def __exit__(self, error: object, *_: object) -> None:
        self._records += () if error else self.new
        self.lock.release()


class MemoryStore(Store):
    """Lasts as long as its agent."""

    name, durable = "The log", False

    def __init__(self, records: Iterable[Record]) -> None:
        self._records, self._indexed = [*records], 0
        self._transaction = _Transaction(self._records)
        self._latest: dict[tuple[str, int | None], Record] = {}
        self._pending: dict[int | None, Record] = {}
        self._units: dict[str | None, Record] = {}

    def writing(self) -> "_Transaction":
        return self._transaction

    def append(self, records: Iterable[Record]) -> None:
        self._transaction.new += records

    def append_after(self, seq: int, records: list[Record]) -> bool:
        with self._transaction.lock:
            if unchanged := len(self._records) == seq:
                self._records += records
        return unchanged

    def length(self) -> int:
        return len(self._records)

    def since(self, seq: int, most: int | None = None) -> list[Record]:
        return self._records[seq : None if most is None else seq + most]

    def find(self, kind: str, id: int | None = None) -> Record | None:
        self._index()
        return self._latest.get((kind, id))

    def pending(self, latest: float = math.inf) -> list[Record]:
        self._index()
        return [record for record in self._pending.values() if record.body["time"] <= latest]

    def of_units(self, units: list[str]) -> list[Record]:
        self._index()
        return [self._units[unit] for unit in dict.fromkeys(units) if unit in self._units]

    def _index(self) -> None:
        """Apart from `writing`, so that an interrupt cannot leave a record half added."""
        for record in self._records[self._indexed :]:
            self._latest[record[:2]] = record
            if record.kind == "decision":
                self._pending[record.id] = self._units[record.body.get("unit")] = record
            elif record.kind == "outcome":
                self._pending.pop(record.id, None)
            self._indexed += 1
