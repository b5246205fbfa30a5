"""Compute in float64, or in float32, whatever JAX's global flag says."""

import threading
import weakref
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import jax
import numpy as np

_TYPED: weakref.WeakValueDictionary[tuple[int, np.dtype], Any] = weakref.WeakValueDictionary()
_LOCK = threading.RLock()


def precision(x64: bool = True) -> AbstractContextManager[Any]:
    """Enter a precision, for this thread only. JAX arrays made inside must stay inside."""
    _keep_precisions_apart()
    return jax.enable_x64(x64)


def in_float64() -> bool:
    """Whether float64 is in force."""
    return jax.dtypes.canonicalize_dtype(float) == np.float64


@cache
def _keep_precisions_apart() -> None:
    """Let one NumPy array be used in both precisions.

    JAX remembers the typed form of a NumPy array for as long as any traced function holds it, but
    not the precision that it was made for. An array that a user's float32 code had seen would
    lose its digits here, and one seen here would break that code. This puts the precision into
    the memo's key. JAX has no public way to do so, and nothing else that it does changes.
    """
    from jax._src import dtypes, literals

    def typed(array: np.ndarray) -> Any:
        key = id(array), np.dtype(jax.dtypes.canonicalize_dtype(array.dtype))
        with _LOCK:
            if (found := _TYPED.get(key)) is None:
                found = _TYPED[key] = literals.TypedNdArray(np.asarray(array, key[1]))
                weakref.finalize(found, id, array)  # No other array may take its id meanwhile.
        return found

    dtypes.register_canonicalize_value_handler(np.ndarray, typed)
