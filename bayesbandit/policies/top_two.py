"""A policy for naming the best action soon, whatever is lost on the way."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.actions.choices import Choice, leaders, random_true
from bayesbandit.core.checks import check_count, check_number
from bayesbandit.numerics import samplers
from bayesbandit.numerics.batching import stored
from bayesbandit.policies.base import Policy
from bayesbandit.policies.listed import MOST_DRAWS, allowed, lead, listed, worth, worths
from bayesbandit.policies.turn import Turn
from bayesbandit.problem import Problem

MOST_ACTIONS = 100_000


@dataclass(frozen=True)
class TopTwoThompson(Policy):
    """Play Thompson's choice, the leader, with probability `beta`, and otherwise a challenger.

    The challenger is the best action of a fresh draw in which the leader is beaten. If it is beaten
    in none of `draws` draws, it is the action that trails by the fewest standard deviations.
    Regret grows linearly, since a share 1 - `beta` of the rounds always goes to challengers.
    """

    beta: float = 0.5
    draws: int = 64

    traced = ("beta",)

    def __post_init__(self) -> None:
        check_number("beta", self.beta, 0, 1)
        check_count("draws", self.draws, 8, MOST_DRAWS)

    def check(self, problem: Problem) -> None:
        listed(problem, self, MOST_ACTIONS)

    def choose(self, key: jax.Array, state: Any, turn: Turn) -> Choice:
        keys, actions = jax.random.split(key, 5), listed(turn.problem, self, MOST_ACTIONS)
        free = allowed(turn, actions)
        first = worth(turn, actions, turn.problem.posterior.sample(keys[0], turn.belief))
        first = jnp.where(free, first, -jnp.inf)
        leader = random_true(keys[1], leaders(first))
        fresh = worths(keys[2], turn, actions, self.draws)
        rival = challenger(keys[3], fresh, leader, free)
        played = jnp.where(samplers.uniform(keys[4]) < self.beta, leader, rival)
        failed = ~(first.max() > -jnp.inf) | (jnp.isnan(fresh) & free).any()
        return Choice(jnp.asarray(actions)[played], turn.warm, failed=failed)


def challenger(key: jax.Array, draws: jax.Array, leader: jax.Array, free: jax.Array) -> jax.Array:
    """The leader's rival among the `free` columns of `draws`; the leader, if it has none."""
    first, second = jax.random.split(key)
    others = free & (jnp.arange(len(free)) != leader)
    draws = stored(draws)
    ahead = jnp.where(others, lead(draws, draws[:, leader, None]), -jnp.inf)
    beaten = (ahead > 0).any(1)
    closeness = jnp.nan_to_num(ahead.mean(0) / ahead.std(0), nan=-jnp.finfo(draws.dtype).max)
    merit = jnp.where(beaten.any(), ahead[random_true(first, beaten)], closeness)
    rival = random_true(second, leaders(jnp.where(others, merit, -jnp.inf)))
    return jnp.where(others.any(), rival, leader)
