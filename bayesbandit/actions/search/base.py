"""What every search provides, and the one that tries every action."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import Choice, Request, leaders, random_true

Worth = Callable[[jax.Array], jax.Array]
"""From one action to its expected reward."""

MOST_LISTED = 5040
THOROUGH = 16
"""The independent searches whose best answer regret is measured against."""


class Search(ABC):
    """Maximises any function of an action. It is traced, and written for one run."""

    description: str
    listed: np.ndarray | None = None
    """Every action, if each is tried, so that the answer is exact."""

    @abstractmethod
    def maximise(self, key: jax.Array, worth: Worth, request: Request) -> Choice:
        """The best action that was found among those that a request allows."""

    def thoroughly(self, key: jax.Array, worth: Worth, request: Request) -> Choice:
        """The best of many searches."""
        if self.listed is not None:
            return self.maximise(key, worth, request)
        keys = jax.random.split(key, THOROUGH)
        found = jax.lax.map(lambda key: self.maximise(key, worth, request).action, keys)
        return best_of(found, values_of(worth, found), request)


class Listing(Search):
    """Scores each action."""

    listed: np.ndarray

    def __init__(self, space: Any, actions: np.ndarray) -> None:
        self.listed, self._encoding = actions, space.encoding
        self.description = f"exact, since each of the {len(actions):,} actions is scored"

    def maximise(self, key: jax.Array, worth: Worth, request: Request) -> Choice:
        return self.pick(key, jax.vmap(worth)(jnp.asarray(self.listed)), request)

    def pick(self, key: jax.Array, values: jax.Array, request: Request) -> Choice:
        """The allowed action with the highest of some values, breaking ties at random."""
        actions = jnp.asarray(self.listed)
        free = jax.vmap(self._encoding.playable, (0, None))(actions, request.available)
        values = jnp.where(free, values, -jnp.inf)
        best = actions[random_true(key, leaders(values))]
        return Choice(best, request.warm, failed=~jnp.isfinite(values.max()))


def values_of(worth: Worth, actions: jax.Array) -> jax.Array:
    """The worth of stacked actions; -inf where it is undefined."""
    values = jax.vmap(worth)(actions)
    return jnp.where(jnp.isnan(values), -jnp.inf, values)


def best_of(actions: jax.Array, values: jax.Array, request: Request) -> Choice:
    """The first of the best among stacked actions."""
    return Choice(actions[values.argmax()], request.warm, failed=~jnp.isfinite(values.max()))
