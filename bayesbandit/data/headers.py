"""Finding the wanted columns among the names in a header."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from bayesbandit.core.errors import DataError
from bayesbandit.data.files import quoted
from bayesbandit.data.labels import plain

# A name, or a tuple of synonyms in order of preference, known afterwards by the first.
Column = str | tuple[str, ...]
Columns = Sequence[Column]

HEADER_ROWS = 50


def fold(name: object) -> str:
    """A name without its case, spaces, underscores and hyphens."""
    return plain(str(name)).replace("_", "").replace("-", "")


@lru_cache(64)
def _folded(header: tuple[str, ...]) -> list[str]:
    return [*map(fold, header)]


def _synonyms(column: Column) -> tuple[str, ...]:
    return column if isinstance(column, tuple) else (column,)


def _candidates(header: Sequence[Any], column: Column) -> list[int]:
    """The places that answer to the first synonym present. An exact spelling wins."""
    folded = _folded(tuple(map(str, header)))
    for name in _synonyms(column):
        key = fold(name)
        if places := [place for place, cell in enumerate(folded) if cell == key]:
            return [place for place in places if str(header[place]).strip() == name] or places
    return []


def likeness(row: Sequence[str], columns: Columns) -> tuple[int, int]:
    """How many of `columns` a row names, and its width. The header is the row that leads."""
    named = sum(bool(cell.strip()) for cell in row)
    # pandas gives its index no name.
    unnamed_index = 0 < named == len(row) - 1 and not row[0].strip()
    return sum(bool(_candidates(row, column)) for column in columns), named + unnamed_index


def locate(
    header: Sequence[Any], columns: Columns, optional: Columns, where: str
) -> dict[str, int]:
    """The place in `header` of each of `columns`, and of those of `optional` that it has."""
    found = {}
    for column in (*columns, *optional):
        names, places = _synonyms(column), _candidates(header, column)
        if len(places) > 1:
            raise DataError(
                f"{where}: duplicate column {quoted(header[places[0]])} (columns {places[0] + 1} "
                f"and {places[1] + 1}). Rename or remove one."
            )
        if places:
            found[names[0]] = places[0]
        elif column in columns:
            present = [quoted(cell) for cell in header if str(cell).strip()]
            present[20:] = [f"and {len(present) - 20} more"] * (len(present) > 20)
            raise DataError(
                f"{where}: no column {' or '.join(map(repr, names))}. "
                f"The columns are: {', '.join(present) or 'none'}."
            )
    return found
