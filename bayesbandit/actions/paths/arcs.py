"""A network as integer arrays, and the searches on it that need no costs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesbandit.core.lazy import csgraph, nx, sparse


class Arcs(NamedTuple):
    """One-way links between numbered nodes. An undirected edge is two arcs with one `edge`."""

    tail: np.ndarray
    head: np.ndarray
    edge: np.ndarray
    """Each arc's place among the scores."""
    nodes: int
    source: int
    target: int

    def only(self, kept: np.ndarray) -> "Arcs":
        """The arcs that a boolean mask keeps, on the same nodes."""
        return self._replace(tail=self.tail[kept], head=self.head[kept], edge=self.edge[kept])

    def forward(self) -> "Arcs":
        """Without arcs into the source or out of the target, which no route takes."""
        return self.only((self.head != self.source) & (self.tail != self.target))

    def renumbered(self) -> "Arcs":
        """Without nodes that have no arc."""
        used = np.union1d(self.tail, self.head)
        tail, head = np.searchsorted(used, [self.tail, self.head])
        source, target = np.searchsorted(used, [self.source, self.target]).tolist()
        return Arcs(tail, head, self.edge, len(used), source, target)

    def adjacency(self) -> "sparse.csr_array":
        """A sparse matrix that counts the arcs from each node to each other."""
        ends = (self.tail.astype(np.int32), self.head.astype(np.int32))
        return sparse.csr_array((np.ones(len(self.tail)), ends), shape=(self.nodes, self.nodes))

    def by_node(self, ends: np.ndarray) -> list[list[int]]:
        """The arcs of each node, where `ends` is `tail` (leaving) or `head` (entering)."""
        groups: list[list[int]] = [[] for _ in range(self.nodes)]
        for arc, node in enumerate(ends.tolist()):
            groups[node].append(arc)
        return groups


def between(arcs: Arcs) -> Arcs:
    """The arcs among the nodes on the way from source to target; none if there is no way."""
    matrix = arcs.forward().adjacency()
    after, before = np.zeros((2, arcs.nodes), bool)
    after[csgraph.breadth_first_order(matrix, arcs.source, return_predecessors=False)] = True
    before[csgraph.breadth_first_order(matrix.T, arcs.target, return_predecessors=False)] = True
    inside = after & before
    return arcs.only(inside[arcs.tail] & inside[arcs.head])


def has_cycle(arcs: Arcs) -> bool:
    """Whether some two nodes can each be reached from the other."""
    return bool(csgraph.connected_components(arcs.adjacency(), connection="strong")[0] < arcs.nodes)


def without_dead_ends(arcs: Arcs) -> Arcs:
    """Drop the parts of the network that can be left only through the node that entered them.

    A link from target to source closes every route into a cycle, so all routes lie in that
    link's biconnected component.
    """
    graph = nx.Graph([(arcs.source, arcs.target)])
    graph.add_edges_from(zip(arcs.tail.tolist(), arcs.head.tolist(), strict=True))
    ends = {arcs.source, arcs.target}
    inside = np.zeros(arcs.nodes, bool)
    inside[list(next(part for part in nx.biconnected_components(graph) if ends <= part))] = True
    return arcs.only(inside[arcs.tail] & inside[arcs.head])


def simple_routes(arcs: Arcs) -> Iterator[np.ndarray]:
    """Every simple route once, as its edges in travel order, in linear time for each.

    A depth-first search can spend exponential time in corners with no way out. Here each route
    found is walked backwards, freeing its nodes one by one. The set of nodes that can reach the
    target only grows, and every arc from the route into that set starts a new route.
    """
    tail, head = arcs.tail.tolist(), arcs.head.tolist()
    leaving, entering = arcs.by_node(arcs.tail), arcs.by_node(arcs.head)

    def spread(start: int, onward: dict[int, int], blocked: set[int]) -> None:
        queue = [start]
        for node in queue:
            for arc in entering[node]:
                if tail[arc] not in onward and tail[arc] not in blocked:
                    onward[tail[arc]] = arc
                    queue.append(tail[arc])

    def finish(route: list[int], onward: dict[int, int]) -> list[int]:
        while head[route[-1]] != arcs.target:
            route.append(onward[head[route[-1]]])
        return route

    onward = {arcs.target: -1}  # For each node that can reach the target, its first arc.
    spread(arcs.target, onward, set())
    first = finish([onward[arcs.source]], onward)
    yield arcs.edge[first]

    pending = [(first, 0)]  # A route, and how many of its first arcs its variants must keep.
    while pending:
        route, fixed = pending.pop()
        onward, blocked = {arcs.target: -1}, {tail[arc] for arc in route}
        for step in reversed(range(fixed, len(route))):
            taken = route[step]
            spread(head[taken], onward, blocked)
            for arc in leaving[tail[taken]]:
                if arc != taken and head[arc] in onward:
                    variant = finish([*route[:step], arc], onward)
                    yield arcs.edge[variant]
                    pending.append((variant, step + 1))
            blocked.remove(tail[taken])
            onward[tail[taken]] = taken
