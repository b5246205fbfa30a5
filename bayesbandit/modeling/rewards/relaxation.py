"""Extend a function of a boolean vector to fractions, so that it can be differentiated.

Autodiff through `where(path, x, 0)` gives zeros. So each array whose element i depends on the
vector's element i alone is computed twice, with all false and all true, and the two are blended
where elements are first combined. On boolean vectors the result is unchanged.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.modeling.jaxprs import CALLS, ELEMENTWISE, bind, evaluate


class NotRelaxable(Exception):
    """The function uses the vector in a way that has no fractional meaning."""


class _Ends(NamedTuple):
    off: jax.Array
    on: jax.Array


def relaxed(function: Callable[[jax.Array], jax.Array], shares: jax.Array) -> jax.Array:
    """`function` at `shares`, a vector of floats from 0 to 1."""
    off = jnp.zeros(shares.shape, bool)
    closed = jax.make_jaxpr(function)(off)
    (result,) = evaluate(closed, [_Ends(off, ~off)], partial(_step, shares))
    return _blend(result, shares)


def _step(shares: jax.Array, eqn: Any, operands: list[Any]) -> list[Any]:
    name, params = eqn.primitive.name, eqn.params
    if name in CALLS:
        return evaluate(params["jaxpr"], operands, partial(_step, shares))
    ends = [x for x in operands if isinstance(x, _Ends)]
    if not ends:
        return bind(eqn, operands)
    output = eqn.outvars[0].aval
    if (name in ELEMENTWISE or name == "broadcast_in_dim") and output.shape == shares.shape:
        off, on = (
            bind(eqn, [x[i] if isinstance(x, _Ends) else x for x in operands]) for i in (0, 1)
        )
        return [_Ends(off[0], on[0])]
    if name == "dot_general" and output.dtype.kind == "f":
        left, right = (_blend(x, shares).astype(output.dtype) for x in operands)
        return [jax.lax.dot_general(left, right, params["dimension_numbers"])]
    if any(x.on.dtype.kind != "f" for x in ends):
        raise NotRelaxable(name)
    return bind(eqn, [_blend(x, shares) for x in operands])


def _blend(value: Any, shares: jax.Array) -> Any:
    if not isinstance(value, _Ends):
        return value
    off, on = (jnp.asarray(end, shares.dtype) for end in value)
    return off + shares * (on - off)
