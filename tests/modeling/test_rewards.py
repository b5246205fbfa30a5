"""Scores against expectations worked out by hand."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import zoo
from numpyro import deterministic, sample
from scipy import stats
from zoo import ARMS, CUBE, LADDER, E, K, y

import bayesbandit as bb
from bayesbandit.modeling.contexts import Contexts
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.rewards.scores import Rewards
from bayesbandit.numerics.batching import run_once

FOUR, SIX = np.array([0.2, 0.4, 0.5, 0.9]), np.array([1.0, 2.0, 0.5, 3.0, 0.7, 4.0])
TOLLS = np.arange(E) / 2


def priced(arm):
    deterministic("reward", (arm + 1) * y(dist.Poisson(zoo.intensities()[arm])) - 1)


def threshold(arm):
    deterministic("reward", y(dist.Binomial(3, zoo.rates()[arm])) >= 2)


def stated(arm):
    theta = zoo.means()
    y(dist.Cauchy(theta[arm], 1))
    deterministic("expected_reward", 2 * theta[arm])


def tolled(path):
    with bb.per_round():
        day = sample("day", dist.Normal(0, 0.6))
    times = y(dist.LogNormal(jnp.log(zoo.delays()) + day, 0.8))
    deterministic("reward", -jnp.where(path, times, 0).sum() - path @ TOLLS)


def per_edge_fee(path):
    deterministic("reward", -y(dist.Normal(path @ zoo.delays(), 1)) - 2 * path.sum())


def total(route_time):
    return lambda path: y(dist.LogNormal(jnp.log(route_time(path, zoo.delays())) - 0.5, 1))


# name: (model, actions, theta, scores, words of the summary)
CASES = {
    "price times sales": (priced, ARMS, FOUR, np.arange(1, 5) * FOUR - 1, "closed form"),
    "threshold": (threshold, ARMS, FOUR, stats.binom.sf(1, 3, FOUR), "enumeration"),
    "stated": (stated, ARMS, FOUR, 2 * FOUR, "stated"),
    "waiting": (zoo.CONJUGATE["waiting"][0], ARMS, FOUR, 3 / FOUR, "closed form"),
    "stars": (
        zoo.CONJUGATE["stars"][0],
        ARMS,
        np.tile([0.2, 0.3, 0.5], (K, 1)),
        np.full(K, 1.3),
        "closed form",
    ),
    "weather": (zoo.additive_weather, LADDER, SIX, -SIX * np.exp(-0.1 + 0.34 / 2), ": proved"),
    "no time": (
        zoo.CONJUGATE["links of no time"][0],
        LADDER,
        SIX,
        -SIX * zoo.TIMES * np.exp(0.125),
        ": proved",
    ),
    "tolls": (tolled, LADDER, SIX, -SIX * np.exp(0.5) - TOLLS, "closed form"),
    "total by where": (zoo.CONJUGATE["trip's total"][0], LADDER, SIX, -SIX, ": proved"),
    "total by dot": (total(jnp.dot), LADDER, SIX, -SIX, ": proved"),
    "total by product": (total(lambda p, t: (p * t).sum()), LADDER, SIX, -SIX, ": proved"),
    "fee for each edge": (per_edge_fee, LADDER, SIX, -SIX - 2, ": proved"),
    "slopes": (
        lambda x: y(dist.Normal(3 + (2 * x) @ zoo.means(), 1)),
        CUBE,
        FOUR,
        2 * FOUR,
        ": proved",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_scores(name):
    model, actions, theta, expected, words = CASES[name]
    rewards = Rewards(Model(model, actions, Contexts(None)))
    np.testing.assert_allclose(run_once(rewards.scores, {"theta": theta}), expected, 2e-5, 1e-6)
    assert words in rewards.summary


def test_greedy_uses_the_mean_reward_and_not_the_reward_of_the_mean():
    """Arm 0 has the higher median, and arm 1 the higher mean."""

    def model(arm):
        log_mean = sample("theta", dist.Normal(jnp.array([0.5, 0.0]), jnp.array([0.1, 1.5])))
        y(dist.LogNormal(log_mean[arm], 1))

    assert bb.Agent(bb.Problem(model, bb.Arms(2)), bb.Greedy()).select().action == 1


def log_student(arm):
    y(
        dist.TransformedDistribution(
            dist.StudentT(5, zoo.means()[arm]), dist.transforms.ExpTransform()
        )
    )


def exponential_reward(arm):
    deterministic("reward", jnp.exp(y(dist.StudentT(5, zoo.means()[arm]))))


@pytest.mark.parametrize(
    "model", [lambda a: y(dist.Cauchy(zoo.means()[a], 1)), log_student, exponential_reward]
)
def test_an_infinite_expected_reward_is_refused_where_it_is_needed(model):
    problem = bb.Problem(model, ARMS)
    assert "infinite" in str(problem)
    with pytest.raises(bb.ModelError, match="infinite"):
        bb.simulate(problem, bb.Thompson(), horizon=2, runs=2)


def mean_wait(arm):
    rate = sample("rate", dist.Gamma(1.0, 1.0).expand([K]))
    deterministic("reward", 10 - y(dist.Exponential(rate[arm])))


@pytest.mark.slow
@pytest.mark.parametrize("model", [mean_wait, zoo.variance_each(likelihood=dist.LogNormal)])
def test_an_infinite_posterior_mean_stops_greedy_only(model):
    problem = bb.Problem(model, ARMS)
    with pytest.raises(bb.ModelError, match=r"Greedy needs the mean.*infinite"):
        bb.Agent(problem, bb.Greedy())
    assert bb.Agent(problem, bb.Thompson(), seed=0).select().action in range(K)
