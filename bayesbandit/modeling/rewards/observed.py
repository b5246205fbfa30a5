"""A stated reward as a function of what a round shows."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesbandit.modeling.contract import example_grid
from bayesbandit.modeling.mixing import WHICH
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.rewards.averages import Function
from bayesbandit.numerics.batching import run_once
from bayesbandit.numerics.keys import as_key, seed_words

_TRIALS = 32


def observed_reward(model: Model, stated: Function) -> Function | str:
    """The `stated` reward as a function of outcomes alone; or why they do not settle it."""
    hidden = model.parents["reward"] & {*model.parameters, *model.per_round}
    if not hidden:
        return stated
    site = model.sites.get(WHICH)
    if hidden != {WHICH} or not site or site.shape or site.family is not dist.CategoricalProbs:
        return (
            f"'reward' depends on {min(hidden - {WHICH}, default=WHICH)!r}, which is never "
            "observed, and this needs observed rewards. Make it a function of outcomes, action "
            "and context."
        )
    members = range(model.inspect(WHICH, lambda law: law.base.probs.shape[-1]))

    def by_member(y: Values, given: Given) -> jax.Array:
        return jnp.stack([stated({**y, WHICH: jnp.array(i)}, given) for i in members])

    def trials(given: Given) -> jax.Array:
        def one(key: jax.Array) -> jax.Array:
            first, second = jax.random.split(key)
            return by_member(model.draw_noise(second, model.draw_parameters(first), given), given)

        return jax.lax.map(one, jax.random.split(as_key(seed_words(0)), _TRIALS))

    def common(y: Values, given: Given) -> jax.Array:
        each = by_member(y, given)
        return jnp.where(jnp.isclose(each, each[0]).all(), each[0], jnp.nan)

    found = run_once(lambda grid: jax.lax.map(trials, grid), example_grid(model))
    if np.allclose(found, found[..., :1], equal_nan=True):
        return common
    return (
        "The members of the mixture give different rewards for one outcome, and this needs "
        "observed rewards. Give them all the same 'reward'."
    )
