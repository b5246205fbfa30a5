"""Linear objectives, projections and membership over a `ConicSet`, solved by cvxpy and checked."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bayesbandit.actions.regions.branching import NoAnswer, branch_and_bound
from bayesbandit.actions.regions.conic import ConicSet
from bayesbandit.core.lazy import cp
from bayesbandit.numerics.solving import LOCK

_LEEWAY = 1e-6
"""How far a solver's answer may break a row of unit size."""

_GAIN = 1e4
"""HiGHS's tolerances are absolute, so a larger objective lets it see smaller differences."""

_HIGHS = {
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 0.0,
    "primal_feasibility_tolerance": 1e-9,
    "mip_feasibility_tolerance": 1e-9,
}

_CLARABEL = {f"reduced_tol_{name}": _LEEWAY for name in ("gap_abs", "gap_rel", "feas")}
"""What Clarabel must still reach when it stalls short of 1e-8, and says "inaccurate"."""

_RETRIES = ({"max_step_fraction": 0.8}, {"equilibrate_enable": False, "max_step_fraction": 0.9})


class _Program(NamedTuple):
    problem: "cp.Problem"
    answer: "cp.Variable"
    parameters: "tuple[cp.Parameter, ...]"
    relaxed: "tuple[cp.Variable, np.ndarray, cp.Parameter, cp.Parameter] | None"
    """Where integers are left to branch and bound: their variable, places and two bounds."""


