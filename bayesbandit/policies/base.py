"""The protocol that every policy follows."""

import copy
import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from bayesbandit.actions.choices import Choice, leaders
from bayesbandit.core.errors import ModelError
from bayesbandit.modeling.rewards.limits import Limit
from bayesbandit.policies.turn import Turn
from bayesbandit.problem import Problem, check_problem


class Feedback(NamedTuple):
    """One outcome, for a policy that keeps a state of its own."""

    action: jax.Array
    context: Any
    reward: jax.Array
    memo: jax.Array
    """The `memo` of the choice that led to it; NaN if the action was chosen elsewhere."""


class Policy(ABC):
    """Immutable settings, and pure functions that JAX traces for one run.

    A frozen dataclass is compiled once for each problem; any other class, at each use.
    """

    traced: ClassVar[tuple[str, ...]] = ()
    """Numeric fields that may be JAX values, so that another value needs no new compilation."""

    uses_posterior: ClassVar[bool] = True
    """If not, simulations do not keep one."""

    def held_to(self) -> tuple[Limit, ...]:
        """The limits on expected costs that the policy keeps."""
        return ()

    def settled(self) -> "Policy | None":
        """Under limits, the policy that plays the mixture which this one settles on."""
        return None

    @property
    def remembers(self) -> bool:
        """Whether the policy needs to be told of rewards."""
        return type(self).update is not Policy.update

    def check(self, problem: Problem) -> None:  # noqa: B027
        """Raise `ModelError` if the problem is outside the policy's assumptions."""

    def init(self, problem: Problem) -> Any:
        """The policy's own state: a pytree of arrays. Add a parameter `key` to get a random key."""
        return ()

    @abstractmethod
    def choose(self, key: jax.Array, state: Any, turn: Turn) -> Choice:
        """Pick an action."""

    def update(self, state: Any, feedback: Feedback) -> Any:
        """The state after an outcome. Add a parameter `key` to get a random key."""
        return state

    def probabilities(self, key: jax.Array, state: Any, turn: Turn) -> jax.Array | None:
        """On arms, the chance that `choose` picks each, if it is known exactly."""
        return None

    def started(self, key: jax.Array, problem: Problem) -> Any:
        """`init`, with the key if it takes one."""
        return _keyed(self.init, key, problem)

    def updated(self, key: jax.Array, state: Any, feedback: Feedback) -> Any:
        """`update`, with the key if it takes one."""
        return _keyed(self.update, key, state, feedback)

    def numbers(self) -> dict[str, float]:
        """The `traced` fields that hold numbers."""
        values = {name: getattr(self, name) for name in self.traced}
        return {name: float(value) for name, value in values.items() if isinstance(value, Real)}

    def with_numbers(self, numbers: dict[str, Any]) -> Self:
        """A copy with other values in those fields, unchecked."""
        twin = copy.copy(self)
        for name, value in numbers.items():
            object.__setattr__(twin, name, value)
        return twin

    def identity(self) -> Hashable | None:
        """Equal for policies that can share compiled code; None if that is not safe."""
        if not (dataclasses.is_dataclass(self) and self.__dataclass_params__.frozen):
            return None
        twin = self.with_numbers(dict.fromkeys(self.numbers(), ...))
        try:
            hash(twin)
        except TypeError:
            return None
        return twin


class IndexPolicy(Policy):
    """Plays the best action under scores of its own, breaking ties at random."""

    @abstractmethod
    def index(self, key: jax.Array, state: Any, turn: Turn) -> jax.Array:
        """The scores to maximise."""

    def choose(self, key: jax.Array, state: Any, turn: Turn) -> Choice:
        first, second = jax.random.split(key)
        return turn.best(second, self.index(first, state, turn))

    def probabilities(self, key: jax.Array, state: Any, turn: Turn) -> jax.Array | None:
        """Where the index comes from draws, these are given the draws that `choose` makes."""
        scores = turn.restrict(self.index(jax.random.split(key)[0], state, turn))
        return evenly(leaders(scores))


def _keyed(method: Callable[..., Any], key: jax.Array, *arguments: Any) -> Any:
    names = [*inspect.signature(method).parameters]
    if "key" not in names:
        return method(*arguments)
    if (place := names.index("key")) >= len(arguments):
        return method(*arguments, key=key)
    return method(*arguments[:place], key, *arguments[place:])


def evenly(allowed: jax.Array) -> jax.Array:
    """Equal probabilities on the true entries."""
    return allowed / jnp.sum(allowed)


def check_policy(policy: Any, problem: Problem) -> None:
    """Refuse what is not a problem and a policy that suits it."""
    check_problem(problem)
    if isinstance(policy, type) and issubclass(policy, Policy):
        raise ModelError(f"Give a policy, not its class: write {policy.__name__}().")
    if not isinstance(policy, Policy):
        raise ModelError(f"{policy!r} is not a policy, such as bb.Thompson().")
    with problem.precision():
        policy.check(problem)
