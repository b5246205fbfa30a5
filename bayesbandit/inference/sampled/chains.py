"""Run NumPyro's NUTS on stored rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc

from bayesbandit.core.compiling import jit
from bayesbandit.core.errors import ModelError
from bayesbandit.inference.conjugate.families import part_of
from bayesbandit.inference.sampled.coordinates import Frame, Position
from bayesbandit.inference.sampled.mode_search import fit_normal
from bayesbandit.inference.sampled.moves import Density
from bayesbandit.inference.sampled.settings import NUTS
from bayesbandit.inference.sampled.target import Bridge, Target
from bayesbandit.modeling.model import Model, Row
from bayesbandit.numerics.keys import portable
from bayesbandit.numerics.trees import either

_CANDIDATES, _COMPARED = 64, 8
_MOST_DENSE = 32
_ORDINARY = 100  # Warm-up learns spreads that are within this factor of 1.


class Chains(NamedTuple):
    """Arrays whose first axes are (chain, draw)."""

    draws: dict[str, Any]
    sample_stats: dict[str, Any]
    """Under ArviZ's names. `lp` is the log density in the sampler's own coordinates."""


def run_nuts(model: Model, rows: Row | None, key: jax.Array, settings: NUTS) -> Chains:
    """Independent NUTS chains for all of a model's parameters, as NumPy arrays.

    `rows` are stacked, weighted, and have been through `Model.observed`; None gives the prior.
    """
    target = Target(model, part_of(model, set(model.sites)), settings.nodes)
    need_continuous(target)

    def run(key: jax.Array, rows: Row | None) -> Chains:
        table = target.table(1 if rows is None else max(1, len(rows.weight)))
        table = table if rows is None or not len(rows.weight) else target.store(table, rows)
        positions, frame, stats = sample_chains(key, target, Bridge.at(table), settings)
        values = jax.vmap(jax.vmap(lambda at: target.values(at, frame)))(positions)
        return Chains(values, stats)

    return jax.device_get(jit(run)(key, rows))


def need_continuous(target: Target) -> None:
    """Refuse discrete parameters: a chain can stay at one value, however improbable that is."""
    if names := target.coordinates.discrete:
        raise ModelError(
            f"NUTS moves only continuous parameters, so it cannot weigh the values of "
            f"{', '.join(map(repr, names))}. Use bb.SMC(), the default, which does."
        )


def sample_chains(
    key: jax.Array, target: Target, bridge: Bridge, settings: NUTS
) -> tuple[Position, Frame, dict[str, jax.Array]]:
    """Positions by chain and draw, their frame, and NUTS's statistics. Traced.

    A hierarchical model is sampled twice: the first time finds the frame for the second.
    """
    coordinates, (first, second) = target.coordinates, jax.random.split(key)
    frame = coordinates.non_centred()
    starts = jax.lax.map(
        lambda key: _start(key, target, bridge), jax.random.split(first, settings.chains)
    )

    def run(state: tuple[Position, Frame], key: jax.Array) -> tuple[Any, Any]:
        starts, frame = state
        positions, stats = jax.lax.map(
            lambda pair: _chain(pair[0], pair[1], target, frame, bridge, settings),
            (jax.random.split(key, settings.chains), starts),
        )
        flat, better = coordinates.reframe(pooled(positions), frame)
        ends = jax.tree.map(lambda x: x[settings.draws - 1 :: settings.draws], flat)
        return (ends, better), (positions, frame, stats)

    keys = jax.random.split(second, 2 if coordinates.nested else 1)
    return jax.tree.map(lambda x: x[-1], jax.lax.scan(run, (starts, frame), keys)[1])


def pooled(positions: Position) -> Position:
    """The draws of all chains along one axis."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], x.shape[2]), positions)


