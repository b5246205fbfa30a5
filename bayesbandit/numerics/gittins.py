"""Gittins indices of Beta-Bernoulli arms: one at a time, or tabulated for a compiled loop."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.scipy.ndimage import map_coordinates
from numpy.typing import ArrayLike

from bayesbandit.numerics.retirement import Band, beta_parameters, first_pull, levels, prior_list

MAX_DISCOUNT = 0.9999
MAX_TABLE_DISCOUNT = 0.999
MAX_TABLE_STATES = 4_000_000_000

TABLE_DEPTH = 256
"""States with a + b under this are tabulated one by one."""

_SAFE_REWARDS = 2048
_TABLE_LIFETIMES = 5


def gittins_index(a: ArrayLike, b: ArrayLike, discount: ArrayLike) -> Any:
    """The Gittins index of a Bernoulli arm with a Beta(a, b) prior, to within 1e-6.

    It is the safe reward per round at which retiring and pulling are equally good. The arguments
    broadcast, and scalars give a float. The discount is at most 0.9999.

    >>> round(gittins_index(1, 1, 0.9), 6)
    0.702889
    """
    a, b, discount = np.broadcast_arrays(*beta_parameters(a, b), np.asarray(discount, dtype=float))
    discounts = [_checked(g, MAX_DISCOUNT) for g in np.unique(discount)]
    index = np.empty(a.shape)
    for g in discounts:
        at = discount == g
        index[at] = _solve(a[at], b[at], g, lifetimes=12, tolerance=1e-6)
    return index if index.ndim else float(index)


class GittinsTable(NamedTuple):
    """Indices of some arms after any number of pulls. Made by `gittins_table`; a pytree."""

    priors: np.ndarray
    """Shape (arms, 2)."""
    sheet: np.ndarray
    """Which of `early` belongs to each arm. Arms with one prior share a sheet."""
    early: np.ndarray
    """The index by sheet, successes and failures."""
    late: np.ndarray
    """(index - mean) n, for n = a + b, evenly in sqrt(TABLE_DEPTH / n) and arcsin sqrt(mean)."""

    def indices(self, successes: Any, failures: Any) -> jax.Array:
        """Each arm's index, from whole counts of shape (..., arms) that leave out the prior."""
        s, f = jnp.asarray(successes, float), jnp.asarray(failures, float)
        a, b = s + self.priors[:, 0], f + self.priors[:, 1]
        n, (rows, columns) = a + b, self.late.shape
        row = jnp.sqrt(TABLE_DEPTH / n) * (rows - 1)
        column = jnp.arctan2(jnp.sqrt(a), jnp.sqrt(b)) * (2 / np.pi) * (columns - 1)
        bonus = map_coordinates(jnp.asarray(self.late), [row, column], order=1, mode="nearest")
        s, f = (jnp.round(jnp.minimum(count, TABLE_DEPTH - 1)).astype(int) for count in (s, f))
        return jnp.where(
            n < TABLE_DEPTH, jnp.asarray(self.early)[self.sheet, s, f], (a + bonus) / n
        )

    def optimal(self, successes: Any, failures: Any) -> jax.Array:
        """Which arms have the largest index."""
        index = self.indices(successes, failures)
        return index == index.max(axis=-1, keepdims=True)


def gittins_table(priors: ArrayLike, discount: float) -> GittinsTable:
    """Tabulate the indices of arms with these Beta priors, a list of (a, b), to within 1e-4.

    Each distinct prior gets its own states while a + b < 256. From there on (index - mean)(a + b)
    varies slowly and has a limit, so it is interpolated between solved states that reach to
    a + b = 1e9. The discount is at most 0.999. Tables are cached by prior and discount.
    """
    pairs, g = prior_list(priors), _checked(discount, MAX_TABLE_DISCOUNT)
    # A prior that starts past the early states never reads its sheet.
    young = pairs.sum(axis=1) < TABLE_DEPTH + 1
    distinct, inverse = np.unique(pairs[young], axis=0, return_inverse=True)
    band = _table_band(g)
    states = len(distinct) * _SAFE_REWARDS * band.depth * band.width
    if states > MAX_TABLE_STATES:
        raise ValueError(
            f"Indices for {len(distinct)} distinct priors at discount {g} need {states:,} states, "
            f"and the limit is {MAX_TABLE_STATES:,}. Use fewer priors or a lower discount."
        )
    sheet = np.zeros(len(pairs), np.int32)
    sheet[young] = inverse
    early = [_early(a, b, g) for a, b in distinct] or [np.zeros((TABLE_DEPTH, TABLE_DEPTH))]
    return GittinsTable(pairs, sheet, np.stack(early), _late(g).copy())


