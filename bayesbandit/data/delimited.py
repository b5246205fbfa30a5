"""Splitting CSV and TSV text into columns of cells. Only a read imports this, and so pandas."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from bayesbandit.core.errors import DataError
from bayesbandit.data.files import FilePath, read_text
from bayesbandit.data.headers import HEADER_ROWS, Columns, likeness, locate

_LINE = re.compile(r".*\n|.+")


def read_delimited(path: FilePath, columns: Columns, optional: Columns) -> tuple[pd.DataFrame, str]:
    """The wanted columns as text, indexed by line as in an editor, and the file's separator."""
    text = read_text(path)
    if not text or text.isspace():
        raise DataError(f"{path}: the file is empty.")
    separator, header, above = _header(text, columns)
    if "\0" in "".join(header):
        raise DataError(f"{path}, row {above + 1}: a quotation mark is never closed.")
    places = sorted({*locate(header, columns, optional, f"{path}, row {above + 1}").values()})
    above += 1 + "".join(header).count("\n")
    start = sum(len(line[0]) for line in islice(_LINE.finditer(text), above))

    # Trailing separators are harmless when every row has them. On one row alone they show that
    # its cells have shifted.
    named = max((place + 1 for place, cell in enumerate(header) if cell.strip()), default=1)
    content = re.compile(rf'[^\s"{separator}]').search(text, start)
    first = _first_row(text, text.rfind("\n", 0, content.start()) + 1, separator) if content else []
    width = len(first if len(first) >= named and not "".join(first[named:]).strip() else header)

    # The first added row sets the width. A quotation mark that is never closed swallows the last.
    added = separator.join("\0" * width)
    body = "".join([added, "\n", text[start:], "\n" * (text[-1] != "\n"), added])
    table, ragged = _parse(body, separator, [*places, *range(len(header), width)])
    spans = np.ones(len(table) + len(ragged), int)
    kept = np.delete(np.arange(len(spans)), [row.number - 1 for row in ragged])
    if '"' in body and len(spans) <= body.count("\n"):
        for cells in _parse(body, separator, range(width))[0].columns:
            spans[kept] += pc.count_substring(cells, "\n").to_numpy()
    lines = above + spans.cumsum() - spans
    frame = pd.DataFrame(dict(enumerate(x.to_pandas() for x in table.columns)))

    spare = frame.iloc[:-1, len(places) : len(places) + width - len(header)].items()
    wrong = [(row.number - 1, row.actual_columns) for row in ragged if re.search(r"\w", row.text)]
    wrong += [(row, width) for _, x in spare for row in kept[:-1][x.str.strip() != ""][1:]]
    if (len(table) < 2 or frame.iloc[-1, 0] != "\0") and all(i == len(spans) - 1 for i, _ in wrong):
        raise DataError(f"{path}, row {lines[-1]}: a quotation mark is never closed.")
    if wrong:
        row, found = min(wrong)
        raise DataError(
            f"{path}, row {lines[row]}: {found} cell{'s' * (found != 1)} where the header has "
            f"{named}. Rows need the same cells, with quotes around any that holds {separator!r}."
        )
    frame = frame.iloc[1:-1, : len(places)].set_axis(lines[kept[1:-1]])
    return frame.set_axis([header[place].strip() for place in places], axis=1), separator


def _header(text: str, columns: Columns) -> tuple[str, list[str], int]:
    """The separator, the first row that names the most of `columns`, and the lines above it."""
    best: tuple[tuple[int, int], str, list[str], int] = (-1, 0), ",", [], 0
    for above, line in enumerate(islice(_LINE.finditer(text), HEADER_ROWS)):
        for separator in ",;\t|":
            row = _first_row(text, line.start(), separator)
            if (score := likeness(row, columns)) > best[0]:
                best = score, separator, row, above
        if best[0] >= (len(columns), 1):
            break
    return best[1:]


def _first_row(text: str, start: int, separator: str) -> list[str]:
    lines = [line[0] for line in islice(_LINE.finditer(text, start), HEADER_ROWS)]
    # A quotation that is left open ends in the added line, and so holds its NUL.
    return [x[0].as_py() for x in _parse("".join([*lines, '\n\0"\n']), separator)[0].columns]


def _parse(text: str, separator: str, places: Sequence[int] = ()) -> tuple[pa.Table, list[Any]]:
    """The rows as wide as the first, at `places` or whole, and Arrow's account of the others."""
    if '"' in text and ' "' in text:  # Arrow would keep such quotation marks in the cell.
        text = re.sub(rf'(?<![^\n{separator}]) *("(?:[^"]+|"")*+")', r"\1", text)
    ragged: dict[Any, str] = {}
    reading = csv.ReadOptions(use_threads=False, block_size=1 << 30, autogenerate_column_names=True)
    parsing = csv.ParseOptions(delimiter=separator, newlines_in_values=True)
    parsing.ignore_empty_lines = False
    parsing.invalid_row_handler = lambda row: ragged.setdefault(row, "skip")
    types = {f"f{place}": pa.string() for place in places or range(text.count(separator) + 1)}
    converting = csv.ConvertOptions(include_columns=[*types] * bool(places), column_types=types)
    return csv.read_csv(pa.py_buffer(text.encode()), reading, parsing, converting), [*ragged]
