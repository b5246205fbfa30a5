"""One row of figures for each problem, truth and policy of a robustness study."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from bayesbandit.core.errors import DataError
from bayesbandit.core.lazy import pd, xr

DIMS = ("truth", "problem", "policy")
TAIL = 0.05


def summary(
    result: "xr.Dataset",
    *,
    baseline: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
) -> "pd.DataFrame":
    """A table by (truth, problem, policy). Columns that end in `_se` are standard errors.

    - `regret`: the mean total regret.
    - `difference`: that less the baseline's, paired run by run.
    - `p95`, `worst_5`: the 95th percentile of total regret, and the mean of the worst 5% of runs.
    - `stuck`: the share of runs after which the action that the posterior favours gives up more
      than `tolerance` a round.
    - `coverage`: the share of true expected rewards inside the agent's final 90% intervals.
    - `violation`, with a `Constrained` policy: the mean total by which the limits were broken.

    Parameters
    ----------
    baseline
        Labels by dimension, such as `{"problem": "coherent"}`. Each row is compared with the one
        that has these labels and otherwise its own. By default, the first problem and policy; or
        the first truth, if there are no others.
    tolerance
        By default, the result's: 5% of the mean regret of the first round under each truth.
    """
    result = checked(result)
    if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise DataError(f"tolerance must be a regret per round, 0 or more, not {tolerance!r}.")
    total, reference = result["total_regret"], _baseline(result, baseline)
    limit = result["tolerance"] if tolerance is None else tolerance
    columns = {
        **_mean("regret", total),
        **_mean("difference", total - total.sel(reference, drop=True)),
        "p95": total.quantile(1 - TAIL, "run").drop_vars("quantile"),
        "worst_5": xr.apply_ufunc(_mean_of_worst, total, input_core_dims=[["run"]]),
        **_mean("stuck", result["final_regret"] > limit),
        **_mean("coverage", result["coverage"]),
        **(_mean("violation", result["total_violation"]) if "total_violation" in result else {}),
    }
    table = xr.Dataset(columns).reset_coords(drop=True).to_dataframe(DIMS)
    table.attrs["baseline"] = reference
    return table


def checked(result: Any) -> "xr.Dataset":
    """A study's Dataset with all three dimensions, though `sel` may have taken some away."""
    if not isinstance(result, xr.Dataset):
        raise DataError(f"Expected the Dataset of bb.robustness, not {type(result).__name__}.")
    for name in (*DIMS, "total_regret", "final_regret", "coverage", "tolerance"):
        if name not in result.variables:
            raise DataError(f"The result has no {name!r}, so it is not from bb.robustness.")
    return result.expand_dims([dim for dim in DIMS if dim not in result.dims])


def _baseline(result: "xr.Dataset", baseline: Any) -> dict[str, Any]:
    labels = {dim: result[dim].to_numpy().tolist() for dim in DIMS}
    if baseline is None:
        varied = [dim for dim in ("problem", "policy") if len(labels[dim]) > 1]
        return {dim: labels[dim][0] for dim in varied or ["truth"]}
    if not isinstance(baseline, Mapping) or not baseline or not set(baseline) <= set(DIMS):
        example = {"problem": labels["problem"][0]}
        raise DataError(f"baseline must be a dict with keys from {[*DIMS]}, such as {example}.")
    for dim, label in baseline.items():
        if label not in labels[dim]:
            raise DataError(f"The baseline's {dim} is {label!r}, not one of {labels[dim]}.")
    return dict(baseline)


def _mean(name: str, values: "xr.DataArray") -> dict[str, "xr.DataArray"]:
    """The mean over the runs that have a value, and its standard error."""
    values, count = values.astype(float), values.count("run")
    mean = values.sum("run") / count.where(count > 0)
    variance = ((values - mean) ** 2).sum("run") / (count - 1).where(count > 1)
    return {name: mean, f"{name}_se": (variance / count) ** 0.5}


def _mean_of_worst(totals: np.ndarray) -> np.ndarray:
    """Over the last axis. The run at the edge of the tail counts in part."""
    size = TAIL * totals.shape[-1]
    weights = np.minimum(size - np.arange(math.ceil(size)), 1)
    return -np.sort(-totals)[..., : len(weights)] @ weights / size
