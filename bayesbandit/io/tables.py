"""The one reader of tables: logs and edge lists, from CSV, TSV, Parquet or a DataFrame."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbandit.errors import DataError
from bayesbandit.io.dates import seconds
from bayesbandit.io.delimited import Delimited, read_delimited
from bayesbandit.io.files import FilePath, one_line, opening, quoted
from bayesbandit.io.headers import Column, locate
from bayesbandit.io.labels import tidy
from bayesbandit.io.numerals import factorise, parse_numbers

if TYPE_CHECKING:
    import pandas as pd

_PARQUET = (".parquet", ".parq", ".pq")
_NOT_TEXT = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".gz", ".bz2", ".xz", ".zip", ".zst")


def read_table(
    source: pd.DataFrame | FilePath, columns: Sequence[Column], optional: Sequence[Column] = ()
) -> Table:
    """Read the named columns of a DataFrame, or of a CSV, TSV or Parquet file.

    Names match whatever their case, spaces and underscores. A tuple stands for synonyms: the
    earliest that is present is read, under the tuple's first name. Every failure, here and in the
    table's methods, is a one-line `DataError`.
    """
    if not isinstance(source, str | os.PathLike):
        return _from_frame(source, columns, optional)
    suffix = Path(source).suffix.lower()
    if suffix in _PARQUET:
        return _from_parquet(source, columns, optional)
    if suffix in _NOT_TEXT:
        raise DataError(f"{source}: {suffix} files are not read. Save it as plain CSV or Parquet.")
    file = read_delimited(source, columns)
    return _TextTable(
        file, locate(file.header, columns, optional, f"{source}, row {file.header_line}")
    )


class Table(ABC):
    """Columns under the names that were asked for. `name` is the source's, for messages."""

    def __init__(self, name: str, headings: dict[str, Any], length: int) -> None:
        self.name = name
        self._headings = headings
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __contains__(self, column: object) -> bool:
        return column in self._headings

    def labels(self, column: str) -> tuple[np.ndarray, list[Any]]:
        """Codes of shape (rows,) and the distinct values they index, in order of appearance."""
        codes, distinct = self._factorise(column)
        blank = codes < 0
        for code, value in enumerate(distinct):
            if isinstance(value, str) and not value.strip():
                blank |= codes == code
        self._refuse_blanks(column, blank)
        return codes, distinct

    def numbers(self, column: str, allow_blank: bool = False) -> np.ndarray:
        """Float64 values of shape (rows,). TRUE is 1, FALSE is 0, and infinities are kept."""
        values = self._numbers(column)
        if not allow_blank:
            self._refuse_blanks(column, np.isnan(values))
        return values

    def seconds(self, column: str) -> np.ndarray:
        """Float64 POSIX seconds of shape (rows,), from numbers or dates."""
        import pandas as pd

        codes, distinct = self.labels(column)
        return seconds(pd.Series(distinct).iloc[codes], self._fault(column))

    @abstractmethod
    def where(self, i: int) -> str:
        """Where the user finds data row `i`, counted from 0. Slow: call it only on failure."""

    @abstractmethod
    def _factorise(self, column: str) -> tuple[np.ndarray, list[Any]]:
        """Codes, negative for missing values, and distinct values."""

    @abstractmethod
    def _numbers(self, column: str) -> np.ndarray:
        """Values, with NaN for blanks."""

    def _fault(self, column: str) -> Callable[[int, str], DataError]:
        heading = quoted(self._headings[column])
        return lambda i, cause: DataError(f"{self.where(i)}: column {heading} {cause}.")

    def _refuse_blanks(self, column: str, blank: np.ndarray) -> None:
        if blank.any():
            raise self._fault(column)(int(blank.argmax()), "is blank")


class _TextTable(Table):
    def __init__(self, file: Delimited, places: dict[str, int]) -> None:
        cells = file.columns([*places.values()] or [0])
        headings = {name: file.header[place].strip() for name, place in places.items()}
        super().__init__(file.name, headings, len(next(iter(cells.values()))))
        self._file = file
        self._cells = {name: cells[place] for name, place in places.items()}

    def where(self, i: int) -> str:
        return f"{self.name}, row {self._file.line(int(i))}"

    def _factorise(self, column: str) -> tuple[np.ndarray, list[Any]]:
        codes, distinct = factorise(self._cells[column])
        typed = distinct.to_pylist()
        places: dict[str, int] = {}
        merged = [places.setdefault(tidy(text), len(places)) for text in typed]
        return codes if len(places) == len(typed) else np.array(merged)[codes], list(places)

    def _numbers(self, column: str) -> np.ndarray:
        return parse_numbers(
            self._cells[column], self._fault(column), plain_point=self._file.separator != ";"
        )


class _FrameTable(Table):
    def __init__(self, name: str, frame: pd.DataFrame, places: dict[str, int]) -> None:
        headings = {column: frame.columns[place] for column, place in places.items()}
        super().__init__(name, headings, len(frame))
        self._index = frame.index
        self._series = {column: frame.iloc[:, place] for column, place in places.items()}

    def where(self, i: int) -> str:
        return f"{self.name}, row {quoted(self._index[[i]].tolist()[0])}"

    def _factorise(self, column: str) -> tuple[np.ndarray, list[Any]]:
        series = self._series[column]
        try:
            codes, distinct = series.factorize()
        except (TypeError, NotImplementedError):
            row = next((i for i, value in enumerate(series) if value.__hash__ is None), 0)
            cause = f"holds a whole {type(series.iloc[row]).__name__}, not a single value"
            raise self._fault(column)(row, cause) from None
        return codes, distinct.tolist()

    def _numbers(self, column: str) -> np.ndarray:
        import pyarrow as pa

        series = self._series[column]
        if series.dtype.kind in "biuf":
            return series.to_numpy(np.float64, na_value=np.nan, copy=True)
        codes, distinct = self._factorise(column)
        fault = self._fault(column)
        values = parse_numbers(
            pa.chunked_array([[str(value) for value in distinct]], pa.string()),
            lambda code, cause: fault(int((codes == code).argmax()), cause),
        )
        return np.append(values, np.nan)[codes]


def _from_frame(frame: Any, columns: Sequence[Column], optional: Sequence[Column]) -> Table:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise DataError(
            "Expected a pandas DataFrame or the path of a CSV or Parquet file, "
            f"got {type(frame).__name__}."
        )
    name = "DataFrame"
    return _FrameTable(name, frame, locate(list(frame.columns), columns, optional, name))


def _from_parquet(path: FilePath, columns: Sequence[Column], optional: Sequence[Column]) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with opening(path) as file, file.open("rb") as stream:
        try:
            parquet = pq.ParquetFile(stream)
            header = parquet.schema_arrow.names
            places = locate(header, columns, optional, str(path))
            wanted = sorted({header[place] for place in places.values()})
            frame = parquet.read(wanted).to_pandas(ignore_metadata=True)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{path}: not a readable Parquet file ({one_line(error)}).") from None
    frame.index += 1
    places = {name: frame.columns.get_loc(header[place]) for name, place in places.items()}
    return _FrameTable(str(path), frame, places)
