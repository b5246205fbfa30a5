"""Refuse, when a problem is built, a model that would later give a wrong answer."""

import warnings
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from bayesbandit.core.errors import BanditWarning, ModelError
from bayesbandit.modeling.model import ACTION, GIVEN, Model
from bayesbandit.modeling.program import Given
from bayesbandit.modeling.proofs.indices import Indexing, numeric_labels
from bayesbandit.modeling.proofs.ranges import out_of_range
from bayesbandit.numerics.batching import run_once

INDEX_ADVICE = (
    "Indices run from 0, and one that is computed may not be negative: give a missing category a "
    "code of its own, or discard it with jnp.where; to wrap round, write index % length."
)


def check(model: Model) -> None:
    """Raise `ModelError` if the model breaks the contract on any example action and context."""
    _check_sites(model)
    _check_dependence(model)
    _check_plates(model)
    indexing = Indexing(model, model.program.arrays)
    _check_magnitudes(model, indexing)
    _check_numbers(model)
    _check_arrays_by_arm(model, indexing)
    _warn_of_unused_rewards(model)


def check_same_places(models: dict[str, Model]) -> None:
    """Evidence compares models only if they are judged on the same entries of the outcomes."""
    first = next(iter(models.values()))
    if not any(x.sites[name].masked for x in models.values() for name in x.outcomes):
        return

    def seen(given: Given) -> Any:
        y = {k: x for k, x in first.example_values(given).items() if k in first.outcomes}
        trials = y, jax.tree.map(jax.numpy.zeros_like, y)
        return {k: [model.row(x, given).seen for x in trials] for k, model in models.items()}

    found = run_once(lambda grid: jax.lax.map(seen, grid), example_grid(first))
    for name, own in found.items():
        if not jax.tree.all(jax.tree.map(np.array_equal, own, found[next(iter(models))])):
            raise ModelError(
                f"The member {name!r} masks its outcomes otherwise than the first does."
            )


def example_grid(model: Model) -> Given:
    """Every example action with every example context, stacked."""
    actions, contexts = model.actions.examples(), model.contexts.examples
    count = max(map(len, jax.tree.leaves(contexts)), default=1)
    first, second = np.divmod(np.arange(len(actions) * count), count)
    return Given(actions[first], jax.tree.map(lambda x: x[second], contexts), np.ones_like(first))


def describe(model: Model, given: Given) -> str:
    """An action and context in the user's terms, briefly."""
    text = f"the action {_short(model.actions.decode(np.asarray(given.action)))}"
    if given.context is not None:
        context = jax.tree.map(lambda x: np.asarray(x).tolist(), given.context)
        text += f" and the context {_short(context)}"
    return text


def _check_sites(model: Model) -> None:
    if not model.outcomes:
        found = f"its sites are {[*model.sites]}" if model.sites else "it has no sites"
        raise ModelError(
            f"The model has no outcome: {found}. End it with numpyro.sample('y', distribution), "
            "or name several outcomes y_something."
        )
    if "y" in model.outcomes and len(model.outcomes) > 1:
        raise ModelError("With several outcomes, name each y_something, and none of them y.")
    for name in model.parameters + model.per_round:
        site = model.sites[name]
        if site.masked or site.scaled or site.family is dist.ImproperUniform:
            raise ModelError(
                f"The prior of {name!r} is masked or scaled, or is flat in a way that is not "
                "supported. Give it a proper prior, outside any mask or scale handler."
            )
    for name in model.outcomes:
        multivariate = model.inspect(name, lambda law: law.base.event_dim and not law.gaussian())
        if model.edgewise(name) and multivariate:
            raise ModelError(
                f"{name!r} is seen only on travelled edges, and its distribution has no known "
                "marginals. Use independent entries with bb.per_round() noise, or a "
                "MultivariateNormal."
            )
    for name in ("reward", "expected_reward"):
        if name not in model.sites:
            continue
        site = model.sites[name]
        if site.role != "deterministic" or np.prod(site.shape) != 1:
            raise ModelError(
                f"{name!r} must be numpyro.deterministic({name!r}, one number), but is a "
                f"{site.role} site of shape {site.shape}. Index it by the arm, or sum it."
            )


def _check_dependence(model: Model) -> None:
    for name in model.parameters:
        if changing := sorted(model.parents[name] - set(model.parameters)):
            cause = changing[0] if changing[0] in GIVEN else repr(changing[0])
            raise ModelError(
                f"The prior of {name!r} depends on {cause}, so it would change from round to "
                "round. Sample every action's parameter at once and index it afterwards, as in "
                "theta = sample(..., prior.expand([arms])); theta[arm]. If it is noise, drawn "
                "anew each round, put it under `with bb.per_round():`. If it is observed, name it "
                f"'y_{name}'."
            )
    for name in model.fixed_factors:
        if name in model.program.fixed_noise and model.parents[name]:
            raise ModelError(
                f"The per-round site {name!r} has a fixed value, and its distribution depends on "
                "parameters alone. If that value is one piece of evidence about them, move it out "
                "of bb.per_round(). If it is none, use a plain number, or handlers.do."
            )
    hidden = {*model.parameters, *model.per_round}
    for name in model.outcomes:
        if not model.sites[name].masked:
            continue
        if causes := hidden & model.depends(lambda v, g, name=name: model.law(name, v, g).seen):  # type: ignore[misc]
            raise ModelError(
                f"The mask of {name!r} depends on {min(causes)!r}, which is never observed. A mask "
                "may depend only on the action, the context and earlier outcomes."
            )


