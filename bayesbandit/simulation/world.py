"""The true model of a simulation: it draws parameters and outcomes, and defines regret."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import Request
from bayesbandit.core.casting import as_numbers, cast
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.inference.conjugate.families import part_of
from bayesbandit.inference.sampled.choice import sampled
from bayesbandit.inference.sampled.settings import SMC
from bayesbandit.modeling import contract
from bayesbandit.modeling.model import CONTEXT, ROUND, Row
from bayesbandit.modeling.program import Given
from bayesbandit.modeling.proofs.ranges import out_of_range
from bayesbandit.modeling.rewards.limits import Limit, excesses, units
from bayesbandit.modeling.rewards.scores import Rewards
from bayesbandit.numerics.mixtures import best_mixture
from bayesbandit.problem import Problem
from bayesbandit.simulation import truths
from bayesbandit.simulation.tables import LabelledTable

FAULTS = {
    "invalid": "the true model's outcomes have invalid arguments, or it indexes an array out of "
    "range. Check that `params` and the priors keep probabilities from 0 to 1 and scales positive, "
    "and check anything that depends on t or the context",
    "impossible": "the true model gave an outcome that the problem's model cannot give, such as a "
    "negative value for a LogNormal, or a context that it cannot take. Widen the problem's "
    "likelihood, or narrow the truth's",
}


class Optimum(NamedTuple):
    """The truth about one round."""

    scores: jax.Array
    total: jax.Array
    """The best action's total score."""
    reward: jax.Array
    """Its expected reward."""
    warm: Any
    clipped: jax.Array
    failed: jax.Array
    setting: Any = ()
    """Where no scores add up to the reward: the parameters, the context and the round."""


