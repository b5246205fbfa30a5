"""The distribution of one site, with NumPyro's wrappers taken off."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from numpyro.distributions import constraints, transforms

from bayesbandit.modeling.means import WRAPPERS, mean_of
from bayesbandit.numerics import samplers
from bayesbandit.numerics.keys import portable

_MAY_BE_INFINITE = ("low", "high", "lower", "upper", "df", "logits", "log_factor")

BINARY = (dist.BernoulliProbs, dist.BernoulliLogits)


def bounds(support: Any, low: Any = -np.inf, high: Any = np.inf) -> tuple[Any, Any]:
    """The ends of a support, with `low` and `high` for those that it lacks."""
    if support is dist.constraints.boolean:
        return 0, 1
    return getattr(support, "lower_bound", low), getattr(support, "upper_bound", high)


class GaussianLaw(NamedTuple):
    """A value, or its logarithm if `log`, as `loc` plus a multiple of standard normal noise."""

    loc: jax.Array
    scale: jax.Array
    """The shape of `loc`; if `joint`, Cholesky factors over its last axis."""
    joint: bool
    log: bool

    def coordinate(self, noise: jax.Array) -> jax.Array:
        """The normal variable, before any exponential."""
        if self.joint:
            return self.loc + jnp.einsum("...ij,...j->...i", self.scale, noise)
        return self.loc + self.scale * noise

    def link(self, coordinate: jax.Array) -> jax.Array:
        """The value at a coordinate."""
        return jnp.exp(coordinate) if self.log else coordinate

    def unlink(self, value: jax.Array) -> jax.Array:
        """The coordinate of a value."""
        return jnp.log(value) if self.log else value

    @property
    def variance(self) -> jax.Array:
        """The variance of each coordinate."""
        return jnp.square(self.scale).sum(-1) if self.joint else jnp.square(self.scale)


@dataclass(frozen=True)
class Law:
    """A site's distribution. An *entry* is one independent draw of `base`."""

    base: Any
    shape: tuple[int, ...]
    mask: Any = True
    """Which elements are observed: True, or booleans that broadcast to `shape`."""
    power: Any = None
    """The exponent from `handlers.scale`, if any."""

    @classmethod
    def of(cls, distribution: Any, sample_shape: tuple[int, ...] = (), power: Any = None) -> "Law":
        """Unwrap expansions, reinterpretations and masks."""
        shape = tuple(distribution.shape(tuple(sample_shape)))
        mask: Any = True
        if power is not None:
            power = _over_events(power, distribution.event_dim)
        while type(distribution) in WRAPPERS:
            if type(distribution) is dist.MaskedDistribution and distribution._mask is not True:
                mask = mask & _over_events(distribution._mask, distribution.event_dim)
            distribution = distribution.base_dist
        return cls(distribution, shape, mask, power)

    @property
    def family(self) -> type:
        """The exact class. A subclass may change the density, so proofs compare with `is`."""
        return type(self.base)

    @property
    def entries(self) -> tuple[int, ...]:
        """The shape of the entries."""
        return self.shape[: len(self.shape) - self.base.event_dim]

    @property
    def discrete(self) -> bool:
        """Whether values are whole numbers."""
        return bool(self.base.support is not None and self.base.support.is_discrete)

    @property
    def seen(self) -> jax.Array:
        """The mask, in full."""
        return jnp.broadcast_to(self.mask, self.shape)

    def argument(self, name: str) -> jax.Array:
        """An argument of a univariate or simplex-valued `base`, one for each element."""
        return jnp.broadcast_to(jnp.asarray(getattr(self.base, name), float), self.shape)

    def gaussian(self) -> GaussianLaw | None:
        """The location and scale, if the value or its logarithm is normal."""
        base, log = self.base, self.family is dist.LogNormal
        if self.family is dist.TransformedDistribution and [*map(type, base.transforms)] == [
            transforms.ExpTransform
        ]:
            inner = Law.of(base.base_dist)
            if inner.mask is not True or inner.family is dist.LogNormal:
                return None
            base, log = inner.base, True
        joint = type(base) in (dist.MultivariateNormal, dist.LowRankMultivariateNormal)
        if not joint and type(base) not in (dist.Normal, dist.LogNormal):
            return None
        loc = jnp.broadcast_to(jnp.asarray(base.loc, float), self.shape)
        scale, shape = (
            (base.scale_tril, self.shape + self.shape[-1:]) if joint else (base.scale, self.shape)
        )
        return GaussianLaw(loc, jnp.broadcast_to(jnp.asarray(scale, float), shape), joint, log)

    def sample(self, key: jax.Array) -> jax.Array:
        """One draw, ignoring the mask."""
        if gaussian := self.gaussian():
            return gaussian.link(gaussian.coordinate(samplers.normal(key, self.shape)))
        if self.family in BINARY:
            return (samplers.uniform(key, self.shape) < self.base.probs).astype(int)
        if self.family is dist.Beta:
            return samplers.beta(key, *map(self.argument, ("concentration1", "concentration0")))
        if self.family is dist.Gamma:
            return samplers.gamma(key, self.argument("concentration")) / self.base.rate
        if self.family is dist.InverseGamma:
            return self.base.rate / samplers.gamma(key, self.argument("concentration"))
        if self.family is dist.Dirichlet:
            return samplers.dirichlet(key, self.argument("concentration"))
        if self.family is dist.StudentT:
            half = self.argument("df") / 2
            first, second = jax.random.split(key)
            noise = samplers.normal(first, self.shape)
            mixing = jnp.where(half < jnp.inf, samplers.gamma(second, half) / half, 1)
            return self.base.loc + self.base.scale * noise * jax.lax.rsqrt(mixing)
        value = self.base.expand(self.entries).sample(portable(key))
        return jnp.asarray(value, int if self.discrete else float)

    def mean(self) -> jax.Array | None:
        """The mean of each element, ignoring the mask: NaN if infinite, None if not known."""
        if gaussian := self.gaussian():
            return jnp.exp(gaussian.loc + gaussian.variance / 2) if gaussian.log else gaussian.loc
        mean = mean_of(self.base)
        return None if mean is None else jnp.broadcast_to(mean, self.shape)

    def log_prob(self, value: jax.Array, seen: Any = True) -> jax.Array:
        """The log density of each entry; 0 if masked, and -inf if outside the support."""
        seen = self.seen & seen
        gaussian = self.gaussian()
        if gaussian and gaussian.joint and self.mask is not True:
            density = _marginal_normal(gaussian, value, seen)
        else:
            value = jnp.where(seen, value, self.filler(value))
            density = jnp.where(self.contains(value), self.base.log_prob(value), -jnp.inf)
        events = tuple(range(len(self.entries), len(self.shape)))
        if self.power is not None:
            density *= jnp.broadcast_to(self.power, self.shape).max(events, initial=0)
        # A factor has no elements, so its mask is read before they are broadcast away.
        counted = self._entry_mask() if 0 in self.shape else seen.any(events)
        return jnp.where(counted, density, 0)

    def contains(self, value: jax.Array) -> jax.Array:
        """Whether each entry of `value` lies in the support."""
        if self.base.support is None or 0 in self.shape:
            return jnp.ones(self.entries, bool)
        inside = jnp.asarray(self.base.support(value))
        while inside.ndim > len(self.entries):
            inside = inside.all(-1)
        return jnp.broadcast_to(inside, self.entries)

    def filler(self, like: jax.Array) -> jax.Array:
        """A value inside the support, to stand where nothing was seen."""
        if self.base.support is None or 0 in self.shape:
            return like
        value = self.base.support.feasible_like(jnp.zeros(self.shape, like.dtype))
        return jax.lax.stop_gradient(jnp.asarray(value, like.dtype))

    def example(self, rng: np.random.Generator) -> jax.Array:
        """A typical value in general position, which needs no sampler to be compiled."""
        if gaussian := self.gaussian():
            reach = jnp.minimum(jnp.sqrt(gaussian.variance), 1)
            return gaussian.link(gaussian.loc + reach * _scattered(rng, self.shape))
        mean = self.mean()
        if self.discrete:
            filler = self.filler(jnp.zeros(self.shape, int))
            if mean is None or self.base.event_dim:
                return filler
            return jnp.where(jnp.isfinite(mean), jnp.ceil(mean).astype(int), filler)
        transform = transforms.biject_to(self.base.support)
        centre = jnp.zeros(transform.inverse_shape(self.shape))
        if mean is not None:
            centre = jnp.nan_to_num(transform.inv(mean), nan=0, posinf=0, neginf=0)
        return transform(centre + rng.uniform(-0.1, 0.1, centre.shape))

    def valid_arguments(self) -> dict[str, jax.Array]:
        """For each argument of `base`, whether it is allowed in every entry that is observed."""
        hidden = ~self._entry_mask()
        return {
            name: jnp.all(ok | hidden if _fits(jnp.shape(ok), self.entries) else ok)
            for name, ok in _allowed(self.base).items()
        }

    def _entry_mask(self) -> jax.Array:
        events = len(self.shape) - len(self.entries)
        mask = jnp.asarray(self.mask)
        return jnp.broadcast_to(mask.any(range(-min(events, mask.ndim), 0)), self.entries)


