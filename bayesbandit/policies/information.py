"""A policy that weighs what an action costs against what it reveals of the best one."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.actions.choices import Choice, leaders, random_true
from bayesbandit.core.checks import check_count
from bayesbandit.numerics import samplers
from bayesbandit.numerics.batching import stored
from bayesbandit.policies.base import Policy
from bayesbandit.policies.listed import MOST_DRAWS, allowed, lead, listed, worths
from bayesbandit.policies.turn import Turn, require_finite
from bayesbandit.problem import Problem

MOST_ACTIONS = 1024
"""Every pair of them is compared in each round."""


@dataclass(frozen=True)
class InformationDirected(Policy):
    """Play the mixture of actions with the least (expected regret)² / information.

    An action's information is the variance, over which action is best, of its expected reward
    given that. Both are estimated from `draws` draws. Once they all agree, the policy is greedy.
    """

    draws: int = 512

    def __post_init__(self) -> None:
        check_count("draws", self.draws, 8, MOST_DRAWS)

    def check(self, problem: Problem) -> None:
        listed(problem, self, MOST_ACTIONS)
        require_finite(problem, self, "mean")

    def choose(self, key: jax.Array, state: Any, turn: Turn) -> Choice:
        keys, actions = jax.random.split(key, 3), listed(turn.problem, self, MOST_ACTIONS)
        free = allowed(turn, actions)
        draws = jnp.where(free, worths(keys[0], turn, actions, self.draws), 0)
        one, other, share = best_mixture(keys[1], *regret_and_information(draws, free), free)
        played = jnp.where(samplers.uniform(keys[2]) < share, one, other)
        failed = ~jnp.isfinite(draws).all() | ~free.any()
        return Choice(jnp.asarray(actions)[played], turn.warm, failed=failed)


def regret_and_information(draws: jax.Array, free: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Both by column of `draws`, in units of the largest draw. Only `free` ones can be best."""
    draws = stored(draws / jnp.maximum(jnp.abs(draws).max(), jnp.finfo(draws.dtype).tiny))
    most = jnp.where(free, draws, -jnp.inf).max(1, keepdims=True)
    best = (lead(draws, most) == 0) & free
    shares = best / best.sum(1, keepdims=True) / len(draws)
    chance, moved = shares.sum(0), shares.T @ (draws - draws.mean(0))
    return (most - draws).mean(0), (moved**2 / jnp.where(chance > 0, chance, 1)[:, None]).sum(0)


def best_mixture(
    key: jax.Array, regret: jax.Array, information: jax.Array, free: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Two actions and the first one's share. Some best mixture needs no more than two."""
    extra, more = regret[:, None] - regret, information[:, None] - information
    # The ratio is convex in the share, and this is where its slope is zero.
    share = jnp.clip(jnp.nan_to_num(regret / extra - 2 * information / more), 0, 1)
    cost = share * regret[:, None] + (1 - share) * regret
    gain = share * information[:, None] + (1 - share) * information
    ratio = jnp.where(cost > 0, cost / jnp.sqrt(gain), 0)
    both = free[:, None] & free
    ratio = jnp.where((both & (ratio < jnp.inf)).any(), ratio, cost)
    pair = random_true(key, leaders(jnp.where(both, -ratio, -jnp.inf).ravel()))
    one, other = jnp.divmod(pair, len(regret))
    return one, other, share[one, other]
