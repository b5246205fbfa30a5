"""For each draw of the parameters, each round's log likelihood and a new outcome for it."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import scipy

from bayesbandit.core.cache import per_problem
from bayesbandit.core.compiling import jit
from bayesbandit.export.draws import Draws, nuts_settings
from bayesbandit.export.rows import Rounds
from bayesbandit.inference.base import pad
from bayesbandit.inference.sampled.records import Entries
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.likelihood import Likelihood
from bayesbandit.modeling.model import Model, Row
from bayesbandit.modeling.program import Given, Values
from bayesbandit.numerics.trees import joined, take
from bayesbandit.problem import Problem

_NUMBERS_AT_ONCE = 2**20


def can_simulate(model: Model) -> bool:
    """Whether outcomes can be drawn: a factor in every round changes their law."""
    return model.factors == model.fixed_factors


def scaled_sites(model: Model) -> list[str]:
    """The sites of a round whose density is under `handlers.scale` or a subsampling plate."""
    rounds = (name for name in model.outcomes + model.factors if name not in model.fixed_factors)
    return [name for name in rounds if model.sites[name].scaled]


class Unscaled(Model):
    """A model without those scales. They say how much a round counts, not how likely it is."""

    def __init__(self, model: Model) -> None:
        vars(self).update(vars(model))
        self.sites = model.sites | {
            name: model.sites[name]._replace(scaled=False) for name in scaled_sites(model)
        }

    def law(self, name: str, values: Values, given: Given | None = None) -> Law:
        law = super().law(name, values, given)
        return law if self.sites[name].scaled else replace(law, power=None)


@per_problem
def likelihood_of(problem: Problem) -> Likelihood:
    """The whole model's, unscaled, with as many nodes as the problem's sampler has."""
    return Likelihood(Unscaled(problem.traced), None, nuts_settings(problem).nodes)


class Pointwise:
    """Both results have draws first. New outcomes are flat, and only for entries that were seen."""

    def __init__(self, problem: Problem) -> None:
        model = self.model = problem.traced
        self.likelihood = likelihood_of(problem)
        self.by_entry = Entries.suit(self.likelihood)
        cost = 1 if self.by_entry else self.likelihood.cost
        self.width = 4096 if self.by_entry else max(1, min(128, _NUMBERS_AT_ONCE // cost))
        each = self.width * cost + model.size(model.parameters)
        self.depth = max(1, min(256, _NUMBERS_AT_ONCE // each))
        self._block = jit(self._traced_block)
        self._conditional = [
            name
            for name in model.outcomes
            if model.depends(lambda v, g, n=name: model.law(n, v, g).seen) & set(model.outcomes)  # type: ignore[misc]
        ]

    def __call__(
        self, key: jax.Array, rng: np.random.Generator, draws: Draws, rounds: Rounds
    ) -> tuple[np.ndarray, Draws]:
        rows, count = rounds.rows, len(rounds.count)
        name = self.model.outcomes[0]
        if self.by_entry:
            return self._over_entries(key, draws, rows, name)
        densities, outcomes = [], []
        for start in range(0, count, self.width):
            some = take(rows, slice(start, start + self.width))
            density, y = self._over_draws(key, start, draws, pad(some, self.width), some.seen)
            densities.append(density[:, : len(some.weight)])
            outcomes.append(y)
        density, y = jax.tree.map(lambda *x: np.hstack(x), *zip(densities, outcomes, strict=True))
        if rounds.successes is None:
            return density, y
        chance, seen = np.minimum(np.exp(density, dtype=float), 1), rows.seen[name]
        density = scipy.stats.binom.logpmf(rounds.successes, rounds.count, chance)
        density = np.where(seen, density, 0)
        return density, {name: rng.binomial(rounds.count, chance)[:, seen]}

    def _over_entries(
        self, key: jax.Array, draws: Draws, rows: Row, name: str
    ) -> tuple[np.ndarray, Draws]:
        """Edges that were not travelled cost nothing."""
        row, place = np.nonzero(rows.seen[name])
        values, outcomes = rows.y[name][row, place], []
        total = np.zeros((len(rows.weight), len(next(iter(draws.values())))), np.float64)
        for start in range(0, len(row), self.width):
            block = np.arange(start, start + self.width)
            real, block = block < len(row), block % len(row)
            entries = place[block], values[block]
            density, y = self._over_draws(key, start, draws, entries, {name: real})
            np.add.at(total, row[block[real]], density.T[real])
            outcomes.append(y[name])
        return total.T, {name: np.hstack(outcomes)} if outcomes else {}

    def _over_draws(self, key: jax.Array, number: int, draws: Draws, data: Any, seen: Any) -> Any:
        count, parts = len(next(iter(draws.values()))), []
        for start in range(0, count, self.depth):
            some = take(draws, np.arange(start, start + self.depth) % count)
            density, y = jax.device_get(self._block(key, number, start, some, data))
            parts.append((density, {n: x[:, : len(seen[n])][:, seen[n]] for n, x in y.items()}))
        return joined(parts, count)

    def _traced_block(self, key: jax.Array, number: Any, start: Any, draws: Any, data: Any) -> Any:
        key = jax.random.fold_in(jax.random.fold_in(key, number), start)

        def rows(key: jax.Array, values: Values, rows: Row) -> Any:
            keys = jax.random.split(key, self.width)
            return jax.vmap(self._row, (0, None, 0))(keys, values, rows)

        one = self._entries if self.by_entry else rows
        return jax.vmap(one, (0, 0, None))(jax.random.split(key, self.depth), draws, data)

    def _row(self, key: jax.Array, parameters: Values, row: Row) -> Any:
        model, (first, second) = self.model, jax.random.split(key)
        density = self.likelihood.log_likelihood(parameters, row)
        if not can_simulate(model):
            return density, {}
        values = model.draw_noise(first, parameters, row.given)
        y = {name: values[name] for name in model.outcomes}
        # An outcome that an earlier one masks is drawn given what the earlier ones really were.
        for place, name in enumerate(self._conditional):
            law = model.law(name, values | row.y, row.given)
            y[name] = law.sample(jax.random.fold_in(second, place))
        return density, y

    def _entries(self, key: jax.Array, parameters: Values, entries: Any) -> Any:
        records = Entries(self.likelihood)
        law = records.law(records.prepare(parameters), entries[0])
        return law.log_prob(entries[1]), {records.name: law.sample(key)}
