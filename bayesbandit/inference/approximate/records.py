"""The rows that EP reads again when it refits, each reduced to one vector of numbers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.approximate.predictor import Predictor
from bayesbandit.inference.approximate.tilted import matched_site

WEIGHT, AGE, Y, GROUP, KNOWN = range(5)
"""Columns. `AGE` is minus the log of what a half-life had left of the first row, when this came.
`Predictor.known` begins at `KNOWN`, and the row's features take the last columns."""
_NODES = np.linspace(-8, 8, 161)


def site_of(
    predictor: Predictor, record: jax.Array, power: Any, mean: jax.Array, variance: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The normal site for a power of a record's likelihood, given the predictor's cavity."""

    def log_likelihood(shift: jax.Array) -> jax.Array:
        return power * predictor.law(record[KNOWN:], shift).log_prob(record[Y])

    return matched_site(log_likelihood, mean, variance, power > 0)


def log_predictive(
    predictor: Predictor, record: jax.Array, mean: jax.Array, variance: jax.Array, site: Any
) -> jax.Array:
    """The log of a record's weighted likelihood, averaged over a normal predictor.

    The nodes follow the predictor's law once it has the record's `site`.
    """
    variance = jnp.maximum(variance, 1e-200)
    share = 1 / (1 + site[0] * variance)
    steps = share * variance**0.5 * (site[1] - site[0] * mean) + share**0.5 * _NODES
    law = jax.vmap(
        lambda z: predictor.law(record[KNOWN:], mean + variance**0.5 * z).log_prob(record[Y])
    )
    heights = record[WEIGHT] * law(steps) + jax.scipy.stats.norm.logpdf(steps)
    total = jax.nn.logsumexp(heights) + jnp.log(share**0.5 * (_NODES[1] - _NODES[0]))
    return jnp.where(record[WEIGHT] > 0, total, 0)


class RecordBuffer(NamedTuple):
    """Records inside compiled code, in room that was set aside."""

    records: jax.Array
    used: jax.Array

    def plus(self, new: jax.Array) -> "RecordBuffer":
        """With those of some records that have weight."""
        real = new[:, WEIGHT] > 0
        slots = jnp.where(real, self.used + jnp.cumsum(real) - 1, len(self.records))
        return RecordBuffer(self.records.at[slots].set(new, mode="drop"), self.used + real.sum())


@jax.tree_util.register_pytree_node_class
class Archive:
    """A live agent's records. Compiled code does not see them, so they cost a round nothing."""

    def __init__(self, records: np.ndarray | None = None, older: "Archive | None" = None) -> None:
        self._link: Any = None if records is None else (records, older and older._link)

    def plus(self, new: np.ndarray) -> "Archive":
        """With some more records. This archive stays as it is."""
        return Archive(new, self)

    def records(self, width: int) -> np.ndarray:
        """All of them, oldest first."""
        parts, link = [], self._link
        while link:
            part, link = link
            parts.append(part)
        return np.concatenate([np.zeros((0, width)), *reversed(parts)])

    def tree_flatten(self) -> tuple[tuple[()], None]:
        return (), None

    @classmethod
    def tree_unflatten(cls, *_: Any) -> "Archive":
        return cls()
