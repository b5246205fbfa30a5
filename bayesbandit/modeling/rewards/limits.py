"""Bounds on the expected values of sites other than the reward."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.rewards.scores import Rewards


class Limit(NamedTuple):
    """`sign * (E[site] - bound) <= 0`."""

    site: str
    sign: int
    bound: float


def excesses(
    rewards: Rewards,
    limits: Sequence[Limit],
    parameters: Values,
    context: Any = None,
    t: Any = 1,
    items: Any = None,
) -> jax.Array:
    """By how much each action breaks each limit, shaped (limits, actions); negative if it holds."""
    actions = rewards.model.actions.encoding.each(items)

    def excess(limit: Limit) -> jax.Array:
        mean = rewards.mean_of(limit.site)
        means = jax.vmap(lambda action: mean(parameters, Given(action, context, t)).sum())(actions)
        return limit.sign * (means - limit.bound)

    return jnp.stack([*map(excess, limits)])


def units(limits: Sequence[Limit]) -> np.ndarray:
    """A column of what each limit's violation is measured in, where they must be traded off."""
    return np.array([[abs(limit.bound) or 1.0] for limit in limits])
