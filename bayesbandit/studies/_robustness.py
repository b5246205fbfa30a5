"""What the studies of wrong models share."""

from typing import Any

from bayesbandit.analysis.robustness.summaries import summary
from bayesbandit.core.lazy import pd, xr
from bayesbandit.studies import Setup


def settings(setup: Setup, *, horizon: tuple[int, int], runs: tuple[int, int]) -> dict[str, Any]:
    """The keywords of `bb.robustness`, given the study's (default, full) sizes."""
    rounds, count = setup.size(horizon=horizon, runs=runs)
    return {"horizon": rounds, "runs": count, "seed": setup.seed, "executor": setup.executor}


def table(result: "xr.Dataset") -> "pd.DataFrame":
    """The summary, with rows named "truth / problem / policy", less the parts that all share."""
    rows = summary(result).drop(columns=["stuck_se", "coverage_se"])
    varied = [dim for dim in rows.index.names if result.sizes[dim] > 1]
    labels = rows.index.to_frame()[varied].astype(str)
    return rows.set_axis([" / ".join(row) for row in labels.to_numpy()])
