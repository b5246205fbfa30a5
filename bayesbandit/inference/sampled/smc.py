"""Tempered resample-move sequential Monte Carlo."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.inference.base import IMPOSSIBLE, Part
from bayesbandit.inference.sampled import troubles
from bayesbandit.inference.sampled.base import Sampled
from bayesbandit.inference.sampled.coordinates import Position
from bayesbandit.inference.sampled.evidence import LogIntegral, bridge_sampling
from bayesbandit.inference.sampled.metric import PARTICLES_PER_DIMENSION
from bayesbandit.inference.sampled.mixing import Adaptation, Mixer
from bayesbandit.inference.sampled.settings import SMC
from bayesbandit.inference.sampled.table import RecordTable
from bayesbandit.inference.sampled.target import Bridge
from bayesbandit.inference.sampled.tempering import Cloud, Tempering, effective_size, resample
from bayesbandit.modeling.model import Model, Row
from bayesbandit.numerics.batching import rarely
from bayesbandit.numerics.trees import either, take

_DEPLETED = 0.6  # Particles move once their effective size is under this share.
_HEAVIEST = 10  # Or once one has so many shares: a rare discrete value would rest on it alone.
_FIRST_RESTART = 8.0
_SURPRISE = 100.0  # New rows whose log likelihood varies this much are best reached afresh.
_PARTICLES, _MOST_DENSE = 256, 128
_MIXTURE = 1024  # Hierarchies and switches make heavy tails, whose spreads need more particles.


class Population(NamedTuple):
    """Particles, and how long ago they came from the prior."""

    cloud: Cloud
    settled: jax.Array
    """The weight of the rows that were there when they did."""
    recent: jax.Array
    """The weight of those that came since."""


class SMCState(NamedTuple):
    """Particles, and the data that their moves need."""

    population: Population
    table: RecordTable
    counts: dict[str, jax.Array]


Met = dict[str, jax.Array]
"""Whether each kind of trouble was met."""


class Particles(Sampled):
    """Most rows only change the particles' weights. When those grow uneven, the particles move.

    Each time the data double, the particles are tempered from the prior again. So a mode that
    early rows ruled out is found if later rows favour it.
    """

    name = "SMC"

    def __init__(self, model: Model, part: Part, settings: SMC, held: bool = False) -> None:
        super().__init__(model, part, settings.nodes, troubles.SMC_ADVICE, held)
        self.settings, self.count = settings, settings.particles or self._enough()
        self.mixer = Mixer(
            self.target, settings.max_moves, settings.max_leapfrogs, settings.target_acceptance
        )
        self.tempering = Tempering(self.mixer, self.count, settings.max_stages)

    def init(self, key: jax.Array, rows: int = 0) -> SMCState:
        table = self.target.table(rows)
        population, met = self._start(key, table)
        return SMCState(population, table, troubles.counted(troubles.no_troubles(self.advice), met))

    def update(self, key: jax.Array, state: SMCState, rows: Row, fade: Any = None) -> SMCState:
        before, table = state.table.weight, self.target.store(state.table.fade(fade), rows)
        population, met = self._advance(key, state.population, table, before, rows, fade)
        table = table._replace(weight=jnp.where(met[IMPOSSIBLE], before, table.weight))
        return SMCState(population, table, troubles.counted(state.counts, met))

    def sample(self, key: jax.Array, state: SMCState) -> dict[str, jax.Array]:
        """A particle, moved a little so that a long run is not confined to a few of them."""
        first, second = jax.random.split(key)
        position, tuning = self._particle(state, resample(first, self._log_weight(state), 1)[0])
        if sweeps := self.settings.moves_before_acting:
            bridge = Bridge.at(state.table)
            position = self.mixer.refresh(second, position, tuning, bridge, sweeps, chunks=4)
        return self.target.values(position, tuning.frame)

    def draws(self, key: jax.Array, state: SMCState, count: int) -> dict[str, jax.Array]:
        """Particles in random order. If more are wanted than there are, each copy is moved."""
        keys = jax.random.split(key, 3)
        places = jax.random.permutation(keys[0], resample(keys[1], self._log_weight(state), count))
        if count <= self.count:
            return self._values(state, places)
        bridge, sweeps = Bridge.at(state.table), state.population.cloud.sweeps.max() + 2

        def moved(pair: tuple[jax.Array, jax.Array]) -> dict[str, jax.Array]:
            position, tuning = self._particle(state, pair[1])
            position = self.mixer.refresh(pair[0], position, tuning, bridge, sweeps, chunks=1)
            return self.target.values(position, tuning.frame)

        batches = -(-count // self.count)
        grid = jnp.arange(batches * self.count).reshape(batches, -1) % count
        values = jax.lax.map(jax.vmap(moved), (jax.random.split(keys[2], grid.shape), places[grid]))
        return {name: x.reshape(grid.size, *x.shape[2:])[:count] for name, x in values.items()}

    def particles(self, state: SMCState) -> tuple[dict[str, jax.Array], jax.Array]:
        cloud = state.population.cloud
        values = jax.vmap(self.target.values, (0, None))(cloud.positions, cloud.tuning.frame)
        return values, jax.nn.softmax(cloud.log_weight)

    def log_evidence(self, state: SMCState, key: jax.Array | None = None) -> jax.Array:
        cloud = state.population.cloud
        if key is None or self.target.coordinates.wholes:
            return cloud.log_mass
        keys, bridge = jax.random.split(key, 3), Bridge.at(state.table)
        places = resample(keys[0], cloud.log_weight, self.count)
        move = jax.vmap(lambda key, at: self.mixer.refresh(key, at, cloud.tuning, bridge, 2, 1))
        positions = move(jax.random.split(keys[1], self.count), take(cloud.positions, places))
        density = partial(self.target.point, frame=cloud.tuning.frame, bridge=bridge)
        so_far = LogIntegral(cloud.log_mass, cloud.evidence.variance + 1 / self.count)
        return so_far.pooled(bridge_sampling(keys[2], density, positions)).log

    def mind_evidence(self) -> None:
        self.tempering.bridged = not self.target.coordinates.wholes

    def footprint(self, rows: int) -> int:
        return self.stored_size(rows) + self.working_size(self.count) + self.mixer.footprint

    def _enough(self) -> int:
        """The default number of particles."""
        size, parents = self.target.coordinates.reals, self.model.parents
        if size > _MOST_DENSE:
            return _PARTICLES
        if self.target.coordinates.wholes or any(parents[name] for name in self.part.parameters):
            return _MIXTURE
        return max(_PARTICLES, PARTICLES_PER_DIMENSION * size)

    def _log_weight(self, state: SMCState) -> jax.Array:
        return state.population.cloud.log_weight

    def _particle(self, state: SMCState, place: jax.Array) -> tuple[Position, Adaptation]:
        cloud = state.population.cloud
        return take(cloud.positions, place), cloud.tuning

    def _values(self, state: SMCState, places: jax.Array) -> dict[str, jax.Array]:
        def one(place: jax.Array) -> dict[str, jax.Array]:
            position, tuning = self._particle(state, place)
            return self.target.values(position, tuning.frame)

        return jax.vmap(one)(places)

    def _start(
        self, key: jax.Array, table: RecordTable, held: jax.Array | None = None
    ) -> tuple[Population, Met]:
        """Particles from the prior, with its factors."""
        first, second = jax.random.split(key)
        cloud, met, zero = self.tempering.prior(first, held), self._none_met(), jnp.zeros(())
        if self.target.likelihood.fixed_factors:
            lost, yes = jnp.full(self.count, -jnp.inf), jnp.array(True)
            start = cloud, met, ~yes
            cloud, met, _ = rarely(yes, self._move, start, second, table, table.weight, lost, yes)
        return Population(cloud, zero, zero), met

    def _advance(
        self,
        key: jax.Array,
        population: Population,
        table: RecordTable,
        before: jax.Array,
        rows: Row,
        fade: Any,
    ) -> tuple[Population, Met]:
        """Follow the table from the weights `before`, through its fading and its new `rows`."""
        cloud, kept = population.cloud, 1 if fade is None else 1 - fade
        living, frame = cloud.log_weight > -jnp.inf, cloud.tuning.frame
        new, error = self.target.weigh(cloud.positions, frame, rows)
        gain = new if fade is None else new - fade * cloud.fit
        gain = jnp.where(jnp.isfinite(gain), gain, -jnp.inf)
        top = jnp.nan_to_num(gain.max(), neginf=0)
        reweighted = cloud._replace(
            log_weight=cloud.log_weight + (gain - top),
            fit=kept * cloud.fit + new,
            evidence=cloud.evidence._replace(log=cloud.evidence.log + top),
        )
        added = jnp.sum(rows.weight, dtype=population.recent.dtype)
        settled, recent = kept * population.settled, kept * population.recent + added
        due = recent >= jnp.maximum(settled, _FIRST_RESTART)
        depleted = ~(effective_size(reweighted.log_weight) >= _DEPLETED * self.count)
        if self.target.coordinates.wholes:
            depleted |= jax.nn.softmax(reweighted.log_weight).max() > _HEAVIEST / self.count
        moving = due | (depleted & living.any())
        if (mixture := cloud.tuning.mixture) is not None:
            mixture = mixture.tilted(*self.target.tilt(mixture.modes, frame, rows), kept)
            reweighted = reweighted._replace(tuning=cloud.tuning._replace(mixture=mixture))
            moving |= mixture.overtaken(self.count)

        start = either(moving, cloud, reweighted), self._none_met(), jnp.array(False)
        cloud, met, restarted = rarely(moving, self._move, start, key, table, before, gain, due)

        met[troubles.NON_FINITE] = jnp.any(~(new < jnp.inf) & living)
        if troubles.ROUGH in met:
            error = self.target.weigh(cloud.positions, cloud.tuning.frame, rows)[1]
            error = jnp.where(cloud.log_weight > -jnp.inf, error, 0)
            mean = error @ jax.nn.softmax(cloud.log_weight)
            met[troubles.ROUGH] = mean > troubles.MOST_ERROR * added
        settled, recent = either(due | restarted, (settled + recent, 0), (settled, recent))
        return Population(cloud, settled, recent), met

    def _none_met(self) -> Met:
        return dict.fromkeys(self.advice, jnp.array(False))

    @cached_property
    def _move(self) -> Any:
        """`_temper`, traced once for each size of the table."""
        return jax.jit(self._temper)

    def _temper(
        self,
        start: tuple[Cloud, Met, jax.Array],
        key: jax.Array,
        table: RecordTable,
        before: jax.Array,
        gain: jax.Array,
        due: jax.Array,
    ) -> tuple[Cloud, Met, jax.Array]:
        """Carry the cloud from the weights `before` to the table's; say if it started afresh."""
        (cloud, none, _), (first, second) = start, jax.random.split(key)
        bridge = Bridge.at(table)._replace(before=before)
        surprised = jnp.std(gain, where=gain > -jnp.inf) > _SURPRISE
        cloud, gain, bridge, restarted = self.tempering.afresh(
            first, cloud, gain, bridge, due | surprised
        )
        cloud, met = self.tempering.cross(second, cloud, gain, bridge)
        return cloud, none | met, restarted
