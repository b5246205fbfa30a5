"""Kullback-Leibler divergences between one-parameter laws, and the KL-UCB index.

The divergences broadcast. Given a JAX array they can be traced; otherwise they use NumPy float64.
They keep their relative accuracy when the two means are close, where bounds divide by them.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_NEWTON_STEPS = 5


def bernoulli_kl(p: Any, q: Any) -> Any:
    """KL(Bernoulli(p) || Bernoulli(q)), which is infinite if q is 0 or 1 and p differs."""
    xp, p, q = _arrays(p, q)
    return _deviance(xp, p, q, q - p) + _deviance(xp, 1 - p, 1 - q, p - q)


def gaussian_kl(p: Any, q: Any, variance: Any = 1.0) -> Any:
    """KL(N(p, variance) || N(q, variance))."""
    _, p, q, variance = _arrays(p, q, variance)
    return (p - q) ** 2 / (2 * variance)


def poisson_kl(p: Any, q: Any) -> Any:
    """KL(Poisson(p) || Poisson(q)). Summed over outcomes, it is the KL of two discrete laws."""
    xp, p, q = _arrays(p, q)
    return _deviance(xp, p, q, q - p)


def kl_ucb_level(t: Any, c: Any = 0.0) -> jax.Array:
    """The divergence that KL-UCB allows at round t: ln t + c ln(max(1, ln t))."""
    log = jnp.log(jnp.asarray(t, float))
    return log + c * jnp.log(jnp.maximum(log, 1))


def kl_ucb_index(mean: Any, pulls: Any, level: Any) -> jax.Array:
    """The largest q in [mean, 1] with pulls * bernoulli_kl(mean, q) <= level. Traceable.

    An arm with no pulls gets infinity, whatever its mean, so that it is played first.
    """
    p, pulls = jnp.asarray(mean, float), jnp.asarray(pulls, float)
    budget, rest = level / pulls, 1 - p
    floor = jnp.maximum(p, jnp.finfo(p.dtype).tiny)

    # In s = ln((1 - p) / (1 - q)) the divergence is convex, increasing and nearly linear as q
    # nears 1, so Newton's method falls straight to the root from any upper bound on it. These
    # come from kl >= (q - p)^2 / (2 max x(1 - x)) over [p, q], and from dropping ln q.
    reach = jnp.minimum(
        budget + jnp.sqrt(budget * (budget + 2 * p)),
        jnp.sqrt(2 * budget * jnp.where(p > 0.5, p * rest, 0.25)),
    )
    s = jnp.minimum(-jnp.log1p(-jnp.minimum(reach / rest, 1)), (budget - p * jnp.log(floor)) / rest)

    def step(_: Any, s: jax.Array) -> jax.Array:
        bonus = -rest * jnp.expm1(-s)
        over = rest * s - p * jnp.log1p(bonus / floor) - budget
        return jnp.where(over > 0, jnp.maximum(s - over * (p + bonus) / bonus, 0), s)

    s = jax.lax.fori_loop(0, _NEWTON_STEPS, step, s)
    index = jnp.where(p >= 1, 1, jnp.minimum(p - rest * jnp.expm1(-s), 1))
    return jnp.where(pulls > 0, index, jnp.inf)


def _arrays(*values: Any) -> tuple[Any, ...]:
    xp: Any = jnp if any(isinstance(value, jax.Array) for value in values) else np
    return xp, *(xp.asarray(value, float) for value in values)


def _deviance(xp: Any, p: Any, q: Any, rise: Any) -> Any:
    """p ln(p / q) + q - p, given `rise` = q - p."""
    with np.errstate(all="ignore"):
        # ln(q / p) = 2 artanh(v), whose first term cancels against q - p.
        v = rise / (p + q)
        series = sum(v ** (2 * k + 1) / (2 * k + 1) for k in range(8, 0, -1))
        close, far = rise * v - 2 * p * series, rise + p * (xp.log(p) - xp.log(q))
        return xp.where(p == 0, q, xp.where(abs(v) < 0.1, close, far))[()]
