"""The Graves-Lai programmes: the cheapest exploration that rules out every misleading parameter."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.core.errors import SolverError
from bayesbandit.core.lazy import cp
from bayesbandit.numerics.solving import LOCK, solve, solve_least

_ROUNDING = 1e-12
"""Relative differences under this are rounding: such means tie, and such directions coincide."""

_OPTIMALITY = 1e-5
"""How far the cost of the semidefinite programme's answer may be above a proved lower bound."""


def finite_rates(gaps: np.ndarray, information: np.ndarray) -> np.ndarray:
    """The c >= 0 that minimises gaps @ c subject to information @ c >= 1, for positive gaps.

    A row with an infinite entry is met by any exploration at all, and drops out.
    """
    rows = information[np.isfinite(information).all(axis=1)] / gaps
    if not len(rows):
        return np.zeros(len(gaps))
    # The unknowns are shares of regret, in units of what the hardest row alone would cost.
    best = rows.max(axis=1)
    rows = rows / best[:, None]
    need = best.min() / best
    with LOCK:
        share = cp.Variable(len(gaps), nonneg=True)
        options = {"solver": cp.HIGHS, "primal_feasibility_tolerance": 1e-10}
        solve_least(cp.sum(share), [rows @ share >= need], "the Graves-Lai rates", **options)
    shares = np.maximum(np.asarray(share.value), 0)
    # A row far easier than the hardest can fall within the solver's tolerance.
    extra = np.zeros(len(gaps))
    np.maximum.at(extra, rows.argmax(axis=1), need - rows @ shares)
    return (shares + extra) / (best.min() * gaps)


def linear_gaps(arms: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """How far each arm's mean is below the best, with exactly 0 for those that tie with it."""
    means, sizes = arms @ theta, abs(arms) @ abs(theta)
    gaps = means.max() - means
    return np.where(gaps > _ROUNDING * (sizes + sizes[means.argmax()]), gaps, 0.0)


def linear_rates(arms: ArrayLike, theta: ArrayLike, variance: float = 1.0) -> np.ndarray:
    """Pulls of each arm per unit of ln t that a linear Gaussian bandit needs at least cost.

    `arms` has a row of features for each arm, and `theta` has shape (..., features). The result
    has shape (..., arms), and is 0 for the best arms, whose pulls are free. Inputs are not
    checked. The programme is compiled once for each size, and is safe to call from any thread.
    """
    arms, theta = np.asarray(arms, dtype=float), np.asarray(theta, dtype=float)
    rates = [_unit_rates(arms, one) for one in theta.reshape(-1, arms.shape[1])]
    return 2 * variance * np.reshape(rates, (*theta.shape[:-1], len(arms)))


def _unit_rates(arms: np.ndarray, theta: np.ndarray) -> np.ndarray:
    gaps, rates = linear_gaps(arms, theta), np.zeros(len(arms))
    # The programme is the same in any basis, so the features' units need not sway the ranks.
    arms = arms / np.maximum(abs(arms).max(axis=0), np.finfo(float).tiny)
    _, sizes, axes = np.linalg.svd(arms[gaps == 0])
    unknown = arms @ axes[np.sum(sizes > _ROUNDING * sizes[0]) :].T
    norms = np.linalg.norm(unknown, axis=1)
    doubtful = (gaps > 0) & (norms > 10 * _ROUNDING * np.linalg.norm(arms, axis=1))
    if not doubtful.any():
        return rates
    gaps, norms = gaps[doubtful], norms[doubtful]
    basis, sizes, _ = np.linalg.svd(unknown[doubtful] / norms[:, None], full_matrices=False)
    basis = basis[:, sizes > 10 * _ROUNDING * sizes[0]]

    if basis.shape[1] == len(gaps):
        rates[doubtful] = 1 / gaps**2
        return rates

    # With y = z / sqrt(gap), spending a regret of m on each arm must give sum m y y' >= y y' / gap
    # for every y. The basis in which sum y y' is the identity keeps that well scaled.
    y = basis * (norms / np.sqrt(gaps))[:, None]
    y = y @ np.linalg.inv(np.linalg.qr(y, mode="r"))
    unit = ((y**2).sum(axis=1) / gaps).max()
    rates[doubtful] = unit * _cover(y, y / np.sqrt(unit * gaps)[:, None]) / gaps
    return rates


class _Cover(NamedTuple):
    problem: "cp.Problem"
    weights: "cp.Variable"
    supplied: "cp.Parameter"
    needed: "cp.Parameter"


@lru_cache(maxsize=32)
def _compiled(count: int, rank: int) -> _Cover:
    weights = cp.Variable(count, nonneg=True)
    supplied, needed = cp.Parameter((count, rank**2)), cp.Parameter((count, rank**2))
    total = cp.Variable((rank, rank), symmetric=True)
    upper = np.ravel_multi_index(np.triu_indices(rank), (rank, rank))
    constraints = [total - needed[k].reshape((rank, rank), order="C") >> 0 for k in range(count)]
    constraints.append(total.flatten(order="C")[upper] == (weights @ supplied)[upper])
    problem = cp.Problem(cp.Minimize(cp.sum(weights)), constraints)
    return _Cover(problem, weights, supplied, needed)


def _cover(supply: np.ndarray, need: np.ndarray) -> np.ndarray:
    """The m >= 0 of least sum with sum m y y' >= w w', over rows y of `supply`, for each row w."""

    count, rank = supply.shape
    if rank == 1:
        return np.eye(count)[abs(supply).argmax()] * (need**2).max() / (supply**2).max()

    supplied, needed = (x[:, :, None] * x[:, None, :] for x in (supply, need))
    with LOCK:
        program = _compiled(count, rank)
        program.supplied.value = supplied.reshape(count, -1)
        program.needed.value = needed.reshape(count, -1)
        solve(program.problem, "the Graves-Lai rates")
        found = np.maximum(np.asarray(program.weights.value), 0)
        duals = np.array([each.dual_value for each in program.problem.constraints[:-1]])

    # Make the answer exactly feasible: without the solver's specks if they were not needed, and
    # otherwise by adding to every weight, which adds a multiple of the identity.
    weights = found - min(np.linalg.eigvalsh(supply.T * found @ supply - needed).min(), 0)
    sparse = np.where(found > 1e-6 * found.sum(), found, 0)
    values, vectors = np.linalg.eigh(supply.T * sparse @ supply)
    if values[0] > _ROUNDING * values[-1]:
        sparse *= ((need @ vectors) ** 2 @ (1 / values)).max()
        if sparse.sum() <= weights.sum() * (1 + 1e-6):
            weights = sparse

    # Any positive semidefinite multipliers, scaled to be dual feasible, bound the sum from below.
    floor = (needed * duals).sum() / (supplied * duals.sum(axis=0)).sum(axis=(1, 2)).max()
    if not weights.sum() <= floor * (1 + _OPTIMALITY):
        raise SolverError("The Graves-Lai programme is too badly scaled to solve reliably.")
    return weights
