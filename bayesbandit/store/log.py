"""A store's records as events, in the terms of one problem."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from bayesbandit.core.errors import DataError
from bayesbandit.problem import Problem
from bayesbandit.store import codec
from bayesbandit.store.base import Record, Store
from bayesbandit.store.events import Batch, Decided, Event, Outcome, address, encoded

_MOST_REMEMBERED = 100_000


class EventLog:
    """Reads the store at each use, so it holds what other agents wrote too.

    In a store that is not durable, encoding would be wasted. There a record holds its event as it
    is, and is encoded only for a reader that has another problem, or none.
    """

    def __init__(self, problem: Problem, store: Store) -> None:
        if store.durable:
            codec.check_labels(problem)
        self.problem, self.store = problem, store
        self._own: dict[Any, Decided] = {}
        """Pending decisions that were made here, and so need no decoding."""

    def append(self, events: list[Event]) -> None:
        """Add events, inside the store's `writing`."""
        self.store.append(map(self._record, events))

    def append_after(self, seq: int, events: list[Event]) -> bool:
        """Commit events if the log has exactly `seq` so far, and say whether it had."""
        return self.store.append_after(seq, [*map(self._record, events)])

    def since(self, seq: int, most: int | None = None) -> Iterator[Event]:
        """The events after the first `seq`; if asked, only the next `most`."""
        return map(self._event, self.store.since(seq, most))

    def corrected(self, after: int = 0, last: int | None = None) -> Iterator[tuple[int, Event]]:
        """Numbered events up to the `last`, with each outcome as amended by then."""
        last = self.store.length() if last is None else last
        places = {id: seq for seq, id in self.store.ids("amendment", after) if seq <= last}
        for seq, event in enumerate(self.since(after, max(last - after, 0)), after + 1):
            if isinstance(event, Outcome) and event.id in places:
                event = next(self.since(places[event.id] - 1, 1)).new  # type: ignore[union-attr]
            yield seq, event

    def latest(self, id: int) -> Decided | Outcome | None:
        """The single outcome with this id, as amended, or else the decision."""
        if record := self.store.find("outcome", id):
            amendment = self.store.find("amendment", id)
            return self._event(amendment).new if amendment else self._event(record)
        return self._own.get(id) or (
            (record := self.store.find("decision", id)) and self._event(record)
        )

    def all_latest(self, ids: list[int]) -> dict[int, Decided | Outcome]:
        """`latest`, by id, for those of some ids that have any."""
        records = self.store.find_all("outcome", ids)
        amendments = self.store.find_all("amendment", [*records])
        unknown = [id for id in ids if id not in records and id not in self._own]
        records |= self.store.find_all("decision", unknown)
        found = {id: self._own[id] for id in ids if id in self._own}
        found |= {id: self._event(record) for id, record in records.items()}
        return found | {id: self._event(record).new for id, record in amendments.items()}

    def of_units(self, units: list[str]) -> dict[Any, Decided]:
        """The decisions of those units that have one, by unit."""
        records = self.store.of_units(units) if units else []
        return {made.unit: made for made in map(self._event, records)}

    def committed(self, events: list[Any]) -> None:
        """Take note of events that were appended here, and are now safe in the store."""
        if len(self._own) > _MOST_REMEMBERED:
            self._own.clear()
        for event in events:
            if isinstance(event, Decided):
                self._own[event.id] = event
            elif isinstance(event, Outcome):
                self._own.pop(event.id, None)

    def pending(self, latest: float = math.inf) -> list[Decided]:
        """The decisions that have no outcome, and were made by a time, oldest first."""
        return [*map(self._event, self.store.pending(latest))]

    def records(self, after: int = 0, most: int | None = None) -> Iterable[Record]:
        """The events after the first `after`, as plain values."""
        return map(_plain, self.store.since(after, most))

    def copied(self) -> list[Record]:
        """The records, with no hold on any earlier problem."""
        return [
            x if x.body.get("problem") is self.problem else _plain(x) for x in self.store.since(0)
        ]

    def batches(self) -> Iterator[Batch]:
        """Every outcome in the model's terms, in the order of arrival."""
        for _, event in self.corrected():
            if isinstance(event, Outcome):
                action, y = encoded(self.problem, event)
                action, context, y = jax.tree.map(lambda x: x[None], (action, event.context, y))
                yield Batch(event.id, action, context, y, np.ones(1, int))
            elif isinstance(event, Batch):
                yield event

    def misfit(self, id: Any, error: DataError) -> DataError:
        """The error for an event that the problem cannot have produced."""
        return DataError(
            f"{self.store.name} does not fit this problem, at id {id}: {error} Use a problem that "
            "reads every action and context in the log, and retire arms instead of removing them."
        )

    def _record(self, event: Event) -> Record:
        if self.store.durable:
            return codec.dump(self.problem, event)
        body = {"time": event.time, "problem": self.problem, "event": event}
        if unit := getattr(event, "unit", None):
            body["unit"] = unit
        return Record(*address(event), body)

    def _event(self, record: Record) -> Any:
        if record.body.get("problem") is self.problem:
            return record.body["event"]
        kind, id, body = record = _plain(record)
        undated = kind == "outcome" and body["source"] != "update" and "decided" not in body
        if undated and self.problem.ages_by_clock:  # Version 1 left it to the decision's record.
            body["decided"] = self.store.find("decision", id).body["time"]  # type: ignore[union-attr]
        try:
            return codec.load(self.problem, record)
        except DataError as error:
            raise self.misfit(id, error) from None


def _plain(record: Record) -> Record:
    body = record.body
    return codec.dump(body["problem"], body["event"]) if "event" in body else record
