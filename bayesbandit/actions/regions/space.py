"""Actions that are the points of a bounded cvxpy set."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.actions.base import ActionSpace
from bayesbandit.actions.choices import Choice
from bayesbandit.actions.host import from_words, to_words
from bayesbandit.actions.regions import charts
from bayesbandit.actions.regions.branching import NoAnswer
from bayesbandit.actions.regions.conic import ConicSet, from_cvxpy, from_rows
from bayesbandit.actions.regions.direct import Ellipsoid, Listed, as_ellipsoid
from bayesbandit.actions.regions.simplex import SimplexSolver
from bayesbandit.actions.regions.survey import survey
from bayesbandit.actions.regions.vertices import as_polyhedron, list_lattice, list_vertices
from bayesbandit.actions.search.ascent import Ascent
from bayesbandit.actions.search.base import Listing, Search
from bayesbandit.actions.search.local import FrankWolfe, Steps, Subsets
from bayesbandit.core.checks import reals
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.core.lazy import cp, sparse
from bayesbandit.numerics.batching import rarely
from bayesbandit.numerics.solving import LOCK

_JITTER, _CURVED_JITTER = 1e-9, 1e-6
"""The share of a random direction that is added to the scores, so that cvxpy breaks ties."""
_POOL = 32
"""The points that are solved for, from which a search of whole vectors may start."""


class Region(ActionSpace):
    """The values that a cvxpy vector can take under some constraints.

    The set must be bounded and not empty. It is copied, with its Parameters as they stand.

    >>> import cvxpy as cp
    >>> x = cp.Variable(2, nonneg=True)
    >>> Region(x, [cp.sum(x) == 3]).bounds
    (array([0., 0.]), array([3., 3.]))
    """

    kind = "vector"

    def __init__(
        self, variable: "cp.Variable", constraints: "Iterable[cp.Constraint] | cp.Constraint" = ()
    ) -> None:
        listed = list(constraints) if isinstance(constraints, Iterable) else [constraints]
        with LOCK:
            conic = from_cvxpy(variable, listed)
        self._set_up(conic)

    def _set_up(self, conic: ConicSet) -> None:
        found = survey(conic)
        self.size = size = conic.size
        self.conic, self.programs = conic, found.programs
        self._lower, self._upper = found.lower[:size], found.upper[:size]
        self._solver: SimplexSolver | Ellipsoid | Listed | None
        if (polyhedron := as_polyhedron(conic, found)) is not None:
            self._solver = SimplexSolver(polyhedron)
        elif (points := list_lattice(conic, found)) is not None:
            half = np.maximum(found.upper - found.lower, 1) / 2
            self._solver = Listed(points, (points - found.lower) / half - 1)
        else:
            self._solver = ball = as_ellipsoid(conic, found)
            if ball is not None:
                self._lower, self._upper = ball.centre - ball.half, ball.centre + ball.half
        self._half = (self._upper - self._lower) / 2
        self._extremes = self._distinct(found.points)
        # What a float32 solve can get wrong, and then what storing its answer can.
        scale, reach = found.programs.scale, np.abs(found.programs.centre)
        self._rough_play = np.where(conic.whole, 0.0, 1e-5 * scale + 2.5e-7 * reach)
        most = np.where(found.lower < found.upper, 1e-3 * scale + 1e-15 * reach, np.inf)
        self._play = np.minimum(self._rough_play, most)
        beyond = conic.whole & (np.maximum(found.upper, -found.lower) > 2**24)
        self.fits_float32 = not (beyond | (self._rough_play > most))[:size].any()
        self.solved_on_host = self._solver is None
        self.runs_per_block = 8 if self._solver is None else 128 if conic.columns <= 32 else 16

    def __repr__(self) -> str:
        conic = self.conic
        counts = {
            "equalities": conic.equalities,
            "inequalities": conic.inequalities,
            "cones": len(conic.cones),
            "integers": int(conic.whole.sum()),
        }
        parts = "".join(f", {name}={count}" for name, count in counts.items() if count)
        return f"{type(self).__name__}(size={self.size}{parts})"

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of each entry."""
        return self._lower.copy(), self._upper.copy()

    @property
    def whole(self) -> np.ndarray:
        """For each entry, whether it must be a whole number."""
        return self.conic.whole[: self.size].copy()

    @property
    def integer(self) -> bool:
        """Whether any variable, auxiliary or not, must be whole, so that the set is not convex."""
        return bool(self.conic.whole.any())

    def contents(self) -> Any:
        A = self.conic.A  # SciPy notes on a matrix what it has found out about it.
        return replace(self.conic, A=sparse.csr_array((A.data, A.indices, A.indptr), A.shape))

    def as_cvxpy(self) -> "tuple[cp.Variable, list[cp.Constraint]]":
        """A new variable, and new constraints that keep it in the region."""
        conic = self.conic
        with LOCK:
            variable = conic.variable(slice(self.size))
            if conic.columns == self.size:
                return variable, conic.constraints(variable)
            auxiliary = conic.variable(slice(self.size, None))
            return variable, conic.constraints(cp.hstack([variable, auxiliary]))

    def project(self, point: ArrayLike) -> np.ndarray:
        """The point of a convex region that is nearest to `point`, in Euclidean distance."""
        if self.integer:
            raise ModelError("Projection needs a convex region, and this one has integers.")
        point = self._vector(point)
        return self.decode(self.programs.project(point)[: self.size])

    def cold_start(self) -> Any:
        return () if self._solver is None else self._solver.cold_start()

    def best(self, key: jax.Array, scores: jax.Array, warm: Any = ()) -> Choice:
        """A best point. Among ties, the one that `random` would choose with this key."""
        scores = jnp.asarray(scores, float)
        return self._best(scores, jax.random.normal(key, (self.size,), scores.dtype), warm)

    def random(self, key: jax.Array) -> jax.Array:
        """The best point in a uniformly random direction, once the bounding box is made a cube.

        Should that solve fail, it is the best of the points that were checked at set-up.
        """
        noise = jax.random.normal(key, (self.size,))
        choice = self._best(jnp.zeros_like(noise), noise, self.cold_start())
        scaled = (self._extremes - self._lower) / np.where(self._half > 0, self._half, 1.0)
        known = jnp.asarray(self._extremes, float)[(jnp.asarray(scaled, float) @ noise).argmax()]
        return jnp.where(choice.failed, known, choice.action)

    def examples(self) -> np.ndarray:
        """Up to eight far-flung points and, in a convex region, two between them."""
        extremes = self._extremes
        picked = extremes[np.linspace(0, len(extremes) - 1, min(8, len(extremes))).astype(int)]
        if self.integer or len(extremes) == 1:
            return picked
        # A curved reward can look affine on vertices alone: x**2 is x on a cube's.
        weights = np.random.default_rng(0).dirichlet(np.ones(len(extremes)), 2)
        return np.r_[picked, self.decode(weights @ extremes)]

    def candidates(self) -> np.ndarray | None:
        """The vertices of a polytope, or the points of a set of whole vectors, where few."""
        return None if self._candidates is None else self._candidates.copy()

    def search(self) -> Search:
        """Score each point of a small set, step through whole vectors, or climb the gradient."""
        solver, conic = self._solver, self.conic
        if isinstance(solver, Listed) or not self._half.any():
            return Listing(self, solver.points if isinstance(solver, Listed) else self._extremes)
        if self.integer:
            return self._whole_search()
        chart = charts.budget(conic, *self.bounds, self._extremes.mean(0))
        if chart is None and isinstance(solver, SimplexSolver):
            chart = charts.polytope(solver.shape, self.size)
        elif chart is None and isinstance(solver, Ellipsoid):
            chart = charts.ellipsoid(solver)
        return FrankWolfe(self, self._extremes) if chart is None else Ascent(chart, self.bounds)

    def _whole_search(self) -> Search:
        conic = self.conic
        if self.whole.all() and not conic.cones and conic.columns == self.size:
            rows = charts.joint_rows(conic)
            A, b, equal = conic.A[rows].toarray(), conic.b[rows], rows < conic.equalities
            A, b = np.r_[A, -A[equal]], np.r_[b, -b[equal]]
            directions = np.random.default_rng(0).normal(size=(_POOL, self.size))
            pool = [self.decode(self.programs.maximise(x)) for x in directions]
            return Steps(self, A, b + 1e-12 * np.abs(A).sum(1), np.r_[pool, self._extremes])
        if self.whole.all() and (np.round([self._lower, 1 - self._upper]) >= 0).all():
            return Subsets(self)
        raise ModelError(
            "The expected reward is not affine in the action. Such a reward can be maximised on a "
            "convex region, on booleans, or on whole vectors with plain linear constraints, but "
            "not on this mixture. List the actions that matter as bb.Arms."
        )

    @cached_property
    def _candidates(self) -> np.ndarray | None:
        if isinstance(self._solver, Listed):
            return self._solver.points
        if not isinstance(self._solver, SimplexSolver):
            return None
        vertices = list_vertices(self._solver.shape)
        return None if vertices is None else self._distinct(vertices)

    def _distinct(self, points: np.ndarray) -> np.ndarray:
        """The actions among some feasible points, sorted, without repeats."""
        actions = self.decode(points[:, : self.size])
        cells = (actions - self._lower) / np.where(self._half > 0, self._half, 1.0)
        return actions[np.unique(cells.round(11), axis=0, return_index=True)[1]]

    def encode(self, action: Any) -> np.ndarray:
        point = self._vector(action)
        whole, play = self.conic.whole[: self.size], self._play[: self.size]
        broken = whole & (np.abs(point - np.round(point)) > 1e-6)
        if broken.any():
            entry = broken.argmax()
            raise DataError(f"Entry {entry} of the action must be whole, not {point[entry]}.")
        point = np.where(whole, np.round(point), point)
        beyond = (point < self._lower - play) | (point > self._upper + play)
        if beyond.any():
            entry = beyond.argmax()
            raise DataError(
                f"The action is outside the region: entry {entry} is {point[entry]}, and must be "
                f"between {self._lower[entry]:.12g} and {self._upper[entry]:.12g}."
            )
        with np.errstate(over="ignore"):  # An entry that is a float32 may have been rounded to it.
            rounded = np.pad(point == point.astype(np.float32), (0, len(self._play) - self.size))
        if not self.programs.admits(point, np.where(rounded, self._rough_play, self._play)):
            raise DataError(f"The action {point} is outside the region: it breaks a constraint.")
        return point

    def decode(self, action: np.ndarray) -> np.ndarray:
        point = np.clip(np.asarray(action, dtype=np.float64), self._lower, self._upper)
        return np.where(self.conic.whole[: self.size], np.round(point), point) + 0.0

    def _vector(self, value: Any) -> np.ndarray:
        point = reals("A point of the region", value)
        point = np.atleast_1d(point) if self.size == 1 else point
        if point.shape != (self.size,):
            raise DataError(f"A point of the region has shape ({self.size},), not {point.shape}.")
        return point

    def _best(self, scores: jax.Array, noise: jax.Array, warm: Any) -> Choice:
        finite = jnp.isfinite(scores).all()
        scores = jnp.where(finite & (self._half > 0), scores, 0)
        if self._solver is None:
            action, failed = self._ask_cvxpy(scores, noise)
            return Choice(action, failed=failed | ~finite)
        gains = _shrunk(_shrunk(scores) * jnp.asarray(self._half / (self._half.max() or 1), float))
        with jax.default_matmul_precision("highest"):
            action, warm, proved = self._solver.solve(gains, noise, warm)
        action = jnp.clip(action, jnp.asarray(self._lower, float), jnp.asarray(self._upper, float))
        action, failed = rarely(
            ~jnp.asarray(proved),
            lambda _, scores, noise: self._ask_cvxpy(scores, noise),
            (action, jnp.asarray(False)),
            scores,
            noise,
        )
        return Choice(action, warm, failed=failed | ~finite)

    def _ask_cvxpy(self, scores: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        words = to_words(jnp.stack([scores, noise]))
        shapes = jax.ShapeDtypeStruct(words.shape[1:], jnp.uint32), jax.ShapeDtypeStruct((), bool)
        answer, failed = jax.pure_callback(self._on_host, shapes, words, vmap_method="sequential")
        return jax.lax.bitcast_convert_type(answer, scores.dtype).reshape(self.size), failed

    def _on_host(self, words: Any) -> tuple[np.ndarray, np.bool_]:
        """The best action and whether the search failed, in which case the action is a filler."""
        given = from_words(words)
        scores, noise = given.astype(float)
        gains = scores / (np.abs(scores).max() or 1.0) * self._half
        gains /= np.abs(gains).max() or 1.0
        gains += (_CURVED_JITTER if self.conic.cones else _JITTER) * noise
        slopes = np.divide(gains, self._half, out=np.zeros(self.size), where=self._half > 0)
        try:
            point, failed = self.decode(self.programs.maximise(slopes)[: self.size]), False
        except NoAnswer:
            point, failed = self._extremes[0], True
        with np.errstate(over="ignore"):
            action = point.astype(given.dtype)
        lost = ~np.isfinite(action) | (self.conic.whole[: self.size] & (action != point))
        return action.view(np.uint32).reshape(self.size, -1), failed | lost.any()


class Polytope(Region):
    """The points x with `A @ x <= b`. Entries may be negative unless a row forbids it.

    >>> Polytope([[1, 1], [-1, 0], [0, -1]], [2, 0, 0]).bounds
    (array([0., 0.]), array([2., 2.]))
    """

    def __init__(self, A: ArrayLike, b: ArrayLike) -> None:
        matrix: Any = A if sparse.issparse(A) else reals("A", A, ModelError)
        limits = reals("b", b, ModelError, finite=False)
        if matrix.ndim != 2 or matrix.shape[1] == 0 or limits.shape != matrix.shape[:1]:
            raise ModelError(
                "A polytope needs A of shape (rows, entries) and b of shape (rows,), "
                f"not {matrix.shape} and {limits.shape}."
            )
        rows, size = matrix.shape
        self._set_up(from_rows(matrix, limits, size, np.zeros(size, bool), 0, rows))


def _shrunk(values: jax.Array) -> jax.Array:
    """`values` over the largest of them."""
    # XLA multiplies by the reciprocal, which for the largest floats it flushes to zero.
    values = jnp.where(jnp.abs(values).max() > 2.0**64, values * 2.0**-32, values)
    largest = jnp.abs(values).max()
    return values / jnp.where(largest > 0, largest, 1)
