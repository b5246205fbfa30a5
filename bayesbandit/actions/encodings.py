"""The forms in which a model can get an action, and all that follows from the form.

A space names its form as `kind`. Everything else asks the space's `encoding`.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import Choice, Request, random_true
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.data import cells
from bayesbandit.data.labels import match_labels
from bayesbandit.data.tables import InputTable
from bayesbandit.numerics.batching import rarely


class Feature(NamedTuple):
    """One thing in which actions differ."""

    name: str
    values: np.ndarray
    levels: Sequence[str] | None = None
    """The name of each value, where they are categories."""


class Encoding:
    """What the forms share."""

    one_arm = False
    """Whether an action is one arm, so that each action has a label and a score of its own."""
    one_score = False
    """Whether each action has a score of its own, which is its expected reward."""
    brings_items = False
    """Whether the actions arrive with each request, and so are gone after it."""
    brings_trips = False
    """Whether each request has its own source and target, and so its own set of actions."""
    has_arms = False
    """Whether the model gets indices of arms, which can be withheld or retired."""
    ranks = False
    """Whether the scores only rank the arms, and do not add up to an action's expected reward."""
    linear = False
    """Whether the best action maximises `scores @ action`, where the reward is affine."""
    selects = False
    """Whether an action switches entries on, and an outcome by entry is seen only at those."""
    continuous = False
    """Whether entries may be any reals, so that two choices are hardly ever the same."""
    entry = "arm"
    """What a score belongs to."""
    shape_advice: str
    """How to give an outcome a shape from which a reward follows."""

    def __init__(self, space: Any) -> None:
        self.space = space

    def for_model(self, action: jax.Array) -> jax.Array:
        """As much of an encoded action as the model gets."""
        return action

    def each(self, items: Any = None) -> Any:
        """With `one_score`: the action of each score, stacked."""
        return None

    def position(self, action: Any) -> Any:
        """With `one_score`: the place of an action's score. It also takes stacked actions."""
        return action

    def pack(self, mask: Any) -> bytes:
        """The result of `mask`, for a compiled call."""
        return b"" if mask is None else mask.astype(np.uint32).tobytes()

    def unpack(self, words: jax.Array) -> Request:
        """A request, from packed words. Traced."""
        return Request(words > 0 if len(words) else None)

    def draw_request(self, key: jax.Array) -> Request:
        """The request of a simulated round. Traced."""
        return Request()

    def asked(self, available: Any, trip: Any) -> Any:
        """Whichever of a user's two arguments `mask` takes."""
        if trip is not None:
            raise DataError("trip= needs bb.Trips(graph, demand) as the actions.")
        return available

    def example_masks(self) -> list[Any]:
        """A result of `mask` of each size that `pack` can give."""
        return [None, np.ones(self.space.size, bool)] if self.has_arms else [None]

    def mask_of(self, action: Any, retired: Iterable[Hashable]) -> Any:
        """The mask of a recorded decision that lists nothing as available."""
        return self.mask(None, retired)

    def offered(self, mask: Any) -> tuple[Sequence[Hashable], np.ndarray]:
        """The labels of the scores under a mask, and which of them may be played."""
        return self.space.labels, np.ones(self.space.size, bool) if mask is None else mask

    def chosen(self, encoded: np.ndarray, mask: Any) -> Any:
        """The action that a policy chose under a mask, as an event keeps it."""
        return self.space.decode(encoded)

    def accepted(self, action: Any) -> Any:
        """An action that a user chose, as an event keeps it."""
        return self.space.decode(self.space.encode(action))

    def shown(self, action: Any) -> Any:
        """An event's action as users see it. A caller may edit it."""
        return action.copy() if isinstance(action, np.ndarray) else action

    def columns(self) -> list[str]:
        """What a table of outcomes needs, besides the column that names the action."""
        return []

    def total(self, scores: jax.Array, action: jax.Array) -> jax.Array:
        """The part of an action's expected reward that differs between actions."""
        raise ModelError("A slate's expected reward is not the total of its arms' scores.")

    def random(self, key: jax.Array, request: Request) -> Choice:
        """An available action to explore with."""
        return Choice(self.space.random(key), request.warm)

    def explore(self, key: jax.Array, when: Any, action: jax.Array, request: Request) -> jax.Array:
        """A random action if `when`, and else `action`."""
        return jnp.where(when, self.random(key, request).action, action)

    def playable(self, action: jax.Array, available: jax.Array | None) -> jax.Array:
        """Whether a policy's action is one that may be played."""
        return jnp.isfinite(action).all()

    def listing(self, most: int) -> np.ndarray | None:
        """Every action that can be best, stacked, unless there are more than `most`."""
        found = self.space.candidates()
        return None if found is None or len(found) > most else found

    def mask(self, available: Any, retired: Iterable[Hashable] = ()) -> np.ndarray | None:
        """Booleans over the arms, from those that are on offer and those retired. None for all."""
        if available is not None or retired:
            self.indices([])
        return None

    def indices(self, labels: Iterable[Any]) -> list[int]:
        """The indices of some arms."""
        raise DataError(
            "Only arms can be retired or listed in available=. To close a link or narrow a "
            "region, build a new problem."
        )

    def box(self) -> tuple[np.ndarray, np.ndarray, Any]:
        """Where the encoding is `linear`: each entry's least and greatest, and if it is whole."""
        return np.zeros(self.space.size), np.ones(self.space.size), True

    def alone(self, entry: jax.Array, like: np.ndarray) -> jax.Array:
        """The action, shaped `like` another, that plays only one entry."""
        return jnp.full(np.shape(like), entry)

    def name(self, label: Hashable) -> str:
        """An entry's label as text."""
        return str(label)

    def canonical(self, action: Any) -> Any:
        """A user's action in the form that is recorded, or `DataError`."""
        return self.space.decode(self.space.encode(action))

    def recorded(self, encoded: np.ndarray) -> Any:
        """The model's action in the form that is recorded."""
        return self.space.decode(encoded)

    def resolution(self, encoded: np.ndarray) -> Any:
        """By how much the entries of two actions may differ, if they are to count as one."""
        return 0

    def label(self, encoded: np.ndarray) -> Hashable:
        """The user's action as a value that is equal for actions which count as one."""
        action = self.space.decode(encoded)
        return tuple(action.tolist()) if isinstance(action, np.ndarray) else action

    def features(self, encoded: np.ndarray) -> list[Feature]:
        """How stacked actions differ."""
        raise NotImplementedError

    def read(self, table: InputTable, columns: Any) -> tuple[np.ndarray, list[Any]]:
        """Each row's code, and the user's action for each code."""
        return cells.distinct(table, columns)


