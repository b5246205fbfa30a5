"""Choose a policy's setting by simulation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bayesbandit.core.checks import check_count
from bayesbandit.core.errors import ModelError
from bayesbandit.core.lazy import pd, xr
from bayesbandit.policies.base import Policy
from bayesbandit.problem import Problem
from bayesbandit.simulation.simulate import MOST_RUNS, simulate


@dataclass(frozen=True, eq=False)
class Tuning:
    """The winner of a sweep."""

    best: Any
    """The value with the least mean regret in the sweep."""
    policy: Policy
    regret: float
    """Its mean total regret on fresh runs. In the sweep, having won flatters it."""
    regret_se: float
    table: "pd.DataFrame" = field(repr=False)
    """By value, in the sweep: `regret`, and its `excess` over the winner's, each with its `_se`."""
    sweep: "xr.Dataset" = field(repr=False)
    fresh: "xr.Dataset" = field(repr=False)


def tune(
    problem: Problem,
    policy: Callable[[Any], Policy],
    values: Iterable[Any],
    *,
    horizon: int,
    runs: int,
    seed: int = 0,
    fresh_runs: int | None = None,
    executor: Any = None,
    **settings: Any,
) -> Tuning:
    """Simulate `policy(value)` for each value on the same runs, then the winner on fresh ones.

    `policy` is a class such as `bb.PosteriorUCB`, or any function from a value to a policy.
    There are as many `fresh_runs` as `runs`, unless given. Other keywords go to `simulate`.
    """
    if not callable(policy):
        raise ModelError(
            "tune needs a function from a value to a policy, such as bb.PosteriorUCB or "
            f"lambda c: bb.KLUCB(c=c), not {policy!r}."
        )
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ModelError(f"Give tune a list of values, not {values!r}.")
    tried = [x.item() if getattr(x, "ndim", None) == 0 else x for x in values]
    named = {str(value): policy(value) for value in tried}
    if not tried or len(named) < len(tried):
        raise ModelError(f"Give tune one or more values, none of them twice, not {tried}.")
    fresh_runs = runs if fresh_runs is None else fresh_runs
    check_count("runs", runs, 2, MOST_RUNS)
    check_count("fresh_runs", fresh_runs, 2, MOST_RUNS)

    settings |= {"horizon": horizon, "executor": executor}
    sweep = simulate(problem, named, runs=runs, seed=seed, **settings)
    totals = sweep["total_regret"].to_numpy()
    place = int(totals.mean(axis=1).argmin())
    columns = {}
    for column, each in (("regret", totals), ("excess", totals - totals[place])):
        columns[column] = each.mean(axis=1)
        columns[f"{column}_se"] = each.std(axis=1, ddof=1) / np.sqrt(runs)
    table = pd.DataFrame(columns, pd.Index(tried, name="value", tupleize_cols=False))

    # Not seed + 1, which the user may well have swept on too.
    other = int(np.random.SeedSequence([seed, 1]).generate_state(1, np.uint64)[0] >> np.uint64(1))
    name = str(tried[place])
    if settings.get("checkpoint") is not None:
        settings["checkpoint"] = Path(settings["checkpoint"], "fresh")
    fresh = simulate(problem, {name: named[name]}, runs=fresh_runs, seed=other, **settings)
    last = fresh.isel(policy=0, round=-1)
    regret, error = float(last["cumulative_regret"]), float(last["cumulative_regret_se"])
    return Tuning(tried[place], named[name], regret, error, table, sweep, fresh)
