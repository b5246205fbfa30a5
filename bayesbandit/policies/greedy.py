"""Policies that trust a mean, and explore at random or not at all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import Choice, leaders
from bayesbandit.core.checks import check_number
from bayesbandit.numerics import samplers
from bayesbandit.policies.base import IndexPolicy, Policy, evenly
from bayesbandit.policies.counts import CountingPolicy, Counts
from bayesbandit.policies.turn import Turn, require_finite
from bayesbandit.problem import Problem


@dataclass(frozen=True)
class Greedy(IndexPolicy):
    """Play the action with the greatest posterior mean reward."""

    def check(self, problem: Problem) -> None:
        require_finite(problem, self, "mean")

    def index(self, key: jax.Array, state: Any, turn: Turn) -> jax.Array:
        return turn.law(key).mean()

    def choose(self, key: jax.Array, state: Any, turn: Turn) -> Choice:
        searches = turn.problem.rewards.search
        return turn.best_on_average(key) if searches else super().choose(key, state, turn)


@dataclass(frozen=True)
class EpsilonGreedy(Policy):
    """Explore at random with probability `epsilon`, and otherwise be greedy.

    `epsilon` is a number or a function of t, whose values above 1 count as 1. A function that JAX
    cannot trace, such as one with Python's `min`, is called from the compiled loop each round.
    """

    epsilon: float | Callable[[Any], Any]

    traced = ("epsilon",)

    def __post_init__(self) -> None:
        if not callable(self.epsilon):
            check_number("epsilon", self.epsilon, 0, 1)
            return
        for t in (1, 2, 10, 1000):
            check_number(f"epsilon({t})", min(float(self.epsilon(t)), 1), 0, 1)

    def check(self, problem: Problem) -> None:
        require_finite(problem, self, "mean")

    def choose(self, key: jax.Array, state: Any, turn: Turn) -> Choice:
        first, second, third = jax.random.split(key, 3)
        greedy = Greedy().choose(first, (), turn)
        explore = samplers.uniform(second) < self.epsilon_at(turn.t)
        action = turn.actions.encoding.explore(third, explore, greedy.action, turn.request)
        return greedy._replace(action=action)

    def probabilities(self, key: jax.Array, state: Any, turn: Turn) -> jax.Array:
        greedy: Any = Greedy().probabilities(jax.random.split(key, 3)[0], (), turn)
        epsilon = self.epsilon_at(turn.t)
        return epsilon * evenly(turn.allowed) + (1 - epsilon) * greedy

    def epsilon_at(self, t: Any) -> Any:
        """The chance of exploring in a round. Traced."""
        schedule = self.epsilon
        if not callable(schedule):
            return schedule
        try:
            value = schedule(jnp.asarray(t, float))
        except TypeError:  # JAX's tracing errors are all of this kind.
            dtype = jnp.result_type(float)
            value = jax.pure_callback(
                lambda t: np.asarray(schedule(int(t)), dtype),
                jax.ShapeDtypeStruct((), dtype),
                t,
                vmap_method="sequential",
            )
        return jnp.clip(value, 0, 1)


@dataclass(frozen=True)
class DecayingEpsilon(CountingPolicy):
    """Explore with probability min(1, 6K / (gap² t)), and otherwise play the best sample mean.

    Rewards lie in [0, 1]. Regret grows as ln t if `gap` is at most the least by which a worse
    arm's mean falls short of the best. Every round explores until t = 6K / gap².
    """

    gap: float

    traced = ("gap",)

    def __post_init__(self) -> None:
        check_number("gap", self.gap, 1e-6, 1)

    def choose(self, key: jax.Array, state: Counts, turn: Turn) -> Choice:
        first, second = jax.random.split(key)
        explore = samplers.uniform(first) < self._epsilon(turn)
        return turn.best(second, jnp.where(explore, 0, state.untried_first(state.means)))

    def probabilities(self, key: jax.Array, state: Counts, turn: Turn) -> jax.Array:
        greedy = evenly(leaders(turn.restrict(state.untried_first(state.means))))
        epsilon = self._epsilon(turn)
        return epsilon * evenly(turn.allowed) + (1 - epsilon) * greedy

    def _epsilon(self, turn: Turn) -> jax.Array:
        return jnp.minimum(1, 6 * turn.actions.size / (self.gap**2 * jnp.asarray(turn.t, float)))
