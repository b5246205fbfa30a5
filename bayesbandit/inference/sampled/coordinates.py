"""The parameters as flat vectors that a sampler can move freely."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.errors import ModelError
from bayesbandit.modeling import unconstrained
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.model import Model
from bayesbandit.numerics.batching import run_once

_TINY = 1e-30


class Position(NamedTuple):
    """Values of all the parameters."""

    real: jax.Array
    """The continuous ones, unconstrained."""
    whole: jax.Array
    """The discrete ones."""


class Frame(NamedTuple):
    """A normal stand-in for what the data say about each real coordinate.

    A site whose prior depends on other parameters is measured from its mean given them and this
    stand-in, in units of its spread. With no precision that is the non-centred form, and with much
    it is the centred form. So each element avoids whichever funnel it would otherwise have.
    """

    centre: jax.Array
    precision: jax.Array
    held: jax.Array | None = None
    """The discrete parameters, where a population holds them fixed."""


class Coordinates:
    """Maps between positions in a frame and the values of sites.

    If the discrete parameters are `held`, they belong to the frame and not to the position.
    """

    def __init__(self, model: Model, names: tuple[str, ...], held: bool = False) -> None:
        self.model, self.names, self.held = model, names, held
        self.discrete = [n for n in names if model.inspect(n, lambda law: law.discrete)]
        self._shapes = {name: model.sites[name].shape for name in names}
        self._slices: dict[str, slice] = {}
        sizes = [0, 0]
        for name in names:
            kind = name in self.discrete
            if kind and model.inspect(name, lambda law: law.base.event_dim):
                raise ModelError(
                    f"The elements of the discrete parameter {name!r} are tied together, so they "
                    "cannot be sampled one at a time. Write it as separate Categorical draws."
                )
            if not kind:
                self._shapes[name] = self._shape(name)
            self._slices[name] = slice(sizes[kind], sizes[kind] + math.prod(self._shapes[name]))
            sizes[kind] = self._slices[name].stop
        self.reals, self.wholes = sizes[0], 0 if held else sizes[1]
        self.nested = [
            name
            for name in names
            if name not in self.discrete
            and model.parents[name]
            and model.inspect(name, lambda law: unconstrained.location_scale(law) is not None)
        ]
        """The sites that a frame affects."""

    def non_centred(self, held: jax.Array | None = None) -> Frame:
        """The frame that suits the prior."""
        return Frame(jnp.zeros(self.reals, float), jnp.zeros(self.reals, float), held)

    def draw(self, key: jax.Array, held: jax.Array | None = None) -> Position:
        """A draw from the priors, without factors, in the non-centred frame.

        With `held` values it is a draw given them once it is weighted by `log_held`.
        """
        values: dict[str, jax.Array] = {}
        pieces = {}
        for place, name in enumerate(self.names):
            law, own = self.model.law(name, values), jax.random.fold_in(key, place)
            if name in self.discrete and held is not None:
                values[name] = self._piece(name, held)
                continue
            if name in self.discrete:
                values[name] = pieces[name] = law.sample(own)
                continue
            z = unconstrained.draw(law, own)
            values[name] = unconstrained.constrain(law, z)[0]
            shift, scale = self._axes(name, law, self.non_centred())
            pieces[name] = (z - shift) / scale
        return self._join(pieces)

    def place(self, position: Position, frame: Frame) -> tuple[dict[str, jax.Array], jax.Array]:
        """The sites' values, and the log density of the position under the priors."""
        values: dict[str, jax.Array] = {}
        total, whole = jnp.zeros(()), position.whole if frame.held is None else frame.held
        for name in self.names:
            law = self.model.law(name, values)
            if name in self.discrete:
                values[name] = self._piece(name, whole)
                total += law.log_prob(values[name]).sum()
                continue
            shift, scale = self._axes(name, law, frame)
            z = shift + scale * self._piece(name, position.real)
            values[name], density = unconstrained.constrain(law, z)
            total += density.sum() + jnp.log(scale).sum()
        return values, total

    def log_held(self, position: Position, frame: Frame) -> jax.Array:
        """The log prior probability of the held values, given their parents."""
        if frame.held is None:
            return jnp.zeros((), float)
        values = self.place(position, frame)[0]
        each = [self.model.law(n, values).log_prob(values[n]).sum() for n in self.discrete]
        return jnp.nan_to_num(jnp.stack(each).sum(), nan=-jnp.inf, neginf=-jnp.inf)

    def reframe(self, positions: Position, frame: Frame) -> tuple[Position, Frame]:
        """Fit a frame to stacked positions of equal weight, and express them in it."""
        if not self.nested:
            return positions, frame

        def read(position: Position) -> dict[str, tuple[jax.Array, ...]]:
            values, found = self.place(position, frame)[0], {}
            for name in self.nested:
                law = self.model.law(name, values)
                shift, scale = self._axes(name, law, frame)
                z = shift + scale * self._piece(name, position.real)
                found[name] = tuple(map(jnp.ravel, (z, *unconstrained.location_scale(law))))  # type: ignore[misc]
            return found

        real, (centres, precisions, held) = positions.real, frame
        for name, (z, location, scale) in jax.vmap(read)(positions).items():
            centre, own = z.mean(0), self._slices[name]
            gained = 1 / (z.var(0) + _TINY) - 1 / jnp.square(scale).mean(0)
            precision = jnp.where(jnp.isfinite(gained), jnp.maximum(gained, 0), 0)
            centre = jnp.where(precision > 0, centre, 0)
            shift, spread = _combine(location, scale, centre, precision)
            real = real.at[:, own].set((z - shift) / spread)
            centres, precisions = centres.at[own].set(centre), precisions.at[own].set(precision)
        return positions._replace(real=real), Frame(centres, precisions, held)

    def ranges(self, values: Mapping[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
        """For each discrete element, its least value and the number of values; 0 if unlimited."""
        lows, counts = [], []
        for name in self.discrete:
            law = self.model.law(name, values)
            low = getattr(law.base.support, "lower_bound", 0)
            high = getattr(law.base.support, "upper_bound", 1)
            count = high - low + 1 if law.base.has_enumerate_support else 0
            lows.append(jnp.broadcast_to(low, law.shape).ravel())
            counts.append(jnp.broadcast_to(count, law.shape).ravel())
        return jnp.concatenate(lows).astype(int), jnp.concatenate(counts).astype(int)

    def combinations(self, most: int) -> np.ndarray | None:
        """Every joint value of the discrete elements, if there are some and at most `most`."""
        model = self.model
        if not self.discrete or model.depends(lambda values, _: self.ranges(values)):
            return None
        lows, counts = map(np.asarray, run_once(self.ranges, model.zeros(model.parameters)))
        if not 0 < math.prod(counts.tolist()) <= most:
            return None
        return lows + np.array([*itertools.product(*map(range, counts))])

    def _axes(self, name: str, law: Law, frame: Frame) -> tuple[jax.Array, jax.Array]:
        if name not in self.nested:
            return jnp.zeros(()), jnp.ones(())
        location, scale = unconstrained.location_scale(law)  # type: ignore[misc]
        return _combine(location, scale, *(self._piece(name, x) for x in frame[:2]))

    def _piece(self, name: str, flat: jax.Array) -> jax.Array:
        return flat[self._slices[name]].reshape(self._shapes[name])

    def _join(self, pieces: Mapping[str, jax.Array]) -> Position:
        flat: list[list[jax.Array]] = [[jnp.zeros(0, float)], [jnp.zeros(0, int)]]
        for name, piece in pieces.items():
            flat[name in self.discrete].append(piece.ravel())
        return Position(*map(jnp.concatenate, flat))

    def _shape(self, name: str) -> tuple[int, ...]:
        try:
            return tuple(self.model.inspect(name, unconstrained.shape))
        except NotImplementedError:
            raise ModelError(
                f"The support of {name!r} has no unconstrained coordinates, so it cannot be "
                "sampled. Build it from parameters with simpler supports."
            ) from None


def _combine(
    location: jax.Array, scale: jax.Array, centre: jax.Array, precision: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The mean and standard deviation of the product of two normal densities."""
    share = 1 / (1 + precision * scale * scale)
    return centre + share * (location - centre), scale * jnp.sqrt(share)
