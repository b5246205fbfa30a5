"""Take NumPyro objects apart into arrays and a skeleton, so that a jaxpr can return them.

NumPyro's own flattening keeps only declared fields, and would lose those of a user's subclass.
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.transforms import Transform


@dataclass(frozen=True)
class _Hole:
    place: int


@dataclass(frozen=True)
class _Shell:
    kind: type
    fields: dict[str, Any]


def take_apart(value: Any, arrays: list[Any]) -> Any:
    """Append the arrays inside `value` to `arrays`, and return what is left."""
    if isinstance(value, jax.Array | np.ndarray):
        arrays.append(value)
        return _Hole(len(arrays) - 1)
    if type(value) in (list, tuple):
        return type(value)(take_apart(item, arrays) for item in value)
    if isinstance(value, weakref.ref):  # A transform's cached inverse.
        return None
    if isinstance(value, Distribution | Transform | Constraint):
        before = len(arrays)
        fields = {name: take_apart(field, arrays) for name, field in vars(value).items()}
        if isinstance(value, Distribution):
            fields["_validate_args"] = False
        # Plain constraints are singletons, which NumPyro compares by identity.
        if len(arrays) > before or not isinstance(value, Constraint):
            return _Shell(type(value), fields)
    return value


def put_together(skeleton: Any, arrays: Sequence[Any]) -> Any:
    """The inverse of `take_apart`."""
    if isinstance(skeleton, _Hole):
        return arrays[skeleton.place]
    if type(skeleton) in (list, tuple):
        return type(skeleton)(put_together(item, arrays) for item in skeleton)
    if isinstance(skeleton, _Shell):
        value: Any = object.__new__(skeleton.kind)
        vars(value).update({k: put_together(v, arrays) for k, v in skeleton.fields.items()})
        return value
    return skeleton


def has_own_code(skeleton: Any) -> bool:
    """Whether a skeleton holds a class or an object that its printed form does not pin down."""
    if type(skeleton) in (list, tuple):
        return any(map(has_own_code, skeleton))
    if isinstance(skeleton, _Shell):
        return not _is_known(skeleton.kind) or has_own_code([*skeleton.fields.values()])
    if isinstance(skeleton, Constraint):
        return not _is_known(type(skeleton))
    return not isinstance(skeleton, _Hole | Number | str | np.generic | None)


def _is_known(kind: type) -> bool:
    return kind.__module__.startswith(("numpyro.", "bayesbandit."))
