"""Find a user's object from `FILE.py:NAME`."""

from __future__ import annotations

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

import bayesbandit as bb


def load(reference: str) -> Any:
    """Run the file, as an import would, and return what it calls NAME."""
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise bb.DataError(f"Expected FILE.py:NAME, such as shop.py:problem, not {reference!r}.")
    if not Path(file).is_file():
        raise bb.DataError(f"{file}: no such file.")
    sys.path.insert(0, str(Path(file).resolve().parent))
    try:
        names = runpy.run_path(file, run_name="bayesbandit_user_file")
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        place = f"{file}, line {lines[-1]}" if lines else file
        raise bb.ModelError(f"{place}: {type(error).__name__}: {error}") from None
    if name not in names:
        problems = [key for key, value in names.items() if isinstance(value, bb.Problem)]
        raise bb.DataError(f"{file} defines no {name!r}. Its problems are {problems}.")
    return names[name]


def load_problem(reference: str) -> bb.Problem:
    """As `load`, for a `Problem`."""
    problem = load(reference)
    if not isinstance(problem, bb.Problem):
        raise bb.ModelError(
            f"{reference} is a {type(problem).__name__}. Name a bb.Problem(model, actions)."
        )
    return problem
