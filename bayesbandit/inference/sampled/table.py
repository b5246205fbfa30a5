"""Weighted records in arrays of a fixed size, of which only the filled part is ever read."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.modeling.model import Model
from bayesbandit.numerics.batching import block_max

SPENT = 1e-7
"""A record whose weight has faded below this is dropped."""
_FIRST_NUMBERS, _FEWEST, _MOST, _GROWTH = 2**18, 1024, 8192, 4
"""Each growth of a table costs a compilation, and each update costs a copy of it."""


class RecordTable(NamedTuple):
    """Records fill the first `used` slots. Equal records may share one, and add weights."""

    records: Any
    weight: jax.Array
    digest: jax.Array
    """A hash of each record, to find an equal one quickly."""
    used: jax.Array

    @classmethod
    def empty(cls, template: Any, capacity: int) -> "RecordTable":
        """Room for at least `capacity` records, or a default amount if that is 0."""
        width = sum(x.size for x in jax.tree.leaves(template))
        capacity = capacity or (_MOST if width * _MOST <= _FIRST_NUMBERS else _FEWEST)
        records = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), template)
        blank = jnp.zeros(capacity, jnp.uint32)
        return cls(records, jnp.zeros(capacity, float), blank, jnp.zeros((), jnp.int32))

    @classmethod
    def for_rows(cls, model: Model, capacity: int) -> "RecordTable":
        """An empty table whose records are whole rows."""
        return cls.empty(jax.tree.map(jnp.asarray, model.blank_row(None)), capacity)

    def fade(self, share: Any) -> "RecordTable":
        """Take a share from every weight."""
        if share is None:
            return self
        weight = self.weight - share * self.weight
        return self._replace(weight=jnp.where(weight < SPENT, 0, weight))

    def append(self, records: Any, weight: jax.Array) -> "RecordTable":
        """Add the stacked records that have weight, each in a slot of its own."""
        real = weight > 0
        slot = jnp.where(real, self.used + jnp.cumsum(real) - 1, len(self.weight))
        stored, weights = jax.tree.map(
            lambda old, new: old.at[slot].set(jnp.asarray(new, old.dtype), mode="drop"),
            (self.records, self.weight),
            (records, weight),
        )
        return RecordTable(stored, weights, self.digest, self.used + real.sum(dtype=jnp.int32))

    def merge(self, records: Any, weight: jax.Array) -> "RecordTable":
        """`append`, except that a record which is already there only gains weight."""
        records = jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), self.records, records)
        if len(weight) == 1:
            return self._merge_one(*jax.tree.map(lambda x: x[0], (records, weight)))
        return jax.lax.scan(lambda t, new: (t._merge_one(*new), None), self, (records, weight))[0]

    def reserve(self, extra: int) -> "RecordTable":
        """Room for `extra` more records, from spent slots or by growing. Not traced."""
        capacity = len(self.weight)
        if int(self.used) + extra <= capacity:
            return self
        kept = np.flatnonzero(np.asarray(self.weight) > 0)
        if len(kept) + extra > 0.75 * capacity:
            capacity *= _GROWTH
        while capacity < len(kept) + extra:
            capacity *= _GROWTH

        def moved(array: Any) -> jax.Array:
            longer = np.zeros((capacity, *array.shape[1:]), array.dtype)
            longer[: len(kept)] = np.asarray(array)[kept]
            return jax.device_put(longer)

        records, weight, digest = jax.tree.map(moved, self[:3])
        return RecordTable(records, weight, digest, jax.device_put(np.int32(len(kept))))

    def _merge_one(self, record: Any, weight: jax.Array) -> "RecordTable":
        digest, slots = _digest(record), jnp.arange(len(self.weight), dtype=jnp.int32)
        slot = jnp.where((self.digest == digest) & (self.weight > 0), slots, -1).max()
        same = jax.tree.map(lambda old, new: jnp.all(old[slot] == new), self.records, record)
        countable = self.weight[slot] < 0.5 / jnp.finfo(self.weight.dtype).eps
        found = (slot >= 0) & jnp.all(jnp.array(jax.tree.leaves(same))) & countable
        slot = jnp.where(weight > 0, jnp.where(found, slot, self.used), len(self.weight))
        stored, digests = jax.tree.map(
            lambda old, new: old.at[slot].set(new, mode="drop"),
            (self.records, self.digest),
            (record, digest),
        )
        weights = self.weight.at[slot].add(weight.astype(self.weight.dtype), mode="drop")
        return RecordTable(stored, weights, digests, self.used + ((weight > 0) & ~found))


class Span(NamedTuple):
    """The slots to read: from the first that has weight in any run of the block, to the last."""

    start: jax.Array
    stop: jax.Array
    spare: jax.Array
    """A slot of this run whose record may stand in for those without weight."""

    @classmethod
    def of(cls, weight: jax.Array) -> "Span":
        """The span of the records that have weight."""
        slots = jnp.arange(len(weight), dtype=jnp.int32)
        start = jnp.where(weight > 0, slots, len(weight)).min()
        stop = jnp.where(weight > 0, slots + 1, 0).max()
        return cls(-block_max(-start), block_max(stop), jnp.maximum(stop - 1, 0))

    def total(
        self, term: Callable[..., Any], zero: Any, chunk: int, records: Any, *weights: jax.Array
    ) -> Any:
        """The sum of `term(records, *weights)` over chunks. `weights[0]` says what is filled."""

        def add(index: jax.Array, total: Any) -> Any:
            slots = index * chunk + jnp.arange(chunk, dtype=jnp.int32)
            shares = [w.at[slots].get(mode="fill", fill_value=0) for w in weights]
            slots = jnp.where(shares[0] > 0, slots, self.spare)
            terms = term(jax.tree.map(lambda x: x[slots], records), *shares)
            filled = jnp.any(shares[0] > 0)
            return jax.tree.map(lambda a, b: a + jnp.where(filled, b, 0), total, terms)

        return jax.lax.fori_loop(self.start // chunk, -(-self.stop // chunk), add, zero)


def _digest(record: Any) -> jax.Array:
    flat = jnp.concatenate([jnp.ravel(x).astype(float) for x in jax.tree.leaves(record)])
    words = jax.lax.bitcast_convert_type(flat, jnp.uint32).ravel()
    odd = np.random.default_rng(0).integers(2**31, size=len(words), dtype=np.uint32) * 2 + 1
    return ((words ^ (words >> 17)) * odd).sum(dtype=jnp.uint32)
