"""`bayesbandit study`: run a ready-made comparison, and save its figures and tables."""

from pathlib import Path
from typing import Annotated

import typer

from bayesbandit import studies
from bayesbandit.cli import options, output
from bayesbandit.core.checks import check_count


def study(
    name: Annotated[str | None, typer.Argument(help="The study. Leave out to list them.")] = None,
    full: Annotated[bool, typer.Option("--full", help="More runs, or longer ones.")] = False,
    horizon: Annotated[int | None, typer.Option(help="Rounds, in place of the study's.")] = None,
    runs: Annotated[int | None, typer.Option(help="Runs, in place of the study's.")] = None,
    seed: options.Seed = 0,
    out: Annotated[
        Path | None, typer.Option(help="The folder for figures and tables; results/NAME if none.")
    ] = None,
    json: options.Json = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Run a ready-made study."""
    if name is None:
        _list(json)
        return
    module = studies.load(name)
    check_count("--seed", seed, 0)
    for flag, count in (("--horizon", horizon), ("--runs", runs)):
        if count is not None:
            check_count(flag, count, 2)
    folder = Path("results", name) if out is None else out
    folder.mkdir(parents=True, exist_ok=True)
    with options.executor(scheduler) as executor:
        found = module.run(studies.Setup(full, seed, executor, horizon, runs))

    files = [output.save(figure, folder, title) for title, figure in found.figures.items()]
    for title, table in found.tables.items():
        table.to_csv(path := folder / f"{title}.csv")
        files.append(str(path))
    if json:
        tables = {title: table.to_dict("index") for title, table in found.tables.items()}
        about = {"study": name, "seed": seed, "summary": found.summary}
        output.show_json({**about, "tables": tables, "files": files})
        return
    print(found.summary)
    for title, table in found.tables.items():
        print(f"\n{title}")
        output.show(table)
    print("\nSaved", ", ".join(files))


def _list(json: bool) -> None:
    summaries = {name: str(studies.load(name).__doc__).splitlines()[0] for name in studies.names()}
    if json:
        output.show_json(summaries)
        return
    for name, summary in summaries.items():
        print(f"{name:<16}{summary}")
