"""What each event of a log does to the state, and what is known at a time."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesbandit.core.errors import DataError, InferenceWarning
from bayesbandit.export.rows import Observations
from bayesbandit.live.ageing import Ageing, ageing, decision_dates, outcome_date, table_dates, today
from bayesbandit.live.engine import LEFT_OUT, Engine, Learnt, Lesson
from bayesbandit.live.loads import load_of
from bayesbandit.live.state import AgentState
from bayesbandit.live.waiting import SETTLED_RUN, PartialEvidence, Waiting, with_conversions
from bayesbandit.live.warnings import Warner
from bayesbandit.numerics.keys import seed_words
from bayesbandit.numerics.trees import joined
from bayesbandit.policies.learner import Knowledge
from bayesbandit.store.events import Amended, Batch, Decided, Event, Notice, Outcome
from bayesbandit.store.log import EventLog

_STEPS_IN_WINDOW, _STEPS_IN_HALF_LIFE = 256, 64
"""Where following the clock is costly, it moves in steps."""
_RELEARNT_AT_ONCE = 20_000


class _Cached(NamedTuple):
    source: Knowledge
    settings: Any
    result: Any


class Follower:
    """Follows one log. All that it gives depends only on the log, the seed and the time."""

    def __init__(self, log: EventLog, engine: Engine, seed: int, warn: Warner) -> None:
        self.log, self.engine, self.problem = log, engine, log.problem
        self._words, self._warn = seed_words(seed).tobytes(), warn
        self._waiting = Waiting(self.problem)
        self._partial: _Cached | None = None
        self._faded: _Cached | None = None

    def start(self) -> AgentState:
        """Before the first event."""
        return AgentState(self.engine.start(self._words))

    def resume(self, now: AgentState) -> None:
        """Go on from a state that was saved."""
        if now.window is not None:
            self._waiting = Waiting(self.problem, self._events(now.held, now.seq))

    def recorded(self, now: AgentState) -> None:
        """Go on from this state, which the log has reached, and from none that followed it."""
        if now.window is not None:
            self._waiting = self._waiting.at(now)

    def replay(self, now: AgentState, events: list[Any], passing: bool = False) -> AgentState:
        """The state with one more event, or group of outcomes, that is in the log already.

        With `passing`, no one will act on it before the log's end is reached.
        """
        try:
            if isinstance(events[0], Amended):
                return self.after_amendments(now, events, passing)
            if len(events) > 1:
                return self.after_outcomes(now, events, lambda i: f"id {events[i].id}", True)[0]
            return self.after(now, events[0], lambda i: f"row {i} of a table", logged=True)[0]
        except DataError as error:
            raise self.log.misfit(getattr(events[0], "id", None), error) from None

    def after_decisions(self, now: AgentState, decisions: list[Decided]) -> AgentState:
        """As `after`, for many decisions."""
        for seq, made in enumerate(decisions if now.window else (), now.seq + 1):
            self._waiting.add(seq, made)
        n = len(decisions)
        return now._replace(seq=now.seq + n, next_id=now.next_id + n, pending=now.pending + n)

    def after_outcomes(
        self, now: AgentState, outcomes: list[Outcome], where: Any, logged: bool = False
    ) -> tuple[AgentState, list[float]]:
        """As `after`, for many outcomes that settle decisions."""
        if (n := len(outcomes)) == 1:
            after, reward = self.after(now, outcomes[0], where, logged)
            return after, [reward]
        rewards = self.engine.rewards(batch := self.engine.stack(outcomes), where, logged)
        after = now._replace(seq=now.seq + n, absorbed=now.absorbed + n, pending=now.pending - n)
        if now.window is None:
            return self._learn_all(after, outcomes, batch), rewards
        for seq, outcome in enumerate(outcomes, now.seq + 1):
            self._waiting.add(seq, outcome)
        return self._release(after, outcomes[0].time), rewards

    def after_amendments(
        self, now: AgentState, amendments: list[Amended], passing: bool = False
    ) -> AgentState:
        """As `after`. Where an outcome cannot be taken back, all are learnt again."""
        after = now._replace(seq=now.seq + len(amendments))
        learnt = [x for x in amendments if x.id < self._waiting.first(now)]
        for seq, amended in enumerate(amendments if now.window else (), now.seq + 1):
            self._waiting.add(seq, amended)
        if not learnt:
            return after
        reversible = self.problem.posterior.reversible and not self.engine.learner.has_memory
        if reversible and not any(map(_swamped, learnt)):
            for amended in learnt:
                dated = outcome_date(self.problem, after, amended.old)
                weight = ageing(self.problem, after.date, dated).weights
                for outcome, sign in ((amended.new, 1), (amended.old, -1)):
                    lesson = self._lesson(after, sign * weight, None)
                    after = after._replace(known=self._kept(self.engine.learn(lesson, outcome)))
            return after
        later = self.log.store.ids("amendment", after.seq) if passing else []
        if any(id < self._waiting.first(now) for _, id in later):  # That one will do it all.
            return after
        new = {x.id: x.new for x in amendments}
        return self._relearn(after, ((new.get(x.id, x), date) for x, date in self._learnt(now)))

    def after(
        self, now: AgentState, event: Event, where: Any = None, logged: bool = False
    ) -> tuple[AgentState, float]:
        """The state with one more event, and an outcome's reward. `DataError` for a misfit."""
        after = now.after(event)
        if isinstance(event, Outcome):
            new, reward = self._learn_one(after, event, logged)
            if now.window is None or event.source == "update":
                return new, reward
            self._waiting.add(after.seq, event)  # Learning from it has only checked it.
            return self._release(after, event.time), reward
        if isinstance(event, Batch):
            dates = table_dates(self.problem, now, event)
            after = self._learn_table(after, event, dates, where, logged)
            after = after._replace(loads=(*now.loads, load_of(event)))
        elif isinstance(event, Decided) and now.window is not None:
            self._waiting.add(after.seq, event)
        elif isinstance(event, Notice) and event.kind == "window" and after.window != now.window:
            time = event.time
            after = self._release(after if now.window else self._hold(after, time), time)
        return after, math.nan

    def at(self, now: AgentState, time: float) -> AgentState:
        """The state to act on: with the evidence of waiting decisions, and aged to this time."""
        if now.window is not None:
            now = self._with_waiting(now, time)
        if now.date is None:
            return now
        lag = today(self.problem, now, time) - now.date
        if not self.problem.posterior.cheap:
            lag -= lag % (self.problem.half_life_length / _STEPS_IN_HALF_LIFE)
        if lag <= 0:
            return now
        if not _holds(self._faded, now.known, lag):
            known = self._kept(self.engine.fade(self._lesson(now, 0, self.problem.lost(lag))))
            self._faded = _Cached(now.known, lag, known)
        return now._replace(known=self._faded.result, date=now.date + lag)  # type: ignore[union-attr]

    def observations(self, now: AgentState, time: float, most: int | None = None) -> Observations:
        """The posterior at this time, with the rows that it rests on.

        With `most`, it is as if the log had only so many of its latest events that do not wait.
        """
        start = max(0, (now.held if now.window else now.seq) - most) if most else 0
        lessons = [*self._learnt(now, start)]
        now = self._relearn(now._replace(window=None), lessons) if start else now
        present, dates = self.at(now, time), []
        batches: list[Any] = []
        for single, run in groupby(lessons, lambda pair: isinstance(pair[0], Outcome)):
            events, own = zip(*run, strict=True)
            batches += [self.engine.stack([*events])] if single else events
            dates += own

        def kept(dates: Any) -> Any:
            if present.date is None:
                return np.ones(np.shape(dates))
            return self.problem.kept(present.date - dates)

        rows, parts, dated = None, [], np.hstack([[], *dates])
        if batches:
            rows = joined([*map(self.engine.logged, batches)])
            rows, dated = jax.tree.map(lambda x, used=rows.weight > 0: x[used], (rows, dated))
            parts.append(rows._replace(weight=rows.weight * kept(dated)))
        if now.window is not None and (found := self._evidence(now, self._stepped(now, time))):
            waiting = self.engine.logged(self.engine.stack(found[0].outcomes))
            weights = waiting.weight * found[0].weights * kept(found[1].date)
            parts.append(waiting._replace(weight=weights))
        parts = [x._replace(weight=x.weight * self.problem.power) for x in parts]
        weighted = joined(parts) if parts else None
        rows = rows if len(dated) else None
        return Observations(present.known.belief, rows, dated, kept(dated), weighted)

    def _learnt(self, now: AgentState, start: int = 0) -> Iterator[tuple[Outcome | Batch, Any]]:
        """The outcomes that a state has learnt from, in order of arrival, with their dates.

        With a `start`, they are only those of decisions that come after so many events.
        """
        first = first_held = math.inf
        for seq, event in self.log.corrected(start, now.seq):
            if isinstance(event, Decided):
                first = min(first, event.id)
                if now.window is not None and seq > now.held:
                    first_held = min(first_held, event.id)
            elif isinstance(event, Batch):
                yield event, table_dates(self.problem, now, event)
            elif isinstance(event, Outcome) and (
                event.source == "update" or first <= event.id < first_held
            ):
                yield event, outcome_date(self.problem, now, event)

    def _with_waiting(self, now: AgentState, time: float) -> AgentState:
        time = self._stepped(now, time)
        settings = time, now.window, now.held
        if not (_holds(self._partial, now.known, settings) and self._waiting.changed > time):
            known, date = now.known, now.date
            if found := self._evidence(now, time):
                (outcomes, weights, counts), (_, fade, date) = found
                lesson = self._lesson(now, weights, fade)
                known = self._kept(self.engine.learn_all(lesson, outcomes, np.rint(counts)))
            self._partial = _Cached(now.known, settings, (known, date))
            self._waiting.changed = math.inf
        known, date = self._partial.result  # type: ignore[union-attr]
        return now._replace(known=known, date=date)

    def _stepped(self, now: AgentState, time: float) -> float:
        assert now.window is not None
        if self.problem.posterior.cheap and self._waiting.is_quick(now):
            return time
        return time - time % (now.window["seconds"] / _STEPS_IN_WINDOW)

    def _evidence(self, now: AgentState, time: float) -> tuple[PartialEvidence, Ageing] | None:
        places, shares = self._waiting.shares(now, time)
        if not len(places):
            return None
        dates = decision_dates(self.problem, now, *self._waiting.decisions(places))
        aged = ageing(self.problem, now.date, dates)
        evidence = self._waiting.evidence(now, time, places, shares, aged.weights)
        return (evidence, aged) if evidence.outcomes else None

    def _hold(self, now: AgentState, time: float) -> AgentState:
        """Start holding outcomes back, as if there had always been this window."""
        assert now.window is not None
        made: dict[int, tuple[int, float]] = {}
        settled: dict[int, Outcome] = {}
        for seq, event in self._events(0, now.seq - 1):
            if isinstance(event, Decided):
                made[event.id] = seq, event.time
            elif isinstance(event, Outcome) and event.id in made:
                settled[event.id] = event._replace(decided=made[event.id][1])
        first = next((id for id in made if id not in settled), now.next_id)
        latest = time - now.window["seconds"]
        young = [id for id, (_, then) in made.items() if id < first and then > latest]
        first = young[0] if first in made and 0 < len(young) < SETTLED_RUN else first
        now = now._replace(held=made[first][0] - 1 if first in made else now.seq, conversions=())
        self._waiting = Waiting(self.problem, self._events(min(now.held, now.seq - 1), now.seq - 1))
        before = now._replace(seq=now.seq - 1)
        earlier = [settled[id] for id in made if id < first]
        now = now._replace(conversions=with_conversions(self.problem, now, earlier))
        return now if len(earlier) == len(settled) else self._relearn(now, self._learnt(before))

    def _relearn(self, now: AgentState, lessons: Iterable[tuple[Any, Any]]) -> AgentState:
        now = now._replace(known=self.start().known, learnt=0, date=None)
        for single, run in groupby(lessons, lambda pair: isinstance(pair[0], Outcome)):
            while some := [*islice(run, _RELEARNT_AT_ONCE if single else 1)]:
                if single:
                    now = self._learn_all(now, [outcome for outcome, _ in some])
                else:
                    now = self._learn_table(now, some[0][0], some[0][1], None, True)
        return now

    def _release(self, now: AgentState, time: float) -> AgentState:
        outcomes, held = self._waiting.release(now, time)
        now = now._replace(held=held, conversions=with_conversions(self.problem, now, outcomes))
        return self._learn_all(now, outcomes)

    def _learn_one(
        self, now: AgentState, outcome: Outcome, logged: bool
    ) -> tuple[AgentState, float]:
        weight, fade, date = 1.0, None, None
        if self.problem.half_life is not None:
            dated = outcome_date(self.problem, now, outcome)
            weight, fade, date = ageing(self.problem, now.date, dated)
        learnt = self.engine.learn(self._lesson(now, weight, fade, logged), outcome)
        known = self._kept(learnt)
        return now._replace(known=known, learnt=now.learnt + 1, date=date), learnt.reward

    def _learn_all(
        self, now: AgentState, outcomes: list[Outcome], batch: Batch | None = None
    ) -> AgentState:
        if not outcomes:
            return now
        dates = np.array([outcome_date(self.problem, now, x) for x in outcomes])
        weights, fade, date = ageing(self.problem, now.date, dates)
        lesson, counts = self._lesson(now, weights, fade), np.ones(len(outcomes))
        known = self._kept(self.engine.learn_all(lesson, outcomes, counts, batch))
        return now._replace(known=known, learnt=now.learnt + len(outcomes), date=date)

    def _learn_table(
        self, now: AgentState, batch: Batch, dates: Any, where: Any, logged: bool
    ) -> AgentState:
        weights, fade, date = ageing(self.problem, now.date, dates)
        lesson = self._lesson(now, weights * batch.counts, fade, logged)
        known = self._kept(self.engine.learn_batch(lesson, batch, where))
        return now._replace(known=known, learnt=now.learnt + int(batch.counts.sum()), date=date)

    def _lesson(
        self, now: AgentState, weights: Any, fade: float | None, logged: bool = True
    ) -> Lesson:
        return Lesson(
            now.known, self._words, now.learnt, weights * self.problem.power, fade, logged
        )

    def _kept(self, learnt: Learnt) -> Knowledge:
        for name in learnt.troubles:
            if name == LEFT_OUT:
                self._warn(LEFT_OUT)
            elif not self.problem.improper(learnt.known.belief):  # No one can use that one.
                self._warn(self.problem.posterior.advice[name], InferenceWarning)
        return learnt.known

    def _events(self, after: int, last: int) -> Iterator[tuple[int, Event]]:
        return enumerate(self.log.since(after, last - after), after + 1)


def grouped(events: Iterator[Event]) -> Iterator[list[Event]]:
    """Each event in a list of its own, but outcomes that are learnt together in one."""
    for event in events:
        yield [event, *islice(events, getattr(event, "group", 1) - 1)]


def _holds(cached: _Cached | None, source: Knowledge, settings: Any) -> bool:
    return cached is not None and cached.source is source and cached.settings == settings


def _swamped(amended: Amended) -> bool:
    """Whether the old outcome is so large that taking it from a sum would leave its rounding."""
    old, new = (
        max(np.nan_to_num(np.abs(np.asarray(x, float))).max(initial=0) for x in outcome.y.values())
        for outcome in (amended.old, amended.new)
    )
    return bool(old > 1e6 * (new or 1))
