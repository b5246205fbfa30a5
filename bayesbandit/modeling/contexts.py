"""What is known before each decision: its shapes, and where simulations draw it from."""

import copy
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from bayesbandit.core.casting import cast
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.data.features.encoder import Features
from bayesbandit.data.sparse import SparseRow
from bayesbandit.modeling.laws import Law
from bayesbandit.numerics.keys import as_key, seed_words

_EXAMPLES = 8
_PLAIN = "context"


class Contexts:
    """An array of rows, a distribution, or a dict or DataFrame of those; or None for no context.

    The arrays of a dict are columns of one table: a draw takes the same row of each.
    """

    features: Any = None
    """The `Features` that make the contexts from raw rows, if there are any."""
    fingerprint: str | None = None
    sparse = False

    def __init__(self, source: Any) -> None:
        if _is_pandas(source, "DataFrame"):
            source = {name: source[name].to_numpy() for name in source.columns}
        self.named = isinstance(source, Mapping)
        columns = source if self.named else {} if source is None else {_PLAIN: source}
        if self.named and not (columns and all(isinstance(name, str) for name in columns)):
            raise ModelError("A dict or DataFrame of contexts needs columns, named by strings.")
        self._laws = {k: Law.of(v) for k, v in columns.items() if isinstance(v, Distribution)}
        self._table = {k: _rows(k, v) for k, v in columns.items() if k not in self._laws}
        lengths = {name: len(rows) for name, rows in self._table.items()}
        if len(set(lengths.values())) > 1:
            raise ModelError(f"The contexts' columns differ in length: {lengths}.")
        self._length = max(lengths.values(), default=1)
        self.specs = self._specs(columns)

    def narrowed(self) -> "Contexts":
        """The same contexts in the precision now in force."""
        twin = copy.copy(self)
        vars(twin).pop("examples", None)
        twin._table = {name: _rows(name, rows) for name, rows in self._table.items()}
        twin.specs = twin._specs(self.specs)
        return twin

    def _specs(self, columns: Iterable[str]) -> dict[str, jax.ShapeDtypeStruct]:
        return {
            name: jax.ShapeDtypeStruct(self._table[name].shape[1:], self._table[name].dtype)
            if name in self._table
            else jax.ShapeDtypeStruct(
                self._laws[name].shape, jnp.result_type(int if self._laws[name].discrete else float)
            )
            for name in columns
        }

    def __bool__(self) -> bool:
        return bool(self.specs)

    def draw(self, key: jax.Array) -> Any:
        """One context, as the model gets it."""
        if not self:
            return None
        keys = jax.random.split(key, len(self._laws) + 1)
        row = jax.random.randint(keys[0], (), 0, self._length)
        drawn = {name: law.sample(keys[i]) for i, (name, law) in enumerate(self._laws.items(), 1)}
        return self.pack(drawn | {name: jnp.asarray(x)[row] for name, x in self._table.items()})

    @cached_property
    def examples(self) -> Any:
        """A few contexts, stacked, with the extremes of each whole-numbered column among them."""
        rows = set(np.linspace(0, self._length - 1, _EXAMPLES).astype(int))
        for column in self._table.values():
            if column.dtype.kind == "i":
                flat = column.reshape(len(column), -1)
                rows |= {flat.min(1).argmin(), flat.max(1).argmax()}
        picked = np.resize(sorted(rows), max(len(rows), _EXAMPLES if self._laws else 1))
        stacked = {name: column[picked] for name, column in self._table.items()}
        if self._laws:

            def draw_each(words: jax.Array) -> Any:
                return jax.vmap(self.draw)(jax.random.split(as_key(words), len(picked)))

            stacked = self.unpack(jax.device_get(jax.jit(draw_each)(seed_words(0)))) | stacked
        return self.pack(stacked)

    @property
    def example(self) -> Any:
        """One context."""
        return jax.tree.map(lambda x: x[0], self.examples)

    def read(self, context: Any) -> tuple[Any, dict[str, Any] | None]:
        """The model's context, and with `features` the raw row behind it."""
        return self.encode(context), None

    def restore(self, recorded: Any) -> tuple[Any, dict[str, Any] | None]:
        """As `read`, for a context in a log."""
        return self.read(recorded) if self else (None, None)

    def encode(self, context: Any) -> Any:
        """Turn a user's context into the model's, or raise `DataError`."""
        if not self:
            if context is not None:
                raise DataError("A context was given, but the problem has no contexts.")
            return None
        if context is None:
            raise DataError("This problem has contexts, so one must be given.")
        if isinstance(context := _as_row(context), Encoded):
            return context.value
        if self.named:
            if not isinstance(context, Mapping) and not _is_pandas(context, "Series"):
                raise DataError(f"A context is a dict or a DataFrame row with {[*self.specs]}.")
            if missing := [name for name in self.specs if name not in context]:
                raise DataError(f"The context has no {missing[0]!r}.")
        given, encoded = self.unpack(context), {}
        for name, spec in self.specs.items():
            what = f"The context's {name!r}" if self.named else "The context"
            encoded[name] = cast(given[name], spec.dtype, what, spec.shape)
        return self.pack(encoded)

    def shown(self, context: Any, agent: "Contexts") -> Any:
        """As much of one of these contexts as an agent's model takes."""
        columns = self.unpack(context)
        return agent.pack({n: jnp.asarray(columns[n], x.dtype) for n, x in agent.specs.items()})

    def pack(self, columns: dict[str, Any]) -> Any:
        """What the model gets, from arrays by name."""
        return columns if self.named else columns.get(_PLAIN)

    def unpack(self, context: Any) -> Any:
        """The inverse of `pack`."""
        return context if self.named else {} if context is None else {_PLAIN: context}


