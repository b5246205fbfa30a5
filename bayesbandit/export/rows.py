"""An agent's stored rows, as the rounds that predictions are made for."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesbandit.modeling.model import Row
from bayesbandit.numerics.trees import take


@dataclass(frozen=True)
class Rounds:
    """Observed rows, oldest first, whose weights count their outcomes."""

    rows: Row
    successes: np.ndarray | None
    """Set if some rounds are many Bernoulli trials. Every row's `y` is then 1."""
    sources: np.ndarray
    """The place of each round among the rows that it was made from."""

    @property
    def count(self) -> np.ndarray:
        """The number of outcomes in each round."""
        return self.rows.weight.astype(np.int64)


def rounds_of(rows: Row, rng: np.random.Generator, fewest: float) -> Rounds:
    """Undo the splitting of a table's successes and trials into a row of ones and a row of zeros.

    A line of at least `fewest` trials becomes one round. The trials of a shorter one become a round
    each, in random order, since successes that always came first would look like drift.
    """
    counts = rows.weight.astype(np.int64)
    if (counts == 1).all():
        return Rounds(rows, None, np.arange(len(counts)))
    ((name, y),) = rows.y.items()
    follows = (y[:-1] == 1) & (y[1:] == 0) & (counts[:-1] + counts[1:] > 2)
    for given in jax.tree.leaves((rows.action, rows.context)):
        follows &= (given[:-1] == given[1:]).reshape(len(follows), given[0].size).all(1)
    first = np.flatnonzero(np.append(True, ~follows))
    trials, hits = np.add.reduceat(counts, first), np.add.reduceat(counts * y, first)
    whole = trials >= fewest
    copies = np.where(whole, 1, trials)
    line = np.repeat(np.arange(len(first)), copies)
    order = np.lexsort((rng.random(len(line)), line)) - (copies.cumsum() - copies)[line]
    successes = np.where(whole[line], hits[line], order < hits[line])
    rows = take(rows, first[line])._replace(weight=np.where(whole, trials, 1.0)[line])
    if not whole.any():
        return Rounds(rows._replace(y={name: successes.astype(y.dtype)}), None, first[line])
    return Rounds(rows._replace(y={name: np.ones(len(line), y.dtype)}), successes, first[line])


class Observations(NamedTuple):
    """A posterior's state, and the rows that it rests on, through `Model.observed`."""

    belief: Any
    rows: Row | None
    """The outcomes that wait no longer, in order of arrival, with counts as weights."""
    dates: np.ndarray
    """Those of their decisions."""
    kept: np.ndarray
    """The share of each that a half-life has left."""
    weighted: Row | None
    """They and the evidence of waiting decisions, weighed as in the posterior."""
