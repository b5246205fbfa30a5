"""Regions whose best point needs no search: ellipsoids, and short lists of points."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from bayesbandit.actions.regions.conic import ConicSet
from bayesbandit.actions.regions.survey import Survey


class Listed(NamedTuple):
    """Points, and the same points with the bounding box made the cube [-1, 1]."""

    points: np.ndarray
    scaled: np.ndarray

    def cold_start(self) -> tuple[()]:
        return ()

    def solve(self, gains: jax.Array, noise: jax.Array, warm: Any) -> tuple[jax.Array, Any, Any]:
        scaled = jnp.asarray(self.scaled, gains.dtype)
        totals = scaled @ gains
        tied = totals >= totals.max() - 2 * jnp.finfo(gains.dtype).eps * jnp.abs(gains).sum()
        choice = jnp.where(tied, scaled @ noise, -jnp.inf).argmax()
        return jnp.asarray(self.points, gains.dtype)[choice], (), True


class Ellipsoid(NamedTuple):
    """The points `centre + half * (axes @ v)` with v in the unit ball."""

    centre: np.ndarray
    half: np.ndarray
    axes: np.ndarray

    def cold_start(self) -> tuple[()]:
        return ()

    def solve(self, gains: jax.Array, noise: jax.Array, warm: Any) -> tuple[jax.Array, Any, Any]:
        centre, half, axes = (jnp.asarray(x, gains.dtype) for x in self)
        pull = gains @ axes
        level = jnp.linalg.norm(pull) <= 2 * jnp.finfo(gains.dtype).eps * jnp.abs(gains).sum()
        pull = jnp.where(level, noise @ axes, pull)
        point = centre + half * (axes @ (pull / jnp.linalg.norm(pull)))
        return point, (), jnp.isfinite(point).all()


def as_ellipsoid(conic: ConicSet, found: Survey) -> Ellipsoid | None:
    """Recognise `|M x + d| <= r` with any equalities, as cvxpy writes a norm or a sum of squares.

    Either has one auxiliary t, with an upper limit, in rows of the cone that do not hold x.
    """
    size, equalities, extra = conic.size, conic.equalities, conic.columns - conic.size
    kinds = [cone.kind for cone in conic.cones]
    if kinds != ["second-order"] or conic.whole.any() or not extra == conic.inequalities <= 1:
        return None
    scaled = found.programs.scaled
    A, b = scaled.A.toarray(), scaled.b
    X, t = A[:, :size], A[:, size:].sum(axis=1)
    has_x, top = X.any(axis=1), equalities + extra
    if t[has_x].any() or t[:equalities].any() or has_x[equalities : top + 1].any():
        return None
    if extra and t[equalities] <= 0:
        return None
    slack = (b - t * (b[equalities] / t[equalities] if extra else 0.0))[top:]
    varying = has_x[top:]
    signs = np.where(np.arange(len(slack)) == 0, 1.0, -1.0) * ~varying
    # The radius is concave in t, so it is largest at the limit if it is still growing there.
    if slack[0] <= 0 or signs @ (slack * t[top:]) > 0:
        return None

    free = scipy.linalg.null_space(X[:equalities])
    origin = np.linalg.lstsq(X[:equalities], b[:equalities])[0]
    M, d = X[top:][varying] @ free, slack[varying] - X[top:][varying] @ origin
    middle, _, rank, _ = np.linalg.lstsq(M, d)
    squared_radius = signs @ slack**2 - np.sum((d - M @ middle) ** 2)
    if squared_radius <= 0 or not 0 < rank == free.shape[1]:
        return None
    scale = found.programs.scale[:size]
    axes = scale[:, None] * free @ np.linalg.inv(np.linalg.qr(M, mode="r")) * squared_radius**0.5
    centre = found.programs.centre[:size] + scale * (origin + free @ middle)
    half = np.where(found.upper > found.lower, 1.0, 0.0)[:size] * np.linalg.norm(axes, axis=1)
    return Ellipsoid(centre, half, axes / np.where(half > 0, half, np.inf)[:, None])
