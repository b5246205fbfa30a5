"""Branch and bound, for curved sets with integers, which none of cvxpy's own solvers takes."""

import heapq
import itertools
from collections.abc import Callable

import numpy as np

from bayesbandit.core.errors import SolverError

MOST_NODES = 5000

_FREE = 1e30
"""Clarabel drops an inequality with a limit this large."""

_SLIVERS = 1e-7, 1e-6, 1e-5
"""Tried in turn on each bound, so that a box that only touches the set still has an inside."""


class NoAnswer(SolverError):
    """A solve that ended without a checked optimum."""

    def __init__(self, status: str) -> None:
        super().__init__(f"The solver found no reliable answer ({status}).")
        self.status = status


Relaxation = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray, np.ndarray]]
"""From bounds on the integers to the least cost, their values there, and the answer."""


def branch_and_bound(relax: Relaxation, integers: int) -> np.ndarray:
    """The answer of least cost whose integers are whole, searching the cheapest box first."""
    boxes: list[tuple[float, int, np.ndarray, np.ndarray, np.ndarray, np.ndarray]] = []
    solved = itertools.count()

    def add(lower: np.ndarray, upper: np.ndarray) -> None:
        order = next(solved)
        if order >= MOST_NODES:
            raise NoAnswer(f"branch and bound did not finish in {MOST_NODES} steps")
        for sliver in _SLIVERS:
            try:
                cost, values, answer = relax(lower - sliver, upper + sliver)
            except NoAnswer as error:
                if error.status == "infeasible":
                    return
                last = error
            else:
                # Among costs that differ by the solver's noise, the newest box goes first.
                heapq.heappush(boxes, (round(cost, 7), -order, lower, upper, values, answer))
                return
        raise last

    add(np.full(integers, -_FREE), np.full(integers, _FREE))
    while boxes:
        _, _, lower, upper, values, answer = heapq.heappop(boxes)
        values = np.clip(values, lower, upper)
        fraction = np.abs(values - np.round(values))
        if fraction.max() <= 2e-7:
            return answer
        split = np.arange(integers) == fraction.argmax()
        add(lower, np.where(split, np.floor(values), upper))
        add(np.where(split, np.ceil(values), lower), upper)
    raise NoAnswer("infeasible")
