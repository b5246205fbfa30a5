"""The compiled simplex method and the listing of vertices, against HiGHS and Qhull."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.spatial import HalfspaceIntersection
from scipy.spatial.distance import cdist

from bayesbandit.actions.regions.branching import NoAnswer
from bayesbandit.actions.regions.programs import Programs
from bayesbandit.actions.regions.simplex import SimplexSolver
from bayesbandit.actions.regions.space import Polytope
from bayesbandit.actions.regions.survey import survey
from bayesbandit.actions.regions.vertices import as_polyhedron


def boxed(A, b, side):
    eye = np.eye(A.shape[1])
    return np.r_[A, eye, -eye], np.r_[b, np.full(2 * len(eye), side)]


def assignment(n):
    sums = np.r_[np.kron(np.eye(n), np.ones(n)), np.kron(np.ones(n), np.eye(n))]
    ones = np.ones(2 * n)
    return np.r_[sums, -sums, -np.eye(n * n)], np.r_[ones, -ones, np.zeros(n * n)]


def cube(size):
    return Polytope(*boxed(np.empty((0, size)), [], 1.0))


RNG = np.random.default_rng(0)
ROUND = boxed(RNG.normal(size=(30, 10)), 1 + RNG.random(30), 9.0)
SQUASH = np.diag([1e4, *np.ones(9)]) @ np.linalg.qr(RNG.normal(size=(10, 10)))[0]

# Rows, limits, and the decades by which rows and columns are then scaled up or down.
POLYTOPES = {
    "badly scaled": (*ROUND, 8),
    "assignment": (*assignment(5), 3),
    "cross": (np.array(list(itertools.product([-1.0, 1.0], repeat=6))), np.ones(64), 0),
    "sliver": (ROUND[0] @ SQUASH, ROUND[1], 0),
}


@pytest.fixture
def solves(monkeypatch):
    """The objectives that were handed to cvxpy."""
    asked, maximise = [], Programs.maximise
    monkeypatch.setattr(Programs, "maximise", lambda *a: asked.append(a) or maximise(*a))
    return asked


def play(space, scores):
    """Warm-started rounds for a block of runs, as in a simulation."""

    def step(warm, inputs):
        choice = space.best(*inputs, warm)
        return choice.warm, (choice.action, choice.failed)

    keys = jax.random.split(jax.random.key(0), scores.shape[:2])
    run = jax.vmap(lambda *inputs: jax.lax.scan(step, space.cold_start(), inputs)[1])
    return map(np.asarray, jax.jit(run)(keys, scores))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x64", "tolerance"), [(False, 2e-6), pytest.param(True, 1e-9, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", POLYTOPES)
def test_points_reach_the_optimum_of_highs(name, x64, tolerance, solves):
    A, b, decades = POLYTOPES[name]
    rng = np.random.default_rng(1)
    rows, columns = (10 ** rng.uniform(-decades, decades, n) for n in A.shape)
    space = Polytope(rows[:, None] * A / columns, rows * b)
    scores = rng.normal(size=(2, 12 if name == "sliver" else 2000, A.shape[1]))
    scores[1] = scores[1].round()
    solves.clear()
    with jax.enable_x64(x64):
        actions, failed = play(space, scores / columns)
    assert not failed.any()
    assert name == "sliver" or len(solves) <= failed.size / 200

    points, half = actions / columns, (space.bounds[1] - space.bounds[0]) / columns / 2
    assert (points @ A.T - b <= tolerance * np.abs(A) @ half).all()
    for run, last in itertools.product(range(2), range(-12, 0)):
        c = scores[run, last]
        optimum = -linprog(-c, A, b, bounds=(None, None)).fun
        assert abs(c @ points[run, last] - optimum) <= tolerance * np.abs(c) @ half
        space.encode(actions[run, last])


@pytest.mark.slow
def test_ties_and_zero_scores_break_evenly_whatever_the_last_vertex():
    scores = np.zeros((2, 1000, 3))
    scores[1, :, 0] = 1
    (anywhere, face), _ = play(cube(3), scores)
    assert (np.abs(anywhere) == 1).all() and (face[:, 0] == 1).all()
    for signs in (anywhere, face[:, 1:], anywhere[1:] * anywhere[:-1]):
        assert np.abs(signs.mean(axis=0)).max() < 4 / len(signs) ** 0.5


def test_small_entries_keep_their_digits_beside_a_wide_range():
    space = Polytope([[1, 0], [-1, 1], [0, 1], [0, -1]], [1e6, 0, 0.7, 0])
    action = jax.jit(space.best)(jax.random.key(0), jnp.array([-1.0, 1e6])).action
    np.testing.assert_allclose(action, [0.7, 0.7], rtol=1e-6)


def test_a_wrong_warm_start_cannot_give_a_wrong_answer(solves):
    space, rng = Polytope(*ROUND), np.random.default_rng(2)
    basis, edges = space.cold_start()
    bases = np.array([rng.permutation(30)[:10] for _ in range(4)] + [basis] * 2, np.int32)
    # Four bases that are not vertices, with their true inverses; then two spoilt inverses.
    inverses = -np.linalg.inv(as_polyhedron(space.conic, survey(space.conic)).G[bases]).transpose(
        0, 2, 1
    )
    inverses[4], inverses[5] = np.nan, edges + rng.normal(size=edges.shape)
    scores, key = rng.normal(size=(6, 10)), jax.random.key(0)
    solves.clear()
    choice = jax.jit(jax.vmap(lambda c, *warm: space.best(key, c, warm)))(scores, bases, inverses)
    assert solves and not choice.failed.any()
    assert np.isfinite(choice.warm[1]).all()
    for c, action in zip(scores, np.asarray(choice.action), strict=True):
        np.testing.assert_allclose(action, linprog(-c, *ROUND, bounds=(None, None)).x, atol=1e-4)


def test_a_feasible_vertex_that_is_not_best_is_never_played(monkeypatch):
    space = cube(2)

    def fail(*_):
        raise NoAnswer("iteration limit")

    monkeypatch.setattr(SimplexSolver, "climb", lambda self, vertex, *_: vertex)
    monkeypatch.setattr(Programs, "maximise", fail)
    corners = space.candidates()
    actions, failed = play(space, corners[:, None])
    assert failed.sum() == 3
    np.testing.assert_array_equal(actions[~failed], corners[~failed[:, 0]])


@given(st.integers(0, 2**32), st.integers(2, 4), st.integers(0, 8))
def test_candidates_are_the_vertices_that_qhull_finds(seed, size, rows):
    # Small whole coefficients make many vertices degenerate.
    rng = np.random.default_rng(seed)
    A, b = boxed(rng.integers(-1, 2, (rows, size)), rng.integers(1, 3, rows), 1.0)
    found = Polytope(A, b).candidates()
    planes = np.c_[A, -b][A.any(axis=1)]
    distances = cdist(found, HalfspaceIntersection(planes, np.zeros(size)).intersections)
    assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) < 1e-9
    assert (cdist(found, found) < 1e-9).sum() == len(found)


def test_candidates_of_a_flat_polytope_and_of_a_large_one():
    permutations = {tuple(np.eye(4)[list(p)].ravel()) for p in itertools.permutations(range(4))}
    assert set(map(tuple, Polytope(*assignment(4)).candidates().round(12))) == permutations
    assert Polytope([[1], [-1]], [2, -2]).candidates().tolist() == [[2]]
    assert len(cube(10).candidates()) == 1024
    assert cube(11).candidates() is None
