"""Turn an exception from a user's model into advice on how to mend it."""

import traceback
from typing import Any

from jax import errors

_ADVICE: tuple[tuple[type[Exception], str], ...] = (
    (
        errors.TracerBoolConversionError,
        "uses a Python `if`, `and`, `or`, `min` or `max` on the action, the context or a sampled "
        "value. Use jnp.where(condition, a, b), `&`, `|` or jnp.maximum",
    ),
    (
        errors.TracerArrayConversionError,
        "gives the action, the context or a sampled value to NumPy, or indexes a NumPy array with "
        "it. Use jax.numpy: jnp.exp(x), jnp.asarray(table)[arm]",
    ),
    (
        errors.TracerIntegerConversionError,
        "indexes a Python list, or sets a range, with the action or a sampled value. Index a JAX "
        "array instead: jnp.asarray(values)[arm]",
    ),
    (
        errors.NonConcreteBooleanIndexError,
        "selects with a boolean index, so that a shape would depend on the action. Keep every "
        "entry, and use jnp.where(path, x, 0) or distribution.mask(path)",
    ),
    (
        errors.ConcretizationTypeError,
        "needs a Python number, as float(), int(), math functions and shapes do, from the action "
        "or a sampled value. Keep it an array, and use jax.numpy",
    ),
)


class WatchedIndex(int):
    """An arm's index that notes being compared with text. A traced one just says False."""

    compared: str | None = None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            self.compared = other
        return int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


def explain(error: Exception, function: Any) -> str:
    """Say which line of `function` failed, and what to do about it."""
    if str(getattr(function, "__module__", "")).startswith("bayesbandit.models.") and (
        "<locals>" not in function.__qualname__
    ):
        name = f"bb.models.{function.__name__}"
        return f"{name} makes a model, and is not one. Call it: bb.Problem({name}(...), actions)."
    file = getattr(getattr(function, "__code__", None), "co_filename", None)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    place = (
        f" (line {frames[-1].lineno}: `{frames[-1].line}`)" if frames and frames[-1].line else ""
    )
    for kind, advice in _ADVICE:
        if isinstance(error, kind):
            return f"The model{place} {advice}."
    cause = " ".join(str(error).split("\n")[0].split()).rstrip(".")
    advice = ""
    if "unhashable" in cause:
        advice = " It gets an arm's index, not its label: look values up with jnp.asarray(x)[arm]."
    elif isinstance(error, KeyError):
        advice = " If that is a part of the context, spell it as in bb.Problem(contexts=)."
    elif "Indexer must have integer" in cause:
        advice = " Give that context as integers, or convert the index with .astype(int)."
    elif "shape" in cause.lower() or "indices" in cause:
        advice = (
            " Check the shapes. An arm is one integer, a route is one boolean for each edge, and "
            "a prior gets one entry for each with .expand([count])."
        )
    return f"The model{place} raised {type(error).__name__}: {cause}.{advice}"
