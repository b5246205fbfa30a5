"""Draws of every action's expected reward, for policies that compare the actions one by one."""

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.errors import ModelError
from bayesbandit.modeling.program import Given, Values
from bayesbandit.policies.turn import Turn
from bayesbandit.problem import Problem

MOST_DRAWS = 100_000


def listed(problem: Problem, policy: object, most: int) -> np.ndarray:
    """Every action that can be best, stacked, or `ModelError` if there are over `most`."""
    actions, search = problem.actions, problem.rewards.search
    # The best point for a curved reward need not be a vertex.
    found = search.listed if search and actions.encoding.linear else actions.encoding.listing(most)
    if found is None or len(found) > most:
        raise ModelError(
            f"{type(policy).__name__} compares the actions one by one, so it needs a list of at "
            f"most {most:,}, and those of {actions!r} cannot be so listed. Use Thompson, or give "
            "the actions that matter as bb.Arms."
        )
    return found


def allowed(turn: Turn, actions: np.ndarray) -> jax.Array:
    """Which listed actions may be played."""
    return jax.vmap(turn.actions.encoding.playable, (0, None))(jnp.asarray(actions), turn.available)


def worth(turn: Turn, actions: np.ndarray, parameters: Values) -> jax.Array:
    """The expected reward of each listed action."""
    rewards = turn.problem.rewards
    return jax.vmap(lambda action: rewards.expected(parameters, Given(action, turn.context)))(
        actions
    )


def worths(key: jax.Array, turn: Turn, actions: np.ndarray, count: int) -> jax.Array:
    """`worth` under draws from the posterior, shaped (count, actions)."""
    draws = turn.problem.posterior.draws(key, turn.belief, count)
    return jax.vmap(lambda parameters: worth(turn, actions, parameters))(draws)


def lead(draws: jax.Array, others: jax.Array) -> jax.Array:
    """`draws - others`, with 0 where rounding could explain it, as between orders of one slate."""
    rounding = 4 * jnp.finfo(draws.dtype).eps * jnp.abs(others)
    return jnp.where(jnp.abs(draws - others) < rounding, 0, draws - others)
