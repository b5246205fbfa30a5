"""Checks of the settings that users give."""

import math
import re
import secrets
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayesbandit.core.errors import DataError, ModelError


def check_count(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """A setting that must be a whole number in range."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and least <= int(value) <= most):
        limits = f"at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ModelError(f"{name} must be a whole number, {limits}, not {value!r}.")
    return int(value)


def check_number(name: str, value: Any, low: float = 0, high: float = math.inf) -> None:
    """Refuse a setting that is not a finite number from `low` to `high`."""
    if not (isinstance(value, Real) and low <= float(value) <= high and math.isfinite(value)):
        limits = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ModelError(f"{name} must be a number {limits}, not {value!r}.")


def positive(name: str, value: Any, *, zero: bool = False) -> float:
    """A setting that must be finite and above 0, or with `zero` at least 0."""
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf or not (value or zero):
        kind = "non-negative" if zero else "positive"
        raise ModelError(f"{name} must be a finite, {kind} number, not {value!r}.")
    return float(value)


def reals(
    name: str, value: Any, refusal: type[ValueError] = DataError, finite: bool = True
) -> np.ndarray:
    """A float64 copy of `value`."""
    try:
        if value is None or np.iscomplexobj(value):
            raise TypeError(f"got {value!r}")
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise refusal(f"{name} must be real numbers: {error}") from error
    if finite and not np.isfinite(array).all():
        raise refusal(f"{name} must be finite, not NaN or infinite.")
    return array


def some_seed(seed: Any) -> int:
    """The seed that was given, or for None a random one."""
    return secrets.randbits(63) if seed is None else check_count("seed", seed, 0)


def fresh_seed(seed: int) -> int:
    """A seed for measuring a winner again. It is not seed + 1, which the user may have used."""
    return int(np.random.SeedSequence([seed, 1]).generate_state(1, np.uint64)[0] >> np.uint64(1))


def check_name(what: str, value: Any) -> str:
    """The text of a name that a database must index. A whole number stands for its digits."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    text = str(value) if whole or isinstance(value, str) else ""
    if not re.fullmatch(r"[^\0\ud800-\udfff]{1,500}", text) or text.isspace():
        raise DataError(
            f"{what} must be a whole number, or text of 1 to 500 characters that is not blank and "
            f"has no NUL, not {value!r:.60}."
        )
    return text
