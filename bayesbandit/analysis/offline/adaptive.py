"""Estimates and intervals that hold where the logging policy learnt as it went."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from bayesbandit.analysis.offline.intervals import Terms
from bayesbandit.analysis.offline.logs import Log
from bayesbandit.analysis.offline.rewards import modelled
from bayesbandit.analysis.offline.targets import TargetPolicy

_BETS = scipy.special.expit(np.linspace(-9, 4, 27))
"""The shares of its wealth that each of a mixture of gamblers stakes."""
_FIRST_BLOCK, _GROWTH = 20, 1.3


class Estimate(NamedTuple):
    """A row of the result."""

    value: float
    lower: float
    upper: float
    ess: float


def by_arm(log: Log, shares: np.ndarray, action: np.ndarray, level: float) -> dict[str, Estimate]:
    """For `shares @ means`, in a log with no contexts. The shares may be negative.

    An arm's rewards are weighed by one over the root of their propensities. Then every round adds
    the same variance, however rare the arm has become, and the estimate stays normal.
    """
    (low, high), rows, used = log.ends, [], np.flatnonzero(shares)
    for arm in used:
        y, weight = log.y[action == arm], log.propensity[action == arm] ** -0.5
        if not len(y):
            rows.append([(low + high) / 2, low, high] * 2 + [0])
            continue
        terms = Terms(y, weight, np.ones(len(y)), low, high)
        sequence = _sequence(y, np.ones(len(y)), log.ends, (1 - level) / len(used))
        size = weight.sum() ** 2 / (weight @ weight)
        rows.append([terms.mean(), *terms.interval(level, 1.0), y.mean(), *sequence, size])
    table, shares = np.reshape(rows, (-1, 7)), shares[used]
    ess = (
        np.abs(shares).sum() ** 2 / (shares**2 / table[:, 6]).sum()
        if table[:, 6].all() and len(used)
        else 0.0
    )
    found = {}
    # Errors that are nearly normal add as squares. Bounds that must all hold add as they are.
    for name, columns, order in (("dr", table[:, :3], 2), ("sequence", table[:, 3:6], 1)):
        gaps = shares[:, None] * (columns[:, 1:] - columns[:, :1])
        below, above = (np.linalg.norm(x, order) for x in (gaps.min(1), gaps.max(1)))
        value = shares @ columns[:, 0]
        found[name] = Estimate(value, value - below, value + above, ess)
    return found


def by_round(
    log: Log, targets: Sequence[TargetPolicy], features: "scipy.sparse.csr_array", level: float
) -> dict[str, Estimate]:
    """For the first target's value, less the second's if there is one, in any log.

    The reward model, and a weight that evens out the variance, come from earlier rounds only. So
    neither depends on the round that it is used in.
    """
    count, (low, high) = len(log.y), log.ends
    ratios, signs = np.array([x.logged / log.propensity for x in targets]), (1, -1)[: len(targets)]
    net, scored, weight = np.dot(signs, ratios), np.zeros(count), np.ones(count)
    start, stop, reach = 0, _FIRST_BLOCK, []
    while start < count:
        block, train = slice(start, stop), (np.arange(count) < start).astype(float)
        value, predicted = np.array([modelled(log, x, features, train) for x in targets]).swapaxes(
            0, 1
        )[..., block]
        base = np.dot(signs, value - ratios[:, block] * predicted)
        scored[block] = base + net[block] * log.y[block]
        weight[block] = np.mean(np.append(net[start // 2 : start] ** 2, 1)) ** -0.5
        reach.append(base + np.outer(log.ends, net[block]))
        start, stop = stop, int(stop * _GROWTH)
    could = np.hstack(reach)
    terms = Terms(scored, weight, np.ones(count), could.min(), could.max())
    ess = np.abs(net * weight).sum() ** 2 / max(np.square(net * weight).sum(), 1e-300)
    ends = [_sequence(log.y, x, (low, high), (1 - level) / len(targets)) for x in ratios]
    lower, upper = ends[0] if len(ends) == 1 else np.subtract(ends[0], ends[1][::-1])
    return {
        "dr": Estimate(terms.mean(), *terms.interval(level, 1.0), ess),
        "sequence": Estimate(float(np.clip(terms.mean(), lower, upper)), lower, upper, ess),
    }


def _sequence(
    y: np.ndarray, ratio: np.ndarray, ends: tuple[float, float], alpha: float
) -> tuple[float, float]:
    """The present ends of a confidence sequence for the mean of `ratio * y`. `ratio` has mean 1.

    A mean is ruled out once bets against it have multiplied their stake by 2 / `alpha`. By Ville's
    inequality the true one ever is, on either side, with at most the chance `alpha` / 2.
    """
    low, high = ends

    def least(gains: np.ndarray) -> float:
        values, counts = np.unique(gains, return_counts=True)

        def excess(mean: float) -> float:
            logs = np.log1p(_BETS[:, None] * (values / mean - 1)) @ counts
            return scipy.special.logsumexp(logs, b=1 / len(_BETS)) - np.log(2 / alpha)

        if excess(1e-12) <= 0 or excess(1) >= 0:
            return float(excess(1) >= 0)
        return scipy.optimize.brentq(excess, 1e-12, 1)

    width = high - low
    below, above = least(ratio * (y - low) / width), 1 - least(ratio * (high - y) / width)
    return low + width * min(below, above), low + width * max(below, above)
