"""Read a table of past outcomes into the model's terms."""

from collections.abc import Callable, Mapping, Sequence, Sized
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesbandit.core.casting import as_numbers, narrow, requirement
from bayesbandit.core.errors import DataError
from bayesbandit.core.lazy import pd
from bayesbandit.data import InputTable, cells, read_table
from bayesbandit.modeling.model import Model
from bayesbandit.problem import Problem
from bayesbandit.store.events import Batch, Outcome, encoded

Columns = str | Sequence[str] | Mapping[str, str | Sequence[str]]
Where = Callable[[int], str]


def read_batch(
    problem: Problem,
    source: Any,
    action: Any,
    y: Columns,
    context: Any,
    trials: str | None,
    time: str | None = None,
) -> tuple[Batch, Where]:
    """The table's outcomes, with `id` 0, and a way to name each one's place in the file."""
    model = problem.traced
    context = context_columns(model, context)
    names = jax.tree.leaves((action, y, context, trials, time)) + model.actions.encoding.columns()
    if hasattr(source, "columns"):  # The reader takes hashable cells only.
        source = _with_tuples(source, names)
    table = read_table(source, list(dict.fromkeys(names)), _spare(model, names))
    y_columns = _by_site(y, model.outcomes, "y")
    (contexts, raw), items = read_contexts(model, table, context), None
    if any(map(model.edgewise, model.outcomes)):
        actions, values = _routes(problem, table, action, y_columns)
    else:
        actions, items = _actions(model, table, action)
        values = {
            name: cells.numbers(table, y_columns[name], site.shape, site.dtype)
            if name in y_columns
            else np.full((len(table), *site.shape), np.nan)
            for name, site in ((name, model.sites[name]) for name in model.outcomes)
        }
    times = None if time is None else table.seconds(time)
    batch = Batch(
        0, actions, contexts, values, np.ones(len(table), int), times=times, raw=raw, items=items
    )
    places = np.asarray(source.index) if hasattr(source, "iloc") else np.arange(0)
    if places.dtype.kind in "iu" and len(places) == len(table):
        places = places.astype(np.int64)
        batch = batch._replace(places=places if (places != np.arange(len(table))).any() else None)
    return (batch, table.where) if trials is None else _by_result(model, table, batch, trials)


def context_columns(model: Model, context: Any) -> Any:
    """The columns that were named; by default, the names of the context's parts."""
    if (features := model.contexts.features) is not None:
        return features.needed
    if context is None and model.contexts.named:
        context = [*model.contexts.specs]
    if bool(model.contexts) != (context is not None):
        raise DataError(
            "This problem has contexts: name their columns with context=."
            if model.contexts
            else "A context was named, but the problem has no contexts."
        )
    return context


def read_contexts(model: Model, table: InputTable, context: Any) -> tuple[Any, Any]:
    """Every row's context, stacked; and under `Features` the raw columns."""
    if model.contexts.features is not None:
        return model.contexts.features.read(table)
    columns = _by_site(context, [*model.contexts.specs], "context") if context else {}
    contexts = {
        name: _narrowed(table, columns[name], spec)
        for name, spec in model.contexts.specs.items()
        if _present(name, columns)
    }
    return model.contexts.pack(contexts), None


class Users(NamedTuple):
    """The contexts of many decisions."""

    contexts: Any
    raw: dict[str, list[Any]] | None
    count: int  # type: ignore[assignment]
    where: Where
    index: Any

    def each(self) -> tuple[list[Any], list[Any]]:
        """Each one's context, and its raw row."""
        leaves, tree = jax.tree.flatten(self.contexts)
        rebuilt = partial(jax.tree.unflatten, tree)
        blank, raw = [None] * self.count, self.raw
        leaves = [[*x] if x.ndim > 1 else [x[i, ...] for i in range(len(x))] for x in leaves]
        contexts = [*map(rebuilt, zip(*leaves, strict=True))] if leaves else blank
        rows = zip(*raw.values(), strict=True) if raw else ()
        return contexts, [dict(zip(raw, row, strict=True)) for row in rows] if raw else blank


def read_users(model: Model, source: Any) -> Users:
    """From a DataFrame or a file; or for contexts with no names, from an array of rows."""
    contexts, index = model.contexts, source.index if isinstance(source, pd.DataFrame) else None
    if contexts.named or contexts.features is not None:
        names = context_columns(model, None)
        given = source if index is None else _with_tuples(source, names)
        table = read_table(given, names, _spare(model, names))
        return Users(*read_contexts(model, table, names), len(table), table.where, index)
    if isinstance(source, str) or not isinstance(source, Sized):
        raise DataError(
            f"Give a DataFrame or an array with a row for each decision, not {source!r}."
        )

    def where(i: int) -> str:
        return f"Row {i if index is None else index[[i]].tolist()[0]!r}"

    stack = None
    for spec in contexts.specs.values():
        numbers = as_numbers(source, "The contexts")
        shape = len(numbers), *spec.shape
        numbers = as_numbers(
            numbers.reshape(shape) if numbers.size == np.prod(shape) else numbers,
            "The contexts",
            shape,
        )
        stack, fits = narrow(numbers, spec.dtype)
        if not fits.all():
            row = int(np.unravel_index(fits.argmin(), shape)[0])
            raise DataError(f"{where(row)}: the context must be {requirement(spec.dtype)}.")
    return Users(stack, None, len(source), where, index)


