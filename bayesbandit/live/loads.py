"""Telling a table that is loaded again from a new one."""

import hashlib
import zlib
from collections.abc import Callable
from datetime import UTC, date, datetime
from numbers import Integral
from os import PathLike
from typing import Any

import jax
import numpy as np

from bayesbandit.core.errors import DataError, RepeatedTable
from bayesbandit.live.state import AgentState
from bayesbandit.problem import Problem
from bayesbandit.store.events import Batch

_LEAD = 86_400
"""By how many seconds a table's times may run ahead of the clock, as local times can."""


def load_key(key: Any) -> str | None:
    """A key as text."""
    if key is not None and (key == "" or not isinstance(key, str | Integral | date | PathLike)):
        raise DataError(f"key must be text that names the load, such as a date, not {key!r}.")
    return None if key is None else str(key)


def load_of(batch: Batch) -> tuple[str, str | None, str | None]:
    """A digest of a table's rows in their order; and if it has one, its key and a digest in any."""
    given = batch.actions, batch.contexts
    if batch.raw or batch.items:  # These must not depend on the encoding.
        filled = [x for _, x in sorted((batch.raw or {}).items()) if x.count(None) < len(x)]
        rows = zip(batch.items or batch.actions.tolist(), *filled, strict=True)
        sums = np.array([zlib.crc32(repr(row).encode()) for row in rows])
        given = sums, None if batch.raw else batch.contexts
    parts = jax.tree.leaves((*given, batch.y, batch.counts, batch.times))
    cells = np.ascontiguousarray(_cells([x.reshape(len(batch.counts), -1) for x in parts]))
    return _digest(cells), batch.key, batch.key and _digest(np.sort(_whole_rows(cells), 0))


def is_repeat(now: AgentState, batch: Batch) -> bool:
    """Whether a load is a retry, by its key. `DataError` where that cannot be told."""
    if not now.loads:
        return False
    in_order, key, in_any_order = load_of(batch)
    for rows, name, contents in now.loads:
        if key is None and rows == in_order:
            raise RepeatedTable(
                "This table equals one that is already loaded, so it was not loaded again. Name "
                "each load with key=: a repeated key is then skipped, and a new one is loaded."
            )
        if key is not None and name == key:
            if contents != in_any_order:
                raise DataError(
                    f"A different table was loaded under the key {key!r}, so this one was not. "
                    "Give the rows that are new a key of their own."
                )
            return True
    return False


def check_times(problem: Problem, batch: Batch, where: Callable[[int], str]) -> None:
    """Refuse times in the future, or that are years or counts, where ages are counted from them."""
    if not problem.ages_by_clock or batch.times is None:
        return
    newest, row = batch.times.max(), where(int(batch.times.argmax()))
    if newest > batch.time + _LEAD:
        then, now = (datetime.fromtimestamp(x, UTC) for x in (newest, batch.time))
        raise DataError(
            f"{row}: the time {then:%Y-%m-%d %H:%M} is in the future. The agent's clock says "
            f"{now:%Y-%m-%d %H:%M} UTC."
        )
    if 0 <= newest < 1e8 and batch.time > 1e9:
        raise DataError(f"{row}: the latest time is {newest:g}. Give dates, or seconds since 1970.")


def _cells(parts: list[np.ndarray]) -> np.ndarray:
    """Side by side, in bytes that depend only on their values: one for each, if that is enough."""
    with np.errstate(invalid="ignore"):
        small = [x.astype(np.uint8) for x in parts]
    if all(map(np.array_equal, small, parts)):
        return np.hstack(small)
    cells = np.hstack(parts, dtype=float)
    return np.where(np.isnan(cells), np.nan, cells + 0.0)  # One spelling of NaN, and of zero.


def _whole_rows(cells: np.ndarray) -> np.ndarray:
    return cells.view(f"V{cells[0].nbytes}")


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:32]
