"""A floor under each arm's probability."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.actions.choices import Choice
from bayesbandit.core.checks import check_number
from bayesbandit.core.errors import ModelError
from bayesbandit.numerics import samplers
from bayesbandit.policies.base import Feedback, Policy
from bayesbandit.policies.turn import Turn
from bayesbandit.problem import Problem


def check_floor(floor: Any, problem: Problem, policy: Policy) -> float:
    """The floor as a float, if every arm can have that probability."""
    check_number("floor", floor, 0, 1)
    if floor and not problem.actions.encoding.one_arm:
        raise ModelError("A floor needs bb.Arms. To explore elsewhere, use bb.EpsilonGreedy.")
    if floor and policy.held_to():
        raise ModelError(
            "A floor would break a Constrained policy's limits. Constrain bb.EpsilonGreedy, whose "
            "exploration counts towards them, or use floor=0."
        )
    if floor * problem.actions.size > 1 + 1e-9:
        size = problem.actions.size
        raise ModelError(f"With {size} arms the floor can be at most {1 / size:.4g}, not {floor}.")
    return float(floor)


def check_holdout(share: Any, problem: Problem, policy: Policy) -> float:
    """The share as a float, if some units can be given a uniform choice."""
    check_number("holdout", share, 0, 0.99)
    if share and not problem.actions.encoding.one_score:
        raise ModelError("A holdout needs bb.Arms or bb.Candidates, to choose among uniformly.")
    if share and policy.held_to():
        raise ModelError("A holdout would break a Constrained policy's limits. Use holdout=0.")
    return float(share)


@dataclass(frozen=True)
class Floored(Policy):
    """A policy mixed with just enough uniform choice to give each available arm `floor`.

    The policy hears of a uniform choice as it does of one made elsewhere: with a memo of NaN.
    """

    policy: Policy
    floor: float

    def started(self, key: jax.Array, problem: Problem) -> Any:
        return self.policy.started(key, problem)

    def updated(self, key: jax.Array, state: Any, feedback: Feedback) -> Any:
        return self.policy.updated(key, state, feedback)

    @property
    def remembers(self) -> bool:
        return self.policy.remembers

    def choose(self, key: jax.Array, state: Any, turn: Turn) -> Choice:
        choice = self.policy.choose(key, state, turn)
        choice = choice if isinstance(choice, Choice) else Choice(choice)
        coin, pick = jax.random.split(jax.random.fold_in(key, 2**31))
        uniform = samplers.uniform(coin) < self.floor * turn.allowed.sum()
        return choice._replace(
            action=jnp.where(uniform, turn.random(pick).action, choice.action),
            memo=jnp.where(uniform, jnp.nan, choice.memo),
        )
