"""The cross-fitted reward model of the doubly robust estimate."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bayesbandit.analysis.offline.intervals import Terms
from bayesbandit.analysis.offline.logs import Log, require
from bayesbandit.analysis.offline.targets import TargetPolicy
from bayesbandit.core.errors import DataError
from bayesbandit.data import InputTable

_FOLDS = 5
_MOST_CATEGORIES = 200


def encode(table: InputTable, context: Sequence[str]) -> "sparse.csr_array":
    """A constant, then standardised numbers and an indicator for each value of a text column."""
    rows = np.arange(len(table))
    blocks = [sparse.csr_array(np.ones((len(table), 1)))]
    for column in context:
        try:
            values = table.numbers(column)
        except DataError as error:
            codes, distinct = table.labels(column)
            if len(distinct) > _MOST_CATEGORIES:
                raise DataError(
                    f"{error} As categories, its {len(distinct)} values are more than the "
                    f"{_MOST_CATEGORIES} that a context may have."
                ) from None
            blocks.append(sparse.csr_array((np.ones(len(table)), (rows, codes))))
            continue
        require(table, column, np.isfinite(values), "finite")
        if np.ptp(values) > 0:
            blocks.append(sparse.csr_array(((values - values.mean()) / values.std())[:, None]))
    return sparse.hstack(blocks, format="csr")


def doubly_robust_terms(
    log: Log, target: TargetPolicy, features: "sparse.csr_array", seed: int
) -> Terms:
    """Terms whose mean is the estimate.

    A term is the model's value of the target plus the weighted error of the model on the logged
    action. No decision is scored by a model that has seen it.
    """
    shares = np.full(_FOLDS, 1 / _FOLDS)
    dealt = np.random.default_rng(seed).multinomial(log.count.astype(np.int64), shares)
    x, action = features[log.row], target.action[log.row]
    weight = (target.logged / log.propensity)[log.row]
    terms, counts, corners, discrete = [], [], [], log.discrete
    for held in dealt.T:
        test, train = np.flatnonzero(held), log.count - held
        if target.every is None:
            # The other actions' probabilities are unknown, so the model cannot tell them apart.
            value = predicted = x @ _pooled(x, log.y, train * weight / weight.mean())
        else:
            common = x @ _pooled(x, log.y, train)
            own = _by_action(x, log.y - common, train, action, target.every.shape[1])
            predicted = common + x.multiply(own[action]).sum(axis=1)
            mixed = target.every @ own
            value = common + x.multiply(mixed if len(mixed) == 1 else mixed[log.row]).sum(axis=1)
        scored = value + weight * (log.y - predicted)
        terms.append(scored[test])
        counts.append(held[test])
        # Any row could have fallen in this fold, and where rewards repeat, with any reward.
        could = value + weight * np.subtract.outer(log.ends, predicted) if discrete else scored
        corners += [could.min(), could.max()]
    count = np.concatenate(counts)
    return Terms(np.concatenate(terms), np.ones(len(count)), count, min(corners), max(corners))


def _pooled(x: "sparse.csr_array", y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Coefficients for all actions together, shrunk towards the mean reward."""
    mean = np.average(y, weights=weight) if weight.any() else 0.0
    coefficients = _ridge(x, y - mean, weight)
    coefficients[0] += mean
    return coefficients


def _by_action(
    x: "sparse.csr_array",
    residual: np.ndarray,
    weight: np.ndarray,
    action: np.ndarray,
    actions: int,
) -> np.ndarray:
    """Each action's departure from the pooled coefficients, of shape (actions, features)."""
    stops = np.cumsum(np.bincount(action, minlength=actions))
    groups = np.split(np.argsort(action, kind="stable"), stops[:-1])
    own = np.zeros((actions, x.shape[1]))
    for place, rows in enumerate(groups):
        if len(rows):
            own[place] = _ridge(x[rows], residual[rows], weight[rows])
    return own


def _ridge(x: "sparse.csr_array", y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The penalty is that of a prior under which the features explain as much as the noise."""
    size = x.shape[1]
    gram = (x.T @ x.multiply(weight[:, None])).toarray()
    return np.linalg.solve(gram + size * np.eye(size), x.T @ (weight * y))
