"""A user's function, traced once and frozen.

Every later question is put to the frozen trace, so a proof cannot be undone by a closure that
changes, and no NumPyro handler runs inside compiled code or in several threads at once.
"""

import dataclasses
import hashlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr
from numpyro import handlers
from numpyro.primitives import Messenger

from bayesbandit.errors import ModelError
from bayesbandit.modeling.frozen import put_together, take_apart
from bayesbandit.modeling.jaxprs import fold_constants
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.mistakes import Index, explain
from bayesbandit.modeling.primitives import PER_ROUND
from bayesbandit.numerics.precision import in_float64, precision

Values = Mapping[str, jax.Array]
Role = Literal["parameter", "per_round", "outcome", "factor", "deterministic"]


class Given(NamedTuple):
    """What is known before a round's outcome."""

    action: Any
    context: Any = None
    t: Any = 1


class Site(NamedTuple):
    """What a site is, whatever the values of the others. A factor is any site with `obs`."""

    role: Role
    shape: tuple[int, ...]
    dtype: Any
    family: type | None = None
    masked: bool = False
    scaled: bool = False


class Program:
    """The laws and deterministic values of a model's sites, as pure functions of the others."""

    def __init__(self, function: Callable[..., Any], given: Given, clocked: bool = False) -> None:
        self._call = _caller(function, given.context is not None, clocked)
        self._given = jax.tree.map(_abstract, given)
        self._skeletons: dict[str, tuple[Any, ...]] = {}
        self._pruned: dict[str, Callable[..., list[jax.Array]]] = {}
        self.sites: dict[str, Site] = {}
        self.returns_unnamed = False
        """Whether the function returns a number that is no site's value."""
        self._x64 = in_float64()
        with _tracing(function):
            if np.ndim(given.action) == 0:
                jax.eval_shape(self._refuse_labels, self._given)
            try:
                jax.eval_shape(lambda given: self._record(None, given), self._given)
            except TypeError:  # A float32 array of the user's starts a loop, or ends a branch.
                self._call = _in_float32(self._call)
                jax.eval_shape(lambda given: self._record(None, given), self._given)
            self._inputs = {
                name: jax.ShapeDtypeStruct(site.shape, site.dtype)
                for name, site in self.sites.items()
                if site.role in ("parameter", "per_round", "outcome")
            }
            closed, outputs = jax.make_jaxpr(self._record, return_shape=True)(
                self._inputs, self._given
            )
            closed = fold_constants(closed)
        self._owners = [name for name in sorted(outputs) for _ in outputs[name]]
        self._jaxpr, self._constants = closed.jaxpr, [_own_copy(c) for c in closed.consts]

    def named(self, *roles: Role) -> tuple[str, ...]:
        """The sites with any of these roles, in the model's order."""
        return tuple(name for name, site in self.sites.items() if site.role in roles)

    def law(self, name: str, values: Values, given: Given) -> Law:
        """The distribution of a sample site. `values` needs only the sites that it depends on."""
        base, mask, power, _ = self._evaluate(name, values, given)
        return Law(base, self.sites[name].shape, mask, power)

    def value(self, name: str, values: Values, given: Given) -> jax.Array:
        """The value of a deterministic site or of a factor."""
        return jnp.asarray(self._evaluate(name, values, given)[-1])

    def arrays(self, values: Values, given: Given) -> dict[str, list[jax.Array]]:
        """For each site, every array in its law or value."""
        flat = jaxpr_as_fun(ClosedJaxpr(self._jaxpr, self._constants))(*self._flat(values, given))
        arrays: dict[str, list[jax.Array]] = {name: [] for name in self.sites}
        for owner, array in zip(self._owners, flat, strict=True):
            arrays[owner].append(_widened(array))
        return arrays

    @cached_property
    def fingerprint(self) -> str:
        """Equal for equal traces under one version of JAX. Spelling may change it."""
        text = repr((self.sites, self._skeletons, str(self._jaxpr)))
        digest = hashlib.sha256(re.sub(r" at 0x[0-9a-f]+", "", text).encode())
        for constant in self._constants:
            if isinstance(constant, np.ndarray):
                digest.update(np.ascontiguousarray(constant).tobytes())
        return digest.hexdigest()

    def _evaluate(self, name: str, values: Values, given: Given) -> tuple[Any, ...]:
        if name not in self._pruned:
            wanted = [owner == name for owner in self._owners]
            jaxpr, _ = dce_jaxpr(self._jaxpr, wanted, instantiate=True)
            self._pruned[name] = jaxpr_as_fun(ClosedJaxpr(jaxpr, self._constants))
        arrays = self._pruned[name](*self._flat(values, given))
        return put_together(self._skeletons[name], [*map(_widened, arrays)])

    def _flat(self, values: Values, given: Given) -> list[jax.Array]:
        if in_float64() != self._x64:
            raise RuntimeError("A problem's functions must run inside `problem.precision()`.")
        filled = {
            name: values[name] if name in values else jnp.zeros(spec.shape, spec.dtype)
            for name, spec in self._inputs.items()
        }
        cast = jax.tree.map(
            lambda spec, x: jnp.asarray(x, spec.dtype), (self._inputs, self._given), (filled, given)
        )
        return jax.tree.leaves(cast)

    def _refuse_labels(self, given: Given) -> None:
        """Call the function with a plain index. Any other fault is left for the real trace."""
        index = Index(0)
        with suppress(Exception), _Recorder(None):
            self._call(given._replace(action=index))
        if index.compared is not None:
            raise ModelError(
                f"The model compares the action with {index.compared!r}, but it gets an arm's "
                "index, not its label. List a value for each arm, and use jnp.asarray(values)[arm]."
            )

    def _record(self, values: Values | None, given: Given) -> dict[str, list[Any]]:
        with _Recorder(values) as recorder:
            result = self._call(given)
        number = isinstance(result, jax.Array) and result.size == 1
        self.returns_unnamed = number and not any(result is x for x in recorder.results)
        if values is not None and recorder.sites != self.sites:
            raise ModelError("The model's sites differ from one call to the next. Make it pure.")
        self.sites, outputs = recorder.sites, {name: [] for name in recorder.sites}  # type: ignore[var-annotated]
        for name, parts in recorder.parts.items():
            self._skeletons[name] = take_apart(parts, outputs[name])
        return outputs


