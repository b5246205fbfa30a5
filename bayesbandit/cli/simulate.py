"""`bayesbandit simulate`: compare policies on a user's problem."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Annotated

import typer

import bayesbandit as bb
from bayesbandit.cli import options, output
from bayesbandit.cli.loading import load, load_problem
from bayesbandit.studies import regret_table

Policies = Annotated[
    list[str] | None,
    typer.Option(
        help="A policy, such as Thompson or 'EpsilonGreedy(0.1)'; repeat the flag for several. "
        "By default Greedy, EpsilonGreedy(0.05), Thompson and BayesUCB."
    ),
]
_STANDARD = ("Greedy", "EpsilonGreedy(0.05)", "Thompson", "BayesUCB")


def simulate(
    problem: Annotated[str, typer.Argument(help="FILE.py:NAME, where NAME is a bb.Problem.")],
    policy: Policies = None,
    truth: Annotated[str | None, typer.Option(help="FILE.py:NAME of the true model.")] = None,
    horizon: options.Horizon = 500,
    runs: options.Runs = 128,
    seed: options.Seed = 0,
    batch_size: Annotated[int, typer.Option(help="Rounds between updates.")] = 1,
    delay: Annotated[int, typer.Option(help="Rounds before an outcome arrives.")] = 0,
    out: options.Out = Path("results/simulate"),
    json: options.Json = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Compare policies on your own problem."""
    policies, loaded = chosen_policies(policy), load_problem(problem)
    world = None if truth is None else load(truth)
    out.mkdir(parents=True, exist_ok=True)
    with options.executor(scheduler) as executor:
        result = bb.simulate(
            loaded,
            policies,
            horizon=horizon,
            runs=runs,
            seed=seed,
            truth=world,
            batch_size=batch_size,
            delay=delay,
            executor=executor,
        )
    table, files = regret_table(result), [output.save(bb.plots.regret(result), out, "regret")]
    if json:
        figures = {"policies": table.to_dict("index"), "files": files}
        output.show_json({"inference": loaded.inference._asdict(), **result.attrs, **figures})
        return
    print(f"{loaded}\n\n{runs} runs of {horizon} rounds\n")
    output.show(table)
    print("\nSaved", ", ".join(files))


def chosen_policies(texts: list[str] | None) -> dict[str, bb.Policy]:
    """Policies by the text that names them."""
    return {text: parse_policy(text) for text in texts or _STANDARD}


def parse_policy(text: str) -> bb.Policy:
    """A policy from its name in any case, with literal arguments if any; or from FILE.py:NAME."""
    if ".py:" in text:
        return load(text)
    name, bracket, rest = text.partition("(")
    wanted = name.strip().lower().replace("-", "").replace("_", "")
    kind = next((getattr(bb, known) for known in dir(bb) if known.lower() == wanted), None)
    if not (isinstance(kind, type) and issubclass(kind, bb.Policy)):
        raise bb.DataError(f"{name!r} is not a policy. Try one of {', '.join(_STANDARD)}.")
    try:
        call = ast.parse(f"policy({rest if bracket else ')'}", mode="eval").body
        keywords = {word.arg: ast.literal_eval(word.value) for word in call.keywords}  # type: ignore[attr-defined]
        return kind(*map(ast.literal_eval, call.args), **keywords)  # type: ignore[attr-defined]
    except (SyntaxError, ValueError, TypeError, AttributeError) as error:
        raise bb.DataError(f"The policy {text!r} cannot be made: {error}") from None
