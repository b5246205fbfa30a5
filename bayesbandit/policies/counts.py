"""Pulls and total rewards by arm: all that a frequentist policy keeps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.numerics.sums import KahanSum
from bayesbandit.numerics.trees import either
from bayesbandit.policies.assumptions import require_plain_arms, require_unit_rewards
from bayesbandit.policies.base import Feedback, Policy
from bayesbandit.problem import Problem


class Counts(NamedTuple):
    """By arm."""

    pulls: jax.Array
    rewards: KahanSum

    @classmethod
    def zeros(cls, arms: int) -> "Counts":
        """Before any pull."""
        return cls(jnp.zeros(arms, int), KahanSum.zeros(arms))

    def add(self, feedback: Feedback) -> "Counts":
        """After one more."""
        played = jnp.arange(len(self.pulls)) == feedback.action
        added = self.rewards.add(feedback.reward)
        rewards = either(played, added, self.rewards)
        return Counts(self.pulls + played, rewards)

    @property
    def means(self) -> jax.Array:
        """The sample means; 0 for an arm with no pulls."""
        return self.rewards.total / jnp.maximum(self.pulls, 1)

    def untried_first(self, index: jax.Array) -> jax.Array:
        """An index, with infinity for the arms that have no pulls."""
        return jnp.where(self.pulls > 0, index, jnp.inf)


class CountingPolicy(Policy):
    """Ignores the prior, and counts rewards in [0, 1] on arms."""

    uses_posterior = False

    def check(self, problem: Problem) -> None:
        require_plain_arms(problem, self)
        require_unit_rewards(problem, self)

    def init(self, problem: Problem) -> Any:
        return Counts.zeros(problem.actions.size)

    def update(self, state: Any, feedback: Feedback) -> Any:
        return state.add(feedback)