class _ArmIndices(Encoding):
    has_arms = True

    def playable(self, action: jax.Array, available: jax.Array | None) -> jax.Array:
        exists = (action >= 0) & (action < self.space.size)  # JAX would clamp the others.
        return jnp.all(exists if available is None else exists & jnp.asarray(available)[action])

    def mask(self, available: Any, retired: Iterable[Hashable] = ()) -> np.ndarray | None:
        if available is None and not retired:
            return None
        allowed = np.full(self.space.size, available is None)
        if available is not None:
            allowed[self.indices(self._offered(available))] = True
        allowed[[self._index[label] for label in retired if label in self._index]] = False
        if (count := int(allowed.sum())) < self._slots:
            short = f"A slate needs {self._slots} arms, and {count} are" if count else "No arm is"
            raise DataError(f"{short} available{' and not retired' if retired else ''}.")
        return allowed

    def indices(self, labels: Iterable[Any]) -> list[int]:
        found = []
        for label in labels:
            try:
                found.append(self._index[label])
            except (KeyError, TypeError):
                raise DataError(f"{label!r} is not one of the arms of {self.space!r}.") from None
        return found

    @cached_property
    def _index(self) -> dict[Hashable, int]:
        return {label: i for i, label in enumerate(self.space.labels)}

    @cached_property
    def _slots(self) -> int:
        return np.size(self.space.examples()[0])

    def _offered(self, available: Any) -> list[Any]:
        """Labels, from a list or Series of them, or from a dict or Series of booleans by label."""
        if isinstance(available, str) or not isinstance(available, Iterable):
            raise DataError(f"available must be a list of labels, not {available!r}.")
        mapping = isinstance(available, Mapping)
        given = available.values() if mapping else available  # type: ignore[attr-defined]
        values = [x.item() if isinstance(x, np.generic | jax.Array) else x for x in given]
        switches = [isinstance(x, bool) for x in values]
        if not mapping and (not any(switches) or bool in map(type, self.space.labels)):
            return values
        if not (all(switches) and hasattr(available, "keys")):
            raise DataError(
                "available must list the labels of the arms, not a boolean for each, or map each "
                "label to True or False."
            )
        self.indices(labels := [*available.keys()])
        return [label for label, on in zip(labels, values, strict=True) if on]

    def _read_arms(self, table: InputTable, column: str) -> tuple[np.ndarray, list[Any]]:
        (codes, distinct), labels = table.labels(column), self.space.labels
        pairs = zip(distinct, match_labels(distinct, labels), strict=True)
        return codes, [cell if place is None else labels[place] for cell, place in pairs]


class Index(_ArmIndices):
    """An integer below `size`. A score is an action's expected reward."""

    one_arm = one_score = True
    shape_advice = "index its parameters by the arm, as in theta[arm]"

    def each(self, items: Any = None) -> np.ndarray:
        return np.arange(self.space.size)

    def total(self, scores: jax.Array, action: jax.Array) -> jax.Array:
        return scores[action]

    def random(self, key: jax.Array, request: Request) -> Choice:
        if request.available is None:
            return super().random(key, request)
        return Choice(random_true(key, request.available), request.warm)

    def features(self, encoded: np.ndarray) -> list[Feature]:
        return [Feature("the arm", encoded, [*map(repr, self.space.labels)])]

    def read(self, table: InputTable, columns: Any) -> tuple[np.ndarray, list[Any]]:
        if isinstance(columns, list | tuple):
            raise DataError(f"An arm's label is in one column, not in {columns}.")
        return self._read_arms(table, columns)


