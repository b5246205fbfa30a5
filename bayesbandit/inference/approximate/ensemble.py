"""An ensemble: members that are fitted to perturbed data and priors, a few steps at a time."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.core.checks import check_count
from bayesbandit.core.errors import ModelError
from bayesbandit.inference.base import Cost, Moments, Part, Posterior, Score, moments_of
from bayesbandit.inference.density import Density
from bayesbandit.inference.sampled.table import SPENT, RecordTable
from bayesbandit.inference.scores import SampledScores, ScoreLaw
from bayesbandit.modeling.model import Model, Row
from bayesbandit.numerics import samplers
from bayesbandit.numerics.batching import block_max
from bayesbandit.numerics.keys import as_key
from bayesbandit.numerics.trees import either, take

_BATCH, _MOST_ROWS = 32, 1000
_ROWS_IN_FADE = 16
"""Losing all but 1/e of the weight moves the members as much as so many new rows do."""
_JITTER = 0.2
"""The shortest step, in posterior deviations, while a minibatch holds all the rows."""


@dataclass(frozen=True)
class Ensemble:
    """Some `members`, each near the mode for a prior and data that are perturbed in its own way.

    Thompson sampling acts on a random member. After each outcome every member takes `steps`
    gradient steps on 32 of the rows, so a round's work does not grow. It suits large models, such
    as neural networks, and is a rough guide to the posterior's spread.
    """

    members: int = 20
    steps: int = 4

    def __post_init__(self) -> None:
        check_count("Ensemble's members", self.members, 2, 10_000)
        check_count("Ensemble's steps", self.steps, 1, 10_000)


class Member(NamedTuple):
    """A position, its own prior and noise, and Adam's averages."""

    position: jax.Array
    offset: jax.Array
    """How far its prior is moved."""
    words: jax.Array
    momentum: jax.Array
    square: jax.Array
    rate: jax.Array
    """The length of a step, in posterior deviations."""


class EnsembleState(NamedTuple):
    """Members, and what they share."""

    members: Member
    information: jax.Array
    """The diagonal of the data's Fisher information, as a moving average."""
    table: RecordTable


