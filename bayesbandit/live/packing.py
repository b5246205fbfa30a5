"""Cheap compiled calls, for work so small that each argument and each wait costs more than it."""

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.compiling import guarded_jit, jit
from bayesbandit.numerics.batching import COMPILER_OPTIONS, stored


class Packing:
    """For pytrees with the shapes of `like`, in the precision now in force."""

    def __init__(self, like: Any) -> None:
        leaves, self._tree = jax.tree.flatten(like)
        self._specs = [(np.shape(x), np.dtype(jnp.result_type(x))) for x in leaves]
        self._stored = [np.dtype(np.uint32) if d.itemsize < 4 else d for _, d in self._specs]
        self.words = sum(
            math.prod(shape) * kept.itemsize // 4
            for (shape, _), kept in zip(self._specs, self._stored, strict=True)
        )

    def pack(self, tree: Any) -> bytes:
        """The leaves' bytes, in whole words."""
        pairs = zip(jax.tree.leaves(tree), self._stored, strict=True)
        return b"".join([np.asarray(x, dtype).tobytes() for x, dtype in pairs])

    def pack_rows(self, tree: Any, count: int) -> np.ndarray:
        """As `pack`, for a stack: words, shaped (count, `words`)."""
        pairs = zip(jax.tree.leaves(tree), self._stored, strict=True)
        parts = [
            np.ascontiguousarray(x, dtype).reshape(count, -1).view(np.uint32) for x, dtype in pairs
        ]
        return np.hstack([np.zeros((count, 0), np.uint32), *parts])

    def unpack(self, words: jax.Array) -> Any:
        """The pytree again, from uint32. Traced."""
        leaves, start = [], 0
        for (shape, dtype), kept in zip(self._specs, self._stored, strict=True):
            size = math.prod(shape) * kept.itemsize // 4
            part, start = words[start : start + size], start + size
            part = part.reshape(-1, 2) if kept.itemsize == 8 else part
            leaves.append(jax.lax.bitcast_convert_type(part, kept).reshape(shape).astype(dtype))
        return jax.tree.unflatten(self._tree, leaves)


def immediate(function: Callable[..., Any], cheap: bool = True) -> Any:
    """`function` compiled for a caller who reads the result at once.

    On a CPU, XLA hands all but the tiniest programs to another thread, and waking that one and
    then the caller takes several times as long as a decision. A program with a callback runs in
    the caller's thread, so this adds one that is never reached. JAX's compilation cache cannot
    hold such a program, and those who have turned it on get the plain one. So does work that is
    not `cheap`, where compiling costs more than all the waking.
    """
    if not cheap:
        return jit(function, compiler_options=COMPILER_OPTIONS)

    @wraps(function)
    def traced(*arguments: Any) -> Any:
        result = function(*arguments)
        if jax.default_backend() != "cpu" or jax.config.values["jax_compilation_cache_dir"]:
            return result
        (*others, last), tree = jax.tree.flatten(result)
        unreached = partial(jax.pure_callback, np.asarray, last)
        last = jax.lax.cond(stored(jnp.array(False)), unreached, lambda x: x, last)
        return jax.tree.unflatten(tree, [*others, last])

    return guarded_jit(traced, compiler_options=COMPILER_OPTIONS)


def as_words(data: bytes) -> np.ndarray:
    """The one argument that carries some packed bytes."""
    return np.frombuffer(data, np.uint32)
