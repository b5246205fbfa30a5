"""The ready-made studies. The module `lower_bound` is the study `lower-bound`.

To add one, add a module whose docstring starts with a one-line summary, and which has
`run(setup: Setup) -> Findings`. Modules whose names start with `_` are not studies.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any

import bayesbandit as bb
from bayesbandit.core.lazy import pd, xr


@dataclass(frozen=True)
class Setup:
    """What the user asked for."""

    full: bool = False
    seed: int = 0
    executor: Any = None
    horizon: int | None = None
    runs: int | None = None

    def size(self, *, horizon: tuple[int, int], runs: tuple[int, int]) -> tuple[int, int]:
        """The rounds and runs to use, given the study's (default, full) for each."""
        return self.horizon or horizon[self.full], self.runs or runs[self.full]

    def simulate(
        self, problem: bb.Problem, policies: Mapping[str, bb.Policy], **settings: Any
    ) -> xr.Dataset:
        """`bb.simulate`, with the user's seed and executor."""
        return bb.simulate(problem, policies, seed=self.seed, executor=self.executor, **settings)


@dataclass(frozen=True)
class Findings:
    """What a study made. The names of tables and figures become file names."""

    summary: str
    """What was run, in a sentence or two."""
    tables: Mapping[str, pd.DataFrame]
    """Each has one unique index, of strings."""
    figures: Mapping[str, Any] = field(default_factory=dict)
    """Matplotlib Axes or figures."""


def regret_table(result: xr.Dataset) -> pd.DataFrame:
    """Each policy's figures at the last round, with their standard errors."""
    names = ["cumulative_regret", "ratio_to_optimal"]
    columns = [name + end for name in names if name in result for end in ("", "_se")]
    return result[columns].isel(round=-1, drop=True).to_dataframe()


def names() -> list[str]:
    """The studies there are."""
    modules = (module.name for module in pkgutil.iter_modules(__path__))
    return sorted(name.replace("_", "-") for name in modules if not name.startswith("_"))


def load(name: str) -> ModuleType:
    """A study's module."""
    if name not in names():
        raise bb.DataError(f"There is no study {name!r}. Choose from {', '.join(names())}.")
    return import_module(f"{__name__}.{name.replace('-', '_')}")
