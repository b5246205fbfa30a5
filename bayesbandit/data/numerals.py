"""Turning a column of text into numbers, without guessing what a comma or a point means."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesbandit.data.files import Fault, quoted
from bayesbandit.data.labels import NUMBER, OTHER, SPACE, TRUTH, UNIT

_MISSING = ["na", "n/a", "#n/a", "nan", "null", "-"]


def parse_numbers(
    cells: pd.Series, fault: Fault, separator: str, count: bool, gaps: bool, others: list[pd.Series]
) -> np.ndarray:
    """Float64 values of `cells`, with NaN for blanks and, if it may have `gaps`, for N/A.

    The decimal mark is the one under which the whole column reads. Where both do, as for 1,234,
    it follows from the file's `separator`, from the column being a `count`, or from the `others`.
    """
    quick = _plain(cells, separator == "," and not count) if len(cells) else None
    if quick is not None and not np.isnan(quick).any():
        return quick
    codes, typed = cells.astype(str).where(cells.notna(), "").factorize()
    typed = typed.str.strip()

    def refuse(wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            row = int(wrong[codes].argmax())
            raise fault(row, f"holds {quoted(typed[codes[row]])}, which {cause}")

    text, scale = typed, 1
    if text.str.contains("[^0-9.,e+-]|^-$").any():
        text = text.str.lower().str.replace("−", "-")
        words = TRUTH | dict.fromkeys(_MISSING if gaps else (), "")
        text = text.where(~(known := text.isin(words)), text.where(known).map(words)).astype(str)
        units = text.str.replace(f"^.*?({UNIT}).*$|^.*$", r"\1", regex=True)
        unit = next((unit for unit in units.unique() if unit), "")
        bare = (units == "") & ((unit != "%") | text.isin(["", "0"]))
        refuse((units != unit) & ~bare, f"is not in {unit!r} as other rows are")
        scale = 100 if unit == "%" else 1
        text = text.str.replace(rf"^({UNIT} *-|- *{UNIT})$", "0", regex=True)  # In accounts.
        text = text.str.replace(rf"^([-+(]?){UNIT}{SPACE}?(.)", r"\1\2", regex=True)
        text = text.str.replace(rf"(\d){SPACE}?{UNIT}(\)?)$", r"\1\2", regex=True)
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
        zeros = text[text != ""].str.endswith(f"{seen}000")
        padded = seen == ".,"[separator == ";"] and zeros.all()
        # A float that was made text may be 2.125, but never 2.000.
        native = separator + seen == ",." and not typed.str.contains("€").any()
        if count and not padded and (zeros.any() or not native):
            marks = [OTHER[seen]]
        elif native or (seen == "," and separator != ";" and typed.str.match("[-(]?[$£€¥₹]").any()):
            marks = ["."]
        else:
            shown = [_fits(x.dropna().astype(str).drop_duplicates().str.strip()) for x in others]
            marks = [m for m in ".," if any(x[m].all() and not x[OTHER[m]].all() for x in shown)]
        remedy = f"Remove the {seen!r} if it marks thousands, or add a last 0 if it marks decimals"
        refuse(unsure & (len(marks) != 1), f"is ambiguous. {remedy}")
    text = text.str.replace(f"[^0-9a-z{marks[0]}+-]", "", regex=True).str.replace(",", ".")
    values = text.where(text != "").astype("float64[pyarrow]")
    return values.to_numpy(np.float64, na_value=np.nan)[codes] / scale


def _plain(cells: pd.Series, point: bool) -> np.ndarray | None:
    """The quick reading of bare numbers, if the first rows or a known `point` settle the mark."""
    head = [str(cell).lower() for cell in cells.iloc[:100]]
    if cells.dtype != "str" or not all(re.fullmatch(" *[0-9.,e+-]+ *", cell) for cell in head):
        return None  # A cast that fails is slow.
    points, commas = (all(re.fullmatch(x, cell.strip()) for cell in head) for x in NUMBER.values())
    text = pa.chunked_array(cells.str.strip() if " " in "".join(head) else cells).combine_chunks()
    # The cells' bytes end to end are several times quicker to search than the cells.
    *layout, data = text.buffers()
    if (points and (point or not commas)) or b"." not in (data := data.to_pybytes()):
        data = pa.py_buffer(data if points else data.replace(b",", b"."))
        text = pa.Array.from_buffers(text.type, len(text), [*layout, data], offset=text.offset)
        with suppress(ValueError):
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    return None


def _fits(text: pd.Index | pd.Series) -> dict[str, np.ndarray]:
    """For each decimal mark, which cells are blank or numbers under it."""
    return {mark: np.asarray(text.str.fullmatch(f"(?:{x})?")) for mark, x in NUMBER.items()}
