"""The reward of a round, its expectation, and the scores from which the best action is found."""

import warnings
from dataclasses import dataclass
from functools import cached_property, partial

import jax
import numpy as np

from bayesbandit.core.errors import BanditWarning, ModelError
from bayesbandit.modeling.contract import describe, example_grid
from bayesbandit.modeling.forms import tracked
from bayesbandit.modeling.model import Model, Row
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.rewards.affinity import prove_slopes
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
from bayesbandit.modeling.rewards.ranking import Ranking
from bayesbandit.numerics.batching import run_once

_MOST_COMPARED_SITES = 3
"""Each further binary site can double the trace of a derived expectation."""


class Rewards:
    """What a model's actions are worth. Building this checks that scores can stand for them."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._encoding = encoding = model.actions.encoding
        self._ranked = encoding.ranks
        self._stated = "reward" in model.sites
        if not self._stated and "expected_reward" not in model.sites:
            self._check_default()
        self.unusable: str | None = None
        """Why there are no scores, if there are none. The posterior is still good."""
        self.ranking: Ranking | None = None
        """On slates, how the arms and the slots are ranked."""
        expectation = self._derive()
        self._terms, self.method = expectation.function, expectation.method
        bounds = [self._realised, self._terms]
        if self._ranked and "scores" in model.sites:
            bounds = [partial(model.program.value, "scores")]
        self.moments = ScoreMoments(model, self.scores, bounds)
        if reason := missing_mean(model, expectation, self._realised):
            self.unusable, self.method = reason, "infinite"
            return
        if self._ranked:
            self.ranking = Ranking(model, expectation, self._tolerance)
        elif encoding.linear:
            default = not self._stated and "expected_reward" not in model.sites
            edgewise = default and model.edgewise(model.outcomes[0])
            self._slopes = prove_slopes(model, expectation, edgewise)
        if self._stated and "expected_reward" in model.sites:
            self._compare_stated()

    def of(self, row: Row) -> jax.Array:
        """The reward of a row that has been through `Model.observed`."""
        model = self.model
        if not self._stated:
            self._check_default()
            return self._sign * row.y[model.outcomes[0]].sum().astype(float)
        if hidden := model.parents["reward"] & {*model.parameters, *model.per_round}:
            raise ModelError(
                f"'reward' depends on {min(hidden)!r}, which is never observed, and this needs "
                "observed rewards. Make it a function of outcomes, action and context."
            )
        return self._site("reward", row.y, row.given)

    def expected(self, parameters: Values, given: Given) -> jax.Array:
        """The expected reward of one action."""
        if self.unusable:
            raise ModelError(self.unusable)
        return self._terms(parameters, given).sum()

    def scores(
        self, parameters: Values, context: object = None, t: object = 1, items: object = None
    ) -> jax.Array:
        """The expected reward of each arm or item, or what each edge or coordinate adds to it."""
        if self.unusable:
            raise ModelError(self.unusable)
        if self.ranking:
            return self.ranking.scores(parameters, context, t)
        if self._encoding.linear:
            return self._slopes(parameters, Given(self.model.example.action, context, t))
        actions = self._encoding.each(items)
        return jax.vmap(lambda action: self.expected(parameters, Given(action, context, t)))(
            actions
        )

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
        if not self.ranking:
            return f"{text}; affine in the action: proved"
        if self.ranking.stated:
            return f"{text}; arms ranked by the model's scores"
        return f"{text}; arms ranked by their expected rewards: proved"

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
        return self._mean_of_reward()

    def _signed(self, function: Function) -> Function:
        return lambda values, given: self._sign * function(values, given)

    def _mean_of_reward(self) -> Expectation:
        model, reward = self.model, partial(self._site, "reward")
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
        derived, method, *_ = self._mean_of_reward()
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
