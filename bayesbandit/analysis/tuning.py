"""Choose a setting of a policy or a problem by simulation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bayesbandit.analysis.robustness.crossing import robustness
from bayesbandit.core.checks import check_count, fresh_seed
from bayesbandit.core.errors import ModelError
from bayesbandit.core.html import card
from bayesbandit.core.lazy import pd, xr
from bayesbandit.policies.base import Policy
from bayesbandit.problem import Problem
from bayesbandit.simulation.simulate import MOST_RUNS, simulate


@dataclass(frozen=True, eq=False)
class Tuning:
    """The winner of a sweep."""

    best: Any
    """The value with the least regret in the sweep."""
    policy: Policy
    regret: float
    """Its mean total regret on fresh runs. In the sweep, having won flatters it."""
    regret_se: float
    table: "pd.DataFrame" = field(repr=False)
    """By value, in the sweep: `regret`, and its `excess` over the winner's, each with its `_se`."""
    sweep: "xr.Dataset" = field(repr=False)
    fresh: "xr.Dataset" = field(repr=False)
    problem: Problem = field(repr=False)

    def _repr_html_(self) -> str:
        rows = [(x, f"{row.regret:.4g} ± {row.regret_se:.2g}") for x, row in self.table.iterrows()]
        fresh = f"On fresh runs its regret is {self.regret:.4g} ± {self.regret_se:.2g}."
        return card(f"The best value is {self.best}", rows, [fresh])


def tune(
    problem: Problem | Callable[[Any], Problem],
    policy: Policy | Callable[[Any], Policy],
    values: Iterable[Any],
    *,
    horizon: int,
    runs: int,
    seed: int = 0,
    fresh_runs: int | None = None,
    executor: Any = None,
    truths: Any = None,
    by: Literal["mean", "worst"] = "mean",
    **settings: Any,
) -> Tuning:
    """Simulate each value on the same runs, then the winner on fresh ones.

    `policy` is a class such as `bb.PosteriorUCB`, or any function from a value to a policy. To tune
    a `power` or a `half_life`, `problem` is such a function instead. There are as many `fresh_runs`
    as `runs`, unless given. Other keywords go to `simulate`, or with `truths` to `robustness`.

    Parameters
    ----------
    truths, by
        A dict of true models, as in `robustness`. A value is judged by its `"mean"` regret over
        them, or by its `"worst"`.
    """
    if not (callable(policy) or callable(problem)):
        raise ModelError(
            "tune needs a function from a value to a policy, such as bb.PosteriorUCB or "
            f"lambda c: bb.KLUCB(c=c), or one from a value to a problem, not {policy!r}."
        )
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ModelError(f"Give tune a list of values, not {values!r}.")
    if by not in ("mean", "worst") or (truths is not None and "truth" in settings):
        raise ModelError("by must be 'mean' or 'worst', and truths= stands in place of truth=.")
    tried = [x.item() if getattr(x, "ndim", None) == 0 else x for x in values]
    pairs: Any = {str(x): [y(x) if callable(y) else y for y in (problem, policy)] for x in tried}
    if not tried or len(pairs) < len(tried):
        raise ModelError(f"Give tune one or more values, none of them twice, not {tried}.")
    fresh_runs = runs if fresh_runs is None else fresh_runs
    check_count("runs", runs, 2, MOST_RUNS)
    check_count("fresh_runs", fresh_runs, 2, MOST_RUNS)
    folder = settings.pop("checkpoint", None)

    def simulated(names: list[str], folder: Any, **size: Any) -> "xr.Dataset":
        size |= settings | {"horizon": horizon, "executor": executor}
        run = simulate if truths is None else partial(_under, truths)
        if not callable(problem):
            return run(problem, {x: pairs[x][1] for x in names}, checkpoint=folder, **size)
        folders = {x: folder and Path(folder, f"value-{[*pairs].index(x)}") for x in names}
        each = [run(pairs[x][0], {x: pairs[x][1]}, checkpoint=folders[x], **size) for x in names]
        return xr.concat([x.drop_vars("tolerance", errors="ignore") for x in each], "policy")

    sweep = simulated([*pairs], folder, runs=runs, seed=seed)
    totals = _judged(sweep, by)
    place = int(totals.mean(axis=1).argmin())
    columns = {}
    for column, each in (("regret", totals), ("excess", totals - totals[place])):
        columns[column] = each.mean(axis=1)
        columns[f"{column}_se"] = each.std(axis=1, ddof=1) / np.sqrt(runs)
    table = pd.DataFrame(columns, pd.Index(tried, name="value", tupleize_cols=False))

    name = str(tried[place])
    fresh = simulated(
        [name], folder and Path(folder, "fresh"), runs=fresh_runs, seed=fresh_seed(seed)
    )
    [again] = _judged(fresh, by)
    error = float(again.std(ddof=1) / np.sqrt(fresh_runs))
    return Tuning(
        tried[place],
        pairs[name][1],
        float(again.mean()),
        error,
        table,
        sweep,
        fresh,
        pairs[name][0],
    )


def _under(truths: Any, problem: Problem, policies: Any, **settings: Any) -> "xr.Dataset":
    return robustness(problem, truths, policies, **settings).isel(problem=0, drop=True)


def _judged(result: "xr.Dataset", by: str) -> np.ndarray:
    """Total regrets by value and run: averaged over any truths, or under each value's worst."""
    totals = result["total_regret"]
    if "truth" in totals.dims:
        worst = totals.mean("run").argmax("truth")
        totals = totals.mean("truth") if by == "mean" else totals.isel(truth=worst)
    return totals.transpose("policy", "run").to_numpy()
