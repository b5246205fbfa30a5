"""The scores of actions whose expected rewards follow from their predictors."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from bayesbandit.inference.approximate.predictor import Predictor
from bayesbandit.inference.gaussian import log_normal_moments
from bayesbandit.inference.scores import ScoreLaw
from bayesbandit.modeling.program import Given

_NODES = np.linspace(-6.4, 6.4, 129)
_SHARES = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


def follows_predictor(predictor: Predictor) -> bool:
    """Whether `reward_of` holds."""
    model, name = predictor.model, predictor.name
    if model.outcomes != (name,) or model.sites[name].masked or "expected_reward" in model.sites:
        return False
    if "reward" in model.sites:
        return model.binary and not model.parents["reward"] & {*model.parameters, *model.per_round}
    return model.inspect(name, lambda law: law.mean() is not None)


def reward_of(predictor: Predictor, given: Given, shift: jax.Array) -> jax.Array:
    """The expected reward where the predictor is `shift` above its offset. It is monotone."""
    model, mean = predictor.model, predictor.mean(predictor.known(given), shift)
    if "reward" not in model.sites:
        return -mean if model.actions.outcome_is_cost else mean
    lost, won = (
        model.program.value("reward", {predictor.name: jnp.array(y)}, given).astype(float).sum()
        for y in (0, 1)
    )
    return lost + mean * (won - lost)


@dataclass(frozen=True)
class PredictorScores(ScoreLaw):
    """Each score is a monotone function of a normal variable."""

    rewards: Callable[[jax.Array], jax.Array]
    centre: jax.Array
    variance: jax.Array
    exponential: bool
    sampled: ScoreLaw

    def mean(self) -> jax.Array:
        return self._moments()[0]

    def std(self) -> jax.Array:
        return self._moments()[1]

    def upper(self, tail: jax.Array) -> jax.Array:
        reach = -ndtri(tail) * self.variance**0.5
        ends = jnp.stack([self.rewards(self.centre + reach), self.rewards(self.centre - reach)])
        return jnp.where(tail < 0.5, ends.max(0), ends.min(0))

    def covariance_with(self, weights: jax.Array) -> jax.Array:
        return self.sampled.covariance_with(weights)

    def _moments(self) -> tuple[jax.Array, jax.Array]:
        if self.exponential:
            return log_normal_moments(self.rewards(self.centre), self.variance)
        values = jax.vmap(self.rewards)(self.centre + _NODES[:, None] * self.variance**0.5)
        mean = (_SHARES[:, None] * values).sum(0)
        return mean, (_SHARES[:, None] * (values - mean) ** 2).sum(0) ** 0.5
