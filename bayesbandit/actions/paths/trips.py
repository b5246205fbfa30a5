"""Routes whose ends differ from one decision to the next."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import Choice, Request
from bayesbandit.actions.encodings import Subset
from bayesbandit.actions.paths.arcs import Arcs
from bayesbandit.actions.paths.cyclic import EXPLORATION_SPREAD, CyclicSolver, on_host
from bayesbandit.actions.paths.dijkstra import Dijkstra
from bayesbandit.actions.paths.space import MOST_EXAMPLES, Edge, Paths, unknown_node
from bayesbandit.core.checks import reals
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.core.lazy import csgraph, nx
from bayesbandit.numerics import samplers

Trip = tuple[Hashable, Hashable]


class Trips(Paths):
    """`Paths` with a source and a target for each decision: `agent.select(trip=(source, target))`.

    All trips teach one posterior, and an agent takes any trip that has a route. Simulations draw
    from `demand`, which lists pairs or maps them to weights.

    >>> import networkx as nx
    >>> Trips(nx.path_graph("abc"), {("a", "c"): 3, ("c", "b"): 1})
    Trips(2 edges, 2 pairs)
    """

    demand: dict[Trip, float]
    """The share of each trip in a simulation."""

    def __init__(self, graph: "nx.Graph", demand: Iterable[Trip] | Mapping[Trip, float]) -> None:
        self.demand = _shares(demand)
        super().__init__(graph, *next(iter(self.demand)))
        self.acyclic = graph.is_directed() and nx.is_directed_acyclic_graph(graph)
        self.solved_on_host, self.can_circle = True, not self.acyclic
        self._nodes = [*self.graph]
        self._number = {node: place for place, node in enumerate(self._nodes)}
        # A zone is left from itself and entered at a copy, so that no route passes through it.
        every, zones = self.all_arcs(), sorted(self._number[node] for node in self._zones)
        self._arrival = np.arange(every.nodes)
        self._arrival[zones] = every.nodes + np.arange(len(zones))
        every = every.only(every.tail != every.head)
        self._network = every._replace(
            head=self._arrival[every.head], nodes=every.nodes + len(zones)
        )
        self._reached: dict[int, np.ndarray] = {}
        try:
            self._ends = np.array([*map(self.ends, self.demand)])
        except DataError as error:
            raise ModelError(str(error)) from None

    def __repr__(self) -> str:
        return f"Trips({self.size} edges, {len(self.demand):,} pairs)"

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "_solver_for"}

    @cached_property
    def encoding(self) -> "Journeys":
        return Journeys(self)

    @property
    def most_chosen(self) -> int:
        """An upper bound on the number of edges in a route."""
        return min(len(self._nodes) - 1, self.size)

    def contents(self) -> Any:
        return [super().contents(), [*self.demand.items()]]

    def ends(self, trip: Any) -> np.ndarray:
        """The numbers of a trip's source and target, or `DataError` if it has no route."""
        if not (isinstance(trip, tuple | list | np.ndarray) and len(trip) == 2):
            raise DataError(f"A trip is a pair, (source, target), not {trip!r}.")
        for role, node in zip(("source", "target"), trip, strict=True):
            if node not in self.graph:
                raise DataError(unknown_node(self.graph, role, node))
        source, target = (self._number[node] for node in trip)
        if source == target:
            raise DataError(f"The source and the target are the same node, {trip[0]!r}.")
        if source not in self._reached:
            order = csgraph.breadth_first_order(self._network.adjacency(), source)[0]
            self._reached[source] = np.isin(self._arrival, order)
        if not self._reached[source][target]:
            zones = " that avoids the zones (through=False)" * bool(self._zones)
            raise DataError(f"There is no route from {trip[0]!r} to {trip[1]!r}{zones}.")
        return np.array([source, target], np.uint32)

    def draw_trip(self, key: jax.Array) -> jax.Array:
        """The `ends` of a trip from the demand. Traced."""
        totals = np.cumsum([*self.demand.values()])[:-1]
        return jnp.asarray(self._ends)[jnp.searchsorted(totals, samplers.uniform(key), "right")]

    def maximise(self, key: jax.Array, objective: jax.Array, request: Request) -> Choice:
        """The cheapest route for the request's trip, or else for the first in the demand."""
        ends = jnp.asarray(self._ends[0] if request.trip is None else request.trip)
        return on_host(self._solve, key, -jax.lax.stop_gradient(objective), True, ends)

    def best(self, key: jax.Array, scores: jax.Array, warm: Any = ()) -> Choice:
        """The cheapest route for the first trip in the demand."""
        return self.maximise(key, jnp.asarray(scores, float), Request())

    def examples(self) -> np.ndarray:
        """Routes of up to eight trips."""
        ends = self._ends[np.linspace(0, len(self._ends) - 1, MOST_EXAMPLES).astype(int)]
        costs = np.random.default_rng(0).exponential(size=(MOST_EXAMPLES, self.size))
        return self._solve(costs, 0 * costs, ends)[0]

    def candidates(self) -> None:
        """None, since the routes depend on the trip."""
        return

    def decode(self, action: np.ndarray, source: Hashable | None = None) -> tuple[Edge, ...]:
        """The edges as travelled. On an undirected graph, `source` says from which end."""
        balance: dict[Hashable, int] = {}
        for u, v, *_ in (self.edges[place] for place in np.flatnonzero(action)):
            balance[u], balance[v] = balance.get(u, 0) + 1, balance.get(v, 0) - 1
        ends = sorted((x for x in balance if balance[x] % 2), key=lambda x: -balance[x])
        if len(ends) != 2:
            raise DataError("The edges are not one route.")
        return self.route_of(action, *(ends[::-1] if ends[1] == source else ends))

    def follow(self, edges: Iterable[Any]) -> np.ndarray:
        edges = [*edges]
        for edge in edges:
            self.index(edge)
        source, target = edges[0][0], edges[-1][1]
        if len(edges) > 1 and not self.graph.is_directed():  # Edges may be given either way round.
            first, last = ({*a[:2]} - {*b[:2]} for a, b in (edges[:2], edges[:-3:-1]))
            source, target = next(iter(first), source), next(iter(last), target)
        return self.places_between(edges, source, target)

    def source_of(self, route: Any) -> Hashable:
        """The node at which a user's route starts."""
        places = self.places(route)
        if len(places) == 1:
            first = np.asarray(route, object).tolist()[0] if len(route) == 2 else route[0][0]
            return tuple(first) if isinstance(first, list) else first
        [(one, two)] = pairwise(self.edges[place][:2] for place in places[:2])
        return one[0] if one[1] in two else one[1]

    def node(self, number: Any) -> Hashable:
        """The node with a number."""
        return self._nodes[int(number)]

    def _solve(self, costs: np.ndarray, luck: np.ndarray, ends: Any) -> tuple[np.ndarray, ...]:
        sources, targets = np.asarray(ends, np.int64).T
        chosen = self._search.routes(np.maximum(costs, 0), luck, sources, self._arrival[targets])
        clipped = costs.min(axis=1) < 0
        for run in np.flatnonzero(clipped):
            solver = self._solver_for(sources[run], targets[run])
            own = np.where(solver.usable, costs[run], 0)[None]
            [chosen[run]], [clipped[run]] = solver.solve(own, luck[run][None])
        return chosen, clipped

    @cached_property
    def _search(self) -> Dijkstra:
        return Dijkstra(self._network, any_ends=True)

    @cached_property
    def _solver_for(self) -> Any:
        """Negative costs are left to a solver for the one trip."""

        def make(source: int, target: int) -> CyclicSolver:
            arcs: Arcs = self.arcs_between(self.node(source), self.node(target))[0]
            return CyclicSolver(arcs, self.size, self.graph.is_directed())

        return lru_cache(256)(make)


