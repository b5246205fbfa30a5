"""An encoding that is learnt from example rows."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np

from bayesbandit.core.checks import check_count
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.core.lazy import pd
from bayesbandit.data.features import columns
from bayesbandit.data.features.columns import Category, ColumnBlock, Number, UndefinedError
from bayesbandit.data.features.formulas import Expression, terms_of
from bayesbandit.data.features.words import hashed
from bayesbandit.data.sparse import SparseRow
from bayesbandit.data.tables import InputTable, read_table

MOST_FEATURES = 20_000
_KEPT_NUMBERS, _LEAST_ROOM = 2**22, 64

Values = dict[str, np.ndarray]


class Features:
    """Turns rows of a table into the vector `x` that a model gets.

    Numbers are standardised, and categories become one feature each. A category that the examples
    lack gets none. A gap counts as the mean, and is flagged if the examples have gaps.

    Parameters
    ----------
    table
        A DataFrame of example rows. Simulations draw from them.
    formula
        The terms, such as `"country * bs(age, df=4) + log(income)"`. By default every column.
    text
        Columns to split into words, which are hashed to `2**bits` features. `x` is then sparse:
        `x @ w` works, and other operations on it do not.

    Examples
    --------
    >>> import pandas as pd
    >>> features = Features(pd.DataFrame({"age": [20, 40], "country": ["NO", "SE"]}))
    >>> features.names, features.encode({"age": 45, "country": "se"}).tolist()
    (['age', 'country[NO]', 'country[SE]'], [1.5, 0.0, 1.0])
    """

    size: int
    """The length of `x`."""
    columns: list[str]
    """The example table's. A log keeps these, whether the formula uses them or not."""
    needed: list[str]
    """Those that every row must have."""

    def __init__(
        self,
        table: "pd.DataFrame",
        formula: str | None = None,
        *,
        text: Iterable[str] = (),
        bits: int = 18,
    ) -> None:
        if not isinstance(table, pd.DataFrame) or table.empty:
            raise ModelError(
                "Features needs a DataFrame with at least one example row and column. "
                "For a file, pass pandas.read_csv(path)."
            )
        self.columns, self._bits = [*map(str, table.columns)], check_count("bits", bits, 4, 22)
        self.text = [text] if isinstance(text, str) else [*text]
        if unknown := [name for name in self.text if name not in self.columns]:
            raise ModelError(f"text= has {unknown[0]!r}, but the columns are {self.columns}.")
        plain = [name for name in self.columns if name not in self.text]
        self._terms = [(x,) for x in plain] if formula is None else terms_of(formula, plain)
        factors = [*dict.fromkeys(name for term in self._terms for name in term)]
        self._expressions = {x: Expression(x, plain) for x in factors if x not in plain}
        used = {*factors, *self.text, *(x for y in self._expressions.values() for x in y.columns)}
        self.needed = [name for name in self.columns if name in used]
        cells = read_table(table, self.columns)
        self._kinds = {
            x: Category if x in self.text else columns.kind_of(cells, x) for x in self.needed
        }
        self._telling = {x: columns.telling(cells, x, kind) for x, kind in self._kinds.items()}
        values = self._values(cells)
        try:
            self._blocks = {
                x: self._expressions[x].fit(values)
                if x not in plain
                else self._kinds[x](x, values[x])  # type: ignore[call-arg]
                for x in factors
            }
        except UndefinedError as error:
            raise DataError(f"{cells.where(error.row)}: {error}") from None
        self._plan()
        self.size = self._dense + 2**self._bits * bool(self.text)
        if not self.size or self._dense > MOST_FEATURES:
            raise ModelError(f"There must be 1 to {MOST_FEATURES:,} features, not {self._dense:,}.")
        self._keep_examples(values, cells)

    def __repr__(self) -> str:
        words = f", {2**self._bits:,} of them hashed words" * bool(self.text)
        return f"Features({self.size:,} from {len(self.needed)} columns{words})"

    @cached_property
    def names(self) -> list[str]:
        """A name for each entry of `x`."""
        return self._dense_names + [f"word {i}" for i in range(self.size - self._dense)]

    def encode(self, rows: Any) -> Any:
        """`x` for one row, as a dict or Series; or stacked, for a DataFrame or a file."""
        if isinstance(rows, Mapping | pd.Series):
            return self.read_row(rows)[0]
        return self.read(read_table(rows, self.needed))[0]

    def read(self, table: InputTable) -> tuple[Any, dict[str, list[Any]]]:
        """A table's stacked `x`, and its columns as a log keeps them."""
        values = self._values(table)
        raw = {name: columns.all_recorded(x, self._kinds[name]) for name, x in values.items()}
        for name in filter(table.__contains__, self._spare):
            raw[name] = [*map(columns.recorded, table.cells(name))]
        try:
            return self._stack(values), raw
        except UndefinedError as error:
            raise DataError(f"{table.where(error.row)}: {error}") from None

    def read_row(self, row: Any) -> tuple[Any, dict[str, Any]]:
        """One row's `x`, and its cells. Plain values take a short way."""
        row = row if type(row) is dict else dict(row.items())
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            raw = {name: row[name] for name in self.needed}
            raw.update((name, columns.recorded(row[name])) for name in self._spare if name in row)
            return self._quick(raw), raw
        cells = {name: pd.Series([cell], dtype=object) for name, cell in row.items()}
        x, found = self.read(
            InputTable("The context", pd.DataFrame(cells), self.needed, self._spare, noun="")
        )
        one = SparseRow(x.indices[0], x.values[0], self.size) if self.text else x[0]
        return one, {name: cell for name, [cell] in found.items()}

    def _plan(self) -> None:
        """Note where each term's features begin, and which are quick to make for one row."""
        self._spare = [name for name in self.columns if name not in self.needed]
        self._numbers: dict[str, int] = {}
        self._categories: list[tuple[str, Category, int]] = []
        self._others: list[tuple[tuple[str, ...], int]] = []
        self._dense = 0
        for term in self._terms:
            block, simple = self._blocks[term[0]], len(term) == 1 and term[0] in self._kinds
            if simple and isinstance(block, Category):
                self._categories.append((term[0], block, self._dense))
            elif simple and isinstance(block, Number):
                self._numbers[term[0]] = self._dense
            else:
                self._others.append((term, self._dense))
            self._dense += math.prod(len(self._blocks[name].names) for name in term)
        numbers: list[Any] = [self._blocks[name] for name in self._numbers]
        self._centres, self._scales = np.reshape([(x.centre, x.scale) for x in numbers], (-1, 2)).T
        self._places = np.array([*self._numbers.values()], int)
        inputs = (self._expressions.get(name) for term, _ in self._others for name in term)
        self._inputs = {x for one in inputs if one for x in one.columns}
        self._inputs |= {name for term, _ in self._others for name in term if name in self._kinds}

    def _keep_examples(self, values: Values, table: InputTable) -> None:
        self._room = 0
        """The most entries that are not zero in a sparse row."""
        if self.text:
            words = max(map(len, self._words(values)))
            most = int((self._matrix(values) != 0).sum(1).max()) + 2 * words + len(self._terms)
            self._room = max(_LEAST_ROOM, 1 << (most - 1).bit_length())
        kept = min(len(table), max(1000, _KEPT_NUMBERS // (self._room or self.size)))
        rows = np.linspace(0, len(table) - 1, kept).astype(int)
        self.examples = self._stack({name: x[rows] for name, x in values.items()})
        """The stacked `x` of the example rows, or of evenly spaced ones if they are very many."""
        fitted = [self._dense_names, self.text, self._bits, self._room]
        fitted += [_settings(x) for x in (*self._blocks.values(), *self._expressions.values())]
        self.fingerprint = hashlib.sha256(repr(fitted).encode()).hexdigest()
        """Equal for equal encodings."""

    @property
    def _dense_names(self) -> list[str]:
        each = ([self._blocks[name].names for name in term] for term in self._terms)
        return [":".join(parts) for names in each for parts in product(*names)]

    def _values(self, table: InputTable) -> Values:
        return {
            x: columns.read(table, x, self._kinds[x], like) for x, like in self._telling.items()
        }

    def _term(self, term: tuple[str, ...], values: Values, known: Values) -> np.ndarray:
        for name in term:
            if name not in known:
                given = (
                    self._expressions[name](values) if name in self._expressions else values[name]
                )
                known[name] = self._blocks[name].encode(given)
        return reduce(_crossed, map(known.__getitem__, term))

    def _matrix(self, values: Values) -> np.ndarray:
        known: Values = {}
        blank = np.zeros((len(next(iter(values.values()))), 0))
        return np.hstack([blank, *(self._term(term, values, known) for term in self._terms)])

    def _stack(self, values: Values) -> Any:
        matrix = self._matrix(values)
        return self._sparse(matrix, self._words(values)) if self.text else matrix

    def _words(self, values: Mapping[str, Any]) -> list[set[int]]:
        each = ([hashed(name, cell, self._bits) for cell in values[name]] for name in self.text)
        return [set().union(*parts) for parts in zip(*each, strict=True)]

    def _sparse(self, matrix: np.ndarray, words: list[set[int]]) -> SparseRow:
        indices, values = (np.zeros((len(matrix), self._room), x) for x in (int, float))
        for row, (x, own) in enumerate(zip(matrix, words, strict=True)):
            if (count := len(used := x.nonzero()[0]) + len(own)) > self._room:
                raise UndefinedError(
                    row,
                    f"The text has {len(own)} different words, and there is room for "
                    f"{self._room - len(used)}. Shorten it, or give Features a longer example.",
                )
            indices[row, :count] = [*used, *(self._dense + place for place in sorted(own))]
            values[row, : len(used)], values[row, len(used) : count] = x[used], 1
        return SparseRow(indices, values, self.size)

    def _quick(self, raw: dict[str, Any]) -> Any:
        """Raises a built-in error for a row that the reader of tables must look at."""
        x = np.zeros(self._dense)
        if self._numbers:
            numbers = np.array([raw[name] for name in self._numbers])
            if numbers.dtype.kind not in "biuf":
                numbers = np.array([_number(raw[name]) for name in self._numbers])
            x[self._places] = (numbers - self._centres) / self._scales
            for name in () if np.abs(x).max() < columns.FARTHEST else self._numbers:
                encoded = self._blocks[name].encode(np.array([_number(raw[name])]))[0]
                x[self._numbers[name] : self._numbers[name] + len(encoded)] = encoded
        for name, block, start in self._categories:
            if (place := block.place(raw[name])) is not None:
                x[start + place] = 1
        if self._others:
            values = {name: _single(raw[name], self._kinds[name]) for name in self._inputs}
            known: Values = {}
            for term, start in self._others:
                encoded = self._term(term, values, known)[0]
                x[start : start + len(encoded)] = encoded
        if not self.text:
            return x
        hash(tuple(raw[name] for name in self.text))
        found = self._sparse(x[None], self._words({name: [raw[name]] for name in self.text}))
        return SparseRow(found.indices[0], found.values[0], self.size)


def _crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    width = first.shape[1] * second.shape[1]
    return (first[:, :, None] * second[:, None]).reshape(len(first), width)


def _number(cell: Any) -> float:
    if isinstance(cell, str) or math.isinf(number := math.nan if cell is None else float(cell)):
        raise ValueError
    return number


def _single(cell: Any, kind: type[ColumnBlock]) -> np.ndarray:
    if kind is Category:
        hash(cell)
        return np.fromiter([cell], object)
    if kind is Number or columns.is_gap(cell):
        return np.array([_number(cell)])
    when = datetime.fromisoformat(columns.recorded(cell))
    return np.array([pd.Timestamp(when).timestamp()])


def _settings(fitted: Any) -> Any:
    """The numbers that were learnt from the examples."""
    if isinstance(fitted, ColumnBlock | Expression):
        return [
            _settings(x)
            for name, x in vars(fitted).items()
            if name not in ("_places", "_keys_or_codes")
        ]
    if isinstance(fitted, dict):
        return [_settings(x) for name, x in fitted.items() if name != "spline"]
    if isinstance(fitted, list | tuple | np.ndarray):
        return [*map(_settings, fitted)]
    return f"{fitted:.12g}" if isinstance(fitted, float) else fitted
