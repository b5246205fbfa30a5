"""A posterior mean that does not exist is not hidden by an average of draws."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import deterministic, sample
from shipped import MODELS, problem_of

import bayesbandit as bb
from bayesbandit.modeling.rewards import moments

pytestmark = pytest.mark.usefixtures("float64")


def waiting(arm):
    sample("y", dist.Exponential(sample("rate", dist.Exponential(1.0).expand([2]))[arm]))


def located(arm):
    sample("y", dist.Normal(sample("mean", dist.Cauchy().expand([2]))[arm], 1))


def baskets(arm):
    sample("y", dist.LogNormal(0.1 * arm, sample("spread", dist.Exponential(2.0))))


def odds(arm):
    chance = sample("chance", dist.Beta(1, 1).expand([2]))[arm]
    sample("y", dist.Bernoulli(chance))
    deterministic("expected_reward", chance / (1 - chance))


def pooled(arm):
    spread = sample("spread", dist.HalfCauchy(1.0))
    effect = sample("effect", dist.Normal(0, spread).expand([2]))
    sample("y", dist.Bernoulli(logits=effect[arm]))


def counts(arm):
    sample("y", dist.Poisson(jnp.exp(sample("level", dist.Normal(0, 10).expand([2]))[arm])))


@pytest.mark.slow
@pytest.mark.parametrize("model", [waiting, located, baskets, odds])
def test_greedy_is_refused_where_the_prior_has_no_mean(model):
    with pytest.raises(bb.ModelError, match="Greedy needs the mean"):
        bb.Agent(bb.Problem(model, bb.Arms(2)), bb.Greedy())


@pytest.mark.parametrize("model", [pooled, counts])
def test_heavy_or_wide_priors_that_leave_a_mean_are_accepted(model):
    bb.Greedy().check(problem := bb.Problem(model, bb.Arms(2)))
    assert not problem.rewards.moments.of_prior.any()


@pytest.mark.parametrize("name", MODELS)
def test_a_shipped_model_has_its_moments_by_proof_and_needs_no_search(name, monkeypatch):
    monkeypatch.delattr(moments, "sweep")
    assert not problem_of(name).rewards.moments.of_prior.any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y", "means", "stds"),
    [
        (waiting, 2.0, [3, np.inf], [False, False]),  # 1 / Gamma(2, 3) has no variance.
        (located, 0.0, [0, np.nan], [True, False]),
        (baskets, 1.5, [np.inf, np.inf], [False, False]),
        (odds, 0, [1, np.inf], [False, False]),
    ],
)
def test_a_summary_has_a_mean_only_where_the_data_give_one(model, y, means, stds):
    agent = bb.Agent(bb.Problem(model, bb.Arms(2)), bb.Thompson(), seed=0)
    agent.update(0, y)
    found = agent.posterior.rewards()
    np.testing.assert_allclose(found["mean"], means, rtol=0.3, atol=0.15)
    assert np.isfinite(found["std"]).tolist() == stds
    assert np.isfinite(found["upper"]).all()
