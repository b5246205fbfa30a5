"""The `bayesbandit` command."""

import io
import os
import re
import sys
import warnings
from contextlib import redirect_stderr
from typing import Any

import typer

from bayesbandit.cli import analyze, route, serve, simulate, store, study
from bayesbandit.core.errors import DataError, ModelError, SolverError

_PASSWORD = re.compile(r"(://[^:/\s]*:)(?!password@host)\S+(?=@)|(password=)\S+")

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
    warnings.formatwarning = _warning_line
    secret = any(map(_PASSWORD.search, sys.argv))
    try:
        with redirect_stderr(_Discreet(sys.stderr) if secret else sys.stderr):
            app()
    except (DataError, ModelError, SolverError, OSError) as error:
        print("error:", *_hidden(str(error)).split(), file=sys.stderr)
        sys.exit(1)


class _Discreet(io.TextIOBase):
    """Leaves out passwords, since a usage error quotes the arguments."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(_hidden(text))


def _hidden(text: str) -> str:
    return _PASSWORD.sub(r"\1\2***", text)


def _warning_line(message: Any, *_: Any, **__: Any) -> str:
    return f"warning: {message}\n"
