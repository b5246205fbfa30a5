"""A long vector with few entries that are not zero."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseRow:
    """The `values` at some `indices`, padded with zeros. It takes `x @ w` and `w @ x`."""

    indices: Any
    values: Any
    size: int = field(metadata={"static": True})

    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int]:
        """That of the whole vector."""
        return (self.size,)

    def __matmul__(self, weights: Any) -> jax.Array:
        if jnp.shape(weights)[:1] != self.shape:
            raise TypeError(f"A context of {self.size} features met the shape {jnp.shape(weights)}")
        used = jnp.moveaxis(jnp.asarray(weights)[self.indices], 0, -1)
        return (self.values * used).sum(-1)

    def __rmatmul__(self, weights: Any) -> jax.Array:
        return self @ jnp.moveaxis(jnp.asarray(weights), -1, 0)
