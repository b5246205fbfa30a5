"""Sequences of convex costs, fixed in advance, and the best single point against each."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.actions.regions.domains import Domain
from bayesbandit.core.checks import check_count, reals
from bayesbandit.core.errors import DataError, ModelError, SolverError
from bayesbandit.core.lazy import cp
from bayesbandit.numerics.solving import LOCK, solve_least
from bayesbandit.online.arguments import frozen
from bayesbandit.online.comparator import ACCURACY, NUDGE, Grain, Tangent, level_method, probes


class CostSequence(ABC):
    """One cost a round. `rounds` count from 0, and pair off with the rows of `points`."""

    horizon: int

    @abstractmethod
    def values(self, points: np.ndarray, rounds: np.ndarray) -> np.ndarray:
        """Each round's cost at its point."""

    @abstractmethod
    def slope(self, point: np.ndarray, round: int, domain: Domain) -> np.ndarray:
        """A subgradient of one round's cost."""

    @abstractmethod
    def comparator(self, domain: Domain) -> np.ndarray:
        """The point of `domain` with the least total cost."""


class LinearCosts(CostSequence):
    """The cost in round t is `slopes[t - 1] @ x`."""

    def __init__(self, slopes: ArrayLike) -> None:
        self.slopes = reals("The slopes", slopes)
        if self.slopes.ndim != 2 or not self.slopes.size:
            raise DataError(f"Slopes have shape (rounds, entries), not {self.slopes.shape}.")
        self.horizon = len(self.slopes)

    def values(self, points: np.ndarray, rounds: np.ndarray) -> np.ndarray:
        return np.vecdot(points, self.slopes[rounds])

    def slope(self, point: np.ndarray, round: int, domain: Domain) -> np.ndarray:
        return self.slopes[round]

    def comparator(self, domain: Domain) -> np.ndarray:
        if (size := self.slopes.shape[1]) != domain.size:
            raise ModelError(f"The slopes have {size} entries, but the domain has {domain.size}.")
        return domain.lowest(self.slopes.sum(axis=0))


