"""Models with several outcomes, censoring, slates or discrete parameters work in every tool."""

import numpy as np
import pytest
from shipped import MODELS, STOCK, cases, problem_of

import bayesbandit as bb

OUTCOMES = {
    "revenue_per_visitor": [{"y_bought": 1, "y_basket": 30.0}, {"y_bought": 0}],
    "cascade": [{"y_0": 0, "y_1": 1}, {"y_0": 0, "y_1": 0, "y_2": 0}],
    "censored_demand": [STOCK, 7],
    "dose_finding": [{"y_efficacy": 1, "y_toxicity": 0}, {"y_efficacy": 0, "y_toxicity": 0}],
    "sparse_linear": [0.2, 0.05],
}


def taught(name, **settings):
    agent = bb.Agent(problem_of(name), bb.Thompson(), seed=0, **settings)
    for y in 2 * OUTCOMES[name]:
        agent.observe(agent.select().id, y)
    return agent


@pytest.mark.slow
@pytest.mark.parametrize("name", cases(OUTCOMES, quick=["cascade"]))
def test_a_reopened_store_goes_on_as_an_unbroken_agent_does(name, tmp_path):
    unbroken = taught(name)
    taught(name, store=tmp_path / "log.db").close()
    with bb.Agent(problem_of(name), bb.Thompson(), store=tmp_path / "log.db") as agent:
        np.testing.assert_equal(agent.posterior.mean(), unbroken.posterior.mean())
        assert agent.history()["action"].tolist() == unbroken.history()["action"].tolist()
        for _ in range(10):
            assert agent.select().action == unbroken.select().action


@pytest.mark.slow
@pytest.mark.parametrize("name", cases(OUTCOMES, quick=["cascade"]))
def test_the_export_holds_the_posterior_and_every_outcome(name):
    agent = taught(name)
    exported, std = agent.posterior.to_arviz(seed=0), agent.posterior.std()
    for site, mean in agent.posterior.mean().items():
        # Four standard errors of 150 effective particles. Indicators may be certain, with sd 0.
        gap = np.abs(exported.posterior[site].values.mean((0, 1)) - mean)
        assert (gap < 4 / 150**0.5 * np.maximum(std[site], 0.05 * (site == "active"))).all(), site
    assert set(problem_of(name).traced.outcomes) <= set(exported.observed_data.data_vars)


@pytest.mark.slow
@pytest.mark.parametrize("name", OUTCOMES)
def test_thompson_sampling_learns_in_its_own_world_and_in_a_shifted_one(name):
    """`robustness` is `simulate` for each truth."""
    truths = {"own": None, "shifted": bb.worlds.shift_prior(MODELS[name][0], 0.3)}
    horizon, runs = (200, 128) if problem_of(name).inference.exact else (30, 24)
    result = bb.robustness(
        problem_of(name), truths, bb.Thompson(), horizon=horizon, runs=runs, progress=False
    )
    regret = result["regret"].squeeze(["problem", "policy"]).transpose("truth", "round").values
    assert (regret >= 0).all()
    assert (regret[:, -horizon // 5 :].mean(1) < regret[:, : horizon // 10].mean(1)).all()
