"""Carry weighted particles from one density to another, in steps that most of them survive."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.inference.sampled import troubles
from bayesbandit.inference.sampled.coordinates import Position
from bayesbandit.inference.sampled.evidence import LogIntegral, bridge_sampling
from bayesbandit.inference.sampled.mixing import Adaptation, Mixer
from bayesbandit.inference.sampled.target import Bridge
from bayesbandit.numerics import samplers
from bayesbandit.numerics.trees import either

_KEPT = 0.5  # The share of the effective size that a stage keeps.
_WIDENINGS = 8


class Cloud(NamedTuple):
    """Weighted particles."""

    positions: Position
    log_weight: jax.Array
    fit: jax.Array
    """Each one's log likelihood, which says how fading changes its weight."""
    tuning: Adaptation
    sweeps: jax.Array
    """How many sweeps the particles last needed to forget their start."""
    evidence: LogIntegral
    """Times the mean of the weights, this is the mass of the density."""

    @property
    def log_mass(self) -> jax.Array:
        """The log of the density's integral, as the particles estimate it."""
        return self.evidence.log + log_mean(self.log_weight)


def effective_size(log_weight: jax.Array) -> jax.Array:
    """How many equal weights would be as precise; 0 if there is no weight."""
    weight = jnp.exp(log_weight - log_weight.max())
    return jnp.nan_to_num(weight.sum() ** 2 / jnp.square(weight).sum())


def resample(key: jax.Array, log_weight: jax.Array, count: int) -> jax.Array:
    """Systematic resampling: `count` places, in order, and none of them without weight."""
    total = jnp.cumsum(jnp.exp(log_weight - log_weight.max()))
    marks = (jnp.arange(count) + samplers.uniform(key)) * (total[-1] / count)
    places = jnp.searchsorted(total, marks, method="compare_all" if count == 1 else "scan")
    places = jnp.minimum(places, len(total) - 1)
    return jnp.where(log_weight[places] > -jnp.inf, places, log_weight.argmax())