class _FromData(CostSequence):
    """Costs that are one function of the point and of the round's row of data."""

    def __init__(self, function: Callable[[Any, Any], Any], data: int | ArrayLike) -> None:
        if not callable(function):
            raise ModelError(f"The cost must be a function of (x, row), not {function!r}.")
        if np.isscalar(data):
            rows = np.arange(1, check_count("The number of rounds", data, 1) + 1)
        else:
            rows = reals("The data", data)
            if not rows.ndim or not rows.size:
                raise DataError(f"The data need one row a round, but have shape {rows.shape}.")
            if np.asarray(data).dtype.kind in "iub":
                rows = np.array(data, dtype=np.int64)
        self.function, self.data, self.horizon = function, frozen(rows), len(rows)
        # Rounds with equal rows have equal costs, so totals need only one of each.
        _, self._distinct, self._kind, self._counts = np.unique(
            rows, axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        self._grains: dict[Domain, Grain] = {}

    def slope(self, point: np.ndarray, round: int, domain: Domain) -> np.ndarray:
        stencil, step = self._stencil(point, domain, round)
        ahead, behind = self.values(stencil[1:], np.full(2 * domain.dim, round)).reshape(2, -1)
        return (ahead - behind) / (2 * step) @ domain.basis

    def comparator(self, domain: Domain) -> np.ndarray:
        rng = np.random.default_rng(0)

        def tangent(point: np.ndarray, nudge: float) -> Tangent:
            stencil, step = self._stencil(point, domain, rng, nudge)
            return stencil[0], self._total(stencil[0]), self._total_slope(stencil, step, domain)

        return level_method(self._total, tangent, domain, self._grain(domain))

    def _grain(self, domain: Domain) -> Grain:
        if (grain := self._grains.get(domain)) is None:
            self._grains = {domain: (grain := Grain.of(self._total, domain))}
        return grain

    def _stencil(
        self, point: np.ndarray, domain: Domain, seed: Any, nudge: float = NUDGE
    ) -> tuple[np.ndarray, float]:
        """A point just inside `point`, then a step ahead and a step behind it along each axis."""
        aside = domain.directions(np.random.default_rng(seed)) * domain.inner_radius / 2
        share = max(nudge / 200, self._grain(domain).step)
        middle = point + max(nudge, 4 * share) * (domain.center + aside - point)
        step = 2.0 ** round(np.log2(share * domain.inner_radius))  # Adding this rounds nothing.
        steps = step * domain.basis
        return np.vstack([middle, middle + steps, middle - steps]), step

    def _total(self, point: np.ndarray) -> float:
        points = np.tile(point, (len(self._distinct), 1))
        return float(self._counts @ self.values(points, self._distinct))

    def _total_slope(self, stencil: np.ndarray, step: float, domain: Domain) -> np.ndarray:
        ahead, behind = np.reshape([self._total(point) for point in stencil[1:]], (2, -1))
        return (ahead - behind) / (2 * step) @ domain.basis


class Costs(_FromData):
    """The cost in round t is `function(x, data[t - 1])`, written in Python or NumPy.

    `data` has one row a round, or is a number of rounds, in which case the row is t itself.
    `gradient(x, row)` gives a subgradient; without it, differences inside the domain do. If
    `vectorized`, both functions take a stack of points and a stack of rows of the same length.
    """

    def __init__(
        self,
        function: Callable[[np.ndarray, Any], Any],
        data: int | ArrayLike,
        *,
        gradient: Callable[[np.ndarray, Any], ArrayLike] | None = None,
        vectorized: bool = False,
    ) -> None:
        super().__init__(function, data)
        if gradient is not None and not callable(gradient):
            raise ModelError(f"gradient must be a function of (x, row), not {gradient!r}.")
        self.gradient, self.vectorized = gradient, vectorized

    def values(self, points: np.ndarray, rounds: np.ndarray) -> np.ndarray:
        return self._ask("cost", self.function, points, rounds, ())

    def slope(self, point: np.ndarray, round: int, domain: Domain) -> np.ndarray:
        if self.gradient is None:
            return super().slope(point, round, domain)
        return self._ask("gradient", self.gradient, point[None], np.array([round]), point.shape)[0]

    def _total_slope(self, stencil: np.ndarray, step: float, domain: Domain) -> np.ndarray:
        if self.gradient is None:
            return super()._total_slope(stencil, step, domain)
        points, shape = np.tile(stencil[0], (len(self._distinct), 1)), (domain.size,)
        return self._counts @ self._ask("gradient", self.gradient, points, self._distinct, shape)

    def _ask(
        self, name: str, function: Any, points: np.ndarray, rounds: np.ndarray, shape: Any
    ) -> np.ndarray:
        points, rows = frozen(points), self.data[rounds]
        given = function(points, rows) if self.vectorized else list(map(function, points, rows))
        try:
            given = np.asarray(given)
            answers = given.astype(float, casting="same_kind")
        except (TypeError, ValueError) as error:
            raise DataError(
                f"The {name} must return real numbers. A cvxpy expression needs CvxpyCosts."
            ) from error
        if self.gradient is None and given.dtype in (np.float16, np.float32):
            raise DataError(
                f"The cost returns {given.dtype}, which is too rough to take differences of. "
                "Compute it in float64, or give gradient=."
            )
        if answers.shape != (len(points), *shape):
            wanted, got = (len(points), *shape), answers.shape
            first = 0 if self.vectorized else 1
            raise DataError(f"The {name} must return shape {wanted[first:]}, not {got[first:]}.")
        return _finite(name, answers, points, rounds)


class CvxpyCosts(_FromData):
    """The cost in round t is `function(x, data[t - 1])`, a convex cvxpy expression in `x`.

    `data` is as for `Costs`. cvxpy proves each cost convex and solves for the comparator.
    """

    def __init__(
        self, function: "Callable[[cp.Variable, Any], Any]", data: int | ArrayLike
    ) -> None:
        super().__init__(function, data)
        self._built: dict[int, tuple[cp.Variable, list[cp.Expression]]] = {}

    def values(self, points: np.ndarray, rounds: np.ndarray) -> np.ndarray:
        with LOCK:
            x, expressions = self._expressions(points.shape[1])
            answers = np.empty(len(points))
            for row, kind in enumerate(self._kind[rounds]):
                x.save_value(np.array(points[row]))
                answers[row] = np.asarray(expressions[kind].value).item()
        return _finite("cost", answers, points, rounds)

    def comparator(self, domain: Domain) -> np.ndarray:
        totals = np.array([self._total(point) for point in probes(domain)])
        weights = self._counts / (np.median(np.abs(totals)) or 1.0)
        best = domain.center
        with LOCK, suppress(SolverError):
            x, expressions = self._expressions(domain.size)
            point, inside = domain.as_cvxpy()
            solve_least(
                weights @ cp.hstack(expressions), [*inside, x == point], "the best fixed point"
            )
            best = domain.project(np.asarray(point.value))

        # In extreme units a solver can call a poor point optimal. A step downhill shows that.
        slope = self._total_slope(*self._stencil(best, domain, 0), domain)
        downhill = slope * domain.diameter / (np.linalg.norm(slope) or 1.0)
        trials = domain.project(best - np.geomspace(1e-4, 1, 5)[:, None] * downhill)
        least = min(*totals, *map(self._total, trials))
        allowed = ACCURACY * (np.median(totals) - least) + self._grain(domain).error * abs(least)
        return best if self._total(best) <= least + allowed else super().comparator(domain)

    def _expressions(self, size: int) -> "tuple[cp.Variable, list[cp.Expression]]":
        if size not in self._built:
            x, expressions = cp.Variable(size), []
            for round in self._distinct:
                cost = cp.Expression.cast_to_const(self.function(x, self.data[round]))
                which = f"The cost in round {round + 1}"
                if cost.size != 1 or not cost.is_convex():
                    raise ModelError(f"{which} must be a scalar, convex by cvxpy's rules: {cost}.")
                if cost.parameters() or any(other is not x for other in cost.variables()):
                    raise ModelError(f"{which} may use no Parameter, and no Variable but x.")
                expressions.append(cost.flatten(order="C") if cost.ndim > 1 else cost)
            self._built[size] = x, expressions
        return self._built[size]


def _finite(name: str, answers: np.ndarray, points: np.ndarray, rounds: np.ndarray) -> np.ndarray:
    if not np.isfinite(answers).all():
        row = np.argwhere(~np.isfinite(answers))[0, 0]
        raise DataError(
            f"The {name} in round {rounds[row] + 1} is {answers[row]} at {points[row]}. "
            "It must be finite all over the domain."
        )
    return answers
