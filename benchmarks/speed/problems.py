"""The problems, written as a user would write them."""

from functools import cache
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayesbandit as bb

ROAD_SPREAD = ROAD_NOISE = 0.5


@cache
def clicks(arms: int) -> bb.Problem:
    def model(arm):
        theta = numpyro.sample("theta", dist.Beta(1, 1).expand([arms]))
        numpyro.sample("y", dist.Bernoulli(theta[arm]))

    return bb.Problem(model, bb.Arms(arms))


@cache
def bridge(stages: int) -> bb.Problem:
    paths = bb.models.binomial_bridge(stages)

    def model(path):
        theta = numpyro.sample("theta", dist.LogNormal(-0.5, 1).expand([paths.size]))
        numpyro.sample("y", dist.LogNormal(jnp.log(theta) - 0.5, 1))

    return bb.Problem(model, paths)


def weather(stages: int) -> bb.Problem:
    paths = bb.models.binomial_bridge(stages)
    half, third = paths.attribute("upper").astype(int), 3**-0.5

    def model(path):
        theta = numpyro.sample("theta", dist.LogNormal(-0.5, 1).expand([paths.size]))
        with bb.per_round():
            day = numpyro.sample("day", dist.Normal(0, third))
            local = numpyro.sample("local", dist.Normal(0, third).expand([2]))
        numpyro.sample("y", dist.LogNormal(jnp.log(theta) - 0.5 + day + local[half], third))

    return bb.Problem(model, paths)


def roads(file: Path, source: int, target: int) -> bb.Problem:
    paths = bb.Paths(bb.read_network(file), source, target)
    timed = paths.attribute("time") > 0
    centre = np.log(np.where(timed, paths.attribute("time"), 1)) - ROAD_SPREAD**2 / 2

    def model(path):
        theta = numpyro.sample("theta", dist.LogNormal(centre, ROAD_SPREAD))
        delays = dist.LogNormal(jnp.log(theta) - ROAD_NOISE**2 / 2, ROAD_NOISE)
        numpyro.sample("y", delays.mask(timed))

    return bb.Problem(model, paths)


def bundles(items: int) -> bb.Problem:
    """Each arm is a subset of some items, and earns the sum of their log-normal values."""
    chosen = np.arange(1, 2**items)[:, None] >> np.arange(items) & 1 > 0

    def model(arm):
        level = numpyro.sample("level", dist.Normal(0, 1).expand([items]))
        inside = jnp.asarray(chosen)[arm]
        y = numpyro.sample("y", dist.LogNormal(level, 0.5).mask(inside))
        numpyro.deterministic("reward", jnp.where(inside, y - 1.5, 0).sum())

    return bb.Problem(model, bb.Arms(len(chosen)))


def with_contexts() -> bb.Problem:
    def model(arm, x):
        weights = numpyro.sample("weights", dist.Normal(0, 1).expand([3, 2]))
        numpyro.sample("y", dist.Bernoulli(logits=weights[arm, 0] + weights[arm, 1] * x))

    return bb.Problem(model, bb.Arms(3), contexts=np.linspace(-2, 2, 9))


def cut_cube() -> tuple[np.ndarray, np.ndarray]:
    """`A` and `b` of a cube in ten dimensions, cut by ten random planes."""
    cuts = np.random.default_rng(0).normal(size=(10, 10))
    return np.r_[np.eye(10), -np.eye(10), cuts], np.ones(30)


def polytope(A: np.ndarray, b: np.ndarray) -> bb.Problem:
    def model(x):
        theta = numpyro.sample("theta", dist.Normal(0, 1).expand([A.shape[1]]))
        numpyro.sample("y", dist.Normal(x @ theta, 1))

    return bb.Problem(model, bb.Polytope(A, b))


def logistic(features: np.ndarray) -> bb.Problem:
    def model(arm):
        theta = numpyro.sample("theta", dist.Normal(0, 1).expand([features.shape[1]]))
        numpyro.sample("y", dist.Bernoulli(logits=jnp.asarray(features)[arm] @ theta))

    return bb.Problem(model, bb.Arms(len(features)))
