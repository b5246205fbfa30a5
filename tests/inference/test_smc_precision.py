"""Sampled posteriors of numbers that float32 cannot hold, against closed forms."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import sample

import bayesbandit as bb

pytestmark = pytest.mark.slow


def assert_near(agent, site, mean, std):
    """Four standard errors of 150 effective particles."""
    assert np.abs((agent.posterior.mean()[site] - mean) / std).max() < 4 / 150**0.5
    assert np.abs(agent.posterior.std()[site] / std - 1).max() < 4 / 300**0.5


@pytest.mark.parametrize("inference", [bb.SMC(), bb.NUTS()], ids=["SMC", "NUTS"])
def test_a_billion_trials(inference):
    def model(arm, n):
        sample("y", dist.Binomial(n, sample("rate", dist.Beta(1, 1).expand([3]))[arm]))

    problem = bb.Problem(model, bb.Arms(3), contexts=[100], inference=inference)
    agent, n = bb.Agent(problem, bb.Thompson(), seed=0), 10**9
    hits = np.array([300_000_000, 20, n - 40])
    for arm, k in enumerate(hits):
        agent.update(arm, k, n)
    mean = (hits + 1) / (n + 2)
    assert_near(agent, "rate", mean, np.sqrt(mean * (1 - mean) / (n + 3)))


@pytest.mark.parametrize("inference", [bb.SMC(), bb.NUTS()], ids=["SMC", "NUTS"])
def test_timestamps_as_contexts_and_outcomes_far_from_zero(inference):
    def model(arm, when):
        w = sample("w", dist.Normal(0, np.array([1e9, 1])))
        sample("y", dist.Normal(w[0] + w[1] * when, 1))

    problem = bb.Problem(model, bb.Arms(2), contexts=[1.7e9], inference=inference)
    agent, seconds = bb.Agent(problem, bb.Thompson(), seed=0), np.arange(-50.0, 51)
    noise = np.random.default_rng(0).normal(size=101)
    table = pd.DataFrame({"arm": 0, "when": 1.7e9 + seconds, "y": 1e8 + 0.05 * seconds + noise})
    agent.update_from(table, action="arm", y="y", context="when")
    # Least squares about the middle of the data. The priors change it by under 0.01 sd.
    slope, std = 0.05 + seconds @ noise / (seconds @ seconds), (seconds @ seconds) ** -0.5
    assert_near(agent, "w", [1e8 - 1.7e9 * slope, slope], np.array([1.7e9 * std, std]))
    level = agent.posterior.draws(1000, seed=0)["w"] @ [1, 1.7e9] - 1e8
    assert abs(level.mean() - noise.mean()) < 4 / (101 * 150) ** 0.5
    assert abs(level.std() * 101**0.5 - 1) < 4 / 300**0.5
