"""Mixtures under limits, against HiGHS; and policies that take a key."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import bayesbandit as bb
from bayesbandit.numerics.mixtures import best_mixture

SALES, REFUNDS = np.array([0.2, 0.5, 0.7, 0.3]), np.array([0.02, 0.2, 0.5, 0.3])
MIXTURE = jax.jit(best_mixture)


def offers(strength):
    def model(arm):
        for name, rates in (("sale", SALES), ("refund", REFUNDS)):
            rate = numpyro.sample(name, dist.Beta(1 + strength * rates, 1 + strength * (1 - rates)))
            y = numpyro.sample(f"y_{name}", dist.Bernoulli(rate[arm]))
            numpyro.deterministic(*(("reward", y) if name == "sale" else ("kept", 1 - y)))

    return bb.Problem(model, bb.Arms(4))


KNOWN = offers(1e9)


def highs(limit):
    return linprog(-SALES, [REFUNDS], [limit], [np.ones(4)], [1])


@given(st.integers(0, 10**6), st.booleans())
def test_the_mixture_is_that_of_highs(float64, seed, coarse):
    rng = np.random.default_rng(seed)
    table, allowed = rng.normal(0.3, 1, (4, 7)), np.append(rng.random(6) < 0.7, True)
    rewards, excesses = np.split(table.round() if coarse else table, [1])
    shares = np.asarray(MIXTURE(jax.random.key(seed), rewards[0], excesses, allowed))
    rows, total = np.c_[excesses, -np.eye(3)], [np.r_[np.ones(7), np.zeros(3)]]
    bounds, broken = [(0, float(x)) for x in allowed] + [(0, None)] * 3, 1 - total[0]
    least = linprog(broken, rows, np.zeros(3), total, [1], bounds).fun
    best = linprog(
        -np.pad(rewards[0], (0, 3)), [*rows, broken], [0, 0, 0, least + 1e-10], total, [1], bounds
    )
    assert shares.min() >= 0 and not shares[~allowed].any() and shares.sum() == pytest.approx(1)
    assert np.maximum(excesses @ shares, 0).sum() == pytest.approx(least, abs=1e-7)
    assert rewards[0] @ shares == pytest.approx(-best.fun, abs=1e-5)


@pytest.mark.parametrize(
    ("policy", "limits", "expected"),
    [
        (bb.Thompson(), {"at_most": {"y_refund": 0.1}}, highs(0.1).x),
        (bb.Greedy(), {"at_least": {"kept": 0.7}}, highs(0.3).x),
        pytest.param(
            bb.BayesUCB(), {"at_most": {"y_refund": 0.01}}, [1, 0, 0, 0], marks=pytest.mark.slow
        ),
    ],
)
def test_a_sure_agent_plays_the_best_mixture_or_the_least_violation(policy, limits, expected):
    agent = bb.Agent(KNOWN, bb.Constrained(policy, **limits), seed=0)
    np.testing.assert_allclose(agent.probabilities(draws=100), expected, atol=1e-3)
    made = agent.select_many(400)
    shares = np.bincount([x.action for x in made], minlength=4) / 400
    np.testing.assert_allclose(shares, expected, atol=4 * 0.5 / 20)
    assert made[-1].propensity == pytest.approx(expected[made[-1].action], abs=1e-3)


@pytest.mark.slow
def test_exploration_counts_towards_the_limit():
    policy = bb.Constrained(bb.EpsilonGreedy(0.2), at_most={"y_refund": 0.1})
    shares = bb.Agent(KNOWN, policy).probabilities(available=[0, 1, 2], draws=10)
    assert shares @ REFUNDS == pytest.approx(0.1, abs=1e-6) and shares[2] == pytest.approx(0.2 / 3)


@pytest.mark.slow
def test_it_converges_to_the_mixture_of_highs():
    policies = {
        "free": bb.Thompson(),
        "held": bb.Constrained(bb.Thompson(), at_most={"y_refund": 0.1}),
    }
    truth, best = {"sale": SALES, "refund": REFUNDS}, highs(0.1)
    result = bb.simulate(
        offers(0), policies, horizon=8000, runs=32, params=truth, trajectories=True, endings=True
    )
    held = result.sel(policy="held")
    played = held["action"].to_numpy()
    shares = np.eye(4)[played[:, 6000:]].mean(1)
    assert np.abs(shares.mean(0) - best.x).max() < 4 * shares.std(0).max() / 32**0.5
    np.testing.assert_allclose(held["run_regret"], -best.fun - SALES[played], atol=1e-9)
    over = np.maximum((REFUNDS[played] - 0.1).sum(1), 0)
    np.testing.assert_allclose(held["total_violation"], over, atol=1e-6)
    assert (held["final_action"] < 2).all() and abs(held["final_regret"]).max() < 0.1
    free, kept = result["violation"].isel(round=-1).to_numpy()
    assert free > 0.35 and kept == pytest.approx(over.mean() / 8000) and kept < 0.02


DOSES = bb.Problem(bb.models.beta_bernoulli(2), bb.Arms(2))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: bb.Constrained(bb.Thompson()), "needs a limit"),
        (lambda: bb.Constrained(bb.EXP3(), at_most={"kept": 1}), "needs bb.Thompson"),
        (lambda: bb.Constrained(bb.Greedy(), at_most={"kept": np.nan}), "at_most"),
        (lambda: bb.Constrained(bb.Greedy(), at_most={"kept": 0}, at_least={"kept": 1}), "above"),
        (lambda: bb.Agent(KNOWN, bb.Constrained(bb.Thompson(), at_most={"refund": 1})), "y_refund"),
        (lambda: bb.Agent(DOSES, bb.Constrained(bb.Thompson(), at_most={"y": 20})), "0 to 1"),
        (lambda: bb.Agent(DOSES, bb.Constrained(bb.Thompson(), at_most={"y": -0.2})), "0 to 1"),
        (
            lambda: bb.Agent(KNOWN, bb.Constrained(bb.Thompson(), at_most={"kept": 1}), floor=0.1),
            "floor",
        ),
    ],
)
def test_what_cannot_keep_a_limit_is_refused(make, cause):
    with pytest.raises(bb.ModelError, match=cause):
        make()


@dataclass(frozen=True)
class Wandering(bb.IndexPolicy):
    def init(self, key, problem):
        return jax.random.normal(key, (4,))

    def update(self, state, feedback, key):
        return state + jax.random.normal(key, (4,))

    def index(self, key, state, turn):
        return state


@pytest.mark.slow
def test_a_policy_gets_fresh_keys_that_a_store_repeats(tmp_path):
    problem = bb.Problem(bb.models.beta_bernoulli(4), bb.Arms(4))
    played = bb.simulate(problem, Wandering(), horizon=20, runs=200, trajectories=True)["action"][0]
    assert np.abs(np.bincount(played[:, 0]) - 50).max() < 4 * 37.5**0.5
    assert (played[:, 1] != played[:, 19]).mean() > 0.5  # One key for all would give a drift.
    agent, seen = bb.Agent(problem, Wandering(), seed=1, store=tmp_path / "s.db"), set()
    for _ in range(30):
        agent.observe((made := agent.select()).id, jnp.array(1))
        seen.add(made.action)
        again = bb.Agent(problem, Wandering(), store=tmp_path / "s.db", read_only=True)
        assert again.probabilities().equals(agent.probabilities())
    assert len(seen) > 1
