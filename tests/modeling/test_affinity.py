"""Rewards are played as affine, or ranked, only by proof; scores are checked by brute force."""

import itertools

import cvxpy as cp
import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import deterministic, sample

import bayesbandit as bb
from bayesbandit.modeling.contexts import Contexts
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.program import Given
from bayesbandit.modeling.proofs import algebra
from bayesbandit.modeling.proofs.symbolic import Interpreter, lifted
from bayesbandit.modeling.rewards.scores import Rewards
from bayesbandit.numerics.batching import run_once

pytestmark = pytest.mark.usefixtures("float64")

N = 6
THETA = np.array([1.0, 2.0, 0.5, 3.0, 0.7, 1.4])
TOLLS, WEIGHT = np.arange(N) / 2, np.array([0.5, 0.2, 1.0])
BUDGET = bb.Polytope(np.r_[-np.eye(N), np.ones((1, N))], np.r_[np.zeros(N), 100])
SHARES = bb.Polytope(
    np.r_[-np.eye(N), np.ones((1, N)), -np.ones((1, N))], np.r_[np.zeros(N), 2, -2]
)
ROADS = bb.Paths(nx.MultiDiGraph([(0, 1), (0, 1), (1, 2), (1, 2), (2, 3), (0, 3)]), 0, 3)
SLATES = bb.Slates(N, 3)


def rewards_of(mean, actions, outcome=dist.Normal, contexts=None):
    def model(action, *context):
        theta = sample("theta", dist.Gamma(2, 1).expand([N]))
        y = sample("y", outcome(mean(action, theta, *context)))
        deterministic("reward", y.sum())

    return Rewards(Model(model, actions, Contexts(contexts)))


def scores_and_worth(rewards, actions, context=None):
    def both(actions):
        worth = jax.vmap(lambda a: rewards.expected({"theta": THETA}, Given(a, context)))(actions)
        return rewards.scores({"theta": THETA}, context), worth

    return run_once(both, actions)


def scanned(x, theta):
    return jax.lax.scan(lambda total, pair: (total + pair[0] * pair[1], 0), 0.0, (x, theta))[0]


AFFINE = {
    "idle cap": (lambda x, t: t @ x.at[1].min(100.0), BUDGET),
    "idle clip": (lambda x, t: t @ jnp.clip(x, 0, 200), BUDGET),
    "idle abs": (lambda x, t: t @ jnp.abs(x) + jax.nn.relu(t @ x), BUDGET),
    "idle where": (lambda x, t: t @ jnp.where(x >= 0, x, 5.0), BUDGET),
    "cap by a constraint": (lambda x, t: t @ x + jnp.minimum(x[:4].sum(), 100), BUDGET),
    "squares that cancel": (lambda x, t: t @ ((x + 1) ** 2 - x**2), BUDGET),
    "shares of a fixed total": (lambda x, t: t @ (x / x.sum()), SHARES),
    "cap on bounded slopes": (lambda x, t: jnp.clip(jnp.tanh(t) @ x / 100, -1, 1), BUDGET),
    "convolution": (lambda x, t: jnp.convolve(x, t[:3], "same") @ TOLLS, BUDGET),
    "scan": (scanned, BUDGET),
    "curved in each edge": (lambda p, t: jnp.sin(p * t).sum() + (p**2) @ t, ROADS),
    "fee for each edge": (lambda p, t: p @ t + 2 * p.sum(), ROADS),
    "indexed edge": (lambda p, t: p @ t + jnp.where(p[1], t[0] ** 2, 3.0), ROADS),
    "cap beyond every route": (lambda p, t: p @ t + jnp.minimum(p @ TOLLS, 5.0), ROADS),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AFFINE)
def test_an_affine_reward_is_proved_and_its_scores_give_every_difference(name):
    mean, actions = AFFINE[name]
    examples = actions.examples()
    scores, worth = scores_and_worth(rewards_of(mean, actions), examples)
    np.testing.assert_allclose(
        (examples * 1.0 - examples[0]) @ scores, worth - worth[0], 1e-4, 1e-3
    )