def _checked(discount: float, limit: float) -> float:
    if not 0 <= discount < 1:
        raise ValueError(f"discount must be at least 0 and under 1, got {discount}.")
    if discount > limit:
        raise ValueError(
            f"A discount of {discount} looks {1 / (1 - discount):,.0f} rounds ahead, which needs "
            f"too many states. The limit is {limit}."
        )
    return float(discount)


def _solve(a: np.ndarray, b: np.ndarray, g: float, lifetimes: float, tolerance: float) -> Any:
    """Raise the safe reward to the best rule's reward per pull until it stays put.

    That is Newton's method on a convex function, from below. Small bands do most of the steps.
    """
    mean = a / (a + b)
    index = mean.copy()
    for share, enough in (1 / 16, 0.1), (1 / 4, 0.01), (1, tolerance):
        band, moving = Band.reaching(g, share * lifetimes), np.arange(len(a))
        while moving.size:
            gain, time = first_pull(a[moving], b[moving], index[moving], band)
            step = np.maximum(gain, 0) / np.maximum(time, 1)
            index[moving] += step
            moving = moving[step > enough * (index - mean)[moving] + 1e-15]
    return np.minimum(index, 1)


def _table_band(g: float) -> Band:
    band = Band.reaching(g, _TABLE_LIFETIMES)
    return band._replace(depth=band.depth + TABLE_DEPTH)


@lru_cache(maxsize=64)
def _early(a: float, b: float, g: float) -> np.ndarray:
    """Each state's best reward per pull, over the rules that are optimal on a grid of safe rewards.

    The index is the maximum over all rules, so the error is of second order in the grid's step.
    """
    counts = np.arange(TABLE_DEPTH)
    table = (a + counts[:, None]) / (a + b + counts[:, None] + counts)
    grid, band = np.sin(np.linspace(0, np.pi / 2, _SAFE_REWARDS + 2)[1:-1]) ** 2, _table_band(g)
    for at in band.blocks(len(grid)):
        for pulls, successes, gain, time in levels(a, b, grid[at], band):
            if pulls < TABLE_DEPTH:
                # A state's index comes from the safe rewards that leave it no surplus, or little.
                near = slice(band.below + 2)
                real = (successes[near] >= 0) & (successes[near] <= pulls)
                s = successes[near][real].astype(int)
                rate = (grid[at] + gain[near] / time[near])[real]
                np.maximum.at(table.reshape(-1), s * TABLE_DEPTH + pulls - s, rate)
    return table


@lru_cache(maxsize=16)
def _late(g: float) -> np.ndarray:
    youth, angle = np.linspace(0, 1, 7), np.linspace(0, np.pi / 2, 49)
    n = TABLE_DEPTH / np.maximum(youth[:, None] ** 2, TABLE_DEPTH / 1e9)
    a, b = n * np.sin(angle[1:-1]) ** 2, n * np.cos(angle[1:-1]) ** 2
    index = _solve(a.ravel(), b.ravel(), g, _TABLE_LIFETIMES, 0.01).reshape(a.shape)
    bonus = np.pad(index * n - a, ((0, 0), (1, 1)))
    spline = scipy.interpolate.RectBivariateSpline(youth, angle, bonus)
    return np.maximum(spline(np.linspace(0, 1, 65), np.linspace(0, np.pi / 2, 385)), 0)