class Programs:
    """Solves over a set in the coordinates `u = (z - centre) / scale`, in which it is about round.

    cvxpy compiles each problem once. No solve starts from an earlier one, so answers do not
    depend on the order in which threads ask.
    """

    def __init__(self, conic: ConicSet, centre: np.ndarray, scale: np.ndarray) -> None:
        self.centre = np.where(conic.whole, np.round(centre), centre)
        self.scale = np.where(conic.whole, 1.0, scale)
        self.scaled = conic.rescaled(self.centre, self.scale)
        self._compiled: dict[str, _Program] = {}

    def __getstate__(self) -> dict[str, Any]:
        # cvxpy's objects carry ids that would clash with those of another process.
        return {**self.__dict__, "_compiled": {}}

    def maximise(self, slopes: np.ndarray) -> np.ndarray:
        """The z with the greatest `slopes @ z`; slopes left off the end are zero."""
        slopes = np.pad(slopes, (0, self.scaled.columns - len(slopes))) * self.scale
        slopes /= np.abs(slopes).max() or 1.0
        if not self.scaled.cones:
            # On a sliver the large objective can defeat HiGHS, where the plain one does not.
            with suppress(NoAnswer):
                return self._checked(self._solve(self._linear, _GAIN * slopes))
        return self._checked(self._solve(self._linear, slopes))

    def project(self, point: np.ndarray) -> np.ndarray:
        """The z whose action is nearest to `point`."""
        size = self.scaled.size
        scale = self.scale[:size]
        pull = (point - self.centre[:size]) * scale / scale.max() ** 2
        shrink = 1 / max(1.0, np.abs(pull).max())
        found = self._checked(self._solve(self._nearest, shrink, shrink * pull, quadratic=True))
        if 1e-7 < np.abs(found[:size] - point).max() / scale.max() < 1e-3:
            # Beside a wall, an error of 1e-8 in the squared distance is one of 1e-4 in the point.
            target = (point - self.centre[:size]) / scale.max()
            with suppress(NoAnswer):
                return self._checked(self._solve(self._beside, target, quadratic=True))
        return found

    def admits(self, point: np.ndarray, play: np.ndarray) -> bool:
        """Whether some z with this action breaks no row by more than moving z by `play` could."""
        scaled, size = self.scaled, self.scaled.size
        u = (point - self.centre[:size]) / self.scale[:size]
        leeway = scaled.largest_in_group(abs(scaled.A) @ (play / self.scale)) + 1e-9
        if scaled.columns == size:
            return scaled.holds(u, leeway)
        largest = leeway.max()
        try:
            return bool(self._solve(self._breach, u, leeway / largest) <= largest)
        except NoAnswer as error:
            if error.status == "infeasible":
                return False
            raise

    def _linear(self) -> _Program:
        u, slopes = self._variable(), cp.Parameter(self.scaled.columns)
        return self._program(-slopes @ u, self.scaled.constraints(u), u, u, slopes)

    def _nearest(self) -> _Program:
        size = self.scaled.size
        u, shrink, pull = self._variable(), cp.Parameter(nonneg=True), cp.Parameter(size)
        weighted = cp.multiply(self.scale[:size] / self.scale[:size].max(), u[:size])
        distance = shrink * cp.sum_squares(weighted) - 2 * pull @ u[:size]
        return self._program(distance, self.scaled.constraints(u), u, u, shrink, pull)

    def _beside(self) -> _Program:
        size = self.scaled.size
        u, target = self._variable(), cp.Parameter(size)
        weighted = cp.multiply(self.scale[:size] / self.scale[:size].max(), u[:size])
        return self._program(cp.norm(weighted - target), self.scaled.constraints(u), u, u, target)

    def _breach(self) -> _Program:
        scaled, breach = self.scaled, cp.Variable(nonneg=True)
        point, shares = cp.Parameter(scaled.size), cp.Parameter(len(scaled.b))
        auxiliary = self._variable(scaled.size)
        constraints = scaled.constraints(cp.hstack([point, auxiliary]), breach * shares)
        return self._program(breach, constraints, auxiliary, breach, point, shares)

    def _variable(self, first: int = 0) -> "cp.Variable":
        if self.scaled.cones:
            return cp.Variable(self.scaled.columns - first)
        return self.scaled.variable(slice(first, None))

    def _program(
        self,
        cost: "cp.Expression",
        constraints: "list[cp.Constraint]",
        tail: "cp.Variable",
        answer: "cp.Variable",
        *parameters: "cp.Parameter",
    ) -> _Program:
        """A problem whose variable `tail` holds the last entries of u."""
        places, relaxed = np.flatnonzero(self.scaled.whole[-tail.size :]), None
        if self.scaled.cones and len(places):
            lower, upper = cp.Parameter(len(places)), cp.Parameter(len(places))
            constraints = [*constraints, tail[places] >= lower, tail[places] <= upper]
            relaxed = tail, places, lower, upper
        return _Program(cp.Problem(cp.Minimize(cost), constraints), answer, parameters, relaxed)

    def _solve(
        self, build: Callable[[], _Program], *values: Any, quadratic: bool = False
    ) -> np.ndarray:
        with LOCK:
            if build.__name__ not in self._compiled:
                self._compiled[build.__name__] = build()
            problem, answer, parameters, relaxed = self._compiled[build.__name__]
            for parameter, value in zip(parameters, values, strict=True):
                parameter.value = value
            if not self.scaled.cones and not quadratic:
                return _run(problem, "HIGHS", _HIGHS, answer)[1]
            if relaxed is None:
                return _run_curved(problem, answer)[1]
            tail, places, lower, upper = relaxed

            def relax(low: np.ndarray, high: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
                lower.value, upper.value = low, high
                cost, entries, found = _run_curved(problem, tail, answer)
                return float(cost), entries[places], found

            return branch_and_bound(relax, len(places))

    def _checked(self, u: np.ndarray) -> np.ndarray:
        scaled = self.scaled
        rounded = np.where(scaled.whole, np.round(u), u)
        if not np.isfinite(u).all() or np.abs(rounded - u).max() > 1e-4:
            raise NoAnswer("its point is not finite, or not whole where it must be")
        reach = np.where(scaled.whole, 0.0, np.abs(rounded))
        leeway = _LEEWAY * np.maximum(1.0, scaled.largest_in_group(abs(scaled.A) @ reach))
        if not scaled.holds(rounded, leeway):
            raise NoAnswer("its point breaks a constraint")
        return self.centre + self.scale * rounded


def _run_curved(problem: "cp.Problem", *wanted: "cp.Variable") -> list[np.ndarray]:
    """Clarabel's answer. Now and then it stalls, and then more cautious steps get through."""
    for options in ({}, *_RETRIES):
        try:
            return _run(problem, "CLARABEL", _CLARABEL | options, *wanted)
        except NoAnswer as error:
            if error.status in ("infeasible", "unbounded"):
                raise
            last = error
    raise last


def _run(
    problem: "cp.Problem", solver: str, options: dict[str, Any], *wanted: "cp.Variable"
) -> list[np.ndarray]:
    """The least cost, and then the `wanted` values.

    This is `problem.solve` in its three steps, so that a bad status is an error, not a warning.
    """
    try:
        data, chain, inverse = problem.get_problem_data(solver, solver_opts=dict(options))
        raw = chain.solve_via_data(problem, data, warm_start=False, solver_opts=dict(options))
        solution = chain.invert(raw, inverse)
    except cp.SolverError as error:
        raise NoAnswer(str(error)) from error
    if solution.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise NoAnswer(solution.status)
    values = [np.reshape(solution.primal_vars[x.id], x.shape) for x in wanted]
    return [np.array(value, dtype=float) for value in (solution.opt_val, *values)]
