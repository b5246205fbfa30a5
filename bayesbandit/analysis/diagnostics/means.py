"""Is the mean right for each action and context?

The test is the fair bet of `evidence`, on the ranks of a `Fit`: that the residuals of each group of
rounds are shifted by an amount of its own.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats
from scipy.special import logsumexp

from bayesbandit.analysis.diagnostics import groupings
from bayesbandit.analysis.diagnostics.evidence import normal_scores
from bayesbandit.analysis.diagnostics.groupings import Grouping, crossed
from bayesbandit.analysis.diagnostics.replay import POOL, Fit
from bayesbandit.analysis.diagnostics.rivals import Rivals
from bayesbandit.problem import Problem

_SHIFTS = np.outer([1, -1], [0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2]).ravel()
_HEAVY = 0.93
"""The variance over the squared interquartile range: 0.55 if normal, 1.3 for Student's t₃."""


class Misfit(NamedTuple):
    """Where the mean is most clearly wrong."""

    by: list[str]
    """The sources of the variables that show it."""
    where: str
    above: bool
    element: int | None
    """The flat place among a round's outcomes, if they are several and one stands out."""


class Means:
    """A *series* is one element of the outcomes, or the sum of a round's elements.

    The elements of a round may depend on each other, so winnings multiply only along a series.
    """

    def __init__(self, problem: Problem, fit: Fit, streams: np.ndarray) -> None:
        model, seen = problem.traced, fit.cells[:, 0] > 0
        self._problem, self._fit, self._size = problem, fit, model.size(model.outcomes)
        self._round, place = np.nonzero(seen)
        self._series = (streams % self._size)[seen]
        members = fit.cells[self._round, :, place]
        scores = normal_scores(members)
        self._scores, self._gains = scores[:, 0].copy(), _gains(scores, members > 0)
        self._noise, heavy = scores.var(1), self._heavy(seen)
        self._excess = np.where(heavy, self._scores, fit.excess[seen])
        self._variance = np.where(heavy, self._noise, fit.variance[seen])
        self._elements = slice(len(self._round))
        totals = normal_scores(fit.cells).sum(2) / np.sqrt(np.maximum((fit.cells > 0).sum(2), 1))
        if self._size > 1:
            self._add_totals(totals)
        self._groupings = groupings.by_action_and_context(problem, fit, totals[:, 0])
        self._winnings = np.array([*map(self._bet, self._groupings)])

    @property
    def p(self) -> float:
        """A bound on the chance of winning this much under the right model."""
        return float(np.exp(-max(logsumexp(self._winnings), 0)))

    def misfit(self) -> Misfit:
        """The group that is furthest off, in the grouping that won most."""
        best = self._groupings[self._winnings.argmax()]
        cells = self._cells(best)
        z = self._errors(cells)[0]
        entry = np.argmax(cells == np.abs(z).argmax())
        where = " and ".join(split.describe(self._round[entry]) for split in best.splits)
        by = sorted({split.variable.source for split in best.splits})
        element = int(self._series[entry])
        single = self._size > 1 and element < self._size
        return Misfit(by, where, bool(z[cells[entry]] > 0), element if single else None)

    def explains_scatter(self) -> bool:
        """Whether the shifts make up a third or more of the error in the variance."""
        cells, excess = self.rivals.cells, self._excess[self._elements]
        sizes = np.bincount(cells)
        predicted = (np.bincount(cells, self._variance[self._elements]) / sizes)[cells]
        precision = np.divide(1, predicted, np.zeros(len(cells)), where=predicted > 0)
        within = excess - (np.bincount(cells, excess) / sizes)[cells]
        before = precision @ excess**2 / len(cells)
        after = precision @ within**2 / max(len(cells) - len(sizes), 1)
        return bool(before - after > abs(before - 1) / 3)

    @cached_property
    def rivals(self) -> Rivals:
        """Time, against the action and context."""
        own, times = self._elements, groupings.by_time(self._problem, self._fit)
        entries = self._round[own], self._series[own], self._scores, self._noise
        return Rivals(*entries, self._groupings, times)

    def _heavy(self, seen: np.ndarray) -> np.ndarray:
        """The entries of series whose predictions have tails too heavy to average."""
        model, fit = self._problem.traced, self._fit
        real = [np.full(model.size([n]), model.sites[n].dtype.kind == "f") for n in model.outcomes]
        light = fit.variance[seen] < _HEAVY * fit.interquartile[seen] ** 2
        votes = np.bincount(self._series, np.where(light, -1, 1), self._size)
        overflows = ~np.isfinite(fit.excess[seen] + fit.variance[seen])
        return (np.concatenate(real) & (votes > 0))[self._series] | overflows

    def _add_totals(self, totals: np.ndarray) -> None:
        rounds, count = np.unique(self._round), len(totals)
        typical = np.bincount(self._series, self._variance) / np.bincount(self._series).clip(1)
        scale = np.sqrt(np.where(typical > 0, typical, 1))[self._series]
        excess = np.bincount(self._round, self._excess / scale, count)[rounds]
        variance = np.bincount(self._round, self._variance / scale**2, count)[rounds]
        self._excess, self._variance = np.r_[self._excess, excess], np.r_[self._variance, variance]
        self._gains = np.r_[self._gains, _gains(totals[rounds], np.ones((len(rounds), POOL), bool))]
        self._round = np.r_[self._round, rounds]
        self._series = np.r_[self._series, np.full(len(rounds), self._size)]

    def _cells(self, grouping: Grouping) -> np.ndarray:
        """A code for each group of each series."""
        return crossed(self._series, grouping.codes(self._round))

    def _bet(self, grouping: Grouping) -> float:
        """The log winnings of the grouping's stake, on every group being off and on a few."""
        cells = self._cells(grouping)
        count, series = len(cells), np.zeros(cells.max() + 1, int)
        series[cells] = self._series
        member = sparse.csc_array((np.ones(count), cells, np.arange(count + 1)))
        each = logsumexp(member @ self._gains, 1) - np.log(len(_SHIFTS))
        groups = np.bincount(series)
        chance = 1 / (1 + groups[series])
        few = np.logaddexp(np.log1p(-chance), np.log(chance) + each)
        won = logsumexp([np.bincount(series, x)[groups > 0] for x in (each, few)])
        won += np.log(grouping.weight / (2 * (self._size + (self._size > 1))))
        return float(won if won < 0 or self._confirmed(cells) else -np.inf)

    def _confirmed(self, cells: np.ndarray) -> bool:
        """Whether the values are off too. Skewed or wide noise can shift the ranks alone."""
        z, freedom = self._errors(cells)
        if freedom < len(cells) / 3:
            return False
        overall = stats.f.sf(np.mean(z**2), len(z), freedom)
        single = 2 * len(z) * stats.t.sf(np.abs(z).max(), freedom)
        return bool(min(overall, single) < 0.005 / len(self._groupings))

    def _errors(self, cells: np.ndarray) -> tuple[np.ndarray, int]:
        """Each cell's mean excess in standard errors, and the degrees of freedom of those."""
        sizes, sums = np.bincount(cells), np.bincount(cells, self._excess)
        squares = (self._excess - (sums / sizes)[cells]) ** 2
        predicted = (np.bincount(cells, self._variance) / sizes)[cells]
        ratios = np.divide(squares, predicted, np.zeros(len(cells)), where=predicted > 0)
        free = 1 - 1 / sizes[cells]
        # Overdispersion often grows with the variance, so it is also pooled among like entries.
        alike = np.bincount(self._quartile, ratios) / np.bincount(self._quartile, free).clip(1)
        inflation = alike.clip(max(1, ratios.sum() / max(free.sum(), 1)))[self._quartile]
        variance = np.maximum(*(np.bincount(cells, x) for x in (squares, inflation * predicted)))
        z = np.divide(sums, np.sqrt(variance), np.zeros(len(sums)), where=variance > 0)
        return z, len(cells) - len(sizes)

    @cached_property
    def _quartile(self) -> np.ndarray:
        return np.searchsorted(np.quantile(self._variance, [0.25, 0.5, 0.75]), self._variance)


def _gains(scores: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Log payoffs, (entries, shifts), from the scores of the members of each entry's pool."""
    means = [np.mean(np.exp(shift * scores), 1, where=members) for shift in _SHIFTS]
    return scores[:, :1] * _SHIFTS - np.log(np.stack(means, 1))
