"""Move a population of particles until it has forgotten where it started."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.inference.sampled.coordinates import Frame, Position
from bayesbandit.inference.sampled.laplace_mixture import LaplaceMixture
from bayesbandit.inference.sampled.metric import Metric
from bayesbandit.inference.sampled.mode_search import ModeSearch
from bayesbandit.inference.sampled.moves import Transition, gibbs, hamiltonian
from bayesbandit.inference.sampled.target import Bridge, Point, Target
from bayesbandit.numerics import samplers
from bayesbandit.numerics.trees import either

_QUARTER_TURN = 1.6  # Trajectories this long give independent draws from a standard normal.
_JUMP_EVERY = 3


class Adaptation(NamedTuple):
    """All that the moves have learnt about the density."""

    frame: Frame
    metric: Metric
    step: jax.Array
    reach: jax.Array
    """The length of a trajectory, in quarter turns."""
    stride: jax.Array
    """The spread of each discrete element."""
    mixture: LaplaceMixture | None

    def metric_at(self, whole: jax.Array) -> Metric:
        """The best metric that is known for some values of the discrete parameters."""
        return self.metric if self.mixture is None else self.mixture.metric(whole, self.metric)


class MoveInfo(NamedTuple):
    """How a population's moves ended."""

    memory: jax.Array
    """The largest correlation with the start, beyond what chance explains."""
    acceptance: jax.Array
    divergent: jax.Array
    sweeps: jax.Array


