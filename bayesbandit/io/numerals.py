"""Turning a column of text into numbers, without guessing what a comma or a point means."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from bayesbandit.io.files import Fault, quoted

if TYPE_CHECKING:
    import pandas as pd

TRUTH = {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}
UNIT = r"(?:[a-z]{0,2}[$£€¥₹₩₽₺₪₫₱฿]|usd|eur|gbp|chf|kr|zł|%)"
_MISSING = ["na", "n/a", "#n/a", "nan", "null", "-"]
_SPACE = "[ \xa0\u2009\u202f]"
_OTHER = {".": ",", ",": "."}


def _number(mark: str) -> str:
    """A number with this decimal mark. Digits group in threes, or in twos as in India."""
    groups = (f"[{_OTHER[mark]}]", "['\u2019]", _SPACE)
    whole = "|".join(rf"[1-9]\d{{0,2}}(?:{x}\d{{2,3}})*{x}\d{{3}}" for x in groups)
    digits = rf"(?:\d+|{whole})(?:[{mark}]\d*)?|[{mark}]\d+"
    return rf"[+-]?(?:(?:{digits})(?:e[+-]?\d{{1,4}})?|inf|infinity)".replace(r"\d", "[0-9]")


NUMBER = {mark: _number(mark) for mark in ".,"}


def parse_numbers(
    cells: pd.Series,
    fault: Fault,
    separator: str = ",",
    count: bool = False,
    allow_blank: bool = False,
    others: Iterable[pd.Series] = (),
) -> np.ndarray:
    """Float64 values of `cells`, with NaN for the blank ones.

    The decimal mark is the one under which the whole column reads. Where both do, as for 1,234,
    it follows from the file's `separator`, from the column being a `count`, or from the `others`.
    """
    if separator == "," and cells.dtype == "str":
        with suppress(ValueError):  # A cast that fails is slow, so the first rows go first.
            for part in (cells.iloc[:100], cells):
                quick = part.astype("float64[pyarrow]").to_numpy(np.float64, copy=True)
            if not np.isnan(quick).any():
                return quick
    codes, typed = cells.astype(str).fillna("").factorize()

    def refuse(wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            row = int(wrong[codes].argmax())
            raise fault(row, f"holds {quoted(typed[codes[row]])}, which {cause}")

    text, scale = typed, 1
    if text.str.contains("[^0-9.,e+-]|^-$").any():
        text = text.str.strip().str.lower().str.replace("−", "-")
        for word, number in (TRUTH | dict.fromkeys(_MISSING if allow_blank else (), "")).items():
            text = text.where(text != word, number)
        units = text.str.replace(f"^.*?({UNIT}).*$|^.*$", r"\1", regex=True)
        unit = next((unit for unit in units.unique() if unit), "")
        bare = (units == "") & ((unit != "%") | text.isin(["", "0"]))
        refuse((units != unit) & ~bare, f"is not in {unit!r} as other rows are")
        scale = 100 if unit == "%" else 1
        text = text.str.replace(rf"^([-+(]?){UNIT}{_SPACE}?(.)", r"\1\2", regex=True)
        text = text.str.replace(rf"(\d){_SPACE}?{UNIT}(\)?)$", r"\1\2", regex=True)
        text = text.str.replace(r"^\((.+)\)$", r"-\1", regex=True)

    fits = _fits(text)
    refuse(~(fits["."] | fits[","]), "is not a number")
    marks = [mark for mark in fits if fits[mark].all()]
    if not marks:
        earlier = max(fits.values(), key=np.argmin)
        refuse(~earlier, "has another decimal mark than the rows above. Use only commas or points")
    if len(marks) == 2 and (unsure := text.str.contains("[.,]")).any():
        seen = "," if text.str.contains(",").any() else "."
        # Whole numbers can be printed with three decimals, but then all of them are.
        padded = seen == ".,"[separator == ";"] and text.str.endswith(f"{seen}000").all()
        if separator == "," and (seen == "." or typed.str.match("[-(]?[$£€¥₹]").any()):
            marks = ["."]
        elif count and not padded:
            marks = [_OTHER[seen]]
        else:
            shown = [_fits(other.dropna().astype(str).drop_duplicates()) for other in others]
            marks = [m for m in ".," if any(x[m].all() and not x[_OTHER[m]].all() for x in shown)]
        remedy = f"Remove the {seen!r} if it marks thousands, or add a last 0 if it marks decimals"
        refuse(unsure & (len(marks) != 1), f"is ambiguous. {remedy}")
    text = text.str.replace(f"[^0-9a-z{marks[0]}+-]", "", regex=True).str.replace(",", ".")
    values = text.where(text != "").astype("float64[pyarrow]")
    return values.to_numpy(np.float64, na_value=np.nan)[codes] / scale


def _fits(text: pd.Index | pd.Series) -> dict[str, np.ndarray]:
    """For each decimal mark, which cells are blank or numbers under it."""
    return {mark: np.asarray(text.str.fullmatch(f"(?:{x})?")) for mark, x in NUMBER.items()}
