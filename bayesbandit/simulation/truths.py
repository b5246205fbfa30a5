"""What may stand as a simulation's truth, and which contexts it and the agent get.

A truth is a model function, a `Problem`, a world made from either, or a labelled table.
One that comes from a `Problem` has that problem's contexts. A plain function has the agent's.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesbandit.actions.base import ActionSpace
from bayesbandit.core.errors import ModelError
from bayesbandit.core.precision import in_float64
from bayesbandit.modeling.contexts import Contexts
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.program import innermost, takes_round
from bayesbandit.problem import Problem
from bayesbandit.simulation.tables import LabelledTable

Truth = Callable[..., Any] | Problem


def origin(truth: Truth) -> Truth:
    """The problem or plain function that a world was made from; of those, themselves."""
    return getattr(innermost(truth), "made_from", truth)


def traced(problem: Problem, truth: Truth) -> Model:
    """The truth on the problem's actions, with the contexts that a simulation draws."""
    if isinstance(truth, LabelledTable):
        return truth.traced(problem)
    source, contexts = origin(truth), problem.traced.contexts
    function = truth.model if isinstance(truth, Problem) else truth
    if isinstance(source, Problem):
        check_same_actions(source.actions, problem.actions)
        own = source.traced.contexts
        if own:
            _check_covers(own, contexts)
            contexts = own.narrowed()
        if truth is source and (own or not contexts) and not takes_round(function, 1 + bool(own)):
            return _as_built(source, problem.actions)
        _check_unchanged(source)
    if contexts and _ignores_context(problem, source):
        function = _without_context(function)
    return Model(function, problem.actions, contexts, clocked=True)


def t_is_context(problem: Problem, truth: Truth) -> bool:
    """Whether the truth's second parameter is named `t`, and is its context and not the round."""
    source = origin(truth)
    if isinstance(source, Problem):
        return bool(source.traced.contexts) and _second_is_t(source.model)
    return _second_is_t(source) and t_is_context(problem, problem)


def check_same_actions(actions: ActionSpace, expected: ActionSpace) -> None:
    """Models know actions by place, so labels in another order would be mixed up."""
    if (type(actions.encoding), actions.size) != (type(expected.encoding), expected.size):
        raise ModelError(f"Problems must share their actions: {actions} is not {expected}.")
    if [*actions.labels] != [*expected.labels] and {*actions.labels} == {*expected.labels}:
        raise ModelError(
            f"Problems must share their actions: {actions} has those of {expected} in another "
            "order. Build both problems on the same object."
        )


def _second_is_t(function: Any) -> bool:
    return callable(function) and takes_round(function, 1) and not takes_round(function, 2)


def _ignores_context(problem: Problem, source: Truth) -> bool:
    if isinstance(source, Problem):
        return not source.traced.contexts
    return _second_is_t(source) and not t_is_context(problem, source)


def _without_context(function: Callable[..., Any]) -> Callable[..., Any]:
    timed = takes_round(function, 1)
    return lambda action, *, t: function(action, t=t) if timed else function(action)


def _as_built(truth: Problem, actions: ActionSpace) -> Model:
    """The problem's own trace, which later changes to its function's variables do not touch."""
    twin = truth if in_float64() else truth.in_float32
    if twin is None:
        raise ModelError("The truth cannot be traced in float32.")
    model = copy.copy(twin.traced)
    model.actions, model.example = actions, model.example._replace(action=actions.examples()[0])
    return model


def _check_unchanged(source: Problem) -> None:
    with source.precision():
        if source.traced.retraced(source.model).fingerprint != source.fingerprint:
            raise ModelError(
                "The truth's model has to be traced again, but something that it refers to has "
                "changed since its Problem was built. Make each model in a function of its own."
            )


def _check_covers(own: Contexts, needed: Contexts) -> None:
    """The agent is shown those of the truth's columns that its model takes."""

    def listed(contexts: Contexts) -> str:
        specs = {name: f"{x.dtype.name}{[*x.shape] or ''}" for name, x in contexts.specs.items()}
        return str(specs) if contexts.named else next(iter(specs.values()))

    if needed and own.fingerprint != needed.fingerprint:
        raise ModelError(
            "The truth's contexts are encoded otherwise than the problem's. Give both the same "
            "bb.Features, or give the truth as a plain model function."
        )
    for name, spec in needed.specs.items():
        found = own.specs.get(name) if own.named == needed.named else None
        fits = found is not None and found.shape == spec.shape
        if not (fits and np.can_cast(own.specs[name].dtype, spec.dtype, "same_kind")):
            raise ModelError(
                f"The truth's contexts are {listed(own)}, but the problem's model takes "
                f"{listed(needed)}. Give the truth each of those, in the same shape and type; or "
                "give it as a plain model function, which gets the problem's contexts."
            )
