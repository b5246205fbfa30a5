"""Find, inside compiled code, the indices that JAX would silently clamp or wrap round."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from jax.extend.core import jaxpr_as_fun

from bayesbandit.modeling.jaxprs import bind, body_of, evaluate, nested
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.proofs.indices import Indexing, Path


def out_of_range(model: Model, values: Values, given: Given) -> jax.Array:
    """Whether an index is either of the things that `index_faults` finds."""
    return jnp.logical_or(*index_faults(model, values, given))


def index_faults(model: Model, values: Values, given: Given) -> tuple[jax.Array, jax.Array]:
    """Whether an index is too large; and whether one from data is negative, and of consequence.

    A negative index is of no consequence where the model discards what it reads, as
    `jnp.where(arm > 0, lift[arm - 1], 0)` does. To tell, the model is run again with every such
    reading changed.
    """
    arrays = Indexing(model, model.program.arrays)
    strays = arrays.strays
    complete = model.example_values(given, values) if strays else model.zeros(model.drawn)
    inputs = [
        jnp.asarray(x, aval.dtype)
        for x, aval in zip(
            jax.tree.leaves(({**complete, **values}, given)), arrays.jaxpr.in_avals, strict=True
        )
    ]
    beyond = _fails(arrays.jaxpr, jaxpr_as_fun(arrays.jaxpr), inputs)
    if not strays:
        return beyond, jnp.array(False)
    negative = _fails(arrays.jaxpr, partial(_run, arrays.jaxpr, strays, ()), inputs)
    results = Indexing(model, partial(_results, model))
    usual, changed = (
        evaluate(results.jaxpr, inputs, bind),
        _run(results.jaxpr, results.strays, (), *inputs),
    )
    rounding = jnp.finfo(float).eps ** (2 / 3)
    same = [jnp.allclose(a, b, rounding, 0, True) for a, b in zip(usual, changed, strict=True)]
    return beyond, negative & ~jnp.array(same).all()


def _fails(jaxpr: Any, function: Callable[..., Any], inputs: list[jax.Array]) -> jax.Array:
    """Whether a function that evaluates `jaxpr` indexes anything out of range."""

    def fails(*inputs: jax.Array) -> jax.Array:
        error, _ = checkify.checkify(function, checkify.index_checks)(*inputs)
        flags = [x for x in jax.tree.leaves(error) if jnp.result_type(x) == np.dtype(bool)]
        return jnp.any(jnp.array([False, *map(jnp.any, flags)]))

    # JAX cannot vectorise a checked while loop.
    loops = any(eqn.primitive.name == "while" for part in nested(jaxpr) for eqn in part.eqns)
    return (jax.custom_batching.sequential_vmap(fails) if loops else fails)(*inputs)


def _results(model: Model, values: Values, given: Given) -> list[jax.Array]:
    """All that a round's sites contribute: densities and deterministic values, under the masks."""
    values, results = dict(values), []
    for name, site in model.sites.items():
        if site.role == "deterministic":
            results.append(model.program.value(name, values, given))
        elif site.role == "factor":
            law, value = model.law(name, values, given), model.program.value(name, values, given)
            results.append(law.log_prob(jnp.broadcast_to(value, law.shape)))
        elif site.role != "parameter":
            law = model.law(name, values, given)
            results.append(law.log_prob(values[name]))
            values[name] = jnp.where(law.mask, values[name], 0)
    return results


def _run(closed: Any, strays: dict[Path, int], path: Path, *inputs: Any) -> list[Any]:
    """Evaluate a jaxpr with the indices at `strays` left negative, and what they read changed."""
    numbers = count()

    def retraced(inner: Any, path: Path) -> Any:
        specs = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inner.in_avals)
        return jax.make_jaxpr(partial(_run, inner, strays, path))(*specs)

    def step(eqn: Any, operands: list[Any]) -> list[Any]:
        here, name = (*path, next(numbers)), eqn.primitive.name
        if here in strays and name == "clamp":  # Of a switch, which is sent the other way.
            _, index, last = operands
            jax.lax.dynamic_slice_p.bind(jnp.zeros(1), jnp.minimum(index, 0), slice_sizes=(1,))
            return [jnp.where(index < 0, last, bind(eqn, operands)[0])]
        if here in strays:
            return [operands[strays[here]]]
        if (body := body_of(eqn)) is not None:
            return _run(body, strays, here, *operands)
        if name in ("dynamic_slice", "gather"):
            return [_misread(eqn, *operands)]
        if any(place[: len(here)] == here for place in strays):  # A loop, or branches.
            params = {k: retraced(v, (*here, k)) for k, v in eqn.params.items() if "jaxpr" in k}
            if name == "cond":
                branches = enumerate(eqn.params["branches"])
                params = {"branches": tuple(retraced(v, (*here, i)) for i, v in branches)}
            eqn = eqn.replace(params=eqn.params | params)
        return bind(eqn, operands)

    return evaluate(closed, inputs, step)


def _misread(eqn: Any, array: Any, *indices: Any) -> jax.Array:
    """What JAX would read, but for a different value wherever an index is out of range."""
    shape, blank = jnp.shape(array), jnp.zeros(jnp.shape(array), bool)
    if eqn.primitive.name == "gather":
        filled = eqn.params | {"mode": jax.lax.GatherScatterMode.FILL_OR_DROP, "fill_value": True}
        outside = bind(eqn.replace(params=filled), [blank, *indices])[0]
        lengths: Any = [np.take(shape, eqn.params["dimension_numbers"].start_index_map)]
    else:
        bind(eqn, [blank, *indices])  # For checkify to see.
        outside = jnp.any(
            jnp.array([(i < 0) | (i >= n) for i, n in zip(indices, shape, strict=True)])
        )
        lengths = shape
    wrapped = [
        jnp.where(i < 0, i + jnp.asarray(n, jnp.result_type(i)), i)
        for i, n in zip(indices, lengths, strict=True)
    ]
    value = bind(eqn, [array, *wrapped])[0]
    if jnp.issubdtype(value.dtype, jax.dtypes.extended):
        return value
    return jnp.where(outside, ~value if value.dtype == bool else 1 + 2 * jnp.abs(value), value)
