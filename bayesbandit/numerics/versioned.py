"""An array that is changed in place, and yet keeps its earlier versions."""

from typing import Any

import jax
import numpy as np

_ALIGNMENT = 64
"""JAX reads an array that is so aligned without copying it."""


@jax.tree_util.register_pytree_node_class
class Versioned:
    """One version holds the array, and each other one how it differs from a neighbour.

    Reading a version moves the array to it (Baker's rerooting). Callers hold a lock.
    """

    def __init__(self, array: Any, owned: bool = False) -> None:
        self._array, self._owned = array, owned
        self._difference: tuple[Versioned, np.ndarray, np.ndarray] | None = None

    @property
    def array(self) -> Any:
        """This version's values, until another version is read."""
        path, version = [], self
        while version._difference:
            path.append(version)
            version = version._difference[0]
        for version in reversed(path):
            holder, places, rows = version._difference  # type: ignore[misc]
            holder._difference = version, places, holder._array[places]
            holder._array[places], version._difference = rows, None
        return self._array

    def with_rows(self, places: np.ndarray, rows: np.ndarray) -> "Versioned":
        """A new version, at a cost that does not depend on the array's length."""
        old = self if self._owned else Versioned(_aligned(self._array), True)
        new = Versioned(old.array, True)
        new._difference = old, places, rows
        return new

    def tree_flatten(self) -> tuple[tuple[Any], None]:
        return (self.array,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Any) -> "Versioned":
        return cls(leaves[0])


def _aligned(array: Any) -> np.ndarray:
    room = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