class Tempering:
    """Resample-move steps along a bridge."""

    def __init__(self, mixer: Mixer, particles: int, most_stages: int) -> None:
        self.mixer, self.target = mixer, mixer.target
        self.particles, self.most_stages = particles, most_stages
        self.bridged = False
        """Whether each crossing refines the evidence, as it always does for held values."""

    def prior(self, key: jax.Array, held: jax.Array | None = None) -> Cloud:
        """Draws from the priors, without factors."""
        positions, log_weight = self._draw(key, held)
        tuning = self.mixer.start(jax.random.fold_in(key, 1), positions, held)
        fit = jnp.zeros(self.particles, float)
        return Cloud(positions, log_weight, fit, tuning, jnp.int32(2), LogIntegral.one())

    def _draw(self, key: jax.Array, held: jax.Array | None) -> tuple[Position, jax.Array]:
        coordinates, keys = self.target.coordinates, jax.random.split(key, self.particles)
        drawn = jax.vmap(coordinates.draw, (0, None))(keys, held)
        frame = coordinates.non_centred(held)
        return drawn, jax.vmap(coordinates.log_held, (0, None))(drawn, frame)

    def afresh(
        self, key: jax.Array, cloud: Cloud, gain: jax.Array, bridge: Bridge, wanted: jax.Array
    ) -> tuple[Cloud, jax.Array, Bridge, jax.Array]:
        """Start from the prior instead, if that is `wanted` or more particles survive that way.

        If no draw from the prior can give the data, ever wider draws are tried.
        """
        whole = bridge._replace(before=0 * bridge.before, factors=0 * bridge.factors)
        whole = whole._replace(temperature=jnp.ones_like(bridge.temperature))
        held = cloud.tuning.frame.held
        frame, few = self.target.coordinates.non_centred(held), self.particles // 8
        alive = jnp.isfinite(cloud.log_weight + gain).sum()

        def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
            count = state[0]
            drawn, log_weight = self._draw(jax.random.fold_in(key, count), held)
            centre = drawn.real.mean(0)
            wider = drawn._replace(real=drawn.real + (2.0**count - 1) * (drawn.real - centre))
            points = jax.vmap(lambda at: self.target.point(at, frame, whole, with_gradient=False))(
                wider
            )
            both = jax.tree.map(lambda *x: jnp.concatenate(x), wider, drawn)
            priors = jax.vmap(lambda at: self.target.coordinates.place(at, frame)[1])(both)
            ratio = jnp.subtract(*priors.reshape(2, -1)) + count * len(centre) * math.log(2)
            log_weight += jnp.where(count > 0, ratio, 0)
            log_weight = jnp.where(
                jnp.isfinite(log_weight + points.log_density), log_weight, -jnp.inf
            )
            return count + 1, wider, log_weight, points.gain

        def unfinished(state: tuple[Any, ...]) -> jax.Array:
            count, _, log_weight, _ = state
            lost = (alive == 0) & ~jnp.isfinite(log_weight).any() & (count < _WIDENINGS)
            return lost | ((count == 0) & (wanted | (alive < few)))

        nothing = jnp.full_like(gain, -jnp.inf)
        _, positions, log_weight, fresh = jax.lax.while_loop(
            unfinished, attempt, (0, cloud.positions, nothing, nothing)
        )
        survivors = jnp.isfinite(log_weight).sum()
        taken = (survivors > alive) | (survivors >= few)
        tuning = cloud.tuning._replace(frame=frame, step=jnp.maximum(cloud.tuning.step, 0.1))
        restarted = cloud._replace(
            positions=positions, log_weight=log_weight, tuning=tuning, evidence=LogIntegral.one()
        )
        bridge = bridge._replace(before=~taken * bridge.before, factors=~taken * bridge.factors)
        cloud, gain = either(taken, (restarted, fresh), (cloud, gain))
        return cloud, gain, bridge, taken

    def cross(
        self, key: jax.Array, cloud: Cloud, gain: jax.Array, bridge: Bridge
    ) -> tuple[Cloud, dict[str, jax.Array]]:
        """The cloud at the end of the bridge, and the troubles met. It stays if none survive."""

        def stage(state: tuple[Any, ...]) -> tuple[Any, ...]:
            count, temperature, cloud, gain, met = state
            first, second = jax.random.split(jax.random.fold_in(key, count))
            rise = next_rise(cloud.log_weight, gain, 1 - temperature)
            rise = jnp.where(count + 1 >= self.most_stages, 1 - temperature, rise)
            temperature = jnp.where(rise >= 1 - temperature, 1, temperature + rise)
            log_weight = cloud.log_weight + rise * (gain - gain.max())
            size = effective_size(log_weight)
            places = resample(first, log_weight, self.particles)
            points, tuning, report = self.mixer.mix(
                second,
                jax.tree.map(lambda x: x[places], cloud.positions),
                cloud.tuning,
                bridge._replace(temperature=temperature),
                jnp.where(size < self.particles / 8, self.mixer.most_sweeps, 2),
            )
            now = {
                troubles.COLLAPSED: size < min(4, self.particles / 4),
                troubles.UNMIXED: ~(report.memory < 0.45),
                troubles.LOW_ACCEPTANCE: report.acceptance < 0.3,
                troubles.DIVERGENCES: (report.divergent > 0.1) & (temperature == 1),
            }
            evidence = LogIntegral(
                cloud.evidence.log + rise * gain.max() + log_mean(log_weight),
                cloud.evidence.variance + 1 / size,
            )
            even = jnp.zeros_like(gain)
            cloud = Cloud(points.position, even, points.fit, tuning, report.sweeps, evidence)
            return (
                count + 1,
                temperature,
                cloud,
                points.gain,
                {name: met[name] | now[name] for name in met},
            )

        kinds = troubles.COLLAPSED, troubles.UNMIXED, troubles.LOW_ACCEPTANCE, troubles.DIVERGENCES
        alive = jnp.isfinite(cloud.log_weight + gain).any()
        start = 0, jnp.zeros((), float), cloud, gain, dict.fromkeys(kinds, jnp.array(False))
        count, _, cloud, _, met = jax.lax.while_loop(lambda at: alive & (at[1] < 1), stage, start)
        if self.bridged or cloud.tuning.frame.held is not None:
            density = partial(
                self.target.point,
                frame=cloud.tuning.frame,
                bridge=bridge._replace(temperature=jnp.ones_like(bridge.temperature)),
            )
            second = bridge_sampling(jax.random.fold_in(key, count), density, cloud.positions)
            evidence = either(alive, cloud.evidence.pooled(second), cloud.evidence)
            cloud = cloud._replace(evidence=evidence)
        return cloud, met | {troubles.IMPOSSIBLE: ~alive}


def log_mean(log_weight: jax.Array) -> jax.Array:
    """The log of the mean weight."""
    return jax.nn.logsumexp(log_weight) - math.log(len(log_weight))


def next_rise(log_weight: jax.Array, gain: jax.Array, most: jax.Array) -> jax.Array:
    """The exponent of `gain`, up to `most`, at which the effective size falls to its limit."""
    alive = gain > -jnp.inf
    gain = gain - gain.max()
    size = effective_size(jnp.where(alive, log_weight, -jnp.inf))
    goal = jnp.minimum(_KEPT * alive.sum(), 0.9 * size)

    def enough(halvings: jax.Array) -> jax.Array:
        return effective_size(log_weight + most * 2.0**-halvings * gain) >= goal

    def bisect(_: Any, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (ends[0] + ends[1]) / 2
        return either(enough(middle), (ends[0], middle), (middle, ends[1]))

    halvings = jax.lax.fori_loop(0, 12, bisect, (0 * most - 1, 0 * most + 100))[1]
    return most * 2.0 ** -jnp.maximum(halvings, 0)
