import json
from functools import cache

import cvxpy as cp
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bayesbandit.actions.regions.geometry import as_domain
from bayesbandit.actions.regions.space import Polytope, Region
from bayesbandit.analysis import bounds, plots
from bayesbandit.core.errors import BanditWarning, DataError, ModelError
from bayesbandit.online import (
    Ball,
    BanditGradientDescent,
    Box,
    Costs,
    CvxpyCosts,
    GradientDescent,
    Hedge,
    LinearCosts,
    Simplex,
    minimize,
)

X = cp.Variable(3)
A, B = np.vstack([[[1, 2, 1], [3, 1, 2]], -np.eye(3)]), np.array([4, 6, 0, 0, 0])
CONSTRAINTS = {
    "ball": [cp.norm(X - [1, 0, 5]) <= 2],
    "box": [X >= [0, 1, -2], X <= [1, 1, 0]],
    "simplex": [X >= 0, cp.sum(X) == 2],
    "polytope": [A @ X <= B],
    "flat polytope": [X >= 0, cp.sum(X) <= 1, cp.sum(X) >= 1],
    "disc": [cp.norm(X) <= 1, X[0] + X[1] == 0.5],
}
SHIPPED = {
    "ball": Ball(3, radius=2, center=[1, 0, 5]),
    "box": Box([0, 1, -2], [1, 1, 0]),
    "simplex": Simplex(3, total=2),
}
every_domain = pytest.mark.parametrize("name", CONSTRAINTS)


@cache
def domain(name):
    return SHIPPED.get(name) or as_domain(Region(X, CONSTRAINTS[name]))


def least(name, objective):
    return cp.Problem(cp.Minimize(objective), CONSTRAINTS[name]).solve(solver="CLARABEL")


def breach(name, points):
    """The most by which any of the points breaks the set's definition."""
    x = np.reshape(points, (-1, 3))
    excesses = {
        "ball": [np.linalg.norm(x - [1, 0, 5], axis=1) - 2],
        "box": [[0, 1, -2] - x, x - [1, 1, 0]],
        "simplex": [-x, abs(x.sum(axis=1) - 2)],
        "polytope": [x @ A.T - B],
        "flat polytope": [-x, abs(x.sum(axis=1) - 1)],
        "disc": [np.linalg.norm(x, axis=1) - 1, abs(x[:, 0] + x[:, 1] - 0.5)],
    }
    return max(excess.max() for excess in excesses[name])


def leeway(name):
    return 1e-7 if name == "disc" else 1e-12


@every_domain
def test_projection_is_the_nearest_point(name):
    points = domain(name).center + np.random.default_rng(0).normal(size=(6, 3)) * [
        [0.1], [0.5], [1], [2], [5], [100]
    ]  # fmt: skip
    found = domain(name).project(points)
    assert breach(name, found) < leeway(name)
    distances = [least(name, cp.norm(X - point)) for point in points]
    np.testing.assert_allclose(np.linalg.norm(found - points, axis=1), distances, atol=1e-5)


@pytest.mark.parametrize("name", list(CONSTRAINTS)[:-1])
@given(point=arrays(float, 3, elements=st.floats(-1e4, 1e4)))
def test_nothing_in_the_set_lies_beyond_a_projection(name, point):
    found = domain(name).project(point)
    farthest = domain(name).lowest(found - point)
    assert breach(name, found) < leeway(name)
    assert (point - found) @ (farthest - found) <= 1e-9 * (1 + np.abs(point).max())


@every_domain
def test_the_set_lies_between_its_two_balls(name):
    space = domain(name)
    assert space.dim == (3 if name in ("ball", "polytope") else 2)
    directions = space.directions(np.random.default_rng(0), 2000)
    assert breach(name, space.center + space.inner_radius * directions) < leeway(name)
    assert breach(name, space.center + 1.5 * space.inner_radius * directions) > 0.01
    ends = np.array([space.lowest(direction) for direction in directions[:20]])
    assert np.linalg.norm(ends - space.center, axis=1).max() <= space.outer_radius + 1e-9
    assert np.linalg.norm(ends - ends[:, None], axis=2).max() <= space.diameter + 1e-9


