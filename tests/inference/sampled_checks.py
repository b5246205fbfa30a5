"""Drive a sampled posterior through its interface, with one compilation for each problem."""

import functools

import jax
import numpy as np

from bayesbandit.modeling.model import Row
from bayesbandit.numerics.keys import as_key, seed_words


def key(seed):
    return as_key(seed_words(seed))


def rows_of(y, actions=None, contexts=None):
    y = np.asarray(y, int if np.asarray(y).dtype.kind in "bi" else float)
    actions = np.zeros(len(y), np.int32) if actions is None else np.asarray(actions, np.int32)
    return Row(actions, contexts, {"y": y}, {"y": np.ones(y.shape, bool)}, np.ones(len(y)))


@functools.cache
def compiled(posterior, method):
    return jax.jit(getattr(posterior, method), static_argnums=[2] if method == "draws" else [])


def fit(problem, rows, seed, at_once=False, fade=None):
    """The state after some rows. Batches are padded to one size, so they share their code."""
    posterior, count = problem.posterior, len(rows.weight)
    state, step = compiled(posterior, "init")(key(seed)), count if at_once else 1
    for start in range(0, count, step):
        batch = jax.tree.map(lambda x, start=start: x[start : start + step], rows)
        state = posterior.absorb(key(10**6 * (seed + 1) + start), state, batch, fade)
    return state


def troubles(problem, state):
    return {name for name, count in problem.posterior.troubles(state).items() if count}


def moments(problem, state):
    return jax.device_get(compiled(problem.posterior, "moments")(state))


def assert_close(problem, states, exact, allowed=frozenset()):
    """Means within 0.15 sd and spreads within 15%, root mean square over states."""
    assert set().union(*(troubles(problem, state) for state in states)) <= allowed
    found = [moments(problem, state) for state in states]
    for name, (mean, std) in exact.items():
        shifts = [(means[name] - mean) / std for means, _ in found]
        ratios = [stds[name] / std - 1 for _, stds in found]
        assert np.sqrt(np.mean(np.square(shifts))) < 0.15, name
        assert np.sqrt(np.mean(np.square(ratios))) < 0.15, name


def on_grid(points, log_density):
    """The mean and standard deviation of each column of `points`."""
    weight = np.exp(log_density - log_density.max())
    mean = np.average(points, 0, weight)
    return mean, np.sqrt(np.average((points - mean) ** 2, 0, weight))
