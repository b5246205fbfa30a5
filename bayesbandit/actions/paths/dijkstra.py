"""Dijkstra's search, compiled by Numba. It stops at the target, and releases the GIL."""

from collections.abc import Callable
from functools import cache

import numpy as np

from bayesbandit.actions.paths.arcs import Arcs, simple_routes

JITTER = 2.0**-42
"""The most that tie-breaking adds to an arc, as a share of a known route's length."""

LOOSE_BOUND = 256
"""A route this many times shorter than the known one is sought again, with less jitter."""

LARGEST_COST = 1e290
"""What an infinite cost counts as, so that lengths stay finite."""

_TINY = float(np.finfo(float).tiny)


class Dijkstra:
    """Shortest routes for many rows of costs. A few searches are quicker if not `compiled`."""

    def __init__(self, arcs: Arcs, any_ends: bool = False, compiled: bool = True) -> None:
        self.ends, self.compiled = (arcs.source, arcs.target), compiled
        self.known_route = None if any_ends else next(simple_routes(arcs))
        order = np.argsort(arcs.tail, kind="stable")
        starts = np.searchsorted(arcs.tail[order], np.arange(arcs.nodes + 1))
        parts = starts, arcs.tail[order], arcs.head[order], arcs.edge[order]
        self.network = [x.astype(np.uint32) for x in parts]

    def routes(self, costs: np.ndarray, luck: np.ndarray, *ends: np.ndarray) -> np.ndarray:
        """The cheapest route for each row of `costs`, as (runs, size) booleans.

        `costs` are neither negative nor NaN. `luck`, of the same shape and in [0, 1), breaks ties.
        With `any_ends`, `ends` are each run's source and target.
        """
        costs, luck = np.ascontiguousarray(costs), np.ascontiguousarray(luck)
        known = costs if self.known_route is None else costs[:, self.known_route]
        known = np.minimum(known, LARGEST_COST, dtype=float, order="C").sum(axis=1)
        trips = np.stack(ends, 1) if ends else np.tile(self.ends, (len(costs), 1))
        search: Callable[..., np.ndarray] = _compiled() if self.compiled else _search
        with np.errstate(over="ignore"):
            return search(*self.network, costs, luck, known, trips.astype(np.int64))


@cache
def _compiled() -> Callable[..., np.ndarray]:
    import numba

    try:
        return numba.njit(_search, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # No folder can be written.
        return numba.njit(_search, nogil=True, error_model="numpy")


def _search(
    starts: np.ndarray,
    tail: np.ndarray,
    head: np.ndarray,
    edge: np.ndarray,
    costs: np.ndarray,
    luck: np.ndarray,
    known: np.ndarray,
    trips: np.ndarray,
) -> np.ndarray:
    """The routes, given a length that each run's cheapest does not exceed.

    That `known` length sets the scale of the jitter, which must survive rounding yet change no
    comparison that matters. `keys` and `nodes` are a binary heap, from place 1.
    """
    chosen = np.zeros(costs.shape, np.bool_)
    distance, way_in = np.empty(len(starts) - 1), np.empty(len(starts) - 1, np.uint32)
    keys, nodes = np.empty(len(head) + 3), np.empty(len(head) + 3, np.uint32)
    steps, run, unit = np.empty(costs.shape[1]), 0, -1.0
    while run < len(costs):
        source, target = trips[run, 0], trips[run, 1]
        unit = max(known[run] if unit < 0 else unit, _TINY)
        for i in range(len(steps)):
            cost = min(np.float64(costs[run, i]), LARGEST_COST)
            steps[i] = cost / unit + JITTER * np.float64(luck[run, i])
        distance[:] = 1.001
        distance[source], keys[1], nodes[1], count = 0.0, 0.0, source, 1
        while count and nodes[1] != target:
            length, node, key, last = keys[1], nodes[1], keys[count], nodes[count]
            keys[count], count, place = np.inf, count - 1, 1
            while 2 * place <= count:
                child = 2 * place + (keys[2 * place + 1] < keys[2 * place])
                if key <= keys[child]:
                    break
                keys[place], nodes[place], place = keys[child], nodes[child], child
            keys[place], nodes[place] = key, last
            if length > distance[node]:
                continue
            for arc in range(starts[node], starts[node + 1]):
                key = length + steps[edge[arc]]
                if key < distance[head[arc]]:
                    distance[head[arc]], way_in[head[arc]] = key, arc
                    count = place = count + 1
                    while place > 1 and key < keys[place // 2]:
                        keys[place], nodes[place] = keys[place // 2], nodes[place // 2]
                        place //= 2
                    keys[place], nodes[place] = key, head[arc]

        found, at = 0.0, target
        while count and at != source:
            chosen[run, edge[way_in[at]]] = True
            found += min(np.float64(costs[run, edge[way_in[at]]]), LARGEST_COST)
            at = np.int64(tail[way_in[at]])
        if 0 < found < unit / LOOSE_BOUND and unit > _TINY:
            chosen[run], unit = False, found
        else:
            run, unit = run + 1, -1.0
    return chosen
