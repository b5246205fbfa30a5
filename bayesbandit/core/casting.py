"""Bring users' numbers into the working precision without changing what they mean."""

from typing import Any

import numpy as np

from bayesbandit.core.errors import DataError


def as_numbers(value: Any, what: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A float64 copy, with None as NaN. Text and the wrong shape raise `DataError`."""
    try:
        array = np.asarray(value)
        texts = array.dtype.kind == "O" and any(isinstance(x, str | bytes) for x in array.flat)
        if texts or array.dtype.kind not in "biufO":
            raise TypeError
        array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"{what} must be numeric, not {repr(value)[:60]}.") from None
    if shape is not None and array.shape != shape:
        wanted = f"have shape {shape}" if shape else "be one number"
        raise DataError(f"{what} must {wanted}, but has shape {array.shape}.")
    return array


def narrow(array: np.ndarray, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """`array` in `dtype`, and which elements survived. The others become 0."""
    kind = np.dtype(dtype).kind
    if kind == "f":
        fits = np.abs(array) <= np.finfo(dtype).max
    elif kind == "b":
        fits = (array == 0) | (array == 1)
    else:
        fits = (np.abs(array) < np.iinfo(dtype).max) & (array == np.rint(array))
    return np.where(fits, array, 0).astype(dtype), fits


def requirement(dtype: Any) -> str:
    """What `narrow` asks of an element, for messages."""
    words = {"f": f"finite in {np.dtype(dtype)}", "b": "true or false"}
    return words.get(np.dtype(dtype).kind, f"a whole number within {np.dtype(dtype)}")


def cast(value: Any, dtype: Any, what: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """`value` in `dtype`, or `DataError` if that would change it by more than rounding."""
    array = as_numbers(value, what, shape)
    narrowed, fits = narrow(array, dtype)
    if not fits.all():
        raise DataError(f"{what} must be {requirement(dtype)}, not {array[~fits][0]:g}.")
    return narrowed
