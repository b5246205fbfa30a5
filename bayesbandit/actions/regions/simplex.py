"""The primal simplex method in JAX, for a polytope whose objective alone changes.

A vertex is held as the rows that meet there and the inverse of their matrix. It stays feasible
when the objective changes, so each solve starts where the last one ended. Inside the solver the
bounding box is the cube [-1, 1].
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from bayesbandit.actions.regions.vertices import Polyhedron
from bayesbandit.numerics.trees import either


class _Tolerances(NamedTuple):
    tie: float
    """The slope along an edge, for an objective of unit length, that counts as level."""
    pivot: float
    """The slowest rate at which a row can block a step."""
    overstep: float
    """How far the ratio test may break one row to pivot on a steadier one."""
    breach: float
    """How far an answer may break a row."""
    gap: float
    """How far an answer's total may be from the best, as a share of its range over the box."""


_TOLERANCES = {
    "float32": _Tolerances(tie=5e-7, pivot=2e-5, overstep=2e-7, breach=2e-6, gap=5e-6),
    "float64": _Tolerances(tie=1e-13, pivot=1e-9, overstep=1e-13, breach=1e-11, gap=1e-10),
}


class _Vertex(NamedTuple):
    basis: jax.Array
    """The rows that meet here, equalities first."""
    edges: jax.Array
    """`edges[j]` leaves row `basis[j]` at unit rate, and keeps to the others."""
    slack: jax.Array


