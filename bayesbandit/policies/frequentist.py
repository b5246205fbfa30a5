"""Upper confidence bounds from sample means, for rewards in [0, 1]."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from bayesbandit.core.checks import check_number
from bayesbandit.numerics.divergences import kl_ucb_index, kl_ucb_level
from bayesbandit.policies.base import IndexPolicy
from bayesbandit.policies.counts import CountingPolicy, Counts
from bayesbandit.policies.turn import Turn


@dataclass(frozen=True)
class UCB1(CountingPolicy, IndexPolicy):
    """Pull each arm once, then maximise the sample mean plus sqrt(2 ln t / pulls)."""

    def index(self, key: jax.Array, state: Counts, turn: Turn) -> jax.Array:
        bonus = jnp.sqrt(2 * jnp.log(jnp.asarray(turn.t, float)) / state.pulls)
        return state.untried_first(state.means + bonus)


@dataclass(frozen=True)
class KLUCB(CountingPolicy, IndexPolicy):
    """Pull each arm once, then maximise the largest plausible mean.

    That is the largest q with pulls × kl(sample mean, q) <= ln t + c ln(max(1, ln t)).
    """

    c: float = 0

    traced = ("c",)

    def __post_init__(self) -> None:
        check_number("c", self.c)

    def index(self, key: jax.Array, state: Counts, turn: Turn) -> jax.Array:
        return kl_ucb_index(jnp.clip(state.means, 0, 1), state.pulls, kl_ucb_level(turn.t, self.c))
