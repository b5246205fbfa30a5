import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import bayesbandit as bb
from bayesbandit.policies.information import best_mixture, regret_and_information

KEYS = jax.random.split(jax.random.key(0), 200)
ALL = np.ones(5, bool)
mixture = jax.jit(best_mixture)


@given(st.integers(0, 10**6))
def test_no_mixture_has_a_lower_ratio(seed):
    regret, information = np.random.default_rng(seed).uniform(0.01, 1, (2, 5))
    one, other, share = jax.device_get(mixture(KEYS[0], regret, information, ALL))
    found = share * np.eye(5)[one] + (1 - share) * np.eye(5)[other]

    def ratio(p):
        return (p @ regret) ** 2 / (p @ information)

    simplex = {"bounds": [(0, 1)] * 5, "constraints": {"type": "eq", "fun": lambda p: p.sum() - 1}}
    least = minimize(ratio, np.full(5, 0.2), tol=1e-12, **simplex).fun
    assert ratio(found) <= least * (1 + 1e-4)


def test_regret_and_information_of_two_normal_arms():
    draws = np.random.default_rng(0).normal(size=(100_000, 2))
    regret, information = jax.jit(regret_and_information)(draws, ALL[:2])
    unit = np.abs(draws).max()
    # E max = 1 / √π, and given which is best, each mean moves by that much. Errors are below 0.003.
    np.testing.assert_allclose(regret * unit, np.pi**-0.5, atol=0.012)
    np.testing.assert_allclose(information * unit**2, 1 / np.pi, atol=0.012)


def test_actions_that_differ_by_rounding_count_as_one():
    draws = np.random.default_rng(0).normal(size=(16, 2)).astype("f")
    twin = np.nextafter(draws[:, 0], np.resize(np.float32([-9, 9]), 16))
    alone = jax.jit(regret_and_information)(draws, ALL[:2])
    doubled = jax.jit(regret_and_information)(np.c_[draws, twin], ALL[:3])
    np.testing.assert_allclose(np.array(doubled)[:, :2], alone, rtol=1e-4)


def test_with_nothing_to_learn_it_is_greedy_among_the_available():
    regret, free = np.array([0, 0.3, 0.1, 0.2, 0.4]), np.array([0, 1, 1, 1, 1], bool)
    one, other, share = mixture(KEYS[0], regret, np.zeros(5), free)
    assert (one if share > 0.5 else other) == 2
    assert share in (0, 1)


@pytest.mark.slow
def test_it_pays_for_an_arm_that_is_never_best_but_reveals_which_is():
    # One of 16 arms pays 1. Each of 4 probes covers half of them, at 0.9 of the reward.
    halves = (np.arange(16) >> np.arange(4)[:, None]) & 1
    draws = np.tile(np.hstack([np.eye(16), 0.9 * halves.T]), (4, 1))
    free = np.ones(20, bool)
    one, other, share = mixture(KEYS[0], *regret_and_information(draws, free), free)
    assert share * (one >= 16) + (1 - share) * (other >= 16) == 1


@pytest.mark.slow
def test_it_learns_on_arms():
    problem = bb.Problem(bb.models.beta_bernoulli(3), bb.Arms(3))
    policy, params = bb.InformationDirected(draws=64), {"theta": [0.2, 0.8, 0.5]}
    result = bb.simulate(problem, policy, horizon=100, runs=16, params=params)
    assert result["regret"][0, -30:].mean() < 0.3 / 4  # Playing at random loses 0.3.


def test_it_shares_play_among_equal_available_arms(float64):
    problem = bb.Problem(bb.models.gaussian_linear(3, features=np.eye(3)), bb.Arms(3))
    policy = bb.InformationDirected(draws=64)
    turn = bb.Turn(problem, problem.posterior.init(KEYS[0]), 1, available=np.array([1, 0, 1], bool))
    played = jax.jit(jax.vmap(lambda key: policy.choose(key, (), turn).action))(KEYS)
    counts = np.bincount(played, minlength=3)
    assert counts[1] == 0
    assert abs(counts[0] - 100) < 4 * 50**0.5


@pytest.mark.parametrize("policy", [bb.InformationDirected(), bb.TopTwoThompson()])
def test_actions_that_cannot_be_listed_are_refused(policy):
    class Unlisted(bb.Arms):
        def candidates(self):
            return None

    problem = bb.Problem(bb.models.beta_bernoulli(3), Unlisted(3))
    with pytest.raises(bb.ModelError, match="one by one"):
        bb.Agent(problem, policy)