@every_domain
def test_the_comparator_is_the_best_fixed_point(name):
    rows = domain(name).center + np.random.default_rng(0).normal(0.4, 0.5, (6, 3))
    rows = rows[[0, 0, 0, 1, 2, 3, 4, 5]]
    kinked = least(name, sum(cp.norm_inf(X - row) for row in rows))
    smooth = least(name, sum(cp.sum_squares(X - row) for row in rows))

    def square(x, row):
        return ((x - row) ** 2).sum(axis=-1)

    cases = [
        (LinearCosts(rows), least(name, rows.sum(axis=0) @ X)),
        (Costs(lambda x, row: abs(x - row).max(), rows), kinked),
        (CvxpyCosts(lambda x, row: cp.norm_inf(x - row), rows), kinked),
        (Costs(square, rows, gradient=lambda x, row: 2 * (x - row), vectorized=True), smooth),
    ]
    for costs, expected in cases:
        result = minimize(costs, domain(name), GradientDescent(step=0.1))
        assert result.comparator_cost == pytest.approx(expected, abs=2e-5)
        assert breach(name, result.comparator.values) < leeway(name)


@every_domain
def test_every_play_is_feasible_and_regret_is_under_the_bounds(name):
    horizon, runs = (150, 2) if name == "disc" else (2000, 8)
    slopes = np.random.default_rng(0).normal([1, -1, 0.5], 1, (horizon, 3))
    slopes /= np.linalg.norm(slopes, axis=1, keepdims=True)
    space = domain(name)
    cost_bound = np.linalg.norm(space.center) + space.outer_radius
    learners = {
        "known": GradientDescent(1),
        "anytime": GradientDescent(1, anytime=True),
        "bandit": BanditGradientDescent(cost_bound),
        "lipschitz": BanditGradientDescent(cost_bound, lipschitz=1),
    }
    result = minimize(LinearCosts(slopes), space, learners, runs=runs, trajectories=True)
    assert breach(name, result.action.values) < leeway(name)
    paid = (result.action.values * slopes).sum(axis=(2, 3))
    np.testing.assert_allclose(result.total_regret, paid - result.comparator_cost)
    shape = result.dim, result.inner_radius, result.outer_radius, cost_bound, horizon
    limits = [
        bounds.gradient_descent(result.diameter, 1, horizon),
        bounds.gradient_descent(result.diameter, 1, horizon, anytime=True),
        bounds.bandit_gradient_descent(*shape),
        bounds.bandit_gradient_descent(*shape, lipschitz=1),
    ]
    assert (result.total_regret.mean("run") < limits).all()


@pytest.mark.parametrize("anytime", [False, True])
def test_gradient_descent_takes_the_stated_steps_however_costs_are_written(anytime):
    x, expected = 0.9, []
    for t in range(1, 21):
        expected.append(x)
        x = np.clip(x - 2 / 4 / np.sqrt(t if anytime else 20) * 2 * (x - np.sin(t)), -1, 1)
    learner = GradientDescent(4, anytime=anytime, start=[0.9])

    def square(x, t):
        return (x[0] - np.sin(t)) ** 2

    for costs, tolerance in [
        (Costs(square, 20, gradient=lambda x, t: 2 * (x - np.sin(t))), 1e-14),
        (Costs(square, 20), 2e-4),
        (CvxpyCosts(square, 20), 2e-4),
    ]:
        result = minimize(costs, Box(-1, 1), learner, trajectories=True)
        np.testing.assert_allclose(result.action.values.ravel(), expected, atol=tolerance)
        assert result.comparator.item() == pytest.approx(np.sin(np.arange(1, 21)).mean(), abs=1e-3)
    assert len(plots.regret(result).lines) == 1


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_comparator_is_right_in_extreme_units(unit):
    rows = np.random.default_rng(0).normal(0, unit / 2, (10, 2))
    result = run(CvxpyCosts(lambda x, row: cp.sum_squares(x - row), rows), Ball(2, radius=unit))
    np.testing.assert_allclose(result.comparator, rows.mean(axis=0), atol=1e-3 * unit)