class _Recorder(Messenger):
    """Give each sample site its value, or zeros, and note what the model says about it."""

    def __init__(self, values: Values | None) -> None:
        super().__init__()
        self.values = values
        self.dtypes = {True: jnp.result_type(int), False: jnp.result_type(float)}
        self.sites: dict[str, Site] = {}
        self.parts: dict[str, tuple[Any, ...]] = {}
        self.results: list[Any] = []

    def __enter__(self) -> "_Recorder":
        super().__enter__()
        return self

    def process_message(self, msg: Any) -> None:
        kind, name = msg["type"], msg.get("name")
        if kind in ("param", "mutable"):
            raise ModelError(
                f"{name!r} is a numpyro.{kind} site, which nothing here would fit. Give it a prior "
                "with numpyro.sample, or use a plain number."
            )
        if kind in ("prng_key", "control_flow"):
            raise ModelError(
                "The model asks for a random key or uses NumPyro's scan or cond. Draw with "
                "numpyro.sample, under bb.per_round() for noise, and branch with jnp.where."
            )
        if kind not in ("sample", "deterministic"):
            return
        if name in self.sites:
            raise ModelError(f"Two sites are named {name!r}. Give each its own name.")
        outcome = name == "y" or name.startswith("y_")
        if outcome and msg["value"] is not None and (kind == "sample" or name == "y"):
            raise ModelError(
                f"The outcome {name!r} must be a sample site with no `obs`: write "
                f"numpyro.sample({name!r}, distribution). The library supplies the data."
            )
        if kind == "deterministic" or (msg["value"] is not None and not msg["is_observed"]):
            value = jnp.asarray(msg["value"])
            self.sites[name] = Site("deterministic", value.shape, value.dtype)
            self.parts[name] = (value,)
        else:
            self._sample(msg, outcome)
        self.results.append(msg["value"])

    def _sample(self, msg: Any, outcome: bool) -> None:
        name, role = msg["name"], "parameter"
        law = Law.of(msg["fn"], msg["kwargs"].get("sample_shape", ()), msg["scale"])
        dtype = self.dtypes[law.discrete]
        if msg["is_observed"]:
            role, observed = "factor", jnp.asarray(msg["value"])
            law = dataclasses.replace(law, shape=jnp.broadcast_shapes(law.shape, observed.shape))
        else:
            observed = None
            role = "outcome" if outcome else "per_round" if msg["infer"].get(PER_ROUND) else role
            msg["value"] = (
                jnp.zeros(law.shape, jax.dtypes.canonicalize_dtype(dtype))
                if self.values is None
                else self.values[name]
            )
        masked, scaled = law.mask is not True, law.power is not None
        self.sites[name] = Site(role, law.shape, dtype, law.family, masked, scaled)  # type: ignore[arg-type]
        self.parts[name] = law.base, law.mask, law.power, observed


