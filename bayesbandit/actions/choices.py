"""What one decision brings to an action space, and what comes back."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bayesbandit.numerics import samplers
from bayesbandit.numerics.batching import stored


class Request(NamedTuple):
    """What limits or helps one decision."""

    available: jax.Array | None = None
    """On arms and slates, booleans by arm that say which may be played; None for all."""
    warm: Any = ()
    """What the last `Choice` left to start from."""
    items: jax.Array | None = None
    """On candidates, the encoded items that are on offer; None for the examples."""
    trip: jax.Array | None = None
    """On trips, the numbers of the source and the target."""

    def restrict(self, scores: jax.Array) -> jax.Array:
        """The scores, with -inf for the arms that are not available."""
        return scores if self.available is None else jnp.where(self.available, scores, -jnp.inf)


class Choice(NamedTuple):
    """An action as the model sees it, with what was learnt while finding it.

    Compiled code can neither raise nor warn, so trouble travels as flags. The caller raises
    `SolverError` on `failed`, and never plays that action.
    """

    action: jax.Array
    warm: Any = ()
    """Arrays that the next call of `best` may start from."""
    clipped: ArrayLike = False
    """Whether the action is best only with negative costs taken as zero.

    An action space then sets `failed` too, and only Thompson sampling plays the action anyway.
    """
    failed: ArrayLike = False
    memo: ArrayLike = 0.0
    """One number that the policy gets back with this action's reward."""


def leaders(scores: jax.Array) -> jax.Array:
    """Which scores equal the highest."""
    # XLA may otherwise compute the scores twice, with different rounding, and find no leader.
    scores = stored(scores)
    return scores == scores.max()


def random_true(key: jax.Array, allowed: jax.Array) -> jax.Array:
    """The index of one of the true entries, uniformly, at the cost of one random number."""
    if len(allowed) <= 32:  # A small triangular product is quicker than XLA's cumulative sum.
        ranks = allowed.astype(float) @ np.tri(len(allowed), dtype=np.float32).T
    else:
        ranks = jnp.cumsum(allowed).astype(float)
    passed = jnp.minimum(jnp.floor(samplers.uniform(key, ()) * ranks[-1]), ranks[-1] - 1)
    return jnp.sum(ranks <= passed, dtype=int)
