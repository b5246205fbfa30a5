"""Indices and outcomes that JAX would accept in silence, and correct programs that look alike."""

from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax import lax
from numpyro import deterministic, sample
from zoo import ARMS, K, intensities, means, rates, shares, y

import bayesbandit as bb

PRICES = [10, 15, 20, 25]
PRICED, SLATES = bb.Arms(PRICES), bb.Slates(PRICES, 2)
TABLE = jnp.array([1.0, 2.0, 1.0])


def shifted(shift):
    """The arms' means, plus a known amount."""
    return lambda arm, *context: y(dist.Normal(means()[arm].sum() + shift(arm, *context), 1))


def summed(term):
    return lax.fori_loop(0, 2, lambda i, total: total + term(i), 0.0)


MISTAKES = {
    "product": (lambda a: 0.1 * a, PRICED, "as a number"),
    "logarithm in a helper": (jax.jit(jnp.log1p), PRICED, "as a number"),
    "in a loop": (lambda a: summed(lambda i: 1.0 * a), PRICED, "as a number"),
    "equal to a label": (lambda a: jnp.where(a == 15, 1.0, 0), PRICED, "as a number"),
    "above a label": (lambda a: lax.cond(a > 12, lambda: 1.0, lambda: 0.0), PRICED, "as a number"),
    "among the labels": (lambda a: (np.array(PRICES) == a) @ jnp.ones(K), PRICED, "as a number"),
    "labels from 1": (lambda a: 1.0 * a, bb.Arms([1, 2, 3, 4]), "as a number"),
    "decimal labels": (lambda a: 1.0 * a, bb.Arms([*map(Decimal, PRICES)]), "as a number"),
    "numerals": (lambda a: 1.0 * a, bb.Arms([*map(str, PRICES)]), "as a number"),
    "sum of a slate": (lambda s: s.sum(), SLATES, "as a number"),
    "label less 1": (lambda a: jnp.arange(4.0)[a - 1], bb.Arms([1, 2, 3, 4]), "negative"),
    "long list": (lambda a: jnp.arange(5.0)[a], ARMS, "among 5 entries"),
    "long, and scaled": (lambda a: (x := jnp.arange(1.0, 6))[a] / x[0], ARMS, "among 5 entries"),
    "long columns": (lambda a: jnp.ones((2, 5))[:, a].sum(), ARMS, "among 5 entries"),
    "long take": (lambda a: jnp.take(jnp.arange(5.0), a), ARMS, "among 5 entries"),
    "long by pairs": (lambda s: jnp.ones((2, 5))[jnp.arange(2), s].sum(), SLATES, "among 5"),
    "long scatter": (lambda a: jnp.zeros(5).at[a].set(1).sum(), ARMS, "among 5 entries"),
    "long in a loop": (lambda a: summed(lambda i: jnp.arange(5.0)[a]), ARMS, "among 5 entries"),
    "long mask": (lambda a: (jnp.arange(5) == a) @ jnp.ones(5), ARMS, "among 5 entries"),
    "short one-hot": (lambda a: jax.nn.one_hot(a, 3) @ TABLE, ARMS, "among 3 entries"),
    "short switch": (lambda a: lax.switch(a, [jnp.sin, jnp.cos], 1.0), ARMS, "among 2 entries"),
    "another order": (lambda a: jnp.array(PRICES[::-1])[a], PRICED, "another order"),
    "logs in another order": (
        lambda a: jnp.log(np.array(PRICES[::-1]))[a],
        PRICED,
        "another order",
    ),
}

