"""Refusing an agent that has learnt from the rows of the log that is to judge it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from bayesbandit.analysis.offline.likeness import Rows, likeness, numbered
from bayesbandit.analysis.offline.logs import Log
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.live import inspection
from bayesbandit.live.agent import Agent
from bayesbandit.numerics.trees import joined
from bayesbandit.store.events import rows_of


def refuse_leakage(agent: Agent, log: Log, action: np.ndarray, contexts: Any) -> None:
    """Raise if the agent learnt from the log. `action` has each row's place among its arms."""
    if not (agent.policy.uses_posterior or agent.policy.remembers):
        return
    for logged, learnt, tables in _readings(agent, log, action, contexts):
        if sign := likeness(logged, learnt, tables):
            raise DataError(
                f"The target has learnt from rows of this log: {sign}. It favours the actions "
                "that were lucky there, so its value would come out too high. Evaluate it on rows "
                "that it has not seen: split the log, and give one part to update_from and the "
                "other to evaluate. For a policy that learns as it goes, use offline.replay."
            )


def _readings(
    agent: Agent, log: Log, action: np.ndarray, contexts: Any
) -> Iterator[tuple[Rows, Rows, list[Rows]]]:
    """The log, the history, and the tables in it; once for each thing that the log's y may be."""
    problem, size = agent.problem, len(log.y)
    if not (batches := inspection.batches(agent)):
        return
    with problem.precision():
        rows = joined(rows_of(problem, batch) for batch in batches)
        values = [np.reshape(y, (len(y), -1)).sum(axis=1) for y in rows.y.values()]
        with suppress(ModelError):  # Not every reward can be observed.
            rewards = problem.cache.jit("rewards of", jax.vmap(problem.rewards.of))
            values.append(np.asarray(rewards(rows)))
    sizes = [len(batch.counts) for batch in batches]
    loads = [
        (slice(end - n, end), np.arange(n) if batch.places is None else batch.places)
        for batch, n, end in zip(batches, sizes, size + np.cumsum(sizes), strict=True)
        if n > 1
    ]
    ids = np.concatenate([b.id + np.arange(n) for b, n in zip(batches, sizes, strict=True)])
    indexed = log.index is not None and log.index.dtype.kind in "iu"
    ids = np.r_[np.asarray(log.index)[log.row] if indexed else log.row, ids]
    action, count = np.r_[action[log.row], rows.action], np.r_[log.count, rows.weight]
    parts = zip(jax.tree.leaves(contexts), jax.tree.leaves(rows.context), strict=True)
    columns = [np.concatenate([x[log.row], own]).reshape(len(ids), -1).T for x, own in parts]
    situation = numbered(action, *(_rounded(x) for part in columns for x in part))
    # An amount in the log may have been a plain success to the agent, or the other way round.
    readings = [_rounded(np.r_[log.y, y]) for y in values]
    codes = {(c := numbered(y)).tobytes(): c for x in readings for y in (x, x != 0)}
    for y in codes.values():
        both = Rows(ids, action, situation, y, count)
        if np.ptp(y[:size]):
            tables = [both.take(part)._replace(id=places) for part, places in loads]
            yield both.take(slice(size)), both.take(slice(size, None)), tables


def _rounded(values: np.ndarray) -> np.ndarray:
    """To a millionth of their range, since a file may have changed the last digits."""
    values = np.nan_to_num(np.asarray(values, float))
    return np.round(values / 2 ** np.ceil(np.log2(np.ptp(values) or 1) - 20))