def _scattered(rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
    """Numbers from -0.5 to 0.5. Very many are a ramp, so that only those read are made."""
    if (size := math.prod(shape)) <= 2**14:
        return rng.uniform(-0.5, 0.5, shape)
    return (jax.lax.iota(float, size) * (0.9 / size) - rng.uniform(0.4, 0.5)).reshape(shape)


def _over_events(value: Any, event_dim: int) -> jax.Array:
    return jnp.reshape(value, jnp.shape(value) + (1,) * event_dim)


def _fits(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, goal) for size, goal in pairs)


def _allowed(base: Any) -> dict[str, jax.Array]:
    inner = vars(base).get("base_dist")
    allowed = _allowed(inner) if isinstance(inner, dist.Distribution) else {}
    for name, constraint in base.arg_constraints.items():
        if vars(base).get(name) is None or constraints.is_dependent(constraint):
            continue
        value = jnp.asarray(vars(base)[name])
        events = tuple(range(-constraint.event_dim, 0))
        if constraint is constraints.simplex:  # NumPyro's tolerance is too tight for float32.
            ok = (value >= 0).all(-1) & (jnp.abs(value.sum(-1) - 1) < 1e-4)
        elif constraint is constraints.positive_definite:  # The Cholesky factor shows the rest.
            ok = jnp.isclose(value, value.mT, atol=1e-5 * jnp.abs(value).max()).all(events)
        elif name in _MAY_BE_INFINITE:
            ok = constraint(jnp.clip(value.astype(float), -1e30, 1e30))
        else:
            ok = constraint(value) & jnp.isfinite(value).all(events)
        allowed[name] = ok
    return allowed


def _marginal_normal(gaussian: GaussianLaw, value: jax.Array, seen: jax.Array) -> jax.Array:
    """The density of the seen elements alone."""
    coordinate = gaussian.unlink(jnp.where(seen, value, 1))
    both = seen[..., :, None] & seen[..., None, :]
    covariance = jnp.where(both, gaussian.scale @ gaussian.scale.mT, jnp.eye(seen.shape[-1]))
    root = jnp.linalg.cholesky(covariance)
    gap = jnp.where(seen, coordinate - gaussian.loc, 0)
    noise = solve_triangular(root, gap[..., None], lower=True)[..., 0]
    each = -(noise**2 + jnp.log(2 * jnp.pi)) / 2 - jnp.log(jnp.diagonal(root, 0, -2, -1))
    return jnp.where(seen, each - gaussian.log * coordinate, 0).sum(-1)