class Journeys(Subset):
    """Booleans over the edges. A request names the ends, and so does a recorded route."""

    brings_trips = True

    def asked(self, available: Any, trip: Any) -> Any:
        if available is not None:
            self.indices([])
        if trip is None:
            raise DataError("On bb.Trips, say where the trip goes: trip=(source, target).")
        return trip

    def mask(self, available: Any, retired: Iterable[Hashable] = ()) -> Any:
        return None if available is None else self.space.ends(available)

    def example_masks(self) -> list[Any]:
        return [self.mask(next(iter(self.space.demand)))]

    def mask_of(self, action: Any, retired: Iterable[Hashable]) -> Any:
        return self.mask((action[0][0], action[-1][1]))

    def unpack(self, words: jax.Array) -> Request:
        return Request(trip=words if len(words) else None)

    def draw_request(self, key: jax.Array) -> Request:
        return Request(trip=self.space.draw_trip(key))

    def random(self, key: jax.Array, request: Request) -> Choice:
        first, second = jax.random.split(key)
        costs = jnp.exp(EXPLORATION_SPREAD * samplers.normal(first, (self.space.size,)))
        return self.space.maximise(second, -costs, request)

    def chosen(self, encoded: np.ndarray, mask: Any) -> Any:
        return self.space.decode(encoded, self.space.node(mask[0]))

    def canonical(self, action: Any) -> Any:
        return self.space.decode(self.space.encode(action), self.space.source_of(action))

    accepted = canonical


def _shares(demand: Any) -> dict[Trip, float]:
    if isinstance(demand, str) or not isinstance(demand, Iterable):
        raise ModelError(f"demand lists (source, target) pairs, not {demand!r}.")
    if hasattr(demand, "columns"):
        raise ModelError("Give demand as a Series of weights, indexed by source and target.")
    pairs = [*demand.items()] if hasattr(demand, "items") else [(trip, 1) for trip in demand]
    weights = reals("The demand's weights", [weight for _, weight in pairs], ModelError)
    if (weights < 0).any() or not weights.any():
        raise ModelError("demand needs at least one trip, and no negative weight.")
    shares: dict[Trip, float] = {}
    for (trip, _), share in zip(pairs, (weights / weights.sum()).tolist(), strict=True):
        ends = trip.tolist() if isinstance(trip, np.ndarray) else trip
        if not (isinstance(ends, tuple | list) and len(ends) == 2):
            raise ModelError(f"A trip is a pair, (source, target), not {trip!r}.")
        if share:
            shares[ends[0], ends[1]] = shares.get((ends[0], ends[1]), 0) + share
    return shares
