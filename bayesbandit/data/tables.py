"""The one reader of tables: logs and edge lists, from text, workbooks, Parquet or a DataFrame."""

import copy
import os
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from bayesbandit.core.errors import DataError
from bayesbandit.core.lazy import pd
from bayesbandit.data.files import Fault, FilePath, one_line, opening, quoted
from bayesbandit.data.headers import Columns, locate
from bayesbandit.data.labels import tidy

_PARQUET = (".parquet", ".parq", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_NOT_READ = (".numbers", ".gz", ".bz2", ".xz", ".zip", ".zst")


def read_table(
    source: "pd.DataFrame | FilePath", columns: Columns, optional: Columns = ()
) -> "InputTable":
    """Read the named columns of a DataFrame, or of a CSV, TSV, workbook or Parquet file.

    Names match whatever their case, spaces and underscores. A tuple stands for synonyms: the
    earliest that is present is read, under the tuple's first name. Every failure, here and in the
    table's methods, is a one-line `DataError`.
    """
    from bayesbandit.data import delimited, workbooks

    if isinstance(source, pd.DataFrame):
        return InputTable("DataFrame", source, columns, optional)
    if not isinstance(source, str | os.PathLike):
        raise DataError(f"Expected a pandas DataFrame or a path, got {type(source).__name__}.")
    if (suffix := Path(source).suffix.lower()) in _NOT_READ:
        raise DataError(f"{source}: {suffix} files are not read. Save it as plain CSV or Parquet.")
    if suffix in _PARQUET:
        return InputTable(str(source), _read_parquet(source, columns, optional), columns, optional)
    read = workbooks.read_workbook if suffix in _WORKBOOKS else delimited.read_delimited
    frame, separator = read(source, columns, optional)
    if (frame.iloc[:, 0].str.isspace() | (frame.iloc[:, 0] == "")).any():
        frame = frame[np.any([cells.str.strip() != "" for _, cells in frame.items()], axis=0)]
    return InputTable(str(source), frame, columns, optional, separator)


class InputTable:
    """A frame's columns, under the names that were asked for.

    Messages call the source `name`, and a row `noun` with its index. `separator` is the file's.
    """

    def __init__(
        self,
        name: str,
        frame: "pd.DataFrame",
        columns: Columns,
        optional: Columns = (),
        separator: str = ",",
        noun: str = "row",
    ) -> None:
        self.name, self._index, self.separator, self._noun = name, frame.index, separator, noun
        places = locate(list(frame.columns), columns, optional, name)
        self._cells = {column: frame.iloc[:, place] for column, place in places.items()}

    def __len__(self) -> int:
        return len(self._index)

    def __contains__(self, column: object) -> bool:
        return column in self._cells

    def where(self, i: int) -> str:
        """Where the user finds data row `i`, counted from 0."""
        place = f", {self._noun} {quoted(self._index[[i]].tolist()[0])}"
        return self.name + place * bool(self._noun)

    def fault(self, column: str) -> Fault:
        """Makes the error for a cell of `column`."""
        heading = quoted(self._cells[column].name)
        return lambda i, cause: DataError(f"{self.where(i)}: column {heading} {cause}.")

    def labels(self, column: str) -> tuple[np.ndarray, list[Any]]:
        """Codes of shape (rows,) and the distinct values they index, in order of appearance.

        Texts that look alike, differing only in padding or in repeated spaces, are one value.
        """
        try:
            codes, found = (cells := self._cells[column]).factorize()
        except (TypeError, NotImplementedError):
            row = next((i for i, value in enumerate(cells) if value.__hash__ is None), 0)
            cause = f"holds a whole {type(cells.iloc[row]).__name__}, not a single value"
            raise self.fault(column)(row, cause) from None
        places: dict[Any, tuple[int, Any]] = {"": (-1, "")}
        merged = [
            places.setdefault(tidy(x) if isinstance(x, str) else x, (len(places) - 1, x))[0]
            for x in found.tolist()
        ]
        codes = np.array([*merged, -1])[codes]
        if (codes < 0).any():
            raise self.fault(column)(int(codes.argmin()), "is blank")
        values = [value for _, value in places.values()][1:]
        return codes, [normalize("NFC", x.strip()) if isinstance(x, str) else x for x in values]

    def numbers(self, column: str, allow_blank: bool = False, count: bool = False) -> np.ndarray:
        """Float64 values of shape (rows,), with NaN for blanks. Yes is 1, and No is 0.

        Say `count` if only whole numbers make sense: 1,234 then has one reading.
        """
        from bayesbandit.data.numerals import parse_numbers

        if (cells := self._cells[column]).dtype.kind in "biuf":
            values = cells.to_numpy(np.float64, na_value=np.nan, copy=True)
        else:
            fault, others = self.fault(column), [*self._cells.values()]
            values = parse_numbers(cells, fault, self.separator, count, allow_blank, others)
        if not allow_blank and np.isnan(values).any():
            raise self.fault(column)(int(np.isnan(values).argmax()), "is blank")
        return values

    def seconds(self, column: str, allow_blank: bool = False) -> np.ndarray:
        """Float64 POSIX seconds of shape (rows,), from numbers or dates, with NaN for blanks."""
        from bayesbandit.data.dates import seconds

        cells, fault, values = self._cells[column], self.fault(column), np.full(len(self), np.nan)
        filled = cells.notna() & (cells.astype(str).str.strip() != "") | (not allow_blank)
        if len(rows := np.flatnonzero(filled)):
            values[rows] = seconds(cells.iloc[rows], lambda i, cause: fault(int(rows[i]), cause))
        return values

    def below(self, column: str, example: str) -> "InputTable":
        """One column, with an example above its first row to settle how its text is read."""
        twin, cells = copy.copy(self), self._cells[column]
        twin._index = self._index[:1].append(self._index)
        twin._cells = {column: pd.Series([example, *cells], name=cells.name, dtype=object)}
        return twin

    def cells(self, column: str) -> "pd.Series":
        """A column as it was given."""
        return self._cells[column]


def _read_parquet(path: FilePath, columns: Columns, optional: Columns) -> "pd.DataFrame":
    import pyarrow as pa
    import pyarrow.parquet as pq

    with opening(path) as file, file.open("rb") as stream:
        try:
            header = (parquet := pq.ParquetFile(stream)).schema_arrow.names
            names = {header[i] for i in locate(header, columns, optional, str(path)).values()}
            frame = parquet.read(sorted(names)).to_pandas(ignore_metadata=True)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{path}: not a readable Parquet file ({one_line(error)}).") from None
    return frame.set_axis(frame.index + 1)
