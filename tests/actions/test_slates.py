import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import bayesbandit as bb
from bayesbandit.actions.choices import Request
from bayesbandit.simulation.world import World

SLATES = bb.Slates(list("abcde"), 3)
EVERY = np.array([*itertools.permutations(range(5), 3)])
THETA = np.array([0.3, 0.9, 0.1, 0.6, 0.7], np.float32)
WEIGHT = np.array([0.5, 0.2, 1.0])
KEYS = jax.random.split(jax.random.key(0), 3000)


def rates():
    return numpyro.sample("theta", dist.Beta(1, 1).expand([5]))


def plain(slate):
    numpyro.sample("y", dist.Bernoulli(rates()[slate]))


def placed(slate):
    value = numpyro.sample("theta", dist.Normal(0, 1).expand([5]))
    numpyro.sample("y", dist.Normal(WEIGHT * value[slate], 1))


@pytest.fixture(scope="module")
def problem():
    return bb.Problem(placed, SLATES)


@given(st.permutations("abcde"))
def test_labels_survive_the_round_trip(labels):
    assert SLATES.decode(SLATES.encode(labels[:3])) == tuple(labels[:3])


@pytest.mark.parametrize(
    "slate", ["abc", {"a", "b", "c"}, ("a", "b"), tuple("abcd"), tuple("aab"), tuple("abz"), 3]
)
def test_a_bad_slate_is_refused(slate):
    with pytest.raises(bb.DataError):
        SLATES.encode(slate)


@pytest.mark.parametrize("size", [0, 6, 2.0, True])
def test_a_bad_size_is_refused(size):
    with pytest.raises(bb.ModelError, match="from 1 to 5"):
        bb.Slates(5, size)


def test_exploring_is_uniform_over_the_available_slates(problem):
    turn = bb.Turn(problem, (), 1, available=jnp.array([True, False, True, True, True]))
    slates = np.asarray(jax.jit(jax.vmap(turn.random))(KEYS).action)
    seen, counts = np.unique(slates, axis=0, return_counts=True)
    assert seen.tolist() == EVERY[(EVERY != 1).all(1)].tolist()
    assert chisquare(counts).pvalue > 1e-3


def test_the_best_slate_suits_slots_in_any_order(problem):
    best = jax.jit(lambda s, free: bb.Turn(problem, (), 1, available=free).best(KEYS[0], s))
    rng = np.random.default_rng(0)
    for _ in range(30):
        value, free = rng.normal(size=5), rng.random(5) < 0.8
        choice, rivals = best(value, free), EVERY[free[EVERY].all(1)]
        assert bool(choice.failed) == (free.sum() < 3)
        if len(rivals):
            assert choice.action.tolist() == rivals[(value[rivals] @ WEIGHT).argmax()].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy",
    [
        bb.Thompson(),
        pytest.param(bb.BayesUCB(), marks=pytest.mark.slow),
        pytest.param(bb.EpsilonGreedy(0.1), marks=pytest.mark.slow),
    ],
)
def test_regret_is_that_of_the_slate_and_policies_learn(problem, policy):
    result = bb.simulate(
        problem, policy, horizon=150, runs=16, params={"theta": THETA}, trajectories=True
    )
    expected = (THETA[EVERY] @ WEIGHT).max() - THETA[result["action"].values] @ WEIGHT
    np.testing.assert_allclose(result["run_regret"], expected, atol=1e-5)
    blind = (THETA[EVERY] @ WEIGHT).max() - (THETA[EVERY] @ WEIGHT).mean()
    assert (expected[:, :, -50:].mean((1, 2)) < blind / 2).all()


def test_slots_of_equal_weight_show_the_best_arm_first():
    problem = bb.Problem(plain, bb.Slates(5, 4))
    assert problem.inference.exact
    with problem.precision():
        np.testing.assert_allclose(problem.rewards.scores({"theta": THETA}), THETA)
    assert bb.Turn(problem, (), 1).best(KEYS[0], THETA).action.tolist() == [1, 4, 3, 0]


def test_unknown_and_contextual_slot_weights_are_followed():
    def model(slate, device):
        notice = numpyro.sample("notice", dist.Beta(1, 1).expand([2, 3]))
        numpyro.sample("y", dist.Bernoulli(notice[device] * rates()[slate]))

    problem = bb.Problem(model, SLATES, contexts=np.arange(2))
    with problem.precision():
        world, notice = World(problem, None, None), np.array([WEIGHT, [0.1, 0.9, 0.4]], np.float32)
        assert not world.steady
        optimum = jax.jit(
            lambda c: world.optimum(KEYS[0], {"theta": THETA, "notice": notice}, c, 1, Request())
        )
        for device in range(2):
            assert optimum(device).reward == pytest.approx((THETA[EVERY] @ notice[device]).max())


def any_click(scores):
    def model(slate):
        theta = rates()
        numpyro.sample("y", dist.Bernoulli(1 - jnp.prod(1 - theta[slate])))
        if scores:
            numpyro.deterministic("scores", scores(theta, slate))

    return model


def free_for_all(slate):
    theta = numpyro.sample("theta", dist.Beta(1, 1).expand([30, 3]))
    numpyro.sample("y", dist.Bernoulli(theta[slate, np.arange(3)]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "slates", "reason"),
    [
        (any_click(lambda theta, _: -theta), SLATES, "does not find the best slate"),
        (any_click(lambda theta, slate: theta[slate]), SLATES, "each of the 5 arms"),
        (any_click(lambda theta, slate: theta * slate[0]), SLATES, "depends on 'the action'"),
        (plain, bb.Slates(6, 3), "out of range"),
    ],
)
def test_a_wrong_ranking_is_refused(model, slates, reason):
    with pytest.raises(bb.ModelError, match=reason):
        bb.Problem(model, slates)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "slates"), [(any_click(None), SLATES), (free_for_all, bb.Slates(30, 3))]
)
def test_a_model_that_ranking_cannot_serve_is_searched(model, slates):
    assert "best action:" in str(bb.Problem(model, slates))
