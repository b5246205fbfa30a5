"""Convex regions on which compiled code can project: budgets, polytopes and ellipsoids."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from bayesbandit.actions.regions.conic import ConicSet
from bayesbandit.actions.regions.direct import Ellipsoid
from bayesbandit.actions.regions.vertices import Polyhedron
from bayesbandit.actions.search.ascent import Chart

_PENALTY, _MOST_NEWTON_STEPS = 1e9, 20


def joint_rows(conic: ConicSet) -> np.ndarray:
    """The rows that tie entries together. The bounding box holds all the others."""
    return np.flatnonzero((conic.A != 0).sum(axis=1) > 1)


def budget(conic: ConicSet, low: np.ndarray, high: np.ndarray, inside: np.ndarray) -> Chart | None:
    """The chart of a box with at most one more row, or None for any other set."""
    if not conic.is_polyhedron or conic.columns > conic.size or len(rows := joint_rows(conic)) > 1:
        return None
    middle, half = (low + high) / 2, (high - low) / 2
    centre = (inside - middle) / np.where(half > 0, half, 1)
    row = conic.A[rows].toarray().sum(0)
    normal, limit = row * half, conic.b[rows].sum() - row @ middle
    used = np.flatnonzero(normal)

    def project(point: jax.Array) -> jax.Array:
        """The row's total falls piecewise linearly as the point moves along its normal."""
        if not len(used):
            return jnp.clip(point, -1, 1)
        kinks = ((point[used] + np.array([[-1], [1]])) / normal[used]).ravel()
        totals = jnp.clip(point - kinks[:, None] * normal, -1, 1) @ normal
        before = jnp.where(totals >= limit, kinks, -jnp.inf).argmax()
        after = jnp.where(totals <= limit, kinks, jnp.inf).argmin()
        fall = totals[before] - totals[after]
        share = jnp.where(fall > 0, (totals[before] - limit) / fall, 0)
        shift = kinks[before] + share * (kinks[after] - kinks[before])
        if rows[0] >= conic.equalities:
            shift = jnp.where(jnp.clip(point, -1, 1) @ normal > limit, shift, 0)
        return jnp.clip(point - shift * normal, -1, 1)

    return Chart(middle, np.diag(half), centre, project)


def polytope(shape: Polyhedron, size: int) -> Chart | None:
    """The chart within a polytope's equalities, or None if it is flat even there."""
    G, h, equal = shape.G, shape.h, shape.equalities
    free = np.linalg.svd(G[:equal])[2][equal:].T
    origin = np.linalg.lstsq(G[:equal], h[:equal])[0]
    lengths = np.linalg.norm(G[equal:] @ free, axis=1)
    kept = lengths > 1e-9
    normals = (G[equal:] @ free)[kept] / lengths[kept, None]
    limits = (h - G @ origin)[equal:][kept] / lengths[kept]
    count = free.shape[1]
    ball = scipy.optimize.linprog(
        -np.eye(count + 1)[-1], np.c_[normals, np.ones(len(limits))], limits, bounds=(None, None)
    )
    if not ball.success or ball.x[-1] < 1e-6:
        return None
    centre = ball.x[:-1]
    room = limits - normals @ centre

    def project(point: jax.Array) -> jax.Array:
        """Newton's method on a stiff penalty, and then a last pull towards the centre."""
        point -= centre

        def step(state: Any) -> Any:
            broken = normals @ state[1] > room
            stiff = _PENALTY * normals.T * broken
            new = jnp.linalg.solve(np.eye(count) + stiff @ normals, point + stiff @ room)
            return state[0] + 1, new, ((normals @ new > room) != broken).any()

        found = jax.lax.while_loop(
            lambda state: state[2] & (state[0] < _MOST_NEWTON_STEPS),
            step,
            (0, point, (normals @ point > room).any()),
        )[1]
        return centre + found / jnp.maximum((normals @ found / room).max(), 1)

    start = shape.centre + shape.scale * origin
    return Chart(start[:size], (shape.scale[:, None] * free)[:size], centre, project)


def ellipsoid(shape: Ellipsoid) -> Chart:
    """The chart in which an ellipsoid is the unit ball."""
    axes = shape.half[:, None] * shape.axes
    return Chart(
        shape.centre, axes, np.zeros(axes.shape[1]), lambda v: v / jnp.maximum(jnp.sqrt(v @ v), 1)
    )
