"""Posterior UCB and level-set UCB."""

import itertools

import jax
import numpy as np
import pytest
from scipy import optimize

import bayesbandit as bb
from bayesbandit.numerics.keys import as_key, seed_words

KEY = as_key(seed_words(0))
RNG = np.random.default_rng(0)
ROOT = RNG.normal(size=(3, 3))
MEAN, COVARIANCE = np.array([0.9, -0.6, 0.3]), ROOT @ ROOT.T
CORNERS = np.array(list(itertools.product([-1.0, 2.0], repeat=3)))


class Unlisted(bb.Paths):
    def candidates(self):
        return None


def chooser(problem, policy):
    """From beta to the action that the policy plays under the prior, when ln t is 1."""

    def choose(beta):
        belief, warm = problem.posterior.init(KEY), problem.actions.cold_start()
        turn = bb.Turn(problem, belief, np.e, warm=warm)
        return policy.with_numbers({"beta": beta}).choose(KEY, (), turn).action

    return jax.jit(choose)


@pytest.mark.slow
def test_regret_matches_the_reference(reference):
    policies = {f"ucb beta {beta}": bb.PosteriorUCB(beta) for beta in (0.5, 1, 2)}
    problem = bb.Problem(bb.models.beta_bernoulli(10), bb.Arms(10))
    last = bb.simulate(problem, policies, horizon=1000, runs=1024).isel(round=-1)
    for name in policies:
        found, known = last.sel(policy=name), reference["regret"]["bernoulli"][name]
        error = np.hypot(float(found["cumulative_regret_se"]), known["se"])
        assert abs(float(found["cumulative_regret"]) - known["cumulative_regret"]) < 4 * error


def test_on_gaussian_arms_every_set_gives_mean_plus_radius_deviations(float64):
    model = bb.models.gaussian_linear(3, mean=MEAN, covariance=COVARIANCE, features=CORNERS)
    problem, policies = bb.Problem(model, bb.Arms(8)), [bb.PosteriorUCB(20), bb.LevelSetUCB(400)]

    @jax.jit
    def indices():
        turn = bb.Turn(problem, problem.posterior.init(KEY), np.e)
        return [each.index(KEY, (), turn) for each in (*policies, bb.LevelSetUCB(400, "box"))]

    for index in indices():
        expected = CORNERS @ MEAN + 20 * np.linalg.norm(CORNERS @ ROOT, axis=1)
        np.testing.assert_allclose(index, expected, rtol=1e-4)


@pytest.fixture(scope="module")
def cube(float64):
    region = bb.Polytope(np.r_[np.eye(3), -np.eye(3)], [2, 2, 2, 1, 1, 1])
    return bb.Problem(bb.models.gaussian_linear(3, mean=MEAN, covariance=COVARIANCE), region)


@pytest.mark.parametrize("shape", ["ellipsoid", "box"])
def test_the_best_vertex_of_a_polytope_is_played(cube, shape):
    policy, seen = bb.LevelSetUCB(1, shape), set()
    assert policy.is_exact(cube)
    choose, spread = chooser(cube, policy), np.linalg.norm(CORNERS @ ROOT, axis=1)
    if shape == "box":
        spread = abs(CORNERS) @ np.sqrt(np.diag(COVARIANCE))
    for beta in (0.0, 0.3, 2.0, 10.0, 100.0):
        best = (CORNERS @ MEAN + np.sqrt(beta) * spread).argmax()
        np.testing.assert_allclose(choose(beta), CORNERS[best], atol=1e-5)
        seen.add(best)
    assert len(seen) > 1


@pytest.mark.slow
def test_epsilon_greedy_explores_a_region_at_its_rate(cube):
    result = bb.simulate(
        cube, bb.EpsilonGreedy(0.3), horizon=1, runs=1024, trajectories=True, progress=False
    )
    share = (abs(result["action"].values[0, :, 0] - [2, -1, 2]).max(axis=1) > 1e-3).mean()
    assert share == pytest.approx(0.3 * 7 / 8, abs=4 * np.sqrt(0.2625 * 0.7375 / 1024))


def least_delay(median, spread, radius):
    """Over the ellipsoid of the logarithms."""
    inside = {"type": "ineq", "fun": lambda z: radius**2 - z @ z}
    start, close = np.zeros(len(median)), {"ftol": 1e-12}
    total = lambda z: median @ np.exp(spread * z)  # noqa: E731
    return optimize.minimize(total, start, constraints=inside, options=close).fun


@pytest.mark.parametrize("shape", ["ellipsoid", "box", "heuristic"])
@pytest.mark.slow
def test_the_most_hopeful_route_is_taken(shape):
    bridge, rng = bb.models.binomial_bridge(4), np.random.default_rng(1)
    routes, spread = bridge.candidates(), rng.uniform(0.05, 1.5, bridge.size)
    median = np.exp(spread + rng.normal(0, 0.3, bridge.size))
    if shape == "heuristic":
        bridge = Unlisted(bridge.graph, bridge.source, bridge.target)
    model = bb.models.lognormal_delays(bridge, mean=median * np.exp(spread**2 / 2), spread=spread)
    problem = bb.Problem(model, bridge)
    policy = bb.LevelSetUCB(1, "box" if shape == "box" else "ellipsoid")
    assert policy.is_exact(problem) == (shape != "heuristic")
    if shape == "heuristic":
        with pytest.warns(bb.BanditWarning, match="heuristic"):
            policy.check(problem)
    choose, seen = chooser(problem, policy), set()
    for radius in (0.0, 0.5, 1.0, 2.0, 3.0, 5.0, 9.0):
        delays = boxed = routes @ (median * np.exp(-radius * spread))
        if shape != "box" and radius:
            delays = np.array([least_delay(median[x], spread[x], radius) for x in routes])
        (taken,) = np.flatnonzero((routes == np.asarray(choose(radius**2))).all(axis=1))
        # A local search promises only to do as well as its starts.
        rivals = [boxed.argmin(), (routes @ median).argmin()] if shape == "heuristic" else ...
        assert delays[taken] <= delays[rivals].min()
        seen.add(taken)
    assert len(seen) > 1


def test_bad_settings_are_refused():
    for make in (lambda: bb.PosteriorUCB(-1), lambda: bb.LevelSetUCB(1, "ball")):
        with pytest.raises(bb.ModelError):
            make()
