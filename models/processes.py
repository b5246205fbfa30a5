"""Smooth unknown functions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy

import bayesbandit as bb
from bayesbandit.models.common import Model, feature_table

_MOST_LENGTHS = 6


def gaussian_process(
    points: Any,
    *,
    mean: float = 0.0,
    scale: float = 1.0,
    noise: float | None = None,
    features: int = 96,
) -> Model:
    """A smooth function with a squared-exponential kernel, seen through normal noise.

    It learns the function's `level` and `amplitude`, the `noise`, and a `length` scale for each
    dimension, as a share of its range. Past six dimensions they share one.

    Parameters
    ----------
    points
        A `Region`, or the place of each arm: a list of numbers, or an array shaped (arms, dim).
    mean, scale
        Rough guesses at the function's level and at how much it varies. The priors are wide.
    noise
        The noise's standard deviation, if it is known.
    features
        On a region the function is a sum of this many sines and cosines. On arms it is exact.
    """
    on_region = isinstance(points, bb.Region)
    if on_region:
        low, high = points.bounds
        if not (isinstance(features, int) and features >= 2):
            raise bb.ModelError(f"features must be a whole number from 2, not {features!r}.")
        cube = scipy.stats.qmc.Halton(len(low), scramble=False).random(1 + features // 2)[1:]
        # Waves come in opposite pairs, so half of the first axis is enough. They are spread more
        # widely than the kernel's spectrum, and weighted back, to reach its tails.
        cube[:, 0] = (1 + cube[:, 0]) / 2
        wider = 1 + 1 / len(low)
        waves = wider * scipy.special.ndtri(cube)
        shares = scipy.special.softmax((wider**-2 - 1) * np.square(waves).sum(1) / 2)
    else:
        places = feature_table(np.transpose(np.atleast_2d(np.transpose(points))))
        low, high = places.min(0), places.max(0)
    width = np.where(high > low, high - low, 1)

    def gaussian_process(action: jax.Array) -> None:
        count = len(low) if len(low) <= _MOST_LENGTHS else 1
        typical = np.log(0.3 * max(1, len(low) / 2) ** 0.5)
        length = numpyro.sample("length", dist.LogNormal(typical, 0.7).expand([count]))
        amplitude = numpyro.sample("amplitude", dist.LogNormal(np.log(scale), 1.5))
        deviation: Any = noise
        if noise is None:
            deviation = numpyro.sample("noise", dist.LogNormal(np.log(scale / 5), 1.5))
        level = numpyro.sample("level", dist.Normal(mean, 100 * scale))
        if on_region:
            weights = numpyro.sample("weights", dist.Normal(0, 1).expand([2, len(waves)]))
            angles = waves @ ((action - (low + high) / 2) / (width * length))
            shape = (weights * shares**0.5 * jnp.stack([jnp.cos(angles), jnp.sin(angles)])).sum()
            value = level + amplitude * shape
        else:
            weights = numpyro.sample("weights", dist.Normal(0, 1).expand([len(places)]))
            gaps = (places[:, None] - places) / (width * length)
            kernel = jnp.exp(-jnp.square(gaps).sum(2) / 2) + 1e-8 * np.eye(len(places))
            values = level + amplitude * jnp.linalg.cholesky(kernel) @ weights
            value = jnp.asarray(numpyro.deterministic("f", values))[action]
        # A little noise is always there, or exact data would leave no digits to compute with.
        numpyro.sample("y", dist.Normal(value, jnp.hypot(deviation, 1e-5 * amplitude)))

    return gaussian_process