class Slate(_ArmIndices):
    """Distinct integers below `size`, in order. The scores rank the arms."""

    ranks = True
    shape_advice = "give it one entry for each slot, as in theta[slate]"

    def random(self, key: jax.Array, request: Request) -> Choice:
        return self.space.maximise(key, jnp.zeros(self.space.size), request)

    def listing(self, most: int) -> np.ndarray | None:
        return self.space.every(most)

    def features(self, encoded: np.ndarray) -> list[Feature]:
        levels = [*map(repr, self.space.labels)]
        return [Feature(f"the arm in place {i}", x, levels) for i, x in enumerate(encoded.T)]

    def read(self, table: InputTable, columns: Any) -> tuple[np.ndarray, list[Any]]:
        if not isinstance(columns, list | tuple):
            return super().read(table, columns)
        by_slot, arms = zip(*(self._read_arms(table, column) for column in columns), strict=True)
        slates, codes = np.unique(np.stack(by_slot, 1), axis=0, return_inverse=True)
        return codes, [tuple(own[i] for own, i in zip(arms, x, strict=True)) for x in slates]


class Subset(Encoding):
    """`size` booleans. A score is what one entry adds to the expected reward."""

    linear = selects = True
    entry = "edge"

    @property
    def shape_advice(self) -> str:  # type: ignore[override]
        return f"give it one entry for each of the {self.space.size} edges"

    def total(self, scores: jax.Array, action: jax.Array) -> jax.Array:
        return jnp.where(action, scores, 0).sum()

    def alone(self, entry: jax.Array, like: np.ndarray) -> jax.Array:
        return jnp.arange(self.space.size) == entry

    def name(self, label: Hashable) -> str:
        if not (isinstance(label, tuple) and len(label) in (2, 3)):
            return str(label)
        return f"{label[0]}→{label[1]}" + "".join(f" #{key}" for key in label[2:])

    def features(self, encoded: np.ndarray) -> list[Feature]:
        pairs = zip(self.space.labels, encoded.T.astype(int), strict=True)
        return [Feature(repr(edge), x, ("not chosen", "chosen")) for edge, x in pairs]

    def read(self, table: InputTable, columns: Any) -> tuple[np.ndarray, list[Any]]:
        if isinstance(columns, list | tuple):
            raise DataError("A route, and its values for each edge, are each a list in one column.")
        return super().read(table, columns)


class Vector(Encoding):
    """`size` reals. The scores are the slopes of the expected reward."""

    linear = continuous = True
    shape_advice = "reduce it to one number, as in x @ theta"

    def total(self, scores: jax.Array, action: jax.Array) -> jax.Array:
        return scores @ action

    def explore(self, key: jax.Array, when: Any, action: jax.Array, request: Request) -> jax.Array:
        return rarely(when, lambda _, key: self.space.random(key), action, key)  # It costs a solve.

    def box(self) -> tuple[np.ndarray, np.ndarray, Any]:
        free = np.full(self.space.size, np.inf)
        low, high = getattr(self.space, "bounds", (-free, free))
        return low, high, getattr(self.space, "whole", False)

    def canonical(self, action: Any) -> Any:
        return self.space.encode(action)  # A point is kept as it was given, to the last digit.

    def recorded(self, encoded: np.ndarray) -> Any:
        return encoded.tolist()

    def resolution(self, encoded: np.ndarray) -> Any:
        low, high, _ = self.box()
        width = np.where(np.isfinite(high - low), high - low, np.abs(encoded).max())
        return 1e-4 * np.where(width > 0, width, 1.0)

    def label(self, encoded: np.ndarray) -> Hashable:
        if not isinstance(point := self.space.decode(encoded), np.ndarray):
            return point
        digits = -np.floor(np.log10(self.resolution(encoded))).astype(int)
        return tuple(
            round(x, n) + 0.0 for x, n in zip(point.tolist(), digits.tolist(), strict=True)
        )

    def features(self, encoded: np.ndarray) -> list[Feature]:
        return [Feature(f"element {i} of the action", x) for i, x in enumerate(encoded.T)]

    def read(self, table: InputTable, columns: Any) -> tuple[np.ndarray, list[Any]]:
        if not isinstance(columns, list | tuple):
            first = table.cells(columns).head(1).tolist()
            listed = any(np.ndim(x) or str(x).lstrip().startswith(("[", "(")) for x in first)
            if listed or self.space.size > 1:
                return super().read(table, columns)
        numbers = cells.numbers(table, columns, (self.space.size,))
        points, codes = np.unique(numbers, axis=0, return_inverse=True)
        return codes, [*points]


KINDS = {"index": Index, "slate": Slate, "subset": Subset, "vector": Vector}
