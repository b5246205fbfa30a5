"""The policy to evaluate, as probabilities lined up with a log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesbandit.analysis.offline.logs import Log, require
from bayesbandit.core.errors import DataError
from bayesbandit.core.lazy import pd
from bayesbandit.data import match_labels
from bayesbandit.data.names import refuse_totals

_ROUNDING = 1e-4
_NEGLIGIBLE = 0.01


@dataclass(frozen=True)
class TargetPolicy:
    """A policy's probabilities in each row of a log.

    `logged` is that of the logged action, of shape (rows,). Where the others are known, `every`
    holds them all, of shape (rows or 1, actions), `action` is each row's column in it, and
    `unseen` has the mean probability of each action that the policy takes and the log never did.
    """

    logged: np.ndarray
    action: np.ndarray
    every: np.ndarray | None = None
    unseen: dict[Any, float] = field(default_factory=dict)
    not_offered: dict[Any, float] = field(default_factory=dict)
    """By logged arm, the share of rows in which the policy takes it though it was not on offer."""


def read_target(target: Any, log: Log) -> TargetPolicy:
    """Line up any of the forms that `evaluate` takes."""
    if isinstance(target, str):
        logged = log.table.numbers(target)
        require(log.table, target, (logged >= 0) & (logged <= 1), "from 0 to 1")
        return TargetPolicy(logged, log.action)
    if isinstance(target, pd.DataFrame):
        _check_rows(len(target), target.index, log)
        return from_probabilities(list(target.columns), _floats(target), log)
    if isinstance(target, Mapping) or (isinstance(target, pd.Series) and _by_action(target, log)):
        pairs = list(target.items())
        chances = _floats([[chance for _, chance in pairs]])
        return from_probabilities([label for label, _ in pairs], chances, log)

    logged = _floats(target)
    if logged.ndim != 1:
        raise DataError(
            f"The target has the shape {logged.shape}. Give a mapping from action to probability, "
            "one probability for each row, or a DataFrame with a column for each action."
        )
    _check_rows(len(logged), target.index if isinstance(target, pd.Series) else None, log)
    if not (right := (logged >= 0) & (logged <= 1)).all():
        i = int(right.argmin())
        raise DataError(
            f"{log.table.where(i)}: the target's probability must be from 0 to 1; "
            f"found {logged[i]:.10g}."
        )
    return TargetPolicy(logged, log.action)


def from_probabilities(labels: list[Any], chances: np.ndarray, log: Log) -> TargetPolicy:
    """From the probabilities of `labels`, of shape (rows or 1, labels). Others have none."""
    if chances.shape[1:] != (len(labels),):
        raise DataError("The target must give one probability for each action.")
    if len(set(labels)) < len(labels):
        raise DataError("The target names an action more than once.")
    totals = chances.sum(axis=1)
    if not (right := (chances >= 0).all(axis=1) & (abs(totals - 1) <= _ROUNDING)).all():
        i = int(right.argmin())
        where = f"{log.table.where(i)}: the" if len(chances) > 1 else "The"
        found = f"one is {chances[i].min():g}" if (chances[i] < 0).any() else f"got {totals[i]:g}"
        raise DataError(f"{where} target's probabilities must be 0 or more and sum to 1; {found}.")

    # The added column stands for all the logged actions that the target leaves out.
    every = np.pad(chances, ((0, 0), (0, 1)))
    action = np.array([len(labels) if p is None else p for p in _places(log, labels)])[log.action]
    means = every.mean(axis=0)
    means[action[log.row]] = 0
    unseen = {labels[j]: float(means[j]) for j in np.flatnonzero(means)}
    rows = np.arange(len(action)) if len(every) > 1 else 0
    return TargetPolicy(every[rows, action], action, every, unseen)


def not_offered(target: TargetPolicy, log: Log, offers: list[Any]) -> dict[Any, float]:
    """`TargetPolicy.not_offered`, given each row's set of arms, or None where that is not known."""
    if target.every is None:
        return {}
    distinct = {offer: code for code, offer in enumerate(set(offers))}
    codes, shares = np.array([distinct[offer] for offer in offers]), {}
    for place, first in zip(*np.unique(log.action, return_index=True), strict=True):
        label = log.labels[int(place)]
        absent = np.array([offer is not None and label not in offer for offer in distinct])[codes]
        shares[label] = float((absent * target.every[:, target.action[first]]).mean())
    return shares if sum(shares.values()) > _NEGLIGIBLE else {}


def _places(log: Log, labels: list[Any]) -> list[int | None]:
    """A label that the log holds as it is stands for nothing else there: 1 is then not "1"."""
    held, places = set(log.labels), match_labels(log.labels, labels)
    for code, (value, place) in enumerate(zip(log.labels, places, strict=True)):
        if place is not None and labels[place] in held and labels[place] != value:
            if isinstance(value, str) and isinstance(labels[place], str):
                raise DataError(
                    f"{log.table.where(int((log.action == code).argmax()))}: {value!r} looks like "
                    f"another spelling of {labels[place]!r}. Spell them alike, or list both in the "
                    "target."
                )
            places[code] = None
    if None in places:
        sums = [np.bincount(log.row, x, len(log.table)) for x in (log.y * log.count, log.count)]
        listed = {x for x, place in zip(log.labels, places, strict=True) if place is not None}
        refuse_totals(log.table, log.column, sums[: 1 + (log.count > 1).any()], listed)
    return places


def _by_action(target: "pd.Series", log: Log) -> bool:
    """A Series is by row if it is as long as the log, unless it is indexed by just the actions."""
    if len(target) != len(log.table):
        return len(target) <= len(log.labels) or abs(_floats(target).sum() - 1) <= _ROUNDING
    return len(log.labels) == len(target) and None not in match_labels(log.labels, target.index)


def _floats(values: Any) -> np.ndarray:
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"The target must hold probabilities ({error}).") from None


def _check_rows(length: int, index: "pd.Index | None", log: Log) -> None:
    """Rows pair up by position, so an index that pairs them another way is refused."""
    if length != len(log.table):
        raise DataError(f"The target has {length} rows but the log has {len(log.table)}.")
    if index is None or log.index is None or index.equals(log.index):
        return
    if not index.equals(pd.RangeIndex(length)) or index.isin(log.index).all():
        raise DataError(
            "The target's index differs from the log's, so their rows may be out of step. "
            "Give them the same index, in the same order."
        )
