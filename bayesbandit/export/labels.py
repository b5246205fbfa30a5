"""Find the axes that an arm, an edge, a feature or a plate indexes, and name their entries."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.cache import per_problem
from bayesbandit.export.draws import prior_draws
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.program import Given, Values
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.problem import Problem

_PROBES = 32


def action_names(problem: Problem) -> np.ndarray:
    """The labels of the arms or edges, as distinct values that NetCDF can hold."""
    labels: Sequence[Any] = list(problem.actions.labels)
    whole = all(isinstance(x, Integral) and not isinstance(x, bool) for x in labels)
    if (whole and max(map(abs, labels)) < 2**63) or all(isinstance(x, float) for x in labels):
        return np.array(labels)
    names = [*map(problem.actions.encoding.name, labels)]
    return np.array(names if len(set(names)) == len(names) else [*map(repr, labels)])


def element_name(problem: Problem, site: str, flat: int) -> str:
    """One element of a parameter as ArviZ shows it, such as `mean[green]`."""
    place: list[Any] = [*map(int, np.unravel_index(flat, problem.traced.sites[site].shape))]
    for axis, (_, labels) in named_axes(problem).get(site, {}).items():
        place[axis] = labels[place[axis]]
    return f"{site}[{', '.join(map(str, place))}]" if place else site


@per_problem
def named_axes(problem: Problem) -> dict[str, dict[int, tuple[str, np.ndarray]]]:
    """By site and axis, a dimension's name and labels: for actions, features or else a plate."""
    model, found = problem.traced, dict[str, dict[int, Any]]()
    sizes = dict.fromkeys([*model.sites, "chain", "draw", "row", "step"], -1)

    def add(site: str, axis: int, name: str, labels: np.ndarray, kind: Any = None) -> None:
        while sizes.setdefault(name, kind or len(labels)) != (kind or len(labels)):
            name += "_"
        if name not in (taken for taken, _ in found.setdefault(site, {}).values()):
            found[site].setdefault(axis, (name, labels))

    for site, axis in action_axes(problem).items():
        add(site, axis, problem.actions.encoding.entry, action_names(problem), -2)
    features, items = model.contexts.features, getattr(problem.actions, "features", None)
    example = model.example
    if features and not features.text:
        for site, axis in _axes(
            problem,
            features.size,
            lambda i: example._replace(context=jax.nn.one_hot(i, features.size)),
        ):
            add(site, axis, "feature", np.array(features.names), -3)
    if problem.actions.encoding.brings_items and items:
        for site, axis in _axes(
            problem,
            items.size,
            lambda i: example._replace(action=jax.nn.one_hot(i + 1, items.size + 1)),
        ):
            add(site, axis, "item_feature", np.array(items.names), -4)
    for site, plates in model.program.plate_axes.items():
        for axis, name in plates.items():
            add(site, axis, name, np.arange(model.sites[site].shape[axis]))
    return found


def _axes(problem: Problem, size: int, given: Any) -> list[tuple[str, int]]:
    """As `action_axes`, for parameters. `given(i)` is a round that uses only entry i."""
    model = problem.traced
    candidates = _candidates(model, model.parameters, size)
    taken = action_axes(problem).items()
    if not (candidates := [pair for pair in candidates if pair not in taken]):
        return []

    def trial(first: Values, second: Values, i: jax.Array) -> Any:
        return _try_parameters(model, first, second, i, given(i), candidates)

    return [*_passing(trial, _probes(problem, size)).items()]


def _probes(problem: Problem, size: int) -> tuple[Any, ...]:
    draws = prior_draws(problem, as_key(seed_words(0)), 2 * _PROBES)
    pairs = [{n: x[half::2] for n, x in draws.items()} for half in (0, 1)]
    places = np.resize(np.unique(np.linspace(0, size - 1, _PROBES)), _PROBES)
    return *pairs, places.round().astype(int)


