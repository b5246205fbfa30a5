"""Excel and OpenDocument workbooks. Only a read imports this, and so pandas."""

import re

import pandas as pd
from python_calamine import CalamineError

from bayesbandit.core.errors import DataError
from bayesbandit.data.files import FilePath, one_line, opening
from bayesbandit.data.headers import HEADER_ROWS, Columns, likeness, locate


def read_workbook(path: FilePath, columns: Columns, optional: Columns) -> tuple[pd.DataFrame, str]:
    """The wanted columns as text, indexed by row, from the one sheet that has them.

    The separator says how to take 1.234: as between commas, or as between tabs if typed as text.
    """
    with opening(path) as file, file.open("rb") as stream:
        try:
            sheets = pd.read_excel(
                stream, None, header=None, dtype=object, na_filter=False, engine="calamine"
            )
        except CalamineError as error:
            raise DataError(f"{path}: not a readable workbook ({one_line(error)}).") from None
    scores = {
        (name, above): likeness([*map(str, row)], columns)
        for name, sheet in sheets.items()
        for above, row in enumerate(sheet[:HEADER_ROWS].to_numpy())
    }
    if not scores:
        raise DataError(f"{path}: the file is empty.")
    complete = [place for place, (hits, _) in scores.items() if hits == len(columns)]
    name, above = complete[0] if complete else max(scores, key=scores.__getitem__)
    if complete and (other := complete[-1][0]) != name:
        raise DataError(
            f"{path}: the sheets {name!r} and {other!r} both have these columns. Save one by "
            "itself, or pass pandas.read_excel(path, sheet_name=...)."
        )
    places = locate([*sheets[name].iloc[above]], columns, optional, f"{path}, row {above + 1}")
    cells = sheets[name].iloc[above:, [*{*places.values()}]].fillna("")
    typed = "\n".join(cell for cell in cells.to_numpy().flat if isinstance(cell, str))
    separator = "\t" if re.search(r"(?m)^[^\w\n]*[1-9]\d{0,2}\.\d{3}[^\w\n]*$", typed) else ","
    cells = cells.astype(str).set_axis(cells.index + 1)
    return cells.set_axis([*cells.iloc[0].str.strip()], axis=1).iloc[1:], separator
