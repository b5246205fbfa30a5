"""The best mixture of actions under a few linear limits, by the simplex method."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.numerics import samplers

_GREEDY_PIVOTS, _MOST_PIVOTS = 50, 2000


def best_mixture(
    key: jax.Array, rewards: jax.Array, excesses: jax.Array, allowed: jax.Array
) -> jax.Array:
    """The shares p, on allowed actions, that maximise `rewards @ p` with `excesses @ p <= 0`.

    Where none meets every limit, it is the best of those with the least total of the positive
    entries of `excesses @ p`. Ties are broken at random. The shares are NaN if an input is.
    """
    count, size = excesses.shape
    order = jnp.argsort(jnp.where(allowed, samplers.uniform(key, (size,)), 2))
    free = jnp.asarray(allowed)[order]
    rewards, excesses = (jnp.where(free, x[..., order], 0) for x in (rewards, excesses))
    sound = jnp.isfinite(rewards).all() & jnp.isfinite(excesses).all()
    units = jnp.maximum(jnp.abs(excesses).max(1), jnp.finfo(rewards.dtype).tiny ** 0.5)
    excesses, rewards = excesses / units[:, None], jnp.where(free, rewards - rewards[0], 0)
    rewards /= jnp.where(rewards.any(), jnp.abs(rewards).max(), 1)

    # The columns are the shares, the slacks, the violations and the basic values. At the start the
    # first action is played alone, and each limit has a slack or a violation.
    eye, broken = np.eye(count), excesses[:, 0] > 0
    rows = jnp.hstack([excesses - excesses[:, :1], eye, -eye, -excesses[:, :1]])
    total = np.r_[np.ones(size), np.zeros(2 * count), 1]
    table = jnp.vstack([jnp.where(broken[:, None], -rows, rows), total]).astype(rewards.dtype)
    basis = jnp.append(size + np.arange(count) + count * broken, 0)
    usable = jnp.append(free & sound, jnp.full(2 * count, sound))
    relief = jnp.append(jnp.zeros(size + count), -units / units.max())
    table, basis, usable, done = _optimised(table, basis, usable, relief)
    table, basis, _, again = _optimised(table, basis, usable, jnp.pad(rewards, (0, 2 * count)))
    shares = jnp.zeros(size + 2 * count).at[basis].set(jnp.maximum(table[:, -1], 0))[:size]
    shares = jnp.where(sound & done & again, shares / shares.sum(), jnp.nan)
    return jnp.zeros(size).at[order].set(shares)


def _optimised(table: jax.Array, basis: jax.Array, usable: jax.Array, gains: jax.Array) -> Any:
    """The best table and basis, the columns that would keep them best, and whether it ended."""
    tolerance = jnp.finfo(table.dtype).eps ** 0.75

    def reduced(table: jax.Array, basis: jax.Array) -> jax.Array:
        return jnp.where(usable, gains - (gains[basis, None] * table[:, :-1]).sum(0), -jnp.inf)

    def pivot(state: Any) -> Any:
        count, table, basis, slopes = state
        # Bland's rule takes over from the steepest column, since it cannot cycle.
        column = jnp.where(count < _GREEDY_PIVOTS, slopes.argmax(), (slopes > tolerance).argmax())
        rates = table[:, column]
        steps = jnp.where(rates > tolerance, jnp.maximum(table[:, -1], 0) / rates, jnp.inf)
        row = jnp.where(steps <= steps.min(), basis, len(gains)).argmin()
        line = table[row] / rates[row]
        table, basis = (table - rates[:, None] * line).at[row].set(line), basis.at[row].set(column)
        return count + 1, table, basis, reduced(table, basis)

    count, table, basis, slopes = jax.lax.while_loop(
        lambda state: (state[3].max() > tolerance) & (state[0] < _MOST_PIVOTS),
        pivot,
        (0, table, basis, reduced(table, basis)),
    )
    return table, basis, slopes >= -tolerance, count < _MOST_PIVOTS
