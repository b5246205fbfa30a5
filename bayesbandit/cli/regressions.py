"""The regression that `analyze` fits for `--formula`, `--context` or `--family`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import bayesbandit as bb
from bayesbandit.core.lazy import pd
from bayesbandit.data import read_table
from bayesbandit.data.features.columns import Date, kind_of, read
from bayesbandit.data.features.formulas import columns_of

_MOST_USERS = 5000


def problem_of(
    logs: list[Path],
    arms: bb.Arms,
    formula: str | None,
    context: str | None,
    family: str | None,
    outcomes: Any,
) -> bb.Problem:
    """With features that are learnt from all the files."""
    names = [x.strip() for x in context.split(",")] if context else columns_of(formula or "1")
    if leaked := [name for name in names if name in outcomes]:
        raise bb.DataError(f"{leaked[0]!r} is an outcome, so it is not known before the action.")
    features = None
    if names or formula:
        features = bb.Features(
            pd.concat([_typed(log, names) for log in logs], ignore_index=True), formula
        )
    return bb.Problem(
        bb.models.glm(arms, features, family=family or "bernoulli"), arms, contexts=features
    )


def by_arm(agent: bb.Agent, history: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Each arm's count, and its mean reward and chance of being best, averaged over the users."""
    if len(rows := history) > _MOST_USERS or (history["count"] > 1).any():
        rows = history.sample(_MOST_USERS, replace=True, weights="count", random_state=seed)
    users = pd.DataFrame(rows["context"].tolist())
    means = agent.posterior.predict(users).mean()
    counts = history.groupby("action")["count"].sum().reindex(means.index, fill_value=0)
    best = agent.posterior.probability_best(users, seed=seed)
    table = pd.DataFrame({"count": counts, "mean": means, "probability_best": best})
    return table.sort_values("mean", ascending=False, kind="stable")


def _typed(log: Path, names: list[str]) -> pd.DataFrame:
    """Numbers and dates are read here, where the file's separator and lines are known."""
    table, typed = read_table(log, names), {}
    for name in names:
        values = read(table, name, kind := kind_of(table, name))
        typed[name] = pd.to_datetime(values, unit="s") if kind is Date else values
    return pd.DataFrame(typed)
