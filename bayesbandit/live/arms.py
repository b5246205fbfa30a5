"""Which arms may be played, and the floor under their probabilities."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.base import ActionSpace, Choice
from bayesbandit.errors import DataError, ModelError
from bayesbandit.numerics import samplers
from bayesbandit.policies.base import Feedback, Policy, check_number
from bayesbandit.policies.turn import Turn
from bayesbandit.problem import Problem


def has_arms(actions: ActionSpace) -> bool:
    """Whether an action is one label or several, as on arms and slates."""
    return actions.kind not in ("subset", "vector")


def entry_scales(actions: Any, point: np.ndarray) -> np.ndarray:
    """How much each entry of a point could vary: over its region, if that has bounds."""
    low, high = getattr(actions, "bounds", (0, np.full(point.shape, np.abs(point).max())))
    return np.where(high > low, high - low, 1.0)


def places(problem: Problem, labels: Iterable[Any]) -> list[int]:
    """The indices of some arms."""
    if not has_arms(problem.actions):
        raise DataError(
            "Only arms can be retired or listed in available=. To close a link or narrow a "
            "region, build a new problem."
        )
    index, found = _index(problem), []
    for label in labels:
        try:
            found.append(index[label])
        except (KeyError, TypeError):
            raise DataError(f"{label!r} is not one of the arms of {problem.actions!r}.") from None
    return found


def availability(
    problem: Problem, available: Iterable[Any] | None, retired: tuple[Any, ...] = ()
) -> np.ndarray | None:
    """Booleans over the arms, from the labels of those that may be played and those retired."""
    if available is None and not retired:
        return None
    allowed = np.full(problem.actions.size, available is None)
    if available is not None:
        if isinstance(available, str) or not isinstance(available, Iterable):
            raise DataError(f"available must be a list of labels, not {available!r}.")
        if hasattr(available, "items"):
            available = _switched_on(problem, available)
        labels = [x.item() if isinstance(x, np.generic | jax.Array) else x for x in available]
        if any(isinstance(x, bool) for x in labels) and not any(
            isinstance(x, bool) for x in problem.actions.labels
        ):
            raise DataError("available must list the labels of the arms, not a boolean for each.")
        allowed[places(problem, labels)] = True
    index = _index(problem)
    allowed[[index[label] for label in retired if label in index]] = False
    if (count := int(allowed.sum())) < (needed := problem.traced.example.action.size):
        short = f"A slate needs {needed} arms, and {count} are" if count else "No arm is"
        raise DataError(f"{short} available{' and not retired' if retired else ''}.")
    return allowed


def _switched_on(problem: Problem, available: Any) -> Iterable[Any]:
    """The labels that a dict or Series maps to True. A Series may also just list labels."""
    pairs = [*available.items()]
    switches = all(isinstance(x, bool | np.bool_) for _, x in pairs)
    if not isinstance(available, Mapping):
        if not switches or any(isinstance(x, bool) for x in problem.actions.labels):
            return available
    elif not switches:
        raise DataError("available must list labels, or map each label to True or False.")
    places(problem, [label for label, _ in pairs])
    return [label for label, on in pairs if on]


def check_floor(floor: Any, problem: Problem) -> float:
    """The floor as a float, if every arm can have that probability."""
    check_number("floor", floor, 0, 1)
    if floor and problem.actions.kind != "index":
        raise ModelError("A floor needs bb.Arms. To explore elsewhere, use bb.EpsilonGreedy.")
    if floor * problem.actions.size > 1 + 1e-9:
        size = problem.actions.size
        raise ModelError(f"With {size} arms the floor can be at most {1 / size:.4g}, not {floor}.")
    return float(floor)


@dataclass(frozen=True)
class Floored(Policy):
    """A policy mixed with just enough uniform choice to give each available arm `floor`.

    The policy hears of a uniform choice as it does of one made elsewhere: with a memo of NaN.
    """

    policy: Policy
    floor: float

    def init(self, problem: Problem) -> Any:
        return self.policy.init(problem)

    def update(self, state: Any, feedback: Feedback) -> Any:
        return self.policy.update(state, feedback)

    def choose(self, key: jax.Array, state: Any, turn: Turn) -> Choice:
        choice = self.policy.choose(key, state, turn)
        choice = choice if isinstance(choice, Choice) else Choice(choice)
        coin, pick = jax.random.split(jax.random.fold_in(key, 2**31))
        uniform = samplers.uniform(coin) < self.floor * turn.allowed.sum()
        return choice._replace(
            action=jnp.where(uniform, turn.random(pick).action, choice.action),
            memo=jnp.where(uniform, jnp.nan, choice.memo),
        )


def _index(problem: Problem) -> dict[Any, int]:
    if "arm places" not in problem.compiled:
        problem.compiled["arm places"] = {x: i for i, x in enumerate(problem.actions.labels)}
    return problem.compiled["arm places"]
