"""How long conversions take to be reported, whether one by one or in batches."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy

FEWEST_DELAYS, MOST_DELAYS = 20, 1000
"""How many conversions' delays must be known before they are used, and how many are kept."""
_BURST, _MOST_REPORTS = 4, 30
"""Pauses of so many mean gaps between conversions show batches. So many of those are used."""


class Delays(NamedTuple):
    """The share of conversions that a report holds, by the age of their decisions."""

    ages: np.ndarray
    shares: np.ndarray
    period: float = 0.0
    """The usual time between batches; 0 if conversions are reported as they come."""
    longest: float = 0.0

    @classmethod
    def of(cls, conversions: np.ndarray) -> "Delays":
        """From rows of the time of a decision, and the time when its conversion was reported."""
        return _fitted(conversions.tobytes())

    def covered(self, time: float, last_report: float) -> float:
        """The time up to which silence means that nothing has happened.

        Between batches it means nothing. A batch that is long overdue is taken to have been empty.
        """
        if not self.period:
            return time
        waited = time - last_report
        overdue = waited > max(1.5 * self.period, 1.1 * self.longest)
        return last_report + overdue * (waited - waited % self.period)

    def within(self, ages: np.ndarray) -> np.ndarray:
        """The share at each age."""
        return np.append(0, self.shares)[np.searchsorted(self.ages, ages, "right")]


@lru_cache(8)
def _fitted(conversions: bytes) -> Delays:
    made, arrival = np.frombuffer(conversions).reshape(-1, 2).T
    times = np.sort(arrival)
    gaps = np.diff(times)
    ordered = np.sort(gaps)
    period = ordered[np.searchsorted(ordered.cumsum(), gaps.sum() / 2)]  # The median over time.
    if period <= _BURST * gaps.mean():
        return Delays(np.sort(arrival - made), np.arange(1, len(made) + 1) / len(made))
    # A delay includes the wait for its batch. What each batch held, by age, does not.
    reports = times[np.append(gaps > period / 4, True)][-_MOST_REPORTS:, None]
    earlier = made < reports
    ages, which, counts = np.unique(
        (reports - made)[earlier], return_inverse=True, return_counts=True
    )
    if not len(ages):
        return Delays(np.zeros(1), np.ones(1), period, gaps.max())
    held = np.bincount(which, (arrival <= reports)[earlier]) / counts
    return Delays(
        ages, scipy.optimize.isotonic_regression(held, weights=counts).x, period, gaps.max()
    )
