"""Calls of cvxpy."""

import threading
import warnings
from typing import Any

from bayesbandit.core.errors import SolverError
from bayesbandit.core.lazy import cp

LOCK = threading.RLock()
"""Held for all work in cvxpy, whose problems and counter of ids are not safe between threads."""


def solve(problem: Any, sought: str, solver: str = "CLARABEL", **options: Any) -> float:
    """The value of a cvxpy problem, whose answer is left in its variables."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            problem.solve(solver=solver, warm_start=False, **options)
    except cp.SolverError as error:
        raise SolverError(f"cvxpy could not find {sought}: {error}") from error
    if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise SolverError(f"cvxpy could not find {sought}: the problem is {problem.status}.")
    return float(problem.value)


def solve_least(objective: Any, constraints: list[Any], sought: str, **options: Any) -> float:
    """As `solve`, for a minimum."""
    return solve(cp.Problem(cp.Minimize(objective), constraints), sought, **options)
