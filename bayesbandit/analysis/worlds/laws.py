"""Distributions with wilder noise, whose means are written so that proofs can follow them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from bayesbandit.modeling.laws import Law
from bayesbandit.numerics import samplers


class Stretched(dist.Distribution):
    """A positive variable times `factor`, or a real one whose distance from its mean is.

    The mean is visibly affine in `factor`, so the expected reward keeps its closed form.
    """

    pytree_data_fields = ("base_dist", "factor")
    pytree_aux_fields = ("centred",)

    def __init__(self, base_dist: dist.Distribution, factor: jax.Array, centred: bool) -> None:
        self.base_dist, self.factor, self.centred = base_dist, factor, centred
        super().__init__(batch_shape=jnp.shape(factor))

    @property
    def support(self) -> Any:
        return self.base_dist.support

    @property
    def mean(self) -> Any:
        mean = _mean(self.base_dist, self.batch_shape)
        return mean if self.centred else mean * self.factor

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        plain = Law(self.base_dist, self.shape(sample_shape)).sample(key)
        return self._centre + self.factor * (plain - self._centre)

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        plain = self._centre + (value - self._centre) / self.factor
        return self.base_dist.log_prob(plain) - jnp.log(self.factor)

    @property
    def _centre(self) -> Any:
        return self.mean if self.centred else 0.0


class Contaminated(dist.Distribution):
    """`unusual` with some chance and else `usual`, which together have the mean of `base_dist`."""

    pytree_data_fields = ("base_dist", "usual", "unusual", "chance")

    def __init__(self, base_dist: Any, usual: Any, unusual: Any, chance: float) -> None:
        self.base_dist, self.usual, self.unusual, self.chance = base_dist, usual, unusual, chance
        super().__init__(batch_shape=usual.batch_shape)

    @property
    def support(self) -> Any:
        return self.base_dist.support

    @property
    def mean(self) -> Any:
        return _mean(self.base_dist, self.batch_shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        (first, second), shape = jax.random.split(key), self.shape(sample_shape)
        unusual, usual = (part.sample(second, sample_shape) for part in (self.unusual, self.usual))
        return jnp.where(samplers.uniform(first, shape) < self.chance, unusual, usual)

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        return jnp.logaddexp(
            jnp.log1p(-self.chance) + self.usual.log_prob(value),
            jnp.log(self.chance) + self.unusual.log_prob(value),
        )


def _mean(base: dist.Distribution, shape: tuple[int, ...]) -> jax.Array:
    mean = Law(base, shape).mean()
    if mean is None:
        raise NotImplementedError
    return mean
