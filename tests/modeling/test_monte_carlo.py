"""Expected rewards that have no closed form, against SciPy."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.distributions.transforms import ExpTransform
from scipy import special, stats
from scipy.integrate import quad

import bayesbandit as bb
from bayesbandit.modeling.contexts import Contexts
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.rewards.scores import Rewards
from bayesbandit.numerics.batching import run_once

pytestmark = pytest.mark.usefixtures("float64")


def rewards_of(outcome, reward, noise=None):
    def model(arm):
        v = numpyro.sample("v", dist.Gamma(2, 1).expand([3]))[arm]
        if noise:
            with bb.per_round():
                v = v * numpyro.sample("shock", noise)
        numpyro.deterministic("reward", reward(numpyro.sample("y", outcome(v))))

    return Rewards(Model(model, bb.Arms(3), Contexts(None)))


def scores(rewards, values):
    return run_once(rewards.scores, {"v": np.array(values, float)})


def capped(y):
    return jnp.minimum(y, 4.0)


@pytest.mark.parametrize(
    ("outcome", "twin", "values"),
    [
        (dist.Normal, stats.norm, [0.5, 3, 5]),
        (lambda v: dist.LogNormal(0.0, v), stats.lognorm, [0.2, 1, 3]),
        (dist.Gamma, stats.gamma, [0.1, 2, 9]),
        (dist.Laplace, stats.laplace, [0.5, 3, 5]),
        (lambda v: dist.StudentT(4.0, v), lambda v: stats.t(4, v), [0.5, 3, 5]),
        (dist.Poisson, stats.poisson, [1e-3, 3, 30]),
        (
            lambda v: dist.Binomial(5000, v / 1e3),
            lambda v: stats.binom(5000, v / 1e3),
            [0.1, 1, 1e3],
        ),
        (
            lambda v: dist.NegativeBinomial2(v, 0.3),
            lambda v: stats.nbinom(0.3, 0.3 / (0.3 + v)),
            [0.5, 5, 200],
        ),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
@pytest.mark.slow
def test_one_dimension_is_integrated_closely(outcome, twin, values):
    rewards = rewards_of(outcome, capped)
    assert rewards.method == "quadrature"
    if hasattr(twin(1), "pmf"):
        exact = [twin(v).sf(range(4)).sum() for v in values]
    else:
        exact = [4 - quad(twin(v).cdf, twin(v).support()[0], 4)[0] for v in values]
    np.testing.assert_allclose(scores(rewards, values), exact, rtol=1e-3)


def test_a_threshold_on_a_count_is_exact_until_the_counts_are_too_many():
    rewards = rewards_of(dist.Poisson, lambda y: (y > 200) + 2.0 * (y > 10_000))
    rate = np.array([190, 201, 10_030])
    exact = stats.poisson.sf(200, rate) + 2 * stats.poisson.sf(10_000, rate)
    np.testing.assert_allclose(scores(rewards, rate)[:2], exact[:2], atol=1e-4)
    assert scores(rewards, rate)[2] == pytest.approx(exact[2], abs=2 * 0.006)  # Half a step.


def test_a_censored_outcome_with_no_mean_is_integrated():
    rewards = rewards_of(lambda v: bb.censored(dist.Cauchy(v), lower=0, upper=3), lambda y: y)
    inside = [stats.cauchy(v).expect(lb=0, ub=3) + 3 * stats.cauchy.sf(3, v) for v in (1, 2, 5)]
    np.testing.assert_allclose(scores(rewards, [1, 2, 5]), inside, rtol=1e-4)


def test_a_few_cases_are_enumerated():
    rewards = rewards_of(lambda v: dist.Bernoulli(v / (1 + v)).expand([4]), lambda y: y.max())
    assert rewards.method == "enumeration"
    np.testing.assert_allclose(scores(rewards, [0.1, 1, 3]), 1 - np.array([1.1, 2, 4]) ** -4, 1e-5)


def test_several_dimensions_keep_close_arms_of_different_shapes_in_order():
    rewards = rewards_of(lambda v: dist.Normal(1 - v / np.pi**0.5, v).expand([2]), jnp.max)
    assert rewards.method == "Monte Carlo"
    # Every arm is worth 1. Plain draws, as many, would have standard errors of 0.013 v.
    np.testing.assert_allclose(scores(rewards, [0.1, 1, 2]), 1, atol=0.002)


@pytest.mark.slow
def test_per_round_noise_is_averaged_with_the_outcome():
    shock, values = dist.LogNormal(0.0, 0.5), [0.5, 2, 5]
    rewards = rewards_of(dist.Exponential, lambda y: jnp.exp(-(y**2)), shock)
    assert rewards.method == "Monte Carlo"

    def given(rate):
        return rate * np.pi**0.5 / 2 * special.erfcx(rate / 2)

    exact = [stats.lognorm(0.5, scale=v).expect(given) for v in values]
    np.testing.assert_allclose(scores(rewards, values), exact, atol=5e-4)


def test_counts_are_drawn_evenly_too():
    rewards = rewards_of(lambda v: dist.Poisson(v).expand([2]), lambda y: y.min() * 1.0)
    exact = (stats.poisson.sf(np.arange(99)[:, None], [1, 4, 20]) ** 2).sum(0)
    np.testing.assert_allclose(scores(rewards, [1, 4, 20]), exact, atol=0.005)


def log_student(v):
    return dist.TransformedDistribution(dist.StudentT(3.0, v), ExpTransform())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "reward"),
    [
        (log_student, lambda y: y),
        (lambda v: bb.censored(log_student(v), lower=1), lambda y: y),
        (lambda v: bb.censored(dist.Cauchy(v), upper=3), lambda y: y),
        (lambda v: dist.StudentT(2.0, v), lambda y: -(y**2)),
    ],
)
def test_an_infinite_expectation_is_not_averaged_into_a_number(outcome, reward):
    with pytest.raises(bb.ModelError, match="infinite"):
        scores(rewards_of(outcome, reward), [1, 2, 3])
