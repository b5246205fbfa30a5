"""`bayesbandit store`: run a live experiment from the shell."""

from __future__ import annotations

import json as jsonlib
import warnings
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

import bayesbandit as bb
from bayesbandit.cli import options, output
from bayesbandit.cli.experiments import (
    Experiment,
    NotNamed,
    Place,
    clicks,
    split_labels,
    write_note,
)
from bayesbandit.cli.loading import load_problem
from bayesbandit.cli.simulate import parse_policy
from bayesbandit.core.lazy import pd
from bayesbandit.data import match_labels
from bayesbandit.store.base import frozen
from bayesbandit.store.opening import copy_store, is_url, open_store
from bayesbandit.store.tally import Tally

app = typer.Typer(
    help="Run a live experiment, kept in a file or in PostgreSQL.", no_args_is_help=True
)

Arms = Annotated[
    str | None, typer.Option(help="Labels, with commas, of arms that succeed or fail.")
]
Context = Annotated[str | None, typer.Option(help="The context, as JSON.")]
Labels = Annotated[list[str], typer.Argument(help="The arms' labels.")]
_ONE_MODEL = "Give either --arms red,blue or --problem FILE.py:NAME."
_NO_CONTEXT = "Give --context to see the expected rewards in one."
_SHOWN = "id", "action", "context", "propensity", "propensity_method", "time", "unit", "holdout"
_FLOOR = "The least probability of each arm."
_HOLDOUT = "The share of units that get a uniform choice."
_Y = "A number, or JSON for several."
_NUMBERS = {"ignore_unknown_options": True}  # So that -1 is an outcome, and not a flag.


@app.command()
def create(
    store: options.Store,
    arms: Arms = None,
    problem: options.Problem = None,
    policy: Annotated[str, typer.Option(help=options.POLICY)] = "Thompson",
    floor: Annotated[float, typer.Option(help=_FLOOR)] = 0.0,
    holdout: Annotated[float, typer.Option(help=_HOLDOUT)] = 0.0,
    seed: Annotated[int | None, typer.Option(help="By default a random one.")] = None,
    name: options.Name = None,
    json: options.Json = False,
) -> None:
    """Start an experiment. The store remembers these settings."""
    if (place := Place(store, name)).exists():
        raise bb.DataError(f"{place} already exists. To change its settings, use store configure.")
    if (arms is None) == (problem is None):
        raise bb.DataError(_ONE_MODEL)
    made = load_problem(problem) if problem else clicks(split_labels(arms or "", "--arms"))
    agent = place.agent(made, parse_policy(policy), seed=seed, floor=floor, holdout=holdout)
    _configure(agent, place, problem, json)


@app.command()
def configure(
    store: options.Store,
    arms: Arms = None,
    problem: options.Problem = None,
    policy: options.Policy = None,
    floor: Annotated[float | None, typer.Option(help=_FLOOR)] = None,
    holdout: Annotated[float | None, typer.Option(help=_HOLDOUT)] = None,
    name: options.Name = None,
    json: options.Json = False,
) -> None:
    """Add arms, or change the problem, policy, floor or holdout."""
    if arms is not None and problem is not None:
        raise bb.DataError(_ONE_MODEL)
    old = Experiment.read(Place(store, name))
    if arms is None:
        made = old.problem_from(problem)
    else:
        made = old.with_arms(
            _labels(frozen(old.setup.get("arms", [])), split_labels(arms, "--arms"))
        )
    floor = old.floor if floor is None else floor
    agent = old.place.agent(made, old.policy_from(policy), floor=floor, holdout=holdout)
    _configure(agent, old.place, problem, json)


