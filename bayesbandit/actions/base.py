"""The protocol that every action space follows."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, Literal

import jax
import numpy as np

from bayesbandit.actions.choices import Choice, Request
from bayesbandit.actions.encodings import KINDS, Encoding
from bayesbandit.actions.search.base import Listing, Search
from bayesbandit.actions.search.local import FrankWolfe, Subsets
from bayesbandit.core.errors import ModelError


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

    solved_on_host: bool = False
    """Whether `best` calls out of compiled code, at a cost that a large block of runs shares."""

    can_circle: bool = False
    """Whether positive scores can make `best` a hard problem, as on a graph with cycles."""

    convex: bool = False
    """Whether every point between two `vector` actions is an action too."""

    @cached_property
    def encoding(self) -> Encoding:
        """All that follows from `kind`. You need not define it."""
        if getattr(self, "kind", None) not in KINDS:
            raise ModelError(f"{type(self).__name__} must set kind to one of {[*KINDS]}.")
        return KINDS[self.kind](self)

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

    def maximise(self, key: jax.Array, objective: jax.Array, request: Request) -> Choice:
        """The best action that a request allows, for the scores of a linear objective."""
        return self.best(key, request.restrict(objective), request.warm)

    def search(self) -> Search:
        """The way to the best action for a reward that is not a sum of scores."""
        if self.encoding.selects:
            listed = self.candidates()
            return Subsets(self) if listed is None else Listing(self, listed)
        if not self.convex:
            raise ModelError(
                f"The expected reward is not affine in the action, and {type(self).__name__} does "
                "not say where its other actions lie. Set convex = True if it is convex, or list "
                "the actions as bb.Arms."
            )
        return FrankWolfe(self, self.examples())

    @property
    def fingerprint(self) -> str | None:
        """Identifies an encoding of the actions that is learnt from data."""
        return None

    def contents(self) -> Any:
        """What tells this space from others, in a checkpoint. None for its attributes."""
        return None

    def cold_start(self) -> Any:
        """The `warm` argument of the first call of `best`."""
        return ()

    def candidates(self) -> np.ndarray | None:
        """Every action that can be best, stacked, where they are few enough to list."""
        return None

    def places(self, action: Any) -> np.ndarray:
        """The entries of a user's `subset` action, in the order that its outcomes are given."""
        return np.flatnonzero(self.encode(action))
