"""Arms and nodes that only a file names, where a slip or a row of totals would add one."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bayesbandit.errors import DataError
from bayesbandit.io.files import quoted
from bayesbandit.io.labels import plain, tidy
from bayesbandit.io.tables import Table

# Three zeros may be thousands.
WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,99})(?:[.,](?!000$)0+)?")
_SUMMARY = re.compile(r"(grand|sub-?)?totals?:?|sum|average")
_TOTAL = re.compile(r"\b(\w*totals?|sum|summe|all|overall|combined|gesamt)\b", re.IGNORECASE)


def arm_labels(table: Table, column: str) -> list[Any]:
    """The column's labels in natural order: 9.99 before 14.99, and "5 mg" before "10 mg".

    Text becomes numbers only if they read back the same, so "007" and "1.10" stay text.
    """
    codes, labels = table.labels(column)
    if not all(isinstance(label, str) for label in labels):
        return sorted(labels)
    labels, first = [tidy(label) for label in labels], np.unique(codes, return_index=True)[1]
    if all(whole := [WHOLE.fullmatch(label) for label in labels]):
        return sorted({int(match[1]) for match in whole if match})
    refuse_twins(labels, where := lambda label: table.where(first[labels.index(label)]))
    try:
        values = dict(zip(labels, table.numbers(column)[first].tolist(), strict=True))
    except DataError:
        values = {}
    if not values or not all(re.search(r"\d", label) for label in labels):
        return sorted(labels, key=_natural)
    if all(label in (repr(x), f"{x:.0f}") for label, x in values.items()):
        return sorted(set(values.values()))
    refuse_twins([label for label in labels if not re.match(r"0\d", label)], where, values.get)
    return sorted(labels, key=values.__getitem__)


def refuse_twins(labels: Iterable[str], where: Callable[[str], str], key: Callable = plain) -> None:
    """Bridge and bridge may be one name or two, and so may 1.1 and 1.10."""
    seen: dict[Any, str] = {}
    for label in labels:
        if (twin := seen.setdefault(key(label), label)) != label:
            raise DataError(
                f"{where(label)}: {quoted(label)} looks like another spelling of {quoted(twin)}. "
                "Spell them alike, or if they are two, rename one."
            )


def refuse_totals(table: Table, column: str, amounts: Sequence[np.ndarray]) -> None:
    """Refuse a label whose rows sum up the others, by its name or by the columns `amounts`."""
    codes, labels = table.labels(column)
    if len(labels) < 2:
        return
    rows, sizes = np.nan_to_num(np.stack(amounts or [0.0 * codes], 1), posinf=0), np.bincount(codes)
    sums = np.stack([np.bincount(codes, x) for x in rows.T], 1)
    named = np.array([bool(_TOTAL.search(str(label))) for label in labels])
    # A total of distinct visitors falls a little short of the sum.
    half = np.isclose(2 * sums, sums.sum(axis=0), np.where(named, 0.05, 1e-6)[:, None]).all(axis=1)
    # By chance two arms tie, 1 + 2 is 3, and one arm has half the successes.
    filled, peak = np.bincount(codes, rows.any(axis=1)), sums.max(axis=1)
    total = half & ((sizes == 1) | (len(amounts) > 1)) & (filled.sum() >= 3 * filled)
    total &= peak >= (2 if filled.sum() > 3 else 10)
    running = np.vstack([0 * rows[:1], rows.cumsum(axis=0)])

    def subtotal(i: int) -> bool:
        """Whether row `i` sums a run of rows just above or below it."""
        runs = np.vstack([running[i] - running[:i], running[i + 2 :] - running[i + 1]])
        return bool(np.isclose(runs, rows[i]).all(axis=1).any())

    for code in np.flatnonzero(named & (peak > sizes)):
        total[code] |= all(map(subtotal, np.flatnonzero(codes == code)[:20]))
    for code in codes[[0, -1]]:
        total[code] |= sizes[code] == 1 and bool(_SUMMARY.fullmatch(plain(str(labels[code]))))
    if total.any():
        row = int(total[codes].argmax())
        raise DataError(
            f"{table.where(row)}: {quoted(labels[codes[row]])} looks like a row of totals. Remove "
            "it, or if it is an arm, list it in the Problem or the target."
        )


def _natural(label: str) -> list[Any]:
    parts = re.split(r"((?:^-)?[0-9]+(?:\.[0-9]+)?)", label)
    return [float(part) if i % 2 else part for i, part in enumerate(parts)]
