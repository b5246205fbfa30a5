"""Events that are ready to record, and what becomes of them if another process writes first."""

import os
from typing import Any

from bayesbandit.live.follower import Follower
from bayesbandit.live.state import AgentState
from bayesbandit.store.base import Record
from bayesbandit.store.events import Amended, Batch, Decided, Event, Notice, Outcome, address

_TEACHING = {"outcome", "amendment", "table", "window"}


class Draft:
    """Events that have been checked and learnt from, but are not yet recorded.

    A choice's randomness comes from the seed and its id. Two processes that race for an id would
    so make the same choice. One that has lost a race therefore draws from random `words` instead.
    """

    def __init__(self, follower: Follower, now: AgentState, racing: bool) -> None:
        self._follower, self.now = follower, now
        self.words = os.urandom(8) if racing else None
        self.events: list[Event] = []
        self.offers: dict[int, Notice] = {}
        """All the items that decisions chose among, by the place of the first that did."""

    def add(self, event: Event, where: Any = None) -> None:
        """`DataError` if it does not fit. `where` names the rows of a table."""
        self.now, reward = self._follower.after(self.now, event, where)
        self.events.append(event._replace(reward=reward) if isinstance(event, Outcome) else event)

    def add_decisions(self, decisions: list[Decided]) -> None:
        """As `add`, for many."""
        self.now = self._follower.after_decisions(self.now, decisions)
        self.events += decisions

    def add_outcomes(self, outcomes: list[Outcome], where: Any) -> None:
        """As `add`, for many that settle decisions. They are learnt together."""
        self.now, rewards = self._follower.after_outcomes(self.now, outcomes, where)
        outcomes[0] = outcomes[0]._replace(group=len(outcomes))
        self.events += [x._replace(reward=r) for x, r in zip(outcomes, rewards, strict=True)]

    def add_amendments(self, amendments: list[Amended], where: Any) -> None:
        """As `add`, for corrections. They must come before any outcomes."""
        engine = self._follower.engine
        rewards = engine.rewards(engine.stack([x.new for x in amendments]), where, False)
        pairs = zip(amendments, rewards, strict=True)
        amendments = [x._replace(new=x.new._replace(reward=reward)) for x, reward in pairs]
        self.now = self._follower.after_amendments(self.now, amendments)
        self.events += amendments

    @property
    def decides(self) -> bool:
        """Whether it makes any decision."""
        return Decided in map(type, self.events)

    def moved(self, missed: list[Record], setup: Notice, fragile: bool) -> list[Event] | None:
        """The events, to follow some that were missed; None if they must be drafted again.

        A posterior is `fragile` if one outcome can make another impossible.
        """
        theirs, ours = {x.kind for x in missed}, {address(x)[0] for x in self.events}
        shift = sum(map(_ids_taken, missed))
        if "decision" in ours and ("retired" in theirs or (shift and self.words is None)):
            return None
        if ours & theirs & {"table", "retired", "window"}:
            return None
        if fragile and ours & _TEACHING and theirs & _TEACHING:
            return None
        units = {x.body.get("unit") for x in missed if x.kind == "decision"} - {None}
        settled = {x.id for x in missed if x.kind in ("outcome", "amendment")}
        events: list[Any] = [setup] * ("setup" in theirs and "setup" not in ours)
        for place, event in enumerate(self.events):
            if "items" in theirs and place in self.offers:
                events.append(self.offers[place])
            if isinstance(event, Decided) and event.unit in units:
                return None
            if isinstance(event, Decided | Batch) or getattr(event, "source", "") == "update":
                event = event._replace(id=event.id + shift)  # type: ignore[call-arg,union-attr]
            elif getattr(event, "id", None) in settled:
                return None
            events.append(event)
        return events


def _ids_taken(record: Record) -> int:
    if record.kind == "table":
        return len(record.body["action"])
    return int(record.kind == "decision" or record.body.get("source") == "update")
