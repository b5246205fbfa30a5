"""The flags that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from bayesbandit.core.errors import DataError

Horizon = Annotated[int, typer.Option(help="Rounds in each run.")]
Runs = Annotated[int, typer.Option(help="Simulated runs of each policy.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same numbers.")]
Out = Annotated[Path, typer.Option(help="The folder for figures and tables.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object in place of text.")]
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
