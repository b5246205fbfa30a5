"""Shortest routes on a network with cycles, by SciPy's Dijkstra called from compiled code."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import Choice
from bayesbandit.actions.host import from_words, to_words
from bayesbandit.actions.paths.arcs import Arcs, simple_routes
from bayesbandit.actions.paths.negative import NegativeCosts
from bayesbandit.core.lazy import csgraph, sparse
from bayesbandit.numerics import samplers
from bayesbandit.numerics.batching import whole_block

ARCS_PER_SEARCH = 20_000
"""Runs share one call of SciPy up to this many arcs: fewer calls, but a larger heap."""

JITTER = 2.0**-42
"""The most that tie-breaking adds to an arc, as a share of a known route's length."""

LOOSE_BOUND = 256
"""A route this many times shorter than the known one is sought again, with less jitter."""

LARGEST_COST = 1e290
"""What an infinite cost counts as, so that lengths stay finite."""

EXPLORATION_SPREAD = 2.0
"""The standard deviation of the log of the costs under which a random route is shortest."""

_SEARCHING = threading.Lock()
"""SciPy's search holds the GIL. Threads that take whole turns overlap it with their compiled work,
where threads that interleave would all search, and then all compute, at the same time."""


class Dijkstra:
    """Shortest routes for many rows of costs at once, in NumPy."""

    def __init__(self, arcs: Arcs, size: int, any_ends: bool = False) -> None:
        self.size, self.ends = size, (arcs.source, arcs.target)
        self.known_route = None if any_ends else next(simple_routes(arcs))

        # A sparse matrix has one entry for a pair of nodes, so each further parallel arc goes to
        # a node of its own, and on from there by the free edge, whose number is `size`.
        parallel = np.ones(len(arcs.tail), bool)
        parallel[np.unique(arcs.tail * arcs.nodes + arcs.head, return_index=True)[1]] = False
        middle = arcs.nodes + np.arange(parallel.sum())
        tail, head = np.append(arcs.tail, middle), np.append(arcs.head, arcs.head[parallel])
        head[np.flatnonzero(parallel)] = middle
        edge = np.append(arcs.edge, np.full(len(middle), size))

        self.nodes = arcs.nodes + len(middle)
        order = np.lexsort((head, tail))
        tail, head, self.edge = tail[order], head[order], edge[order]
        self.pair = tail * self.nodes + head
        self.free = np.flatnonzero(self.edge == size)

        # Copies of the network, one for each run of a search, down one matrix's diagonal.
        self.copies = int(np.clip(ARCS_PER_SEARCH // len(tail), 1, 128))
        shift = self.nodes * np.arange(self.copies)[:, None]
        self.columns = (head + shift).ravel().astype(np.int32)
        starts = np.searchsorted((tail + shift).ravel(), np.arange(self.copies * self.nodes + 1))
        self.row_starts = starts.astype(np.int32)

    def routes(self, costs: np.ndarray, luck: np.ndarray, *ends: np.ndarray) -> np.ndarray:
        """The cheapest route for each row of `costs`, as (runs, size) booleans.

        `costs` are neither negative nor NaN. `luck`, of the same shape and in [0, 1), breaks ties.
        With `any_ends`, `ends` are each run's source and target.
        """
        costs = np.minimum(costs, LARGEST_COST, dtype=np.float64)
        if self.known_route is None:
            return self._within(costs, luck, costs.sum(axis=1), np.stack(ends, 1))
        known = sum(costs[:, self.known_route].T, np.zeros(len(costs)))
        return self._within(costs, luck, known, np.tile(self.ends, (len(costs), 1)))

    def _within(
        self, costs: np.ndarray, luck: np.ndarray, known: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        """The routes, given a length that each run's cheapest does not exceed.

        That length sets the scale of the jitter, which must survive rounding yet change no
        comparison that matters, and it ends the search early.
        """
        parents = np.empty((len(costs), self.nodes), np.int32)
        for start in range(0, len(costs), self.copies):
            part = slice(start, start + self.copies)
            parents[part] = self._search(costs[part], luck[part], known[part], ends[part, 0])
        run, edge = self._walk_back(parents, *ends.T)
        chosen = np.zeros(costs.shape, bool)
        chosen[run, edge] = True

        found = np.bincount(run, costs[run, edge], len(costs))
        again = (found > 0) & (found < known / LOOSE_BOUND)
        if again.any():
            chosen[again] = self._within(costs[again], luck[again], found[again], ends[again])
        return chosen

    def _search(
        self, costs: np.ndarray, luck: np.ndarray, known: np.ndarray, sources: np.ndarray
    ) -> np.ndarray:
        """(runs, nodes): the node before each one on its shortest route."""
        runs = len(costs)
        with np.errstate(over="ignore"):
            weights = costs.take(self.edge, axis=1, mode="clip")
            weights /= np.maximum(known, np.finfo(float).tiny)[:, None]
        weights += luck.take(self.edge, axis=1, mode="clip") * np.float64(JITTER)
        weights[:, self.free] = 0.0

        # Built from its three arrays, the matrix keeps its zeros, and SciPy reads them as arcs.
        nodes, shift = runs * self.nodes, self.nodes * np.arange(runs)
        arrays = (weights.ravel(), self.columns[: weights.size], self.row_starts[: nodes + 1])
        _, parents, _ = csgraph.dijkstra(
            sparse.csr_array(arrays, shape=(nodes, nodes)),
            indices=sources + shift,
            return_predecessors=True,
            limit=1.001,
            min_only=True,
        )
        return parents.reshape(runs, self.nodes) - shift[:, None]

    def _walk_back(
        self, parents: np.ndarray, sources: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The run and the edge of every step of every route."""
        runs, trail = np.arange(len(parents)), [targets]
        parents[runs, sources] = sources
        while (trail[-1] != sources).any():
            trail.append(parents[runs, trail[-1]])
        nodes = np.array(trail, np.int64)
        step, run = np.nonzero(nodes[:-1] != sources)
        pair = nodes[step + 1, run] * self.nodes + nodes[step, run]
        edge = self.edge[np.searchsorted(self.pair, pair)]
        return run[edge < self.size], edge[edge < self.size]


class CyclicSolver:
    """`Dijkstra` behind a callback, and then `NegativeCosts` for the runs that have any."""

    def __init__(self, arcs: Arcs, size: int, directed: bool) -> None:
        self.size, self.most_chosen = size, arcs.nodes - 1
        self.usable = np.isin(np.arange(size), arcs.edge)
        self.search, self.exact = Dijkstra(arcs, size), NegativeCosts(arcs, size, directed)

    def best(self, key: jax.Array, costs: jax.Array) -> Choice:
        """A cheapest route, drawn from among those that tie."""
        return on_host(self.solve, key, costs, self.usable)

    def random(self, key: jax.Array) -> jax.Array:
        """The cheapest route under independent log-normal costs, which can be any route."""
        key, cost_key = jax.random.split(key)
        costs = jnp.exp(EXPLORATION_SPREAD * samplers.normal(cost_key, (self.size,)))
        return self.best(key, costs).action

    def solve(self, costs: np.ndarray, luck: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The routes, and whether each is the cheapest only with negative costs taken as zero."""
        clipped = costs.min(axis=1) < 0
        if not clipped.any():
            return self.search.routes(costs, luck), clipped
        chosen, runs = self.search.routes(np.maximum(costs, 0), luck), np.flatnonzero(clipped)
        costs = np.clip(costs[runs].astype(float), -LARGEST_COST, LARGEST_COST)
        known = np.maximum(costs, 0).sum(axis=1, where=chosen[runs])
        unit = np.maximum(known, -costs.min(axis=1))
        limit = 1.001 * (known - np.minimum(costs, 0).sum(axis=1)) / unit
        # The jitter also keeps a cycle whose total is zero from being rounded to a negative one.
        with np.errstate(over="ignore"):
            costs = np.minimum(costs / unit[:, None], 2 * limit[:, None])
        exact = self.exact.routes(costs + JITTER * (luck[runs].astype(float) + 2**-6), limit)
        solved = exact.any(axis=1)
        chosen[runs[solved]], clipped[runs[solved]] = exact[solved], False
        return chosen, clipped


def on_host(
    solve: Callable[..., Any], key: jax.Array, costs: jax.Array, usable: Any, *more: jax.Array
) -> Choice:
    """One run's share of a call of `solve(costs, luck, *more)` for a whole block."""

    def call(costs: Any, luck: Any, *more: Any) -> Any:
        with _SEARCHING:
            return solve(from_words(costs), from_words(luck), *more)

    def routes(costs: jax.Array, luck: jax.Array, *more: jax.Array) -> Any:
        shapes = tuple(jax.ShapeDtypeStruct(x, bool) for x in (costs.shape, costs.shape[:1]))
        return jax.pure_callback(call, shapes, to_words(costs), to_words(luck), *more)

    luck, known = samplers.uniform(key, costs.shape), ~jnp.isnan(costs)
    action, clipped = whole_block(routes)(jnp.where(known & usable, costs, 0), luck, *more)
    unknown = jnp.any(~known & usable)
    return Choice(action, clipped=clipped & ~unknown, failed=clipped | unknown)
