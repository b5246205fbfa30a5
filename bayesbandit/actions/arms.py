"""A finite list of actions."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence, Set
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.base import ActionSpace
from bayesbandit.actions.choices import Choice, leaders, random_true
from bayesbandit.core.errors import DataError, ModelError


class Arms(ActionSpace):
    """A number of arms, labelled 0, 1, ..., or arms with the given labels.

    The model gets an arm's index; users see its label.

    >>> arms = Arms(["red", "green"])
    >>> int(arms.encode("green")), arms.decode(0)
    (1, 'red')
    """

    kind = "index"

    def __init__(self, count_or_labels: int | Iterable[Hashable]) -> None:
        self._labels = distinct_labels(count_or_labels)
        self._index = {label: index for index, label in enumerate(self._labels)}
        self.size = len(self._labels)

    def __repr__(self) -> str:
        return f"Arms({self.size if self._labels == range(self.size) else _some(self._labels)})"

    @property
    def labels(self) -> Sequence[Hashable]:
        """The arms' labels, by index."""
        return self._labels

    def best(self, key: jax.Array, scores: jax.Array, warm: Any = ()) -> Choice:
        """The arm with the highest score, breaking ties at random."""
        return Choice(random_true(key, leaders(scores)), failed=~(scores.max() > -jnp.inf))

    def random(self, key: jax.Array) -> jax.Array:
        """Any arm, uniformly."""
        return jax.random.randint(key, (), 0, self.size)

    def examples(self) -> np.ndarray:
        """Every arm."""
        return np.arange(self.size)

    def candidates(self) -> np.ndarray:
        """Every arm."""
        return np.arange(self.size)

    def encode(self, action: Any) -> np.ndarray:
        """The index of a label."""
        try:
            return np.asarray(self._index[action])
        except (KeyError, TypeError):
            raise DataError(f"{action!r} is not one of the arms {_some(self._labels)}.") from None

    def decode(self, action: Any) -> Hashable:
        """The label of an index."""
        return self._labels[int(action)]


def distinct_labels(count_or_labels: int | Iterable[Hashable]) -> Sequence[Hashable]:
    """Labels as plain Python values, checked to be usable."""
    if isinstance(count_or_labels, Integral) and not isinstance(count_or_labels, bool):
        labels: Sequence[Hashable] = range(int(count_or_labels))
    elif isinstance(count_or_labels, str | Set) or not isinstance(count_or_labels, Iterable):
        raise ModelError(f"Give a count or an ordered list of labels, not {count_or_labels!r}.")
    else:
        plain = (np.generic, jax.Array)
        labels = tuple(x.item() if isinstance(x, plain) else x for x in count_or_labels)
        try:
            repeated = [label for label, count in Counter(labels).items() if count > 1]
        except TypeError:
            raise ModelError("Labels must be hashable: text, numbers or tuples.") from None
        if repeated:
            raise ModelError(f"Two arms have the label {repeated[0]!r}.")
        if any(label != label for label in labels):
            raise ModelError("An arm's label is NaN.")
    if not labels:
        raise ModelError("There must be at least one arm.")
    return labels


def _some(labels: Sequence[Hashable]) -> str:
    return "[" + ", ".join([*map(repr, labels[:8]), *["..."] * (len(labels) > 8)]) + "]"
