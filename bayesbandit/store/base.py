"""The protocol that every store follows. A store keeps records, and knows no model."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Self

KINDS = ("setup", "decision", "outcome", "table", "retired", "window", "note", "items")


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

    def find_all(self, kind: str, ids: list[int]) -> dict[Any, Record]:
        """The records of a kind that have any of some ids, by id."""
        return {id: record for id in ids if (record := self.find(kind, id))}

    def places(self, kind: str, after: int = 0) -> list[int]:
        """The numbers of the records of a kind, in order, leaving out the log's first `after`."""
        return [seq for seq, x in enumerate(self.since(after), after + 1) if x.kind == kind]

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


to_json = json.JSONEncoder(
    separators=(",", ":"), allow_nan=False, default=lambda x: x.item()
).encode
"""Strict JSON, in ASCII. NumPy's scalars become Python's."""