def _check_plates(model: Model) -> None:
    """Refuse a parameter that reads as noise: one under a plate over an outcome's data."""
    plates, actions = model.program.plates, model.actions
    for outcome in model.outcomes:
        causes = set(model.parents[outcome])
        for name in reversed(model.drawn):
            causes |= model.parents[name] if name in causes else set()
        by_entry = actions.encoding.linear or model.sites[outcome].masked
        by_entry |= ACTION not in causes
        causes &= {*model.parameters}
        for plate, size in plates[outcome].items():
            inside = [name for name in model.parameters if plate in plates[name]]
            # A plate over the edges, coordinates or arms is not over data; nor is one that leaves
            # nothing outside it to learn.
            if not inside or (by_entry and size == actions.size > 1) or causes <= {*inside}:
                continue
            raise ModelError(
                f"{inside[0]!r} lies under the plate {plate!r} with the outcome {outcome!r}. If it "
                "is noise, drawn anew for each row, put it under `with bb.per_round():`. If it is "
                "a parameter that all rounds share, sample it before the plate, with "
                f".expand([{size}])."
            )


def _check_magnitudes(model: Model, indexing: Indexing) -> None:
    for name, site in model.sites.items():
        counts = site.role != "deterministic" or name in ("reward", "expected_reward", "scores")
        if counts and any(flow.magnitude for flow in indexing.outputs[name]):
            size = model.actions.size
            raise ModelError(
                f"{name!r} uses the arm as a number, but the model gets an arm's index, from 0 to "
                f"{size - 1}, not its label in {model.actions!r}. For the label, write "
                f"jnp.asarray(labels)[arm]; if the index is meant, jnp.arange({size})[arm]."
            )


def _check_arrays_by_arm(model: Model, indexing: Indexing) -> None:
    lookups, size, labels = indexing.lookups.values(), model.actions.size, numeric_labels(model)
    # Such as the last of an array of bin edges, which is read as edges[arm + 1].
    read_further = {(x.array.origin, x.axis) for x in lookups if not x.by_arm}
    for array, axis, length, _ in (x for x in lookups if x.by_arm):
        if length < size or (length > size and (array.origin, axis) not in read_further):
            raise ModelError(
                f"The model uses the arm to pick among {length} entries, but {model.actions!r} has "
                f"{size} arms. Give it one entry for each arm, in their order; if further entries "
                f"are for something else, write array[:{size}][arm]. To take an arm out of play, "
                "keep it among the arms and call agent.retire."
            )
        for values in indexing.tables(array):
            if labels is not None and _is_reordered(values, labels):
                raise ModelError(
                    f"The model indexes {_short(values.tolist())} by the arm, which are the labels "
                    f"of {model.actions!r} in another order. List both in the same order."
                )


def _is_reordered(values: np.ndarray, labels: np.ndarray) -> bool:
    """Serial numbers do not count: in another order they may well be ranks, or places."""
    ranked, serial = np.sort(labels), np.arange(len(labels))
    numbered = (ranked == serial).all() or (ranked == serial + 1).all()
    same = np.allclose(np.sort(values), ranked, rtol=1e-6, atol=0)
    return same and not numbered and not np.allclose(values, labels, rtol=1e-6, atol=0)


def _check_numbers(model: Model) -> None:
    def survey(given: Given) -> tuple[jax.Array, dict[str, Any]]:
        values = model.example_values(given)
        valid = {name: model.law(name, values, given).valid_arguments() for name in model.drawn}
        return out_of_range(model, values, given), valid

    grid = example_grid(model)
    beyond, valid = run_once(lambda grid: jax.lax.map(survey, grid), grid)

    def case(failed: np.ndarray) -> str:
        return describe(model, jax.tree.map(lambda x: x[failed.argmax()], grid))

    if beyond.any():
        raise ModelError(
            f"With {case(beyond)}, the model indexes an array out of range. Make each array that "
            f"is indexed by the arm or edge {model.actions.size} long. {INDEX_ADVICE}"
        )
    for name in model.drawn:
        family = getattr(model.sites[name].family, "__name__", "")
        for argument, ok in valid[name].items():
            if ok.all():
                continue
            fault = f"`{argument}` of its {family} is out of range, infinite or NaN"
            if name in model.parameters:
                raise ModelError(
                    f"The prior of {name!r} is degenerate: {fault}. Scales must be positive and "
                    "finite; write a known value as a plain number, or mask its outcome."
                )
            raise ModelError(
                f"With {case(~ok)} and typical parameters, {name!r} is invalid: {fault}. Give its "
                "parameters priors with the right support, or mask the entries that do not apply."
                + " For log odds, write logits=."
                * (argument == "probs")
            )


def _warn_of_unused_rewards(model: Model) -> None:
    if {"reward", "expected_reward"} & set(model.sites) or len(model.outcomes) > 1:
        return
    named = model.program.named("deterministic")
    unused = [f"the site {name!r}" for name in named if model.parents[name] & {*model.outcomes}]
    if unused := unused + ["what the model returns"] * model.program.returns_unnamed:
        warnings.warn(
            f"The reward is taken from the outcome {model.outcomes[0]!r}, and {unused[0]} is not "
            "used. To make that the reward, write numpyro.deterministic('reward', ...).",
            BanditWarning,
            stacklevel=4,
        )


def _short(value: Any) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 80 else text[:77] + "..."
