"""Neural networks."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

import bayesbandit as bb
from bayesbandit.models.common import Model, count, feature_table


def neural_network(
    actions: Any,
    *,
    hidden: int | Sequence[int] = 20,
    features: ArrayLike | None = None,
    family: str = "normal",
    scale: float = 1.0,
    noise: float = 0.5,
) -> Model:
    """A network of tanh units with normal weights. Use it with `inference=bb.Ensemble()`.

    Its inputs are the context, if there is one, and the action: a point of a region, an item, or
    an arm's row of `features`. Arms with no features each have an output of their own instead.
    Inputs should be about 1 in size, as `bb.Features` makes them.

    Parameters
    ----------
    hidden
        The units in each layer.
    family
        `"normal"` for amounts with the deviation `noise`, or `"bernoulli"` for successes.
    scale
        About how large the outputs are, beforehand.
    """
    if family not in ("normal", "bernoulli"):
        raise bb.ModelError(f"family must be 'normal' or 'bernoulli', not {family!r}.")
    widths = [*hidden] if isinstance(hidden, Sequence) else [hidden]
    if not all(isinstance(width, int) and width > 0 for width in widths):
        raise bb.ModelError(f"hidden must be positive whole numbers, not {hidden!r}.")
    table = None if features is None else feature_table(features)
    heads = table is None and not isinstance(actions, bb.Region | bb.Candidates)
    outputs = count(actions) if heads else 1

    def neural_network(action: jax.Array, context: Any = None) -> None:
        parts = jax.tree.leaves(context)
        if not heads:
            parts.append(action if table is None else jnp.asarray(table)[action])
        if not parts:
            raise bb.ModelError(
                "A network needs inputs. Give the arms features=, or the problem contexts=."
            )
        x = jnp.concatenate([jnp.ravel(part) for part in parts]).astype(float)
        for layer, width in enumerate([*widths, outputs], 1):
            size = scale if layer > len(widths) else 1.0
            weights = dist.Normal(0, size * (2 / len(x)) ** 0.5).expand([len(x), width])
            x = x @ numpyro.sample(f"weights_{layer}", weights)
            x += numpyro.sample(f"bias_{layer}", dist.Normal(0, size).expand([width]))
            x = x if layer > len(widths) else jnp.tanh(x)
        output = x[action] if heads else x[0]
        law = dist.Normal(output, noise) if family == "normal" else dist.Bernoulli(logits=output)
        numpyro.sample("y", law)

    return neural_network
