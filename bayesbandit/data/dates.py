"""Turning a column of times into POSIX seconds, without guessing the order of day and month."""

import numpy as np
import pandas as pd

from bayesbandit.data.files import Fault, quoted

_COMPACT = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_YEAR_LAST = r"(?<![\d:./-])(\d\d?)[./-] ?(\d\d?)[./-] ?\d\d"
# pandas would complete "10:30" from today's date.
_WHOLE_DATE = r"\d[./-] ?\d+[./-] ?\d|(?i:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec).*\d\d"


def seconds(column: pd.Series, fault: Fault) -> np.ndarray:
    """Float64 POSIX seconds of numbers, datetimes or dates in text. Without a zone, it is UTC."""

    def refuse(wrong: pd.Series, cause: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            raise fault(row, f"holds {quoted(column.iloc[[row]].tolist()[0])}, which {cause}")

    def parse(cells: pd.Series, format: str | None, dayfirst: bool = False) -> pd.Series:
        dates = pd.to_datetime(cells, format=format, dayfirst=dayfirst, utc=True, errors="coerce")
        return (dates - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(1, "s")

    cells = column.reset_index(drop=True)
    text = cells.astype(str).where(cells.notna(), "").str.strip()
    if (blank := text == "").any():
        raise fault(int(blank.argmax()), "is blank")
    if text.str.fullmatch(_COMPACT).all():
        values = parse(text, "%Y%m%d")
    elif text.str.fullmatch(r"[+-]?\d+\.?\d*([eE][+-]?\d+)?|-?inf").all():
        values = text.astype(float)
        refuse(values.abs() >= 1e11, "is too large for seconds. Divide milliseconds by 1000")
        days = values.between(36_526, 54_789) & (cells.dtype.kind == "O")  # From 2000 to 2050.
        refuse(days & days.all(), "may count days. Format it as dates, or pass a numeric DataFrame")
    else:
        refuse(~text.str.contains(_WHOLE_DATE), "is not a date such as 2024-01-31 14:30")
        values = parse(text, "ISO8601")
        # POSIX, and so pandas, takes GMT+2 to be west of Greenwich.
        rest = text[values.isna()].str.replace(r"(GMT|UTC)([+-])", r"\2", regex=True)
        first, second = (x for _, x in rest.str.extract(_YEAR_LAST).astype(float).items())
        days, months = ((x > 12).reindex(text.index, fill_value=False) for x in (first, second))
        if days.any() and months.any():
            later = days if days.argmax() > months.argmax() else months
            refuse(later, "has day and month in another order than the rows above")
        if not (days.any() or months.any()):
            unsure = ((first - second).abs() > 0).reindex(text.index, fill_value=False)
            refuse(unsure, "may have the day or the month first. Write dates as 2024-01-31")
        for year_last, dates in rest.groupby(first.notna()):
            values[dates.index] = parse(dates, "mixed", bool(year_last and days.any()))
    # A date without a year is given the year 1.
    refuse(~(values > -1e10), "is not a date such as 2024-01-31 14:30 or 2024-01-31 14:30-05:00")
    return values.to_numpy(np.float64, copy=True)
