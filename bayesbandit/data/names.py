"""Arms and nodes that only a file names, where a slip or a row of totals would add one."""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from bayesbandit.core.errors import DataError
from bayesbandit.data.files import quoted
from bayesbandit.data.labels import NUMBER, as_number, plain, tidy
from bayesbandit.data.tables import InputTable

# Three zeros may be thousands.
WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,99})(?:[.,](?!000$)0+)?")
SUMMARY = re.compile(r"(?i)(grand ?|sub[- ]?)?totals?:?|sum|average|mean")
_TOTAL = re.compile(r"(?i)\b(\w*totals?|sum|summe|all|overall|combined|\w*gesamt|\w*ergebnis)\b")
_NUMERAL = re.compile(r"((?:^-)?[0-9]+(?:[.,][0-9]+)*)")


def arm_labels(table: InputTable, column: str, ordered: bool = False) -> list[Any]:
    """The column's labels in natural order: 9.99 before 14.99, and "5 mg" before "10 mg".

    Text becomes numbers only if they read back the same, so "007" and "1.10" stay text. If the
    arms must be `ordered`, labels are refused whose order turns on what a comma or a point means.
    """
    codes, labels = table.labels(column)
    if not all(isinstance(label, str) for label in labels):
        return sorted(labels)
    labels, first = [tidy(label) for label in labels], np.unique(codes, return_index=True)[1]
    if all(whole := [WHOLE.fullmatch(label) for label in labels]):
        return sorted({int(match[1]) for match in whole if match})
    refuse_twins(labels, where := lambda label: table.where(first[labels.index(label)]))
    values = {}
    with suppress(DataError):
        values = dict(zip(labels, table.numbers(column)[first].tolist(), strict=True))
    if values and all(map(_NUMERAL.search, labels)):
        if all(label in (repr(x), f"{x:.0f}") for label, x in values.items()):
            return sorted(set(values.values()))
        refuse_twins([label for label in labels if not re.match(r"0\d", label)], where, values.get)
        return sorted(labels, key=values.__getitem__)
    numerals = _NUMERAL.findall("\n".join(labels))
    marks = "." if table.separator == "," and "," not in "".join(numerals) else ".,"
    fitting = [mark for mark in marks if all(re.fullmatch(NUMBER[mark], x) for x in numerals)]
    orders = [sorted(labels, key=lambda x: _natural(x, mark)) for mark in fitting or [""]]
    if ordered and orders[0] != orders[-1]:
        label = next(x for x in labels if re.search(r"[0-9][.,][0-9]", x))
        raise DataError(
            f"{where(label)}: {quoted(label)} may have thousands or decimals, so the arms' order "
            "is unclear. Give --model a Problem that lists them."
        )
    return orders[0]


def refuse_twins(labels: Iterable[str], where: Callable[[str], str], key: Callable = plain) -> None:
    """Bridge and bridge may be one name or two, and so may 1.1 and 1.10."""
    seen: dict[Any, str] = {}
    for label in labels:
        if (twin := seen.setdefault(key(label), label)) != label:
            raise DataError(
                f"{where(label)}: {quoted(label)} looks like another spelling of {quoted(twin)}. "
                "Spell them alike, or if they are two, rename one."
            )


def refuse_totals(
    table: InputTable, column: str, amounts: Sequence[np.ndarray], arms: Container[Any] = ()
) -> None:
    """Refuse a label, other than `arms`, whose rows sum up the others by name or by `amounts`."""
    codes, labels = table.labels(column)
    if len(labels) < 2:
        return
    rows, sizes = np.nan_to_num(np.stack(amounts or [0.0 * codes], 1), posinf=0), np.bincount(codes)
    sums = np.stack([np.bincount(codes, x) for x in rows.T], 1)
    named = np.array([bool(_TOTAL.search(str(label))) for label in labels])
    # A total of distinct visitors falls a little short of the sum.
    slack = np.where(named, 0.05, 1e-6)[:, None]
    half, third = (np.isclose(n * sums, sums.sum(axis=0), slack).all(axis=1) for n in (2, 3))
    running = np.vstack([0 * rows[:1], rows.cumsum(axis=0)])

    def subtotal(i: int, least: int = 1) -> bool:
        """Whether row `i` sums a run of at `least` so many rows just above or below it."""
        above, below = running[i] - running[:i][::-1], running[i + 2 :] - running[i + 1]
        return any(np.isclose(x[least - 1 :], rows[i]).all(axis=1).any() for x in (above, below))

    # By chance two arms tie, 1 + 2 is 3, and one arm has half the successes.
    filled, peak = np.bincount(codes, rows.any(axis=1)), sums.max(axis=1)
    total = half & ((sizes == 1) | (len(amounts) > 1)) & (filled.sum() >= 3 * filled)
    total &= peak >= (2 if filled.sum() > 3 else 10)
    # Beside subtotals, a grand total is a third of its column.
    for code in np.flatnonzero(third & (sizes == 1) & (peak >= 10)):
        largest = np.argsort(-rows[:, -1])[:20]
        total[code] |= any(subtotal(i, 2) for i in largest if codes[i] != code)
    for code in np.flatnonzero(named & (peak > sizes)):
        total[code] |= all(map(subtotal, np.flatnonzero(codes == code)[:20]))
    for code in codes[[0, -1]]:
        total[code] |= sizes[code] == 1 and bool(SUMMARY.fullmatch(tidy(str(labels[code]))))
    if found := [code for code in np.flatnonzero(total) if labels[code] not in arms]:
        raise DataError(
            f"{table.where(int((codes == found[0]).argmax()))}: {quoted(labels[found[0]])} looks "
            "like a row of totals. Remove it, or if it is an arm, list it in the Problem or target."
        )


def _natural(label: str, mark: str) -> list[Any]:
    """Text and numbers in turn. With no decimal `mark`, 1.2.10 is three numbers."""
    parts = (_NUMERAL if mark else re.compile("([0-9]+)")).split(label)
    return [as_number(part, mark) if i % 2 else part for i, part in enumerate(parts)]
