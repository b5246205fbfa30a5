"""Several outcomes, masks and contexts, against closed forms."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesbandit as bb


@pytest.fixture(scope="module")
def shop():
    model = bb.models.revenue_per_visitor(2, a=1, b=9, basket=40, basket_sd=0.5, noise=0.7)
    return bb.Problem(model, bb.Arms(["old", "new"]))


def test_a_masked_outcome_may_be_left_out_and_each_part_is_exact(shop):
    assert shop.inference.exact
    agent, baskets = bb.Agent(shop, bb.Greedy(), seed=0), np.array([25.0, 90, 61])
    for basket in baskets:
        agent.update("new", {"y_bought": 1, "y_basket": basket})
    for placeholder in ({}, {"y_basket": 0}, {"y_basket": np.nan}, {"y_basket": 500}):
        agent.update("new", {"y_bought": 0} | placeholder)
    variance = 1 / (1 / 0.25 + 3 / 0.49)
    centre = variance * (np.log(40) / 0.25 + np.log(baskets).sum() / 0.49)
    mean, std = agent.posterior.mean(), agent.posterior.std()
    np.testing.assert_allclose(mean["rate"], [0.1, 4 / 17], rtol=1e-5)
    np.testing.assert_allclose(mean["log_basket"], [np.log(40), centre], rtol=1e-5)
    np.testing.assert_allclose(std["log_basket"], [0.5, variance**0.5], rtol=1e-5)
    assert agent.select().action == "new"


def test_the_expected_revenue_is_in_closed_form(shop):
    rate, log_basket = np.array([0.1, 0.3]), np.array([3.0, 2.0])
    with shop.precision():
        found = shop.rewards.scores({"rate": rate, "log_basket": log_basket})
    assert shop.rewards.method == "closed form"
    np.testing.assert_allclose(found, rate * np.exp(log_basket + 0.49 / 2), rtol=1e-5)


@pytest.mark.parametrize(
    ("y", "reason"),
    [
        ({"y_bought": 1}, "y_basket is missing"),
        ({"y_basket": 3.0}, "y_bought is missing"),
        ({"y_bought": 1, "y_basket": 0}, "cannot give"),
        ({"y_bought": 0, "basket": 1}, "not one of the outcomes"),
        (1, "as a dict"),
    ],
)
def test_a_bad_set_of_outcomes_changes_nothing(shop, y, reason):
    agent = bb.Agent(shop, bb.Greedy(), seed=0)
    with pytest.raises(bb.DataError, match=reason):
        agent.update("old", y)
    np.testing.assert_allclose(agent.posterior.mean()["rate"], 0.1, rtol=1e-6)


@pytest.mark.slow
def test_a_conjugate_part_stays_exact_beside_a_sampled_one():
    def model(arm):
        rate = numpyro.sample("rate", dist.Beta(1, 1).expand([2]))
        size = numpyro.sample("size", dist.Normal(0, 1))
        bought = numpyro.sample("y_bought", dist.Bernoulli(rate[arm]))
        spent = numpyro.sample("y_spent", dist.Laplace(size, 1).mask(bought == 1))
        numpyro.deterministic("reward", bought * spent)

    problem = bb.Problem(model, bb.Arms(2))
    assert not problem.inference.exact
    agent, spent = bb.Agent(problem, bb.Thompson(), seed=0), np.array([1.5, 2.5, 0.7])
    table = pd.DataFrame({"arm": 0, "y_bought": [1, 1, 1, 0], "y_spent": [*spent, np.nan]})
    for row in table.to_dict("records"):
        agent.update(row.pop("arm"), row)
    grid = np.linspace(-5, 6, 4000)
    weight = np.exp(-(grid**2) / 2 - np.abs(spent[:, None] - grid).sum(0))
    mean = np.average(grid, weights=weight)
    sd = np.average((grid - mean) ** 2, weights=weight) ** 0.5
    np.testing.assert_allclose(agent.posterior.mean()["rate"], [4 / 6, 0.5], rtol=1e-6)
    assert abs(agent.posterior.mean()["size"] - mean) < 0.15 * sd
    assert agent.posterior.std()["size"] == pytest.approx(sd, rel=0.15)


@pytest.mark.slow
def test_contexts_are_dicts_or_rows_and_can_be_corrected():
    def model(arm, context):
        rate = numpyro.sample("rate", dist.Beta(1, 1).expand([2, 2]))
        numpyro.sample("y", dist.Binomial(context["sent"], rate[context["segment"], arm]))

    table = pd.DataFrame({"segment": [0, 1], "sent": [100, 50], "cost": [0.5, 1.5]})
    problem = bb.Problem(model, bb.Arms(2), contexts=table)
    assert problem.inference.exact
    agent, a, b = bb.Agent(problem, bb.Thompson(), seed=0), np.ones((2, 2)), np.ones((2, 2))
    planned = {"segment": 0, "sent": 100, "cost": 0.0}
    for context, corrected, segment, y, sent in [
        (planned, None, 0, 10, 100),
        (table.iloc[1], None, 1, 20, 50),
        (table.iloc[[1]], None, 1, 5, 50),
        (planned, planned | {"sent": 130}, 0, 120, 130),
    ]:
        decision = agent.select(context)
        with pytest.raises(bb.DataError, match="cannot give"):
            agent.observe(decision.id, 120)
        agent.observe(decision.id, y, context=corrected)
        a[segment, decision.action] += y
        b[segment, decision.action] += sent - y
    np.testing.assert_allclose(agent.posterior.mean()["rate"], a / (a + b), rtol=1e-5)
    for context, reason in [({"segment": 0}, "has no"), (planned | {"segment": 2}, "out of range")]:
        with pytest.raises(bb.DataError, match=reason):
            agent.select(context)
