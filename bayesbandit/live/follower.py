"""What each entry of a log does to the standing, and what is known at a time."""

import math
from collections.abc import Callable, Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesbandit.live.ageing import Ageing, ageing, decision_dates, outcome_date, table_dates, today
from bayesbandit.live.engine import Engine, Learnt, Lesson
from bayesbandit.live.entries import Batch, Decided, Entry, Observations, Outcome, Remark, Standing
from bayesbandit.live.ledger import Ledger
from bayesbandit.live.loads import load_of
from bayesbandit.live.waiting import SETTLED_RUN, Evidence, Waiting, with_conversions
from bayesbandit.modeling.model import Row
from bayesbandit.policies.learner import Knowledge

_STEPS_IN_WINDOW, _STEPS_IN_HALF_LIFE = 256, 64
"""Where following the clock is costly, it moves in steps."""


class _Cached(NamedTuple):
    source: Knowledge
    settings: Any
    result: Any


class Follower:
    """Follows one log. All that it gives depends only on the log, the seed's `words` and the time.

    `report` is told the name of each trouble that a sampler meets.
    """

    def __init__(
        self, ledger: Ledger, engine: Engine, words: bytes, report: Callable[[str], None]
    ) -> None:
        self.ledger, self.engine, self.problem = ledger, engine, ledger.problem
        self._words, self._report = words, report
        self._waiting = Waiting(self.problem)
        self._partial: _Cached | None = None
        self._faded: _Cached | None = None

    def start(self) -> Standing:
        """Before the first entry."""
        return Standing(self.engine.start(self._words))

    def resume(self, now: Standing) -> None:
        """Go on from a standing that was saved."""
        if now.window is not None:
            self._waiting = Waiting(self.problem, self._entries(now.held, now.seq))

    def recorded(self, now: Standing) -> None:
        """Go on from this standing, which the log has reached, and from none that followed it."""
        if now.window is not None:
            self._waiting = self._waiting.at(now)

    def after(
        self, now: Standing, entry: Entry, where: Any = None, logged: bool = False
    ) -> tuple[Standing, float]:
        """The standing with one more entry, and an outcome's reward. `DataError` for a misfit."""
        after = now.after(entry)
        if isinstance(entry, Outcome):
            new, reward = self._learn_one(after, entry, logged)
            if now.window is None or entry.source == "update":
                return new, reward
            self._waiting.add(after.seq, entry)  # Learning from it has only checked it.
            return self._release(after, entry.time), reward
        if isinstance(entry, Batch):
            dates = table_dates(self.problem, now, entry)
            after = self._learn_table(after, entry, dates, where, logged)
            after = after._replace(loads=(*now.loads, load_of(entry)))
        elif isinstance(entry, Decided) and now.window is not None:
            self._waiting.add(after.seq, entry)
        elif isinstance(entry, Remark) and entry.kind == "window" and after.window != now.window:
            time = entry.body["time"]
            after = self._release(after if now.window else self._hold(after, time), time)
        return after, math.nan

    def at(self, now: Standing, time: float) -> Standing:
        """The standing to act on: with the evidence of waiting decisions, and aged to this time."""
        if now.window is not None:
            now = self._with_waiting(now, time)
        if now.date is None:
            return now
        lag = today(self.problem, now, time) - now.date
        if not self.problem.posterior.exact:
            lag -= lag % (self.problem.half_life_length / _STEPS_IN_HALF_LIFE)
        if lag <= 0:
            return now
        if not _holds(self._faded, now.known, lag):
            known = self._kept(self.engine.fade(self._lesson(now, 0, self.problem.lost(lag))))
            self._faded = _Cached(now.known, lag, known)
        return now._replace(known=self._faded.result, date=now.date + lag)  # type: ignore[union-attr]

    def observations(self, now: Standing, time: float) -> Observations:
        """The posterior at this time, with the rows that it rests on."""
        present, dates = self.at(now, time), []
        batches: list[Any] = []
        for single, run in groupby(self._learnt(now), lambda pair: isinstance(pair[0], Outcome)):
            entries, own = zip(*run, strict=True)
            batches += [self.engine.stack([*entries])] if single else entries
            dates += own

        def kept(dates: Any) -> Any:
            if present.date is None:
                return np.ones(np.shape(dates))
            return self.problem.kept(present.date - dates)

        rows, parts, dated = None, [], np.hstack([[], *dates])
        if batches:
            rows = _joined([*map(self.engine.logged, batches)])
            rows, dated = jax.tree.map(lambda x, used=rows.weight > 0: x[used], (rows, dated))
            parts.append(rows._replace(weight=rows.weight * kept(dated)))
        if now.window is not None and (found := self._evidence(now, self._stepped(now, time))):
            waiting = self.engine.logged(self.engine.stack(found[0].outcomes))
            weights = waiting.weight * found[0].weights * kept(found[1].date)
            parts.append(waiting._replace(weight=weights))
        weighted = _joined(parts) if parts else None
        rows = rows if len(dated) else None
        return Observations(present.known.belief, rows, dated, kept(dated), weighted)

    def _learnt(self, now: Standing) -> Iterator[tuple[Outcome | Batch, Any]]:
        """The outcomes that a standing has learnt from, in order of arrival, with their dates."""
        then, first_held = Standing(None), math.inf
        for seq, entry in self._entries(0, now.seq):
            if isinstance(entry, Decided) and now.window is not None and seq > now.held:
                first_held = min(first_held, entry.id)
            elif isinstance(entry, Batch):
                yield entry, table_dates(self.problem, then, entry)
            elif isinstance(entry, Outcome) and (entry.source == "update" or entry.id < first_held):
                yield entry, outcome_date(self.problem, then, entry)
            then = then.after(entry)

    def _with_waiting(self, now: Standing, time: float) -> Standing:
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

    def _stepped(self, now: Standing, time: float) -> float:
        assert now.window is not None
        if self.problem.posterior.exact and self._waiting.is_quick(now):
            return time
        return time - time % (now.window["seconds"] / _STEPS_IN_WINDOW)

    def _evidence(self, now: Standing, time: float) -> tuple[Evidence, Ageing] | None:
        places, shares = self._waiting.shares(now, time)
        if not len(places):
            return None
        dates = decision_dates(self.problem, now, *self._waiting.decisions(places))
        aged = ageing(self.problem, now.date, dates)
        evidence = self._waiting.evidence(now, time, places, shares, aged.weights)
        return (evidence, aged) if evidence.outcomes else None

    def _hold(self, now: Standing, time: float) -> Standing:
        """Start holding outcomes back, as if there had always been this window."""
        assert now.window is not None
        made: dict[int, tuple[int, float]] = {}
        settled: dict[int, Outcome] = {}
        for seq, entry in self._entries(0, now.seq - 1):
            if isinstance(entry, Decided):
                made[entry.id] = seq, entry.time
            elif isinstance(entry, Outcome) and entry.id in made:
                settled[entry.id] = entry._replace(decided=made[entry.id][1])
        first = next((id for id in made if id not in settled), now.next_id)
        latest = time - now.window["seconds"]
        young = [id for id, (_, then) in made.items() if id < first and then > latest]
        first = young[0] if first in made and 0 < len(young) < SETTLED_RUN else first
        now = now._replace(held=made[first][0] - 1 if first in made else now.seq, conversions=())
        self._waiting = Waiting(
            self.problem, self._entries(min(now.held, now.seq - 1), now.seq - 1)
        )
        earlier = [settled[id] for id in made if id < first]
        now = now._replace(conversions=with_conversions(self.problem, now, earlier))
        return now if len(earlier) == len(settled) else self._relearn(now)

    def _relearn(self, now: Standing) -> Standing:
        lessons = [*self._learnt(now._replace(seq=now.seq - 1))]
        now = now._replace(known=self.start().known, learnt=0, date=None)
        for entry, dates in lessons:
            if isinstance(entry, Batch):
                now = self._learn_table(now, entry, dates, None, True)
        return self._learn_all(now, [x for x, _ in lessons if isinstance(x, Outcome)])

    def _release(self, now: Standing, time: float) -> Standing:
        outcomes, held = self._waiting.release(now, time)
        now = now._replace(held=held, conversions=with_conversions(self.problem, now, outcomes))
        return self._learn_all(now, outcomes)

    def _learn_one(self, now: Standing, outcome: Outcome, logged: bool) -> tuple[Standing, float]:
        weight, fade, date = 1.0, None, None
        if self.problem.half_life is not None:
            dated = outcome_date(self.problem, now, outcome)
            weight, fade, date = ageing(self.problem, now.date, dated)
        learnt = self.engine.learn(self._lesson(now, weight, fade, logged), outcome)
        known = self._kept(learnt)
        return now._replace(known=known, learnt=now.learnt + 1, date=date), learnt.reward

    def _learn_all(self, now: Standing, outcomes: list[Outcome]) -> Standing:
        if not outcomes:
            return now
        dates = np.array([outcome_date(self.problem, now, x) for x in outcomes])
        weights, fade, date = ageing(self.problem, now.date, dates)
        lesson, counts = self._lesson(now, weights, fade), np.ones(len(outcomes))
        known = self._kept(self.engine.learn_all(lesson, outcomes, counts))
        return now._replace(known=known, learnt=now.learnt + len(outcomes), date=date)

    def _learn_table(
        self, now: Standing, batch: Batch, dates: Any, where: Any, logged: bool
    ) -> Standing:
        weights, fade, date = ageing(self.problem, now.date, dates)
        lesson = self._lesson(now, weights * batch.counts, fade, logged)
        known = self._kept(self.engine.learn_batch(lesson, batch, where))
        return now._replace(known=known, learnt=now.learnt + int(batch.counts.sum()), date=date)

    def _lesson(
        self, now: Standing, weights: Any, fade: float | None, logged: bool = True
    ) -> Lesson:
        return Lesson(now.known, self._words, now.learnt, weights, fade, logged)

    def _kept(self, learnt: Learnt) -> Knowledge:
        for name in learnt.troubles:
            self._report(name)
        return learnt.known

    def _entries(self, after: int, last: int) -> Iterator[tuple[int, Entry]]:
        return enumerate(islice(self.ledger.since(after), last - after), after + 1)


def _joined(parts: list[Row]) -> Row:
    return jax.tree.map(lambda *x: np.concatenate(x), *parts)


def _holds(cached: _Cached | None, source: Knowledge, settings: Any) -> bool:
    return cached is not None and cached.source is source and cached.settings == settings
