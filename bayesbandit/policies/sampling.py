"""Policies that act on a random draw."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.actions.choices import Choice
from bayesbandit.core.checks import check_number
from bayesbandit.policies.base import Policy, evenly
from bayesbandit.policies.turn import Turn, require_finite
from bayesbandit.problem import Problem


@dataclass(frozen=True)
class Thompson(Policy):
    """Draw the parameters from the posterior, and play the action that is then best.

    `scale` widens or narrows the draws about the posterior mean. Under 1 it explores less.
    """

    scale: float = 1.0

    def __post_init__(self) -> None:
        check_number("scale", self.scale)
        if self.scale == 1:  # Stores and checkpoints know a policy by its attributes.
            del vars(self)["scale"]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({f'scale={self.scale!r}' * (self.scale != 1)})"

    def check(self, problem: Problem) -> None:
        if self.scale != 1:
            require_finite(problem, self, "mean")

    def choose(self, key: jax.Array, state: Any, turn: Turn) -> Choice:
        choice = turn.best_for_draw(key, self.scale)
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
