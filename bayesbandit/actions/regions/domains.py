"""Convex sets to play in, with the geometry that the gradient methods are tuned from."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bayesbandit.core.checks import check_count, positive, reals
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.core.lazy import cp


class Domain(ABC):
    """A bounded convex set, which may be flat: a simplex has fewer dimensions than entries."""

    center: np.ndarray
    dim: int
    """The dimension of the smallest flat that holds the set."""
    inner_radius: float
    """The radius of a ball about `center`, within that flat, that the set holds."""
    outer_radius: float
    """The radius of a ball about `center` that holds the set."""
    diameter: float

    @property
    def size(self) -> int:
        """The number of entries in a point."""
        return len(self.center)

    @cached_property
    def basis(self) -> np.ndarray:
        """Orthonormal rows that span the directions in which the set extends."""
        return np.eye(self.size)

    def project(self, points: ArrayLike) -> np.ndarray:
        """The nearest point of the set, to one point or to each row."""
        array = reals("A point", points)
        if array.shape[-1:] != (self.size,):
            raise DataError(f"A point has {self.size} entries, but got shape {array.shape}.")
        return self.nearest(array.reshape(-1, self.size)).reshape(array.shape)

    def directions(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        """Unit vectors, uniform among the directions in which the set extends."""
        normal = rng.standard_normal((*shape, self.dim))
        unit = normal / np.linalg.norm(normal, axis=-1, keepdims=True)
        return unit if self.dim == self.size else unit @ self.basis

    @abstractmethod
    def nearest(self, rows: np.ndarray) -> np.ndarray:
        """`project` for a float matrix, unchecked."""

    @abstractmethod
    def lowest(self, slope: np.ndarray) -> np.ndarray:
        """A point that minimises `slope @ x`."""

    @abstractmethod
    def as_cvxpy(self) -> "tuple[cp.Expression, list[cp.Constraint]]":
        """A point of the set, in terms of new variables of about unit size, and its constraints."""


class Ball(Domain):
    """The points with `size` entries within `radius` of `center`.

    >>> Ball(2, radius=5).project([6, 8]).tolist()
    [3.0, 4.0]
    """

    def __init__(self, size: int, *, radius: float = 1.0, center: ArrayLike = 0.0) -> None:
        self.dim, middle = check_count("size", size, 1), reals("center", center, ModelError)
        if middle.shape not in ((), (size,)):
            raise ModelError(f"center must have {size} entries, not shape {middle.shape}.")
        self.center = np.zeros(size) + middle
        self.radius = self.inner_radius = self.outer_radius = positive("radius", radius)
        self.diameter = 2 * self.radius

    def __repr__(self) -> str:
        return f"Ball({self.size}, radius={self.radius}, center={self.center.tolist()})"

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        offsets = rows - self.center
        lengths = np.hypot.reduce(offsets, axis=1, keepdims=True, initial=0.0)
        return self.center + offsets * (self.radius / np.maximum(lengths, self.radius))

    def lowest(self, slope: np.ndarray) -> np.ndarray:
        return self.center - self.radius * slope / (np.linalg.norm(slope) or 1.0)

    def as_cvxpy(self) -> "tuple[cp.Expression, list[cp.Constraint]]":
        u = cp.Variable(self.size)
        return self.center + self.radius * u, [cp.norm(u) <= 1]


class Box(Domain):
    """The points between `lower` and `upper`, either of which may be one number for all entries.

    >>> Box(0, [1, 2]).project([3, -1]).tolist()
    [1.0, 0.0]
    """

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        low, high = np.atleast_1d(
            reals("lower", lower, ModelError), reals("upper", upper, ModelError)
        )
        if max(low.ndim, high.ndim) > 1 or len({low.size, high.size} - {1}) > 1:
            raise ModelError(
                f"lower and upper must be vectors of one length, not {low.shape} and {high.shape}."
            )
        self.lower, self.upper = np.broadcast_arrays(low, high)
        self.center, self._half = (low + high) / 2, (high - low) / 2
        if (self._half < 0).any():
            raise ModelError(f"The box is empty: entry {self._half.argmin()} has lower > upper.")
        self.dim = int(np.count_nonzero(self._half))
        if not self.dim:
            raise ModelError("The box is a single point, so there is nothing to learn.")
        self.inner_radius = float(self._half[self._half > 0].min())
        self.outer_radius = float(np.linalg.norm(self._half))
        self.diameter = 2 * self.outer_radius

    def __repr__(self) -> str:
        return f"Box({self.lower.tolist()}, {self.upper.tolist()})"

    @cached_property
    def basis(self) -> np.ndarray:
        return np.eye(self.size)[self._half > 0]

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        return rows.clip(self.lower, self.upper)

    def lowest(self, slope: np.ndarray) -> np.ndarray:
        return np.where(slope > 0, self.lower, self.upper)

    def as_cvxpy(self) -> "tuple[cp.Expression, list[cp.Constraint]]":
        u = cp.Variable(self.size)
        return self.center + cp.multiply(self._half, u), [u >= -1, u <= 1]


class Simplex(Domain):
    """The points with `size` non-negative entries that add up to `total`.

    >>> Simplex(3).project([1, 0.5, -1]).tolist()
    [0.75, 0.25, 0.0]
    """

    def __init__(self, size: int, *, total: float = 1.0) -> None:
        self.dim, self.total = check_count("size", size, 2) - 1, positive("total", total)
        self.center = np.full(size, self.total / size)
        self.inner_radius = self.total / (size * self.dim) ** 0.5
        self.outer_radius = self.total * (self.dim / size) ** 0.5
        self.diameter = self.total * 2**0.5

    def __repr__(self) -> str:
        return f"Simplex({self.size}, total={self.total})"

    @cached_property
    def basis(self) -> np.ndarray:

        return scipy.linalg.helmert(self.size)

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        # All entries drop by one amount, and stop at zero. It is the largest of the amounts that
        # would bring the top k entries to the total.
        rows = rows - rows.max(axis=1, keepdims=True)
        tops = np.sort(rows, axis=1)[:, ::-1].cumsum(axis=1)
        drop = ((tops - self.total) / np.arange(1, self.size + 1)).max(axis=1, keepdims=True)
        return np.maximum(rows - drop, 0.0)

    def lowest(self, slope: np.ndarray) -> np.ndarray:
        return self.total * (np.arange(self.size) == slope.argmin())

    def as_cvxpy(self) -> "tuple[cp.Expression, list[cp.Constraint]]":
        u = cp.Variable(self.size)
        return self.total * u, [u >= 0, cp.sum(u) == 1]
