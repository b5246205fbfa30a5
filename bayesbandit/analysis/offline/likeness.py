"""Whether a log and an agent's history have rows in common.

Any two logs of clicks have equal rows, so each test asks for a likeness that two separate samples
would not have. A row's surprise is minus the log of the chance that another sample repeats it.
"""

from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtrc, gammaln, logsumexp

_BY_CHANCE = np.log(1e4)
"""Minus the log of the chance, for each test, that it takes two samples for one."""


class Rows(NamedTuple):
    """Equal values have equal codes, in the log and in the agent's history alike."""

    id: np.ndarray
    action: np.ndarray
    situation: np.ndarray
    """The action together with the context."""
    y: np.ndarray
    times: np.ndarray

    def take(self, places: Any) -> "Rows":
        return Rows(*(x[places] for x in self))


def likeness(logged: Rows, learnt: Rows, tables: list[Rows]) -> str | None:
    """The first sign of shared rows, if any. `tables` are loads, with their own index as ids."""
    if any(_same_totals(logged, part) for part in [learnt, *tables]):
        return "it was given the same actions and outcomes"
    if (logged.times == 1).all():
        if any(_same_by_id(logged, part) for part in [learnt, *tables]):
            return "its history has the same outcomes under the log's index"
        for one in _orders(logged):
            for other in _orders(learnt):
                if _share_a_run(one, other) or _one_within_the_other(one, other):
                    return "its history has rows of the log, in the same order"
    if _same_by_context(logged, learnt):
        return "its history has the same outcomes in the same contexts"
    if _too_alike(logged, learnt):
        return "its history is more like the log than another sample could be"
    return None


def _same_totals(one: Rows, other: Rows) -> bool:
    if one.times.sum() != other.times.sum():
        return False
    in_step = np.array_equal(one.situation, other.situation) and one.times.max() == 1
    if in_step and np.count_nonzero(np.diff(one.action)) > 2 * len(np.unique(one.action)):
        return np.array_equal(one.y, other.y)  # These are not sorted or shuffled, but one design.
    cells = numbered(np.r_[one.situation, other.situation], np.r_[one.y, other.y])
    return not np.bincount(cells, np.r_[one.times, -other.times]).any()


def _same_by_id(logged: Rows, learnt: Rows) -> bool:
    _, here, there = np.intersect1d(logged.id, learnt.id, return_indices=True)
    same = (logged.action[here] == learnt.action[there]) & (logged.y[here] == learnt.y[there])
    if not (same.size and same.all()):
        return False
    outcomes, actions = _surprise(logged)[:, here].sum(axis=1)
    return bool(outcomes > _BY_CHANCE / 2 and outcomes + actions > _BY_CHANCE)


def _orders(rows: Rows) -> list[Rows]:
    return [rows, rows.take(rows.id.argsort())] if (np.diff(rows.id) < 0).any() else [rows]


def _share_a_run(one: Rows, other: Rows) -> bool:
    """Runs of 1, 2, 4... rows are compared by their hashes, until none is shared."""
    needed = _BY_CHANCE + np.log(len(one.y) * len(other.y))
    surprise, length = np.pad(_surprise(one).cumsum(axis=1), ((0, 0), (1, 0))), 1
    ours, theirs = (np.array([_pairs(x), x.action], np.uint64) + 1 for x in (one, other))
    while len(shared := np.flatnonzero(np.isin(ours[0], theirs[0]))):
        outcomes, actions = surprise[:, shared + length] - surprise[:, shared]
        # Two samples of one design, or of one seed, share runs of actions with other outcomes.
        actions *= np.isin(ours[1], theirs[1]).sum() == len(shared)
        if ((outcomes > _BY_CHANCE / 2) & (outcomes + actions > needed)).any():
            return True
        ours, theirs = (_mixed(x[:, :-length]) + x[:, length:] for x in (ours, theirs))
        length *= 2
    return False


def _one_within_the_other(*both: Rows) -> bool:
    """Whether the shorter is the longer less some rows, and is far from it with its y shuffled."""
    short, long = sorted(both, key=lambda rows: len(rows.y))
    longer, rng = _pairs(long).tolist(), np.random.default_rng(0)

    def share_found(y: np.ndarray) -> float:
        rest = iter(longer)
        found = (pair in rest for pair in _pairs(short._replace(y=y)).tolist())
        return sum(takewhile(bool, found)) / len(y)

    def shuffled() -> np.ndarray:
        y = np.empty_like(short.y)
        y[short.action.argsort()] = short.y[np.lexsort((rng.random(len(y)), short.action))]
        return y

    # Rows that are sorted by outcome are found in any other such rows.
    least = max(10 * _BY_CHANCE, 0.9 * _information(short.y, short.action).sum())
    if _surprise(short)[0].sum() < least or share_found(short.y) < 1:
        return False
    return all(share_found(shuffled()) < 0.7 for _ in range(5))


