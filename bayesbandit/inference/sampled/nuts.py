"""A posterior that is refitted by NUTS whenever the data change."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.inference.base import IMPOSSIBLE, Cost, Part
from bayesbandit.inference.sampled import troubles
from bayesbandit.inference.sampled.base import Sampled
from bayesbandit.inference.sampled.chains import (
    disagreement,
    need_continuous,
    pooled,
    sample_chains,
)
from bayesbandit.inference.sampled.coordinates import Frame, Position
from bayesbandit.inference.sampled.settings import NUTS
from bayesbandit.inference.sampled.table import RecordTable
from bayesbandit.inference.sampled.target import Bridge
from bayesbandit.modeling.model import Model, Row
from bayesbandit.numerics.batching import rarely
from bayesbandit.numerics.trees import either, take

Fit = tuple[Position, Frame, dict[str, jax.Array]]


class NUTSState(NamedTuple):
    """The latest draws, and the data for the next fit."""

    positions: Position
    frame: Frame
    counts: dict[str, jax.Array]
    table: RecordTable


class Refitted(Sampled):
    """Every fit starts from the prior, so none inherits the faults of an earlier one."""

    name, cost = "NUTS", Cost.REFIT

    def __init__(self, model: Model, part: Part, settings: NUTS) -> None:
        super().__init__(model, part, settings.nodes, troubles.NUTS_ADVICE)
        need_continuous(self.target)
        self.settings, self.count = settings, settings.chains * settings.draws

    def init(self, key: jax.Array, rows: int = 0) -> NUTSState:
        coordinates, table = self.target.coordinates, self.target.table(rows)
        positions = jax.vmap(coordinates.draw)(jax.random.split(key, self.count))
        fit = positions, coordinates.non_centred(), troubles.no_troubles(self.advice)
        if self.target.likelihood.fixed_factors:
            fit = rarely(jnp.array(True), self._fit, fit, key, table)
        return NUTSState(*fit, table)

    def update(self, key: jax.Array, state: NUTSState, rows: Row, fade: Any = None) -> NUTSState:
        table = self.target.store(state.table.fade(fade), rows)
        changed = jnp.any(table.weight != state.table.weight)
        positions, frame, counts = rarely(changed, self._fit, state[:3], key, table)
        some = slice(None, None, max(1, self.count // 64))
        new = self.target.weigh(take(state.positions, some), state.frame, rows)[0]
        met = {troubles.NON_FINITE: jnp.any(~(new < jnp.inf))}
        if troubles.ROUGH in counts:
            error = self.target.weigh(take(positions, some), frame, rows)[1]
            met[troubles.ROUGH] = error.mean() > troubles.MOST_ERROR * jnp.sum(rows.weight)
        refused = counts[IMPOSSIBLE] > state.counts[IMPOSSIBLE]
        table = table._replace(weight=jnp.where(refused, state.table.weight, table.weight))
        return NUTSState(positions, frame, troubles.counted(counts, met), table)

    def sample(self, key: jax.Array, state: NUTSState) -> dict[str, jax.Array]:
        place = jax.random.randint(key, (), 0, self.count)
        return self.target.values(take(state.positions, place), state.frame)

    def draws(self, key: jax.Array, state: NUTSState, count: int) -> dict[str, jax.Array]:
        """The chains' draws in random order. They repeat if more are wanted than there are."""
        places = jax.random.permutation(key, self.count)[jnp.arange(count) % self.count]
        return take(self.particles(state)[0], places)

    def particles(self, state: NUTSState) -> tuple[dict[str, jax.Array], jax.Array]:
        values = jax.vmap(self.target.values, (0, None))(state.positions, state.frame)
        return values, jnp.full(self.count, 1 / self.count)

    def footprint(self, rows: int) -> int:
        kept = 4 * self.count * self.model.size(self.part.parameters)
        return self.stored_size(rows) + self.working_size(64) + kept

    def _fit(self, old: Fit, key: jax.Array, table: RecordTable) -> Fit:
        positions, frame, stats = sample_chains(key, self.target, Bridge.at(table), self.settings)
        alive = stats["lp"][:, -1] > -jnp.inf
        # A chain that found nowhere to start is replaced by one that did.
        chains = jnp.where(alive, jnp.arange(len(alive)), alive.argmax())
        positions, stats = take((positions, stats), chains)
        met = {
            troubles.UNMIXED: ~(disagreement(positions) < 1.1) | ~alive.all(),
            troubles.LOW_ACCEPTANCE: stats["acceptance_rate"].mean(1).min() < 0.3,
            troubles.DIVERGENCES: stats["diverging"].mean() > 0.02,
        }
        met = {name: flag & alive.any() for name, flag in met.items()} | {IMPOSSIBLE: ~alive.any()}
        positions, frame = either(alive.any(), (pooled(positions), frame), old[:2])
        return positions, frame, troubles.counted(old[2], met)