class FeatureContexts(Contexts):
    """Raw rows, which `Features` turn into one vector."""

    def __init__(self, features: Features) -> None:
        examples = features.examples
        self.features, self.fingerprint, self.sparse = (
            features,
            features.fingerprint,
            bool(features.text),
        )
        super().__init__(self.unpack(examples) if self.sparse else examples)
        self.named = False

    def read(self, context: Any) -> tuple[Any, dict[str, Any] | None]:
        if type(context) is not dict and isinstance(context := _as_row(context), Encoded):
            return context.value, None
        if not hasattr(context, "items") or _is_pandas(context, "DataFrame"):
            raise DataError(f"A context is a dict or a DataFrame row with {self.features.needed}.")
        return self.features.read_row(context)

    def restore(self, recorded: Any) -> tuple[Any, dict[str, Any] | None]:
        """A column that the log lacks is a gap."""
        if not isinstance(recorded or {}, dict):
            raise DataError("Its context has no column names.")
        return self.read(dict.fromkeys(self.features.needed) | (recorded or {}))[0], recorded

    def encode(self, context: Any) -> Any:
        return self.read(context)[0]

    def pack(self, columns: dict[str, Any]) -> Any:
        return SparseRow(**columns, size=self.features.size) if self.sparse else columns[_PLAIN]

    def unpack(self, context: Any) -> Any:
        if self.sparse:
            return {"indices": context.indices, "values": context.values}
        return {_PLAIN: context}


@dataclass(frozen=True)
class Encoded:
    """A context that is in the model's form already."""

    value: Any


def contexts_of(source: Any) -> Contexts:
    """From the argument of `Problem`."""
    return FeatureContexts(source) if isinstance(source, Features) else Contexts(source)


def _as_row(context: Any) -> Any:
    if _is_pandas(context, "DataFrame") and len(context) == 1:
        return context.iloc[0]
    return context._asdict() if hasattr(context, "_asdict") else context


def _is_pandas(value: Any, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def _rows(name: str, value: Any) -> np.ndarray:
    what = "The contexts" if name == _PLAIN else f"The contexts' column {name!r}"
    try:
        kind = np.asarray(value).dtype.kind
        dtype = jnp.result_type(bool if kind == "b" else int if kind in "iu" else float)
        rows = cast(value, dtype, what)
    except ValueError as error:
        raise ModelError(
            f"{error} For text, dates or gaps, give contexts=bb.Features(table)."
        ) from None
    if rows.ndim == 0 or rows.size == 0:
        raise ModelError(f"{what} must have one row for each context, not shape {rows.shape}.")
    return rows
