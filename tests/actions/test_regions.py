"""Regions of every kind: their best points, their checks and their refusals."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample

import bayesbandit as bb
from bayesbandit.actions.regions.branching import NoAnswer
from bayesbandit.actions.regions.programs import Programs
from bayesbandit.actions.regions.space import Polytope, Region
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.core.precision import precision

WEIGHTS = np.array([2.0, 3.0, 4.0])
LATTICE = np.array(list(itertools.product(range(-3, 4), repeat=3)))


def lattice_value(inside):
    return lambda c: (LATTICE[inside] @ c).max()


def mixed_value(c):
    return max(k * c[0] + np.sqrt(6.25 - k**2) * np.linalg.norm(c[1:]) for k in range(-2, 3))


def disc_value(c):
    return np.linalg.norm(c - c.mean())


# Each set: its variable's attributes, its constraints, and its best total in closed form.
SETS = {
    "simplex": ({"nonneg": True}, lambda x: [cp.sum(x) == 3], lambda c: 3 * c.max()),
    "diamond": ({}, lambda x: [cp.norm1(x) <= 2], lambda c: 2 * np.abs(c).max()),
    "bounds": ({"bounds": [-1, 2]}, lambda x: [], lambda c: np.maximum(-c, 2 * c).sum()),
    "ball": ({}, lambda x: [cp.norm(x - 5) <= 2], lambda c: 5 * c.sum() + 2 * np.linalg.norm(c)),
    "ellipsoid": (
        {},
        lambda x: [cp.sum_squares(cp.multiply([1e-3, 1, 1e3], x)) <= 1],
        lambda c: np.linalg.norm(c * [1e3, 1, 1e-3]),
    ),
    "disc": ({}, lambda x: [cp.norm(x) <= 1, cp.sum(x) == 0], disc_value),
    "large square": (
        {"nonneg": True},
        lambda x: [cp.sum_squares(x) <= 1e10],
        lambda c: 1e5 * np.linalg.norm(np.maximum(c, 0)),
    ),
    "3-norm": ({}, lambda x: [cp.pnorm(x, 3) <= 1], lambda c: np.linalg.norm(c, 1.5)),
    "matrix": (
        {},
        lambda x: [cp.bmat([[x[0], x[1]], [x[1], x[2]]]) >> 0, x[0] + x[2] == 1],
        lambda c: np.linalg.eigvalsh([[c[0], c[1] / 2], [c[1] / 2, c[2]]])[-1],
    ),
    "knapsack": (
        {"boolean": True},
        lambda x: [WEIGHTS @ x <= 6.5],
        lattice_value(np.isin(LATTICE, [0, 1]).all(axis=1) & (LATTICE @ WEIGHTS <= 6.5)),
    ),
    "whole diamond": (
        {"integer": True},
        lambda x: [cp.norm1(cp.multiply(WEIGHTS, x)) <= 7.5],
        lattice_value(np.abs(LATTICE) @ WEIGHTS <= 7.5),
    ),
    "whole ball": (
        {"integer": True},
        lambda x: [cp.norm(x) <= 2.5],
        lattice_value(np.linalg.norm(LATTICE, axis=1) <= 2.5),
    ),
    "sliced ball": ({"integer": ([0],)}, lambda x: [cp.norm(x) <= 2.5], mixed_value),
    "single point": ({}, lambda x: [x == WEIGHTS], lambda c: c @ WEIGHTS),
}


@cache
def region(name):
    attributes, constraints, _ = SETS[name]
    x = cp.Variable(3, **attributes)
    return Region(x, constraints(x))


def best(space, scores):
    keys = jax.random.split(jax.random.key(0), len(scores))
    return jax.jit(jax.vmap(lambda key, c: space.best(key, c, space.cold_start())))(keys, scores)


@pytest.mark.slow
@pytest.mark.parametrize("name", SETS)
def test_best_reaches_the_closed_form_and_is_accepted_back(name):
    space, value = region(name), SETS[name][2]
    scores = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
    choice = best(space, scores)
    assert not np.any(choice.failed)
    lower, upper = space.bounds
    width = np.linalg.norm(upper - lower)
    for c, action in zip(scores.astype(float), np.asarray(choice.action), strict=True):
        assert c @ action == pytest.approx(value(c), rel=1e-6, abs=1e-6 * width)
        space.encode(action)
        space.encode(space.decode(action))
    close = {"rtol": 1e-6, "atol": 1e-8 * width}
    np.testing.assert_allclose(upper, [value(c) for c in np.eye(3)], **close)
    np.testing.assert_allclose(lower, [-value(-c) for c in np.eye(3)], **close)
    for example in space.examples():
        space.encode(example)


C = np.array([2.0, 1.0, -0.5])
FAR = 1e8 + 0.3

# Each set's constraints at a size k, its centre for k = 1, and the most of C @ x about that centre.
SCALED = {
    "square": (lambda x, k: [cp.sum_squares(x) <= 2 * k * x[0]], [1, 0, 0], np.linalg.norm(C)),
    "root": (lambda x, k: [cp.norm(x) <= cp.sqrt(2 * k * x[0])], [1, 0, 0], np.linalg.norm(C)),
    "idle": (
        lambda x, k: [cp.sum_squares(x) <= 2 * k * x[0], x <= 1e9 * k],
        [1, 0, 0],
        np.linalg.norm(C),
    ),
    "powers": (lambda x, k: [cp.sum(x**4) <= k**4], [0, 0, 0], np.linalg.norm(C, 4 / 3)),
    "logs": (lambda x, k: [cp.sum(cp.log(x)) >= 3 * np.log(k), x <= 2 * k], [0, 0, 0], 5.875),
}

# Each set's constraints on y = x - FAR, and the most of C @ y.
SHIFTED = {
    "box": (lambda y: [y >= 0, y <= 1, y[0] + y[1] <= 1.5], 2.5),
    "thin box": (lambda y: [y >= 0, y <= 1e-4], 3e-4),
    "ball": (lambda y: [cp.norm(y) <= 2], 2 * np.linalg.norm(C)),
    "half ball": (lambda y: [cp.norm(y) <= 2, y[2] >= 0], 2 * 5**0.5),
    "fixed entry": (lambda y: [cp.pnorm(y, 3) <= 1, y[2] == 0], np.linalg.norm(C[:2], 1.5)),
}


def best_in_float64(space):
    with precision():
        choice = jax.device_get(best(space, C[None]))
    assert not choice.failed.any()
    return space.encode(choice.action[0])


@pytest.mark.parametrize("k", [1e-8, 5e4, pytest.param(1e12, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SCALED)
def test_a_curved_set_is_solved_in_any_units(name, k):
    constraints, centre, most = SCALED[name]
    x = cp.Variable(3)
    action = best_in_float64(Region(x, constraints(x, k)))
    assert C @ (action / k - centre) == pytest.approx(most, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIFTED)
def test_a_set_far_from_the_origin_keeps_its_shape(name):
    constraints, most = SHIFTED[name]
    x = cp.Variable(3)
    space = Region(x, constraints(x - FAR))
    action = best_in_float64(space)
    assert C @ (action - FAR) == pytest.approx(most, rel=1e-5, abs=1e-7)
    with pytest.raises(DataError, match="outside"):
        space.encode(action + 0.05 * most)


@pytest.mark.slow
@pytest.mark.parametrize(("low", "whole"), [(FAR, False), (2**24, True)])
def test_a_simulation_keeps_actions_that_float32_cannot_hold(low, whole):
    def model(x):
        w = sample("w", dist.Normal(1.0, 0.01))
        sample("y", dist.Normal(w * (x[0] / 1e9 + x[1]), 1))

    x = cp.Variable(2, integer=whole)
    problem = bb.Problem(model, Region(x, [x >= np.array([low, 0]), x <= np.array([low + 3, 1])]))
    result = bb.simulate(problem, bb.Greedy(), horizon=2, runs=1, trajectories=True)
    np.testing.assert_allclose(result.action.values.reshape(2, 2) - [low, 0], [[3, 1]] * 2, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["simplex", "matrix"])
def test_float64_in_a_loop_from_two_threads(name):
    space, value = region(name), SETS[name][2]
    scores = np.random.default_rng(1).normal(size=(4, 5, 3))

    def run(rounds):
        def step(warm, c):
            choice = space.best(jax.random.key(0), c, warm)
            return choice.warm, choice.action

        return jax.lax.scan(step, space.cold_start(), rounds)[1]

    def block(sign):
        with jax.enable_x64():
            return np.asarray(jax.jit(jax.vmap(run))(sign * scores))

    with ThreadPoolExecutor(2) as pool:
        for sign, actions in zip((1, -1), pool.map(block, (1, -1)), strict=True):
            assert actions.dtype == np.float64
            expected = np.apply_along_axis(value, -1, sign * scores)
            np.testing.assert_allclose((sign * scores * actions).sum(-1), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "point", "message"),
    [
        ("simplex", [1, 1, 1.001], "breaks a constraint"),
        ("simplex", [-0.001, 1.001, 2], "entry 0"),
        ("simplex", [1, 2], "shape"),
        ("simplex", [1, 2, np.nan], "NaN"),
        ("simplex", "abc", "real numbers"),
        ("diamond", [1, -1, 0.001], "breaks a constraint"),
        ("ball", 5 + 2.002 * np.ones(3) / 3**0.5, "breaks a constraint"),
        ("matrix", [0.9, 0.31, 0.1], "breaks a constraint"),
        ("knapsack", [0, 1, 1], "breaks a constraint"),
        ("knapsack", [0, 0.5, 0], "must be whole"),
        ("whole diamond", [2, 0, 1], "breaks a constraint"),
        ("whole ball", [2, 2, 0], "breaks a constraint"),
    ],
)
def test_encode_refuses(name, point, message):
    with pytest.raises(DataError, match=message):
        region(name).encode(point)


@pytest.mark.parametrize(
    ("attributes", "constraints", "message"),
    [
        ({}, lambda x: [x >= 1, cp.sum(x) <= 1], "empty"),
        ({}, lambda x: [cp.norm(x) <= 1, x[0] >= 2], "empty"),
        ({"integer": True}, lambda x: [x >= 0.2, x <= 0.8], "empty"),
        ({"integer": True}, lambda x: [cp.norm(x - 0.5) <= 0.6], "empty"),
        ({}, lambda x: [cp.norm(x - 1e8) <= 1, x[0] >= 1e8 + 2], "empty"),
        ({}, lambda x: [cp.square(x[0]) <= 1e5 * x[1]], "unbounded"),
        ({}, lambda x: [], "unbounded"),
        ({}, lambda x: [x >= 0, x[0] <= 1], "unbounded: entry 1 has no upper"),
        ({}, lambda x: [cp.abs(x[0]) <= 1], "unbounded: entry 1"),
        ({}, lambda x: [cp.square(x[0]) <= x[1]], "unbounded"),
        ({"integer": True}, lambda x: [x >= 0], "unbounded"),
        ({"integer": True}, lambda x: [cp.norm(x) <= 2 * x[0]], "unbounded"),
        ({}, lambda x: [cp.norm(x) >= 1], "not convex"),
        ({}, lambda x: [x <= 1, True], "not a cvxpy constraint"),
        ({}, lambda x: [cp.norm(x) <= cp.Parameter()], "no value"),
    ],
)
def test_bad_sets_are_refused(attributes, constraints, message):
    x = cp.Variable(2, **attributes)
    with pytest.raises(ModelError, match=message):
        Region(x, constraints(x))


@pytest.mark.parametrize(
    ("A", "b", "message"),
    [
        ([[1], [-1]], [1], "shape"),
        ([[1], [-1]], [1, np.nan], "NaN"),
        ([[1], [-1]], [1, np.inf], "unbounded"),
        ([[1], [-1], [0]], [1, 1, -1], "empty"),
        ([[1], [-1]], [1e-9, -2e-9], "empty"),
        ([[1j], [-1]], [1, 1], "real numbers"),
    ],
)
def test_bad_polytopes_are_refused(A, b, message):
    with pytest.raises(ModelError, match=message):
        Polytope(A, b)


def test_a_failed_solve_is_flagged_and_random_stays_feasible(monkeypatch):
    space = region("3-norm")

    def fail(*_):
        raise NoAnswer("iteration limit")

    monkeypatch.setattr(Programs, "maximise", fail)
    assert space.best(jax.random.key(0), jnp.arange(3.0)).failed
    space.encode(space.random(jax.random.key(0)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["simplex", "ball", "matrix", "knapsack"])
def test_scores_that_are_not_finite_fail(name):
    scores = np.array([[1, np.nan, 0], [np.inf, 0, 0], [1e38, 0, -1e38], [1e-30, 0, 0]])
    assert best(region(name), scores).failed.tolist() == [True, True, False, False]


def test_ties_break_at_random_among_integers():
    x = cp.Variable(3, integer=True)
    space = Region(x, [x >= 0, cp.sum(x) == 1000])
    actions = np.asarray(best(space, np.tile([1.0, 1.0, 0.0], (60, 1))).action)
    assert {tuple(a) for a in actions} == {(1000, 0, 0), (0, 1000, 0)}
    assert abs((actions[:, 0] > 0).mean() - 0.5) < 4 * 0.5 / 60**0.5


def test_random_is_uniform_on_a_sphere():
    keys = jax.random.split(jax.random.key(0), 200)
    points = (np.asarray(jax.jit(jax.vmap(region("ball").random))(keys)) - 5) / 2
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 1, atol=1e-5)
    # Each entry of a uniform point on the sphere is uniform on [-1, 1].
    assert np.abs(points.mean(axis=0)).max() < 4 * (1 / 3 / 200) ** 0.5
    assert np.abs(np.abs(points).mean(axis=0) - 0.5).max() < 4 * (1 / 12 / 200) ** 0.5


def test_projection():
    for point in np.random.default_rng(2).normal(size=(6, 3)) * [[1], [1], [3], [3], [30], [1e3]]:
        inside = point / max(1, np.linalg.norm(point) / 2)
        np.testing.assert_allclose(region("ball").project(5 + point), 5 + inside, atol=1e-4)
        np.testing.assert_allclose(region("bounds").project(point), point.clip(-1, 2), atol=1e-6)
    on_the_wall = 5 + np.array([1.2, 0, 1.6])
    np.testing.assert_allclose(region("ball").project(on_the_wall), on_the_wall, rtol=0, atol=1e-6)
    with pytest.raises(ModelError, match="convex"):
        region("knapsack").project([0, 0, 0])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["diamond", "matrix", "knapsack"])
def test_a_pickled_copy_gives_the_same_set_to_cvxpy(name):
    copy, c = pickle.loads(pickle.dumps(region(name))), np.array([1.0, -2.0, 0.5])
    x, constraints = copy.as_cvxpy()
    expected = pytest.approx(SETS[name][2](c), abs=1e-4)
    assert cp.Problem(cp.Maximize(c @ x), constraints).solve() == expected
    assert c @ np.asarray(jax.jit(copy.best)(jax.random.key(0), c).action) == expected
    assert copy.integer == (name == "knapsack")


def test_the_set_is_copied_and_the_users_variable_is_left_alone():
    x, radius = cp.Variable(2), cp.Parameter(value=2.0)
    space = Region(x, [cp.norm(x) <= radius])
    radius.value = 5.0
    np.testing.assert_allclose(space.project([9, 0]), [2, 0], atol=1e-5)
    assert x.value is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ball", "ellipsoid", "disc", "knapsack"])
def test_simple_sets_need_no_solver_after_set_up(name, monkeypatch):
    space = region(name)
    monkeypatch.delattr(Programs, "maximise")
    assert not best(space, np.eye(3)).failed.any()


def test_a_small_set_of_whole_vectors_is_listed_and_its_ties_break_at_random():
    points = {(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1)}
    assert set(map(tuple, region("knapsack").candidates())) == points
    actions = np.asarray(best(region("knapsack"), np.ones((400, 3))).action)
    assert set(map(tuple, actions)) == {(1, 1, 0), (1, 0, 1)}
    assert abs(actions[:, 1].mean() - 0.5) < 4 * 0.5 / 400**0.5
    assert region("ball").candidates() is None


def test_an_integer_that_float32_cannot_hold_is_not_played():
    x = cp.Variable(1, integer=True)
    space = Region(x, [x >= 0, x <= 2**24 + 3])
    with jax.enable_x64(False):
        assert best(space, np.array([[1.0], [-1.0]])).failed.tolist() == [True, False]


def test_a_large_knapsack_is_not_overfilled_by_one():
    x = cp.Variable(20, boolean=True)
    space = Region(x, [(10**7 + np.arange(20)) @ x <= 2 * 10**7])
    assert best(space, 30 - np.arange(20.0)[None]).action.tolist() == [[1] + [0] * 19]