@pytest.mark.parametrize(
    ("cost", "space", "lowest"),
    [
        (lambda x, _: np.exp(x[0]) - 2 * x[0], Box(-50, 50), 2 - 2 * np.log(2)),
        (lambda x, _: abs(x - [1e-5, 0.99999]).sum(), Box(0, [1, 1]), 0),
        (lambda x, _: max(0, x[0] - 0.9), Ball(2), 0),
    ],
)
def test_the_comparator_of_steep_cornered_and_level_costs(cost, space, lowest):
    assert run(Costs(cost, 1), space).comparator_cost == pytest.approx(lowest, abs=1e-5)


FAR = 1e8 + 0.3
MOVED = {
    "box": lambda at: Box(np.full(3, at), at + 1),
    "ball": lambda at: Region(X, [cp.norm(X - at) <= 1]),
    "flat polytope": lambda at: Region(X, [at <= X, cp.sum(X) == 3 * at + 1]),
}


@pytest.mark.parametrize(
    ("name", "kind", "at", "offset"),
    [
        *((name, Costs, FAR, 0) for name in MOVED),
        ("box", Costs, 0, FAR),
        ("ball", Costs, FAR, FAR),
        ("box", CvxpyCosts, FAR, FAR),
    ],
)
def test_regret_does_not_depend_on_the_origin(name, kind, at, offset):
    aims = np.random.default_rng(0).normal([0.5, 0.2, 1.5], 0.3, size=(10, 3))
    total = cp.sum if kind is CvxpyCosts else np.sum

    def regret(at, offset):
        costs = kind(lambda x, aim: offset + total((x - at - aim) ** 2), aims)
        return minimize(costs, MOVED[name](at), GradientDescent(10)).total_regret.item()

    assert regret(at, offset) == pytest.approx(regret(0, 0), rel=3e-3)


def test_costs_written_in_jax_keep_their_digits():
    def plays(cost):
        result = minimize(Costs(cost, 5), Box([0, 0], 9), GradientDescent(20), trajectories=True)
        return result.action

    expected = plays(lambda x, t: np.sum((x - t) ** 2))
    np.testing.assert_allclose(plays(lambda x, t: jnp.sum(jnp.square(x - t))), expected, 1e-6)
    with pytest.raises(DataError, match=r"float32.*give gradient="):
        plays(lambda x, t: np.float32(np.sum((x - t) ** 2)))


def test_projection_on_a_needle():
    sides = np.vstack([[1e-6, 1, 1e3], -np.eye(3)])
    needle = as_domain(Polytope(sides, [1, 0, 0, 0]))
    found = needle.project([[2e6, 5e5, 1e5], [7e5, -1e6, -3e5], [1.5e6, -1e6, 4e5]])
    np.testing.assert_allclose(found[:, 0], [1e6, 7e5, 1e6], rtol=1e-5)


def test_reference_tuning(shared):
    values = json.loads((shared / "reference" / "values.json").read_text())
    for case in values["bandit_gradient_descent"]["cases"]:
        found = BanditGradientDescent(case["C"]).tuning(*(case[name] for name in "drRT"))
        assert found == pytest.approx([case["delta"], case["alpha"], case["nu"]], rel=1e-12)


def test_lipschitz_tuning():
    delta = 10_000**-0.25 * np.sqrt(2 * 3 * 4 * 0.5 / (3 * (7 * 0.5 + 4)))
    found = BanditGradientDescent(4, lipschitz=7).tuning(3, 0.5, 2, 10_000)
    assert found == pytest.approx([delta, delta / 0.5, 2 / 400])