@pytest.mark.parametrize(
    "outcome",
    [
        lambda m: dist.LogNormal(jnp.log(m) - 0.5, 1),
        lambda m: dist.Gamma(m**2 / 4, m / 4),
        lambda m: dist.Gamma(3, 3 / m),
        lambda m: dist.NegativeBinomial2(m, 2.0),
        lambda m: dist.Beta(m, 50 - m),
    ],
)
def test_a_mean_is_seen_through_the_outcomes_parameters(outcome):
    scores, _ = scores_and_worth(rewards_of(jnp.dot, ROADS, outcome), ROADS.examples())
    np.testing.assert_allclose(scores / scores[0], THETA, 1e-4)


def test_noise_that_is_averaged_numerically_keeps_the_proof():
    def model(path):
        theta = sample("theta", dist.Gamma(2, 1).expand([N]))
        late = jnp.maximum(sample("y", dist.Exponential(1 / theta)) - 1, 0)
        deterministic("reward", -late.sum())

    scores, _ = scores_and_worth(Rewards(Model(model, ROADS, Contexts(None))), ROADS.examples())
    np.testing.assert_allclose(scores, -THETA * np.exp(-1 / THETA), 0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mean", "actions"),
    [
        (lambda x, t: t @ x.at[1].min(99.0), BUDGET),
        (lambda x, t: t @ x + jnp.where(x[3] > 0, 1.0, 0.0), BUDGET),
        (lambda x, t: t @ x + jnp.where(x[3] == 50, 1.0, 0.0), BUDGET),
        (lambda x, t: t @ x + 1e-9 * x[2] * x[4], BUDGET),
        (lambda x, t: t @ x + jnp.minimum(x[0], 100 * t[0]), BUDGET),
        (lambda x, t: t @ jnp.sqrt((x - 1) ** 2), BUDGET),
        (lambda x, t: t @ jnp.floor(x), BUDGET),
        (lambda x, t: t @ x / (1 + x.sum()), BUDGET),
        (lambda x, t: jnp.clip(jnp.tanh(t) @ x / 99, -1, 1), BUDGET),
        (lambda x, t: jnp.convolve(x, x[:3], "same") @ t, BUDGET),
        (lambda p, t: p @ t + (p[0] & p[3]), ROADS),
        (lambda p, t: jnp.minimum(p @ t, 1e3), ROADS),
    ],
)
def test_a_reward_that_only_looks_affine_is_searched(mean, actions):
    assert "not affine in the action" in rewards_of(mean, actions).summary


def test_a_cap_that_a_later_context_could_reach_is_searched():
    assert rewards_of(lambda x, t, cap: t @ jnp.minimum(x, cap), BUDGET, contexts=[500.0]).search


@pytest.mark.parametrize("used", [lambda x: x > 0, lambda x: x != 0])
def test_a_fee_is_seen_at_a_bound_that_a_solver_finds_only_roughly(used):
    x = cp.Variable(N)
    region = bb.Region(x, [x >= 0, cp.norm(x) <= 1])
    assert rewards_of(lambda x, t: t @ x - used(x).sum(), region).search


def test_any_function_of_a_yes_or_no_entry_is_affine():
    x = cp.Variable(N, boolean=True)
    region = bb.Region(x, [cp.sum(x) <= 3])
    rewards = rewards_of(lambda x, t: t @ x**2 - jnp.where(x > 0.5, TOLLS, 0).sum(), region)
    np.testing.assert_allclose(
        scores_and_worth(rewards, region.examples())[0], THETA - TOLLS, 1e-5, 1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "mean",
    [
        lambda s, t, c: WEIGHT * (t[s] - jnp.asarray(TOLLS)[s]) + TOLLS[:3],
        lambda s, t, c: -WEIGHT * t[s[::-1]],
        lambda s, t, c: jnp.exp(t[s] + WEIGHT * c[0]),
        lambda s, t, c: c * jnp.tanh(t[s]),
        lambda s, t, c: jnp.zeros(N).at[s].set(1) @ t,
        lambda s, t, c: jnp.isin(np.arange(N), s) @ t,
        lambda s, t, c: WEIGHT @ jax.nn.one_hot(s, N) @ t,
    ],
)
def test_a_proved_ranking_finds_the_best_slate(mean):
    context = np.array([0.3, 2.0, 0.1])
    rewards = rewards_of(mean, SLATES, contexts=np.array([[1.0, 0.5, 0.2]]))
    every = np.array([*itertools.permutations(range(N), 3)])
    scores, worth = scores_and_worth(rewards, every, context)
    ranked, ranking = jnp.argsort(-scores)[:3], rewards.ranking
    chosen = ranking.arrange(ranked, lambda: ranking.weights({"theta": THETA}, context))
    assert worth[(every == np.asarray(chosen)).all(1)] == pytest.approx(worth.max())


