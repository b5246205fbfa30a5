"""Estimates of a density's integral, by which rival components are weighed."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.inference.sampled.coordinates import Position
from bayesbandit.inference.sampled.metric import Metric
from bayesbandit.inference.sampled.target import Point
from bayesbandit.numerics import samplers

_ITERATIONS = 20


class LogIntegral(NamedTuple):
    """The log of an integral, and the variance of its error."""

    log: jax.Array
    variance: jax.Array

    @classmethod
    def one(cls) -> "LogIntegral":
        """That of a normalised density."""
        return cls(jnp.zeros((), float), jnp.zeros((), float))

    def pooled(self, other: "LogIntegral") -> "LogIntegral":
        """Two estimates, weighted by their precisions. `other` may have failed."""
        share = self.variance / (self.variance + other.variance)
        valid = jnp.isfinite(other.log + share)
        return LogIntegral(
            jnp.where(valid, other.log + (1 - share) * (self.log - other.log), self.log),
            jnp.where(valid, 1 - share, 1) * self.variance,
        )


def bridge_sampling(
    key: jax.Array, density: Callable[..., Point], positions: Position
) -> LogIntegral:
    """Compare draws from a density with as many from a normal distribution fitted to them.

    Tempering's own estimate gathers error at every stage, and this one does not. Where the two
    distributions hardly overlap, its variance says so.
    """
    points, (count, size) = jax.vmap(density)(positions), positions.real.shape
    root = Metric.fit(positions, points.gradient).matrix(positions.whole[0])
    # The mean gradient cancels the sampling error of the mean, exactly if the density is normal.
    centre = positions.real.mean(0) + root @ (points.gradient.mean(0) @ root)
    noise = samplers.normal(key, (count, size))
    drawn = positions._replace(real=centre + noise @ root.T)
    log_densities = jnp.stack(
        [
            points.log_density,
            jax.vmap(lambda at: density(at, with_gradient=False).log_density)(drawn),
        ]
    )
    standard = jnp.stack([jnp.linalg.solve(root, (positions.real - centre).T).T, noise])
    volume = jnp.linalg.slogdet(root)[1] + size * math.log(2 * math.pi) / 2
    ratios = log_densities + jnp.square(standard).sum(-1) / 2 + volume

    def improve(_: Any, log: jax.Array) -> jax.Array:
        own = jax.nn.logsumexp(jax.nn.log_sigmoid(log - ratios[0]))
        return log + jax.nn.logsumexp(jax.nn.log_sigmoid(ratios[1] - log)) - own

    log = jax.lax.fori_loop(0, _ITERATIONS, improve, jnp.median(ratios[0]))
    overlap = (jax.nn.sigmoid(ratios - log) * jax.nn.sigmoid(log - ratios)).sum()
    return LogIntegral(log, jnp.maximum(1 / overlap - 2 / count, 0))
