"""Fixed points at which to average over a site, where no closed form is known.

The points are the same for every action and parameter, so errors largely cancel in comparisons.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy
from jax.scipy.special import ndtr, ndtri
from numpyro.distributions import constraints
from scipy import special

from bayesbandit.modeling.frozen import put_together, take_apart
from bayesbandit.modeling.laws import BINARY, Law
from bayesbandit.modeling.means import TRUNCATED, is_stock
from bayesbandit.modeling.rewards.pieces import ends, pieces, stretch
from bayesbandit.modeling.tails import log_tails
from bayesbandit.numerics import quantiles

NODES = 512
"""Points along one dimension."""
POINTS, MOST_DIMENSIONS = 4096, 128
"""Quasi-random points in several."""
_MOST_ZOOMS, MOST_COUNT = 40, 1e9

CATEGORICAL = (dist.CategoricalProbs, dist.CategoricalLogits)
_COUNTS = (
    dist.Poisson,
    dist.BinomialProbs,
    dist.BinomialLogits,
    dist.GammaPoisson,
    dist.GeometricProbs,
    dist.GeometricLogits,
)


def rule(law: Law) -> tuple[jax.Array, jax.Array] | None:
    """Values of each element on its own, `NODES` for each piece, and weights that sum to 1."""
    found = pieces(law)
    if law.base.event_dim or any(piece.law.base.event_dim for piece in found):
        return None
    values, weights = [], []
    for piece in found:
        points, shares = (
            jnp.broadcast_to(x, (NODES, *piece.law.shape)) for x in _plain_rule(piece.law)
        )
        values.append(piece.push(points).astype(int if law.discrete else float))
        weights.append(piece.share * piece.pick(shares / shares.sum(0)))
    return jnp.concatenate(values), jnp.concatenate(weights)


def from_normal(law: Law, z: jax.Array, listed: bool = False) -> jax.Array | None:
    """A draw made from standard normal noise, if that can be done.

    With `listed`, a law with no quantile function draws among its rule's nodes, which is slow.
    """
    found = pieces(law)
    plain = len(found) == 1 and found[0].law.shape == law.shape
    if plain and (value := _quantile(found[0].law, z)) is not None:
        return found[0].push(value)
    if not listed or (both := rule(law)) is None:
        return None
    values, weights = (x.reshape(len(x), -1) for x in both)

    def pick(values: jax.Array, below: jax.Array, u: jax.Array) -> jax.Array:
        return values[jnp.searchsorted(below[:-1], u * below[-1])]

    return jax.vmap(pick, (1, 1, 0))(values, weights.cumsum(0), ndtr(z).ravel()).reshape(law.shape)


def frame(law: Law) -> tuple[jax.Array, jax.Array]:
    """The median and half the interquartile range of a univariate law's coordinate in `stretch`.

    They are found from the density alone, on a grid that closes in until it fits.
    """
    if law.base.support is constraints.real and is_stock(law.base) and hasattr(law.base, "scale"):
        return law.argument("loc"), law.argument("scale")
    law = Law(put_together(*_held(law.base)), law.shape)

    def zoom(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, _, centre, scale = state
        u, _, weights = _by_density(law, centre, scale, smooth=True)
        below = weights.cumsum(0)
        places = jnp.stack([(below < share * below[-1]).sum(0) for share in (0.25, 0.5, 0.75)])
        low, middle, high = jnp.take_along_axis(
            u, (places + np.reshape([-1, 0, 1], (3, *[1] * len(law.shape)))).clip(0, NODES - 1), 0
        )
        seen = below[-1] > 0
        middle, spread = jnp.where(seen, middle, centre), jnp.where(seen, (high - low) / 2, scale)
        fits = (jnp.abs(jnp.log(spread / scale)) < 0.7) & (jnp.abs(middle - centre) < scale)
        return count + 1, fits.all(), middle, spread

    start = 0, jnp.array(False), jnp.zeros(law.shape), jnp.ones(law.shape)
    return jax.lax.while_loop(lambda state: ~state[1] & (state[0] < _MOST_ZOOMS), zoom, start)[2:]


def _held(base: Any) -> tuple[Any, list[jax.Array]]:
    """A distribution in parts, cut off from gradients."""
    arrays: list[Any] = []
    return take_apart(base, arrays), jax.lax.stop_gradient(arrays)


def _line(ndim: int) -> tuple[np.ndarray, np.ndarray]:
    """Normal points, dense near 0 and reaching as far as the precision allows; their spacing."""
    bend = 0.87 if jnp.result_type(float) == np.float64 else 0.72
    t = ((np.arange(NODES) + 0.5) * 2 / NODES - 1).reshape(-1, *[1] * ndim)
    return 2.5 * t / (1 - bend * t**2), (1 + bend * t**2) / (1 - bend * t**2) ** 2


def _plain_rule(law: Law) -> tuple[jax.Array, jax.Array]:
    if is_stock(law.base, _COUNTS):
        return _counts(law)
    z, width = _line(len(law.shape))
    if not law.discrete and (values := _quantile(law, jnp.asarray(z, float))) is not None:
        return values, jnp.asarray(np.exp(-(z**2) / 2) * width, float)
    return _by_density(law, *frame(law))[1:]


def _by_density(
    law: Law, centre: jax.Array, scale: jax.Array, smooth: bool = False
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Coordinates, values and relative weights. Counts are summed by the trapezium rule."""
    z, width = _line(len(law.shape))
    u = centre + scale * jnp.asarray(np.sinh(2 * z) / 2, float)
    values, volume = stretch(law, u)
    volume += jnp.asarray(np.log(width * np.cosh(2 * z)), float)
    usable = jnp.isfinite(values)
    if law.discrete:
        usable = jnp.abs(values) < MOST_COUNT
        high = ends(law)[1]
        values = jnp.floor(jnp.clip(values, -MOST_COUNT, MOST_COUNT))
        values = values if high is None else jnp.minimum(values, high)
        if not smooth:
            padded = jnp.concatenate([values[:1] - 1, values, values[-1:] + 1])
            volume = jnp.log(padded[2:] - padded[:-2])
    safe = jnp.where(usable, values, stretch(law, centre)[0]).astype(int if law.discrete else float)
    logs = law.base.log_prob(safe) + volume
    usable &= jnp.isfinite(logs)
    return u, safe, jax.nn.softmax(logs, 0, where=usable)


