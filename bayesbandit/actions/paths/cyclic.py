"""Shortest routes on a network with cycles, by Dijkstra's search called from compiled code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import Choice
from bayesbandit.actions.host import from_words, to_words
from bayesbandit.actions.paths.arcs import Arcs
from bayesbandit.actions.paths.dijkstra import JITTER, LARGEST_COST, Dijkstra
from bayesbandit.actions.paths.negative import NegativeCosts
from bayesbandit.numerics import samplers
from bayesbandit.numerics.batching import whole_block

EXPLORATION_SPREAD = 2.0
"""The standard deviation of the log of the costs under which a random route is shortest."""


class CyclicSolver:
    """`Dijkstra` behind a callback, and then `NegativeCosts` for the runs that have any."""

    def __init__(self, arcs: Arcs, size: int, directed: bool) -> None:
        self.size, self.most_chosen = size, arcs.nodes - 1
        self.usable = np.isin(np.arange(size), arcs.edge)
        self.search, self.exact = Dijkstra(arcs), NegativeCosts(arcs, size, directed)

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
        return solve(from_words(costs), from_words(luck), *more)

    def routes(costs: jax.Array, luck: jax.Array, *more: jax.Array) -> Any:
        shapes = tuple(jax.ShapeDtypeStruct(x, bool) for x in (costs.shape, costs.shape[:1]))
        return jax.pure_callback(call, shapes, to_words(costs), to_words(luck), *more)

    luck, known = samplers.uniform(key, costs.shape), ~jnp.isnan(costs)
    action, clipped = whole_block(routes)(jnp.where(known & usable, costs, 0), luck, *more)
    unknown = jnp.any(~known & usable)
    return Choice(action, clipped=clipped & ~unknown, failed=clipped | unknown)