class SimplexSolver:
    """Finds a best vertex, and says whether it was proved feasible and optimal."""

    def __init__(self, polyhedron: Polyhedron) -> None:
        self.shape = polyhedron
        self._first_edges = -np.linalg.inv(polyhedron.G[polyhedron.start]).T

    def cold_start(self) -> tuple[jax.Array, jax.Array]:
        return jnp.asarray(self.shape.start, jnp.int32), jnp.asarray(self._first_edges, float)

    def solve(
        self, gains: jax.Array, noise: jax.Array, warm: Any
    ) -> tuple[jax.Array, Any, jax.Array]:
        """The action, the next warm start, and whether the action is proved best."""
        # On a CPU, runs in lockstep are slower: each waits for the one with the most pivots.
        solve = sequential_vmap(self._solve) if jax.default_backend() == "cpu" else self._solve
        return solve(gains, noise, *(warm or self.cold_start()))

    def _solve(
        self, gains: jax.Array, noise: jax.Array, basis: jax.Array, edges: jax.Array
    ) -> tuple[jax.Array, Any, jax.Array]:
        shape, dtype, size = self.shape, gains.dtype, len(gains)
        G, h = jnp.asarray(shape.G, dtype), jnp.asarray(shape.h, dtype)
        gains, noise = (_unit(jnp.pad(x, (0, len(basis) - size))) for x in (gains, noise))
        movable = np.arange(len(basis)) >= shape.equalities

        def stage(state: Any) -> Any:
            done, basis, edges, movable = state
            objective = jnp.where(done == 0, gains, noise)
            vertex = _Vertex(basis, edges, h + G @ (h[basis] @ edges))
            basis, edges, _ = self.climb(vertex, objective, movable)
            # One Newton step for the inverse stops rounding errors from building up.
            edges += (edges @ G[basis].T + jnp.eye(len(basis), dtype=dtype)) @ edges
            level = _slopes(edges, objective) >= -_TOLERANCES[dtype.name].tie
            return done + 1, basis, edges, movable & level

        # Edges left level by the gains span the best face, and the noise picks one of its vertices.
        _, basis, edges, _ = jax.lax.while_loop(
            lambda state: (state[0] < 2) & state[3].any(), stage, (0, basis, edges, movable)
        )
        point = self._corner(basis, edges)
        proved = self._proved(point, gains, basis, edges)
        warm = either(proved, (basis, edges), self.cold_start())
        return point[:size], warm, proved

    def climb(self, vertex: _Vertex, gains: jax.Array, movable: Any) -> _Vertex:
        """Pivot along `movable` edges until none rises, or the cap on steps is reached."""
        tolerances = _TOLERANCES[gains.dtype.name]
        G = jnp.asarray(self.shape.G, gains.dtype)
        rows, columns = G.shape
        # The steepest edge is taken until it seems to cycle; then Bland's rule, the first row.
        patience = 20 + 5 * columns

        def price(vertex: _Vertex, step: Any) -> jax.Array:
            slopes = _slopes(vertex.edges, gains)
            merit = jnp.where(step < patience, slopes, rows - vertex.basis)
            return _largest(merit, movable & (slopes > tolerances.tie))

        def pivot(state: Any) -> Any:
            step, (basis, edges, slack), leaving = state
            direction = _unit(edges[leaving])
            rates = G @ direction

            # Harris's test: of the rows that block at about the same step, take the steadiest.
            blocks, room = rates > tolerances.pivot, jnp.maximum(slack, 0)
            reach = jnp.where(blocks, (room + tolerances.overstep) / rates, jnp.inf).min()
            merit = jnp.where(step < patience, rates, rows - jnp.arange(rows))
            entering = _largest(merit, blocks & (room / rates <= reach))
            # Should no row block, NaN spreads, ends the loop and fails the proof.
            direction /= jnp.where(entering >= 0, rates[entering], jnp.nan)

            chosen = jnp.arange(columns) == leaving
            edges -= (edges @ G[entering])[:, None] * direction
            vertex = _Vertex(
                jnp.where(chosen, entering, basis),
                jnp.where(chosen[:, None], -direction, edges),
                slack - room[entering] / rates[entering] * rates,
            )
            return step + 1, vertex, price(vertex, step + 1)

        def unfinished(state: Any) -> jax.Array:
            return (state[0] < 4 * patience) & (state[2] >= 0)

        return jax.lax.while_loop(unfinished, pivot, (0, vertex, price(vertex, 0)))[1]

    def _corner(self, basis: jax.Array, edges: jax.Array) -> jax.Array:
        """The vertex in the user's units, refined there so that small entries keep their digits."""
        shape = self.shape
        A, b, h, centre, scale = (
            jnp.asarray(x, edges.dtype)
            for x in (shape.A, shape.b, shape.h, shape.centre, shape.scale)
        )
        point = centre - scale * (h[basis] @ edges)
        return point - scale * ((b - A @ point)[basis] @ edges)

    def _proved(
        self, point: jax.Array, gains: jax.Array, basis: jax.Array, edges: jax.Array
    ) -> jax.Array:
        """Check feasibility and the duality gap against the rows, trusting nothing in `edges`."""
        shape, dtype = self.shape, gains.dtype
        tolerances, eps = _TOLERANCES[dtype.name], jnp.finfo(dtype).eps
        G, h, centre, scale = (
            jnp.asarray(x, dtype) for x in (shape.G, shape.h, shape.centre, shape.scale)
        )
        u = (point - centre) / scale
        slack = h - G @ u
        # Far from the origin, the nearest float to a vertex may be some way from it.
        rounding = 2 * eps * np.abs(shape.A) @ np.abs(shape.centre)
        breach = jnp.where(np.arange(len(h)) >= shape.equalities, -slack, jnp.abs(slack))
        feasible = (breach <= jnp.asarray(tolerances.breach + rounding, dtype)).all()

        # For prices y >= 0 and any feasible v, gains @ (v - u) <= y @ slack + rest @ (v - u).
        prices = -edges @ gains
        prices = jnp.where(basis >= shape.equalities, jnp.maximum(prices, 0), prices)
        rest = gains - prices @ G[basis]
        doubt = jnp.maximum(jnp.abs(slack) - jnp.asarray(rounding, dtype), 0) + eps
        gap = jnp.abs(prices) @ doubt[basis] + 2 * jnp.abs(rest).sum()
        return feasible & (gap <= tolerances.gap * 2 * jnp.abs(gains).sum())


def _unit(vector: jax.Array) -> jax.Array:
    length = jnp.sqrt(vector @ vector)
    return vector / jnp.where(length > 0, length, 1)


def _slopes(edges: jax.Array, gains: jax.Array) -> jax.Array:
    """The gain for each unit of distance along each edge."""
    return edges @ gains / jnp.sqrt((edges * edges).sum(axis=1))


def _largest(merit: jax.Array, allowed: jax.Array) -> jax.Array:
    """The allowed place with the largest merit, or -1 if there is none."""
    place = jnp.where(allowed, merit, -jnp.inf).argmax()
    return jnp.where(allowed[place], place, -1).astype(jnp.int32)
