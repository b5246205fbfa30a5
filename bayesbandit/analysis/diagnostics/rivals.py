"""Do residuals follow time, or the action and context? Where those shift, each mimics the other."""

from typing import NamedTuple

import numpy as np

from bayesbandit.analysis.diagnostics.groupings import Grouping, crossed

_EFFECTS = np.array([0.01, 0.1, 1, 10])
"""Prior variances of a group's shift, relative to the noise."""
_DECISIVE = 6.0
"""A log Bayes factor."""
_MOST_REFINEMENTS = 4


class _Explanation(NamedTuple):
    evidence: float
    cells: np.ndarray


class Rivals:
    """Each side sorts the entries into cells for as long as that pays. The other gets what is left.

    The arrays have a number for each entry. `noise` is the predicted variance of its score.
    """

    def __init__(
        self,
        rounds: np.ndarray,
        series: np.ndarray,
        scores: np.ndarray,
        noise: np.ndarray,
        by_given: list[Grouping],
        by_time: list[Grouping],
    ) -> None:
        self._rounds, self._scores, self._noise = rounds, scores, noise
        self._series = np.unique(series, return_inverse=True)[1]
        given, time = self._refined(by_given), self._refined(by_time)
        self.cells = given.cells
        """Groups of entries with about the same action and context."""
        self.follows_time = time.evidence > _DECISIVE
        """Whether residuals change with time, be that through the action and context or not."""
        self.needs_time = self._adds(time, by_time, given)
        """Whether they do so in a way that action and context cannot explain."""
        self.needs_given = self._adds(given, by_given, time)
        """Whether they change with action or context in a way that time cannot explain."""

    def _refined(self, options: list[Grouping]) -> _Explanation:
        total, cells = 0.0, self._series
        for _ in range(_MOST_REFINEMENTS if options else 0):
            rest = self._rest(cells)
            finer = (crossed(cells, x.codes(self._rounds)) for x in options)
            gain, best = max(((_within(rest, cells, x), x) for x in finer), key=lambda x: x[0])
            if gain <= 0:
                break
            total, cells = total + gain, best
        return _Explanation(total, cells)

    def _adds(self, own: _Explanation, options: list[Grouping], rival: _Explanation) -> bool:
        """Whether one side fits far better than its rival, or finds shifts in the rival's cells."""
        rest, gains = self._rest(rival.cells), [own.evidence - rival.evidence]
        for grouping in (x for x in options if x.splits):
            groups = crossed(self._series, grouping.codes(self._rounds))
            finer, count = crossed(rival.cells, groups), len(np.unique(grouping.splits[-1].codes))
            common = _across(rest, rival.cells, finer, groups) * (1 - 1 / count)
            gains += [_within(rest, rival.cells, finer), common]
        return bool(max(gains) > _DECISIVE)

    def _rest(self, cells: np.ndarray) -> np.ndarray:
        """The scores about their cell's mean, in units of its noise."""
        sizes = np.bincount(cells)
        rest = self._scores - (np.bincount(cells, self._scores) / sizes)[cells]
        found = np.bincount(cells, rest**2) / (sizes - 1).clip(1)
        variance = np.maximum(found, np.bincount(cells, self._noise) / sizes)
        return rest / np.sqrt(variance.clip(1e-9))[cells]


def _within(rest: np.ndarray, cells: np.ndarray, finer: np.ndarray) -> float:
    """The log Bayes factor for a shift of its own in each part of each cell."""
    free = 1 - np.bincount(finer, 1 / np.bincount(cells)[cells])
    return _evidence(np.bincount(finer, rest), np.bincount(finer), free)


def _across(rest: np.ndarray, cells: np.ndarray, finer: np.ndarray, groups: np.ndarray) -> float:
    """The same, for a shift in each group that is common to its parts in all cells."""
    sizes = np.bincount(groups, 1 - np.bincount(finer)[finer] / np.bincount(cells)[cells])
    return _evidence(np.bincount(groups, rest), sizes, np.ones(len(sizes)))


def _evidence(sums: np.ndarray, sizes: np.ndarray, free: np.ndarray) -> float:
    explained = sums**2 @ (1 / np.add.outer(sizes, 1 / _EFFECTS))
    return float((explained - free @ np.log1p(np.outer(sizes, _EFFECTS))).max() / 2)
