"""A distribution's mean in closed form, where NumPyro's `.mean` is E[y] or is easily mended."""

import math
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import discrete, truncated

TRUNCATED = (
    truncated.LeftTruncatedDistribution,
    truncated.RightTruncatedDistribution,
    truncated.TwoSidedTruncatedDistribution,
)
WRAPPERS = (dist.Independent, dist.ExpandedDistribution, dist.MaskedDistribution)
_NOT_AN_AVERAGE = (
    dist.VonMises,
    dist.SineSkewed,
    dist.SineBivariateVonMises,
    dist.ProjectedNormal,
    dist.InverseWishartCholesky,
)
"""Their `.mean` is a mean direction, or a function of another distribution's mean."""
_TAIL_INDEX = {
    dist.Cauchy: lambda d: 1.0,
    dist.HalfCauchy: lambda d: 1.0,
    dist.Levy: lambda d: 0.5,
    dist.StudentT: lambda d: d.df,
    dist.MultivariateStudentT: lambda d: jnp.expand_dims(d.df, -1),
    dist.Pareto: lambda d: d.alpha,
    dist.InverseGamma: lambda d: d.concentration,
    dist.Dagum: lambda d: d.sharpness,
    dist.BetaNegativeBinomial: lambda d: d.concentration0,
    dist.InverseWishart: lambda d: jnp.expand_dims(d.concentration, (-2, -1)) - d.event_shape[-1],
}


def is_stock(base: Any, kinds: Any = dist.Distribution) -> bool:
    """Whether it is one of NumPyro's `kinds`, or a subclass that keeps its density and sampler."""
    owners = (type(base).__mro__[_depth(base, name)] for name in ("log_prob", "sample"))
    return isinstance(base, kinds) and all(c.__module__.startswith("numpyro.") for c in owners)


def mean_of(base: Any) -> jax.Array | None:
    """E[y], NaN where there is none; None if there is no closed form to trust."""
    inherited = _depth(base, "mean") > min(_depth(base, "log_prob"), _depth(base, "sample"))
    if inherited and not is_stock(base):  # It is the mean of the class that was altered.
        return None
    own = type(base).__mro__[_depth(base, "mean")].__module__.startswith("numpyro.")
    mean = _numpyro_mean(base) if own else _stated(base)
    return None if mean is None else jnp.broadcast_to(jnp.asarray(mean, float), base.shape())


def tail_index(base: Any) -> Any:
    """The order from which moments are infinite, for families whose mean is in closed form."""
    if is_stock(base, dist.MixtureSameFamily):
        parts = base.component_distribution
        return jnp.broadcast_to(tail_index(parts), parts.shape()).min(base.mixture_dim)
    if is_stock(base, dist.MixtureGeneral):
        return reduce(jnp.minimum, map(tail_index, base.component_distributions))
    if is_stock(base, (*WRAPPERS, discrete.ZeroInflatedProbs, discrete.HurdleProbs)):
        return tail_index(base.base_dist)
    if is_stock(base, dist.GaussianCopula):
        return tail_index(base.marginal_dist)
    rules = [rule for kind, rule in _TAIL_INDEX.items() if is_stock(base, kind)]
    return rules[0](base) if rules else math.inf


def _numpyro_mean(base: Any) -> Any:
    if isinstance(base, _NOT_AN_AVERAGE):
        return None
    if isinstance(base, TRUNCATED) and type(base.base_dist) is not dist.Normal:
        return None
    if isinstance(base, dist.CategoricalProbs | dist.CategoricalLogits):
        return base.probs @ jnp.arange(base.probs.shape[-1], dtype=float)
    if isinstance(base, (*WRAPPERS, dist.GaussianCopula)):
        return mean_of(base.marginal_dist if hasattr(base, "marginal_dist") else base.base_dist)
    if isinstance(base, discrete.ZeroInflatedProbs | discrete.HurdleProbs):
        mean, inner = mean_of(base.base_dist), base.base_dist
        if mean is not None and isinstance(base, discrete.HurdleProbs) and inner.is_discrete:
            mean /= -jnp.expm1(inner.log_prob(jnp.zeros((), int)))
        return None if mean is None else (1 - base.gate) * mean
    if isinstance(base, dist.MixtureSameFamily | dist.MixtureGeneral):
        return _mixture_mean(base)
    if isinstance(base, tuple(_TAIL_INDEX)):
        mean = base.loc if isinstance(base, dist.StudentT) else _stated(base)
        return jnp.where(tail_index(base) > 1, mean, jnp.nan)
    return _stated(base)


def _mixture_mean(base: Any) -> jax.Array | None:
    if isinstance(base, dist.MixtureSameFamily):
        means = mean_of(base.component_distribution)
    else:
        each: list[Any] = [*map(mean_of, base.component_distributions)]
        unknown = any(mean is None for mean in each)
        means = None if unknown else jnp.stack(jnp.broadcast_arrays(*each), base.mixture_dim)
    shares = base.mixing_distribution.probs
    shares = jnp.reshape(shares, jnp.shape(shares) + (1,) * base.event_dim)
    return None if means is None else (shares * means).sum(base.mixture_dim)


def _stated(base: Any) -> Any:
    try:
        return None if callable(mean := base.mean) else mean
    except NotImplementedError:
        return None


def _depth(base: Any, name: str) -> int:
    """How far up from its own class an attribute is defined."""
    return next(i for i, kind in enumerate(type(base).__mro__) if name in vars(kind))
