"""Digests of Python values, functions among them, that are the same in every process."""

import hashlib
import json
import sys
from collections.abc import Mapping, Set
from functools import cached_property, partial
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.base import ActionSpace

_LIBRARIES = ("bayesbandit", "jax", "jaxlib", "networkx", "numpy", "numpyro", "pandas", "scipy")


def digest(value: Any) -> str:
    """Equal for values with equal contents. A function's are its code and what that refers to."""
    return hashlib.sha256(json.dumps(_contents(value, ())).encode()).hexdigest()


def _contents(value: Any, inside: tuple[int, ...]) -> Any:
    if id(value) in inside:
        return "itself"
    of = partial(_contents, inside=(*inside, id(value)))
    match value:
        case np.ndarray() | np.generic() | jax.Array():
            if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
                return of(jax.random.key_data(value))
            if (array := np.asarray(value)).dtype.hasobject:
                return of(array.tolist())
            return [str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
        case None | str() | bytes() | Number() | range() | np.dtype():
            return repr(value)
        case list() | tuple():
            return [of(item) for item in value]
        case Mapping():
            return {"mapping": sorted(json.dumps(of(item)) for item in value.items())}
        case Set():
            return {"set": sorted(json.dumps(of(item)) for item in value)}
        case ModuleType():
            return value.__name__
        case ActionSpace() if (contents := value.contents()) is not None:
            return of(contents)
        case type() | FunctionType() if _is_library(value):
            return value.__qualname__
        case type():
            methods = {k: v for k, v in vars(value).items() if _is_own_member(k, v)}
            return of([value.__qualname__, methods, value.__bases__])
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            used = {
                k: value.__globals__[k] for k in names_in(value.__code__) & {*value.__globals__}
            }
            return of([value.__code__, value.__defaults__, value.__kwdefaults__, cells, used])
        case CodeType():
            return of([value.co_code, value.co_consts, value.co_names])
        case MethodType():
            return of([value.__func__, value.__self__])
        case partial():
            return of([value.func, value.args, value.keywords])
        case property():
            return of(value.fget)
        case _ if callable(value) and hasattr(value, "__wrapped__"):
            return of(value.__wrapped__)
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    state = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    for name, field in getattr(value, "__dict__", {}).items():
        if not isinstance(getattr(type(value), name, None), cached_property):
            state[name] = field
    return of([type(value), getattr(value, "__name__", None), state])


def _is_library(value: Any) -> bool:
    """Whether a function or class is known by its name alone: not a user's, and no closure."""
    package = (value.__module__ or "").partition(".")[0]
    known = package in _LIBRARIES or package in sys.stdlib_module_names
    return known and "<locals>" not in value.__qualname__


def _is_own_member(name: str, member: Any) -> bool:
    """Whether the user wrote this in a class's body."""
    return name == "__call__" or not (name.startswith("__") or name == "_abc_impl")


def names_in(code: CodeType) -> set[str]:
    """The global names and attributes that some code mentions."""
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)