@app.command()
def select(
    store: options.Store,
    count: Annotated[int | None, typer.Option("--count", "-n", help="Make several.")] = None,
    context: Context = None,
    available: Annotated[str | None, typer.Option(help="Labels, with commas.")] = None,
    unit: Annotated[str | None, typer.Option(help="A user's id, for the same decision.")] = None,
    problem: options.Problem = None,
    policy: options.Policy = None,
    name: options.Name = None,
    json: options.Json = False,
) -> None:
    """Make a decision, and print its id and action."""
    if unit is not None and count is not None:
        raise bb.DataError("A unit has one decision. Leave out --count.")
    with Experiment.read(Place(store, name)).open(problem, policy) as agent:
        labels = agent.problem.actions.labels
        offered = (
            None if available is None else _labels(labels, split_labels(available, "--available"))
        )
        given = options.parsed(context, "--context")
        if count is None:
            made = [agent.select(given, available=offered, unit=unit)]
        else:
            made = agent.select_many(count, given, available=offered)
    rows = [{x: getattr(decision, x) for x in _SHOWN} for decision in made]
    _show_decisions(rows, json, single=count is None)


@app.command(context_settings=_NUMBERS)
def observe(
    store: options.Store,
    id: Annotated[int, typer.Argument(help="The decision's id.")],
    y: Annotated[str, typer.Argument(help=f"The outcome. {_Y}")],
    amend: Annotated[bool, typer.Option("--amend", help="Correct an earlier outcome.")] = False,
    context: Context = None,
    problem: options.Problem = None,
    policy: options.Policy = None,
    name: options.Name = None,
    json: options.Json = False,
) -> None:
    """Settle a decision. Repeating this changes nothing."""
    value = options.parsed(y, "The outcome")
    with Experiment.read(Place(store, name)).open(problem, policy) as agent:
        agent.observe(id, value, context=options.parsed(context, "--context"), amend=amend)
    _report({"id": id, "y": value}, f"Decision {id} is settled.", json)


@app.command()
def pending(store: options.Store, name: options.Name = None, json: options.Json = False) -> None:
    """List the decisions that wait for an outcome."""
    with Place(store, name).open() as log:
        rows = [
            {"id": id}
            | {x: frozen(body.get(x)) for x in _SHOWN[1:4]}
            | {
                "propensity_method": body["method"],
                "time": datetime.fromtimestamp(body["time"], UTC),
                "unit": body.get("unit"),
                "holdout": bool(body.get("holdout") and body["holdout"][1]),
            }
            for _, id, body in log.pending()
        ]
    _show_decisions(rows, json, single=False)


@app.command(context_settings=_NUMBERS)
def expire(
    store: options.Store,
    y: Annotated[str, typer.Argument(help=f"The default outcome. {_Y}")],
    older_than: Annotated[float, typer.Option(help="The least age, in seconds.")],
    problem: options.Problem = None,
    policy: options.Policy = None,
    name: options.Name = None,
    json: options.Json = False,
) -> None:
    """Settle old pending decisions with a default outcome."""
    value = options.parsed(y, "The outcome")
    with Experiment.read(Place(store, name)).open(problem, policy) as agent:
        ids = agent.expire(value, older_than=older_than)
    _report({"expired": ids}, f"Expired: {len(ids):,}", json)


@app.command()
def retire(
    store: options.Store,
    labels: Labels,
    undo: Annotated[bool, typer.Option("--undo", help="Bring them back.")] = False,
    problem: options.Problem = None,
    policy: options.Policy = None,
    name: options.Name = None,
    json: options.Json = False,
) -> None:
    """Stop choosing some arms."""
    with Experiment.read(Place(store, name)).open(problem, policy) as agent:
        (agent.restore if undo else agent.retire)(*_labels(agent.problem.actions.labels, labels))
        retired = agent.retired
    _report({"retired": retired}, f"Retired: {', '.join(map(_one_line, retired)) or 'none'}", json)


