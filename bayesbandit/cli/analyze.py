"""`bayesbandit analyze`: the posterior from a log of past outcomes."""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import bayesbandit as bb
from bayesbandit.cli import options, output, regressions
from bayesbandit.cli.loading import load
from bayesbandit.core.checks import check_number
from bayesbandit.core.errors import RepeatedTable
from bayesbandit.core.lazy import pd
from bayesbandit.data import match_labels, read_table
from bayesbandit.data.names import arm_labels, refuse_totals

MOST_ARMS = 100_000
_MOST_PLOTTED = 100


def analyze(
    log: Annotated[
        list[Path], typer.Argument(help="CSV, Excel or Parquet files, one row an outcome.")
    ],
    action: Annotated[str, typer.Option(help="The column of arms.")] = "action",
    y: Annotated[
        str, typer.Option(help="The column of outcomes; several as y_a=COLUMN,y_b=COLUMN.")
    ] = "y",
    trials: Annotated[
        str | None, typer.Option(help="A column of trials, if --y counts successes.")
    ] = None,
    context: Annotated[str | None, typer.Option(help="Context columns, with commas.")] = None,
    formula: Annotated[
        str | None,
        typer.Option(help="Regress on the users' columns, as in 'country + bs(age, df=4)'."),
    ] = None,
    family: Annotated[
        str | None,
        typer.Option(help="bernoulli (the default), normal for amounts, poisson for counts."),
    ] = None,
    prior: Annotated[
        tuple[float, float] | None, typer.Option(help="The Beta prior's a and b; 1 1 by default.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="FILE.py:NAME of a Problem, or of a model of the arms in natural order."),
    ] = None,
    level: Annotated[float, typer.Option(help="The intervals' probability.")] = 0.95,
    check: Annotated[bool, typer.Option("--check", help="Test the model against the log.")] = False,
    netcdf: Annotated[Path | None, typer.Option(help="Save the posterior for ArviZ here.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report here.")] = None,
    control: options.Control = None,
    time: Annotated[str | None, typer.Option(help="A column of dates, for the report.")] = None,
    seed: options.Seed = 0,
    out: options.Out = Path("results/analyze"),
    json: options.Json = False,
) -> None:
    """Give each arm's count, posterior mean reward, interval and probability of being best."""
    check_number("--level", level, 0.01, 0.9999)
    regression = formula or family not in (None, "bernoulli") or (context and model is None)
    if (formula or family) and model is not None:
        raise bb.ModelError("--formula and --family are for the default model. Leave out --model.")
    if regression and prior is not None:
        raise bb.ModelError("--prior is for successes with no formula or context.")
    if model is not None and prior is not None:
        raise bb.ModelError("--prior is for the default model. With --model, state it there.")
    a, b = prior or (1, 1)
    if not (0 < a < math.inf and 0 < b < math.inf):
        raise bb.ModelError(f"--prior needs two positive numbers, not {a:g} and {b:g}.")
    problem: Any = None if model is None else load(model)
    if not isinstance(problem, bb.Problem):
        arms = _arms(log, action, y, trials, ordered=model is not None)
        if regression:
            problem = regressions.problem_of(log, arms, formula, context, family, [y, trials])
        else:
            function = bb.models.beta_bernoulli(arms, a=a, b=b) if model is None else problem
            problem = bb.Problem(function, arms)
    agent = bb.Agent(problem, bb.Thompson(), seed=seed)
    traced, encoding = problem.traced, problem.actions.encoding
    several = traced.size(traced.outcomes) > 1 and not encoding.selects
    columns = {"action": _columns(action, encoding.continuous), "y": _columns(y, several)}
    for file in log:
        try:
            agent.update_from(
                file,
                **columns,
                context=context and _columns(context, True),
                trials=trials,
                time=time,
            )
        except RepeatedTable:
            raise bb.DataError(
                f"{file} has the same rows as an earlier file. Give it once."
            ) from None
    title = ", ".join(file.name for file in log)
    history = agent.history()
    if history.empty:
        raise bb.DataError(f"{title}: there are no outcomes below the header.")
    history["count"] = history.get("count", 1)

    facts: dict[str, Any] = {"outcomes": history["count"].sum(), "level": level}
    table, files = _table(agent, history, level, seed, labelled=bool(regression)), []
    by_arm, averages = "count" in table, None
    if regression and traced.contexts:
        averages = regressions.by_arm(agent, history, seed)
        facts["arms"] = averages.reset_index().to_dict("records")
    if by_arm:
        likeliest = table.nlargest(_MOST_PLOTTED, "probability_best")
        shown = likeliest.sort_values("mean", ascending=False)
        files.append(output.save(bb.plots.intervals(shown), out, "posterior"))
    if netcdf is not None:
        netcdf.parent.mkdir(parents=True, exist_ok=True)
        exported = agent.posterior.to_arviz(seed=seed)
        members = exported if isinstance(exported, dict) else {None: exported}
        for place, data in enumerate(members.values(), 1):  # A mixture has a file for each model.
            file = netcdf if None in members else netcdf.with_stem(f"{netcdf.stem}-{place}")
            data.to_netcdf(str(file))
            files.append(str(file))
    if report is not None:
        agent.report(report, control)
        files.append(str(report))
    if check:
        findings = bb.diagnostics.check(agent, seed=seed)
        facts["check"] = findings.to_dict()
        if (figure := findings.plot()) is not None:
            files.append(output.save(figure, out, "check"))

    if json:
        rows = table.reset_index().to_dict("records")
        output.show_json(facts | {"arms" if by_arm else "parameters": rows, "files": files})
        return
    count = f"{facts['outcomes']:,} outcome{'s' * int(facts['outcomes'] != 1)}"
    print(f"{title}: {count}; {problem.inference.name} posterior; {level * 100:g}% intervals\n")
    if averages is not None:
        print("Averaged over the log's users:")
        output.show(averages)
        print()
    output.show(table)
    if check:
        print(f"\n{findings}")
    if files:
        print("\nSaved", ", ".join(files))


def _arms(logs: list[Path], column: str, y: str, trials: str | None, ordered: bool) -> bb.Arms:
    # A comma in `y` may be part of one name, and only the model can say.
    parts = _columns(y, True)
    parts = [*parts.values()] if isinstance(parts, dict) else parts if parts != y else []
    amounts = dict.fromkeys(filter(None, [y, *parts, trials]))
    needed, labels = [column, *(amounts if _columns(y, True) == y else ())], list[Any]()
    for log in logs:
        table, sums = read_table(log, needed, [*amounts]), []
        for name in filter(table.__contains__, amounts):
            with suppress(bb.DataError):  # Lists sum to nothing, and slips are reported later.
                sums.append(table.numbers(name, allow_blank=True, count=True))
        refuse_totals(table, column, sums)
        own = arm_labels(table, column, ordered)
        new = [x for x, place in zip(own, match_labels(own, labels), strict=True) if place is None]
        if ordered and labels and new:
            raise bb.DataError(
                f"{log} has the arm {new[0]!r}, and {logs[0]} has not, so the arms' order is not "
                "clear. Name a bb.Problem with --model."
            )
        labels += new
    if not 0 < len(labels) <= MOST_ARMS:
        raise bb.DataError(
            f"{logs[0]}: the column {column!r} has {len(labels):,} different values; 1 to "
            f"{MOST_ARMS:,} arms can be analysed."
        )
    return bb.Arms(labels)


def _columns(names: str, several: bool) -> Any:
    """One column, or a list of them, or from `site=column` pairs a dict."""
    listed = [name.strip() for name in names.split(",")]
    if several and all("=" in name for name in listed):
        return dict(map(str.strip, name.split("=", 1)) for name in listed)  # type: ignore[misc]
    return listed if several and len(listed) > 1 else names


def _table(
    agent: bb.Agent, history: pd.DataFrame, level: float, seed: int, labelled: bool
) -> pd.DataFrame:
    """By arm, best first; by parameter where rewards depend on more than an arm.

    A parameter's elements are numbered, or if `labelled` named after their arms and features.
    """
    from bayesbandit.export.labels import element_name

    problem, posterior = agent.problem, agent.posterior
    if problem.actions.encoding.one_arm and not problem.traced.contexts:
        table = posterior.rewards(level=level).drop(columns="std")
        counts = history.groupby("action")["count"].sum()
        table.insert(0, "count", counts.reindex(table.index, fill_value=0).to_numpy())
        table["probability_best"] = posterior.probability_best(seed=seed).to_numpy()
        return table.sort_values("mean", ascending=False, kind="stable")
    means, rows = posterior.mean(), {}
    for site, draws in posterior.draws(4000, seed).items():
        ends = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
        for flat, place in enumerate(np.ndindex(draws.shape[1:])):
            with problem.precision():
                name = element_name(problem, site, flat) if labelled else f"{site}{[*place] or ''}"
            rows[name] = means[site][place], ends[0][place], ends[1][place]
    table = pd.DataFrame.from_dict(rows, "index", columns=["mean", "lower", "upper"])
    return table.rename_axis("parameter")
