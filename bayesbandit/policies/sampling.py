"""Policies that act on a random draw."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.actions.choices import Choice
from bayesbandit.policies.base import Policy, evenly
from bayesbandit.policies.turn import Turn


@dataclass(frozen=True)
class Thompson(Policy):
    """Draw the parameters from the posterior, and play the action that is then best."""

    def choose(self, key: jax.Array, state: Any, turn: Turn) -> Choice:
        first, second = jax.random.split(key)
        choice = turn.best(second, turn.draw(first))
        # A route that is best only for the clipped draw is still a fair way to explore.
        return choice._replace(failed=jnp.logical_and(choice.failed, ~jnp.asarray(choice.clipped)))


@dataclass(frozen=True)
class Uniform(Policy):
    """Always explore: a uniformly random arm, or whatever the action space draws at random."""

    uses_posterior = False

    def choose(self, key: jax.Array, state: Any, turn: Turn) -> Choice:
        return turn.random(key)

    def probabilities(self, key: jax.Array, state: Any, turn: Turn) -> jax.Array:
        return evenly(turn.allowed)
