"""The cross-fitted reward model of the doubly robust estimate."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bayesbandit.analysis.offline.intervals import Terms
from bayesbandit.analysis.offline.logs import Log
from bayesbandit.analysis.offline.targets import TargetPolicy
from bayesbandit.core.lazy import pd
from bayesbandit.data import InputTable
from bayesbandit.data.features import columns

_FOLDS = 5
_MOST_CATEGORIES = 200


def encode(table: InputTable, context: Sequence[str]) -> "sparse.csr_array":
    """A constant, then standardised numbers and an indicator for each value of a text column.

    Free text and ids are left out. The estimate needs no right model, only right propensities.
    """
    rows = np.arange(len(table))
    blocks = [sparse.csr_array(np.ones((len(table), 1)))]
    for column in context:
        kind = columns.kind_of(table, column)
        values = columns.read(table, column, kind)
        if kind is not columns.Category:
            found = kind(column, values).encode(values)  # type: ignore[call-arg]
            found = found[:, np.ptp(found, 0) > 0]
            blocks.append(sparse.csr_array((found - found.mean(0)) / found.std(0)))
        elif (codes := pd.factorize(values, use_na_sentinel=False)[0]).max() < _MOST_CATEGORIES:
            blocks.append(sparse.csr_array((np.ones(len(table)), (rows, codes))))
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
    weight = (target.logged / log.propensity)[log.row]
    terms, counts, corners, discrete = [], [], [], log.discrete
    for held in dealt.T:
        test = np.flatnonzero(held)
        value, predicted = modelled(log, target, features, log.count - held)
        scored = value + weight * (log.y - predicted)
        terms.append(scored[test])
        counts.append(held[test])
        # Any row could have fallen in this fold, and where rewards repeat, with any reward.
        could = value + weight * np.subtract.outer(log.ends, predicted) if discrete else scored
        corners += [could.min(), could.max()]
    count = np.concatenate(counts)
    return Terms(np.concatenate(terms), np.ones(len(count)), count, min(corners), max(corners))


def modelled(
    log: Log, target: TargetPolicy, features: "sparse.csr_array", train: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A model's value of the target and of each logged action. `train` weighs its data."""
    x, action = features[log.row], target.action[log.row]
    if target.every is None:
        # The other actions' probabilities are unknown, so the model cannot tell them apart.
        weight = train * (target.logged / log.propensity)[log.row]
        value = x @ _pooled(x, log.y, weight * train.sum() / (weight.sum() or 1))
        return value, value
    common = x @ _pooled(x, log.y, train)
    own = _by_action(x, log.y - common, train, action, target.every.shape[1])
    mixed = target.every @ own
    value = common + x.multiply(mixed if len(mixed) == 1 else mixed[log.row]).sum(axis=1)
    return value, common + x.multiply(own[action]).sum(axis=1)


def _pooled(x: "sparse.csr_array", y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Coefficients for all actions together, shrunk towards the mean reward."""
    mean = np.average(y, weights=weight) if weight.any() else y.min()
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
