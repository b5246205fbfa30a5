"""Classes of JAX primitives, and a jaxpr evaluator with a replaceable step."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

ELEMENTWISE = frozenset(
    """abs add add_any and clamp convert_element_type copy div eq exp exp2 expm1 ge gt integer_pow
    le log log1p logistic lt max min mul ne neg not or pow rsqrt select_n sqrt square sub tanh
    xor""".split()
)
CALLS = ("jit",)
_BODIES = dict.fromkeys((*CALLS, "remat2"), "jaxpr") | dict.fromkeys(
    ("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"
)

# For each primitive that only moves elements: the operands that are moved, not indices.
MOVES = dict.fromkeys(
    """broadcast_in_dim concatenate copy pad reshape rev slice split squeeze stack tile transpose
    unstack""".split(),
    slice(None),
) | {
    "gather": slice(1),
    "dynamic_slice": slice(1),
    "dynamic_update_slice": slice(2),
    "scatter": slice(None, None, 2),
    "select_n": slice(1, None),
}


def bind(eqn: Any, operands: Sequence[Any]) -> list[Any]:
    """Apply one equation."""
    result = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return list(result) if eqn.primitive.multiple_results else [result]


def body_of(eqn: Any) -> Any:
    """The jaxpr that an equation simply calls on its operands, if it does."""
    key = _BODIES.get(eqn.primitive.name)
    return key and eqn.params[key]


def nested(value: Any) -> Iterator[Any]:
    """A jaxpr, and every jaxpr inside it."""
    if isinstance(value, tuple):
        for item in value:
            yield from nested(item)
    elif hasattr(value, "eqns"):
        yield value
        for eqn in value.eqns:
            yield from nested(tuple(eqn.params[key] for key in sorted(eqn.params)))


def evaluate(closed: Any, inputs: Sequence[Any], step: Callable[..., list[Any]]) -> list[Any]:
    """Run a closed jaxpr, with `step(eqn, operands)` in place of `bind`."""
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(var: Any) -> Any:
        return var.val if isinstance(var, Literal) else known[var]

    for eqn in jaxpr.eqns:
        known.update(zip(eqn.outvars, step(eqn, [read(var) for var in eqn.invars]), strict=True))
    return [read(var) for var in jaxpr.outvars]


def fold_constants(closed: Any) -> Any:
    """Work out costly constants, such as a prior's Cholesky factor, which XLA would recompute."""
    varying, costly = set(closed.jaxpr.invars), False
    for eqn in closed.jaxpr.eqns:
        if any(not isinstance(var, Literal) and var in varying for var in eqn.invars):
            varying.update(eqn.outvars)
        else:
            costly |= not _is_cheap(eqn)
    if not costly:
        return closed

    def step(eqn: Any, operands: list[Any]) -> list[Any]:
        if varying.intersection(eqn.outvars):
            return bind(eqn, operands)
        with jax.ensure_compile_time_eval():
            return bind(eqn, operands)

    return jax.make_jaxpr(lambda *inputs: evaluate(closed, inputs, step))(
        *(jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in closed.in_avals)
    )


def with_own_constants(value: Any) -> Any:
    """A jaxpr with copies of its constants at any depth, which may be views of a user's arrays."""
    if not any(getattr(part, "consts", ()) for part in nested(value)):
        return value
    if isinstance(value, tuple):
        items = [*map(with_own_constants, value)]
        return tuple(items) if type(value) is tuple else type(value)(*items)
    eqns = [
        eqn.replace(params={key: with_own_constants(x) for key, x in eqn.params.items()})
        for eqn in value.eqns
    ]
    if not isinstance(value, ClosedJaxpr):
        return value.replace(eqns=eqns)
    return ClosedJaxpr(value.jaxpr.replace(eqns=eqns), [*map(_own_copy, value.consts)])


def _own_copy(constant: Any) -> Any:
    if jnp.issubdtype(constant.dtype, jax.dtypes.prng_key):
        return constant
    return np.array(constant, jnp.result_type(constant))


def _is_cheap(eqn: Any) -> bool:
    name = eqn.primitive.name
    if name in CALLS:
        return all(map(_is_cheap, eqn.params["jaxpr"].eqns))
    return name in ELEMENTWISE or name in MOVES or name == "iota"
