"""Rewards that are not affine, against SciPy, enumeration and networkx."""

import itertools

import cvxpy as cp
import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import optimize

import bayesbandit as bb

RNG = np.random.default_rng(0)
GAINS, CAPS, SIZES = RNG.lognormal(0, 0.7, 30), RNG.uniform(5, 20, 30), RNG.integers(1, 9, 30)
PRICES = RNG.uniform(1, 10, 30)


def sure(reward, theta, actions, spread=1e-7, seen=False, **settings):
    """A problem whose parameters are all but known."""

    def model(action):
        drawn = numpyro.sample("theta", dist.LogNormal(np.log(theta), spread))
        numpyro.sample("y", dist.Normal(reward(action, drawn) if seen else 0, 1))
        if not seen:  # Then there is no sampler to compile.
            numpyro.deterministic("expected_reward", reward(action, drawn))

    return bb.Problem(model, actions, **settings)


def earned(problem, reward, theta, policy=None, count=8):
    agent = bb.Agent(problem, policy or bb.Thompson(), seed=0, propensity_draws=0)
    played = [problem.actions.encode(made.action) for made in agent.select_many(count)]
    return np.array([float(reward(jnp.asarray(x), jnp.asarray(theta))) for x in played])


def region(size, constraints, **attributes):
    x = cp.Variable(size, **attributes)
    return bb.Region(x, constraints(x))


def box(low, high):
    return region(len(low), lambda x: [x >= low, x <= high])


def price(x, t):
    return x[0] * t[0] * jnp.exp(-x[0] / t[1])


def dose(x, t):
    return jax.nn.sigmoid(t[0] * (x[0] - 2)) * jax.nn.sigmoid(t[1] * (6 - x[0]))


def roots(x, t):
    return t @ jnp.sqrt(jnp.maximum(x, 0))


def logs(x, t):
    return t @ jnp.log1p(x)


def capped(x, t):
    return t @ jnp.minimum(x, CAPS[: len(t)])


def by_cvxpy(objective, constraints):
    x = cp.Variable(objective[1])
    return cp.Problem(cp.Maximize(objective[0](x)), constraints(x)).solve()


def budget(x):
    return [x >= 0, cp.sum(x) <= 50]


def whole_budget(x):
    return [x >= 0, cp.sum(x) == 50]


def cut(x):
    return [*whole_budget(x), SIZES[:6] @ x <= 180, x[0] + x[1] <= 9]


def rounded(x):
    return [x >= 0, cp.norm(x) <= 10]


@pytest.mark.parametrize(
    ("reward", "theta", "ends"), [(price, [100, 17], (1, 500)), (dose, [1.5, 0.7], (0, 10))]
)
@pytest.mark.parametrize(
    "policy", [bb.Thompson(), pytest.param(bb.Greedy(), marks=pytest.mark.slow)]
)
def test_an_interior_optimum(reward, theta, ends, policy):
    problem = sure(reward, theta, box(*np.transpose([ends])))
    best = -optimize.brute(lambda x: -float(reward(x, theta)), [ends], full_output=True)[1]
    assert earned(problem, reward, theta, policy) == pytest.approx(best, rel=1e-5)
    assert "best action: approximate, by projected ascent" in str(problem)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reward", "concave", "size", "constraints"),
    [
        (roots, cp.sqrt, 30, budget),
        (logs, cp.log1p, 10, whole_budget),
        (capped, lambda x: cp.minimum(x, CAPS[:8]), 8, budget),
        (roots, cp.sqrt, 6, cut),
        (logs, cp.log1p, 4, rounded),
        (logs, cp.log1p, 4, lambda x: [cp.norm(x - 5) <= 4]),
    ],
)
def test_a_budget_with_diminishing_returns(reward, concave, size, constraints):
    theta = GAINS[:size]
    best = by_cvxpy((lambda x: theta @ concave(x), size), constraints)
    problem = sure(reward, theta, region(size, constraints))
    assert earned(problem, reward, theta) == pytest.approx(best, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2, 4])
