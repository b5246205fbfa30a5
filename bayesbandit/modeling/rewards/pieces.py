"""A law as a mixture of transformed plain laws, and a coordinate on all the reals for each."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import discrete, transforms

from bayesbandit.modeling.censoring import Censored
from bayesbandit.modeling.laws import Law, bounds
from bayesbandit.modeling.means import is_stock

Map = Callable[[jax.Array], jax.Array]


class Piece(NamedTuple):
    """With the chance `share`, the value is `push(x)`, where x is drawn from `law`."""

    law: Law
    share: Any = 1.0
    push: Map = lambda x: x
    pick: Map = lambda x: x
    """Where `law` holds all of a mixture's components on a last axis, takes this one's."""


def pieces(law: Law) -> list[Piece]:
    """The plain laws behind transforms, folds, censoring, mixtures and added zeros."""
    base = law.base

    def inside(inner: Any, shape: tuple[int, ...] = law.shape) -> list[Piece]:
        return pieces(Law(Law.of(inner).base, shape))

    def then(found: list[Piece], *steps: Map) -> list[Piece]:
        return [piece._replace(push=_chain(piece.push, *steps)) for piece in found]

    def shared(found: list[Piece], share: Any) -> list[Piece]:
        return [piece._replace(share=share * piece.share) for piece in found]

    if isinstance(base, Censored):
        return then(inside(base.base_dist), base.support.clip)
    if is_stock(base, (dist.LeftCensoredDistribution, dist.RightCensoredDistribution)):
        return inside(base.base_dist)
    if law.gaussian() or type(base) is dist.InverseGamma:
        return [Piece(law)]
    if is_stock(base, dist.TransformedDistribution):
        shape = transforms.ComposeTransform(base.transforms).inverse_shape(law.shape)
        return then(inside(base.base_dist, tuple(shape)), *base.transforms)
    if base.event_dim:
        return [Piece(law)]
    if is_stock(base, discrete.ZeroInflatedProbs) or (
        is_stock(base, discrete.HurdleProbs) and not law.discrete
    ):
        zero = Piece(Law(dist.Delta(0.0), law.shape), base.gate)
        return [*shared(inside(base.base_dist), 1 - base.gate), zero]
    if is_stock(base, dist.MixtureGeneral):
        shares, parts = base.mixing_distribution.probs, base.component_distributions
        return [p for i, part in enumerate(parts) for p in shared(inside(part), shares[..., i])]
    if is_stock(base, dist.MixtureSameFamily):
        shares, shape = base.mixing_distribution.probs, (*law.shape, base.mixture_size)
        found = []
        for i in range(base.mixture_size):

            def pick(x: jax.Array, i: int = i) -> jax.Array:
                return x[..., i]

            for p in inside(base.component_distribution, shape):
                share = pick(jnp.broadcast_to(shares * p.share, shape))
                found.append(Piece(p.law, share, _chain(p.push, pick), _chain(p.pick, pick)))
        return found
    return [Piece(law)]


def ends(law: Law) -> tuple[Any, Any]:
    """The bounds of the support; None where it has none."""
    return bounds(law.base.support, None, None)


def stretch(law: Law, u: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The point of a univariate law's range at a coordinate, and the log of its derivative.

    A count k has the range from k to k + 1.
    """
    low, high = (
        jnp.asarray(sign * np.inf if end is None else end, float)
        for sign, end in zip((-1, 1), ends(law), strict=True)
    )
    above, below = jnp.isfinite(low), jnp.isfinite(high)
    low, high = jnp.where(above, low, 0), jnp.where(below, high + law.discrete, 0)
    width = jnp.where(above & below, high - low, 1)
    between = jnp.where(u < 0, low + width * jax.nn.sigmoid(u), high - width * jax.nn.sigmoid(-u))
    squeeze = jnp.log(width) + jax.nn.log_sigmoid(u) + jax.nn.log_sigmoid(-u)
    cases = [above & below, above, below]

    def choose(*options: Any) -> jax.Array:
        return reduce(lambda rest, i: jnp.where(cases[i], options[i], rest), (2, 1, 0), options[3])

    return choose(between, low + jnp.exp(u), high - jnp.exp(-u), u), choose(squeeze, u, -u, 0.0)


def _chain(*steps: Map) -> Map:
    return lambda x: reduce(lambda value, step: step(value), steps, x)
