"""Compare policies on many simulated runs."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from bayesbandit.core.checks import check_count
from bayesbandit.core.errors import BanditWarning, InferenceWarning, ModelError
from bayesbandit.core.lazy import xr
from bayesbandit.data.files import FilePath
from bayesbandit.policies.base import Policy, check_policy
from bayesbandit.policies.learner import CLIPPED
from bayesbandit.problem import Problem, check_problem
from bayesbandit.simulation import sizes, workers
from bayesbandit.simulation.checkpoints import Checkpoint
from bayesbandit.simulation.job import Job
from bayesbandit.simulation.results import to_dataset

MOST_ROUNDS = 10**8
MOST_RUNS = 10**8


def simulate(
    problem: Problem,
    policies: Policy | Mapping[str, Policy],
    *,
    horizon: int,
    runs: int,
    seed: int = 0,
    truth: Callable[..., Any] | Problem | None = None,
    params: Mapping[str, Any] | None = None,
    batch_size: int = 1,
    delay: int = 0,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    trajectories: bool = False,
    endings: bool = False,
    progress: bool = True,
) -> "xr.Dataset":
    """Play each policy for `horizon` rounds, `runs` times, and measure its pseudo-regret.

    Each run draws its parameters from the prior. Every policy meets the same parameters, contexts
    and noise, and a run's numbers depend only on the seed and its place.

    Parameters
    ----------
    truth
        Another model, which draws the parameters and outcomes and defines regret. It may take a
        keyword `t`, the round from 1. A `Problem` also draws the contexts, from its own.
    params
        Values for some or all of the truth's parameters, by site.
    batch_size, delay
        After every `batch_size` rounds, the agent absorbs the outcomes that are at least `delay`
        rounds old.
    executor
        A `concurrent.futures.Executor` or a Dask client. By default, threads on every core.
    checkpoint
        A folder that keeps finished blocks of runs. The same call then goes on from them.
    trajectories
        Also keep `run_regret` and `action`, as the model sees it, over (policy, run, round).
    endings
        Also keep, over (policy, run): `final_action`, the greedy action after the last round;
        its `final_regret`; and `coverage`, the share of true scores inside their 90% intervals.
    progress
        Say how the work is going, once it has taken a while.

    Returns
    -------
    xarray.Dataset
        `regret`, `cumulative_regret` and, on paths, `ratio_to_optimal`, each with its `_se`, over
        (policy, round). `total_regret`, and counts of any inference trouble, over (policy, run).
        With a `Constrained` policy, also `violation`, `cumulative_violation` and `total_violation`.
        `attrs["precision"]` is `"float32"` where a check showed that to be harmless, or else
        `"float64"`.
    """
    workers.check_executor(executor)
    jobs = planned(
        problem,
        policies,
        horizon,
        runs,
        seed,
        truth,
        params,
        batch_size,
        delay,
        trajectories,
        endings,
    )
    return finished(*jobs, executor, checkpoint, progress)


def planned(
    problem: Problem,
    policies: Any,
    horizon: int,
    runs: int,
    seed: int = 0,
    truth: Any = None,
    params: Any = None,
    batch_size: int = 1,
    delay: int = 0,
    trajectories: bool = False,
    endings: bool = False,
) -> tuple[Job, Job]:
    """A checked job, in float64 and in the precision that it will run in."""
    check_problem(problem)
    named = by_name(policies)
    horizon = check_count("horizon", horizon, 1, MOST_ROUNDS)
    runs, seed = check_count("runs", runs, 1, MOST_RUNS), check_count("seed", seed, 0)
    lags = check_count("batch_size", batch_size, 1), check_count("delay", delay, 0)
    kept = bool(trajectories), bool(endings)
    job = Job(problem, named, horizon, runs, seed, truth, params, *lags, *kept)
    sizes.check_fit(problem, job.layout, job.horizon, job.runs, len(named))
    for policy in named.values():
        check_policy(policy, problem)
        if (flat := problem.traced.program.flat) and (policy.uses_posterior or endings):
            raise ModelError(
                f"A run starts with no data, when the flat prior of {flat[0]!r} "
                "leaves no posterior to act on. Give it a proper prior."
            )

    # Only the rewards are checked in float32, and not what a limit bounds.
    limited = any(policy.held_to() for policy in named.values())
    return job, job if limited else job.narrowed()


def finished(wide: Job, job: Job, executor: Any, checkpoint: Any, progress: bool) -> "xr.Dataset":
    """The result of what was `planned`."""
    problem = wide.problem
    precision = job.problem.dtype.name
    saved = None if checkpoint is None else Checkpoint(checkpoint, wide, precision)
    if saved and saved.block != job.layout.block:
        job = dataclasses.replace(job, block=saved.block)
    tallies = workers.run(job.prepare(), executor, saved, progress)
    entry = ("entry",) * problem.traced.example.action.ndim
    dims = {"run_regret": ("round",), "action": ("round", *entry), "final_action": entry}
    attrs = {"horizon": job.horizon, "runs": job.runs, "seed": job.seed, "precision": precision}
    result = to_dataset(tallies, attrs, dims)
    _warn(result, problem)
    return result.drop_vars("clipped")


def by_name(policies: Any) -> dict[str, Policy]:
    """One policy under its class's name, or several under their own."""
    if isinstance(policies, list | tuple):
        raise ModelError("Give several policies as a dict by name: {'ts': bb.Thompson(), ...}.")
    if not isinstance(policies, Mapping):
        return {type(policies).__name__: policies}
    if not policies:
        raise ModelError("There are no policies to simulate.")
    return dict(policies)


def _warn(result: "xr.Dataset", problem: Problem) -> None:
    if result["clipped"].any():
        warnings.warn(CLIPPED, BanditWarning, stacklevel=4)
    for name, advice in problem.posterior.advice.items():
        if troubled := int((result[name] > 0).sum()):
            where = f"In {troubled} of {result[name].size} runs (see result[{name!r}])"
            warnings.warn(f"{where}: {advice}", InferenceWarning, stacklevel=4)
