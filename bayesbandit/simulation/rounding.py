"""Whether a simulation may run in float32, which is several times as fast as float64.

Rounds are drawn in float64 and scored in both precisions. Rounding a value changes its log density
by about the rounding over the spread, so one comparison finds large offsets, large counts, vague
priors and any cancellation inside the model.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.compiling import jit
from bayesbandit.core.errors import ModelError
from bayesbandit.core.precision import in_float64
from bayesbandit.modeling.program import Given
from bayesbandit.numerics.batching import QUICKLY
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.problem import Problem
from bayesbandit.simulation.world import World

MOST_NATS = 0.02
"""The error that rounding may put into a run's log likelihood."""
MOST_SHARE_OF_GAPS = 1e-3
"""The error that rounding may put into expected rewards, over their spread between actions."""
MOST_ROUNDS = 2**20
"""Well under 2**24, where a float32 count stops rising."""
_MOST_DRAWS, _ACTIONS, _NUMBERS = 64, 8, 2**18


def narrowest(problem: Problem, truth: Any, params: Any, horizon: int) -> Problem:
    """The problem in float32 if that changes nothing that matters, or else the problem itself."""
    with problem.precision():
        world = World(problem, truth, params)
    fits = problem.actions.fits_float32 and problem.posterior.fits_float32
    searched = problem.rewards.search or world.rewards.search
    if horizon > MOST_ROUNDS or in_float64() or not fits or searched:
        return problem
    if (narrow := problem.in_float32) is None:
        return problem
    try:
        with narrow.precision():
            narrow_world = World(narrow, truth, params)
    except ModelError:
        return problem
    # A sampler adds up all the rows' errors. In sufficient statistics they average out.
    most = MOST_NATS / (horizon if problem.posterior.keeps_rows else math.sqrt(horizon))
    compared: list[tuple[Any, ...]] = [(world.identity, world, narrow_world, world.fixed)]
    if world.fixed or not world.own:  # The agent's own prior must survive rounding too.
        compared.append(((True, world.source, ()), _Own(world), _Own(narrow_world), {}))
    for identity, wide, twin, fixed in compared:
        trial = problem.cache.get((_Trial, identity), partial(_Trial, wide, twin, {*fixed}))
        nats, share = trial.errors(fixed, horizon)
        if not (nats <= most and share <= MOST_SHARE_OF_GAPS):
            return problem
    return narrow


class _Own:
    """The agent's problem in the place of a world, in the contexts that the world shows it."""

    def __init__(self, world: World) -> None:
        self.problem, self._world = world.problem, world
        self.model, self.rewards = world.problem.traced, world.problem.rewards

    def draw_context(self, key: jax.Array) -> Any:
        return self._world.shown(self._world.draw_context(key))


class _Trial:
    """One world in both precisions. The sites in `fixed` are given, and not drawn."""

    def __init__(self, wide: Any, narrow: Any, fixed: set[str]) -> None:
        self._wide, self._narrow, self._fixed = wide, narrow, fixed
        self._exact = jit(jax.vmap(self._draw, (None, None, 0, 0, 0)), compiler_options=QUICKLY)
        self._rough = jit(jax.vmap(partial(self._measure, narrow)), compiler_options=QUICKLY)

    def errors(self, fixed: Mapping[str, Any], horizon: int) -> tuple[float, float]:
        """The typical errors of log densities, and of rewards as a share of their spread."""
        model, rng = self._wide.model, np.random.default_rng(0)
        count = min(max(_NUMBERS // model.size(model.drawn), 4), _MOST_DRAWS)
        rounds = np.linspace(1, horizon, count).astype(int)
        with self._wide.problem.precision():
            examples = model.actions.examples()
            actions = examples[rng.integers(len(examples), size=(count, _ACTIONS))]
            places = np.arange(count)
            drawn, exact = jax.device_get(
                self._exact(fixed, seed_words(0), places, actions, rounds)
            )
        with self._narrow.problem.precision(), np.errstate(all="ignore"):
            densities, rewards = jax.device_get(self._rough(*drawn, actions))
            nats = max(_typical(x - exact[0][name]) for name, x in densities.items())
            error, spread = _typical(rewards - exact[1]), _typical(np.ptp(exact[1], axis=1))
        return nats, error and (error / spread if spread else math.inf)

    def _draw(self, fixed: Any, words: Any, place: Any, actions: Any, t: Any) -> Any:
        model = self._wide.model
        keys = jax.random.split(jax.random.fold_in(as_key(words), place), 3)
        given = Given(actions[0], self._wide.draw_context(keys[0]), t)
        values = model.draw_noise(keys[1], model.draw_parameters(keys[2], fixed), given)
        return (values, given), self._measure(self._wide, values, given, actions)

    def _measure(self, world: Any, values: Any, given: Given, actions: Any) -> Any:
        """The log densities of the drawn sites, and the expected rewards of some actions."""
        model, rewards = world.model, world.rewards
        drawn = [name for name in model.drawn if name not in self._fixed]
        densities = {name: model.law(name, values, given).log_prob(values[name]) for name in drawn}
        if rewards.unusable:
            return densities, jnp.zeros(1)
        parameters = {name: values[name] for name in model.parameters}
        worth = jax.vmap(lambda action: rewards.expected(parameters, given._replace(action=action)))
        return densities, worth(actions)


def _typical(errors: np.ndarray) -> float:
    """The ninth decile, over the draws, of each one's root mean square.

    A few draws of a heavy tail are always too extreme for float32, and decide nothing.
    """
    sizes = np.sqrt(np.square(errors.reshape(len(errors), -1), dtype=float).mean(1))
    return float(np.quantile(np.nan_to_num(sizes, nan=np.inf), 0.9, method="higher"))