def _quantile(law: Law, z: jax.Array) -> jax.Array | None:
    """The value with as much chance below it as `z` has, accurate far into both tails."""
    base, upper, tail = law.base, z > 0, ndtr(-jnp.abs(z))
    if gaussian := law.gaussian():
        return gaussian.link(gaussian.coordinate(z))
    if base.event_dim or not is_stock(base):
        return None
    if isinstance(base, BINARY):
        return (ndtr(z) < base.probs).astype(int)
    if isinstance(base, CATEGORICAL):
        return (base.probs.cumsum(-1)[..., :-1] < ndtr(z)[..., None]).sum(-1)
    if isinstance(base, TRUNCATED):
        return _truncated(law, z)
    rules = [rule for kind, rule in _QUANTILES.items() if isinstance(base, kind)]
    return rules[0](base, z, tail, upper) if rules else None


def _truncated(law: Law, z: jax.Array) -> jax.Array | None:
    inner, (low, high) = Law(law.base.base_dist, law.shape), ends(law)

    def tails(end: Any, sign: int) -> list[jax.Array]:
        end = jnp.asarray(sign * np.inf if end is None else end, float)
        logs = log_tails(inner.base, jnp.where(jnp.isfinite(end), end, inner.base.loc))
        return [
            jnp.where(jnp.isfinite(end), jnp.exp(x), side == sign)
            for x, side in zip(logs, (1, -1), strict=True)
        ]

    below, above = (
        ndtr(-z) * a + ndtr(z) * b for a, b in zip(tails(low, -1), tails(high, 1), strict=True)
    )
    value = _quantile(inner, jnp.where(below < above, 1, -1) * ndtri(jnp.minimum(below, above)))
    return None if value is None else jnp.clip(value, low, high)


def _symmetric(distance: Callable[[Any, jax.Array], jax.Array]) -> Callable[..., jax.Array]:
    return lambda d, z, tail, upper: d.loc + d.scale * jnp.sign(z) * jnp.abs(distance(d, tail))