CORRECT = {
    "label by index": (lambda a: jnp.array(PRICES)[a] + jnp.arange(K)[a], PRICED),
    "label by formula": (lambda a: jnp.log(10 + 5 * a), PRICED),
    "index as label": (lambda a: 0.1 * a, bb.Arms([0.0, 1.0, 2.0, 3.0])),
    "rank of a name": (lambda a: 0.1 * a, bb.Arms([*"abcd"])),
    "picked arms": (lambda a: 1.0 * (a == 0) + (a % 2 == 1) + (np.arange(K) <= a).sum(), PRICED),
    "one-hot": (lambda a: jax.nn.one_hot(a, K) @ jnp.eye(K)[a], PRICED),
    "switch": (lambda a: lax.switch(a, [jnp.sin, jnp.cos] * 2, 1.0), PRICED),
    "groups": (lambda a: TABLE[a // 2] + summed(lambda i: jnp.ones((2, K))[i, a]), PRICED),
    "control arm": (lambda a: jnp.where(a > 0, TABLE[a - 1], 0) + (a > 0) * TABLE[a - 1], PRICED),
    "from the end": (lambda a: TABLE[-1] + TABLE[jnp.array([-2, 0])].sum(), ARMS),
    "wrapped on purpose": (lambda a: TABLE[(a - 1) % 3] + jnp.roll(TABLE, -a)[0], ARMS),
    "outside option": (lambda a: jax.nn.softmax(jnp.arange(5.0))[:K][a], ARMS),
    "design row": (lambda a: jnp.zeros(5).at[a].set(1).at[4].set(2) @ jnp.arange(5.0), ARMS),
    "design blocks": (lambda a: jnp.zeros(7).at[a].set(1).at[K:].set(TABLE).sum(), ARMS),
    "baseline": (lambda a: (jnp.arange(3) == a) @ TABLE + jax.nn.one_hot(a - 1, 3) @ TABLE, PRICED),
    "cases": (lambda a: lax.select_n(a.astype("int32"), 1.0, 2.0, 4.0, 8.0), PRICED),
    "bin edges": (lambda a: (x := jnp.arange(5.0))[a + 1] - x[a], ARMS),
    "shared last entry": (lambda a: (x := jnp.arange(5.0))[a] + x[-1], ARMS),
    "slate": (lambda s: jnp.array(PRICES)[s[0]] * 0, SLATES),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_an_arm_that_is_misused_is_refused(name):
    shift, actions, advice = MISTAKES[name]
    with pytest.raises(bb.ModelError, match=advice):
        bb.Problem(shifted(shift), actions)


@pytest.mark.slow
@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_use_of_the_arm_gives_its_numbers(name):
    shift, actions = CORRECT[name]
    problem, action = bb.Problem(shifted(shift), actions), actions.examples()[1]
    given = problem.traced.example._replace(action=action)
    with problem.precision():
        found = float(problem.rewards.expected({"theta": np.zeros(K)}, given))
    assert found == pytest.approx(float(shift(jnp.asarray(action))), rel=1e-5)


def test_a_price_is_not_compared_with_a_budget_by_its_index():
    with pytest.raises(bb.ModelError, match="as a number"):
        bb.Problem(shifted(lambda a, budget: 1.0 * (a <= budget)), PRICED, contexts=[12.0, 30.0])


@pytest.mark.parametrize(
    "model",
    [
        bb.models.beta_bernoulli(5),
        bb.models.dose_finding([1, 2, 4, 8, 16]),
        bb.models.logistic(np.eye(5)),
        bb.models.censored_demand(PRICES[::-1]),
    ],
)
def test_a_shipped_model_must_fit_the_arms(model):
    with pytest.raises(bb.ModelError, match=r"among 5 entries|another order"):
        bb.Problem(model, PRICED)


LOOKUPS = {
    "plain": lambda c: TABLE[c],
    "take": lambda c: jnp.take(TABLE, c),
    "booleans": lambda c: 1.0 * (TABLE > 1)[c],
    "through a table": lambda c: TABLE[jnp.array([0, 1, 2])[c]],
    "several": lambda c: jnp.ones((3, 3))[jnp.array([c, 0]), jnp.array([-1, 1])].sum(),
    "scatter": lambda c: jnp.zeros(3).at[c].add(1) @ TABLE,
    "branch": lambda c: lax.cond(c < 9, lambda: TABLE[c], lambda: 0.0),
    "scan": lambda c: summed(lambda i: TABLE[c]),
    "while": lambda c: lax.while_loop(lambda x: x < 5, lambda x: x + TABLE[c], 0.0),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LOOKUPS)
def test_a_context_may_not_index_from_the_end(name):
    problem = bb.Problem(shifted(lambda a, c: LOOKUPS[name](c)), ARMS, contexts=[0, 1, 2])
    agent = bb.Agent(problem, bb.Greedy())
    agent.update(0, 1.0, 2)
    for code in (-1, -3, 3):
        with pytest.raises(bb.DataError, match="out of range"):
            agent.update(0, 1.0, code)


@pytest.mark.slow
def test_a_negative_code_is_refused_wherever_it_arrives():
    model = shifted(lambda a, c: TABLE[c.astype(int)])
    with pytest.raises(bb.ModelError, match="context -1"):
        bb.Problem(model, ARMS, contexts=pd.Categorical(["a", None, "b"]).codes)
    agent = bb.Agent(bb.Problem(model, ARMS, contexts=[0.0, 2.0]), bb.Thompson())
    table = pd.DataFrame({"arm": 0, "y": 1.0, "code": [0, -1]})
    for attempt in (
        lambda: agent.select(-1),
        lambda: agent.select_many(2, -1),
        lambda: agent.posterior.rewards(-1),
        lambda: agent.posterior.probability_best(-1),
        lambda: agent.update_from(table, action="arm", y="y", context="code"),
    ):
        with pytest.raises(bb.DataError, match="out of range"):
            attempt()


def test_a_negative_code_does_not_take_the_first_branch():
    model = shifted(lambda a, c: lax.switch(c, [jnp.sin, jnp.cos], 0.0))
    agent = bb.Agent(bb.Problem(model, ARMS, contexts=[0, 1]), bb.Greedy())
    with pytest.raises(bb.DataError, match="out of range"):
        agent.update(0, 1.0, -1)
    agent.update(0, 1.3, 1)
    assert agent.posterior.mean()["theta"][0] == pytest.approx(0.3)


def test_padding_of_minus_one_may_be_masked():
    def basket(arm, items):
        liked = y(dist.Bernoulli(rates()[items]).mask(items >= 0))
        deterministic("reward", (jnp.array(PRICES)[items] * liked).sum())

    agent = bb.Agent(bb.Problem(basket, bb.Arms(2), contexts=[[0, 1], [2, -1]]), bb.Greedy())
    agent.select([0, -1])
    agent.update(0, [1, 1], [0, -1])
    np.testing.assert_allclose(agent.posterior.mean()["theta"][[0, 3]], [2 / 4, 4 / 6], rtol=1e-6)


def offered(x):
    return jnp.array([1, 1, x])


# name: (the law in a context x, an outcome that x = 0 rules out, and one that it does not)
VANISHING = {
    "exposure": (lambda a, x: dist.Poisson(x * intensities()[a]), 7, 0),
    "offset": (lambda a, x: dist.Poisson(jnp.exp(jnp.log(x) + means()[a])), 1, 0),
    "sum of exposures": (lambda a, x: dist.Poisson(jnp.full(K, x) @ intensities()), 1, 0),
    "closed": (lambda a, x: dist.Bernoulli(jnp.where(x > 0, rates()[a], 0)), 1, 0),
    "certain": (lambda a, x: dist.Binomial(5, 1 - x * rates()[a]), 4, 5),
    "hazard": (lambda a, x: dist.Bernoulli(-jnp.expm1(-x * intensities()[a])), 1, 0),
    "inflated": (
        lambda a, x: dist.ZeroInflatedDistribution(dist.Poisson(x), gate=rates()[a]),
        2,
        0,
    ),
    "censored": (lambda a, x: bb.censored(dist.Poisson(x * intensities()[a]), upper=5), 2, 0),
    "not offered": (lambda a, x: dist.Categorical((p := shares()[a] * offered(x)) / p.sum()), 2, 1),
    "no log odds": (lambda a, x: dist.Categorical(logits=means()[:3] + jnp.log(offered(x))), 2, 1),
    "moving support": (lambda a, x: dist.Uniform(1 - x, 2 + intensities()[a]), 0.5, 99.0),
}


def faulty(law, *rows):
    problem = bb.Problem(lambda a, x: y(law(a, x)), ARMS, contexts=[1.0])
    check = jax.jit(lambda row: problem.admission.check(row)[1].any())
    with problem.precision():
        rows = [problem.admission.row(0, x, {"y": np.array(float(value))}) for x, value in rows]
        return [bool(check(row)) for row in rows]


@pytest.mark.parametrize("name", VANISHING)
def test_an_outcome_that_its_context_rules_out_is_a_fault(name):
    law, impossible, possible = VANISHING[name]
    found = faulty(law, (0.0, impossible), (0.0, possible), (1.0, impossible))
    assert found == [True, False, False]


@pytest.mark.parametrize(
    "law",
    [
        lambda a, x: dist.Poisson(jnp.maximum(means()[a] - x, 0)),
        lambda a, x: dist.Bernoulli(jax.nn.sigmoid(-x * means()[a])),
        lambda a, x: dist.Poisson((1 - sample("off", dist.Bernoulli(0.5))) * x),
    ],
)
def test_an_outcome_that_some_parameters_allow_is_no_fault(law):
    assert faulty(law, (5000.0, 1)) == [False]


def test_an_outcome_that_its_action_rules_out_changes_nothing():
    problem = bb.Problem(lambda a: y(dist.Poisson(a * intensities()[a])), ARMS)
    agent = bb.Agent(problem, bb.Greedy())
    with pytest.raises(bb.DataError, match="cannot give with the action 0"):
        agent.update(0, 3)
    agent.update(0, 0)
    agent.update(2, 3)
    np.testing.assert_allclose(agent.posterior.mean()["theta"], [1.5, 1.5, 6 / 4, 1.5], rtol=1e-6)


@pytest.mark.slow
def test_a_log_with_void_rows_opens_without_them(tmp_path):
    def agent(exposure):
        def model(arm, c):
            y(dist.Poisson(exposure(c) * intensities()[arm]))

        problem = bb.Problem(model, ARMS, contexts=[1, 2])
        return bb.Agent(problem, bb.Greedy(), store=tmp_path / "x.db")

    rows = pd.DataFrame({"arm": 0, "y": [4, 7, 9], "code": [2, 0, -1]})
    with agent(lambda c: 1.0) as careless:
        careless.update_from(rows, action="arm", y="y", context="code")
        for row in rows.itertuples(index=False):
            careless.update(*row)
    with pytest.warns(bb.BanditWarning) as caught, agent(lambda c: jnp.arange(3.0)[c]) as careful:
        assert careful.posterior.mean()["theta"][0] == pytest.approx((3 + 8) / (2 + 4))
        with pytest.raises(bb.DataError, match="cannot give"):
            careful.update(0, 7, 0)
        with pytest.raises(bb.DataError, match="out of range"):
            careful.update_from(rows[::2], action="arm", y="y", context="code")
    assert any("left out of the posterior" in str(warning.message) for warning in caught)
    with pytest.raises(bb.DataError, match="does not fit"):
        agent(lambda c: jnp.array([0.0, 1.0, 2.0])[c - 1] + jnp.ones(3)[jnp.abs(c - 2)])