def _caller(function: Callable[..., Any], contextual: bool, clocked: bool) -> Callable[..., Any]:
    """How to call the function. Only a truth (`clocked`) may take `t` or leave out the context."""
    if not callable(function):
        raise ModelError(f"A model is a function of the action, not {type(function).__name__}.")
    signature = inspect.signature(innermost(function))
    if any(name == "y" or name.startswith("y_") for name in signature.parameters):
        raise ModelError(
            "The model takes a parameter named y. Remove it, and any `obs=y`: a model describes "
            "one round, and the library conditions it on the data."
        )
    for count in (2, 1) if contextual and clocked else (2,) if contextual else (1,):
        timed = clocked and takes_round(function, count)
        try:
            signature.bind(*range(count), **({"t": 1} if timed else {}))
        except TypeError:
            continue
        return lambda given: function(*given[:count], **({"t": given.t} if timed else {}))
    advice = (
        "With contexts, it must be model(action, context)."
        if contextual
        else "It must be model(action); to give it a context too, pass contexts= to bb.Problem."
    )
    raise ModelError(f"The model's parameters are {signature}. {advice}")


def _in_float32(call: Callable[[Given], Any]) -> Callable[[Given], Any]:
    """For a function whose own arrays hold it to float32, and that traces in no other way."""

    def narrow(x: Any) -> Any:
        return jnp.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype))

    class Narrowing(Messenger):
        def postprocess_message(self, msg: Any) -> None:
            if msg["type"] == "sample" and not msg["is_observed"]:
                msg["value"] = narrow(jnp.asarray(msg["value"]))

    def narrowed(given: Given) -> Any:
        with precision(False), Narrowing():
            return call(jax.tree.map(narrow, given))

    return narrowed


def _widened(array: Any) -> jax.Array:
    """A user's float32 array in the precision in force, so that loops keep their types."""
    array = jnp.asarray(array)
    return array.astype(float) if array.dtype == jnp.float32 else array


def takes_round(function: Callable[..., Any], count: int) -> bool:
    """Whether a function that is given `count` arguments by position has a `t` still to fill."""
    parameters = [*inspect.signature(innermost(function)).parameters.values()]
    return any(
        x.name == "t" and (place >= count or x.kind is x.KEYWORD_ONLY)
        for place, x in enumerate(parameters)
    )


def innermost(function: Any) -> Any:
    """The function under NumPyro handlers, which accept any arguments themselves."""
    while isinstance(function, Messenger) and function.fn is not None:
        function = function.fn
    return function


@contextmanager
def _tracing(function: Callable[..., Any]) -> Iterator[None]:
    try:
        with numpyro.validation_enabled(False), handlers.block():
            yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(explain(error, innermost(function))) from error


def _abstract(value: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(np.shape(value), jnp.result_type(value))


def _own_copy(constant: Any) -> Any:
    if jnp.issubdtype(constant.dtype, jax.dtypes.prng_key):
        return constant
    return np.array(constant, jnp.result_type(constant))