class World:
    """Traced functions for one run. `fixed` is passed to them, so that it can change freely."""

    def __init__(self, problem: Problem, truth: truths.Truth | None, params: Any) -> None:
        self.problem, self.own = problem, truth is None
        source = None if truth is None else truths.origin(truth)
        brings = (
            source.traced.contexts
            if isinstance(source, Problem)
            else isinstance(source, LabelledTable)
        )
        self.source = source if brings else None
        """The problem or table whose contexts are drawn, if the truth has its own."""
        if truth is None:
            self.model, self.rewards = problem.traced, problem.rewards
        else:
            self.model = truths.traced(problem, truth)
            self.rewards = self._checked_rewards()
        model = self.model
        if self.rewards.unusable:
            raise ModelError(self.rewards.unusable)
        if each_round := [name for name in model.factors if name not in model.fixed_factors]:
            raise ModelError(
                f"Outcomes cannot be drawn from a model with the factor {each_round[0]!r}, which "
                "changes from round to round. Give simulate a truth= that has none."
            )
        self.fixed = self._fixed({} if params is None else params)
        for name in {*model.program.flat} - {*self.fixed}:
            raise ModelError(
                f"True values cannot be drawn from the flat prior of {name!r}. Fix it with "
                "params=, or give it a proper prior."
            )
        self.identity: tuple[Any, ...] = (
            self.own or model.program.fingerprint,
            self.source,
            tuple(sorted(self.fixed)),
        )
        self._careful = bool(
            not self.own or self.fixed or model.contexts or problem.posterior.method != "conjugate"
        )
        self._by_action = bool(self.rewards.ranking or self.rewards.search)
        uses = model.depends(self.rewards.expected) if self._by_action else frozenset()
        if not self.rewards.search:
            uses |= model.depends(
                lambda values, given: self.rewards.scores(values, given.context, given.t)
            )
        self.steady = not (uses & {CONTEXT, ROUND} or model.actions.encoding.brings_trips)
        """Whether the best action is the same in every round."""

    def draw_parameters(self, key: jax.Array, fixed: dict[str, Any]) -> dict[str, jax.Array]:
        """One run's parameters."""
        model = self.model
        if not model.fixed_factors or len(fixed) == len(model.parameters):
            return model.draw_parameters(key, fixed)
        prior = sampled(model, part_of(model, {*model.parameters, *model.fixed_factors}), SMC())
        first, second = jax.random.split(key)
        return prior.sample(second, prior.init(first))

    def draw_context(self, key: jax.Array) -> Any:
        """One round's context, as the truth gets it."""
        return self.model.contexts.draw(key)

    def shown(self, context: Any) -> Any:
        """As much of the truth's context as the agent's model takes."""
        return self.model.contexts.shown(context, self.problem.traced.contexts)

    def optimum(
        self, key: jax.Array, parameters: Any, context: Any, t: Any, request: Request
    ) -> Optimum:
        """The true scores, and the best that can be done."""
        if self.rewards.search:
            given = Given(self.model.example.action, context, t)
            best = self.rewards.best(key, parameters, given, request, thoroughly=True)
            reward = self.rewards.expected(parameters, given._replace(action=best.action))
            flags = jnp.asarray(best.clipped), jnp.asarray(best.failed)
            warm = best.warm or request.warm
            return Optimum(
                reward, reward, reward, warm, *flags, (parameters, context, jnp.asarray(t, int))
            )
        scores = self.rewards.scores(parameters, context, t)
        best = self.problem.actions.maximise(key, scores, request)
        action, ranking = best.action, self.rewards.ranking
        if ranking:
            action = ranking.arrange(action, lambda: ranking.weights(parameters, context, t))
        reward = self.rewards.expected(parameters, Given(action, context, t))
        total = reward if ranking else self.problem.actions.encoding.total(scores, action)
        failed = jnp.logical_or(best.failed, ~jnp.isfinite(scores).all())
        setting = (parameters, context, jnp.asarray(t, int)) if ranking else ()
        return Optimum(scores, total, reward, best.warm, jnp.asarray(best.clipped), failed, setting)

    def regret(self, optimum: Optimum, action: jax.Array) -> jax.Array:
        """The expected reward that an action gives up."""
        if self._by_action:
            parameters, context, t = optimum.setting
            gap = optimum.reward - self.rewards.expected(parameters, Given(action, context, t))
            if self.rewards.search:  # An action that beats the search is the best that is known.
                return jnp.maximum(gap, 0)
            # The ranking was checked on examples only, so a slate that beats it must show.
            rounding = 16 * jnp.finfo(gap.dtype).eps * jnp.abs(optimum.reward)
            return jnp.where(jnp.abs(gap) <= rounding, 0, gap)
        gap = optimum.total - self.problem.actions.encoding.total(optimum.scores, action)
        return jnp.where(optimum.clipped, gap, jnp.maximum(gap, 0))  # Rounding alone can go below.

    def within(
        self, key: jax.Array, limits: Sequence[Limit], parameters: Any, context: Any, t: Any
    ) -> tuple[jax.Array, jax.Array]:
        """The reward of the best mixture within some limits, and each arm's excess over each."""
        over = excesses(self.rewards, limits, parameters, context, t)
        scores = self.rewards.scores(parameters, context, t)
        shares = best_mixture(key, scores, over / units(limits), jnp.ones(len(scores), bool))
        return shares @ scores, over

    def play(self, key: jax.Array, parameters: Any, given: Given) -> tuple[Row, dict[str, Any]]:
        """A round as the agent observes it, and a flag for each of `FAULTS`."""
        model, agent = self.model, self.problem.traced
        values = model.draw_noise(key, parameters, given)
        row = model.row(values, given)
        if not self._careful:
            return row, dict.fromkeys(FAULTS, False)
        laws = [model.law(name, values, given) for name in model.noise]
        valid = [ok for law in laws for ok in law.valid_arguments().values()]
        invalid = ~jnp.all(jnp.array([True, *valid])) | out_of_range(model, values, given)
        if self.own:
            return row, {"invalid": invalid, "impossible": False}
        y = {name: row.y[name].astype(agent.sites[name].dtype) for name in agent.outcomes}
        kept, faults = self.problem.admission.check(
            Row(row.action, self.shown(row.context), y, {name: row.seen[name] for name in y})
        )
        changed = {name: kept.seen[name] & (y[name] != row.y[name]) for name in y}
        return kept, {"invalid": invalid, "impossible": faults._replace(missing=changed).any()}

    def _checked_rewards(self) -> Rewards:
        def check() -> Rewards:
            contract.check(model)
            for name in self.problem.traced.outcomes:
                shape = self.problem.traced.sites[name].shape
                if name not in model.outcomes or model.sites[name].shape != shape:
                    found = {name: model.sites[name].shape for name in model.outcomes}
                    raise ModelError(
                        f"The problem's model observes {name!r}, of shape {shape}, but the truth's "
                        f"outcomes are {found}."
                    )
            return Rewards(model)

        model = self.model
        return self.problem.cache.get((World, model.program.fingerprint, self.source), check)

    def _fixed(self, params: Any) -> dict[str, np.ndarray]:
        model, fixed = self.model, {}
        if not isinstance(params, Mapping):
            raise ModelError(
                f"params must be a dict by site, with keys from {[*model.parameters]}."
            )
        for name, value in params.items():
            if name not in model.parameters:
                raise ModelError(
                    f"params has {name!r}, but the parameters are {[*model.parameters]}."
                )
            site, what = model.sites[name], f"params[{name!r}]"
            try:
                array = as_numbers(value, what)
                array = array if array.ndim else np.broadcast_to(array, site.shape)
                fixed[name] = cast(array, site.dtype, what, site.shape)
            except DataError as error:
                raise ModelError(str(error)) from None
        if model.fixed_factors and 0 < len(fixed) < len(model.parameters):
            raise ModelError("The prior has a factor, so params must fix every parameter or none.")
        return fixed
