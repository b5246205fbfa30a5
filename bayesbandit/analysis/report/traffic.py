"""What one pass over a log shows: traffic and reward over time, and the gain over the holdout."""

import heapq
import math
import random
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesbandit.store.base import Record, Store
from bayesbandit.store.tally import MOST_PENDING, Tally

_WIDTHS = [1, 5, 15, 60, 300, 900, 3600, 10_800, 21_600, *(86_400 * 2**i for i in range(20))]
"""The seconds in a period. Each divides the next."""
_MOST_PERIODS, _MOST_CONTEXTS = 60, 1000
MADE, PENDING, PAID, TOTAL, SQUARES = range(5)
"""The sums of a period: decisions, those that wait, those with a reward, and those rewards."""


class Gain(NamedTuple):
    """The mean reward under the policy less that in the holdout, with a 95% interval."""

    value: float
    lower: float
    upper: float
    holdout_mean: float
    held: int
    others: int


class Traffic(Tally):
    """`rewards` gives those of the rows of a table, if there is a model to say."""

    def __init__(self, store: Store, rewards: Callable[[Record], Any] | None) -> None:
        super().__init__()
        self._store, self._rewards, self._random = store, rewards, random.Random(0).random
        self.width, self.first, self.last = _WIDTHS[0], math.inf, -math.inf
        self._sums: dict[tuple[int, Any, Any], list[float]] = defaultdict(lambda: [0.0] * 5)
        """By period, label, and holdout group."""
        self._sample: list[tuple[float, float, Any]] = []
        self._ends = [math.inf, -math.inf]
        self.amended: dict[Any, dict[str, Any]] = {}
        """By id, outcomes as last corrected. Set first, so that an old value leaves no trace."""

    def add(self, record: Record) -> None:
        super().add(record)
        kind, id, body = record
        if kind == "decision" or (kind == "outcome" and body["source"] == "update"):
            self._cell(body["time"], body)[MADE] += 1
            self._cell(body["time"], body)[PENDING] += 1
            if "context" in body:
                self._consider(1, lambda: body["context"])
        if kind == "outcome":
            self._pay(id, self.amended.get(id, body), 1)
        elif kind == "table":
            self._add_table(record)

    def periods(self) -> tuple[np.ndarray, dict[Any, np.ndarray]]:
        """When each period starts, and by label the sums of each."""
        if not self._sums:
            return np.zeros(0), {}
        first, last = int(self.first // self.width), int(self.last // self.width)
        sums: dict[Any, np.ndarray] = defaultdict(lambda: np.zeros((last - first + 1, 5)))
        for (period, label, _), cell in self._sums.items():
            sums[label][period - first] += cell
        return np.arange(first, last + 1) * self.width, sums

    def contexts(self) -> tuple[list[Any], np.ndarray, bool]:
        """Recorded contexts, their weights, and whether they are a sample (by priority) of more."""
        sampled = len(self._sample) > _MOST_CONTEXTS
        kept, least = self._sample[sampled:], self._sample[0][0] if sampled else 0
        return [x for *_, x in kept], np.array([max(n, least) for _, n, _ in kept]), sampled

    def gain(self) -> Gain | None:
        """From the first periods, in which hardly any decisions wait. None if there are none.

        Times with different shares in the holdout are compared apart.
        """
        cells = [(*key, cell) for key, cell in self._sums.items() if key[2]]
        order = sorted({period for period, *_ in cells})
        totals = np.zeros((len(order), 5))
        for period, *_, cell in cells:
            totals[order.index(period)] += cell
        totals = totals.cumsum(0)
        fair = np.flatnonzero(totals[:, PENDING] <= MOST_PENDING * totals[:, MADE])
        strata: dict[float, np.ndarray] = defaultdict(lambda: np.zeros((2, 3)))
        for period, _, (share, held), cell in cells if len(fair) else ():
            strata[share][int(held)] += np.multiply(cell[PAID:], period <= order[fair[-1]])
        if not (both := [x for x in strata.values() if x[:, 0].all()]):
            return None
        count, total, squares = np.moveaxis(np.array(both), 2, 0)
        means, shares = total / count, count.sum(1) / count.sum()
        # As Agresti and Caffo do, add a reward at each end, so that rare events get wide intervals.
        low, high = self._ends if self._ends[0] < self._ends[1] else np.add(self._ends, [-1, 1])
        centre = (total + low + high) / (count + 2)
        variance = ((squares + low**2 + high**2) / (count + 2) - centre**2).clip(0) / (count + 1)
        value, middle = (shares @ (x[:, 0] - x[:, 1]) for x in (means, centre))
        reach = 1.96 * np.sqrt(shares**2 @ variance.sum(1))
        ends = min(value, middle - reach), max(value, middle + reach)
        return Gain(value, *ends, shares @ means[:, 1], *map(int, count.sum(0)[::-1]))

    def _cell(self, time: float, body: dict[str, Any]) -> list[float]:
        self.first, self.last = min(self.first, time), max(self.last, time)
        while self.last - self.first > _MOST_PERIODS * self.width:
            narrow, self.width = self.width, _WIDTHS[_WIDTHS.index(self.width) + 1]
            old, self._sums = self._sums, defaultdict(lambda: [0.0] * 5)
            for (period, *rest), cell in old.items():
                key: Any = period * narrow // self.width, *rest
                self._sums[key] = [a + b for a, b in zip(self._sums[key], cell, strict=True)]
        group = tuple(body.get("holdout", ()))
        return self._sums[int(time // self.width), self.label(body["action"]), group]

    def _pay(self, id: Any, body: dict[str, Any], count: float) -> None:
        time = body["time"] if body["source"] == "update" else body.get("decided")
        if time is None:  # Version 1 left it to the decision's record.
            time = self._store.find("decision", id).body["time"]  # type: ignore[union-attr]
        cell = self._cell(time, body)
        cell[PENDING] -= count
        if (reward := body.get("reward")) is not None and math.isfinite(reward):
            for place, x in enumerate((1, reward, reward * reward), PAID):
                cell[place] += count * x
            self._ends = [min(self._ends[0], reward), max(self._ends[1], reward)]

    def _add_table(self, record: Record) -> None:
        body = record.body
        counts, given = body.get("count") or [1] * len(body["action"]), body.get("context")

        def context(i: int) -> Any:
            return {k: x[i] for k, x in given.items()} if isinstance(given, dict) else given[i]  # type: ignore[index]

        for i, count in enumerate(counts if given else ()):
            self._consider(count, lambda i=i: context(i))  # type: ignore[misc]
        if "times" in body:
            rewards = self._rewards(record) if self._rewards else [None] * len(counts)
            for code, time, count, reward in zip(
                body["action"], body["times"], counts, rewards, strict=True
            ):
                row = {"action": body["actions"][code], "time": time, "source": "update"}
                self._cell(time, row)[MADE] += count
                self._cell(time, row)[PENDING] += count
                self._pay(None, row | {"reward": reward}, count)

    def _consider(self, count: float, context: Callable[[], Any]) -> None:
        priority, full = count / (1 - self._random()), len(self._sample) > _MOST_CONTEXTS
        if not full or priority > self._sample[0][0]:
            keep: Any = heapq.heapreplace if full else heapq.heappush
            keep(self._sample, (priority, count, context()))