def _same_by_context(logged: Rows, learnt: Rows) -> bool:
    """Whether rare situations come once on each side too often, and with equal outcomes."""
    size = max(logged.situation.max(), learnt.situation.max()) + 1
    ours, theirs = (np.bincount(x.situation, x.times, size) for x in (logged, learnt))
    split, outcome = (ours == 1) & (theirs == 1), np.zeros(size, int)
    outcome[learnt.situation] = learnt.y
    rows, share = split[logged.situation], ours.sum() / (ours + theirs).sum()
    chance = bdtrc(split.sum() - 1, (ours + theirs == 2).sum(), 2 * share * (1 - share))
    return bool(
        (outcome[logged.situation] == logged.y)[rows].all()
        and _information(logged.y, logged.action)[rows].sum() > _BY_CHANCE
        and chance < np.exp(-_BY_CHANCE)
    )


def _too_alike(logged: Rows, learnt: Rows) -> bool:
    """Whether the counts of each outcome are closer than if the rows were pooled and dealt again.

    Samples from different laws only lie further apart. The test is Chernoff's bound on the lower
    tail of chi-squared, which is about ten times the true chance.
    """
    both = Rows(*map(np.concatenate, zip(logged, learnt, strict=True)))
    ours = np.r_[logged.times, np.zeros(len(learnt.y))]
    evidence, _ = _closeness(both.situation, both.y, both.times, ours)
    more, mean_square = _closeness(np.zeros_like(both.action), both.action, both.times, ours)
    if mean_square > 0.1:  # Or else a balanced design has fixed the actions' counts.
        evidence = np.maximum(evidence, evidence + more)
    return bool(evidence.max() > _BY_CHANCE - np.log(10))


def _closeness(
    group: np.ndarray, value: np.ndarray, count: np.ndarray, ours: np.ndarray
) -> tuple[np.ndarray, float]:
    """The log of exp(-t chi²) over its expectation, for several t; and chi² for each cell.

    Within a group, our count of each value is hypergeometric given those of the values before it.
    """
    cell = numbered(group, value)
    group = group[np.unique(cell, return_index=True)[1]]
    order = np.lexsort((-np.bincount(cell, count), group))
    group, (count, ours) = group[order], (np.bincount(cell, x)[order] for x in (count, ours))
    last = np.searchsorted(group, group, side="right") - 1
    total, drawn = (x.cumsum()[last] - x.cumsum() + x for x in (count, ours))
    free = (count > 1) & (count < total) & (drawn > 0) & (drawn < total)
    cells, times = np.unique(np.c_[total, drawn, count, ours][free], axis=0, return_counts=True)
    total, drawn, count, ours = cells.T[..., None]
    mean = count * drawn / total
    variance = mean * (1 - drawn / total) * (total - count) / (total - 1)
    k = np.round(mean) + np.arange(-25, 26)
    table = np.array([k, count - k, drawn - k, total - count - drawn + k])
    log_chance = np.where((table >= 0).all(0), -gammaln(np.abs(table) + 1).sum(0), -np.inf)
    log_chance -= logsumexp(log_chance, axis=1, keepdims=True)
    squares, evidence = ((ours - mean) ** 2 / variance)[:, 0], []
    for t in 2.0 ** np.arange(-5, 5):
        exact = logsumexp(log_chance - t * (k - mean) ** 2 / variance, axis=1)
        expected = np.where(variance[:, 0] < 30, exact, -np.log1p(2 * t) / 2)
        evidence.append(times @ (-t * squares - expected))
    return np.array(evidence), float(times @ squares / max(times.sum(), 1))


def _surprise(rows: Rows) -> np.ndarray:
    """Of each outcome given its action, and of each action; given the row before, if it is common.

    So rows that are sorted, or that take the actions in turn, have little.
    """
    before = np.roll(rows.y, 1)
    given = numbered(rows.action, np.where(np.bincount(before)[before] > 1, before, -1))
    return np.array(
        [_information(rows.y, given), _information(rows.action, np.roll(rows.action, 1))]
    )


def _pairs(rows: Rows) -> np.ndarray:
    return (rows.action.astype(np.int64) << 32) + rows.y


def _information(value: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Minus the log of each value's share among the rows with the same `given`."""
    cell = numbered(given, value)
    return np.log(np.bincount(given)[given] / np.bincount(cell)[cell])


def numbered(*columns: np.ndarray) -> np.ndarray:
    """A number from 0 up for each distinct row."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        own = np.unique(column, return_inverse=True)[1]
        codes = np.unique(codes * len(codes) + own, return_inverse=True)[1]
    return codes


def _mixed(hashes: np.ndarray) -> np.ndarray:
    hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return hashes ^ (hashes >> np.uint64(29))
