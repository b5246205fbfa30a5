"""Rewards that depend on a vector through unknown weights."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

import bayesbandit as bb
from bayesbandit.models.common import Model, feature_table


def gaussian_linear(
    dim: int,
    *,
    mean: ArrayLike = 0.0,
    covariance: ArrayLike = 1.0,
    noise: float = 1.0,
    features: ArrayLike | None = None,
) -> Model:
    """`y = theta @ x` plus normal noise, with a normal prior on `theta`.

    `x` is the action, or with `features`, shaped (arms, dim), the arm's row. `covariance` is a
    matrix, or the variances of independent weights.
    """
    if np.ndim(dim) or np.asarray(dim).dtype.kind not in "iu" or dim < 1:
        raise bb.ModelError("dim must be the number of weights. Give a table as features=.")
    if np.shape(mean) not in ((), (1,), (dim,)):
        raise bb.ModelError(f"mean must be one number or {dim}, not shaped {np.shape(mean)}.")
    centre, spread = np.broadcast_to(np.asarray(mean, float), dim), np.asarray(covariance, float)
    table = None if features is None else feature_table(features)
    if table is not None and table.shape[1] != dim:
        raise bb.ModelError(f"features must be shaped (arms, {dim}), not {table.shape}.")

    def gaussian_linear(action: jax.Array) -> None:
        if spread.ndim == 2:
            theta = numpyro.sample("theta", dist.MultivariateNormal(centre, spread))
        else:
            theta = numpyro.sample("theta", dist.Normal(centre, jnp.sqrt(spread)))
        x = action if table is None else jnp.asarray(table)[action]
        numpyro.sample("y", dist.Normal(x @ theta, noise))

    return gaussian_linear


def logistic(features: ArrayLike, *, mean: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> Model:
    """Successes with log odds `theta @ features[arm]`, and a normal prior on `theta`.

    `features` is shaped (arms, dim). Where the problem has contexts, vectors of some length n,
    `theta` is shaped (n, dim), and the log odds are `context @ theta @ features[arm]`. A DataFrame
    of contexts counts as the vector of its columns, in the order of their names.
    """
    table = feature_table(features)

    def logistic(arm: jax.Array, context: jax.Array | None = None) -> None:
        if isinstance(context, dict):
            context = jnp.hstack([jnp.asarray(context[name], float) for name in sorted(context)])
        shape = [*jnp.shape(context), table.shape[1]] if context is not None else [table.shape[1]]
        theta = numpyro.sample(
            "theta", dist.Normal(jnp.asarray(mean, float), jnp.asarray(scale, float)).expand(shape)
        )
        weights = theta if context is None else jnp.dot(context, theta)
        numpyro.sample("y", dist.Bernoulli(logits=weights @ jnp.asarray(table)[arm]))

    return logistic
