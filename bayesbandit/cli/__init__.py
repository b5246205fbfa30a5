"""The `bayesbandit` command."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import jax
import typer

from bayesbandit.cli import analyze, route, serve, simulate, store, study
from bayesbandit.core.errors import DataError, ModelError, SolverError

app = typer.Typer(
    help="Bayesian sequential decisions from ordinary NumPyro models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(route.route)
app.command()(analyze.analyze)
app.command()(simulate.simulate)
app.command()(study.study)
app.command()(serve.serve)
app.add_typer(store.app, name="store")


def main() -> None:
    """Run a command. Bad input ends in one line on standard error, and the status 1."""
    os.environ.setdefault("MPLBACKEND", "agg")
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        jax.config.update("jax_compilation_cache_dir", str(Path(home, "bayesbandit")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    warnings.formatwarning = _warning_line
    try:
        app()
    except (DataError, ModelError, SolverError, OSError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        sys.exit(1)


def _warning_line(message: Any, *_: Any, **__: Any) -> str:
    return f"warning: {message}\n"
