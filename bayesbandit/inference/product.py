"""Independent parts of a model, each with its own posterior."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.inference.base import Moments, Part, Posterior, Score, dearest
from bayesbandit.inference.scores import KnownMean, ScoreLaw
from bayesbandit.modeling.forms import Form, analyse, tracked
from bayesbandit.modeling.model import Model, Row
from bayesbandit.modeling.program import Values


class Product(Posterior):
    """The state is a tuple of the parts' states."""

    def __init__(self, model: Model, parts: Sequence[Posterior]) -> None:
        super().__init__(
            model, Part(model.parameters, model.per_round, model.outcomes, model.factors)
        )
        self.parts = tuple(parts)
        self.name = " × ".join(dict.fromkeys(part.name for part in parts))
        leading = dearest(parts)
        self.method, self.cost = leading.method, leading.cost
        self.fits_float32 = all(part.fits_float32 for part in parts)
        self.reversible = all(part.reversible for part in parts)
        self.keeps_rows = any(part.keeps_rows for part in parts)
        self.advice = {name: text for part in parts for name, text in part.advice.items()}

    def init(self, key: jax.Array, rows: int = 0) -> tuple[Any, ...]:
        return tuple(part.init(k, rows) for part, k, _ in self._each(key, self.parts))

    def update(self, key: jax.Array, state: Any, rows: Row, fade: Any = None) -> tuple[Any, ...]:
        return tuple(part.update(k, s, rows, fade) for part, k, s in self._each(key, state))

    def absorb(self, key: jax.Array, state: Any, rows: Row, fade: Any = None) -> tuple[Any, ...]:
        return tuple(part.absorb(k, s, rows, fade) for part, k, s in self._each(key, state))

    def step(self, key: jax.Array, state: Any, rows: Row, fade: Any = None) -> tuple[Any, ...]:
        return tuple(part.step(k, s, rows, fade) for part, k, s in self._each(key, state))

    def settle(self, state: Any, step: Any) -> tuple[Any, bool]:
        pairs = [part.settle(*x) for part, *x in zip(self.parts, state, step, strict=True)]
        return tuple(new for new, _ in pairs), any(more for _, more in pairs)

    def saved(self, state: Any) -> tuple[Any, ...]:
        return tuple(part.saved(s) for part, s in zip(self.parts, state, strict=True))

    def restored(self, saved: Any) -> tuple[Any, ...]:
        return tuple(part.restored(s) for part, s in zip(self.parts, saved, strict=True))

    def reserve(self, state: Any, rows: int) -> tuple[Any, ...]:
        return tuple(part.reserve(s, rows) for part, s in zip(self.parts, state, strict=True))

    def sample(self, key: jax.Array, state: Any) -> dict[str, jax.Array]:
        return _merged([part.sample(k, s) for part, k, s in self._each(key, state)])

    def draws(self, key: jax.Array, state: Any, count: int) -> dict[str, jax.Array]:
        return _merged([part.draws(k, s, count) for part, k, s in self._each(key, state)])

    def moments(self, state: Any) -> Moments:
        pairs = [part.moments(s) for part, s in zip(self.parts, state, strict=True)]
        return _merged([mean for mean, _ in pairs]), _merged([std for _, std in pairs])

    def log_prob(self, state: Any, values: Values) -> jax.Array:
        return jnp.array(
            [p.log_prob(s, values) for p, s in zip(self.parts, state, strict=True)]
        ).sum()

    def scores(self, key: jax.Array, state: Any, score: Score) -> ScoreLaw:
        parts = [(*each, self._form(score, each[0])) for each in self._each(key, state)]
        used = [each for each in parts if each[-1].deps] or parts[:1]
        means = self.moments(state)[0]

        def alone(part: Posterior, key: jax.Array, state: Any, _: Form) -> ScoreLaw:
            return part.scores(key, state, lambda values: score({**means, **values}))

        if len(used) == 1:
            return alone(*used[0])
        # Where the scores are affine in a part, its means can stand in for it.
        curved = [each for each in used if not each[-1].affine] or used[:1]
        sampled = super().scores(key, state, score)
        if len(curved) > 1:
            return sampled
        law = alone(*curved[0])
        return KnownMean(law.mean, sampled, "mean" in law.drawn)

    def troubles(self, state: Any) -> dict[str, jax.Array]:
        counts: dict[str, jax.Array] = {}
        for part, own in zip(self.parts, state, strict=True):
            for name, count in part.troubles(own).items():
                counts[name] = counts.get(name, 0) + count
        return counts

    def footprint(self, rows: int) -> int:
        return sum(part.footprint(rows) for part in self.parts)

    def _each(self, key: jax.Array, state: Any) -> list[tuple[Posterior, jax.Array, Any]]:
        pairs = enumerate(zip(self.parts, state, strict=True))
        return [(part, jax.random.fold_in(key, place), own) for place, (part, own) in pairs]

    def _form(self, score: Score, part: Posterior) -> Form:
        seeds = {name: tracked(name) for name in part.part.parameters}
        return analyse(score, self.model.zeros(self.model.parameters), seeds)


def _merged(dicts: Sequence[dict[str, jax.Array]]) -> dict[str, jax.Array]:
    return {name: value for one in dicts for name, value in one.items()}


def parts_of(posterior: Posterior) -> tuple[Posterior, ...]:
    """A product's parts. Any other posterior has none."""
    return posterior.parts if isinstance(posterior, Product) else ()
