"""A policy that keeps expected costs within limits, by mixing actions."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.actions.choices import Choice
from bayesbandit.core.checks import check_number
from bayesbandit.core.errors import ModelError
from bayesbandit.modeling.laws import bounds
from bayesbandit.modeling.rewards.limits import Limit, excesses, units
from bayesbandit.numerics.mixtures import best_mixture
from bayesbandit.policies.base import IndexPolicy, Policy, evenly
from bayesbandit.policies.greedy import EpsilonGreedy, Greedy
from bayesbandit.policies.sampling import Thompson
from bayesbandit.policies.turn import Turn
from bayesbandit.problem import Problem

Limits = Mapping[str, float] | None


@dataclass(frozen=True, init=False, repr=False)
class Constrained(Policy):
    """Play the best mixture of arms under which some sites' expected values stay in bounds.

    Each round solves a linear programme. If no mixture meets the limits, it plays the one that
    breaks them least, with each violation counted as a share of its limit.

    Parameters
    ----------
    policy
        `Thompson` takes rewards and costs from one draw. `Greedy` and `EpsilonGreedy` use posterior
        means, and the limits cover their exploration. An optimist, such as `BayesUCB`, uses its
        index and drawn costs.
    at_most, at_least
        Limits, by the name of an outcome or a deterministic site that is one number.
    """

    policy: Policy
    limits: tuple[Limit, ...]

    def __init__(self, policy: Policy, *, at_most: Limits = None, at_least: Limits = None) -> None:
        indexed = isinstance(policy, IndexPolicy) and policy.uses_posterior
        if not (type(policy) in (Thompson, EpsilonGreedy) or (indexed and not policy.remembers)):
            raise ModelError(
                "Constrained needs bb.Thompson(), a greedy policy, or an index of the posterior "
                f"such as bb.BayesUCB(), not {policy!r}."
            )
        limits = []
        for name, sign, given in (("at_most", 1, at_most), ("at_least", -1, at_least)):
            if not isinstance(given, Mapping | None):
                raise ModelError(f"{name} must be a dict from sites to limits, not {given!r}.")
            for site, bound in (given or {}).items():
                check_number(f"{name}[{site!r}]", bound, -1e30, 1e30)
                if sign < 0 and bound > (at_most or {}).get(site, bound):
                    raise ModelError(f"at_least[{site!r}] is above at_most[{site!r}].")
                limits.append(Limit(site, sign, float(bound)))
        if not limits:
            raise ModelError("Constrained needs a limit, as in at_most={'y_cost': 2.5}.")
        vars(self).update(policy=policy, limits=tuple(limits))

    def __repr__(self) -> str:
        sides = {"at_most": 1, "at_least": -1}
        named = {k: {x.site: x.bound for x in self.limits if x.sign == s} for k, s in sides.items()}
        given = "".join(f", {name}={bounds}" for name, bounds in named.items() if bounds)
        return f"Constrained({self.policy!r}{given})"

    def settled(self) -> "Constrained":
        """The greedy policy under the same limits."""
        twin = copy.copy(self)
        vars(twin)["policy"] = Greedy()
        return twin

    def identity(self) -> Any:
        return None if self.policy.identity() is None else self

    def held_to(self) -> tuple[Limit, ...]:
        return self.limits

    def check(self, problem: Problem) -> None:
        if not problem.actions.encoding.one_score:
            raise ModelError(
                "Constrained mixes arms, so it needs bb.Arms or bb.Candidates. List the actions "
                "that matter as arms, or put known limits into the region."
            )
        self.policy.check(problem)
        for limit in self.limits:
            problem.rewards.mean_of(limit.site)
            low, high = _range(problem, limit.site)
            if not low <= limit.bound <= high:
                raise ModelError(
                    f"The limit of {limit.bound:g} on {limit.site!r} is outside its range, "
                    f"{low:g} to {high:g}. Give it in the site's own units, such as 0.2 for 20%."
                )

    def init(self, problem: Problem, key: jax.Array) -> Any:  # type: ignore[override]
        return self.policy.started(key, problem)

    def choose(self, key: jax.Array, state: Any, turn: Turn) -> Choice:
        shares, pick = self.probabilities(key, state, turn), jax.random.fold_in(key, 2**30)
        place = jax.random.categorical(pick, jnp.log(shares))
        action = jnp.asarray(turn.actions.encoding.each(turn.items))[place]
        return Choice(action, turn.warm, failed=jnp.isnan(shares).any())

    def probabilities(self, key: jax.Array, state: Any, turn: Turn) -> jax.Array:
        """The mixture, given the draws that `choose` makes."""
        policy, posterior, keys = self.policy, turn.problem.posterior, jax.random.split(key, 4)
        costs = partial(
            excesses, turn.problem.rewards, self.limits, context=turn.context, items=turn.items
        )

        def mean(function: Any) -> jax.Array:
            return posterior.scores(keys[0], turn.belief, function).mean()

        def mean_costs() -> jax.Array:
            each = range(len(self.limits))
            return jnp.stack([mean(lambda values, i=i: costs(values)[i]) for i in each])

        epsilon: Any = 0.0
        if isinstance(policy, Greedy | EpsilonGreedy):
            rewards, over = turn.law(keys[0]).mean(), mean_costs()
            epsilon = policy.epsilon_at(turn.t) if isinstance(policy, EpsilonGreedy) else 0.0
        else:
            drawn = posterior.sample(keys[1], turn.belief)
            rewards, over = turn.scores(drawn), costs(drawn)
            if isinstance(policy, IndexPolicy):
                rewards = policy.index(keys[2], state, turn)
            elif (scale := policy.scale) != 1:  # type: ignore[attr-defined]
                rewards = scale * rewards + (1 - scale) * turn.law(keys[0]).mean()
                over = scale * over + (1 - scale) * mean_costs()
        uniform = evenly(turn.allowed)
        explored = jnp.where(turn.allowed, over * uniform, 0).sum(1, keepdims=True)
        over = ((1 - epsilon) * over + epsilon * explored) / units(self.limits)
        return epsilon * uniform + (1 - epsilon) * best_mixture(
            keys[3], rewards, over, turn.allowed
        )


def _range(problem: Problem, site: str) -> list[float]:
    """The ends of a site's support, where they are constants."""
    if site not in problem.traced.drawn:
        return [-math.inf, math.inf]
    ends = problem.traced.inspect(site, lambda law: bounds(law.base.support))
    pairs = zip(ends, (-math.inf, math.inf), strict=True)
    return [end if isinstance(end, int | float) else far for end, far in pairs]
