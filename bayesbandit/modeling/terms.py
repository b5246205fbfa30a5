"""Prove that a function is a sum of terms of the form c exp(h·u), and of an affine part."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax

from bayesbandit.modeling.forms import Form, analyse, tracked
from bayesbandit.modeling.jaxprs import CALLS, bind, evaluate


class SumOfTerms(NamedTuple):
    """`total(u, values)` is affine. With each term's value at u, it is the function at u."""

    terms: dict[str, tuple[Callable[[jax.Array], jax.Array], Form]]
    total: Callable[[jax.Array, Mapping[str, jax.Array]], jax.Array]


def as_sum(function: Callable[[jax.Array], jax.Array], like: jax.Array) -> SumOfTerms | None:
    """None unless that is proved. Only the shape of `like` matters."""
    closed = jax.make_jaxpr(function)(like)

    def run(u: jax.Array, replaced: Mapping[str, jax.Array]) -> tuple[Any, dict[str, Any]]:
        """The result, and all the values on the way by their numbers."""
        values: dict[str, Any] = {}

        def step(eqn: Any, operands: list[Any]) -> list[Any]:
            if eqn.primitive.name in CALLS:
                return evaluate(eqn.params["jaxpr"], operands, step)
            found = enumerate(bind(eqn, operands), len(values))
            new = {str(number): replaced.get(str(number), x) for number, x in found}
            values.update(new)
            return [*new.values()]

        return evaluate(closed, [u], step)[0], values

    def value(name: str, u: jax.Array) -> jax.Array:
        return run(u, {})[1][name]

    forms = analyse(lambda x: run(x["u"], {})[1], {"u": like}, {"u": tracked("u")})
    shapes = jax.eval_shape(lambda u: run(u, {})[1], like)
    inputs = {"u": like} | {name: shapes[name] for name in forms if forms[name].log_affine}
    form = analyse(lambda x: run(x["u"], x)[0], inputs, {name: tracked(name) for name in inputs})
    if not form.linear:
        return None
    terms: Any = {name: (partial(value, name), forms[name]) for name in sorted(form.deps - {"u"})}
    return SumOfTerms(terms, lambda u, values: run(u, values)[0])
