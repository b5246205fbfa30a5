"""Transactions on an event log and the state computed from it. Every change goes through here."""

import os
from collections.abc import Callable
from typing import Any

from bayesbandit.core.errors import DataError
from bayesbandit.live.engine import Engine
from bayesbandit.live.follower import Follower, grouped
from bayesbandit.live.settings import Settings, model_changes
from bayesbandit.live.snapshots import Snapshots
from bayesbandit.live.state import AgentState
from bayesbandit.live.warnings import Warner
from bayesbandit.store.events import Batch, Decided, Event, Notice, Outcome
from bayesbandit.store.log import EventLog


class Draft:
    """Events that have been checked and learnt from, but are not yet recorded."""

    def __init__(self, follower: Follower, now: AgentState) -> None:
        self._follower, self.now = follower, now
        self.events: list[Event] = []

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


class Journal:
    """One problem and policy over one log. Callers hold a lock, and the problem's precision."""

    def __init__(self, log: EventLog, settings: Settings, resumed: AgentState | None) -> None:
        self.log, self.problem, self.settings, self.warn = log, log.problem, settings, Warner()
        self.engine = Engine.shared(self.problem, settings.policy)
        self.follower = Follower(log, self.engine, settings.first_seed, self.warn)
        self._setup = settings.setup(self.problem, log.store.durable)
        self._snapshots = Snapshots(self.engine, log.store) if log.store.durable else None
        self._pid, self._drafting = os.getpid(), False
        start = resumed or self.follower.start()
        self.last = self._snapshots.load(start) if self._snapshots else start
        self.follower.resume(self.last)
        self.current()

    def current(self) -> AgentState:
        """The state after every event so far, whoever wrote it."""
        self.follower.recorded(self.last)
        for events in grouped(self.log.since(self.last.seq)):
            self.last = self.follower.replay(self.last, events)
            self.follower.recorded(self.last)
        return self.last

    def present(self) -> AgentState:
        """The current state, with what is known at this time."""
        return self.follower.at(self.current(), self.settings.time())

    def commit(self, prepare: Callable[[Draft], None], sign: bool = False) -> list[Event]:
        """Record the events that `prepare` adds to the latest state: all, or none.

        This agent's settings go first, unless they are the latest in the log. With `sign`, they
        are recorded even if nothing else is.
        """
        if self._pid != os.getpid() and not self.log.store.durable:
            raise DataError(
                "This agent was made before a fork, and would repeat its parent's ids and "
                "actions. Make an agent in each process, and give them one store= to share."
            )
        if self._drafting:
            raise DataError("A function that the agent calls may not change the agent.")
        # The first try holds no lock, so that compiling keeps no other writer waiting.
        before = self.current()
        if not (draft := self._draft(prepare, before, sign)):
            return []
        with self.log.store.writing():
            if self.log.store.length() != before.seq:
                draft = self._draft(prepare, self.current(), sign) or Draft(
                    self.follower, self.last
                )
            self.log.append(draft.events)
        self.last = draft.now
        if self._snapshots:
            self.log.committed(draft.events)
            self.save(always=Batch in map(type, draft.events))
        return draft.events

    def announce(self, *, warn: bool) -> None:
        """Record in a durable store that the model has changed, if it has."""
        old, new, store = self.last.setup, self._setup, self.log.store
        if store.durable and old and (changed := model_changes(self.problem, old, new)):
            if warn:
                what = " and ".join(changed).replace("_", "-")
                maybe = " (a new JAX can cause this)" * (old["versions"] != new["versions"])
                self.warn(
                    f"The {what} changed since {store.name} was last used{maybe}, so the posterior "
                    f"was rebuilt from its log of {self.last.absorbed:,} outcomes."
                )
            if not self.settings.read_only:
                self.commit(lambda draft: None, sign=True)
        self.save(always=self.last.seq > 1)

    def save(self, *, always: bool) -> None:
        """Cache the state in the store."""
        if self._snapshots and not self.settings.read_only:
            self._snapshots.save(self.last, always=always)

    def _draft(self, prepare: Callable[[Draft], None], now: AgentState, sign: bool) -> Draft | None:
        draft = Draft(self.follower, now)
        if unsigned := now.setup != self._setup:
            draft.add(Notice("setup", self._setup, self.settings.time()))
        try:
            self._drafting = True
            prepare(draft)
            self._drafting = False  # Here too, since Ctrl-C can cut a `finally` short.
        finally:
            self._drafting = False
        return draft if len(draft.events) > (unsigned and not sign) else None
