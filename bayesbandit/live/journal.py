"""Transactions on an event log and the state computed from it. Every change goes through here."""

import os
from collections.abc import Callable
from itertools import count

from bayesbandit.core.errors import DataError, StoreError
from bayesbandit.inference.base import IMPOSSIBLE
from bayesbandit.live.drafts import Draft
from bayesbandit.live.engine import Engine
from bayesbandit.live.follower import Follower, grouped
from bayesbandit.live.settings import Settings, model_changes
from bayesbandit.live.snapshots import Snapshots
from bayesbandit.live.state import AgentState
from bayesbandit.live.warnings import Warner
from bayesbandit.store.events import Batch, Event, Notice
from bayesbandit.store.log import EventLog

_TRIES = 3
"""After so many lost races, a call that makes no decision shuts out the others while it works."""


class Journal:
    """One problem and policy over one log. Callers hold a lock, and the problem's precision."""

    def __init__(self, log: EventLog, settings: Settings, resumed: AgentState | None) -> None:
        self.log, self.problem, self.settings, self.warn = log, log.problem, settings, Warner()
        self.engine = Engine.shared(self.problem, settings.policy)
        self.follower = Follower(log, self.engine, settings.first_seed, self.warn)
        self._setup = settings.setup(self.problem, log.store.durable)
        self._snapshots = Snapshots(self.engine, log.store) if log.store.durable else None
        self._pid, self._drafting, self._racing = os.getpid(), False, False
        start = resumed or self.follower.start()
        self.last = self._snapshots.load(start) if self._snapshots and not resumed else start
        self.follower.resume(self.last)
        self.current()

    def current(self) -> AgentState:
        """The state after every event so far, whoever wrote it."""
        self.follower.recorded(self.last)
        for events in grouped(self.log.since(self.last.seq)):
            self.last = self.follower.replay(self.last, events, passing=True)
            self.follower.recorded(self.last)
        return self.last

    def present(self) -> AgentState:
        """The current state, with what is known at this time."""
        return self.follower.at(self.current(), self.settings.time())

    def commit(self, prepare: Callable[[Draft], None], sign: bool = False) -> list[Event]:
        """Record the events that `prepare` adds to the latest state: all, or none.

        This agent's settings go first, unless they are the latest in the log. With `sign`, they
        are recorded even if nothing else is. `prepare` runs with no lock on the store.
        """
        if self._pid != os.getpid() and not self.log.store.durable:
            raise DataError(
                "This agent was made before a fork, and would repeat its parent's ids and "
                "actions. Make an agent in each process, and give them one store= to share."
            )
        if self._drafting:
            raise DataError("A function that the agent calls may not change the agent.")
        for tries in count(1):
            before = self.current()
            if not (draft := self._draft(prepare, before, sign)):
                return []
            if self.log.append_after(before.seq, draft.events):
                self.last, events = draft.now, draft.events
                break
            self._racing = True
            if (moved := self._append_later(draft, before.seq)) is not None:
                events = moved
                break
            if tries >= _TRIES and not draft.decides:
                with self.log.store.writing():
                    draft = self._draft(prepare, self.current(), sign)
                    self.log.append(events := draft.events if draft else [])
                self.last = draft.now if draft else self.last
                break
        if self._snapshots:
            self.log.committed(events)
            self.save(always=Batch in map(type, events))
        return events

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

    def _append_later(self, draft: Draft, seq: int) -> list[Event] | None:
        """Put a draft behind what others have written since `seq`, if it still holds there."""
        store, fragile = self.log.store, IMPOSSIBLE in self.problem.posterior.advice
        setup, missed = Notice("setup", self._setup, self.settings.time()), [*store.since(seq)]
        if draft.moved(missed, setup, fragile) is None:
            return None
        with store.writing():
            missed += store.since(seq + len(missed))
            if store.length() != seq + len(missed):
                raise StoreError(f"{store.name} has lost entries that it had. Open it again.")
            self.log.append((events := draft.moved(missed, setup, fragile)) or [])
        return events

    def _draft(self, prepare: Callable[[Draft], None], now: AgentState, sign: bool) -> Draft | None:
        draft = Draft(self.follower, now, self._racing)
        if unsigned := now.setup != self._setup:
            draft.add(Notice("setup", self._setup, self.settings.time()))
        try:
            self._drafting = True
            prepare(draft)
            self._drafting = False  # Here too, since Ctrl-C can cut a `finally` short.
        finally:
            self._drafting = False
        return draft if len(draft.events) > (unsigned and not sign) else None