@pytest.mark.parametrize(
    ("mean", "reason"),
    [
        (lambda s, t: t[s].sum() + ((s[0] == 4) & (s[2] == 1)), "not a sum over slots"),
        (lambda s, t: t[s].sum() + (s == np.arange(3)).any(), "not a sum over slots"),
        (lambda s, t: t[s].sum() + (s // 2 == 1).any(), "not a sum over slots"),
        (lambda s, t: jnp.minimum(t[s].sum(), 50), "not a sum over slots"),
        (lambda s, t: jnp.minimum(WEIGHT * t[s], 30), "more than their weight"),
        (lambda s, t: jnp.isin(np.arange(N), s) @ t - t[s].sum() / 2, "does not find the best"),
        (lambda s, t: (WEIGHT - 0.21) * t[s], "harms in another"),
    ],
)
def test_a_ranking_that_only_looks_right_is_searched(mean, reason):
    assert reason in rewards_of(mean, SLATES).summary


@pytest.mark.slow
def test_a_context_that_turns_a_slots_weight_round_gives_no_scores():
    rewards = rewards_of(lambda s, t, c: c * t[s], SLATES, contexts=np.ones((1, 3)))
    scores, _ = scores_and_worth(rewards, SLATES.examples(), np.array([1.0, -0.5, 1.0]))
    assert np.isnan(scores).all()


UNARY = [
    lambda x: -x,
    lambda x: x**2,
    lambda x: x - 0.75,
    lambda x: 1 / (x**2 + 1),
    lambda x: jnp.sqrt(x**2),
    lambda x: jnp.log(jnp.exp(x) * 2),
    lambda x: jnp.maximum(x, -0.5),
    lambda x: x[::-1],
    lambda x: x.at[jnp.array([0, 0])].add(x[1:]),
    lambda x: x[(x[0] > 0.5).astype(int) + jnp.arange(3) // 2],
    jnp.abs,
    jnp.cumsum,
    jnp.tanh,
]
BINARY = [jnp.add, jnp.subtract, jnp.multiply, jnp.minimum, lambda a, b: jnp.where(a > b, a, 2 * b)]
programs = st.recursive(
    st.just(lambda x: x),
    lambda inner: (
        st.builds(lambda f, g: lambda x: f(g(x)), st.sampled_from(UNARY), inner)
        | st.builds(lambda f, g, h: lambda x: f(g(x), h(x)), st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=5,
)


@settings(max_examples=40)
@given(programs)
def test_symbolic_bounds_and_degrees_hold_numerically(program):
    low, high = np.array([0.0, -1.0, 0.8]), np.array([1.0, 0.5, 2.0])
    entries = np.array(
        [algebra.symbol(ends, i) for i, ends in enumerate(zip(low, high, strict=True))]
    )
    x = np.random.default_rng(0).uniform(low, high, (200, 3))
    with jax.enable_x64(True):
        found = lifted(Interpreter().run(jax.make_jaxpr(program)(low), [entries])[0])
        values = np.asarray(jax.vmap(program)(x))
    design = np.c_[np.ones(len(x)), x]
    for symbolic, f in zip(map(algebra.expanded, found), values.T, strict=True):
        play = 1e-9 * (1 + np.abs(f).max())
        assert symbolic.bounds[0] - play <= f.min() <= f.max() <= symbolic.bounds[1] + play
        used = design[:, [0, *(i + 1 for i in symbolic.variables)]]
        residual = f - used @ np.linalg.lstsq(used, f, rcond=None)[0]
        assert symbolic.degree == algebra.CURVED or np.abs(residual).max() <= play
