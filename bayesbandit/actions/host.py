"""Floats cross to a callback as 32-bit words, since its thread does not see `jax.enable_x64()`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def to_words(values: jax.Array) -> jax.Array:
    """In compiled code: the floats' bits, with a last axis of one word or two."""
    return jax.lax.bitcast_convert_type(values, jnp.uint32).reshape(*values.shape, -1)


def from_words(words: Any) -> np.ndarray:
    """In the callback: the floats again, in their own precision."""
    words = np.ascontiguousarray(words)
    return words.view(f"float{32 * words.shape[-1]}")[..., 0]
