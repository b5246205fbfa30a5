"""The reward of a round, its expectation, and the scores from which the best action is found."""

import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import Choice, Request
from bayesbandit.actions.search.base import Search, Worth, best_of, values_of
from bayesbandit.core.errors import BanditWarning, ModelError
from bayesbandit.modeling.contract import describe, example_grid
from bayesbandit.modeling.forms import tracked
from bayesbandit.modeling.model import Model, Row
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.rewards.affinity import NoScores, prove_slopes
from bayesbandit.modeling.rewards.averages import Function
from bayesbandit.modeling.rewards.expectations import (
    METHODS,
    Expectation,
    Step,
    expect,
    expect_outcome,
    substitute,
)
from bayesbandit.modeling.rewards.moments import ScoreMoments, missing_mean
from bayesbandit.modeling.rewards.monotone import OneSum, find_sum
from bayesbandit.modeling.rewards.observed import observed_reward
from bayesbandit.modeling.rewards.ranking import Ranking
from bayesbandit.numerics.batching import run_once

_MOST_COMPARED_SITES = 3
"""Each further binary site can double the trace of a derived expectation."""


class Rewards:
    """What a model's actions are worth. It finds scores to stand for them, or else a search."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._encoding = encoding = model.actions.encoding
        self._ranked = encoding.ranks
        self._stated = "reward" in model.sites
        reward = partial(self._site, "reward")
        self._observed = observed_reward(model, reward) if self._stated else None
        if not self._stated and "expected_reward" not in model.sites:
            self._check_default()
        self.unusable: str | None = None
        """Why there are no scores, if there are none. The posterior is still good."""
        self.ranking: Ranking | None = None
        """On slates, how the arms and the slots are ranked."""
        self.search: Search | None = None
        """Where no scores add up to the reward or rank the arms, the way to the best action."""
        self._sum: OneSum | None = None
        self._means: dict[str, Function] = {}
        expectation = self._derive()
        self._terms, self.method = expectation.function, expectation.method
        bounds = [self._realised, self._terms]
        if self._ranked and "scores" in model.sites:
            bounds = [partial(model.program.value, "scores")]
        self.moments = ScoreMoments(model, self.scores, bounds, model.actions.size)
        if reason := missing_mean(model, expectation, self._realised):
            self.unusable, self.method = reason, "infinite"
            return
        try:
            if self._ranked:
                self.ranking = Ranking(model, expectation, self._tolerance)
            elif encoding.linear:
                default = not self._stated and "expected_reward" not in model.sites
                edgewise = default and model.edgewise(model.outcomes[0])
                self._slopes = prove_slopes(model, expectation, edgewise)
        except NoScores as cause:
            self.search, self._obstacle = model.actions.search(), str(cause)
            if encoding.linear and self.search.listed is None:
                self._sum = find_sum(model, expectation.function, self._noisy_reward)
            probed = partial(self.scores, items=(probes := model.actions.examples()))
            self.moments = ScoreMoments(model, probed, bounds, len(probes))
        if self._stated and "expected_reward" in model.sites:
            self._compare_stated()

    def of(self, row: Row) -> jax.Array:
        """The reward of a row that has been through `Model.observed`."""
        model = self.model
        if self._observed is None:
            self._check_default()
            return self._sign * row.y[model.outcomes[0]].sum().astype(float)
        if isinstance(self._observed, str):
            raise ModelError(self._observed)
        return self._observed(row.y, row.given)

    def expected(self, parameters: Values, given: Given) -> jax.Array:
        """The expected reward of one action."""
        if self.unusable:
            raise ModelError(self.unusable)
        return self._terms(parameters, given).sum()

    def scores(
        self, parameters: Values, context: object = None, t: object = 1, items: Any = None
    ) -> jax.Array:
        """The expected reward of each arm or item, or what each edge or coordinate adds to it.

        With `items`, which are stacked actions, it is the expected reward of each of those.
        """
        if self.unusable:
            raise ModelError(self.unusable)
        if items is not None or self._encoding.one_score:
            actions = self._encoding.each() if items is None else items
            return jax.vmap(self.worth(parameters, context, t))(actions)
        self.require_scores("This")
        if self.ranking:
            return self.ranking.scores(parameters, context, t)
        return self._slopes(parameters, Given(self.model.example.action, context, t))

    def worth(self, parameters: Values, context: object = None, t: object = 1) -> Worth:
        """The expected reward, as a function of the action."""
        return lambda action: self.expected(parameters, Given(action, context, t))

    def best(
        self,
        key: jax.Array,
        parameters: Values,
        given: Given,
        request: Request,
        thoroughly: bool = False,
    ) -> Choice:
        """Where there is a `search`: the best action, were these the parameters."""
        if self._sum and self._sum.direction:
            scores = self._sum.direction * self._sum.slopes(parameters, given)
            return self.model.actions.maximise(key, scores, request)
        worth = self.worth(parameters, given.context, given.t)
        return self.searched(key, worth, parameters, given, request, thoroughly)

    def searched(
        self,
        key: jax.Array,
        worth: Worth,
        typical: Values,
        given: Given,
        request: Request,
        thoroughly: bool = False,
    ) -> Choice:
        """The result of the search, unless an end of the reward's one sum is better.

        A search can be lost where a reward is flat, as the chance of being on time is far from it.
        """
        search: Any = self.search
        found = (search.thoroughly if thoroughly else search.maximise)(key, worth, request)
        if self._sum is None:
            return found
        slopes, actions = self._sum.slopes(typical, given), self.model.actions
        signs = [self._sum.direction] if self._sum.direction else [-1, 1]
        rivals = [found, *(actions.maximise(key, sign * slopes, request) for sign in signs)]
        stacked = jnp.stack([x.action for x in rivals])
        failed = jnp.array([x.failed for x in rivals])
        return best_of(stacked, jnp.where(failed, -jnp.inf, values_of(worth, stacked)), request)

    def require_scores(self, who: str) -> None:
        """Refuse what needs a score for each arm, edge or coordinate, if there are none."""
        if self.search:
            raise ModelError(
                f"{who} needs a score for each entry of the action, and the expected reward has "
                f"none: {self._obstacle}. Thompson, Greedy and EpsilonGreedy search for the best "
                "action, and posterior.rewards(actions=[...]) summarises any that you list."
            )

    def mean_of(self, name: str) -> Function:
        """Terms whose sum is the expected value of an outcome or a deterministic site."""
        model = self.model
        if name not in self._means:
            named = model.outcomes + model.program.named("deterministic")
            if name not in (single := [x for x in named if model.size([x]) == 1]):
                raise ModelError(
                    f"A limit needs an outcome or a deterministic site that is one number, and "
                    f"{name!r} is none of those: {single}."
                )
            outcome = name in model.outcomes
            mean = expect_outcome(model, name) if outcome else self._mean_of_site(name)

            def value(values: Values, given: Given) -> jax.Array:
                return values[name].astype(float) if outcome else self._site(name, values, given)

            if reason := missing_mean(model, mean, value):
                raise ModelError(f"The limit on {name!r} needs its mean. {reason}")
            self._means[name] = mean.function
        return self._means[name]

    @cached_property
    def summary(self) -> str:
        """How the expected reward is found, in words."""
        if self.unusable:
            return self.unusable
        if "expected_reward" in self.model.sites:
            source = "stated by the model"
        else:
            name = "reward" if self._stated else self.model.outcomes[0]
            source = f"derived from {'minus ' * (self._sign < 0 and not self._stated)}{name!r}"
        text = (
            f"{source}, by {self.method}"
            if self.method != METHODS[0]
            else f"{source}, in closed form"
        )
        if self._encoding.one_score:
            return text
        if self.search:
            return f"{text}; {self._obstacle}"
        if not self.ranking:
            return f"{text}; affine in the action: proved"
        if self.ranking.stated:
            return f"{text}; arms ranked by the model's scores"
        return f"{text}; arms ranked by their expected rewards: proved"

    @property
    def how_best(self) -> str:
        """Whether a search is exact, in words; empty if there is none."""
        how = self.search.description if self.search else ""
        proved = "exact for a draw, since the reward is proved monotone in one sum"
        return (
            f"{proved}; for the posterior mean, {how}" if self._sum and self._sum.direction else how
        )

    @property
    def _sign(self) -> int:
        return -1 if self.model.actions.outcome_is_cost else 1

    @property
    def _tolerance(self) -> float:
        """The relative error to forgive."""
        numerical = {METHODS[2]: 0.005, METHODS[3]: 0.02}
        return numerical.get(self.method, 1e-5)  # Users' constants may be in float32.

    def _site(self, name: str, values: Values, given: Given) -> jax.Array:
        return self.model.program.value(name, values, given).astype(float).reshape(())

    def _check_default(self) -> None:
        model, name = self.model, self.model.outcomes[0]
        advice = "Say what the reward is, with numpyro.deterministic('reward', ...)"
        if len(model.outcomes) > 1:
            raise ModelError(f"The model has several outcomes. {advice}.")
        slotwise = self._ranked and model.sites[name].shape == model.example.action.shape
        if model.size([name]) != 1 and not model.edgewise(name) and not slotwise:
            remedy = self._encoding.shape_advice
            shape = model.sites[name].shape
            raise ModelError(f"The outcome {name!r} has shape {shape}. {advice}, or {remedy}.")

    def _derive(self) -> Expectation:
        """Terms whose sum is the expected reward."""
        model = self.model
        if "expected_reward" in model.sites:
            return expect(model, partial(self._site, "expected_reward"))
        if not self._stated:
            mean, method, integrand, steps = expect_outcome(model, model.outcomes[0])
            return Expectation(self._signed(mean), method, self._signed(integrand), steps)
        return self._mean_of_site("reward")

    def _signed(self, function: Function) -> Function:
        return lambda values, given: self._sign * function(values, given)

    def _mean_of_site(self, site: str) -> Expectation:
        model, reward = self.model, partial(self._site, site)
        form = model.forms(reward, {name: tracked(name) for name in model.noise})
        if not form.affine or form.deps & set(model.per_round):
            return expect(model, reward)
        # Outcome by outcome, a closed form may exist where their sum has none.
        total: Function = reward
        integrand, methods = total, [METHODS[0]]
        steps: tuple[Step, ...] = ()
        for name in sorted(form.deps):
            mean = expect_outcome(model, name)
            total = substitute(model, total, name, mean.function, form)
            integrand = substitute(model, integrand, name, mean.integrand, form)
            methods, steps = [*methods, mean.method], steps + mean.steps
        return Expectation(total, max(methods, key=METHODS.index), integrand, steps)

    def _compare_stated(self) -> None:
        """Warn if the stated expectation is not the reward's, where that is cheap and certain."""
        model, grid = self.model, example_grid(self.model)
        if len(model.noise) > _MOST_COMPARED_SITES:
            return
        derived, method, *_ = self._mean_of_site("reward")
        if method not in METHODS[:2]:
            return

        def both(given: Given) -> tuple[jax.Array, jax.Array]:
            values = model.example_values(given)
            parameters = {name: values[name] for name in model.parameters}
            return self.expected(parameters, given), derived(parameters, given).sum()

        stated, found = run_once(lambda grid: jax.lax.map(both, grid), grid)
        gaps = np.abs(stated - found)
        if np.isfinite(found).all() and gaps.max() > 0.01 * np.abs(found).max() + 1e-6:
            i = gaps.argmax()
            case = describe(model, jax.tree.map(lambda x: x[i], grid))
            warnings.warn(
                f"With {case} and typical parameters, 'expected_reward' is {stated[i]:.4g} but the "
                f"mean of 'reward' is {found[i]:.4g}. Policies follow the first. Remove it to have "
                "it derived.",
                BanditWarning,
                stacklevel=4,
            )

    def _noisy_reward(self, values: Values, given: Given) -> jax.Array:
        if {"reward", "expected_reward"} & {*self.model.sites}:
            return self._realised(values, given)
        name = self.model.outcomes[0]
        return self._sign * jnp.where(self.model.law(name, values, given).seen, values[name], 0)

    def _realised(self, values: Values, given: Given) -> jax.Array:
        """What is averaged to give the expected reward."""
        for name in ("expected_reward", "reward"):
            if name in self.model.sites:
                return self._site(name, values, given)
        return values[self.model.outcomes[0]].astype(float)


@dataclass(frozen=True)
class RoundScores:
    """From parameters to the scores of one decision. A posterior may know a shorter way."""

    rewards: Rewards
    context: object
    items: object

    def __call__(self, parameters: Values) -> jax.Array:
        return self.rewards.scores(parameters, self.context, 1, self.items)
