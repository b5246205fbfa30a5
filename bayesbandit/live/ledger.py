"""An agent's log, in memory or in a store, and the decisions that it hands out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import jax
import numpy as np

from bayesbandit.errors import DataError
from bayesbandit.live import codec
from bayesbandit.live.arms import has_arms
from bayesbandit.live.database import Database, Record
from bayesbandit.live.entries import Batch, Decided, Entry, Outcome, encoded
from bayesbandit.problem import Problem


@dataclass(frozen=True)
class Decision:
    """An action to take. Report its outcome with `agent.observe(decision.id, y)`."""

    id: int
    action: Any
    context: Any = None
    time: datetime | None = field(default=None, compare=False, repr=False)
    propensity_method: str = field(default="none", compare=False, repr=False)
    """`exact`, `none`, or how the propensity is estimated."""

    @classmethod
    def of(cls, entry: Decided, estimate: Callable[[int], float]) -> "Decision":
        """With copies, so that a caller who edits an array cannot edit the record."""
        action = entry.action.copy() if isinstance(entry.action, np.ndarray) else entry.action
        context = None if entry.context is None else jax.tree.map(copy, entry.context)
        made = cls(entry.id, action, context, datetime.fromtimestamp(entry.time, UTC), entry.method)
        vars(made)["_propensity"] = estimate if entry.propensity is None else entry.propensity
        return made

    @property
    def propensity(self) -> float:
        """The probability with which the action was chosen."""
        value = vars(self).get("_propensity", np.nan)
        if callable(value):
            value = vars(self)["_propensity"] = value(self.id)
        return value

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_propensity": self.propensity}


class Ledger(ABC):
    """Entries in the order of their arrival. They are never changed or removed."""

    problem: Problem

    @abstractmethod
    def length(self) -> int:
        """The number of entries."""

    @abstractmethod
    def since(self, seq: int) -> Iterable[Entry]:
        """The entries after the first `seq`."""

    @abstractmethod
    def latest(self, id: int) -> Decided | Outcome | None:
        """The single outcome with this id, or else the decision."""

    @abstractmethod
    def pending(self, latest: float = math.inf) -> list[Decided]:
        """The decisions that have no outcome, and were made by a time, oldest first."""

    @abstractmethod
    def append(self, entries: list[Entry]) -> None:
        """Add entries, inside `writing`."""

    @abstractmethod
    def under(self, problem: Problem) -> "Ledger":
        """The same log, read in another problem's terms."""

    def writing(self) -> AbstractContextManager[None]:
        """Shut out other writers."""
        return nullcontext()

    def records(self) -> Iterable[Record]:
        """Every entry as plain values."""
        return (codec.dump(self.problem, entry) for entry in self.since(0))

    def batches(self) -> Iterator[Batch]:
        """Every outcome in the model's terms, in the order of arrival."""
        for entry in self.since(0):
            if isinstance(entry, Outcome):
                action, y = encoded(self.problem, entry)
                action, context, y = jax.tree.map(lambda x: x[None], (action, entry.context, y))
                yield Batch(entry.id, action, context, y, np.ones(1, int))
            elif isinstance(entry, Batch):
                yield entry


class MemoryLedger(Ledger):
    """Lasts as long as its agent."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.entries: list[Entry] = []
        self._pending: dict[int, Decided] = {}
        self._settled: dict[int, Outcome] = {}
        self._indexed = 0
        self._problems = {0: problem}
        """Each problem that the log was kept under, by the number of entries before it."""

    def length(self) -> int:
        return len(self.entries)

    def since(self, seq: int) -> Iterable[Entry]:
        return self.entries[seq:]

    def latest(self, id: int) -> Decided | Outcome | None:
        self._index()
        return self._pending.get(id) or self._settled.get(id)

    def pending(self, latest: float = math.inf) -> list[Decided]:
        self._index()
        return [made for made in self._pending.values() if made.time <= latest]

    def append(self, entries: list[Entry]) -> None:
        self.entries += entries

    def copy(self) -> "MemoryLedger":
        """The same log, to go on separately."""
        ledger = MemoryLedger(self.problem)
        ledger.entries, ledger._problems = [*self.entries], self._problems
        return ledger

    def fill(self, seq: int, entry: Decided) -> None:
        """Put a decision with its propensity in the place of the same one without."""
        self.entries[seq] = entry
        if entry.id in self._pending:
            self._pending[entry.id] = entry

    def under(self, problem: Problem) -> "MemoryLedger":
        ledger = MemoryLedger(problem)
        ledger.append([_loaded(problem, record, "The log") for record in super().records()])
        ledger._problems = self._problems | {self.length(): problem}
        return ledger

    def records(self) -> Iterable[Record]:
        """With a `setup` for the arms of each problem, as in a store."""
        for seq, record in enumerate(super().records()):
            if seq in self._problems and has_arms(actions := self._problems[seq].actions):
                yield Record("setup", None, {"arms": [*actions.labels]})
            yield record

    def _index(self) -> None:
        """Apart from `append`, so that an interrupt cannot leave an entry half added."""
        for entry in self.entries[self._indexed :]:
            if isinstance(entry, Decided):
                self._pending[entry.id] = entry
            elif isinstance(entry, Outcome):
                self._settled[entry.id] = entry
                self._pending.pop(entry.id, None)
            self._indexed += 1


class StoredLedger(Ledger):
    """Read from the file at each use, so it holds what other processes wrote too."""

    def __init__(self, problem: Problem, database: Database) -> None:
        self.problem, self.database, self._name = problem, database, str(database.path)

    def length(self) -> int:
        return self.database.length()

    def since(self, seq: int) -> Iterable[Entry]:
        return map(self._load, self.database.since(seq))

    def latest(self, id: int) -> Decided | Outcome | None:
        record = self.database.find("outcome", id) or self.database.find("decision", id)
        return record and self._load(record)

    def pending(self, latest: float = math.inf) -> list[Decided]:
        return [*map(self._load, self.database.pending(latest))]

    def append(self, entries: list[Entry]) -> None:
        self.database.append(codec.dump(self.problem, entry) for entry in entries)

    def under(self, problem: Problem) -> "StoredLedger":
        codec.check_labels(problem)
        return StoredLedger(problem, self.database)

    def writing(self) -> AbstractContextManager[None]:
        return self.database.writing()

    def records(self) -> Iterable[Record]:
        return self.database.since(0)

    def _load(self, record: Record) -> Any:
        kind, id, body = record
        undated = kind == "outcome" and body["source"] != "update" and "decided" not in body
        if undated and self.problem.ages_by_clock:  # Version 1 left it to the decision's entry.
            body["decided"] = self.database.find("decision", id).body["time"]  # type: ignore[union-attr]
        return _loaded(self.problem, record, self._name)


def misfit(log: str, id: int | None, error: DataError) -> DataError:
    """The error for an entry that a problem cannot have produced."""
    return DataError(
        f"{log} does not fit this problem, at id {id}: {error} Use a problem that has every "
        "action in the log, and retire arms instead of removing them."
    )


def _loaded(problem: Problem, record: Record, log: str) -> Entry:
    try:
        return codec.load(problem, record)
    except DataError as error:
        raise misfit(log, record.id, error) from None