def test_the_highest_of_several_peaks(size):
    rng = np.random.default_rng(size)
    tops, heights = rng.uniform(0, 1, (8, size)), np.linspace(1, 0.6, 8)
    widths = np.linspace(0.6, 1.5, 8) * [0.015, 0.06, 0, 0.15][size - 1]

    def hills(x, t):
        return t @ jnp.exp(-jnp.square(x - tops).sum(1) / (2 * widths**2))

    climbs = (
        optimize.minimize(
            lambda x: -float(hills(x, heights)), top, method="Nelder-Mead", bounds=[(0, 1)] * size
        )
        for top in tops
    )
    found = earned(
        sure(hills, heights, box(np.zeros(size), np.ones(size))), hills, heights, count=100
    )
    assert np.mean(found > -0.999 * min(x.fun for x in climbs)) >= 0.95


def logit_choice(offered, t):
    return offered @ (t * PRICES[: len(t)]) / (1 + offered @ t)


def slate_choice(slate, t):
    return logit_choice(jnp.zeros(len(t)).at[slate].set(1), t)


def best_assortment(theta, size, exactly):
    sizes = [size] if exactly else range(1, size + 1)
    sets = (np.array([*itertools.combinations(range(len(theta)), k)]) for k in sizes)
    return max(
        ((theta * PRICES[: len(theta)])[x].sum(1) / (1 + theta[x].sum(1))).max() for x in sets
    )


