"""EXP3, which assumes nothing about where rewards come from."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.actions.choices import Choice
from bayesbandit.core.checks import check_number
from bayesbandit.core.errors import ModelError
from bayesbandit.numerics import weights
from bayesbandit.policies.assumptions import require_plain_arms, require_unit_rewards
from bayesbandit.policies.base import Feedback, Policy
from bayesbandit.policies.turn import Turn
from bayesbandit.problem import Problem


@dataclass(frozen=True)
class EXP3(Policy):
    """Exponential weights on unbiased estimates of each arm's total reward, for rewards in [0, 1].

    The rate is sqrt(ln K / (K t)); with a `horizon` T, sqrt(2 ln K / (K T)); or else `rate`.
    An outcome of an action chosen elsewhere has no known probability, and changes no weight.
    """

    _: KW_ONLY
    horizon: int | None = None
    rate: float | None = None

    traced = ("horizon", "rate")
    uses_posterior = False

    def __post_init__(self) -> None:
        if self.horizon is not None and self.rate is not None:
            raise ModelError("Give EXP3 a horizon or a rate, not both.")
        if self.horizon is not None:
            check_number("horizon", self.horizon, 1)
        if self.rate is not None:
            check_number("rate", self.rate)

    def check(self, problem: Problem) -> None:
        require_plain_arms(problem, self)
        require_unit_rewards(problem, self)

    def init(self, problem: Problem) -> jax.Array:
        """The estimated totals, less the largest."""
        return jnp.zeros(problem.actions.size)

    def choose(self, key: jax.Array, state: jax.Array, turn: Turn) -> Choice:
        chances = self.probabilities(key, state, turn)
        arm = jax.random.categorical(key, jnp.log(chances))
        return Choice(arm, memo=chances[arm])

    def update(self, state: jax.Array, feedback: Feedback) -> jax.Array:
        chances = jnp.full(state.shape, feedback.memo)  # Only the played arm's is read.
        loss = 1 - weights.exp3_estimate(chances, feedback.action, feedback.reward)
        return jnp.where(jnp.isnan(feedback.memo), state, weights.centred(state - loss))

    def probabilities(self, key: jax.Array, state: jax.Array, turn: Turn) -> jax.Array:
        exponents = self._rate(len(state), turn.t) * weights.centred(turn.restrict(state))
        return weights.probabilities(turn.restrict(exponents), 1)

    def _rate(self, arms: int, t: Any) -> Any:
        if self.rate is not None:
            return self.rate
        if self.horizon is not None:
            return weights.exp3_rate(arms, self.horizon)
        return weights.exp3_rate(arms, jnp.asarray(t, float), anytime=True)
