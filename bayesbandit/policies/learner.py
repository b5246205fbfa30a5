"""A posterior and a policy together: the pure core of both `Agent` and `simulate`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import Choice, Request
from bayesbandit.core.errors import ModelError
from bayesbandit.modeling.model import Row
from bayesbandit.numerics.batching import block_max
from bayesbandit.numerics.trees import strong
from bayesbandit.policies.base import Feedback, Policy
from bayesbandit.policies.turn import Turn
from bayesbandit.problem import Problem

CLIPPED = (
    "A Thompson draw had a cycle of negative cost, among too many routes to list, so its negative "
    "costs were clipped at zero. Give costs a positive prior, such as LogNormal, to avoid this."
)
FAILED = (
    "The best action could not be found: a score was NaN or infinite, the solver failed, or a "
    "graph with too many routes to list had a cycle of negative cost. Check that the priors give "
    "valid arguments and finite expected rewards, and give costs on such a graph a positive "
    "prior, such as LogNormal."
)


class Knowledge(NamedTuple):
    """All that has been learnt."""

    belief: Any
    """The posterior's state, or () if none is kept."""
    memory: Any
    """The policy's state."""


@dataclass(frozen=True)
class Learner:
    """Traced functions for one run."""

    problem: Problem
    policy: Policy
    keeps_posterior: bool = True

    @property
    def has_memory(self) -> bool:
        """Whether the policy needs to be told of rewards."""
        return self.policy.remembers

    def init(self, key: jax.Array, rows: int = 0) -> Knowledge:
        """Before any outcome, with room for `rows` of them."""
        belief = self.problem.posterior.init(key, rows) if self.keeps_posterior else ()
        return strong(Knowledge(belief, self.policy.started(_own(key), self.problem)))

    def turn(
        self,
        known: Knowledge,
        t: Any,
        context: Any,
        request: Request | None = None,
        warm: Any = None,
    ) -> Turn:
        """What the policy is shown."""
        warm = self.problem.actions.cold_start() if warm is None else warm
        request = (request or Request())._replace(warm=warm)
        return Turn(self.problem, known.belief, t, context, *request)

    def choose(self, key: jax.Array, known: Knowledge, turn: Turn) -> Choice:
        """The policy's choice, with arrays of fixed types in every field."""
        choice = self.policy.choose(key, known.memory, turn)
        if not isinstance(choice, Choice):  # A bare action.
            choice = Choice(choice)
        action = jnp.asarray(choice.action, jnp.result_type(self.problem.traced.example.action))
        return Choice(
            action,
            choice.warm if jax.tree.leaves(choice.warm) else turn.warm,
            jnp.asarray(choice.clipped),
            choice.failed | ~self.problem.actions.encoding.playable(action, turn.available),
            jnp.asarray(choice.memo, float),
        )

    def absorb(
        self, key: jax.Array, known: Knowledge, rows: Row, memos: jax.Array, weights: Any, fade: Any
    ) -> Knowledge:
        """Absorb observed rows, whose own weights count them, and are 0 for padding.

        In the posterior they have these `weights`, and earlier rows lose the share `fade`.
        """
        belief = known.belief
        if self.keeps_posterior:
            weighted = rows._replace(weight=weights * self.problem.power)
            belief = self.problem.posterior.update(key, belief, weighted, fade)
        return Knowledge(belief, self.remember(key, known.memory, rows, memos))

    def learn(
        self, key: jax.Array, known: Knowledge, rows: Row, memos: jax.Array, delay: int = 0
    ) -> Knowledge:
        """Absorb consecutive rounds, the last of which is `delay` rounds old."""
        problem, count = self.problem, len(memos)
        if problem.half_life is None:
            return self.absorb(key, known, rows, memos, rows.weight, None)
        if problem.ages_by_clock:
            raise ModelError(
                "Simulated rounds have no clock. Give half_life as a number of rounds."
            )
        weights = rows.weight * problem.kept(delay + np.arange(count)[::-1])
        return self.absorb(key, known, rows, memos, weights, problem.lost(count))

    def remember(self, key: jax.Array, memory: Any, rows: Row, memos: jax.Array) -> Any:
        """Tell the policy of each observed row, as many times as its weight."""
        if not self.has_memory:
            return memory

        def tell(time: Any, memory: Any, row: Row, memo: jax.Array, place: Any) -> Any:
            feedback = Feedback(row.action, row.context, self.problem.rewards.of(row), memo)
            own = jax.random.fold_in(jax.random.fold_in(_own(key), place), time)
            new = self.policy.updated(own, memory, feedback)
            return jax.tree.map(lambda a, b: jnp.asarray(a, b.dtype), new, memory)

        def repeat(memory: Any, one: tuple[Row, jax.Array, Any]) -> tuple[Any, None]:
            times = block_max(one[0].weight.astype(int))  # Equal in all the runs of a block.
            return jax.lax.fori_loop(
                0, times, lambda i, memory: tell(i, memory, *one), memory
            ), None

        return jax.lax.scan(repeat, memory, (rows, memos, np.arange(len(memos))))[0]


def _own(key: jax.Array) -> jax.Array:
    """The policy's share of a key that the posterior uses too."""
    return jax.random.fold_in(key, 2**31 + 1)
