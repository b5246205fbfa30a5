"""Columns whose cells hold lists, and arrays that are spread over several columns."""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesbandit.core.casting import as_numbers
from bayesbandit.core.errors import DataError
from bayesbandit.data.tables import InputTable


def distinct(
    table: InputTable, column: str, read: Callable[[Any], Any] = lambda cell: cell
) -> tuple[np.ndarray, list[Any]]:
    """Each row's code, and `read` of each distinct cell. Text is taken as a Python literal."""
    codes, found = table.labels(column)
    return codes, each(
        table, codes, found, lambda x: read(_literal(x) if isinstance(x, str) else x)
    )


def each(
    table: InputTable, codes: np.ndarray, found: list[Any], read: Callable[[Any], Any]
) -> list[Any]:
    """`read` of the value of each code. A `DataError` names the first row that has that code."""
    values = []
    for code, cell in enumerate(found):
        try:
            values.append(read(cell))
        except DataError as error:
            raise DataError(f"{table.where((codes == code).argmax())}: {error}") from None
    return values


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        raise DataError(f"{text[:60]!r} is not a list, such as [1, 2].") from None


def numbers(
    table: InputTable, columns: Any, shape: tuple[int, ...], dtype: Any = float
) -> np.ndarray:
    """From one column for each element, or from one column of lists."""
    listed = list(columns) if isinstance(columns, list | tuple) else [columns]
    size = int(np.prod(shape))
    if len(listed) == size:
        count = np.issubdtype(dtype, np.integer)
        parts = [table.numbers(column, allow_blank=True, count=count) for column in listed]
        return np.stack(parts, 1).reshape(-1, *shape)
    if len(listed) != 1:
        raise DataError(f"{size} columns are needed for the shape {shape}, not {listed}.")
    codes, values = distinct(table, listed[0], lambda x: as_numbers(x, repr(listed[0]), shape))
    return np.reshape(values, (-1, *shape))[codes]
