"""Shortest and uniformly random routes on an acyclic network, in pure JAX.

The network is rewritten so that every node has two ways in. Nodes that do not depend on each
other are laid out in rows of one width, so one loop of fixed-size steps solves any network and
compile time does not grow with it.
"""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import Choice
from bayesbandit.actions.paths.arcs import Arcs
from bayesbandit.numerics import samplers
from bayesbandit.numerics.batching import stored, whole_block

TIE_ULPS = 4
"""Lengths this many rounding steps apart count as equal."""

ROW_OVERHEAD = 4
"""Roughly what one more row costs, in units of the work on one node."""


class Layers(NamedTuple):
    """The rewritten network. A node's slot is `row * width + column`; slot 0 is the source.

    Two edge numbers follow the real ones: `size` is free, and `size + 1` is closed. The first
    way into a slot is never closed. The source and the padding have a free way in from slot 0.
    """

    parent: np.ndarray
    """(rows, 2, width): the slot that each way in comes from, always in an earlier row."""
    edge: np.ndarray
    """(rows, 2, width): the edge that each way in travels."""


class AcyclicSolver:
    """Dynamic programming over the rows of `Layers`. Costs may be negative."""

    def __init__(self, arcs: Arcs, size: int) -> None:
        self.size = size
        parent, edge, level = _two_ways_in(arcs, size)
        slot, rows, width = _place_in_rows(level)
        self.target, self.depth = int(slot[-1]), int(level[-1])

        parents = np.zeros((rows * width, 2), np.int32)
        edges = np.tile(np.array([size, size + 1], np.int32), (rows * width, 1))
        parents[slot], edges[slot] = slot[parent], edge
        self.parents, self.edges = parents, edges
        self.layout = Layers(*(x.reshape(rows, width, 2).swapaxes(1, 2) for x in (parents, edges)))

        log_routes, links = np.zeros(rows * width), np.zeros(rows * width, int)
        self.second_share = np.zeros(rows * width)
        for row, (before, via) in enumerate(zip(*self.layout, strict=True)):
            here = slice(row * width, (row + 1) * width)
            ways = np.where(via == size + 1, -np.inf, log_routes[before])
            log_routes[here] = np.logaddexp(*ways)
            self.second_share[here] = np.exp(ways[1] - log_routes[here])
            links[here] = np.max(links[before] + (via < size), axis=0)
        self.most_chosen = int(links[self.target])

    def best(self, key: jax.Array, costs: jax.Array) -> Choice:
        """A cheapest route, uniform among those that tie."""
        action, failed = whole_block(self._best_of_block)(key, costs)
        return Choice(action, failed=failed)

    def random(self, key: jax.Array) -> jax.Array:
        """A uniformly random route."""
        share, luck = jnp.asarray(self.second_share), samplers.uniform(key, (self.depth, 1))
        slots, second = self._walk_back(1, lambda slot, step: luck[step] < share[slot])
        return self._mark(slots, second)[0]

    def _best_of_block(self, keys: jax.Array, costs: jax.Array) -> tuple[jax.Array, jax.Array]:
        runs = len(costs)
        run = jnp.arange(runs)
        # No sum of these overflows, so only a closed way in is ever infinitely long.
        largest = jnp.finfo(costs.dtype).max / (2 * self.depth)
        extra = jnp.broadcast_to(jnp.array([[0], [jnp.inf]], costs.dtype), (2, runs))
        costs = jnp.concatenate([stored(jnp.clip(costs, -largest, largest)).T, extra])
        distance = _sweep(self.layout, costs, lambda row, before, via: jnp.minimum(*(before + via)))

        def lengths(slot: jax.Array) -> tuple[jax.Array, jax.Array]:
            parent, edge = jnp.asarray(self.parents), jnp.asarray(self.edges)
            first, second = (
                _take(distance, _take(parent, slot, way), run)
                + _take(costs, _take(edge, slot, way), run)
                for way in (0, 1)
            )
            return first, second

        slots, second = self._walk_back(runs, lambda slot, step: jnp.greater(*lengths(slot)))

        def break_ties() -> tuple[jax.Array, jax.Array]:
            share = _second_share_of_shortest(self.layout, costs, distance)
            luck = jax.vmap(lambda key: samplers.uniform(key, (self.depth,)), out_axes=1)(keys)
            return self._walk_back(runs, lambda slot, step: luck[step] < _take(share, slot, run))

        # A route that meets no tie is the only shortest one, and `break_ties` would find it too.
        tied = jnp.any(_tied(*lengths(slots)))
        slots, second = jax.lax.cond(tied, break_ties, lambda: (slots, second))
        # Every node leads to the target, so a NaN on any arc arrives there.
        return self._mark(slots, second), jnp.isnan(distance[self.target])

    def _walk_back(
        self, runs: int, takes_second: Callable[[jax.Array, jax.Array], jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        """The slots from target to source and the way into each, both (depth, runs)."""

        def back(slot: jax.Array, step: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            second = takes_second(slot, step).astype(jnp.int32)
            return _take(jnp.asarray(self.parents), slot, second), (slot, second)

        return jax.lax.scan(back, jnp.full(runs, self.target, jnp.int32), jnp.arange(self.depth))[1]

    def _mark(self, slots: jax.Array, second: jax.Array) -> jax.Array:
        """The edges of a walk, as (runs, size) booleans."""
        runs, edges = slots.shape[1], _take(jnp.asarray(self.edges), slots, second)
        return jnp.zeros((runs, self.size), bool).at[jnp.arange(runs), edges].set(True, mode="drop")


def _take(array: jax.Array, *index: jax.Array | int) -> jax.Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _tied(first: jax.Array, second: jax.Array) -> jax.Array:
    slack = TIE_ULPS * jnp.finfo(first.dtype).eps * jnp.abs(jnp.minimum(first, second))
    return jnp.abs(first - second) <= slack


def _sweep(
    layout: Layers,
    costs: jax.Array,
    combine: Callable[[jax.Array, jax.Array, jax.Array], jax.Array],
) -> jax.Array:
    """Fill a (slots, runs) table that is zero at the source, row by row.

    `combine` gets the row's number, its parents' values and its costs, each (2, width, runs).
    Runs lie on the last axis so that each step is a few long vector operations.
    """
    parent, edge = jnp.asarray(layout.parent), jnp.asarray(layout.edge)
    rows, _, width = parent.shape

    def fill(row: jax.Array, table: jax.Array) -> jax.Array:
        values = combine(row, _take(table, parent[row]), _take(costs, edge[row]))
        return jax.lax.dynamic_update_slice_in_dim(table, values, row * width, 0)

    return jax.lax.fori_loop(1, rows, fill, jnp.zeros((rows * width, costs.shape[1]), costs.dtype))


def _second_share_of_shortest(layout: Layers, costs: jax.Array, distance: jax.Array) -> jax.Array:
    """(slots, runs): the share of the shortest routes to a slot that come by its second way.

    Routes are counted in logarithms, since their number soon overflows.
    """
    parent = jnp.asarray(layout.parent)

    def ways(
        log_routes: jax.Array, before: jax.Array, via: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        first, second = _take(distance, before) + via
        tied, shorter = _tied(first, second), second < first
        return (
            jnp.where(tied | ~shorter, log_routes[0], -jnp.inf),
            jnp.where(tied | shorter, log_routes[1], -jnp.inf),
        )

    log_routes = _sweep(
        layout, costs, lambda row, before, via: jnp.logaddexp(*ways(before, parent[row], via))
    )
    before, edge = (jnp.asarray(x.swapaxes(0, 1).reshape(2, -1)) for x in layout)
    first, second = ways(_take(log_routes, before), before, _take(costs, edge))
    return jax.nn.sigmoid(second - first)


def _two_ways_in(arcs: Arcs, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Parents (n, 2), edges (n, 2) and levels (n,) of new nodes, source first and target last.

    A node with more arcs becomes a tree joined by free arcs. The two ways that are ready
    earliest merge first, which keeps the number of levels least.
    """
    head, edge = arcs.head.tolist(), arcs.edge.tolist()
    leaving, waiting = arcs.by_node(arcs.tail), np.bincount(arcs.head).tolist()
    ways: list[list[tuple[int, int, int]]] = [[] for _ in range(arcs.nodes)]
    made = [(0, 0, size, size + 1, 0)]  # Two parents, two edges and the level.

    def join(ways: list[tuple[int, int, int]]) -> int:
        if len(ways) == 1:
            ways.append((*ways[0][:2], size + 1))
        heapq.heapify(ways)
        while len(ways) > 1:
            (_, one, one_edge), (level, other, other_edge) = (heapq.heappop(ways) for _ in "12")
            made.append((one, other, one_edge, other_edge, level + 1))
            heapq.heappush(ways, (level + 1, len(made) - 1, size))
        return len(made) - 1

    ready = [(arcs.source, 0)]
    for node, new in ready:
        for arc in leaving[node]:
            ways[head[arc]].append((made[new][-1], new, edge[arc]))
            if len(ways[head[arc]]) == waiting[head[arc]]:
                ready.append((head[arc], join(ways[head[arc]])))
    table = np.array(made)
    return table[:, :2], table[:, 2:4], table[:, 4]


def _place_in_rows(level: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Each node's slot, the number of rows, and the width that makes the least work."""
    counts = np.bincount(level)
    widths = np.unique(np.geomspace(1, counts.max(), 64).round().astype(int)).tolist()
    width = min(widths, key=lambda w: np.ceil(counts / w).sum() * (w + ROW_OVERHEAD))
    rows = -(-counts // width)
    padding_before = np.cumsum(rows * width - counts) - (rows * width - counts)
    rank = np.argsort(np.argsort(level, kind="stable"))
    return rank + padding_before[level], int(rows.sum()), width
