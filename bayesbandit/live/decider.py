"""Decisions, and their propensities."""

import math
from typing import Any

from bayesbandit.live.follower import Follower
from bayesbandit.live.journal import Journal
from bayesbandit.live.state import AgentState
from bayesbandit.numerics.keys import seed_words
from bayesbandit.policies.floor import check_floor
from bayesbandit.policies.learner import CLIPPED
from bayesbandit.store.base import Record
from bayesbandit.store.events import Decided


class Decider:
    """A durable store records each propensity at once. Elsewhere estimates wait to be asked for.

    `estimates` holds those, by the decision's id.
    """

    def __init__(self, journal: Journal, estimates: dict[int, float]) -> None:
        self.journal, self.estimates, settings = journal, estimates, journal.settings
        self.chooser = journal.engine.chooser(check_floor(settings.floor, journal.problem))
        self._repeats = self.chooser.repeats(settings.repeats)
        self._method = self.chooser.method(self._repeats)
        self._words = seed_words(settings.seed).tobytes()
        self._follower = Follower(journal.log, journal.engine, settings.first_seed, journal.warn)
        self._reached = self._follower.start()

    def decide(
        self, now: AgentState, time: float, context: Any, allowed: Any, asked: bool
    ) -> Decided:
        """The next decision. `asked` is whether the caller listed the available arms."""
        journal = self.journal
        now = journal.follower.at(now, time)
        action, memo, propensity, clipped = self.chooser.choose(self._words, now, context, allowed)
        if clipped:
            journal.warn(CLIPPED)
        action, offered = journal.problem.actions.decode(action), allowed if asked else None
        by = journal.engine.name, memo
        made = Decided(now.next_id, time, action, context, offered, *by, propensity, self._method)
        if journal.log.store.durable and made.deferred:
            return made._replace(propensity=self._estimate(now, made))
        return made

    def propensity(self, id: int) -> float:
        """The estimate for a decision whose propensity was deferred."""
        if id not in self.estimates:
            now = self.journal.current()
            [last] = self.journal.log.since(now.seq - 1, 1)
            if isinstance(last, Decided) and last.id == id:  # The usual case needs no replay.
                before = now._replace(seq=now.seq - 1, next_id=id, pending=now.pending - 1)
                then = self.journal.follower.at(before, last.time)
                self.estimates[id] = self._estimate(then, last)
            else:
                self.catch_up(id)
        return self.estimates.get(id, math.nan)

    def catch_up(self, until: float = math.inf) -> None:
        """Estimate the deferred propensities up to an id, by going through the log again."""
        if self.journal.log.store.durable:
            return
        events, end = [], 0
        for event in self.journal.log.since(self._reached.seq):
            if isinstance(event, Decided) and event.id > until:
                break
            events.append(event)
            end = len(events) if self._is_due(event) else end
        self._follower.recorded(self._reached)
        for event in events[:end]:
            if isinstance(event, Decided) and self._is_due(event):
                then = self._follower.at(self._reached, event.time)
                self.estimates[event.id] = self._estimate(then, event)
            self._reached = self._follower.replay(self._reached, event)
            self._follower.recorded(self._reached)

    def records(self) -> list[Record]:
        """The log as plain values, with every propensity."""
        self.catch_up()
        records = [*self.journal.log.records()]
        for kind, id, body in records:
            if kind == "decision" and id in self.estimates:
                body["propensity"] = self.estimates[id]
        return records

    def _is_due(self, event: Any) -> bool:
        return isinstance(event, Decided) and event.deferred and event.id not in self.estimates

    def _estimate(self, now: AgentState, made: Decided) -> float:
        if made.available is None:
            in_play = self.journal.problem.actions.encoding.mask(None, now.retired)
            made = made._replace(available=in_play)
        return self.chooser.estimate(self._words, now, made, self._repeats)
