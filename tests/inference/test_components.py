"""A few discrete choices, each with its own population, against closed forms."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from inference.choices import log_evidence
from numpyro import sample
from scipy import special, stats

import bayesbandit as bb

# Between moves, 512 particles a component keep 60% of their effective size. That leaves a standard
# error of 0.05 in a log Bayes factor, and at most 0.013 in a probability. These are four of each.
NATS, CHANCE = 0.2, 0.05


def pooled_or_separate(arm):
    separate = sample("separate", dist.Bernoulli(0.5))
    pooled, means = sample("pooled", dist.Normal(0, 5)), sample("m", dist.Normal(0, 5).expand([4]))
    sample("y", dist.Normal(jnp.where(separate, means[arm], pooled), 1))


def log_odds(arm, y, weight=1.0):
    designs = np.eye(4)[arm], np.ones((len(y), 1))
    return np.subtract(*(log_evidence(design, y, 5, weight=weight) for design in designs))


def outcomes(count, gap):
    """Noise with a mean of 0 for each arm, and a gap for the last."""
    noise = np.random.default_rng(0).normal(size=(count // 4, 4))
    return np.arange(count) % 4, (noise - noise.mean(0) + [0, 0, 0, gap]).ravel()


def taught(problem, arm, y, **settings):
    agent = bb.Agent(problem, bb.Thompson(), seed=0, **settings)
    agent.update_from(pd.DataFrame({"arm": arm, "y": y}), action="arm", y="y")
    return agent


@pytest.fixture(scope="module")
def problem():
    return bb.Problem(pooled_or_separate, bb.Arms(4))


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0, 0.5, 0.54, 0.8])
def test_a_table_gives_the_bayes_factor_whichever_model_wins(problem, gap):
    arm, y = outcomes(400, gap)
    found = taught(problem, arm, y).posterior.mean()["separate"]
    assert abs(special.logit(found) - log_odds(arm, y)) < NATS


@pytest.mark.slow
def test_a_model_that_lost_early_wins_late_and_a_reopened_store_agrees(problem, tmp_path):
    arm, y = outcomes(200, 0)
    with taught(problem, arm, y, store=tmp_path / "log.db") as agent:
        assert agent.posterior.mean()["separate"] < 1e-4
    exact = []
    with bb.Agent(problem, bb.Thompson(), store=tmp_path / "log.db") as agent:
        for _ in range(40):
            agent.update(0, 2.5)
            arm, y = np.append(arm, 0), np.append(y, 2.5)
            exact.append(special.expit(log_odds(arm, y)))
            assert abs(agent.posterior.mean()["separate"] - exact[-1]) < CHANCE
        assert exact[0] < 1e-3 < 0.999 < exact[-1]
        assert [agent.select().action for _ in range(20)] == [0] * 20


@pytest.mark.slow
def test_old_evidence_fades():
    agent = bb.Agent(bb.Problem(pooled_or_separate, bb.Arms(4), half_life=20), bb.Greedy(), seed=0)
    (arm, y), exact = outcomes(120, 0), []
    y[3:40:4] += 4
    for t in range(len(y)):
        agent.update(arm[t], y[t])
        weight = 0.5 ** (np.arange(t, -1, -1) / 20)
        exact.append(special.expit(log_odds(arm[: t + 1], y[: t + 1], weight)))
        assert abs(agent.posterior.mean()["separate"] - exact[-1]) < CHANCE
    assert exact[39] > 0.99 and exact[-1] < 0.01


@pytest.mark.slow
def test_draws_the_export_and_the_check_share_the_weights(problem):
    arm, y = outcomes(400, 0.52)
    agent, exact = taught(problem, arm, y), special.expit(log_odds(arm, y))
    assert 0.2 < exact < 0.5
    chosen = agent.posterior.to_arviz(seed=0).posterior["separate"].to_numpy()
    assert np.abs(chosen.mean(1) - exact).max() < CHANCE
    assert bb.diagnostics.check(agent, seed=0)["sampler"].status == "ok"
    # Pooled arms tie, and share their chance of being best.
    assert abs(agent.posterior.probability_best()[3] - (exact + (1 - exact) / 4)) < CHANCE


@pytest.mark.slow
def test_a_category_and_switches_whose_prior_is_learnt():
    """Skewed posteriors, a choice among priors, and twelve components."""
    shapes = np.array([[1.0, 1], [0.5, 6], [8, 2]])

    def model(arm):
        kind = sample("kind", dist.Categorical(np.array([0.2, 0.5, 0.3])))
        share = sample("share", dist.Beta(1, 2))
        differs = sample("differs", dist.Bernoulli(share).expand([2]))
        rates = sample("rates", dist.Beta(*jnp.asarray(shapes)[kind]).expand([3]))
        sample("y", dist.Bernoulli(rates[arm * jnp.append(0, differs)[arm]]))

    hits, count = np.array([2, 9, 0]), 60
    cases, logs = np.array([*itertools.product(range(3), [0, 1], [0, 1])]), []
    for kind, *differs in cases:
        groups, (a, b) = np.eye(3)[np.arange(3) * [0, *differs]], shapes[kind]
        fit = special.betaln(a + hits @ groups, b + (count - hits) @ groups) - special.betaln(a, b)
        prior = np.log([0.2, 0.5, 0.3][kind]) + special.betaln(1 + sum(differs), 4 - sum(differs))
        logs.append(fit.sum() + prior)
    y = (np.arange(count) < hits[:, None]).ravel().astype(int)
    found = taught(bb.Problem(model, bb.Arms(3)), np.repeat(range(3), count), y).posterior.mean()
    exact = special.softmax(logs) @ cases
    np.testing.assert_allclose([found["kind"], *found["differs"]], exact, atol=CHANCE)


@pytest.mark.slow
def test_values_that_cannot_give_an_outcome_are_ruled_out():
    def dice(arm):
        sample("y", dist.DiscreteUniform(1, 4 + 2 * sample("die", dist.DiscreteUniform(0, 3))))

    agent, sides = (
        bb.Agent(bb.Problem(dice, bb.Arms(2)), bb.Thompson(), seed=0),
        np.arange(4, 12, 2),
    )
    rolls = [3, 5, 1, 2, 7, 1, 1, 4, 2, 9, 1]
    for t, roll in enumerate(rolls, 1):
        agent.update(0, roll)
        weight = stats.randint(1, sides + 1).pmf(np.c_[rolls[:t]]).prod(0)
        exact = np.average(range(4), weights=weight)
        assert agent.posterior.mean()["die"] == pytest.approx(exact, rel=1e-5)
    with pytest.raises(bb.DataError):
        agent.update(0, 11)
    assert agent.posterior.mean()["die"] == pytest.approx(3)


def test_smc_stands_in_for_nuts_and_says_so():
    problem = bb.Problem(pooled_or_separate, bb.Arms(4), inference=bb.NUTS())
    assert problem.inference.name == "SMC" and "not by NUTS" in problem.inference.reason
