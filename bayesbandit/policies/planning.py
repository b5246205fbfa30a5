"""Policies that are optimal for independent Beta-Bernoulli arms."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.core.checks import check_number
from bayesbandit.core.errors import ModelError
from bayesbandit.numerics.gittins import MAX_TABLE_DISCOUNT, GittinsTable
from bayesbandit.numerics.planning import Plan, optimal_plan
from bayesbandit.policies.assumptions import coins
from bayesbandit.policies.base import IndexPolicy
from bayesbandit.policies.turn import Turn
from bayesbandit.problem import Problem


class _Planner(IndexPolicy):
    """Reads a table, which is kept with the problem so that it is in no agent's state."""

    def _objective(self) -> dict[str, Any]:
        raise NotImplementedError

    def check(self, problem: Problem) -> None:
        self._table(problem)

    def index(self, key: jax.Array, state: Any, turn: Turn) -> jax.Array:
        with jax.ensure_compile_time_eval():  # A worker process first needs them here.
            arms, table = coins(turn.problem, self), self._table(turn.problem)
        successes, failures = arms.counts(turn.belief)
        if isinstance(table, GittinsTable):
            return table.indices(successes, failures)
        # A plan does not rank the other arms, so means do, if no optimal one is available.
        means = (arms.priors[:, 0] + successes) / (arms.priors.sum(1) + successes + failures)
        return jnp.where(table.optimal(successes, failures), 2, means)

    def _table(self, problem: Problem) -> Plan | GittinsTable:
        priors, objective = coins(problem, self).priors, self._objective()
        key = "plan", objective.get("horizon"), objective["discount"]
        try:
            return problem.cache.get(key, lambda: optimal_plan(priors, **objective))
        except ValueError as error:
            raise ModelError(f"{type(self).__name__} cannot plan this problem. {error}") from None


@dataclass(frozen=True)
class Gittins(_Planner):
    """Play the largest Gittins index, which is optimal for rewards discounted without end."""

    discount: float

    def __post_init__(self) -> None:
        check_number("discount", self.discount, 0, MAX_TABLE_DISCOUNT)

    def _objective(self) -> dict[str, Any]:
        return {"discount": float(self.discount)}


@dataclass(frozen=True)
class BayesOptimal(_Planner):
    """Maximise the expected sum of discount^(t - 1) × reward, over `horizon` rounds or for ever.

    The horizon counts every outcome absorbed, whoever chose its action. Past it, play is greedy.
    """

    horizon: int | None = None
    discount: float | None = None

    def __post_init__(self) -> None:
        horizon = self.horizon
        if horizon is None and self.discount is None:
            raise ModelError("Give BayesOptimal a horizon, a discount, or both.")
        if horizon is not None and not (isinstance(horizon, Integral) and horizon >= 1):
            raise ModelError(f"horizon must be a whole number, at least 1, not {horizon!r}.")
        if self.discount is not None:
            check_number("discount", self.discount, 0, 1 if horizon else MAX_TABLE_DISCOUNT)

    def _objective(self) -> dict[str, Any]:
        return {"horizon": self.horizon, "discount": self.discount}