_QUANTILES: dict[type, Callable[..., jax.Array]] = {
    dist.Delta: lambda d, z, *_: d.v + jnp.zeros_like(z),
    dist.Uniform: lambda d, z, *_: d.low + (d.high - d.low) * ndtr(z),
    dist.Exponential: lambda d, z, *_: -_log_below(-z) / d.rate,
    dist.Weibull: lambda d, z, *_: d.scale * (-_log_below(-z)) ** (1 / d.concentration),
    dist.Gamma: lambda d, z, *tail: quantiles.gamma_quantile(d.concentration, *tail) / d.rate,
    dist.InverseGamma: lambda d, z, *_: (
        d.rate / quantiles.gamma_quantile(d.concentration, ndtr(-jnp.abs(z)), z <= 0)
    ),
    dist.Beta: lambda d, z, *tail: quantiles.beta_quantile(
        d.concentration1, d.concentration0, *tail
    ),
    dist.HalfNormal: lambda d, z, *_: -d.scale * ndtri(ndtr(-z) / 2),
    dist.HalfCauchy: lambda d, z, *_: (
        d.scale * jnp.tan(np.pi * ndtr(-jnp.abs(z)) / 2) ** jnp.where(z > 0, -1, 1)
    ),
    dist.Gumbel: lambda d, z, *_: d.loc - d.scale * jnp.log(-_log_below(z)),
    dist.StudentT: _symmetric(lambda d, tail: quantiles.student_quantile(d.df, tail)),
    dist.Cauchy: _symmetric(lambda d, tail: 1 / jnp.tan(np.pi * tail)),
    dist.Laplace: _symmetric(lambda d, tail: jnp.log(2 * tail)),
    dist.Logistic: _symmetric(lambda d, tail: jnp.log(tail) - jnp.log1p(-tail)),
    dist.SoftLaplace: _symmetric(lambda d, tail: jnp.log(jnp.tan(np.pi * tail / 2))),
}


def _log_below(z: jax.Array) -> jax.Array:
    """log P(Z ≤ z), which keeps its digits where that chance is close to 1."""
    return jnp.where(z > 0, jnp.log1p(-ndtr(-jnp.abs(z))), jnp.log(ndtr(-jnp.abs(z))))


@cache
def normal_points(dimensions: int) -> np.ndarray:
    """Scrambled Sobol points, as standard normal noise shaped (`POINTS`, dimensions)."""
    return special.ndtri(scipy.stats.qmc.Sobol(dimensions, seed=0).random(POINTS) + 2.0**-31)


def _counts(law: Law) -> tuple[jax.Array, jax.Array]:
    """Every likely count; if they are too many, ever wider steps with the trapezium rule."""
    base: Any = law.base
    mean, variance = (jnp.broadcast_to(x, law.shape) for x in (base.mean, base.variance))
    variance = jnp.maximum(variance, 1e-15)
    most = getattr(base, "total_count", np.inf) if base.has_enumerate_support else np.inf
    reach = 7 * jnp.sqrt(variance) + 12 * jnp.maximum(variance / jnp.maximum(mean, 1e-15), 1)
    first, last = jnp.floor(jnp.maximum(mean - reach, 0)), jnp.minimum(mean + reach, most)
    steps = np.arange(-1, NODES + 1).reshape(-1, *[1] * len(law.shape))
    bend = jnp.where(first > 0, 1, 4)  # Near zero the chances may change quickly.
    spare = jnp.maximum(last - first - (NODES - 1), 0)
    grid = first + steps + jnp.round(spare * (np.maximum(steps, 0) / (NODES - 1)) ** bend)
    grid = jax.lax.stop_gradient(grid)
    # In these families two moments give p(k + 1) / p(k), with none of the rounding of log gamma.
    k, stride = jnp.maximum(grid[1:-1] + grid[:-2] - 1, 0) / 2, grid[1:-1] - grid[:-2]
    ratio = jnp.maximum((mean * (mean - k) / variance + k) / (k + 1), 1e-30)
    logs = (stride * jnp.log(ratio)).at[0].set(0).cumsum(0)
    weights = jax.nn.softmax(logs, 0, where=grid[1:-1] <= most) * (grid[2:] - grid[:-2])
    return jnp.minimum(grid[1:-1], most).astype(int), weights