@app.command()
def status(
    store: options.Store,
    context: Context = None,
    problem: options.Problem = None,
    name: options.Name = None,
    json: options.Json = False,
) -> None:
    """Count each arm's decisions and outcomes, and summarise its posterior."""
    from bayesbandit.live.status import status_of

    experiment, tally = Experiment.read(place := Place(store, name)), Tally()
    with place.open() as log:
        for record in log.since(0):
            tally.add(record)
    try:
        with experiment.reader(problem) as agent:
            facts = status_of(tally, agent, options.parsed(context, "--context"))
            advice = _NO_CONTEXT * (context is None and bool(agent.problem.traced.contexts))
    except NotNamed as error:
        facts, advice = status_of(tally, None), str(error)
    facts |= {"policy": experiment.policy, "floor": experiment.floor}
    if json:
        output.show_json(facts)
        return
    counts = f"{facts['outcomes']:,} outcomes, {facts['pending']:,} pending"
    print(f"{log.name}: {counts}; {experiment.policy}")
    for setting in ("floor", "holdout"):
        if facts[setting]:
            print(f"{setting.capitalize()}: {facts[setting]:g}")
    if tally.window:
        print(f"Decisions under {tally.window:,g} seconds old count in part, or not yet.")
    if tally.retired:
        print("Retired:", ", ".join(map(_one_line, tally.retired)))
    if rows := facts["arms"]:
        print()
        output.show(pd.DataFrame(rows, [_one_line(row.pop("action")) for row in rows]))
    if advice:
        print(f"\n{advice}")


@app.command()
def report(
    store: options.Store,
    file: Annotated[Path, typer.Argument(help="The page to write.")] = Path("report.html"),
    control: options.Control = None,
    problem: options.Problem = None,
    name: options.Name = None,
    json: options.Json = False,
) -> None:
    """Write one HTML page on how the experiment stands."""
    from bayesbandit.analysis.report import write_report

    try:
        source: Any = Experiment.read(place := Place(store, name)).reader(problem)
    except NotNamed as error:
        warnings.warn(f"The report has no posterior. {error}", stacklevel=1)
        source = place.open()
    with source:
        write_report(source, file, control)
    _report({"file": str(file)}, f"Saved {file}", json)


@app.command()
def copy(
    source: options.Store,
    destination: options.Store,
    name: options.Name = None,
    to_name: Annotated[str | None, typer.Option(help="The copy's name, if it differs.")] = None,
    json: options.Json = False,
) -> None:
    """Copy an experiment whole, or bring an earlier copy up to date."""
    to_url = is_url(destination)
    with open_store(source, name=name if is_url(source) or not to_url else None) as log:
        entries = copy_store(log, destination, to_name or (name if to_url else None))
    _report({"entries": entries}, f"The copy has all {entries:,} entries.", json)


@app.command()
def check(store: options.Store, name: options.Name = None, json: options.Json = False) -> None:
    """Read the whole store, and fail if any of it is damaged."""
    with Place(store, name).open() as log:
        entries = log.verify()
    _report({"entries": entries}, f"{log.name} is sound: {entries:,} entries.", json)


def _configure(agent: bb.Agent, place: Place, problem: str | None, json: bool) -> None:
    with agent:
        note = write_note(agent, place, problem)
    _report({"store": str(place), "seed": agent.seed} | note, f"{place}: {agent!r}", json)


def _labels(labels: Any, texts: list[str]) -> list[Any]:
    found = zip(texts, match_labels(texts, labels), strict=True)
    return [text if place is None else labels[place] for text, place in found]


def _show_decisions(rows: list[dict[str, Any]], json: bool, single: bool) -> None:
    if json:
        output.show_json(rows[0] if single else {"decisions": rows})
        return
    for row in rows:
        print(row["id"], _one_line(row["action"]), sep="\t")


def _one_line(action: Any) -> str:
    """Text with a line break, a tab or the like is shown as a JSON string."""
    text = str(action.tolist() if hasattr(action, "tolist") else action)
    return text if text.isprintable() else jsonlib.dumps(text)


def _report(facts: dict[str, Any], text: str, json: bool) -> None:
    if json:
        output.show_json(facts)
    else:
        print(text)
