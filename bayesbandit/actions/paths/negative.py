"""Shortest routes under negative costs on a network with cycles, in NumPy.

In general this is NP-hard. It is solved where the routes are few enough to list, and where no
cycle has a negative total.
"""

from functools import cached_property
from itertools import islice

import numpy as np

from bayesbandit.actions.paths.arcs import Arcs, simple_routes
from bayesbandit.core.lazy import csgraph, nx, sparse

LISTING_WORK = 2_000_000
"""Routes are listed up to this number over the number of arcs."""

LEAST_LISTED = 256

NUMBERS_AT_ONCE = 2**21


class NegativeCosts:
    """The exact methods. Costs have a row for each run, and are free of ties."""

    def __init__(self, arcs: Arcs, size: int, directed: bool) -> None:
        self.arcs, self.size, self.directed = arcs, size, directed

    def routes(self, costs: np.ndarray, limit: np.ndarray) -> np.ndarray:
        """The cheapest routes, as (runs, size) booleans; none where a negative cycle prevents it.

        No beginning of a run's cheapest route costs as much as its `limit`.
        """
        chosen = np.zeros(costs.shape, bool)
        if (listed := self._listed) is not None:
            step = max(1, NUMBERS_AT_ONCE // listed.shape[0])
            for start in range(0, len(costs), step):
                part = slice(start, start + step)
                chosen[part] = listed[(listed @ costs[part].T).argmin(axis=0)].toarray()
        elif self.directed:
            for row, route in zip(chosen, _bellman_ford(self.arcs, costs, limit), strict=True):
                row[route] = True
        else:
            for row, own in zip(chosen, costs, strict=True):
                row[_undirected_route(self.arcs, own)] = True
        return chosen

    @cached_property
    def _listed(self) -> "sparse.csr_array | None":
        """A row for each route, with ones at its edges."""
        most = max(LEAST_LISTED, LISTING_WORK // len(self.arcs.edge))
        routes = list(islice(simple_routes(self.arcs), most + 1))
        if len(routes) > most:
            return None
        edges, starts = np.concatenate(routes), np.cumsum([0, *map(len, routes)])
        return sparse.csr_array(
            (np.ones(len(edges)), edges, starts), shape=(len(routes), self.size)
        )


def _bellman_ford(arcs: Arcs, costs: np.ndarray, limit: np.ndarray) -> list[list[int]]:
    """The edges of each run's route, or none if the search meets a negative cycle.

    SciPy's version always makes as many passes as there are nodes. This one follows only the
    nodes whose distance fell, and stops once the ways into the nodes form a cycle.
    """
    runs, nodes = len(costs), arcs.nodes
    by_tail = np.argsort(arcs.tail, kind="stable")
    first = np.searchsorted(arcs.tail[by_tail], np.arange(nodes + 1))
    # The runs' nodes are numbered one run after another.
    distance, way_in = np.repeat(limit, nodes), np.full(runs * nodes, -1)
    fallen, circling = np.arange(runs) * nodes + arcs.source, np.zeros(runs, bool)
    distance[fallen], passes = 0.0, 0
    while len(fallen):
        run, node = np.divmod(fallen, nodes)
        count = first[node + 1] - first[node]
        arc = by_tail[np.repeat(first[node + 1] - count.cumsum(), count) + np.arange(count.sum())]
        run = np.repeat(run, count)
        head = run * nodes + arcs.head[arc]
        offered = np.repeat(distance[fallen], count) + costs[run, arcs.edge[arc]]
        shorter = offered < distance[head]
        np.minimum.at(distance, head, offered)
        taken = shorter & (offered == distance[head])
        way_in[head[taken]] = arc[taken]
        fallen, passes = np.unique(head[taken]), passes + 1
        if passes.bit_count() == 1 or not len(fallen):
            circling |= _has_loop(arcs, way_in.reshape(runs, nodes))
            fallen = fallen[~circling[fallen // nodes]]

    routes: list[list[int]] = [[] for _ in range(runs)]
    for own in np.flatnonzero(~circling):
        at = arcs.target
        while at != arcs.source:
            last = int(way_in[own * nodes + at])
            routes[own].append(arcs.edge[last])
            at = arcs.tail[last]
    return routes


def _has_loop(arcs: Arcs, way_in: np.ndarray) -> np.ndarray:
    """For each run, whether going back from some node never comes to the source."""
    before = np.where(way_in < 0, arcs.source, arcs.tail[way_in])
    for _ in range(arcs.nodes.bit_length()):
        before = np.take_along_axis(before, before, axis=1)
    return (before != arcs.source).any(axis=1)


def _undirected_route(arcs: Arcs, costs: np.ndarray) -> np.ndarray:
    """The edges of the route, or none if there is a negative cycle.

    Bellman-Ford would go to and fro on a negative edge. But the cheapest set of edges that has odd
    degree at just the source and the target is a route and any cycles of negative total.
    """
    edges, once = np.unique(arcs.edge, return_index=True)
    ends, costs = np.stack([arcs.tail[once], arcs.head[once]]), costs[edges]
    rank, negative, kept = costs.argsort().argsort(), (costs < 0).sum(), 4
    while True:
        # Matching takes cubic time, and the few lowest costs will often show a negative cycle.
        some = np.where(rank < kept, costs, np.maximum(costs, 1e-300))
        join = _cheapest_join(arcs, ends, some)
        if not _is_forest(ends[:, join], arcs.nodes):
            return edges[:0]
        if kept >= negative:
            return edges[join]
        kept *= 3


def _cheapest_join(arcs: Arcs, ends: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Which edges make the least T-join of source and target, by Edmonds and Johnson's method.

    Take the negative edges, pair up the nodes whose degree then has the wrong parity, and flip
    the edges of the shortest paths between the pairs, under the absolute costs.
    """
    join, lengths, nodes = costs < 0, np.abs(costs), arcs.nodes
    odd = np.flatnonzero(np.bincount(np.r_[ends[:, join].ravel(), arcs.source, arcs.target]) % 2)
    order = lengths.argsort()
    pairs, places = np.unique((ends.min(0) * nodes + ends.max(0))[order], return_index=True)
    shortest = order[places]  # Of each set of parallel edges.
    corners = np.array(np.divmod(pairs, nodes), np.int32)
    matrix = sparse.csr_array((lengths[shortest], corners), (nodes, nodes))
    distance, before = csgraph.dijkstra(
        matrix, directed=False, indices=odd, return_predecessors=True
    )

    between, (ones, others) = nx.Graph(), np.triu_indices(len(odd), 1)
    gaps = distance[ones, odd[others]].tolist()
    between.add_weighted_edges_from(zip(ones.tolist(), others.tolist(), gaps, strict=True))
    for one, other in nx.min_weight_matching(between):
        node = int(odd[other])
        while node != odd[one]:
            node, after = int(before[one, node]), node
            join[shortest[pairs.searchsorted(min(node, after) * nodes + max(node, after))]] ^= True
    return join


def _is_forest(ends: np.ndarray, nodes: int) -> bool:
    matrix = sparse.csr_array((np.ones(ends.shape[1]), np.int32(ends)), (nodes, nodes))
    return bool(csgraph.connected_components(matrix, directed=False)[0] == nodes - ends.shape[1])
