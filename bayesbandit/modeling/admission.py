"""Check data against a model before they touch the posterior."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.casting import as_numbers, narrow
from bayesbandit.core.errors import DataError
from bayesbandit.core.precision import in_float64, precision
from bayesbandit.modeling.contract import INDEX_ADVICE, describe
from bayesbandit.modeling.model import CONTEXT, Model, Row
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.proofs.impossibility import may_vanish, ruled_out
from bayesbandit.modeling.proofs.indices import Indexing
from bayesbandit.modeling.proofs.ranges import index_faults, out_of_range


class Faults(NamedTuple):
    """What is wrong with a row."""

    out_of_range: jax.Array
    invalid: dict[str, jax.Array]
    """By outcome: its distribution's arguments are not allowed in this context."""
    missing: dict[str, jax.Array]
    """By outcome and element: needed, but absent or not representable."""
    impossible: dict[str, jax.Array]
    """By outcome and element: outside the support, or of no likelihood under any parameters."""
    void: jax.Array
    """Whether its only faults are a negative index or an outcome of no likelihood. Such a row
    teaches nothing, but does not show that a log is another model's."""

    def any(self) -> jax.Array:
        """Whether anything is."""
        return _any(self)


class Admission:
    """Turns users' outcomes into rows, and finds the faults of rows inside compiled code."""

    def __init__(self, model: Model) -> None:
        self.model, self._x64 = model, in_float64()
        hidden = {*model.parameters, *model.per_round}
        # A support that moves with the parameters is left to the sampler to enforce.
        self._bounded = [
            name
            for name in model.outcomes
            if not hidden & model.depends(lambda v, g, n=name: model.law(n, v, g).contains(v[n]))  # type: ignore[misc]
        ]
        self._vanishing = may_vanish(model)
        self._varies = (
            any(
                CONTEXT in parents or parents & set(model.outcomes)
                for parents in model.parents.values()
            )
            or not model.actions.encoding.one_arm
        )

    def context(self, context: Any) -> Any:
        """A user's context as the model gets it, for a question about every action."""
        encoded = self.model.contexts.encode(context)
        with precision(self._x64):
            if encoded is not None and self._strays and (beyond := self._strays(encoded)).any():
                action = self.model.actions.examples()[np.argmax(beyond)]
                raise DataError(_beyond(describe(self.model, Given(action, encoded))))
        return encoded

    def check_contexts(self, contexts: Any, where: Callable[[int], str]) -> None:
        """As `context`, for a stack of encoded ones."""
        with precision(self._x64):
            if contexts is None or self.model.contexts.features or not self._strays:
                return
            for i in np.flatnonzero(jax.vmap(self._strays)(contexts).any(1))[:1].tolist():
                raise DataError(f"{where(i)}: {_beyond('this context')}")

    @cached_property
    def _strays(self) -> Callable[[Any], jax.Array] | None:
        """For a context, the example actions with an index out of range; None if none can be."""
        if not Indexing(self.model, self.model.program.arrays).strays:
            return None
        each = jax.vmap(
            lambda action, context: self.out_of_range(Given(action, context)), (0, None)
        )
        return partial(jax.jit(each), self.model.actions.examples())

    def numbers(self, y: Any, action: Any) -> dict[str, np.ndarray]:
        """A user's outcome of a user's action, as float64 arrays with NaN for what is absent."""
        model = self.model
        if hasattr(y, "keys") and (len(model.outcomes) > 1 or isinstance(y, Mapping)):
            if unknown := [name for name in y.keys() if name not in model.outcomes]:  # noqa: SIM118
                raise DataError(f"{unknown[0]!r} is not one of the outcomes {[*model.outcomes]}.")
        elif len(model.outcomes) > 1:
            raise DataError(f"Give the outcomes as a dict, with keys from {[*model.outcomes]}.")
        else:
            y = {model.outcomes[0]: y}
        arrays = {}
        for name in model.outcomes:
            what, shape = name, model.sites[name].shape
            if model.edgewise(name):
                what = f"{name}, with one value for each travelled edge,"
                shape = model.actions.places(action).shape
            value = y.get(name)
            arrays[name] = (
                np.full(shape, np.nan) if value is None else as_numbers(value, what, shape)
            )
        return arrays

    def placed(
        self, numbers: Mapping[str, np.ndarray], places: np.ndarray
    ) -> dict[str, np.ndarray]:
        """`numbers` in the sites' shapes, given the places of the travelled edges."""
        arrays = dict(numbers)
        for name in filter(self.model.edgewise, numbers):
            arrays[name] = np.full(self.model.actions.size, np.nan)
            arrays[name][places] = numbers[name]
        return arrays

    def row(self, action: Any, context: Any, numbers: Mapping[str, np.ndarray]) -> Row:
        """A row, or rows, in the working precision."""
        y, seen = {}, {}
        for name in self.model.outcomes:
            y[name], seen[name] = narrow(numbers[name], self.model.sites[name].dtype)
        return Row(action, context, y, seen)

    def check(self, row: Row) -> tuple[Row, Faults]:
        """The row as the model sees it, and its faults. Traced, for one row."""
        model, kept = self.model, self.model.observed(row)
        values = model.example_values(row.given, kept.y) if self._varies else kept.y
        invalid, missing, impossible, unlikely = {}, {}, {}, {}
        for name in model.outcomes:
            law = model.law(name, values, row.given)
            missing[name] = law.seen & ~row.seen[name]
            impossible[name] = kept.seen[name] & ~jnp.isfinite(kept.y[name])
            if name in self._bounded:
                inside = law.contains(
                    jnp.where(kept.seen[name], kept.y[name], law.filler(kept.y[name]))
                )
                inside = inside.reshape(inside.shape + (1,) * law.base.event_dim)
                impossible[name] |= kept.seen[name] & ~inside
            if name in self._vanishing:
                unlikely[name] = ruled_out(model, name, kept)
            if self._varies:
                invalid[name] = ~jnp.all(jnp.array([True, *law.valid_arguments().values()]))
        no = jnp.array(False)
        beyond, negative = index_faults(model, values, row.given) if self._varies else (no, no)
        void = _any((negative, unlikely)) & ~_any((beyond, invalid, missing, impossible))
        impossible |= {name: impossible[name] | flags for name, flags in unlikely.items()}
        return kept, Faults(beyond | negative, invalid, missing, impossible, void)

    def out_of_range(self, given: Given, values: Values | None = None) -> jax.Array:
        """Whether a context or outcome indexes an array out of range. Traced."""
        return out_of_range(self.model, values or {}, given) if self._varies else jnp.array(False)

    def explain(self, faults: Faults, given: Given, numbers: Mapping[str, np.ndarray]) -> str:
        """The first fault of one row, in words."""
        model, case = self.model, describe(self.model, given)
        for name in model.outcomes:
            family = getattr(model.sites[name].family, "__name__", "")
            family = family.removesuffix("Probs").removesuffix("Logits")
            if faults.invalid.get(name, False):
                if faults.out_of_range:
                    break
                return f"With {case}, the {family} of {name} has invalid arguments."
            wrong = np.asarray(faults.missing[name] | faults.impossible[name])
            if wrong.any():
                place = np.unravel_index(wrong.argmax(), wrong.shape)
                value = numbers[name][place]
                what = name + (f"{[*map(int, place)]}" if place else "")
                if model.edgewise(name):
                    what = f"{name} on the edge {model.actions.labels[int(place[0])]!r}"
                if np.isnan(value):
                    return f"{what} is missing or NaN."
                law = f"its {family} distribution"
                return f"{what} is {value:.10g}, which {law} cannot give with {case}."
        return _beyond(case)


def _any(tree: Any) -> jax.Array:
    return jnp.any(jnp.array([jnp.any(flags) for flags in jax.tree.leaves(tree)]))


def _beyond(case: str) -> str:
    return f"With {case}, the model indexes an array out of range. {INDEX_ADVICE}"
