"""`half_life`, against each family's posterior with weighted rows."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import bayesbandit as bb

HALF_LIFE, ROWS = 6.0, 40
RNG = np.random.default_rng(0)
# The last arm is played only at first, so its posterior must go back towards its prior.
ARM = np.r_[2, 2, 2, RNG.integers(2, size=ROWS - 3)]
WEIGHT = 0.5 ** (np.arange(ROWS)[::-1] / HALF_LIFE)
COUNT = RNG.integers(3, size=ROWS)
REAL = ARM + RNG.normal(size=ROWS) + np.linspace(0, 3, ROWS)
FEATURES, COVARIANCE = np.array([[1, 0.5], [-0.3, 1], [1, 1]]), np.array([[2, 0.5], [0.5, 1]])


def total(values=1):
    return np.bincount(ARM, WEIGHT * values, 3)


def moments(law):
    return law.mean(), law.std()


def beta():
    y = COUNT % 2
    law = stats.beta(2 + total(y), 3 + total(1 - y))
    return bb.models.beta_bernoulli(3, a=2, b=3), y, {"theta": moments(law)}


def gamma():
    law = stats.gamma(2 + total(COUNT), scale=1 / (0.5 + total()))
    return bb.models.poisson_demand([1, 2, 3], rate=0.5), COUNT, {"demand": moments(law)}


def dirichlet():
    def model(arm):
        shares = numpyro.sample("shares", dist.Dirichlet(jnp.full((3, 3), 1.5)))
        numpyro.sample("y", dist.Categorical(shares[arm]))

    counts = 1.5 + np.transpose([total(np.equal(COUNT, k)) for k in range(3)])
    law = stats.beta(counts, counts.sum(1, keepdims=True) - counts)
    return model, COUNT, {"shares": moments(law)}


def diagonal():
    def model(arm):
        mean = numpyro.sample("mean", dist.Normal(1, 2).expand([3]))
        numpyro.sample("y", dist.Normal(mean[arm], 1.5))

    precision = 1 / 4 + total() / 1.5**2
    return model, REAL, {"mean": ((1 / 4 + total(REAL) / 1.5**2) / precision, precision**-0.5)}


def dense():
    x, prior = FEATURES[ARM], np.linalg.inv(COVARIANCE)
    covariance = np.linalg.inv(prior + x.T * WEIGHT @ x / 1.5**2)
    mean = covariance @ (prior @ [1, 1] + x.T * WEIGHT @ REAL / 1.5**2)
    model = bb.models.gaussian_linear(
        2, mean=1, covariance=COVARIANCE, noise=1.5, features=FEATURES
    )
    return model, REAL, {"theta": (mean, np.diag(covariance) ** 0.5)}


def unknown_variance():
    def model(arm):
        variance = numpyro.sample("variance", dist.InverseGamma(3, 2).expand([3]))
        mean = numpyro.sample("mean", dist.Normal(1, jnp.sqrt(variance / 0.5)))
        numpyro.sample("y", dist.Normal(mean[arm], jnp.sqrt(variance[arm])))

    strength, shape = 0.5 + total(), 3 + total() / 2
    mean = (0.5 + total(REAL)) / strength
    scale = 2 + (0.5 + total(REAL**2) - strength * mean**2) / 2
    laws = {
        "variance": stats.invgamma(shape, scale=scale),
        "mean": stats.t(2 * shape, mean, np.sqrt(scale / shape / strength)),
    }
    return model, REAL, {name: moments(law) for name, law in laws.items()}


def fed(problem, y, singly):
    """An agent given `singly` rows one by one, and the rest as two tables."""
    agent = bb.Agent(problem, bb.Thompson(), seed=0)
    for arm, value in zip(ARM[:singly], y, strict=False):
        agent.update(arm, value)
    rest = pd.DataFrame({"arm": ARM, "y": y})[singly:]
    for table in (rest[:5], rest[5:]) if len(rest) else ():
        agent.update_from(table, action="arm", y="y")
    return agent.posterior


@pytest.mark.slow
@pytest.mark.parametrize("family", [beta, gamma, dirichlet, diagonal, dense, unknown_variance])
def test_exact_posteriors_weigh_rows_by_age(family):
    model, y, expected = family()
    problem = bb.Problem(model, bb.Arms(3), inference="exact", half_life=HALF_LIFE)
    for singly in (ROWS, 0):
        posterior = fed(problem, y, singly)
        for name, (mean, std) in expected.items():
            np.testing.assert_allclose(posterior.mean()[name], mean, rtol=1e-4)
            np.testing.assert_allclose(posterior.std()[name], std, rtol=1e-4)


@pytest.mark.slow
def test_particles_weigh_rows_by_age():
    model, y, expected = diagonal()
    problem = bb.Problem(model, bb.Arms(3), inference=bb.SMC(particles=1024), half_life=HALF_LIFE)
    mean, std = expected["mean"]
    effective = 1024 / 4
    for singly in (ROWS, 0):
        posterior = fed(problem, y, singly)
        assert np.all(np.abs(posterior.mean()["mean"] - mean) < 4 * std / effective**0.5)
        assert np.all(np.abs(posterior.std()["mean"] - std) < 4 * std / (2 * effective) ** 0.5)


def test_totals_are_equally_old_and_age_earlier_rows_by_their_trials():
    problem = bb.Problem(beta()[0], bb.Arms(3), half_life=HALF_LIFE)
    agent = bb.Agent(problem, bb.Thompson(), seed=0)
    table = pd.DataFrame({"arm": [0, 1, 2], "y": [9, 0, 0], "n": [9, 6, 100_000]})
    agent.update_from(table[:2], action="arm", y="y", trials="n")
    law = stats.beta([2 + 9, 2, 2], [3, 3 + 6, 3])
    np.testing.assert_allclose(agent.posterior.mean()["theta"], law.mean(), rtol=1e-5)

    agent.update_from(table[2:], action="arm", y="y", trials="n")
    np.testing.assert_allclose(
        agent.posterior.std()["theta"][:2], stats.beta(2, 3).std(), rtol=1e-5
    )


@pytest.mark.parametrize("half_life", [0, -1, np.nan, "long"])
def test_a_bad_half_life_is_refused(half_life):
    with pytest.raises(bb.ModelError, match="half_life must be"):
        bb.Problem(beta()[0], bb.Arms(3), half_life=half_life)