class Members(Posterior):
    """Each row counts with its outcome, and once more with one that the member itself predicts.

    The second term's gradient has mean 0, and the variance that spreads the members as the
    posterior does, for any likelihood. Under normal noise it equals adding noise to the outcome.
    """

    name, cost = "ensemble", Cost.FILTER

    def __init__(self, model: Model, part: Part, settings: Ensemble) -> None:
        super().__init__(model, part)
        self.density, self._settings = Density(model, part), settings
        self._size, (self._median, self._spread) = self.density.size, self.density.prior_shape()
        for name in (*part.factors, *model.program.flat):
            raise ModelError(
                f"An Ensemble draws from the prior and the outcomes, and {name!r} is a factor or "
                "has a flat prior. Use bb.Laplace() or inference='auto'."
            )

    def init(self, key: jax.Array, rows: int = 0) -> EnsembleState:
        keys, count = jax.random.split(key), self._settings.members
        start = jax.vmap(self.density.draw)(jax.random.split(keys[0], count))
        words, zero = jax.random.key_data(jax.random.split(keys[1], count)), 0 * start
        members = Member(start, start - self._median, words, zero, zero, jnp.full(count, _JITTER))
        return EnsembleState(members, zero[0], RecordTable.for_rows(self.model, rows))

    def update(self, key: jax.Array, state: EnsembleState, rows: Row, fade: Any = None) -> Any:
        table = state.table.fade(fade).append(rows._replace(weight=None), rows.weight)
        totals, few = jnp.cumsum(table.weight), table.used <= _BATCH
        noise = jnp.where(few, 1, jnp.maximum(totals[-1] / _BATCH, 1) ** 0.5)

        def gradient(member: Member, uniforms: jax.Array, alone: bool = False) -> jax.Array:
            """On all the rows while they are few, and then on a sample in proportion to weight.

            With `alone`, it is the square of the perturbation's part, scaled to all the rows.
            """
            places = jnp.arange(_BATCH)
            drawn = jnp.searchsorted(totals, (places + uniforms) * totals[-1] / _BATCH, "right")
            slots = jnp.minimum(jnp.where(few, places, drawn), table.used - 1)
            weight = table.weight[slots]
            shares = jnp.where(few, weight * (places < table.used), totals[-1] / _BATCH)
            weight, shares = jnp.where(weight > 0, weight, 1), shares * (weight > 0)
            found = self._gradient(member, slots, take(table.records, slots), weight, shares, alone)
            repeats = jnp.where(few | (totals[-1] == 0), 1, (shares / weight).mean())
            return found**2 / repeats if alone else found

        def stretch(number: Any, carry: Any) -> Any:
            """The information is measured once for each row's worth of steps."""
            members, information = carry
            shape = self._settings.steps, len(members.rate), _BATCH
            uniforms = samplers.uniform(jax.random.fold_in(key, number), shape)
            squares = jax.vmap(partial(gradient, alone=True))(members, uniforms[0])
            information += jnp.where(information > 0, 0.3, 1) * (squares.mean(0) - information)
            scale = (information + self._spread**-2) ** -0.5
            moved = jax.vmap(lambda x, u: _moved(x, gradient(x, u), scale, _JITTER / noise))
            return jax.lax.scan(lambda x, u: (moved(x, u), None), members, uniforms)[0], information

        kept = 1.0 if fade is None else 1 - fade
        lost = jnp.ceil(-_ROWS_IN_FADE * jnp.log(jnp.maximum(kept, SPENT)))
        news = jnp.clip(jnp.ceil(rows.weight).sum(), lost, _MOST_ROWS).astype(int)
        start = state.members, state.information * kept
        new = jax.lax.fori_loop(0, block_max(news), stretch, start)
        members, information = either(news > 0, new, start)
        return EnsembleState(members, information, table)

    def sample(self, key: jax.Array, state: EnsembleState) -> dict[str, jax.Array]:
        place = jax.random.randint(key, (), 0, self._settings.members)
        return self.density.values(state.members.position[place])

    def moments(self, state: EnsembleState) -> Moments:
        return moments_of(jax.vmap(self.density.values)(state.members.position))

    def scores(self, key: jax.Array, state: EnsembleState, score: Score) -> ScoreLaw:
        each = jax.vmap(lambda position: score(self.density.values(position)))
        return SampledScores(lambda: (each(state.members.position), None))

    def reserve(self, state: EnsembleState, rows: int) -> EnsembleState:
        return state._replace(table=state.table.reserve(rows))

    def footprint(self, rows: int) -> int:
        return self._settings.members * _BATCH * (self._size + 8) + 8 * rows

    def _gradient(
        self, member: Member, slots: Any, rows: Row, weight: Any, shares: Any, alone: bool
    ) -> jax.Array:
        """The gradient of a member's perturbed log density, or of the perturbation `alone`."""
        values, own = self.density.values(member.position), as_key(member.words)

        def perturbed(slot: jax.Array, row: Row, weight: jax.Array) -> tuple[Any, jax.Array]:
            key = jax.random.fold_in(own, slot)
            drawn = self.model.draw_noise(key, values, row.given)
            y = {k: jnp.where(row.seen[k], drawn[k], x).astype(x.dtype) for k, x in row.y.items()}
            # A row that stands for many has its weight perturbed instead.
            y, sign = either(weight > 1, (row.y, samplers.normal(key, ())), (y, 1.0))
            both = jax.tree.map(lambda *x: jnp.stack(x), row.y, y)
            return both, jnp.stack([1.0 - alone, sign / weight**0.5])

        outcomes, sizes = jax.vmap(perturbed)(slots, rows, weight)

        def total(position: jax.Array) -> jax.Array:
            def pair(row: Row, both: Any) -> jax.Array:  # The two outcomes share all other work.
                return jax.vmap(lambda y: self.density.log_likelihood(position, row._replace(y=y)))(
                    both
                )

            each = shares[:, None] * sizes * jax.vmap(pair)(rows, outcomes)
            data = jnp.where(shares[:, None] > 0, each, 0).sum()
            return data if alone else data + self.density.log_prior(position - member.offset)

        found = jax.grad(total)(member.position)
        return jnp.where(jnp.isfinite(found), found, 0)


def _moved(member: Member, gradient: jax.Array, scale: jax.Array, least: jax.Array) -> Member:
    """A step of Adam. Steps lengthen while the gradient keeps its direction."""
    square = member.square + 0.05 * (gradient**2 - member.square)
    unit = gradient / (square**0.5 + 1e-100)
    agreement = (
        unit @ member.momentum / (jnp.linalg.norm(unit) * jnp.linalg.norm(member.momentum) + 1e-100)
    )
    rate = jnp.clip(member.rate * jnp.exp(0.3 * (agreement - 0.15)), least, 1e9)
    momentum = member.momentum + 0.3 * (unit - member.momentum)
    position = member.position + rate * scale * momentum
    return member._replace(position=position, momentum=momentum, square=square, rate=rate)
