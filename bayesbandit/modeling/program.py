"""A user's function, traced once and frozen.

Every later question is put to the frozen trace, so a proof cannot be undone by a closure that
changes, and no NumPyro handler runs inside compiled code or in several threads at once.
"""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr
from numpyro import handlers
from numpyro.primitives import Messenger

from bayesbandit.core.errors import ModelError
from bayesbandit.core.precision import in_float64, precision
from bayesbandit.modeling import fingerprints, randomness
from bayesbandit.modeling.frozen import has_own_code, put_together
from bayesbandit.modeling.jaxprs import fold_constants, with_own_constants
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.mistakes import WatchedIndex, explain
from bayesbandit.modeling.recording import Recorder, Recording, Role, is_outcome

Values = Mapping[str, jax.Array]
_HANDLERS = threading.RLock()
"""NumPyro keeps one stack of handlers for all threads."""


class Given(NamedTuple):
    """What is known before a round's outcome."""

    action: Any
    context: Any = None
    t: Any = 1


class Program:
    """The laws and deterministic values of a model's sites, as pure functions of the others."""

    def __init__(
        self,
        function: Callable[..., Any],
        given: Given,
        clocked: bool = False,
        shown: Callable[[Any], Any] = lambda action: action,
    ) -> None:
        """`shown` gives the part of an encoded action that the function gets."""
        call = _caller(function, given.context is not None, clocked)
        self._call: Any = lambda given: call(given._replace(action=shown(given.action)))
        self._given = jax.tree.map(_abstract, given)
        self._pruned: dict[str, Callable[..., list[jax.Array]]] = {}
        self._x64 = in_float64()
        generators = randomness.Generators(function)
        with _tracing(function):
            with generators.untouched(
                lambda: fingerprints.of_recording(Recording(self._call, self._given))
            ):
                recording = self._record(np.ndim(given.action) == 0)
                self._digest = fingerprints.of_recording(recording)
            for _ in range(generators.traces_needed):
                recording.retrace()
                if fingerprints.of_recording(recording) != self._digest:
                    raise ModelError(
                        "The model gives different numbers from one call to the next, as it does "
                        f"if it draws random numbers or reads a clock. {randomness.REMEDY}"
                    )
            self._folded = fold_constants(recording.closed)
        self._recording, self.sites = recording, recording.sites
        self.plates = recording.plates
        """By sample site: the sizes of the plates that it lies under, by name."""
        self.plate_axes = recording.plate_axes
        """By site: the names of its plates, by axis."""
        self.flat = tuple(recording.flat)
        """The parameters whose priors are improper, and have very wide ones standing in."""
        self.fixed_noise = recording.fixed_noise
        """The factors that are marked as per-round."""
        self.returns_unnamed = recording.returns_unnamed
        """Whether the function returns a number that is no site's value."""
        self._inputs, self._owners = recording.inputs, recording.owners
        frozen = with_own_constants(self._folded)
        self._jaxpr, self._constants = frozen.jaxpr, frozen.consts
        self._densities = {
            name: fingerprints.of_answer("log_prob", recording, name)
            for name in self.sites
            if has_own_code(recording.skeletons[name])
        }

    def named(self, *roles: Role) -> tuple[str, ...]:
        """The sites with any of these roles, in the model's order."""
        return tuple(name for name, site in self.sites.items() if site.role in roles)

    def law(self, name: str, values: Values, given: Given) -> Law:
        """The distribution of a sample site. `values` needs only the sites that it depends on."""
        before = self._densities.get(name)
        if before and before != fingerprints.of_answer("log_prob", self._recording, name):
            raise ModelError(
                f"The density of {name!r} is not what it was when the Problem was built: something "
                "that its class refers to has changed. Pass that to the distribution as an "
                "argument, or build the Problem again."
            )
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
        """Equal for equal traces under one version of JAX. Spelling may change it.

        The part before "-" covers only the printed trace and its outermost constants. It is all
        that the oldest checkpoints hold.
        """
        text = repr((self.sites, self._recording.skeletons, str(self._folded.jaxpr)))
        buffers = (x.tobytes() for x in self._constants if isinstance(x, np.ndarray))
        return f"{fingerprints.of_text(text, buffers)}-{self._digest}"

    def _evaluate(self, name: str, values: Values, given: Given) -> tuple[Any, ...]:
        if name not in self._pruned:
            wanted = [owner == name for owner in self._owners]
            jaxpr, _ = dce_jaxpr(self._jaxpr, wanted, instantiate=True)
            self._pruned[name] = jaxpr_as_fun(ClosedJaxpr(jaxpr, self._constants))
        arrays = self._pruned[name](*self._flat(values, given))
        return put_together(self._recording.skeletons[name], [*map(_widened, arrays)])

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
        index = WatchedIndex(0)
        with suppress(Exception), Recorder(None):
            self._call(given._replace(action=index))
        if index.compared is not None:
            raise ModelError(
                f"The model compares the action with {index.compared!r}, but it gets an arm's "
                "index, not its label. List a value for each arm, and use jnp.asarray(values)[arm]."
            )

    def _record(self, on_arms: bool) -> Recording:
        if on_arms:
            jax.eval_shape(self._refuse_labels, self._given)
        try:
            recording = Recording(self._call, self._given)
        except TypeError:  # A float32 array of the user's starts a loop, or ends a branch.
            self._call = _in_float32(self._call)
            recording = Recording(self._call, self._given)
        # As in NumPyro, a substituted site's density counts. A constant one would only cost proofs.
        constants = recording.constant_sites()
        return Recording(self._call, self._given, constants) if constants else recording


def _caller(function: Callable[..., Any], contextual: bool, clocked: bool) -> Callable[..., Any]:
    """How to call the function. Only a truth (`clocked`) may take `t` or leave out the context."""
    if not callable(function):
        raise ModelError(f"A model is a function of the action, not {type(function).__name__}.")
    signature = inspect.signature(innermost(function))
    if any(is_outcome(name) for name in signature.parameters):
        raise ModelError(
            "The model takes a parameter named y. Remove it, and any `obs=y`: a model describes "
            "one round, and the library conditions it on the data. To keep a regression as it is, "
            "wrap it with bb.from_numpyro."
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
        with _HANDLERS, numpyro.validation_enabled(False), handlers.block():
            yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(explain(error, innermost(function))) from error


def _abstract(value: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(np.shape(value), jnp.result_type(value))
