"""Problems crossed with true models and policies, on common random numbers."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bayesbandit.core.errors import ModelError
from bayesbandit.core.lazy import xr
from bayesbandit.core.progress import showing
from bayesbandit.policies.base import Policy, check_policy
from bayesbandit.problem import Problem, check_problem
from bayesbandit.simulation.job import Job
from bayesbandit.simulation.simulate import by_name, finished, planned
from bayesbandit.simulation.stages import MOST_WORLDS, kind_of
from bayesbandit.simulation.truths import check_same_actions, t_is_context
from bayesbandit.simulation.workers import check_executor
from bayesbandit.simulation.world import World

Truth = Callable[..., Any] | Problem | None

OWN = "own model"
STUCK_SHARE = 0.05
"""The default tolerance of `stuck`, as a share of the regret of a decision made without data."""


def robustness(
    problems: Problem | Mapping[Any, Problem],
    truths: Truth | Mapping[Any, Truth],
    policies: Policy | Mapping[str, Policy],
    *,
    horizon: int,
    runs: int,
    seed: int = 0,
    params: Mapping[str, Any] | None = None,
    batch_size: int = 1,
    delay: int = 0,
    executor: Any = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool = True,
) -> "xr.Dataset":
    """Simulate each policy on each problem under each truth, on common random numbers.

    `bb.robustness.summary(result)` makes a table of the result, and `bb.robustness.sweep` varies
    one setting of a truth. The other keywords are those of `simulate`.

    Parameters
    ----------
    problems
        What the agents believe, by name. All must have the same actions.
    truths
        The models that generate outcomes, by name. None stands for each problem's own model.
        A `Problem`, or a world made from one, brings its own contexts.
    checkpoint
        A folder. Each pair of a problem and a truth is kept in a folder of its own inside it.

    Returns
    -------
    xarray.Dataset
        That of `simulate(..., endings=True)`, with the dimensions `problem` and `truth` in front,
        and `tolerance` over `truth`, which `summary` uses.
    """
    agents, worlds = _named("problems", problems), _named("truths", truths)
    cells = {(p, w): (agents[p], worlds[w]) for p in agents for w in worlds}
    return _cross(
        cells,
        policies,
        horizon=horizon,
        runs=runs,
        seed=seed,
        params=params,
        batch_size=batch_size,
        delay=delay,
        executor=executor,
        checkpoint=checkpoint,
        progress=progress,
    )


def sweep(
    problems: Any,
    truth: Callable[[Any], Truth],
    policies: Policy | Mapping[str, Policy],
    *,
    values: Iterable[float],
    setting: str = "setting",
    **keywords: Any,
) -> "xr.Dataset":
    """`robustness` under `truth(value)` for each of `values`, which label the `truth` dimension.

    A problem may be a function of the value too, to stand for an agent that knows it. `setting`
    names the value in plots. The other keywords are those of `robustness`.
    """
    listed = [*values] if isinstance(values, Iterable) else []
    if not listed or not all(map(_is_number, listed)) or len(set(listed)) < len(listed):
        raise ModelError(f"values must be a list of different numbers, not {values!r}.")
    if not callable(truth):
        raise ModelError("A sweep's truth is a function from the setting's value to a model.")
    worlds = {value: truth(value) for value in listed}
    cells = {
        (name, value): (problem(value) if callable(problem) else problem, world)
        for name, problem in _named("problems", problems).items()
        for value, world in worlds.items()
    }
    return _cross(cells, policies, **keywords).assign_attrs(setting=str(setting))


def _cross(
    cells: dict[tuple[Any, Any], tuple[Problem, Any]],
    policies: Any,
    *,
    checkpoint: str | PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = True,
    **settings: Any,
) -> "xr.Dataset":
    _check(cells, by_name(policies), settings.get("params"))
    check_executor(executor)
    jobs, results = {}, {}
    for names, (problem, truth) in cells.items():
        with _blamed(names):
            jobs[names] = planned(problem, policies, truth=truth, endings=True, **settings)
    staged = _staged([job for _, job in jobs.values()])
    total = sum(len(job.policies) * job.runs * job.horizon for job in staged)
    with showing(f"Simulating {len(cells)} pairs of a problem and a truth", total, progress):
        for (names, (wide, _)), job in zip(jobs.items(), staged, strict=True):
            folder = None if checkpoint is None else Path(checkpoint) / _folder(names)
            with _blamed(names):
                results[names] = finished(wide, job, executor, folder, progress)

    # Only sampled posteriors count troubles; exact ones have none.
    everything = {name: x for result in results.values() for name, x in result.items()}
    for result in results.values():
        result.update({n: xr.zeros_like(x) for n, x in everything.items() if n not in result})
    problems, truths = ([*dict.fromkeys(names)] for names in zip(*cells, strict=True))
    rows = [xr.concat([results[p, w] for w in truths], "truth", join="exact") for p in problems]
    joined = xr.concat(rows, "problem", join="exact").assign_coords(problem=problems, truth=truths)
    blind = joined["regret"].isel(round=0, drop=True).mean(["problem", "policy"])
    return joined.assign(tolerance=STUCK_SHARE * np.maximum(blind, 0))


def _staged(jobs: list[Job]) -> list[Job]:
    """The jobs, with their worlds gathered on as few stages as will serve."""
    groups: dict[Any, dict[Any, World]] = {}
    for job in jobs:
        limited = any(policy.held_to() for policy in job.policies.values())
        if not limited and (kind := kind_of(job.world)):
            groups.setdefault(kind, {}).setdefault(job.world.identity, job.world)

    def staged(job: Job) -> Job:
        worlds = groups.get(kind_of(job.world), {})
        if len(worlds) < 2:
            return job
        start = [*worlds].index(job.world.identity) // MOST_WORLDS * MOST_WORLDS
        return replace(job, stage=(*worlds.values(),)[start : start + MOST_WORLDS])

    return [*map(staged, jobs)]


def _check(cells: dict[Any, tuple[Problem, Any]], policies: dict[str, Policy], params: Any) -> None:
    """Find every mistake that can be found before the first simulation is paid for."""
    first = next(iter(cells.values()))[0]
    readings: dict[Any, bool] = {}
    for names, (problem, truth) in cells.items():
        with _blamed(names):
            check_problem(problem)
            check_same_actions(problem.actions, first.actions)
            for policy in policies.values():
                check_policy(policy, problem)
            with problem.precision():
                World(problem, truth, params)
            reading = truth is not None and t_is_context(problem, truth)
            if readings.setdefault(names[1], reading) != reading:
                raise ModelError(
                    "The truth's t would be the context for one problem and the round for another. "
                    "Give the truth as a bb.Problem with its contexts, or write (action, *, t)."
                )


@contextmanager
def _blamed(names: tuple[Any, Any]) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"Problem {names[0]!r} under the truth {names[1]!r}: {error}") from error


def _named(what: str, given: Any) -> dict[Any, Any]:
    """Entries by names that are all numbers or all text. A lone one takes its model's name."""
    if isinstance(given, list | tuple | set):
        raise ModelError(f"Give several {what} as a dict by name.")
    if not isinstance(given, Mapping):
        model = given.model if isinstance(given, Problem) else given
        return {OWN if given is None else getattr(model, "__name__", "model"): given}
    named = dict(given) if all(map(_is_number, given)) else {str(k): x for k, x in given.items()}
    if not named or len(named) < len(given):
        raise ModelError(f"{what} needs at least one entry, and a different name for each.")
    return named


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not np.isnan(float(value))


def _folder(names: tuple[Any, Any]) -> str:
    """Readable, safe on any file system, and the same whatever else the study holds."""
    texts = [str(name) for name in names]
    readable = "--".join(re.sub(r"[^A-Za-z0-9]+", "_", text)[:40] for text in texts)
    return f"{readable}-{hashlib.sha256(repr(texts).encode()).hexdigest()[:8]}"
