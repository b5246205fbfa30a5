"""Flat priors, for which very wide proper ones stand in."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from bayesbandit.modeling.means import WRAPPERS

WIDTH = 1e9
MOST_SPREAD = 1e-3 * WIDTH
"""A posterior that is narrower than this owes under a millionth of its precision to the prior."""


def stand_in(distribution: Any) -> Any:
    """A proper distribution for an `ImproperUniform`, or one under `mask(False)`; else None."""
    base, masked = distribution, False
    while type(base) in WRAPPERS:
        masked |= type(base) is dist.MaskedDistribution and base._mask is False
        base = base.base_dist
    if not masked and type(base) is not dist.ImproperUniform:
        return None
    support = base.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    low, high = (getattr(support, end, None) for end in ("lower_bound", "upper_bound"))
    wide: Any = dist.Exponential(1 / WIDTH)
    if support is constraints.simplex:
        return dist.Dirichlet(jnp.ones(distribution.shape()))
    if support.is_discrete or (low is high is None and support is not constraints.real):
        return None
    if low is high is None:
        wide = dist.Normal(0.0, WIDTH)
    elif low is not None and high is not None:
        wide = dist.Uniform(low, high)
    elif support not in (constraints.positive, constraints.nonnegative):
        end, sign = (low, 1.0) if high is None else (high, -1.0)
        line = transforms.AffineTransform(end, sign, domain=constraints.positive)
        wide = dist.TransformedDistribution(wide, line)
    return wide.expand(distribution.shape())
