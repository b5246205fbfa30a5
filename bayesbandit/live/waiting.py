"""Decisions whose outcomes may not all be in yet, and the evidence that they give meanwhile.

Once `expire` has said that silence means some outcome, the outcomes that arrive early are a biased
sample. They wait here, and enter the posterior when every earlier decision is settled.
"""

import math
from array import array
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesbandit.live.delays import FEWEST_DELAYS, MOST_DELAYS, Delays
from bayesbandit.live.state import AgentState
from bayesbandit.problem import Problem
from bayesbandit.store.events import Amended, Decided, Event, Outcome

SETTLED_RUN = 20
"""So many young decisions in a row, all settled, show that silence is not the rule."""
_FEWEST_TRIALS = 5
"""With fewer in a context, conversions would often outnumber the trials and so count too much."""


class PartialEvidence(NamedTuple):
    """What waiting decisions show, as outcomes that each stand for some of them."""

    outcomes: list[Outcome]
    weights: np.ndarray
    counts: np.ndarray
    """The weights, were nothing forgotten."""


class Waiting:
    """The decisions that a log made after some point, in order, with the outcomes they have had.

    A state's `held` says where those that still wait begin. Events that are added and then
    never recorded must be taken out with `at`.
    """

    def __init__(self, problem: Problem, events: Iterable[tuple[int, Event]] = ()) -> None:
        self.problem = problem
        self._plain_arms = problem.actions.encoding.one_arm and not problem.traced.contexts
        self._events: list[tuple[int, Event]] = []
        self._made: list[Decided] = []
        self._places: dict[int, int] = {}
        self._outcomes: dict[int, Outcome] = {}
        self._groups: dict[Any, int] = {}
        """A number for each action, context and policy's memo that came together."""
        self._seq, self._id, self._group = (array("q") for _ in range(3))
        self._time, self._arrival, self._y = (array("d") for _ in range(3))
        self._settled = 0
        self.changed = -math.inf
        """No event added since this was last set matters before this time."""
        for seq, event in events:
            self.add(seq, event)

    def add(self, seq: int, event: Event) -> None:
        """Take note of the log's event number `seq`, if it concerns a decision here."""
        if isinstance(event, Decided):
            self._events.append((seq, event))
            self.changed = min(self.changed, math.nextafter(event.time, math.inf))
            self._places[event.id] = len(self._made)
            self._made.append(event)
            self._seq.append(seq)
            self._id.append(event.id)
            self._group.append(self._groups.setdefault(_group(event), len(self._groups)))
            self._time.append(event.time)
            self._arrival.append(math.inf)
            self._y.append(math.nan)
        elif isinstance(event, Outcome) and (i := self._places.get(event.id)) is not None:
            self._events.append((seq, event))
            self.changed = min(self.changed, event.time)
            self._settle(i, event)
        elif isinstance(event, Amended) and (i := self._places.get(event.id)) is not None:
            self._events.append((seq, event))
            self.changed = -math.inf
            self._settle(i, event.new)

    def first(self, now: AgentState) -> int:
        """The id from which decisions' outcomes are not yet in the posterior."""
        span = self._span(now) if now.window else ()
        return self._id[span[0]] if span else now.next_id

    def at(self, now: AgentState) -> "Waiting":
        """Without the events after a recorded state, and at times those it is done with."""
        while self._events and self._events[-1][0] > now.seq:
            self._undo(self._events[-1][1])
            self._events.pop()
        if self._span(now).start <= max(1000, len(self._made) // 2):
            return self
        return Waiting(self.problem, [x for x in self._events if x[0] > now.held])

    def release(self, now: AgentState, time: float) -> tuple[list[Outcome], int]:
        """The outcomes that need wait no longer, in order of decision, and the new `held`."""
        span = self._span(now)
        if now.window is None:
            return [self._outcomes[i] for i in span if i in self._outcomes], now.seq
        self._settled = max(self._settled, span.start)
        while self._settled in self._outcomes:
            self._settled += 1
        if (end := self._settled) < span.stop:
            latest = time - now.window["seconds"]
            if self._time[end] <= latest:  # The rest of an expiry will follow, to go in one batch.
                return [], now.held
            young = next((i for i in range(span.start, end) if self._time[i] > latest), end)
            end = end if end - young >= SETTLED_RUN else young
        held = self._seq[end] - 1 if end < span.stop else now.seq
        return [self._outcomes[i] for i in range(span.start, end)], held

    def is_quick(self, now: AgentState) -> bool:
        """Whether the evidence can be worked out afresh for every decision."""
        plain = self._has_few_groups(span := self._span(now)) and self.problem.traced.binary
        return len(span) <= (50_000 if plain else 2000)

    def shares(self, now: AgentState, time: float) -> tuple[np.ndarray, np.ndarray]:
        """The places of the decisions that count at a time, and how much of a trial each is.

        A young one is the share of conversions that come within its age, where that is known.
        """
        assert now.window is not None
        span, silence = self._span(now), now.window["y"]
        made, arrival, y, group = (
            np.array(x[span.start : span.stop])
            for x in (self._time, self._arrival, self._y, self._group)
        )
        old = made <= time - now.window["seconds"]
        shares = old * 1.0 if silence is not None else old * (arrival <= time) * 1.0
        if silence is not None and self.problem.traced.binary:
            converted = (arrival <= time) & (y != _value(silence))
            recent = np.stack([made, arrival], 1)[converted & old]
            known = np.append(now.conversions, recent).reshape(-1, 2)[-MOST_DELAYS:]
            if len(known) >= FEWEST_DELAYS:
                delays, last = Delays.of(known), np.append(known[:, 1], arrival[converted]).max()
                covered = delays.covered(time, min(last, time))
                shares[~old] = delays.within(covered - made[~old])
                counts = old | (made < covered)
                if not self._has_few_groups(span):
                    enough = np.bincount(group, shares * counts)[group] >= _FEWEST_TRIALS
                    counts &= enough | (shares == 1)
                return span.start + np.flatnonzero(counts), shares[counts]
        return span.start + np.flatnonzero(shares), shares[shares > 0]

    def decisions(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some decisions' ids and times."""
        return np.array(self._id)[places], np.array(self._time)[places]

    def evidence(
        self, now: AgentState, time: float, places: np.ndarray, shares: np.ndarray, kept: np.ndarray
    ) -> PartialEvidence:
        """From the result of `shares`, and what each of those decisions keeps under a half-life."""
        assert now.window is not None
        silence, arrived = now.window["y"], np.array(self._arrival)[places] <= time
        if silence is None or not self.problem.traced.binary:
            outcomes = [
                self._outcomes[i] if known else self._with(i, silence)
                for i, known in zip(places.tolist(), arrived, strict=True)
            ]
            return PartialEvidence(outcomes, kept, shares)
        converted = arrived & (np.array(self._y)[places] != _value(silence))
        _, firsts, group = np.unique(np.array(self._group)[places], True, True)
        order = firsts.argsort()  # The groups' own numbers depend on when the store was opened.

        def totals(weights: Any) -> np.ndarray:
            wins, trials = (np.bincount(group, x * weights)[order] for x in (converted, shares))
            return np.append(wins, np.maximum(trials - wins, 0))

        weights, counts, size = totals(kept), totals(1.0), len(order)
        answers = dict.fromkeys(silence, 1 - _value(silence)), silence
        rows, firsts = np.flatnonzero(weights + counts), places[firsts[order]]
        outcomes = [self._with(firsts[i % size], answers[i // size]) for i in rows.tolist()]
        return PartialEvidence(outcomes, weights[rows], counts[rows])

    def _settle(self, i: int, outcome: Outcome) -> None:
        self._outcomes[i], self._arrival[i] = outcome._replace(decided=self._time[i]), outcome.time
        if self.problem.traced.binary:
            self._y[i] = _value(outcome.y)

    def _undo(self, event: Any) -> None:
        i = self._places.get(event.id, len(self._made))
        self._settled, self.changed = 0, -math.inf
        if isinstance(event, Amended):
            self._settle(i, event.old)
            return
        if isinstance(event, Outcome):
            self._outcomes.pop(i, None)
            self._arrival[i] = math.inf
            return
        del self._made[i:], self._seq[i:], self._id[i:], self._group[i:]
        del self._time[i:], self._arrival[i:], self._y[i:]
        self._places.pop(event.id, None)

    def _has_few_groups(self, span: range) -> bool:
        return self._plain_arms and not any(_memo(self._made[i]) for i in span[-5:])

    def _span(self, now: AgentState) -> range:
        return range(bisect_right(self._seq, now.held), bisect_right(self._seq, now.seq))

    def _with(self, place: int, y: Any) -> Outcome:
        made = self._made[place]
        numbers = self.problem.admission.numbers(y, made.action)
        return Outcome(made.id, made.action, made.context, numbers, made.policy, made.memo)


def with_conversions(
    problem: Problem, now: AgentState, outcomes: list[Outcome]
) -> tuple[float, ...]:
    """The state's `conversions`, with those among some more outcomes."""
    if now.window is None or now.window["y"] is None or not problem.traced.binary:
        return now.conversions
    silence = _value(now.window["y"])
    new = [x for x in outcomes if x.source == "observe" and _value(x.y) != silence]
    return (*now.conversions, *(time for x in new for time in (x.decided, x.time)))[
        -2 * MOST_DELAYS :
    ]


def _value(y: dict[str, Any]) -> float:
    return float(*y.values())


def _memo(made: Decided) -> float:
    return 0.0 if math.isnan(made.memo) else made.memo


def _group(made: Decided) -> Any:
    action = made.action.tobytes() if isinstance(made.action, np.ndarray) else made.action
    return action, _memo(made), *(x.tobytes() for x in jax.tree.leaves(made.context))
