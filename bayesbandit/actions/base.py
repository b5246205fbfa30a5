"""The protocol that every action space follows."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike


class Choice(NamedTuple):
    """An action as the model sees it, with what was learnt while finding it.

    Compiled code can neither raise nor warn, so trouble travels as flags. The caller raises
    `SolverError` on `failed`, and never plays that action.
    """

    action: jax.Array
    warm: Any = ()
    """Arrays that the next call of `best` may start from."""
    clipped: ArrayLike = False
    """Whether the action is best only with negative costs taken as zero.

    An action space then sets `failed` too, and only Thompson sampling plays the action anyway.
    """
    failed: ArrayLike = False
    memo: ArrayLike = 0.0
    """One number that the policy gets back with this action's reward."""


class ActionSpace(ABC):
    """A set of actions, and the way to find the best of them.

    Each action has two forms: the user's (a label, a route) and the model's (an array).
    `best` and `random` are traced by JAX and written for one run; they must work under `vmap`.
    """

    size: int
    """The number of scores."""

    kind: Literal["index", "subset", "vector", "slate"]
    """What the model gets, and so what a score is.

    - `index`: an integer below `size`. A score is an action's expected reward.
    - `subset`: `size` booleans. A score is what one entry adds to the expected reward.
    - `vector`: `size` reals. The scores are the slopes of the expected reward.
    - `slate`: distinct integers below `size`, in order. The scores rank the arms, and need not add
      up to a slate's expected reward. Only `Slates` and its subclasses have this kind.
    """

    outcome_is_cost: bool = False
    """Whether the reward, unless the model says otherwise, is minus the outcome."""

    runs_per_block: int = 128
    """The most runs worth simulating at once; small where each solve is slow."""

    fits_float32: bool = True
    """Whether float32 holds the actions closely enough for a simulation."""

    @property
    def labels(self) -> Sequence[Hashable]:
        """A name for each score."""
        return range(self.size)

    @property
    def most_chosen(self) -> int:
        """An upper bound on the number of true entries in a `subset` action."""
        return self.size

    @abstractmethod
    def best(self, key: jax.Array, scores: jax.Array, warm: Any = ()) -> Choice:
        """Find an action with the greatest total score, breaking ties at random."""

    @abstractmethod
    def random(self, key: jax.Array) -> jax.Array:
        """Draw an action to explore with."""

    @abstractmethod
    def examples(self) -> np.ndarray:
        """A few varied feasible actions, stacked, on which a model is checked."""

    @abstractmethod
    def encode(self, action: Any) -> np.ndarray:
        """Turn a user's action into the model's, or raise `DataError`."""

    @abstractmethod
    def decode(self, action: np.ndarray) -> Any:
        """Turn the model's action into the user's."""

    def cold_start(self) -> Any:
        """The `warm` argument of the first call of `best`."""
        return ()

    def candidates(self) -> np.ndarray | None:
        """Every action that can be best, stacked, where they are few enough to list."""
        return None

    def places(self, action: Any) -> np.ndarray:
        """The entries of a user's `subset` action, in the order that its outcomes are given."""
        return np.flatnonzero(self.encode(action))
