"""A cvxpy `Region` as a domain: its flat, a ball inside it, and quick projection on polytopes."""

from typing import Any

import numpy as np
import scipy

from bayesbandit.actions.regions.domains import Domain
from bayesbandit.actions.regions.space import Region
from bayesbandit.core.errors import ModelError
from bayesbandit.core.lazy import cp
from bayesbandit.numerics.solving import LOCK, solve_least

_FLAT = 1e-6
"""A direction in which the set is thinner than this, in a bounding box of unit size, is flat."""


def as_domain(given: Any) -> Domain:
    if isinstance(given, Domain):
        return given
    if isinstance(given, Region):
        return RegionDomain(given)
    raise ModelError(f"The domain must be a Ball, Box, Simplex, Region or Polytope, not {given!r}.")


class RegionDomain(Domain):
    """The outer radius and the diameter come from the bounding box, so they are upper bounds."""

    def __init__(self, region: Region) -> None:
        if region.integer:
            raise ModelError("Gradient methods need a convex region, and this one has integers.")
        self._region, self._programs, conic = region, region.programs, region.conic
        lower, upper = region.bounds
        self.center, self.basis = self._flat(upper - lower)
        self.dim, self.diameter = len(self.basis), float(np.linalg.norm(upper - lower))

        self._faces: tuple[np.ndarray, np.ndarray] | None = None
        if conic.is_polyhedron and conic.columns == region.size:
            self._fit_ball_to_faces(conic.A.toarray(), conic.b)
        else:
            self._fit_ball_to_cross()
        corner = np.maximum(upper - self.center, self.center - lower)
        self.outer_radius = float(np.linalg.norm(corner))

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        within = (rows - self.center) @ self.basis.T
        if self._faces is None:
            doubtful = np.linalg.norm(within, axis=1) > self.inner_radius
        else:
            doubtful = (within @ self._faces[0].T > self._faces[1]).any(axis=1)
        points = self.center + within @ self.basis
        for row in np.flatnonzero(doubtful):
            quick = None if self._faces is None else _nearest_in_polytope(*self._faces, within[row])
            if quick is None:
                points[row] = self._region.project(points[row])
            else:
                points[row] = self.center + quick @ self.basis
        return points.clip(*self._region.bounds)

    def lowest(self, slope: np.ndarray) -> np.ndarray:
        return self._region.decode(self._programs.maximise(-slope)[: len(slope)])

    def as_cvxpy(self) -> "tuple[cp.Expression, list[cp.Constraint]]":
        programs, u = self._programs, self._programs.scaled.variable()
        point = programs.centre + cp.multiply(programs.scale, u)
        return point[: self.size], programs.scaled.constraints(u)

    def _flat(self, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A point well inside the set, and a basis, from its width in one direction at a time."""
        units = np.where(widths > 0, widths, 1.0)
        settled, spans, ends = list(np.eye(len(units))[widths == 0]), [], []
        while len(settled) < len(units):
            direction = scipy.linalg.null_space(np.reshape(settled, (-1, len(units))))[:, 0]
            low, high = self.lowest(direction / units), self.lowest(-direction / units)
            span = (high - low) / units
            if span @ direction > _FLAT:
                spans.append(high - low)
                ends += [low, high]
                direction = span / np.linalg.norm(span)
            settled.append(direction)
        if not spans:
            raise ModelError("The region is a single point, so there is nothing to learn.")
        free = widths > 0
        basis = np.eye(len(units))[free]
        if len(spans) < free.sum():
            basis = np.linalg.qr(np.transpose(spans)[free])[0].T @ basis
        return np.mean(ends, axis=0), basis

    def _fit_ball_to_faces(self, A: np.ndarray, b: np.ndarray) -> None:
        """The largest ball in a polytope, by a linear programme."""
        normals = A @ self.basis.T
        lengths = np.linalg.norm(normals, axis=1)
        # The other rows hold all over the flat, whose basis is rougher far from the origin.
        rough = 1e-9 + 1e-14 * np.abs(self.center).max() / self.diameter * (self.dim < self.size)
        slanted = lengths > rough * np.linalg.norm(A, axis=1)
        normals = normals[slanted] / lengths[slanted, None]
        distances = (b - A @ self.center)[slanted] / lengths[slanted]
        unit = distances.min()
        with LOCK:
            shift, radius = cp.Variable(self.dim), cp.Variable()
            solve_least(
                -radius, [normals @ shift + radius <= distances / unit], "the region's centre"
            )
        moved = unit * np.asarray(shift.value)
        self.center = self.center + moved @ self.basis
        self._faces = normals, distances - normals @ moved
        self.inner_radius = float(self._faces[1].min())

    def _fit_ball_to_cross(self) -> None:
        """A ball inside the hull of the longest cross, with equal arms, that the set holds."""
        with LOCK:
            shift, arm, constraints = cp.Variable(self.dim), cp.Variable(), []
            for tip in np.vstack([np.eye(self.dim), -np.eye(self.dim)]):
                point, inside = self.as_cvxpy()
                within = self.basis @ (point - self.center) / self.diameter
                constraints += [*inside, within == shift + arm * tip]
            solve_least(-arm, constraints, "the region's centre")
        self.center = self.center + self.diameter * np.asarray(shift.value) @ self.basis
        self.inner_radius = float(0.999999 * self.diameter * np.asarray(arm.value) / self.dim**0.5)


def _nearest_in_polytope(
    normals: np.ndarray, distances: np.ndarray, z: np.ndarray
) -> np.ndarray | None:
    """Project on `normals @ x <= distances`, whose dual is non-negative least squares.

    None if rounding spoils the answer, as it can at a very sharp corner.
    """
    excess = normals @ z - distances
    unit = excess.max()
    if unit <= 0:
        return z
    system, target = np.vstack([normals.T, excess / unit]), np.eye(1, len(z) + 1, len(z))[0]
    residual = system @ scipy.optimize.nnls(system, target)[0] - target
    if residual[-1] > -1e-8:
        return None
    point = z + unit * residual[:-1] / residual[-1]
    reach = (normals @ point / distances).max()
    return point / max(1.0, reach) if abs(reach - 1) < 1e-9 else None