def _spare(model: Model, names: list[Any]) -> list[str]:
    features = model.contexts.features
    return [] if features is None else [name for name in features.columns if name not in names]


def _present(name: str, columns: Mapping[str, Any]) -> bool:
    if name not in columns:
        raise DataError(f"No column was named for the context's {name!r}.")
    return True


def _with_tuples(frame: Any, names: list[Any]) -> Any:
    def hashable(cell: Any) -> Any:
        return tuple(map(hashable, cell)) if isinstance(cell, list | tuple | np.ndarray) else cell

    frame = frame.copy(deep=False)
    for name in set(names) & set(frame.columns[frame.dtypes == np.dtype(object)]):
        frame[name] = frame[name].map(hashable)
    return frame


def _by_site(columns: Any, sites: Sequence[str], argument: str) -> dict[str, Any]:
    """Columns for each outcome or part of the context, from one name, a list or a dict."""
    if not isinstance(columns, Mapping):
        if len(sites) == 1:
            return {sites[0]: columns}
        listed = [columns] if isinstance(columns, str) else columns
        columns = dict(zip(listed, listed, strict=True))
    if unknown := [name for name in columns if name not in sites]:
        raise DataError(
            f"{argument}= has {unknown[0]!r}. Give a dict from {list(sites)} to column names, "
            f"or in a command, pairs such as {sites[0]}=COLUMN."
        )
    return dict(columns)


def _narrowed(table: InputTable, columns: Any, spec: Any) -> np.ndarray:
    numbers = cells.numbers(table, columns, spec.shape, spec.dtype)
    values, fits = narrow(numbers, spec.dtype)
    if not fits.all():
        row = np.unravel_index(fits.argmin(), fits.shape)
        cause = f"must be {requirement(spec.dtype)}, not {numbers[row]:g}"
        raise DataError(f"{table.where(int(row[0]))}: the context in {columns!r} {cause}.")
    return values


def _actions(model: Model, table: InputTable, columns: Any) -> tuple[np.ndarray, Any]:
    codes, named = model.actions.encoding.read(table, columns)
    encoded, like = cells.each(table, codes, named, model.actions.encode), model.example.action
    items = [named[code] for code in codes] if model.actions.encoding.brings_items else None
    return np.reshape(encoded, (-1, *like.shape)).astype(like.dtype)[codes], items


def _routes(
    problem: Problem, table: InputTable, action: Any, columns: dict[str, Any]
) -> tuple[Any, Any]:
    """A route is a list in one cell, and so are its edges' values."""
    model = problem.traced
    if not all(
        isinstance(name, str)
        for name in [action, *map(columns.get, filter(model.edgewise, columns))]
    ):
        raise DataError("A route, and its values for each edge, are each a list in one column.")

    def whole(column: str) -> list[Any]:
        codes, values = cells.distinct(table, column)
        return [values[code] for code in codes]

    y = {
        name: whole(column)
        if model.edgewise(name)
        else cells.numbers(table, column, model.sites[name].shape)
        for name, column in columns.items()
    }
    actions = np.zeros((len(table), model.actions.size), bool)
    values = {name: np.zeros((len(table), *model.sites[name].shape)) for name in model.outcomes}
    for i, route in enumerate(whole(action)):
        try:
            numbers = problem.admission.numbers({name: x[i] for name, x in y.items()}, route)
            actions[i], placed = encoded(problem, Outcome(0, route, None, numbers))
        except DataError as error:
            raise DataError(f"{table.where(i)}: {error}") from None
        for name, value in placed.items():
            values[name][i] = value
    return actions, values


def _by_result(model: Model, table: InputTable, batch: Batch, column: str) -> tuple[Batch, Where]:
    """Split each row of successes and trials into a row of ones and a row of zeros."""
    name = model.outcomes[0]
    if not model.binary:
        raise DataError(
            "trials= needs one Bernoulli outcome. For a Binomial, give the trials as the context."
        )
    trials, successes = table.numbers(column, count=True), batch.y[name]
    valid = (successes >= 0) & (successes <= trials) & (trials < 2**31)
    valid &= (successes == np.rint(successes)) & (trials == np.rint(trials))
    if not valid.all():
        i = int(valid.argmin())
        raise DataError(
            f"{table.where(i)}: {successes[i]:g} successes in {trials[i]:g} trials. Both must be "
            "whole numbers, with 0 <= successes <= trials < 2**31."
        )
    counts = np.stack([successes, trials - successes], 1).astype(int)
    rows, failed = np.nonzero(counts)
    parts = batch.actions, batch.contexts, batch.times
    actions, contexts, times = jax.tree.map(lambda x: x[rows], parts)
    y = {name: 1.0 - failed}
    split = Batch(0, actions, contexts, y, counts[rows, failed], times=times, totals=True)
    raw = batch.raw and {column: [x[i] for i in rows] for column, x in batch.raw.items()}
    split = split._replace(raw=raw, items=batch.items and [batch.items[i] for i in rows])
    return split, lambda i: table.where(int(rows[i]))
