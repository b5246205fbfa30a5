"""Whether a reward has a mean given the parameters, and whether that has moments over them."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.compiling import jit
from bayesbandit.modeling.contract import describe, example_grid
from bayesbandit.modeling.likelihood import Likelihood
from bayesbandit.modeling.means import tail_index
from bayesbandit.modeling.model import GIVEN, Model, Row
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.rewards.averages import Function
from bayesbandit.modeling.rewards.existence import (
    LADDER,
    Sweep,
    divergence,
    extreme_parameters,
    sweep,
)
from bayesbandit.modeling.rewards.expectations import Expectation, Step
from bayesbandit.modeling.rewards.growth import has_every_moment
from bayesbandit.numerics.batching import run_once

_MOST_NUMBERS = 2**22
"""Bounds the work of a check, by the cases and the elements that it tries."""
_MOST_CASES, _ROWS = 128, 256
_REMEDY = (
    "Truncate that distribution or give it lighter tails, define a bounded "
    "numpyro.deterministic('reward', ...), or state an 'expected_reward'."
)


def missing_mean(model: Model, expectation: Expectation, reward: Function) -> str | None:
    """Why the expected reward does not exist, under typical parameters or under extreme ones."""
    steps = [step for step in expectation.steps if step.function or _may_be_heavy(model, step)]
    # A mean of conditional means can be finite where the tails cancel, as in a mixture of scales.
    steps += [Step((name,), reward) for name in model.per_round if _mixes(model, name, expectation)]
    doubtful = steps and not _is_twin() and not has_every_moment(model, reward, model.noise)
    if doubtful and (reason := _heavy_tails(model, steps)):
        return reason

    def worth(given: Given) -> jax.Array:
        values = model.example_values(given)
        return expectation.function({name: values[name] for name in model.parameters}, given).sum()

    grid = example_grid(model)
    finite = np.isfinite(run_once(lambda grid: jax.lax.map(worth, grid), grid))
    if finite.all():
        return None
    return (
        f"The expected reward is infinite or undefined for {_case(model, grid, finite.argmin())}. "
        "Use a distribution with a mean, define a bounded numpyro.deterministic('reward', ...), "
        "or state an 'expected_reward'."
    )


class ScoreMoments:
    """The first two moments of the scores where they are infinite or undefined, and elsewhere 0.

    Draws cannot show this, since their average is always a number.
    """

    def __init__(
        self,
        model: Model,
        scores: Callable[[Values, Any], jax.Array],
        bounds: Sequence[Function],
        size: int,
    ) -> None:
        """The scores have every moment if any of `bounds`, functions of one round, does."""
        self._model, self._scores, self._bounds, self._size = model, scores, bounds, size

    @cached_property
    def of_prior(self) -> np.ndarray:
        """Shaped (2, scores), for the example contexts taken together."""
        model, contexts = self._model, self._model.contexts.examples
        if _is_twin() or any(has_every_moment(model, f, model.drawn) for f in self._bounds):
            return self._moments([])

        def scores(values: Values) -> jax.Array:
            if not jax.tree.leaves(contexts):
                return self._scores(values, None)
            return jax.vmap(partial(self._scores, values))(contexts)

        def sweeps() -> list[Sweep]:
            values = model.example_values(model.example)
            return self._sweeps(scores, {name: values[name] for name in model.parameters})

        return self._moments(run_once(sweeps))

    def of_posterior(self, draw: Values, rows: Row | None, context: Any) -> np.ndarray:
        """Shaped (2, scores), given a `draw` from the posterior and the outcomes behind it."""
        if rows is None:
            return self.of_prior
        return self._moments(jax.device_get(self._posterior_sweeps(draw, _thinned(rows), context)))

    @cached_property
    def _posterior_sweeps(self) -> Callable[..., list[Sweep]]:
        model, likelihood = self._model, Likelihood(self._model)

        def sweeps(draw: Values, rows: Row, context: Any) -> list[Sweep]:
            def log_density(values: Values) -> jax.Array:
                def term(row: Row) -> jax.Array:
                    return row.weight * likelihood.log_likelihood(values, model.observed(row))

                return likelihood.log_prior(values) + jax.lax.map(term, rows).sum()

            return self._sweeps(lambda values: self._scores(values, context), draw, log_density)

        return jit(sweeps)

    def _sweeps(self, scores: Any, values: Values, log_density: Any = None) -> list[Sweep]:
        model = self._model
        later = () if log_density else model.parameters
        elements = max(4, _MOST_NUMBERS // (16 * len(LADDER) * model.size(model.parameters)))
        return [
            found
            for name in model.parameters
            for found in sweep(
                model, scores, name, values, model.example, later, elements, log_density
            )
        ]

    def _moments(self, sweeps: list[Sweep]) -> np.ndarray:
        moments = np.zeros((2, self._size))
        with np.errstate(invalid="ignore"):  # Infinite in both directions is undefined.
            for found, power in itertools.product(sweeps, (1, 2)):
                moments[power - 1] += divergence(found, power).reshape(-1, len(moments[0])).sum(0)
        return moments


def _thinned(rows: Row) -> Row:
    """`_ROWS` rows that stand for all, shared evenly among the actions."""
    actions = np.reshape(rows.action, (len(rows.weight), -1))
    _, group, counts = np.unique(actions, axis=0, return_inverse=True, return_counts=True)
    shuffled = np.random.default_rng(0).permutation(len(group))
    by_action = shuffled[np.argsort(group[shuffled], kind="stable")]
    turn = np.arange(len(group)) - np.repeat(counts.cumsum() - counts, counts)
    kept = np.resize(by_action[np.argsort(turn, kind="stable")], _ROWS)
    some = jax.tree.map(lambda x: x[kept], rows)
    copies = np.bincount(kept)[kept]
    stands_for = counts[group[kept]] / np.bincount(group[np.unique(kept)])[group[kept]]
    return some._replace(weight=some.weight * stands_for / copies)


def _may_be_heavy(model: Model, step: Step) -> bool:
    """Whether a closed-form mean could be missing under parameters other than the typical ones."""
    [name] = step.names
    if model.inspect(name, lambda law: tail_index(law.base) is math.inf):
        return False
    return bool(model.depends(lambda *x: tail_index(model.law(name, *x).base)) - GIVEN)


def _is_twin() -> bool:
    """A model in float32 is the twin of one that has been checked in float64."""
    return jnp.result_type(float) != np.float64


def _mixes(model: Model, name: str, expectation: Expectation) -> bool:
    used = any(name in model.parents[step.names[0]] for step in expectation.steps)
    return used and not model.is_gaussian(name)


def _heavy_tails(model: Model, steps: list[Step]) -> str | None:
    grid, signs = _cases(model), _signs(model)
    work = 2 * len(LADDER) * len(signs) * len(grid.t) * model.size(model.noise)

    def survey(signs: jax.Array, given: Given) -> list[tuple[dict[str, Any], ...]]:
        values = model.example_values(given, extreme_parameters(model, signs))
        found: list[Any] = []
        for names, function in steps:
            for name in names:
                if function is None:
                    found.append({name: _least_index(model, name, values, given)})
                    continue

                def worth(values: Values, function: Function = function) -> jax.Array:
                    return jnp.abs(function(values, given)).sum()

                elements = max(2, _MOST_NUMBERS // work)
                sweeps = sweep(model, worth, name, values, given, model.noise, elements)
                found += [{name: one} for one in sweeps]
        return found

    def every(signs: jax.Array, grid: Given) -> Any:
        return jax.lax.map(lambda row: jax.lax.map(lambda given: survey(row, given), grid), signs)

    typical = np.broadcast_to(~np.any(signs, 1, keepdims=True), (len(signs), len(grid.t)))
    for one in run_once(every, signs, grid):
        [(name, found)] = one.items()
        if isinstance(found, np.ndarray):
            failed = np.where(typical, found <= 1, found < 1)
        else:
            failed = divergence(found, borderline=typical)[..., 0] != 0
        if failed.any():
            row, column = np.unravel_index(failed.argmax(), failed.shape)
            text = f"The expected reward is infinite or undefined for {_case(model, grid, column)}"
            cause = f"too much of its weight lies at extreme values of {name!r}"
            if row == 0:
                return f"{text}: {cause}. {_REMEDY}"
            return (
                f"{text}, under some parameters that the prior allows: {cause}. Keep the parameter "
                "that sets its tails away from those values, as in df = 3 + sample(...). Or: "
                f"{_REMEDY[0].lower()}{_REMEDY[1:]}"
            )
    return None


def _least_index(model: Model, name: str, values: Values, given: Given) -> jax.Array:
    law = model.law(name, values, given)
    index = jnp.broadcast_to(jnp.asarray(tail_index(law.base), float), law.shape)
    return index.min(where=law.seen, initial=math.inf)


def _cases(model: Model) -> Given:
    grid = example_grid(model)
    count = len(grid.t)
    if model.actions.encoding.selects:  # With every edge chosen, every edge's outcome is seen.
        grid = grid._replace(action=np.ones_like(grid.action))
        count //= len(model.actions.examples())
    chosen = np.sort(np.random.default_rng(0).permutation(count)[:_MOST_CASES])
    return jax.tree.map(lambda x: x[chosen], grid)


def _signs(model: Model) -> np.ndarray:
    """Typical parameters; all high and all low; and each site against the rest."""
    sizes = [model.size([name]) for name in model.parameters]
    rows = np.vstack([np.ones(len(sizes)), 1 - 2 * np.eye(len(sizes))[:4]])
    rows = np.unique(np.vstack([rows, -rows]), axis=0)
    return np.repeat(np.vstack([np.zeros(len(sizes)), rows]), sizes, 1)


def _case(model: Model, grid: Given, place: Any) -> str:
    return describe(model, jax.tree.map(lambda x: x[place], grid))
