"""`bayesbandit store`: run a live experiment from the shell."""

import json as jsonlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

import bayesbandit as bb
from bayesbandit.cli import options, output
from bayesbandit.cli.experiments import Experiment, NotNamed, clicks, split_labels, write_note
from bayesbandit.cli.loading import load_problem
from bayesbandit.cli.simulate import parse_policy
from bayesbandit.data import match_labels
from bayesbandit.store.codec import frozen
from bayesbandit.store.opening import open_store

app = typer.Typer(help="Run a live experiment, kept in an SQLite file.", no_args_is_help=True)

Store = Annotated[Path, typer.Argument(help="The store's file.")]
Arms = Annotated[
    str | None, typer.Option(help="Labels, with commas, of arms that succeed or fail.")
]
Model = Annotated[str | None, typer.Option(help="FILE.py:NAME, where NAME is a bb.Problem.")]
Context = Annotated[str | None, typer.Option(help="The context, as JSON.")]
Labels = Annotated[list[str], typer.Argument(help="The arms' labels.")]
_POLICY = "A policy, such as Thompson or 'EpsilonGreedy(0.1)', or FILE.py:NAME."
Policy = Annotated[str | None, typer.Option(help=f"{_POLICY} By default the store's.")]
_ONE_MODEL = "Give either --arms red,blue or --problem FILE.py:NAME."
_NO_CONTEXT = "Give --context to see the expected rewards in one."
_SHOWN = "id", "action", "context", "propensity", "propensity_method", "time"
_FLOOR = "The least probability of each arm."
_Y = "A number, or JSON for several."
_NUMBERS = {"ignore_unknown_options": True}  # So that -1 is an outcome, and not a flag.


@app.command()
def create(
    store: Store,
    arms: Arms = None,
    problem: Model = None,
    policy: Annotated[str, typer.Option(help=_POLICY)] = "Thompson",
    floor: Annotated[float, typer.Option(help=_FLOOR)] = 0.0,
    seed: Annotated[int | None, typer.Option(help="By default a random one.")] = None,
    json: options.Json = False,
) -> None:
    """Start an experiment. The store remembers these settings."""
    if store.exists():
        raise bb.DataError(f"{store} already exists. To change its settings, use store configure.")
    if (arms is None) == (problem is None):
        raise bb.DataError(_ONE_MODEL)
    made = load_problem(problem) if problem else clicks(split_labels(arms or "", "--arms"))
    _configure(
        bb.Agent(made, parse_policy(policy), seed=seed, store=store, floor=floor),
        store,
        problem,
        json,
    )


@app.command()
def configure(
    store: Store,
    arms: Arms = None,
    problem: Model = None,
    policy: Policy = None,
    floor: Annotated[float | None, typer.Option(help=_FLOOR)] = None,
    json: options.Json = False,
) -> None:
    """Add arms, or change the problem, policy or floor. The posterior is rebuilt from the log."""
    if arms is not None and problem is not None:
        raise bb.DataError(_ONE_MODEL)
    old = Experiment.read(store)
    if arms is None:
        made = old.problem_from(problem)
    else:
        made = old.with_arms(
            _labels(frozen(old.setup.get("arms", [])), split_labels(arms, "--arms"))
        )
    floor = old.floor if floor is None else floor
    _configure(
        bb.Agent(made, old.policy_from(policy), store=store, floor=floor), store, problem, json
    )


@app.command()
def select(
    store: Store,
    count: Annotated[int | None, typer.Option("--count", "-n", help="Make several.")] = None,
    context: Context = None,
    available: Annotated[str | None, typer.Option(help="Labels, with commas.")] = None,
    problem: Model = None,
    policy: Policy = None,
    json: options.Json = False,
) -> None:
    """Make a decision, and print its id and action."""
    with Experiment.read(store).open(problem, policy) as agent:
        labels = agent.problem.actions.labels
        offered = (
            None if available is None else _labels(labels, split_labels(available, "--available"))
        )
        given = _parsed(context, "--context")
        made = agent.select_many(1 if count is None else count, given, available=offered)
    rows = [{name: getattr(decision, name) for name in _SHOWN} for decision in made]
    _show_decisions(rows, json, single=count is None)


@app.command(context_settings=_NUMBERS)
def observe(
    store: Store,
    id: Annotated[int, typer.Argument(help="The decision's id.")],
    y: Annotated[str, typer.Argument(help=f"The outcome. {_Y}")],
    context: Context = None,
    problem: Model = None,
    policy: Policy = None,
    json: options.Json = False,
) -> None:
    """Settle a decision. Repeating this changes nothing."""
    value = _parsed(y, "The outcome")
    with Experiment.read(store).open(problem, policy) as agent:
        agent.observe(id, value, context=_parsed(context, "--context"))
    _report({"id": id, "y": value}, f"Decision {id} is settled.", json)


