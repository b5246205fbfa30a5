"""The kinds of column: how each is read, and which features it gives.

A column's *values* are an array with an entry for each row: floats with NaN for a gap, or objects.
"""

import math
import re
from abc import ABC, abstractmethod
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np

from bayesbandit.core.errors import DataError
from bayesbandit.core.lazy import pd
from bayesbandit.data.labels import NUMBER, TRUTH, plain, tidy
from bayesbandit.data.tables import InputTable

MOST_CATEGORIES = 1000
FARTHEST = 1e8
"""The standard deviations from the examples at which a number is surely a mistake."""
_MANY = 20
_ANSWERS = {"true": "yes", "false": "no"}
_TRUTHS = {word: ["no", "yes"][int(x)] for word, x in (TRUTH | {"0": "0", "1": "1"}).items()}
_DAY, _WEEKDAYS = 86_400, "Thu Fri Sat Sun Mon Tue Wed".split()


class UndefinedError(DataError):
    """A feature has no usable value in a `row`."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


class ColumnBlock(ABC):
    """Some features that are fitted to example values."""

    names: list[str]

    @abstractmethod
    def encode(self, values: np.ndarray) -> np.ndarray:
        """Shaped (rows, features)."""


class Number(ColumnBlock):
    """Standardised, unless always 0 or 1. A gap is the mean, flagged if the examples have any."""

    def __init__(self, name: str, values: np.ndarray) -> None:
        seen = values[~np.isnan(values)]
        self.centre, self.scale, self.flagged = 0.0, 1.0, len(seen) < len(values)
        if not np.isin(seen, (0, 1)).all():
            self.centre = float(seen.mean())
            self.scale = float(seen.std()) if np.ptp(seen) else max(abs(self.centre), 1.0)
        self.filler = float(seen.mean() - self.centre) / self.scale if len(seen) else 0.0
        self.names = [name, *[f"{name}[gap]"] * self.flagged]

    def encode(self, values: np.ndarray) -> np.ndarray:
        gaps = np.isnan(values)
        scaled = np.where(gaps, self.filler, (values - self.centre) / self.scale)
        if (wild := np.abs(scaled) > FARTHEST).any():
            cause = f"{self.names[0]} is {values[wild][0]:g}, which is far beyond the examples"
            raise UndefinedError(int(wild.argmax()), f"{cause}: over {FARTHEST:,.0f} deviations.")
        return np.stack([scaled, gaps], 1) if self.flagged else scaled[:, None]


class Category(ColumnBlock):
    """One feature for each value in the examples, whatever its case and spacing."""

    def __init__(self, name: str, values: np.ndarray) -> None:
        spellings: dict[str, Any] = {}
        keys = {*map(_key, distinct := pd.unique(values).tolist())} - {""}
        # Single letters may be other codes, unless they are just the two of a pair.
        spelt = bool(keys & {"yes", "no"}) or keys in ({"y", "n"}, {"t", "f"})
        self._answers = spelt and keys <= _TRUTHS.keys()
        for value in distinct:
            spellings.setdefault(self._key(value), tidy(value) if isinstance(value, str) else value)
        if len(spellings) > MOST_CATEGORIES:
            raise DataError(
                f"The column {name!r} has {len(spellings):,} different values, over the limit of "
                f"{MOST_CATEGORIES:,} categories. If it identifies rows, leave it out. If it holds "
                f"words or many codes, give text=[{name!r}]."
            )
        self._keys = {key: place for place, key in enumerate(sorted(spellings))}
        # A reader of files may have made the code 007 a number.
        codes = {key.lstrip("0"): place for key, place in self._keys.items() if key.isdecimal()}
        self._keys_or_codes = codes | self._keys
        self._places = {x: self._keys[self._key(x)] for x in distinct if not is_gap(x)}
        self.names = [f"{name}[{spellings[key] if key else 'gap'}]" for key in self._keys]

    def place(self, value: Any) -> int | None:
        """A value's feature, if it has one."""
        place = self._places.get(value)
        return self._keys_or_codes.get(self._key(value)) if place is None else place

    def encode(self, values: np.ndarray) -> np.ndarray:
        codes, distinct = pd.factorize(values)
        places = np.array([*map(self.place, distinct.tolist()), self.place(None)], float)[codes]
        return places[:, None] == np.arange(len(self.names))

    def _key(self, value: Any) -> str:
        key = _key(value)
        return _TRUTHS.get(key, key) if self._answers else key


