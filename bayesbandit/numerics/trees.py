"""Pytrees of arrays that share a first axis."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def take(tree: Any, places: Any) -> Any:
    """Some entries along the first axis. NumPy arrays stay so, unless `places` is JAX's."""
    convert: Any = jnp.asarray if isinstance(places, jax.Array) else lambda x: x
    return jax.tree.map(lambda x: convert(x)[places], tree)


def joined(parts: Iterable[Any], count: int | None = None) -> Any:
    """Several stacks as one, of NumPy arrays; if asked, only its first `count` entries."""
    return jax.tree.map(lambda *x: np.concatenate(x)[:count], *parts)


def stacked(one: Any) -> Any:
    """One entry as a stack of one."""
    return jax.tree.map(lambda x: jnp.asarray(x)[None], one)


def strong(tree: Any) -> Any:
    """Drop JAX's weak types, so that a function's result is accepted as its next argument."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), tree)


def either(condition: Any, first: Any, second: Any) -> Any:
    """`jnp.where` for pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)