@app.command()
def pending(store: Store, json: options.Json = False) -> None:
    """List the decisions that wait for an outcome."""
    with open_store(store) as log:
        rows = [
            {"id": id}
            | {name: frozen(body.get(name)) for name in _SHOWN[1:4]}
            | {
                "propensity_method": body["method"],
                "time": datetime.fromtimestamp(body["time"], UTC),
            }
            for _, id, body in log.pending()
        ]
    _show_decisions(rows, json, single=False)


@app.command(context_settings=_NUMBERS)
def expire(
    store: Store,
    y: Annotated[str, typer.Argument(help=f"The default outcome. {_Y}")],
    older_than: Annotated[float, typer.Option(help="The least age, in seconds.")],
    problem: Model = None,
    policy: Policy = None,
    json: options.Json = False,
) -> None:
    """Settle old pending decisions with a default outcome."""
    value = _parsed(y, "The outcome")
    with Experiment.read(store).open(problem, policy) as agent:
        ids = agent.expire(value, older_than=older_than)
    _report({"expired": ids}, f"Expired: {len(ids):,}", json)


@app.command()
def retire(
    store: Store,
    labels: Labels,
    undo: Annotated[bool, typer.Option("--undo", help="Bring them back.")] = False,
    problem: Model = None,
    policy: Policy = None,
    json: options.Json = False,
) -> None:
    """Stop choosing some arms."""
    with Experiment.read(store).open(problem, policy) as agent:
        (agent.restore if undo else agent.retire)(*_labels(agent.problem.actions.labels, labels))
        retired = agent.retired
    _report({"retired": retired}, f"Retired: {', '.join(map(_one_line, retired)) or 'none'}", json)


@app.command()
def status(
    store: Store, context: Context = None, problem: Model = None, json: options.Json = False
) -> None:
    """Count decisions and outcomes, and summarise each arm's posterior."""
    experiment = Experiment.read(store)
    with open_store(store) as log:
        tables = map(log.body, log.places("table"))
        loaded = sum(sum(x["count"]) if "count" in x else len(x["action"]) for x in tables)
        outcomes, waiting = loaded + len(log.places("outcome")), len(log.pending())
        retired = frozen(record.body["labels"]) if (record := log.find("retired")) else ()
        window = record.body["seconds"] if (record := log.find("window")) else 0
    try:
        table, advice = _summary(experiment, problem, _parsed(context, "--context")), _NO_CONTEXT
    except NotNamed as error:
        table, advice = None, str(error)
    facts = {"policy": experiment.policy, "floor": experiment.floor, "outcomes": outcomes}
    facts |= {"pending": waiting, "retired": retired, "window": window}
    if json:
        rows = [] if table is None else table.reset_index().to_dict("records")
        output.show_json(facts | {"arms": rows})
        return
    print(f"{store}: {outcomes:,} outcomes, {waiting:,} pending; {experiment.policy}")
    if experiment.floor:
        print(f"Floor: {experiment.floor:g}")
    if window:
        print(f"Decisions under {window:,g} seconds old count in part, or not yet.")
    if retired:
        print("Retired:", ", ".join(map(_one_line, retired)))
    print()
    if table is None:
        print(advice)
    else:
        output.show(table)


@app.command()
def check(store: Store, json: options.Json = False) -> None:
    """Read the whole store, and fail if any of it is damaged."""
    with open_store(store) as log:
        entries = log.verify()
    _report({"entries": entries}, f"{store} is sound: {entries:,} entries.", json)


def _configure(agent: bb.Agent, store: Path, problem: str | None, json: bool) -> None:
    with agent:
        note = write_note(agent, store, problem)
    _report({"store": str(store), "seed": agent.seed} | note, f"{store}: {agent!r}", json)


def _summary(experiment: Experiment, named: str | None, context: Any) -> Any:
    """Each score's posterior; None if that needs a context."""
    problem = experiment.problem_from(named)
    try:
        policy = experiment.policy_from(None)  # Its snapshots spare a replay.
    except NotNamed:
        policy = bb.Thompson()
    if context is None and problem.traced.contexts:
        return None
    with bb.Agent(problem, policy, store=experiment.path, floor=0, read_only=True) as agent:
        table = agent.posterior.rewards(context).drop(columns="std")
        if problem.actions.encoding.one_arm:
            table["probability_best"] = agent.posterior.probability_best(context).to_numpy()
            table["expected_loss"] = agent.posterior.expected_loss(context).to_numpy()
    return table


def _parsed(text: str | None, what: str) -> Any:
    if text is None:
        return None
    try:
        return frozen(jsonlib.loads(text.lower() if text.isalpha() else text))
    except (ValueError, RecursionError):
        raise bb.DataError(f"{what} must be a number or JSON, not {text[:60]!r}.") from None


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