@per_problem
def action_axes(problem: Problem) -> dict[str, int]:
    """The axis of each site along which entry i, and no other, concerns arm or edge i.

    The right length is not enough: three weights for three arms may each affect them all. So the
    model is tried on pairs of draws from the prior, with entries of one swapped into the other.
    """
    model = problem.traced
    sites = model.parameters + model.derived
    if model.actions.encoding.continuous or not _candidates(model, sites):
        return {}
    probes, candidates = _probes(problem, model.actions.size), _candidates(model, model.parameters)
    axes = _passing(
        lambda *x: _try_parameters(model, *x, _playing(model, x[2]), candidates),  # type: ignore[call-arg]
        probes,
    )
    return axes | _passing(lambda *probe: _try_derived(model, axes, *probe), probes)


def _passing(trial: Any, probes: Any) -> dict[str, int]:
    """The first axis of each site that, in some trial, was always local and sometimes felt."""
    found: dict[str, int] = {}
    results = jax.jit(lambda probes: jax.lax.map(lambda probe: trial(*probe), probes))(probes)
    for (name, axis, _), (local, felt) in sorted(jax.device_get(results).items()):
        if local.all() and felt.any():
            found.setdefault(name, axis)
    return found


def _try_parameters(
    model: Model, first: Values, second: Values, i: jax.Array, given: Given, candidates: Any
) -> Any:
    noise = {n: x for n, x in model.example_values(given, first).items() if n in model.noise}

    def effect(parameters: Values) -> jax.Array:
        values = {**parameters, **noise}
        each = [model.law(n, values, given).log_prob(values[n]).sum() for n in model.outcomes]
        each += [
            model.program.value(name, values, given).sum()
            for name in ("reward", "expected_reward")
            if name in model.sites and name not in model.drawn
        ]
        return jnp.array(each)

    return {
        (name, axis, "local"): _swap(effect, first, second, {name: axis}, i)
        for name, axis in candidates
    }


def _try_derived(model: Model, axes: Any, first: Values, second: Values, i: jax.Array) -> Any:
    """Entry i follows entry i of the labelled parameters, or is what arm i's outcome is given."""
    given, results = _playing(model, i), {}
    arrays = model.program.arrays(model.example_values(given, first), given)
    arguments = [x for name in model.outcomes for x in arrays[name]]
    arguments = [x[i] if x.shape == (model.actions.size,) else x for x in arguments]
    for name, axis in _candidates(model, model.derived):

        def entry(values: Values, name: str = name, axis: int = axis) -> jax.Array:
            return jnp.take(model.program.value(name, values, given), i, axis)

        results[name, axis, "local"] = _swap(entry, first, second, axes, i)
        own = entry(first)
        matches = [_same(own, x) for x in arguments if x.shape == own.shape]
        results[name, axis, "argument"] = (jnp.any(jnp.array([False, *matches])),) * 2
    return results


def _swap(effect: Any, first: Values, second: Values, axes: dict[str, int], i: jax.Array) -> Any:
    """Whether changing every entry but i does nothing, and whether changing entry i does."""

    def changed(inside: bool) -> jax.Array:
        values = dict(first)
        for name, axis in axes.items():
            own = jax.lax.broadcasted_iota(int, first[name].shape, axis) == i
            values[name] = jnp.where(own == inside, second[name], first[name])
        return effect(values)

    return _same(effect(first), changed(False)), ~_same(effect(first), changed(True))


def _same(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.allclose(a.astype(float), b.astype(float), rtol=1e-11, atol=1e-12, equal_nan=True)


def _playing(model: Model, i: jax.Array) -> Given:
    """A round of arm or edge i alone."""
    example = model.example
    return example._replace(action=model.actions.encoding.alone(i, example.action))


def _candidates(model: Model, names: tuple[str, ...], size: int = 0) -> list[tuple[str, int]]:
    shapes = {name: model.sites[name].shape for name in names}
    size = size or model.actions.size
    return [(n, axis) for n in names for axis, length in enumerate(shapes[n]) if length == size]
