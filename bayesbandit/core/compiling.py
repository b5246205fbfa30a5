"""`jax.jit` for the outermost function, with a guard against a deadlock in jaxlib.

On a CPU, a large batch of LAPACK calls is shared among XLA's threads, and the thread that began it
waits. When every thread has begun one, as two workers of a simulation can on two cores, none is
left to do the work. So such batches are cut into pieces that jaxlib runs in place.
"""

import math
import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
from jax._src.core import trace_state_clean
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

from bayesbandit.core.executables import compiled

_IN_PLACE = 150_000
"""jaxlib shares out a batch of 200,000 operations or more."""
_WORK = {"cholesky": 1, "triangular_solve": 1, "lu": 1, "qr": 4, "eigh": 12, "svd": 30}
"""A bound on the operations for each entry of a matrix, over its longer side."""


class Jitted:
    """As `jax.jit`, for outermost functions, with the code kept on disk between processes.

    Threads that want the same code at once wait for one to compile it.
    """

    def __init__(self, function: Callable[..., Any], static: int | None, **options: Any) -> None:
        # Were unused arguments dropped, equal programs could take different ones.
        self._plain = guarded_jit(function, static, keep_unused=True, **options)
        self._static, self._options = static, options.get("compiler_options")
        self._remade = partial(Jitted, function, static, **options)
        self._executables: dict[Any, Any] = {}
        self._lock, self.eval_shape = threading.Lock(), self._plain.eval_shape

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remade, ()

    def __call__(self, *arguments: Any) -> Any:
        if not trace_state_clean() or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self._plain(*arguments)
        traced = [*arguments]
        fixed = None if self._static is None else traced.pop(self._static)
        leaves, tree = jax.tree.flatten(traced)
        form = fixed, tree, jax.config.jax_enable_x64, *map(jax.typeof, leaves)  # type: ignore[attr-defined]
        if form not in self._executables:
            with self._lock:
                if form not in self._executables:
                    self._executables[form] = compiled(self._plain.lower(*arguments), self._options)
        return self._executables[form](*traced)


def jit(function: Callable[..., Any], static_argnums: int | None = None, **options: Any) -> Any:
    """A `Jitted`. Inside traced code, where batching is still to come, use `jax.jit`."""
    return Jitted(function, static_argnums, **options)


def guarded_jit(
    function: Callable[..., Any], static_argnums: int | None = None, **options: Any
) -> Any:
    """`jax.jit` with the guard alone, for calls in which every microsecond counts."""

    @wraps(function)
    def guarded(*arguments: Any) -> Any:
        fixed = [place for place in range(len(arguments)) if place == static_argnums]
        closed, shapes = jax.make_jaxpr(function, fixed, return_shape=True)(*arguments)
        closed = _in_pieces(closed, {}) if jax.default_backend() == "cpu" else closed
        inputs = jax.tree.leaves([x for i, x in enumerate(arguments) if i not in fixed])
        return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(closed)(*inputs))

    return jax.jit(guarded, static_argnums=static_argnums, **options)


def _in_pieces(value: Any, done: dict[int, Any]) -> Any:
    """A jaxpr or a parameter of an equation, changed at any depth; itself if it needs no change."""
    if isinstance(value, tuple):
        items = [_in_pieces(item, done) for item in value]
        if _same(items, value):
            return value
        return tuple(items) if type(value) is tuple else type(value)(*items)
    if not isinstance(value, ClosedJaxpr | Jaxpr):
        return value
    if id(value) not in done:
        eqns = [_equation(eqn, done) for eqn in value.eqns]
        if _same(eqns, value.eqns):
            done[id(value)] = value
        elif isinstance(value, ClosedJaxpr):
            done[id(value)] = ClosedJaxpr(value.jaxpr.replace(eqns=eqns), value.consts)
        else:
            done[id(value)] = value.replace(eqns=eqns)
    return done[id(value)]


def _equation(eqn: Any, done: dict[int, Any]) -> Any:
    if eqn.primitive.name not in _WORK:
        params = {name: _in_pieces(x, done) for name, x in eqn.params.items()}
        return eqn if _same(params.values(), eqn.params.values()) else eqn.replace(params=params)
    inputs = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in eqn.invars]
    *batch, rows, columns = inputs[-1].shape
    side = inputs[0].shape[-1] if len(inputs) > 1 else max(rows, columns)
    piece = max(1, _IN_PLACE // max(1, _WORK[eqn.primitive.name] * side * rows * columns))
    if math.prod(batch) <= piece:
        return eqn

    def mapped(*operands: jax.Array) -> Any:
        flat = [x.reshape(-1, *x.shape[-2:]) for x in operands]
        found = jax.lax.map(lambda x: eqn.primitive.bind(*x, **eqn.params), flat, batch_size=piece)
        return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), found)

    [call] = jax.make_jaxpr(jax.jit(mapped))(*inputs).eqns
    return call.replace(invars=eqn.invars, outvars=eqn.outvars)


def _same(first: Any, second: Any) -> bool:
    return all(a is b for a, b in zip(first, second, strict=True))
