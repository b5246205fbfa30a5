"""Logged decisions, checked and turned into arrays for off-policy evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbandit.core.errors import DataError
from bayesbandit.core.lazy import pd
from bayesbandit.data import InputTable, read_table


@dataclass(frozen=True)
class Log:
    """Whatever the source, the estimators see only this.

    `action` (places in `labels`, from `column`) and `propensity` have an entry for each row of
    `table`. The decisions are held apart, since a row may sum up many: `count[i]` of those in row
    `row[i]` had the reward `y[i]`. `index` is a DataFrame's own, to check a target's order of rows.
    """

    table: InputTable
    column: str
    index: "pd.Index | None"
    labels: list[Any]
    action: np.ndarray
    propensity: np.ndarray
    row: np.ndarray
    y: np.ndarray
    count: np.ndarray

    @property
    def ends(self) -> tuple[float, float]:
        """The rewards' range. Rewards that are all equal are taken as successes or failures."""
        low, high = self.y.min(), self.y.max()
        return (low, high) if low < high else (min(low, 0.0), max(high, 0.0) if high else 1.0)

    @property
    def discrete(self) -> bool:
        """Whether the rewards repeat, as clicks, ratings and rare sales do."""
        return bool(2 * len(np.unique(self.y)) <= self.count.sum())


def read_log(
    source: Any, *, action: str, y: str, propensity: str, trials: str | None, others: Sequence[str]
) -> Log:
    """Read a DataFrame or a file. The columns `others` are left in `table` for the caller."""
    columns = [action, y, propensity, *others, *([] if trials is None else [trials])]
    for column in columns:
        if not isinstance(column, str | int):
            raise DataError(f"Expected the name of a column, got {type(column).__name__}.")
    table = read_table(source, columns)
    codes, labels = table.labels(action)
    chances = table.numbers(propensity)
    require(table, propensity, (chances > 0) & (chances <= 1), "above 0 and at most 1")
    rewards = table.numbers(y, count=trials is not None)
    require(table, y, np.isfinite(rewards), "finite")
    row, count = np.arange(len(table)), np.ones(len(table))
    if trials is not None:
        totals = table.numbers(trials, count=True)
        require(table, trials, _is_count(totals), "a whole number from 0 to 10^15")
        fits = _is_count(rewards) & (rewards <= totals)
        require(table, y, fits, f"a whole number from 0 to {trials!r}")
        count = np.concatenate([rewards, totals - rewards])
        row, rewards = np.tile(row, 2), np.repeat([1.0, 0.0], len(table))
    if count.sum() < 2:
        raise DataError(f"{table.name}: at least 2 decisions are needed; found {count.sum():.0f}.")
    index = source.index if isinstance(source, pd.DataFrame) else None
    kept = count > 0
    return Log(table, action, index, labels, codes, chances, row[kept], rewards[kept], count[kept])


def require(table: InputTable, column: str, right: np.ndarray, rule: str) -> None:
    """Name the first row whose number in `column` breaks the rule."""
    if not right.all():
        i = int(right.argmin())
        raise DataError(
            f"{table.where(i)}: column {column!r} must be {rule}; "
            f"found {table.numbers(column)[i]:.10g}."
        )


def _is_count(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values <= 1e15) & (values == np.floor(values))
