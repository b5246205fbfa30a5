import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bayesbandit as bb
from bayesbandit.policies.top_two import challenger

KEYS = jax.random.split(jax.random.key(0), 6000)
MEANS = np.array([1.0, 0.5, 0.0])


def chances_of_being_best(means):
    x = np.linspace(-8, 9, 4000)[:, None]
    below = stats.norm.cdf(x, means)
    mass = (stats.norm.pdf(x, means) * below.prod(1, keepdims=True) / below).sum(0)
    return mass / mass.sum()


@pytest.fixture(scope="module")
def shares(float64):
    model = bb.models.gaussian_linear(3, mean=MEANS, features=np.eye(3))
    problem = bb.Problem(model, bb.Arms(3))

    @jax.jit
    def choices(beta, available):
        turn = bb.Turn(problem, problem.posterior.init(KEYS[0]), 1, available=available)
        policy = bb.TopTwoThompson().with_numbers({"beta": beta})
        return jax.vmap(lambda key: policy.choose(key, (), turn).action)(KEYS)

    return lambda beta, free: np.bincount(choices(beta, np.array(free)), minlength=3) / len(KEYS)


@pytest.mark.parametrize("beta", [0.0, 0.5, 1.0])
def test_arms_are_played_as_the_definition_says(shares, beta):
    best = chances_of_being_best(MEANS)
    odds = best / (1 - best)
    exact = best * (beta + (1 - beta) * (odds.sum() - odds))
    error = np.sqrt(exact * (1 - exact) / len(KEYS))
    assert (np.abs(shares(beta, [True] * 3) - exact) < 4 * error).all()


def test_only_available_arms_are_played(shares):
    assert shares(0.5, [False, False, True]).tolist() == [0, 0, 1]
    two = shares(0.5, [False, True, True])
    assert two[0] == 0
    assert abs(two[1] - 0.5) < 4 * 0.5 / len(KEYS) ** 0.5


def test_a_sure_leader_meets_the_rival_that_is_fewest_deviations_behind():
    noise = np.random.default_rng(0).normal(size=(64, 4))
    draws = jnp.asarray([0, -1, -8, -3] + noise * [0, 0.01, 1, 0])
    assert jax.jit(challenger)(KEYS[0], draws, 0, np.ones(4, bool)) == 2
    assert jax.jit(challenger)(KEYS[0], draws, 0, np.array([1, 0, 0, 1], bool)) == 3


def test_an_equal_of_the_leader_is_no_challenger():
    draws = (np.random.default_rng(0).normal(size=(64, 4)) + np.array([9, 0, 2, -20])).astype("f")
    draws[:, 1] = np.nextafter(draws[:, 0], np.resize(np.float32([0, 99]), 64))
    assert jax.jit(challenger)(KEYS[0], jnp.asarray(draws), 0, np.ones(4, bool)) == 2


@pytest.mark.parametrize("settings", [{"beta": 1.5}, {"beta": "half"}, {"draws": 1}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(bb.ModelError, match=next(iter(settings))):
        bb.TopTwoThompson(**settings)