def test_a_bandit_step_follows_the_gradient_on_average():
    slope, runs = np.array([3.0, -1.0, 0.5]), 50_000
    learner = BanditGradientDescent(5, delta=0.2, step=0.1)
    costs = LinearCosts([slope, slope])
    result = minimize(costs, Simplex(3), learner, runs=runs, trajectories=True)
    first, second = result.action.values[0].swapaxes(0, 1) - 1 / 3
    np.testing.assert_allclose(np.linalg.norm(first, axis=1), 0.2)
    centres = -0.1 * ((first + 1 / 3) @ slope)[:, None] * first / 0.2
    np.testing.assert_allclose(np.linalg.norm(second - centres, axis=1), 0.2)
    expected = -0.1 * 0.2 / 2 * (slope - slope.mean())
    assert (abs(second.mean(axis=0) - expected) < 4 * second.std(axis=0) / runs**0.5).all()


def test_bandit_feedback_learns():
    costs = Costs(lambda x, _: ((x - 0.5) ** 2).sum(axis=1), np.zeros(5000), vectorized=True)
    result = minimize(costs, Ball(2), BanditGradientDescent(3, lipschitz=3.5), runs=20)
    assert result.regret[0, -500:].mean() < result.regret[0, :20].mean() / 10


def test_costs_are_asked_only_inside_the_domain():
    def cost(x, _):
        assert x.min() >= 0 and x.sum() == pytest.approx(1)
        return (x**1.5).sum() + 5 * x[0]

    result = minimize(Costs(cost, 10), Simplex(3), GradientDescent(step=1))
    np.testing.assert_allclose(result.comparator, [0, 0.5, 0.5], atol=1e-3)


@pytest.mark.parametrize("learner", [GradientDescent(1), BanditGradientDescent(0.01)])
def test_a_broken_promise_is_reported(learner):
    with pytest.warns(BanditWarning, match="does not apply"):
        minimize(LinearCosts([[2.0]] * 9), Box(-1, 1), learner)


def run(costs=None, space=None, learner=None):
    costs = costs or LinearCosts(np.ones((3, 2)))
    return minimize(costs, space or Ball(2), learner or GradientDescent(step=1))


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: run(lambda x, t: 0), ModelError, "Wrap the costs"),
        (lambda: run(space=Ball(3)), ModelError, "2 entries, but the domain has 3"),
        (lambda: run(space="ball"), ModelError, "domain must be"),
        (lambda: run(space=Region(cp.Variable(2, boolean=True))), ModelError, "integers"),
        (lambda: run(space=Polytope([[1], [-1]], [1, -1])), ModelError, "single point"),
        (lambda: run(learner=Hedge()), ModelError, "Expected GradientDescent"),
        (lambda: run(learner=GradientDescent(2, start=[1, 1])), ModelError, "outside"),
        (lambda: run(learner=BanditGradientDescent(2)), ModelError, "9 rounds or more"),
        (lambda: run(learner=BanditGradientDescent(2, delta=1)), ModelError, "inner radius"),
        (lambda: run(Costs(lambda x, t: np.nan, 3)), DataError, "round 1 is nan"),
        (lambda: run(Costs(lambda x, t: x, 3)), DataError, r"shape \(\), not \(2,\)"),
        (lambda: run(Costs(lambda x, t: cp.sum(x), 3)), DataError, "CvxpyCosts"),
        (lambda: run(Costs(lambda x, t: -x @ x, 3)), ModelError, "not convex"),
        (lambda: run(Costs(lambda x, t: x[0], 3, gradient=lambda x, t: -x)), ModelError, "theirs"),
        (lambda: run(CvxpyCosts(lambda x, t: -cp.norm(x), 3)), ModelError, "convex by"),
        (lambda: run(CvxpyCosts(lambda x, t: cp.sum(X), 3)), ModelError, "no Variable but x"),
        (lambda: GradientDescent(), ModelError, "lipschitz"),
        (lambda: BanditGradientDescent(-1), ModelError, "cost_bound"),
        (lambda: Box([0, 2], [1, 1]), ModelError, "entry 1"),
        (lambda: Box(0, np.inf), ModelError, "finite"),
        (lambda: Ball(2, center=[0, 0, 0]), ModelError, "center"),
    ],
)
def test_bad_input_is_refused(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
