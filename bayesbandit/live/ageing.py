"""When each outcome's decision was made, and what the outcome still weighs under a half-life.

A *date* is a number of rounds, or under a half-life in clock time, of seconds. Every decision is a
round, and so is every outcome that was chosen elsewhere.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesbandit.live.state import AgentState
from bayesbandit.problem import Problem
from bayesbandit.store.events import Batch, Outcome


class Ageing(NamedTuple):
    """How new rows join a posterior."""

    weights: Any
    """The share of each new row that counts."""
    fade: float | None
    """The share of their weight that the earlier rows lose."""
    date: float | None
    """The date at which all the weights then hold."""


def ageing(problem: Problem, before: float | None, dates: Any) -> Ageing:
    """For rows of these dates, where the earlier rows' weights hold at the date `before`."""
    if problem.half_life is None:
        return Ageing(np.ones(np.shape(dates)), None, None)
    newest = float(np.max(dates))
    before = newest if before is None else before
    date = max(before, newest)
    return Ageing(problem.kept(date - dates), problem.lost(date - before), date)


def today(problem: Problem, now: AgentState, time: float) -> float:
    """The date at a clock time."""
    return time if problem.ages_by_clock else now.rounds


def decision_dates(problem: Problem, now: AgentState, ids: Any, times: Any) -> Any:
    """The dates of decisions that were made, with these ids and clock times."""
    if problem.ages_by_clock:
        return times
    if not now.surplus:
        return ids + 1
    firsts, extra = zip((0, 0), *now.surplus, strict=True)
    return ids + 1 + np.take(extra, np.searchsorted(firsts, ids, "right") - 1)


def outcome_date(problem: Problem, now: AgentState, outcome: Outcome) -> float:
    """The date of the decision behind an outcome."""
    time = outcome.time if outcome.source == "update" else outcome.decided
    return decision_dates(problem, now, outcome.id, time)


def table_dates(problem: Problem, now: AgentState, batch: Batch) -> np.ndarray:
    """The dates of the rows of a table that is loaded at `now`, or was before.

    Rows with equal times are simultaneous, and so are undated totals. Other rows are in order.
    """
    times = np.full(len(batch.counts), batch.time) if batch.times is None else batch.times
    if problem.ages_by_clock:
        return np.minimum(times, batch.time)
    before = decision_dates(problem, now, batch.id, None) - 1
    if batch.times is None and not batch.totals:
        return before + batch.counts.cumsum()
    moments = np.unique(times, return_inverse=True)[1]
    return before + np.bincount(moments, batch.counts).cumsum()[moments]
