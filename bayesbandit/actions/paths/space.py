"""Routes through a network as an action space."""

from collections.abc import Hashable, Iterable, Mapping, Set
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.base import ActionSpace
from bayesbandit.actions.choices import Choice
from bayesbandit.actions.paths.acyclic import AcyclicSolver
from bayesbandit.actions.paths.arcs import (
    Arcs,
    between,
    has_cycle,
    simple_routes,
    without_dead_ends,
)
from bayesbandit.actions.paths.cyclic import CyclicSolver
from bayesbandit.actions.paths.dijkstra import Dijkstra
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.core.lazy import nx

Edge = tuple[Hashable, ...]

MOST_CANDIDATES = 256
MOST_EXAMPLES = 8
SCORES_PER_BLOCK = 400_000
"""Blocks of runs shrink on large networks, to hold about this many scores."""


class Paths(ActionSpace):
    """The simple routes from `source` to `target` in any networkx graph.

    The model gets a boolean vector over `edges`, and a score is minus an edge's cost. Users see
    a tuple of edges as travelled: `(u, v)`, or `(u, v, key)` on a multigraph. A node with the
    attribute `through=False` is a zone, which may only start or end a trip.

    >>> import networkx as nx
    >>> paths = Paths(nx.Graph([("a", "b"), ("a", "c"), ("b", "c")]), "c", "a")
    >>> paths.decode(paths.encode(["c", "b", "a"]))
    (('c', 'b'), ('b', 'a'))
    """

    kind = "subset"
    outcome_is_cost = True

    graph: "nx.Graph"
    """A frozen copy of the graph given."""
    edges: tuple[Edge, ...]
    """All the graph's edges, in the order of the model's vector."""
    acyclic: bool
    """Whether the graph is directed, with no cycle among the nodes between source and target."""

    def __init__(self, graph: "nx.Graph", source: Hashable, target: Hashable) -> None:
        if not isinstance(graph, nx.Graph):
            raise ModelError(f"Paths needs a networkx graph, not {type(graph).__name__}.")
        for role, node in (("source", source), ("target", target)):
            if node not in graph:
                raise ModelError(unknown_node(graph, role, node))
        if source == target:
            raise ModelError(f"The source and the target are the same node, {source!r}.")

        self.graph, self.source, self.target = nx.freeze(graph.copy()), source, target
        self.edges = tuple(self.graph.edges)
        self.size = len(self.edges)
        fit = 2 ** max(0, (SCORES_PER_BLOCK // max(self.size, 1)).bit_length() - 1)
        self.runs_per_block = min(self.runs_per_block, fit)
        self._place = {edge: place for place, edge in enumerate(self.edges)}
        self._zones = {node for node, through in graph.nodes("through", True) if not through}

        self._arcs, self.acyclic = self.arcs_between(source, target)
        self.solved_on_host = self.can_circle = not self.acyclic
        self._solver = (
            AcyclicSolver(self._arcs, self.size)
            if self.acyclic
            else CyclicSolver(self._arcs, self.size, graph.is_directed())
        )

    def __repr__(self) -> str:
        return f"Paths({self.size} edges, from {self.source!r} to {self.target!r})"

    @property
    def labels(self) -> tuple[Edge, ...]:
        """The edges."""
        return self.edges

    @property
    def most_chosen(self) -> int:
        """An upper bound on the number of edges in a route; exact if `acyclic`."""
        return self._solver.most_chosen

    def contents(self) -> Any:
        return [self.edges, self.source, self.target, self.graph.is_directed(), self._zones]

    def attribute(self, name: str) -> np.ndarray:
        """An attribute of every edge, in the order of `edges`."""
        values = [edge[-1] for edge in self.graph.edges(data=name)]
        for edge, value in zip(self.edges, values, strict=True):
            if value is None:
                raise ModelError(f"The edge {edge!r} has no attribute {name!r}.")
        return np.array(values)

    def index(self, edge: Iterable[Hashable]) -> int:
        """The place of an edge in `edges`, given in either direction if undirected.

        On a multigraph the key may be left out where only one link joins the two nodes.
        """
        ends = _as_tuples(edge)
        if isinstance(ends, tuple) and len(ends) > 1 and all(end in self.graph for end in ends[:2]):
            u, v, *rest = ends
            if self.graph.is_multigraph() and not rest and self.graph.has_edge(u, v):
                rest = list(self.graph[u][v])
                if len(rest) > 1:
                    raise DataError(
                        f"{len(rest)} links join {u!r} to {v!r}: name one as (u, v, key), "
                        f"with a key from {rest!r}."
                    )
            for pair in [(u, v)] if self.graph.is_directed() else [(u, v), (v, u)]:
                if all(isinstance(key, Hashable) for key in rest) and (*pair, *rest) in self._place:
                    return self._place[(*pair, *rest)]
        raise DataError(f"{edge!r} is not an edge of the graph.")

    def best(self, key: jax.Array, scores: jax.Array, warm: Any = ()) -> Choice:
        """Find the cheapest route under the costs `-scores`, breaking ties at random."""
        scores = jax.lax.stop_gradient(jnp.asarray(scores))
        if scores.shape != (self.size,):
            raise ValueError(f"Expected {self.size} scores, one an edge, not shape {scores.shape}.")
        return self._solver.best(key, -scores.astype(float))

    def random(self, key: jax.Array) -> jax.Array:
        """Draw a route: uniformly if `acyclic`, else the shortest under random costs."""
        return self._solver.random(key)

    def examples(self) -> np.ndarray:
        """Up to eight different routes, which between them cover many edges."""
        return self._examples.copy()

    def candidates(self) -> np.ndarray | None:
        """Every route, or None if there are more than 256."""
        return None if self._all_routes is None else self._stack(self._all_routes)

    def encode(self, action: Any) -> np.ndarray:
        """Turn a route, given by its edges or by its nodes, into booleans over `edges`."""
        return self._stack([self.places(action)])[0]

    def decode(self, action: np.ndarray) -> tuple[Edge, ...]:
        """Turn booleans over `edges` into the edges as travelled."""
        return self.route_of(action, self.source, self.target)

    def route_of(self, action: np.ndarray, source: Hashable, target: Hashable) -> tuple[Edge, ...]:
        """`decode`, between any two nodes."""
        if np.shape(action) != (self.size,):
            raise DataError(f"Expected {self.size} booleans, not shape {np.shape(action)}.")
        places = np.flatnonzero(action)
        touching: dict[Hashable, list[Edge]] = {}
        for u, v, *key in (self.edges[place] for place in places):
            touching.setdefault(u, []).append((u, v, *key))
            if not self.graph.is_directed():
                touching.setdefault(v, []).append((v, u, *key))
        route, node = [], source
        while node != target:
            self._check_through(node, source)
            leaving = touching.pop(node, [])
            onward = [edge for edge in leaving if edge[1] in touching or edge[1] == target]
            if not onward:
                break
            route.append(onward[0])
            node = onward[0][1]
        if node != target or len(route) != len(places):
            raise DataError(f"The edges are not one route from {source!r} to {target!r}.")
        return tuple(route)

    def places(self, action: Any) -> np.ndarray:
        """The places in `edges` of a route's edges, in travel order."""
        if not isinstance(action, Iterable) or isinstance(action, str | bytes | Set | Mapping):
            raise DataError(f"A route is a sequence of edges or of nodes, not {action!r}.")
        steps = _as_tuples(action if isinstance(action, np.ndarray) else list(action))
        if not isinstance(steps, tuple) or not steps:
            raise DataError(f"A route needs at least one edge, but got {action!r}.")
        try:
            return self.follow(steps)
        except DataError:
            # Nodes may themselves be pairs, so the reading as edges is tried first.
            if steps[0] not in self.graph or len(steps) == 1:
                raise
        return self.follow(pairwise(steps))

    def follow(self, edges: Iterable[Any]) -> np.ndarray:
        """`places`, for a route that is given by its edges."""
        return self.places_between(edges, self.source, self.target)

    def places_between(self, edges: Any, source: Hashable, target: Hashable) -> np.ndarray:
        """`follow`, between any two nodes."""
        node, seen, places = source, {source}, []
        for edge in edges:
            places.append(self.index(edge))
            u, v = edge[:2]
            if v == node and not self.graph.is_directed():
                u, v = v, u
            if u != node:
                where = "has reached" if len(places) > 1 else "must start at"
                raise DataError(f"The route {where} {node!r}, but {edge!r} does not leave there.")
            self._check_through(u, source)
            if v in seen:
                raise DataError(f"The route visits {v!r} twice.")
            seen.add(node := v)
        if node != target:
            raise DataError(f"The route ends at {node!r}, not at the target {target!r}.")
        return np.array(places)

    def _check_through(self, node: Hashable, source: Hashable) -> None:
        if node in self._zones and node != source:
            raise DataError(f"The route passes through {node!r}, a zone (through=False).")

    def all_arcs(self) -> Arcs:
        """Every way along an edge, between nodes that are numbered in the graph's order."""
        number = {node: place for place, node in enumerate(self.graph)}
        ends = np.array([(number[e[0]], number[e[1]]) for e in self.edges], np.int64).reshape(-1, 2)
        edge = np.arange(self.size)
        if not self.graph.is_directed():
            ends, edge = np.concatenate([ends, ends[:, ::-1]]), np.tile(edge, 2)
        return Arcs(ends[:, 0], ends[:, 1], edge, len(number), 0, 0)

    def arcs_between(self, source: Hashable, target: Hashable) -> tuple[Arcs, bool]:
        """The arcs that a route between two nodes can take, and whether they are acyclic."""
        number = {node: place for place, node in enumerate(self.graph)}
        every = self.all_arcs()._replace(source=number[source], target=number[target])
        tail, head, zones = every.tail, every.head, [number[node] for node in self._zones]
        may_leave = ~np.isin(tail, zones) | (tail == every.source)
        may_enter = ~np.isin(head, zones) | (head == every.target)
        arcs = between(every.only((tail != head) & may_leave & may_enter))
        if not len(arcs.edge):
            problem = f"There is no route from {source!r} to {target!r}"
            if len(between(every).edge):
                problem += " that does not pass through a zone (a node with through=False)"
            raise ModelError(problem + ".")
        acyclic, arcs = self.graph.is_directed() and not has_cycle(arcs), arcs.forward()
        return (arcs if acyclic else without_dead_ends(arcs)).renumbered(), acyclic

    @cached_property
    def _all_routes(self) -> list[np.ndarray] | None:
        routes = list(islice(simple_routes(self._arcs), MOST_CANDIDATES + 1))
        return routes if len(routes) <= MOST_CANDIDATES else None

    @cached_property
    def _examples(self) -> np.ndarray:
        search, rng = Dijkstra(self._arcs, compiled=not self.acyclic), np.random.default_rng(0)
        costs, varied = rng.exponential(size=(1, self.size)), []
        for _ in range(MOST_EXAMPLES):
            varied.append(search.routes(costs, np.zeros_like(costs))[0])
            costs[0, varied[-1]] += self.size  # Later routes avoid these edges where they can.
        listed = self._stack(list(islice(simple_routes(self._arcs), MOST_EXAMPLES)))
        distinct = {route.tobytes(): route for route in chain(varied, listed)}
        return np.array(list(distinct.values())[:MOST_EXAMPLES])

    def _stack(self, routes: list[np.ndarray]) -> np.ndarray:
        chosen = np.zeros((len(routes), self.size), bool)
        for row, places in zip(chosen, routes, strict=True):
            row[places] = True
        return chosen


def unknown_node(graph: "nx.Graph", role: str, node: Any) -> str:
    """The message for a trip's end that the graph lacks."""
    alike = [other for other in graph if str(other) == str(node)]
    hint = f" Did you mean {alike[0]!r}?" if alike else ""
    return f"The {role} {node!r} is not a node of the graph.{hint}"


def _as_tuples(value: Any) -> Any:
    """Lists and arrays as tuples at every depth, since that is how JSON hands a route back."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value
