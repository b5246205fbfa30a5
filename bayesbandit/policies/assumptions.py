"""Checks of what the classical policies assume. Each raises `ModelError` with the reason."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.errors import ModelError
from bayesbandit.inference.conjugate.beta import Beta
from bayesbandit.modeling.laws import BINARY, Law, bounds
from bayesbandit.modeling.program import Given
from bayesbandit.numerics import samplers
from bayesbandit.numerics.batching import run_once
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.problem import Problem

PROBES = 512
"""Outcomes tried on each arm, to see what rewards they give."""
_FAR = 1e6


def require_plain_arms(problem: Problem, policy: object) -> None:
    """Arms whose means stay fixed: no contexts, and no forgetting."""
    name, instead = type(policy).__name__, "Thompson and BayesUCB have no such limit."
    if not problem.actions.encoding.one_arm:
        raise ModelError(
            f"{name} treats each action as a separate arm, so it needs bb.Arms, not "
            f"{type(problem.actions).__name__}. {instead}"
        )
    if problem.traced.contexts:
        raise ModelError(f"{name} cannot use contexts, and this problem has them. {instead}")
    if problem.half_life is not None:
        raise ModelError(f"{name} never forgets, and this problem has a half_life. {instead}")


def reward_range(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Each arm's least and greatest reward, over the ends of the outcomes' supports and between."""
    model = problem.traced
    if "reward" not in model.sites and model.inspect(model.outcomes[0], _is_coin):
        return np.zeros(model.actions.size), np.ones(model.actions.size)
    hidden = {*model.parameters, *model.per_round}
    unknown = {
        name: bool(hidden & model.depends(lambda v, g, name=name: _ends(model.law(name, v, g))))  # type: ignore[misc]
        for name in model.outcomes
    }

    def probe(key: jax.Array, given: Given) -> jax.Array:
        values = model.example_values(given)
        for name in model.outcomes:
            key, first, second = jax.random.split(key, 3)
            law = model.law(name, values, given)
            value = law.sample(first)
            if not law.base.event_dim:
                low, high = (-_FAR, _FAR) if unknown[name] else _ends(law)
                u = 4 * samplers.uniform(second, law.shape)
                spread = low + (high - low) * jnp.clip(u - 1, 0, 1)
                value = jnp.where(u < 3, jnp.round(spread) if law.discrete else spread, value)
            values[name] = value.astype(model.sites[name].dtype)
        return problem.rewards.of(model.observed(model.row(values, given)))

    def extremes(words: jax.Array) -> tuple[jax.Array, jax.Array]:
        def of(arm: jax.Array) -> tuple[jax.Array, jax.Array]:
            keys = jax.random.split(as_key(words), PROBES)
            rewards = jax.vmap(lambda key: probe(key, Given(arm, None)))(keys)
            return rewards.min(), rewards.max()

        return jax.lax.map(of, np.arange(model.actions.size))

    return problem.cache.get("reward range", lambda: run_once(extremes, seed_words(0)))


def require_unit_rewards(problem: Problem, policy: object) -> None:
    """Rewards from 0 to 1."""
    low, high = reward_range(problem)
    if (outside := ~((low >= -1e-6) & (high <= 1 + 1e-6))).any():
        arm = int(outside.argmax())
        value = low[arm] if high[arm] <= 1 + 1e-6 else high[arm]
        what = "is not bounded" if abs(value) >= _FAR else f"can be {value:g}"
        raise ModelError(
            f"{type(policy).__name__} needs rewards from 0 to 1, and that of arm "
            f"{problem.actions.labels[arm]!r} {what}. Scale or clip it with "
            "numpyro.deterministic('reward', ...), or use Thompson or BayesUCB."
        )


class BetaArms(NamedTuple):
    """How independent Beta-Bernoulli arms lie in their posterior."""

    priors: np.ndarray
    """Shape (arms, 2)."""
    place: np.ndarray
    """The element of the parameter that each arm uses."""
    flipped: np.ndarray
    """Where the chance of success is one minus that element."""

    def counts(self, belief: Any) -> tuple[jax.Array, jax.Array]:
        """Each arm's successes and failures."""
        hits, misses = belief.successes.total[self.place], belief.failures.total[self.place]
        return jnp.where(self.flipped, misses, hits), jnp.where(self.flipped, hits, misses)


def coins(problem: Problem, policy: object) -> BetaArms:
    """Prove that each arm pays one Bernoulli outcome, whose chance has a Beta prior of its own."""
    require_plain_arms(problem, policy)
    found = problem.cache.get("coins", lambda: _coins(problem))
    if isinstance(found, str):
        raise ModelError(
            f"{type(policy).__name__} needs independent Beta-Bernoulli arms whose reward is the "
            f"outcome, and here {found}. Thompson and BayesUCB have no such limit."
        )
    return found


def _coins(problem: Problem) -> BetaArms | str:
    model, posterior, arms = problem.traced, problem.posterior, np.arange(problem.actions.size)
    if not isinstance(posterior, Beta):
        return f"the posterior is {problem.inference.name} ({problem.inference.reason})"
    if problem.power != 1:
        return "a power makes each outcome count as more or less than one trial"
    name = model.outcomes[0]
    if model.size(model.outcomes) != 1 or not model.inspect(name, _is_coin):
        return "a round's outcome is not one Bernoulli trial"
    if not model.inspect(name, lambda law: law.mask is True and law.power is None):
        return f"{name!r} is masked or scaled"

    def survey() -> Any:
        def row(arm: Any, y: int) -> Any:
            outcome = jnp.full(model.sites[name].shape, y, model.sites[name].dtype)
            return model.row({name: outcome}, Given(arm, None))

        lost, won = (jax.vmap(row, (0, None))(arms, y) for y in (0, 1))
        used, rates = posterior.uses(name, won, 0.5), jnp.linspace(0.2, 0.9, posterior.size)
        return (
            used.slope.ravel(),
            jnp.broadcast_to(used.take(jnp.arange(posterior.size)), used.slope.shape).ravel(),
            [jax.vmap(problem.rewards.of)(rows) for rows in (lost, won)],
            (rates, problem.rewards.scores(posterior.shaped(rates))),
            jnp.stack(posterior.shapes(posterior.init(as_key(seed_words(0)))), -1),
        )

    slope, place, (nothing, prize), (rates, scores), priors = run_once(survey)
    labels, flipped = problem.actions.labels, slope < 0
    if (slope == 0).any():
        return f"the rate of arm {labels[(slope == 0).argmax()]!r} is a constant, with no prior"
    if (shared := np.bincount(place)[place] > 1).any():
        return f"arm {labels[shared.argmax()]!r} shares its rate with another"
    stated = ~np.isclose(scores, np.where(flipped, 1 - rates[place], rates[place]))
    if (other := (nothing != 0) | (prize != 1) | stated).any():
        return f"the reward of arm {labels[other.argmax()]!r} is not {name!r}"
    priors = priors[place].astype(float)
    return BetaArms(np.where(flipped[:, None], priors[:, ::-1], priors), place, flipped)


def _is_coin(law: Law) -> bool:
    return law.family in BINARY


def _ends(law: Law) -> tuple[jax.Array, jax.Array]:
    low, high = bounds(law.base.support, -_FAR, _FAR)
    return jnp.maximum(jnp.asarray(low, float), -_FAR), jnp.minimum(jnp.asarray(high, float), _FAR)
