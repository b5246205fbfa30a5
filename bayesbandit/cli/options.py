"""The flags that several commands share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from bayesbandit.core.errors import DataError
from bayesbandit.store.base import frozen

Horizon = Annotated[int, typer.Option(help="Rounds in each run.")]
Runs = Annotated[int, typer.Option(help="Simulated runs of each policy.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same numbers.")]
Out = Annotated[Path, typer.Option(help="The folder for figures and tables.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object in place of text.")]
Store = Annotated[str, typer.Argument(help="The store's file, or a postgresql:// URL.")]
Name = Annotated[str | None, typer.Option(help="The experiment's name, in PostgreSQL.")]
Problem = Annotated[str | None, typer.Option(help="FILE.py:NAME, where NAME is a bb.Problem.")]
POLICY = "A policy, such as Thompson or 'EpsilonGreedy(0.1)', or FILE.py:NAME."
Policy = Annotated[str | None, typer.Option(help=f"{POLICY} By default the store's.")]
Control = Annotated[str | None, typer.Option(help="The arm that the report's lifts are over.")]
Scheduler = Annotated[
    str | None, typer.Option(help="The address of a Dask scheduler to share the runs with.")
]


@contextmanager
def executor(scheduler: str | None) -> Iterator[Any]:
    """A client of the scheduler, or None to work on this machine."""
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise DataError("--scheduler needs Dask: pip install distributed.") from None
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(f"No Dask scheduler answers at {scheduler!r}: {error}") from None
    with client:
        yield client


def parsed(text: str | None, what: str) -> Any:
    """The value of an argument that is a number or JSON."""
    if text is None:
        return None
    try:
        return frozen(json.loads(text.lower() if text.isalpha() else text))
    except (ValueError, RecursionError):
        raise DataError(f"{what} must be a number or JSON, not {text[:60]!r}.") from None
