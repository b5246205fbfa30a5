"""Draws of the parameters for export: independent ones, or NUTS chains on the stored rows."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayesbandit.inference.base import pad
from bayesbandit.inference.product import parts_of
from bayesbandit.inference.sampled.base import Sampled
from bayesbandit.inference.sampled.chains import Chains, run_nuts
from bayesbandit.inference.sampled.coordinates import Coordinates
from bayesbandit.inference.sampled.settings import NUTS
from bayesbandit.modeling.likelihood import NODES
from bayesbandit.modeling.model import Row
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.trees import joined, take
from bayesbandit.problem import Problem

Draws = dict[str, np.ndarray]


_COMPARED = 4000


def independent_draws(
    problem: Problem, belief: Any, key: jax.Array, count: int, joint: bool = False
) -> Draws:
    """Stacked draws from the agent's own posterior, or its `joint_draws`."""
    size, posterior = _at_once(problem), problem.posterior
    draw = posterior.joint_draws if joint else posterior.draws
    some = problem.cache.jit(("draws", joint), lambda key, state: draw(key, state, size))
    return joined([some(key, belief) for key in jax.random.split(key, -(-count // size))], count)


def prior_draws(problem: Problem, key: jax.Array, count: int) -> Draws:
    """Stacked draws from the prior. One that has factors is sampled."""
    model, size = problem.traced, _at_once(problem)

    def draw(key: jax.Array) -> dict[str, jax.Array]:
        if not model.fixed_factors:
            return jax.vmap(model.draw_parameters)(jax.random.split(key, size))
        first, second = jax.random.split(key)
        return problem.posterior.draws(second, problem.posterior.init(first), size)

    some = problem.cache.jit("prior", draw)
    return joined([some(key) for key in jax.random.split(key, -(-count // size))], count)


def with_derived(problem: Problem, draws: Draws) -> Draws:
    """Stacked draws and their deterministic sites, in the model's order."""
    model, size, count = problem.traced, _at_once(problem), len(next(iter(draws.values())))
    if model.derived:

        def derive(values: Any) -> dict[str, jax.Array]:
            return {n: model.program.value(n, values, model.example) for n in model.derived}

        some = problem.cache.jit("derived", jax.vmap(derive))
        blocks = [np.arange(start, start + size) % count for start in range(0, count, size)]
        draws = draws | joined([some(take(draws, block)) for block in blocks], count)
    return {name: draws[name] for name in model.sites if name in draws}


def nuts_settings(problem: Problem, **changes: Any) -> NUTS:
    """The problem's own settings where it has them, with the changes that are not None."""
    own: Any = getattr(_sampled(problem)[1], "settings", None)
    if not isinstance(own, NUTS):
        own = NUTS(warmup=500, target_acceptance=0.9, nodes=getattr(own, "nodes", NODES))
    return replace(own, **{name: value for name, value in changes.items() if value is not None})


def chains_on(problem: Problem, rows: Row | None, key: jax.Array, settings: NUTS) -> Chains:
    """NUTS on observed rows with their weights. Few lengths of log are compiled.

    With discrete parameters each chain is a new run of the agent's SMC, and has no `sample_stats`.
    """
    if Coordinates(problem.traced, problem.traced.parameters).discrete:
        return _reruns(problem, rows, key, settings.chains, settings.draws)
    if rows is not None:
        rows = pad(rows, max(64, 1 << (len(rows.weight) - 1).bit_length()))

    def run(key: jax.Array, rows: Row | None) -> Chains:
        return run_nuts(problem.traced, rows, key, settings)

    return jax.tree.map(np.array, problem.cache.jit(settings, run)(key, rows))


def particle_gaps(problem: Problem, belief: Any, chains: Draws) -> dict[str, np.ndarray]:
    """By element, the Kolmogorov distance from the agent's inexact posterior to some chains."""
    place, part = _sampled(problem)
    if isinstance(part, Sampled):
        state = belief if place is None else belief[place]
        particles, weight = jax.device_get(problem.cache.jit("particles", part.particles)(state))
    else:
        particles = independent_draws(problem, belief, as_key(seed_words(0)), _COMPARED)
        weight = np.ones(_COMPARED)
    gaps = {}
    for name, x in particles.items():
        pooled = np.concatenate([x, chains[name].reshape(-1, *x.shape[1:])])
        count = len(pooled) - len(x)
        steps = np.append(weight / weight.sum(), np.full(count, -1 / count))
        order = pooled.argsort(0)
        ordered = np.take_along_axis(pooled, order, 0)
        between = np.where(ordered[1:] != ordered[:-1], steps[order].cumsum(0)[:-1], 0)
        gaps[name] = np.asarray(np.abs(between).max(0))
    return gaps


def _reruns(problem: Problem, rows: Row | None, key: jax.Array, runs: int, draws: int) -> Chains:
    """Draws from independent runs of the agent's own inference, each from the prior."""
    posterior, found = problem.posterior, []
    start = problem.cache.jit("start", posterior.init)
    some = problem.cache.jit(("reruns", draws), lambda key, at: posterior.draws(key, at, draws))
    for first, second, third in jax.random.split(key, (runs, 3)):
        state = start(first) if rows is None else posterior.absorb(second, start(first), rows)
        found.append(some(third, state))
    return Chains(jax.tree.map(lambda *x: np.stack(x), *found), {})


def _sampled(problem: Problem) -> tuple[int | None, Any]:
    """The part of a posterior that is sampled, and its place among the parts."""
    parts = enumerate(parts_of(problem.posterior))
    return next((pair for pair in parts if isinstance(pair[1], Sampled)), (None, problem.posterior))


def _at_once(problem: Problem) -> int:
    return max(1, min(1024, 2**21 // problem.traced.size(problem.traced.parameters)))