class Date(ColumnBlock):
    """A trend that ends with the examples, the weekday, and the time of year and of day."""

    def __init__(self, name: str, values: np.ndarray) -> None:
        seen = values[~np.isnan(values)]
        self._ends, self._trend = (seen.min(), seen.max()), Number(name, values)
        cycles = {"year": 365.2425 * _DAY} if np.ptp(seen) >= 360 * _DAY else {}
        cycles |= {"day": _DAY} if np.ptp(seen % _DAY) else {}
        self._periods = np.array([*cycles.values()])
        waves = [f"{wave} {cycle}" for wave in ("sin", "cos") for cycle in cycles]
        self.names = self._trend.names + [f"{name}[{x}]" for x in (*_WEEKDAYS, *waves)]

    def encode(self, values: np.ndarray) -> np.ndarray:
        angles = 2 * np.pi * values[:, None] / self._periods
        weekdays = (values // _DAY % 7)[:, None] == np.arange(7)
        parts = (
            self._trend.encode(values.clip(*self._ends)),
            weekdays,
            np.sin(angles),
            np.cos(angles),
        )
        return np.nan_to_num(np.hstack(parts))


def kind_of(table: InputTable, name: str) -> type[ColumnBlock]:
    """Text counts as numbers or dates only if all of it is. Codes such as 007 are categories."""
    cells = table.cells(name)
    if cells.dtype.kind in "biufm":
        return Number
    if cells.dtype == "category":
        return Category
    filled = [x for x in read(table, name, Category).tolist() if not is_gap(x)]
    if filled and all(isinstance(x, date) or _DATE.match(str(x)) for x in filled):
        return Date
    texts = {x for x in filled if isinstance(x, str) and x.lower() not in ("na", "n/a", "null")}
    if any(re.match(r"0\d", x) for x in texts):
        return Category
    spelt = sum(any(re.fullmatch(x, text.strip()) for x in NUMBER.values()) for text in texts)
    spelt += len({*filled} - texts)
    try:
        if spelt >= _MANY or all(re.search(r"\d", x) for x in texts):
            read(table, name, Number)
            return Number
    except DataError as error:
        if spelt >= 0.9 * len({*filled}):
            raise DataError(
                f"{error} If the column holds codes, make it a pandas category."
            ) from None
    return Category


def telling(table: InputTable, name: str, kind: type[ColumnBlock]) -> str | None:
    """An example that shows the order of day and month, or the decimal mark, if any is needed."""
    if kind is Category or table.cells(name).dtype.kind != "O":
        return None
    for text in (x for x in table.cells(name).drop_duplicates() if isinstance(x, str)):
        if kind is Date and (found := re.match(r"\s*(\d\d?)[./-](\d\d?)[./-]", text)):
            if max(map(int, found.groups())) > 12:
                return text
        elif kind is Number and sum(bool(re.fullmatch(x, text)) for x in NUMBER.values()) == 1:
            return text
    return None


_DATE = re.compile(r"\s*(\d{4}[./-]\d\d?[./-]\d\d?|\d\d?[./-]\d\d?[./-]\d{4})(\W|T|$)")


def read(
    table: InputTable, name: str, kind: type[ColumnBlock], example: str | None = None
) -> np.ndarray:
    """A column's values. `DataError` names the first row that does not suit the kind.

    `example` is the `telling` one, which says how to read text.
    """
    cells = table.cells(name)
    example = example if cells.dtype.kind == "O" and len(cells) else None
    if kind is Number:
        if cells.dtype.kind == "m" or pd.api.types.infer_dtype(cells) == "timedelta":
            return pd.to_timedelta(cells).dt.total_seconds().to_numpy(float)
        try:
            values = table.numbers(name, allow_blank=True)
        except DataError as error:
            if example is None or "is ambiguous" not in str(error):
                raise
            values = table.below(name, example).numbers(name, allow_blank=True)[1:]
        if (wild := np.isinf(values)).any():
            raise table.fault(name)(int(wild.argmax()), "is infinite")
        return values
    if kind is Date:
        shown = table if example is None else table.below(name, example)
        return shown.seconds(name, allow_blank=True)[len(shown) - len(table) :]
    values = cells.to_numpy(object)
    try:
        pd.unique(values)
    except TypeError:
        row = next(i for i, x in enumerate(values) if x.__hash__ is None)
        raise table.fault(name)(row, "holds several values, not one") from None
    return values


def recorded(value: Any) -> Any:
    """A cell as a log keeps it: a number, text, a boolean or None."""
    if type(value) in (str, int, bool):
        return value
    if is_gap(value):
        return None
    if isinstance(value, timedelta | np.timedelta64):
        return pd.Timedelta(value).total_seconds()
    if isinstance(value, np.bool_ | Real):
        return value.item() if isinstance(value, np.generic) else float(value)
    return value.isoformat() if isinstance(value, date) else str(value)


def all_recorded(values: np.ndarray, kind: type[ColumnBlock]) -> list[Any]:
    """`recorded` of a column's values."""
    if kind is Date:
        return [x if (x := recorded(t)) is None else _spelt(x) for t in values.tolist()]
    if kind is Number:
        whole = (values == np.rint(values)).all() and np.abs(values).max(initial=0) < 2**53
        return (
            values.astype(int).tolist()
            if whole
            else [x if x == x else None for x in values.tolist()]
        )
    codes, distinct = pd.factorize(values)
    return np.array([*map(recorded, distinct), None], object)[codes].tolist()


def is_gap(value: Any) -> bool:
    """Whether a cell is empty."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (
        math.isnan(value) if isinstance(value, Real) else pd.isna(value) is True
    )


def _spelt(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _key(value: Any) -> str:
    if is_gap(value):
        return ""
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    key = plain(str(int(value) if whole else value)) or "."
    return _ANSWERS.get(key, key)
