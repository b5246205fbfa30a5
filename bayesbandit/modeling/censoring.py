"""Outcomes that are clipped to known bounds, such as sales to the stock."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import ndtr
from jax.typing import ArrayLike
from numpyro.distributions import constraints, transforms

from bayesbandit.core.errors import ModelError
from bayesbandit.modeling.laws import Law, bounds
from bayesbandit.modeling.tails import every_value, log_tails


def censored(
    distribution: dist.Distribution,
    *,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
) -> dist.Distribution:
    """The distribution of `clip(x, lower, upper)`, where x has a univariate `distribution`.

    An outcome at a bound says only that x was there or beyond. The bounds may depend on the action
    and the context, may be infinite, and must be whole numbers if x is.

    >>> sales = censored(dist.Poisson(4.0), upper=3)
    >>> round(float(sales.mean), 3), round(float(jnp.exp(sales.log_prob(3))), 3)
    (2.652, 0.762)
    """
    if not isinstance(distribution, dist.Distribution):
        raise ModelError(f"censored needs a NumPyro distribution, not {distribution!r}.")
    if lower is None and upper is None:
        raise ModelError("censored needs a bound: give lower=, upper= or both.")
    law = Law.of(distribution)
    name = law.family.__name__
    if law.base.event_dim or isinstance(law.base, Censored):
        raise ModelError(f"censored needs a plain distribution of single numbers, not a {name}.")
    try:
        jax.eval_shape(lambda: log_tails(law.base, jnp.ones(law.base.batch_shape)))
    except (NotImplementedError, ImportError):
        raise ModelError(f"This {name} cannot be censored: it has no `cdf`.") from None
    result: Any = Censored(law.base, lower, upper)
    result = result.expand(jnp.broadcast_shapes(result.batch_shape, law.shape))
    return (result if law.mask is True else result.mask(law.mask)).to_event(distribution.event_dim)


class Censored(dist.Distribution):
    """What `censored` makes. A bound that is None is absent."""

    pytree_data_fields = ("base_dist", "lower", "upper")

    def __init__(self, base_dist: Any, lower: Any, upper: Any) -> None:
        self.base_dist = base_dist
        self.lower, self.upper = (x if x is None else jnp.asarray(x, float) for x in (lower, upper))
        shapes = (x.shape for x in (self.lower, self.upper) if x is not None)
        super().__init__(jnp.broadcast_shapes(base_dist.batch_shape, *shapes), validate_args=False)

    @property
    def arg_constraints(self) -> dict[str, Any]:
        """Bounds are in order, and whole if the values are."""
        return dict.fromkeys(("lower", "upper"), _Bound(self.support))

    @constraints.dependent_property(event_dim=0)
    def support(self) -> Any:
        """The clipped support of the base."""
        low = -np.inf if self.lower is None else self.lower
        return _Clipped(self.base_dist.support, low, np.inf if self.upper is None else self.upper)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        """Clipped draws from the base."""
        return self.support.clip(
            Law(self.base_dist, (*sample_shape, *self.batch_shape)).sample(key)
        )

    def log_prob(self, value: Any) -> jax.Array:
        """The base's density between the bounds, and the chance of its whole tail at each."""
        value, support = jnp.asarray(value), self.support
        low, high = support.at_lower(value), support.at_upper(value)
        inside = jnp.where(low | high, support.inner.feasible_like(value), value)
        density = self.base_dist.log_prob(inside)
        if self.lower is not None:
            density = jnp.where(low, self._tails(self.lower)[0], density)
        if self.upper is not None:
            density = jnp.where(high, self._tails(self.upper - support.is_discrete)[1], density)
        return jnp.where(support(value), jnp.where(low & high, 0, density), -jnp.inf)

    @property
    def mean(self) -> jax.Array:
        """In closed form for the common families, and otherwise `NotImplementedError`."""
        base, support = self.base_dist, self.support
        if type(base) is dist.LogNormal:
            return self._log_normal_mean()
        rule = next((rule for kind, rule in _EXCESS.items() if type(base) in kind), None)
        if rule is None and base.has_enumerate_support:
            cases = every_value(base, len(self.batch_shape))
            return (jnp.exp(base.log_prob(cases)) * support.clip(cases)).sum(0)
        if rule is None:
            raise NotImplementedError
        centre = jnp.asarray(base.mean, float)
        mean = support.clip(centre)
        for sign, bound in ((1, self.lower), (-1, self.upper)):
            if bound is not None:
                # The expected distance past the bound, on the side away from the mean.
                at, cuts = self._within(bound)
                tail = jnp.exp(jnp.where(at < centre, *log_tails(base, at)))
                excess = rule(base, at) * jnp.exp(base.log_prob(at))
                mean += sign * jnp.where(cuts, excess - jnp.abs(at - centre) * tail, 0)
        return jnp.broadcast_to(mean, self.batch_shape)

    def _log_normal_mean(self) -> jax.Array:
        base, support, ends = self.base_dist, self.support, []
        for bound in map(jnp.asarray, (support.lower_bound, support.upper_bound)):
            at, cuts = self._within(bound)
            z = jnp.where(
                cuts, (jnp.log(at) - base.loc) / base.scale, jnp.where(bound > 0, 99, -99)
            )
            ends.append((jnp.where(jnp.isfinite(bound), bound, 0), z))
        (low, a), (high, b) = ends
        between = ndtr(b - base.scale) - ndtr(a - base.scale)
        return low * ndtr(a) + base.mean * between + high * ndtr(-b)

    def _within(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """`x` if the base has some chance on each side, or else a harmless point; and which."""
        inner = self.base_dist.support
        least, most = bounds(inner)
        cuts = ((x >= least) if inner.is_discrete else (x > least)) & (x < most)
        return jnp.where(cuts, x, inner.feasible_like(jnp.zeros(self.batch_shape))), cuts

    def _tails(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        (at, cuts), past = self._within(x), x >= bounds(self.base_dist.support)[1]
        below, above = log_tails(self.base_dist, at)
        return (
            jnp.where(cuts, below, jnp.where(past, 0, -jnp.inf)),
            jnp.where(cuts, above, jnp.where(past, -jnp.inf, 0)),
        )


_NEGATIVE_BINOMIAL = (
    dist.GammaPoisson,
    dist.NegativeBinomial2,
    dist.NegativeBinomialProbs,
    dist.NegativeBinomialLogits,
)
_EXCESS: dict[tuple[type, ...], Callable[[Any, jax.Array], Any]] = {
    (dist.Normal,): lambda d, x: d.scale**2,
    (dist.Gamma, dist.Chi2, dist.Exponential): lambda d, x: x / d.rate,
    (dist.Beta,): lambda d, x: x * (1 - x) / (d.concentration1 + d.concentration0),
    (dist.Poisson,): lambda d, x: d.rate,
    (dist.BinomialProbs, dist.BinomialLogits): lambda d, x: (d.total_count - x) * d.probs,
    (dist.GeometricProbs, dist.GeometricLogits): lambda d, x: (x + 1) * d.mean,
    _NEGATIVE_BINOMIAL: lambda d, x: (x + d.concentration) / d.rate,
}
"""E[X - mean; X > x], divided by the density at x."""


class _Clipped(constraints.Constraint):
    """The values of `inner` between two bounds."""

    def __init__(self, inner: Any, lower_bound: Any, upper_bound: Any) -> None:
        self.inner, self.lower_bound, self.upper_bound = inner, lower_bound, upper_bound

    @property
    def is_discrete(self) -> bool:
        return bool(self.inner.is_discrete)

    def __call__(self, x: Any) -> jax.Array:
        low, high, (least, most) = self.at_lower(x), self.at_upper(x), bounds(self.inner)
        between = (low | (x > self.lower_bound)) & (high | (x < self.upper_bound))
        certain = (high & (self.upper_bound <= least)) | (low & (self.lower_bound >= most))
        return between & (self.inner(x) | certain)

    def at_lower(self, x: Any) -> jax.Array:
        return self._equal(x, self.lower_bound)

    def at_upper(self, x: Any) -> jax.Array:
        return self._equal(x, self.upper_bound)

    def clip(self, x: jax.Array) -> jax.Array:
        low, high = (jnp.where(jnp.isfinite(b), b, 0).astype(x.dtype) for b in bounds(self))
        return jnp.where(x < self.lower_bound, low, jnp.where(x > self.upper_bound, high, x))

    def feasible_like(self, prototype: Any) -> jax.Array:
        return self.clip(jnp.asarray(self.inner.feasible_like(prototype)))

    def tree_flatten(self) -> tuple[Any, Any]:
        names = "inner", "lower_bound", "upper_bound"
        return tuple(getattr(self, name) for name in names), (names, {})

    def _equal(self, x: Any, bound: Any) -> jax.Array:
        """A user's value and the model's bound may have been rounded differently."""
        rounding = 0 if self.is_discrete else 4 * jnp.finfo(jnp.result_type(float)).eps
        return jnp.abs(x - bound) <= rounding * jnp.abs(jnp.where(jnp.isfinite(x), x, 0))


class _Bound(constraints.Constraint):
    def __init__(self, support: _Clipped) -> None:
        self.support = support

    def __call__(self, x: Any) -> jax.Array:
        low, high = self.support.lower_bound, self.support.upper_bound
        whole = (x == jnp.round(x)) | (not self.support.is_discrete)
        return whole & (low <= high) & (low < np.inf) & (high > -np.inf)

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.support,), (("support",), {})


class _Clip(transforms.Transform):
    """Lets typical values be made, and refuses a sampler, which would miss the mass at a bound."""

    def __init__(self, support: _Clipped) -> None:
        self.support = support

    def __call__(self, x: Any) -> jax.Array:
        return self.support.clip(transforms.biject_to(self.support.inner)(x))

    def _inverse(self, y: Any) -> Any:
        return transforms.biject_to(self.support.inner).inv(y)

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        raise ModelError(
            "bb.censored is for outcomes. For a parameter or a per-round site, sample the plain "
            "distribution and use jnp.clip, or use a truncated distribution."
        )

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.support,), (("support",), {})


transforms.biject_to.register(_Clipped, _Clip)