@pytest.mark.parametrize(
    ("reward", "actions", "how"),
    [
        (slate_choice, bb.Slates(8, 4), "exact"),
        pytest.param(slate_choice, bb.Slates(30, 4), "approximate", marks=pytest.mark.slow),
        pytest.param(
            logit_choice,
            region(30, lambda x: [cp.sum(x) <= 4], boolean=True),
            "approximate",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_an_assortment(reward, actions, how):
    theta = GAINS[: actions.size]
    problem, best = sure(reward, theta, actions), best_assortment(theta, 4, reward is slate_choice)
    assert earned(problem, reward, theta) == pytest.approx(best, rel=1e-5)
    assert f"best action: {how}" in str(problem)
    if reward is slate_choice:
        agent = bb.Agent(problem, bb.Thompson(), propensity_draws=0)
        assert {*agent.select(available=[0, 2, 3, 5]).action} == {0, 2, 3, 5}


@pytest.mark.slow
def test_whole_amounts():
    actions = region(5, lambda x: [x >= 0, cp.sum(x) == 200], integer=True)
    gains = np.diff(np.log1p(np.arange(201))) * GAINS[:5, None]
    best = np.sort(gains, None)[-200:].sum()
    assert earned(sure(logs, GAINS[:5], actions), logs, GAINS[:5]) == pytest.approx(best, rel=1e-4)


GRID = bb.Paths(nx.grid_2d_graph(6, 6), (0, 0), (5, 5))
TIMES = RNG.uniform(0.1, 0.9, GRID.size)


def shortest(costs):
    graph = nx.Graph()
    graph.add_weighted_edges_from(
        (*edge, cost) for edge, cost in zip(GRID.edges, costs, strict=True)
    )
    return GRID.encode(nx.shortest_path(graph, (0, 0), (5, 5), "weight"))


def on_grid(reward):
    return sure(reward, TIMES, GRID)


@pytest.mark.slow
@pytest.mark.parametrize(
    "reward",
    [
        lambda p, t: jax.nn.sigmoid(100 * (1 - p @ t)),
        lambda p, t: jax.scipy.stats.norm.cdf(4, jnp.where(p, t, 0).sum(), 0.5),
        lambda p, t: -((p @ t) ** 2) - 3 * jnp.maximum(p @ t - 9, 0),
        lambda p, t: jnp.exp(-0.1 * (p * t).sum()) / (1 + (p * t).sum()),
        lambda p, t: jnp.where(p, jnp.exp(-t), 1).prod(),
    ],
)
def test_a_reward_that_falls_with_the_total_takes_the_shortest_path(reward):
    problem = on_grid(reward)
    assert "proved monotone" in str(problem)
    made = bb.Agent(problem, bb.Thompson()).select()
    np.testing.assert_array_equal(GRID.encode(made.action), shortest(TIMES))


@pytest.mark.slow
@pytest.mark.parametrize(
    "reward",
    [
        lambda p, t: -((p @ t - 6) ** 2),
        lambda p, t: jnp.sin(p @ t),
        lambda p, t: jnp.tanh((t[0] - 0.5) * (p @ t)),
        lambda p, t: -(p @ t) * jnp.exp(-(p @ t)),
        lambda p, t: jnp.where(p, t - 0.5, 1).prod(),
    ],
)
def test_a_reward_that_only_looks_monotone_is_searched(reward):
    assert "best action: approximate, by local search" in str(on_grid(reward))


@pytest.mark.slow
def test_a_route_that_weighs_mean_and_risk():
    variances = np.random.default_rng(1).uniform(0, 1, GRID.size)

    def reward(p, t):
        return -(p @ t) - 2 * jnp.sqrt(p @ variances)

    routes = (shortest(TIMES + share * variances) for share in np.linspace(0, 2, 200))
    best = max(float(reward(route, TIMES)) for route in routes)
    assert earned(on_grid(reward), reward, TIMES) == pytest.approx(best, rel=1e-5)


@pytest.mark.slow
def test_greedy_maximises_the_mean_reward_and_not_the_reward_at_the_mean():
    def reward(x, t):
        return -jnp.square(x[0] - t[0] ** 2)

    agent = bb.Agent(sure(reward, [1.0], box([0], [5]), spread=0.4), bb.Greedy(), seed=0)
    mean, variance = np.exp(0.32), np.exp(0.64) * np.expm1(0.64)
    played = [made.action[0] for made in agent.select_many(50)]
    assert np.mean(played) == pytest.approx(mean, abs=4 * (variance / 256 / 50) ** 0.5)
    row = agent.posterior.rewards(actions=[[1.0]]).iloc[0]
    assert row["mean"] == pytest.approx(-variance - (mean - 1) ** 2, abs=4 * row["std"] / 8192**0.5)


@pytest.mark.slow
def test_regret_is_against_the_true_optimum_and_never_negative():
    problem, theta = (
        sure(price, [10, 17], box([1], [100]), 0.3, True, inference=bb.Laplace()),
        [12, 30],
    )
    result = bb.simulate(
        problem,
        bb.Thompson(),
        horizon=30,
        runs=4,
        params={"theta": theta},
        trajectories=True,
        endings=True,
    )
    played = result["action"].to_numpy()[..., 0]
    lost = 12 * 30 / np.e - 12 * played * np.exp(-played / 30)
    np.testing.assert_allclose(result["run_regret"], lost, atol=1e-6)
    assert result["run_regret"].min() >= 0 and result["final_regret"].max() < lost[..., 0].mean()


@pytest.mark.parametrize(
    "policy",
    [bb.BayesUCB(), bb.LevelSetUCB(1), bb.TopTwoThompson(), bb.InformationDirected()],
)
def test_policies_that_need_scores_refuse(policy, problem=sure(price, [1, 1], box([1], [5]))):  # noqa: B008
    with pytest.raises(bb.ModelError, match=r"needs a score.*not affine|needs a list"):
        bb.Agent(problem, policy)


def test_a_mixture_of_whole_and_real_entries_is_refused():
    x, on = cp.Variable(2), cp.Variable(2, boolean=True)
    with pytest.raises(bb.ModelError, match="not on this mixture"):
        sure(logs, [1, 1], bb.Region(x, [x >= on, x <= 5 * on, cp.sum(on) <= 1]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("law", "policy", "proved"),
    [(dist.Normal, bb.Thompson(), True), (dist.Logistic, bb.Greedy(), False)],
)
def test_the_chance_of_being_on_time_is_found_though_it_is_flat_elsewhere(law, policy, proved):
    def model(path):
        theta = numpyro.sample("theta", dist.Normal(TIMES, 1e-7))
        y = numpyro.sample("y", law(path @ theta, 0.01))
        numpyro.deterministic("reward", 1.0 * (y < shortest(TIMES) @ TIMES + 0.01))

    problem = bb.Problem(model, GRID)
    assert ("proved monotone" in str(problem)) == proved
    made = bb.Agent(problem, policy).select()
    np.testing.assert_array_equal(GRID.encode(made.action), shortest(TIMES))