def disagreement(positions: Position) -> jax.Array:
    """The largest split R-hat of the coordinates' ranks."""
    x = positions.real
    chains, half = x.shape[0], x.shape[1] // 2
    flat = x[:, : 2 * half].reshape(2 * chains * half, -1)
    ranks = jax.vmap(lambda x: jnp.searchsorted(jnp.sort(x), x), 1, 1)(flat) / len(flat)
    halves = ranks.reshape(2 * chains, half, -1)
    # The constant keeps this finite for chains that never moved.
    return jnp.sqrt(1 + halves.mean(1).var(0, ddof=1) / (halves.var(1).mean(0) + 1e-3)).max()


def _start(key: jax.Array, target: Target, bridge: Bridge) -> Position:
    """The best of a few draws from the prior or, if none can give the data, of wider ones."""
    drawn = jax.vmap(target.coordinates.draw)(jax.random.split(key, _CANDIDATES))
    widening = np.maximum(2.0 ** (np.arange(_CANDIDATES) // _COMPARED - 1) - 1, 0)[:, None]
    drawn = drawn._replace(real=drawn.real + widening * (drawn.real - drawn.real.mean(0)))
    frame = target.coordinates.non_centred()
    log_densities = jax.vmap(
        lambda at: target.point(at, frame, bridge, with_gradient=False).log_density
    )(drawn)
    first = log_densities[:_COMPARED]
    best = jnp.where(first.max() > -jnp.inf, first.argmax(), log_densities.argmax())
    return jax.tree.map(lambda x: x[best], drawn)


def _standardised(density: Density, start: Position) -> tuple[jax.Array, Callable[..., jax.Array]]:
    """A chain's start, and the affine map from its coordinates to the real ones.

    Large counts and offsets make spreads that warm-up cannot learn. A Laplace approximation can.
    """
    if (size := start.real.size) > _MOST_DENSE:
        return start.real, lambda z: z
    centre, root, converged = fit_normal(density, start)
    spreads = jnp.linalg.svd(root, compute_uv=False)
    extreme = converged & ((spreads.min() < 1 / _ORDINARY) | (spreads.max() > _ORDINARY))
    zero = jnp.zeros_like(centre)
    first, centre, root = either(extreme, (zero, centre, root), (start.real, zero, jnp.eye(size)))
    return first, lambda z: centre + root @ z


def _chain(
    key: jax.Array, start: Position, target: Target, frame: Frame, bridge: Bridge, settings: NUTS
) -> tuple[Position, dict[str, jax.Array]]:
    @jax.custom_vjp
    def energy(real: jax.Array, given: Any) -> jax.Array:
        return forward(real, given)[0]

    def forward(real: jax.Array, given: Any) -> tuple[jax.Array, jax.Array]:
        point = target.point(Position(real, given[0]), *given[1:], chunks=4)
        return -point.log_density, -point.gradient

    energy.defvjp(forward, lambda gradient, factor: (factor * gradient, None))
    first, real = _standardised(partial(target.point, frame=frame, bridge=bridge), start)
    begin, advance = hmc(lambda z: energy(real(z), (start.whole, frame, bridge)), algo="NUTS")
    state = begin(
        first,
        settings.warmup,
        dense_mass=1 < start.real.size <= _MOST_DENSE,
        target_accept_prob=settings.target_acceptance,
        max_tree_depth=settings.max_tree_depth,
        regularize_mass_matrix=True,
        rng_key=portable(key),
    )

    def step(state: Any, _: None) -> tuple[Any, Any]:
        state = advance(state)
        stats = {
            "diverging": state.diverging,
            "energy": state.energy,
            "lp": -state.potential_energy,
            "acceptance_rate": state.accept_prob,
            "n_steps": state.num_steps,
            "step_size": state.adapt_state.step_size,
        }
        return state, (start._replace(real=real(state.z)), stats)

    kept = jax.lax.scan(step, state, length=settings.warmup + settings.draws)[1]
    return jax.tree.map(lambda x: x[settings.warmup :], kept)
