"""Ordered lists of distinct arms, such as the slots of a page."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.arms import Arms
from bayesbandit.actions.base import ActionSpace
from bayesbandit.actions.choices import Choice
from bayesbandit.actions.search.base import MOST_LISTED, Listing, Search
from bayesbandit.actions.search.local import Swaps
from bayesbandit.core.checks import check_count
from bayesbandit.core.errors import DataError
from bayesbandit.numerics import samplers


class Slates(ActionSpace):
    """`size` different arms, in order. The model gets their indices; users see a tuple of labels.

    As in every action space, the attribute `size` counts the scores, here one for each arm. The
    length of a slate is `slots`.

    >>> slates = Slates(["news", "sport", "food"], 2)
    >>> slates.encode(("food", "news")).tolist(), slates.decode([1, 0])
    ([2, 0], ('sport', 'news'))
    """

    kind = "slate"

    def __init__(self, count_or_labels: int | Iterable[Hashable], size: int) -> None:
        self.arms = Arms(count_or_labels)
        self.size = self.arms.size
        self.slots = check_count("A slate's size", size, 1, self.size)

    def __repr__(self) -> str:
        return f"Slates{repr(self.arms)[len('Arms') : -1]}, {self.slots})"

    @property
    def labels(self) -> Sequence[Hashable]:
        """The arms' labels, by index."""
        return self.arms.labels

    def best(self, key: jax.Array, scores: jax.Array, warm: Any = ()) -> Choice:
        """The arms with the highest scores, highest first, breaking ties at random.

        `Turn.best` then moves the first of them to the slot that counts most, and so on.
        """
        keys = -scores, samplers.uniform(key, (self.size,)), jnp.arange(self.size)
        falling, _, ranked = jax.lax.sort(keys, num_keys=2)
        failed = jnp.isnan(scores).any() | (falling[self.slots - 1] == jnp.inf)
        return Choice(ranked[: self.slots], failed=failed)

    def random(self, key: jax.Array) -> jax.Array:
        """Any slate, uniformly."""
        return self.best(key, jnp.zeros(self.size)).action

    def examples(self) -> np.ndarray:
        """Slates that put every arm in every slot, and a few others."""
        rng = np.random.default_rng(0)
        rolled = (np.arange(self.size)[:, None] + np.arange(self.slots)) % self.size
        drawn = [rng.choice(self.size, self.slots, False) for _ in range(8)]
        return np.vstack([rolled, *drawn])

    def every(self, most: int) -> np.ndarray | None:
        """Every slate, stacked, unless there are more than `most`."""
        if math.perm(self.size, self.slots) > most:
            return None
        return np.array([*itertools.permutations(range(self.size), self.slots)])

    def search(self) -> Search:
        """Try every slate if they are few, and otherwise change one slot at a time."""
        every = self.every(MOST_LISTED)
        return Swaps(self) if every is None else Listing(self, every)

    def encode(self, action: Any) -> np.ndarray:
        """The indices of a sequence of labels."""
        if isinstance(action, np.ndarray | jax.Array):
            action = action.tolist()
        if isinstance(action, str | bytes | Set | Mapping) or not isinstance(action, Iterable):
            raise DataError(f"A slate is a tuple of {self.slots} labels in order, not {action!r}.")
        labels = tuple(itertools.islice(action, self.slots + 1))
        if len(labels) != self.slots:
            count = len(labels) if len(labels) < self.slots else "more"
            raise DataError(f"A slate has {self.slots} labels, but this one has {count}.")
        indices = np.array([self.arms.encode(label) for label in labels])
        if len(set(indices.tolist())) < self.slots:
            raise DataError(f"The slate {labels!r} shows an arm twice.")
        return indices

    def decode(self, action: Any) -> tuple[Hashable, ...]:
        """The labels of some indices."""
        return tuple(map(self.arms.decode, action))