class Mixer:
    """Sweeps of HMC, of Gibbs sampling, and of jumps between modes."""

    def __init__(
        self, target: Target, most_sweeps: int, most_leapfrogs: int, acceptance: float
    ) -> None:
        self.acceptance = acceptance
        self.target, self.most_sweeps, self.most_leapfrogs = target, most_sweeps, most_leapfrogs
        self.search = ModeSearch(target) if ModeSearch.suits(target) else None
        self.footprint = self.search.footprint if self.search else 0

    def start(self, key: jax.Array, positions: Position, held: jax.Array | None) -> Adaptation:
        """The tuning for draws from the priors."""
        frame, one = self.target.coordinates.non_centred(held), jnp.ones((), float)
        step = one * min(0.9, 1.5 * max(1, positions.real.shape[1]) ** -0.25)
        mixture = self.search.blank(key) if self.search else None
        return Adaptation(frame, Metric.plain(positions), step, one, _stride(positions), mixture)

    def refresh(
        self,
        key: jax.Array,
        at: Position,
        tuning: Adaptation,
        bridge: Bridge,
        sweeps: Any,
        chunks: int,
    ) -> Position:
        """Move one position, with the tuning fixed."""
        density = partial(self.target.point, frame=tuning.frame, bridge=bridge, chunks=chunks)
        step, leapfrogs = self._trajectory(tuning)

        def sweep(count: jax.Array, point: Point) -> Point:
            first, second, third = jax.random.split(jax.random.fold_in(key, count), 3)
            noise, uniforms = samplers.normal(first, at.real.shape), samplers.uniform(second, (2,))
            metric = tuning.metric_at(point.position.whole)
            point = hamiltonian(density, point, metric, noise, uniforms, step, leapfrogs)[0]
            return self._switch(third, point, tuning, bridge)

        return jax.lax.fori_loop(0, sweeps, sweep, density(at)).position

    def _switch(self, key: jax.Array, point: Point, tuning: Adaptation, bridge: Bridge) -> Point:
        if not point.position.whole.size:
            return point
        (first, second), frame = jax.random.split(key), tuning.frame
        coordinates, (position, now) = self.target.coordinates, point[:2]

        def log_density(position: Position) -> jax.Array:
            return self.target.point(position, frame, bridge, with_gradient=False).log_density

        if tuning.mixture is not None:
            position, now = tuning.mixture.jump(first, log_density, position, now)
        real = position.real
        whole = gibbs(
            second,
            lambda whole: log_density(Position(real, whole)),
            position.whole,
            now,
            lambda whole: coordinates.ranges(self.target.values(Position(real, whole), frame)),
            tuning.stride,
        )
        return self.target.point(Position(real, whole), frame, bridge)

    def mix(
        self,
        key: jax.Array,
        positions: Position,
        tuning: Adaptation,
        bridge: Bridge,
        least: jax.Array,
    ) -> tuple[Point, Adaptation, MoveInfo]:
        """Move particles of equal weight by at least `least` sweeps, and tune the moves."""
        positions, frame = self.target.coordinates.reframe(positions, tuning.frame)
        start = jax.vmap(partial(self.target.point, frame=frame, bridge=bridge))(positions)
        tuning = tuning._replace(frame=frame, reach=jnp.maximum(0.7 * tuning.reach, 1))
        one = jnp.ones((), float)
        state = start, tuning, MoveInfo(one, one, 0 * one, jnp.zeros((), jnp.int32))
        if not positions.whole.size:
            return self._forget(key, *state, bridge, least)

        # Particles that all lack a value show no correlation with their start, however slowly they
        # take it up. So while the discrete elements drift, the place reached is a new start.
        def again(pair: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
            old, tuning, report = pair[0]
            own, report = jax.random.fold_in(key, report.sweeps), report._replace(memory=one)
            new, tuning, report = self._forget(own, old, tuning, report, bridge, least)
            room = 2 * report.sweeps <= self.most_sweeps
            return (new, tuning, report), room & _drifted(old.position, new.position)

        return jax.lax.while_loop(lambda pair: pair[1], again, (state, jnp.array(True)))[0]

    def _forget(
        self,
        key: jax.Array,
        start: Point,
        tuning: Adaptation,
        report: MoveInfo,
        bridge: Bridge,
        least: jax.Array,
    ) -> tuple[Point, Adaptation, MoveInfo]:
        """Sweep until the particles are no longer correlated with `start`."""
        positions, frame, memory = start.position, tuning.frame, _Memory(start)
        density = partial(self.target.point, frame=frame, bridge=bridge)
        tuning = tuning._replace(stride=_stride(positions))
        if self.search and tuning.mixture is not None:
            key, other = jax.random.split(key)
            mixture = self.search.refit(other, tuning.mixture, positions, frame, bridge)
            tuning = tuning._replace(mixture=mixture)

        def sweep(state: tuple[Point, Adaptation, MoveInfo]) -> tuple[Point, Adaptation, MoveInfo]:
            points, tuning, report = state
            keys = jax.random.split(jax.random.fold_in(key, report.sweeps), 3)
            tuning = tuning._replace(metric=Metric.fit(points.position, points.gradient))
            jumping = report.sweeps % _JUMP_EVERY == _JUMP_EVERY - 1
            step, leapfrogs = either(jumping, (0, 1), self._trajectory(tuning))
            count = len(points.log_density)
            uniforms = samplers.uniform(keys[0], (count, 4))
            jumps = _differences(uniforms[:, 2:], points.position)
            jumps = jax.tree.map(lambda x: x * jumping, jumps)

            def move(point: Point, noise: Any, uniforms: Any, jump: Position) -> Any:
                metric = tuning.metric_at(point.position.whole)
                return hamiltonian(density, point, metric, noise, uniforms, step, leapfrogs, jump)

            noise = samplers.normal(keys[1], points.gradient.shape)
            points, outcomes = jax.vmap(move)(points, noise, uniforms, jumps)
            points = jax.vmap(self._switch, (0, 0, None, None))(
                jax.random.split(keys[2], count), points, tuning, bridge
            )
            tuning, report = either(
                jumping, (tuning, report), self._adapt(tuning, report, outcomes)
            )
            return points, tuning, report._replace(memory=memory(points), sweeps=report.sweeps + 1)

        def unfinished(state: tuple[Point, Adaptation, MoveInfo]) -> jax.Array:
            report = state[2]
            untuned = (report.acceptance < 0.4) | (report.divergent > 0.05)
            wanted = (report.sweeps < least) | ~(report.memory < 0.1) | untuned
            return wanted & (report.sweeps < self.most_sweeps)

        return jax.lax.while_loop(unfinished, sweep, (start, tuning, report))

    def _trajectory(self, tuning: Adaptation) -> tuple[jax.Array, jax.Array]:
        length = _QUARTER_TURN * tuning.reach
        leapfrogs = jnp.minimum(jnp.ceil(length / tuning.step), self.most_leapfrogs)
        return jnp.minimum(tuning.step, length / leapfrogs), leapfrogs.astype(jnp.int32)

    def _adapt(
        self, tuning: Adaptation, report: MoveInfo, outcomes: Transition
    ) -> tuple[Adaptation, MoveInfo]:
        acceptance = outcomes.chance.mean() / (1 - 0.9 * outcomes.outside.mean())
        divergent = outcomes.divergent.mean(dtype=acceptance.dtype)
        margin = acceptance - self.acceptance - jnp.minimum(5 * divergent, 0.3)
        step = jnp.minimum(tuning.step * jnp.exp(1.5 * margin), 1.3)
        # Moves that are accepted and yet leave a memory are too short.
        short = (report.sweeps >= 2) & (outcomes.chance.mean() > 0.6)
        longest = jnp.clip(self.most_leapfrogs * step / _QUARTER_TURN, 1, 8)
        reach = jnp.minimum(tuning.reach * jnp.where(short, 1.3, 1), longest)
        report = report._replace(acceptance=acceptance, divergent=divergent)
        return tuning._replace(step=step, reach=reach), report


class _Memory:
    """Correlations with a start, of each coordinate and the density, squashed against outliers."""

    def __init__(self, start: Point) -> None:
        features = self._features(start)
        few = features[:: max(1, len(features) // 32)]
        self.centre = jnp.median(few, 0)
        deviation = jnp.median(jnp.abs(few - self.centre), 0)
        self.scale = 2 * jnp.where(deviation > 0, deviation, features.std(0) + 1e-20)
        self.start = self._squashed(start)
        self.chance = math.sqrt(2 * math.log(2 * features.shape[1]) / len(features))

    def __call__(self, points: Point) -> jax.Array:
        now = self._squashed(points)
        variance = (jnp.square(now) + jnp.square(self.start)).mean(0) / 2
        # The constant discounts a discrete element that differs in only a few particles.
        return ((now * self.start).mean(0) / (variance + 0.02)).max() - self.chance

    def _squashed(self, points: Point) -> jax.Array:
        squashed = jnp.tanh((self._features(points) - self.centre) / self.scale)
        return squashed - squashed.mean(0)

    @staticmethod
    def _features(points: Point) -> jax.Array:
        log_density = jnp.nan_to_num(points.log_density, neginf=-1e18)[:, None]
        return jnp.concatenate([points.position.real, points.position.whole, log_density], 1, float)


def _drifted(before: Position, after: Position) -> jax.Array:
    """Whether the mean of a discrete element has changed by more than chance explains."""
    change = (after.whole - before.whole).astype(float)
    errors = 0.5 + math.sqrt(2 * math.log(2 * change.shape[1]))
    return (jnp.abs(change.sum(0)) > errors * jnp.linalg.norm(change, axis=0)).any()


def _differences(uniforms: jax.Array, positions: Position) -> Position:
    """For each particle, the difference of two others: from one mode, it leads to another."""
    count = len(positions.real)
    shifts = 1 + (uniforms.T * (count - 1)).astype(int)
    first, second = (jnp.arange(count) + shifts) % count
    return jax.tree.map(lambda x: x[first] - x[second], positions)


def _stride(positions: Position) -> jax.Array:
    return 0.5 + positions.whole.astype(float).std(0)
