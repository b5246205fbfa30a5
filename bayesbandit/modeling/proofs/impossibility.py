"""Prove that an outcome has no likelihood, whatever the parameters are.

A rate of `hours * theta` is 0 when `hours` is, though `theta` is unknown. So the density is
evaluated with the unknowns left out, keeping track of the elements that they cannot affect.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from bayesbandit.modeling.forms import tracked
from bayesbandit.modeling.jaxprs import ELEMENTWISE, MOVES, bind, body_of, evaluate
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.model import Model, Row

_ELEMENTWISE = ELEMENTWISE | set(
    "ceil erf erfc floor igamma igammac is_finite lgamma rem round sign stop_gradient".split()
)
_REDUCTIONS = ("reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod", "reduce_sum")

# For each primitive: the operands that can settle its result alone, and the values that do so.
_ABSORBING: dict[str, tuple[slice, Any]] = {
    "mul": (slice(None), lambda x: x == 0),
    "div": (slice(1), lambda x: x == 0),
    "add": (slice(None), jnp.isinf),
    "sub": (slice(None), jnp.isinf),
    "and": (slice(None), lambda x: x == 0),
    "or": (slice(None), lambda x: x if x.dtype == bool else False),
}


class _Partial(NamedTuple):
    """An array of which only some elements are known. The others hold 1."""

    value: jax.Array
    known: Any
    """Booleans in the array's shape, or plain False."""


def may_vanish(model: Model) -> list[str]:
    """The outcomes whose laws might give no chance to a value in their support."""
    hidden = {name: tracked(name) for name in (*model.parameters, *model.per_round)}
    forms = model.forms(model.program.arrays, hidden)
    return [
        name
        for name in model.outcomes
        if not (forms[name] and all(x.copy and not x.mixed for x in forms[name]))
        and not model.is_gaussian(name)
    ]


def ruled_out(model: Model, name: str, row: Row) -> jax.Array:
    """For each element of an outcome, whether it was seen though it cannot happen. Traced."""

    def vanishes(hidden: Any) -> jax.Array:
        law = model.law(name, hidden | row.y, row.given)
        zero = law.log_prob(row.y[name], row.seen[name]) == -jnp.inf
        zero = zero.reshape(zero.shape + (1,) * law.base.event_dim)
        return row.seen[name] & (zero | _has_no_chance(law, row.y[name]))

    closed = jax.make_jaxpr(vanishes)(model.zeros((*model.parameters, *model.per_round)))
    result = _split(evaluate(closed, [*map(_unknown, closed.in_avals)], _step)[0])
    return result.value & result.known


def _has_no_chance(law: Law, value: jax.Array) -> Any:
    """NumPyro moves probabilities of 0 and 1 inwards, so its densities do not show them."""
    if not (law.discrete and law.family.__module__.startswith("numpyro.")):
        return False
    if law.family is dist.CategoricalProbs:
        probs = jnp.broadcast_to(law.base.probs, law.shape + law.base.probs.shape[-1:])
        return jnp.take_along_axis(probs, value[..., None], -1)[..., 0] == 0
    if {"probs", "gate"} & vars(law.base).keys():
        with suppress(NotImplementedError):
            return (law.base.variance == 0) & (value != law.base.mean)
    return False


def _step(eqn: Any, operands: list[Any]) -> list[Any]:
    if not any(isinstance(x, _Partial) for x in operands):
        return bind(eqn, operands)
    if (body := body_of(eqn)) is not None:
        return evaluate(body, operands, _step)
    parts = [*map(_split, operands)]
    known = _known(eqn, parts)
    if known is False:
        return [_unknown(var.aval) for var in eqn.outvars]
    values = bind(eqn, [x.value for x in parts])
    masks = known if isinstance(known, list) else [known] * len(values)
    return [
        _Partial(jnp.where(mask, x, jnp.ones_like(x)), jnp.broadcast_to(mask, x.shape))
        for x, mask in zip(values, masks, strict=True)
    ]


def _known(eqn: Any, parts: list[_Partial]) -> Any:
    """Which elements of an equation's results are known."""
    name = eqn.primitive.name
    if all(x.known is False for x in parts):
        return False
    if name == "select_n" and parts[0].known is not False:
        shape = eqn.outvars[0].aval.shape
        cases = (jnp.broadcast_to(x.known, shape) for x in parts[1:])
        return parts[0].known & jax.lax.select_n(parts[0].value, *cases)
    if name in MOVES and name != "select_n":
        moved = range(len(parts))[MOVES[name]]
        placed = [x.known is True for i, x in enumerate(parts) if i not in moved]
        if not all(placed) or all(parts[i].known is False for i in moved):
            return False
        masks = [_mask(x) if i in moved else x.value for i, x in enumerate(parts)]
        return [x == 1 for x in bind(eqn, masks)]
    if name == "dot_general":
        (a, a_live), (b, b_live) = ((1 - _mask(x), _like(x, x.value != 0)) for x in parts)
        return bind(eqn, [a, b_live])[0] + bind(eqn, [a_live, b])[0] == 0
    settled: Any = False
    if name in _ABSORBING:
        places, absorbs = _ABSORBING[name]
        for x in parts[places]:
            settled |= x.known is not False and x.known & absorbs(x.value)
    if any(x.known is False for x in parts):
        return settled
    if name in _REDUCTIONS:
        return parts[0].known.all(eqn.params["axes"])
    known: Any = True
    for x in parts:
        known &= x.known if name in _ELEMENTWISE else jnp.all(x.known)
    return known | settled


def _split(x: Any) -> _Partial:
    return x if isinstance(x, _Partial) else _Partial(jnp.asarray(x), True)


def _unknown(aval: Any) -> _Partial:
    return _Partial(jnp.ones(aval.shape, aval.dtype), False)


def _mask(x: _Partial) -> jax.Array:
    return _like(x, x.known)


def _like(x: _Partial, flags: Any) -> jax.Array:
    return jnp.broadcast_to(flags, x.value.shape).astype(x.value.dtype)
