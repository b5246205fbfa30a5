"""Per-round means over runs, gathered block by block, and the Dataset that users get."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesbandit.core.lazy import xr


class Curve(NamedTuple):
    """The mean of a quantity over runs in each round, and what its standard error needs."""

    runs: int
    mean: np.ndarray
    squares: np.ndarray
    """Sums of squared deviations from `mean`."""

    @classmethod
    def of(cls, values: np.ndarray) -> "Curve":
        """Summarise `values`, shaped (runs, rounds)."""
        mean = values.mean(axis=0, dtype=np.float64)
        return cls(len(values), mean, np.square(values - mean).sum(axis=0))

    @classmethod
    def chain(cls, parts: Sequence["Curve"]) -> "Curve":
        """Join consecutive stretches of rounds of the same runs."""
        return cls(
            parts[0].runs,
            np.concatenate([part.mean for part in parts]),
            np.concatenate([part.squares for part in parts]),
        )

    def pool(self, other: "Curve") -> "Curve":
        """Combine with other runs of the same rounds."""
        runs, gap = self.runs + other.runs, other.mean - self.mean
        between = gap**2 * self.runs * other.runs / runs
        return Curve(
            runs, self.mean + gap * other.runs / runs, self.squares + other.squares + between
        )

    @property
    def standard_error(self) -> np.ndarray:
        """NaN for a single run."""
        if self.runs < 2:
            return np.full_like(self.mean, np.nan)
        return np.sqrt(self.squares / (self.runs - 1) / self.runs)


class Totals(NamedTuple):
    """What some runs of one policy gave."""

    curves: dict[str, Curve]
    """At least `regret` and `cumulative_regret`."""
    per_run: dict[str, np.ndarray]
    """Arrays with runs first; at least `total_regret`."""


class RegretRecord:
    """Some runs' regret so far, as curves in float64, and their trajectories if they are kept."""

    def __init__(self, runs: int, trajectories: bool) -> None:
        self._runs, self._trajectories = runs, trajectories
        self._totals: dict[str, Any] = {}
        self._curves: dict[str, list[Curve]] = {}
        self._kept: dict[str, list[np.ndarray]] = {}

    def add(
        self, regret: np.ndarray, least_cost: Any = None, excess: Any = None, **records: np.ndarray
    ) -> None:
        """Add some rounds. Arrays have rounds first, then runs, or one entry that all share."""
        regret = np.broadcast_to(regret.astype(np.float64), (len(regret), self._runs))
        curves = {"regret": regret, "cumulative_regret": (total := self._running("regret", regret))}
        if least_cost is not None:
            least = self._running("least_cost", least_cost)
            curves["ratio_to_optimal"] = 1 + total / np.where(least > 0, least, np.nan)
        if excess is not None:
            over = np.maximum(self._running("excess", excess), 0).sum(2)
            rounds = self._running("rounds", np.ones((len(over), 1)))
            curves |= {"violation": over / rounds, "cumulative_violation": over}
        for name, values in curves.items():
            self._curves.setdefault(name, []).append(Curve.of(values.T))
        for name, x in records.items() if self._trajectories else ():
            full = np.broadcast_to(x, (len(x), self._runs, *x.shape[2:]))
            self._kept.setdefault(name, []).append(full.swapaxes(0, 1).copy())

    def tally(self, **per_run: np.ndarray) -> Totals:
        """All the rounds so far."""
        kept = {name: np.concatenate(parts, 1) for name, parts in self._kept.items()}
        curves = {name: Curve.chain(parts) for name, parts in self._curves.items()}
        if "excess" in self._totals:
            kept["total_violation"] = np.maximum(self._totals["excess"], 0).sum(1)
        return Totals(curves, {"total_regret": self._totals["regret"]} | kept | per_run)

    def _running(self, name: str, values: np.ndarray) -> np.ndarray:
        """Totals so far, summed in one order however the rounds were split."""
        running = np.array(values, np.float64, order="C")
        running[0] += self._totals.get(name, 0)
        self._totals[name] = np.cumsum(running, 0, out=running)[-1].copy()
        return running


class Pooled:
    """Gathers the tallies of consecutive blocks, in time and memory linear in the runs."""

    def __init__(self, runs: int) -> None:
        self._runs, self._filled = runs, 0
        self._curves: dict[str, Curve] = {}
        self._per_run: dict[str, np.ndarray] = {}

    def add(self, tally: Totals) -> None:
        """Put a block's runs after those so far."""
        start, self._filled = self._filled, self._filled + tally.curves["regret"].runs
        for name, curve in tally.curves.items():
            self._curves[name] = self._curves[name].pool(curve) if start else curve
        for name, values in tally.per_run.items():
            if not start:
                self._per_run[name] = np.empty((self._runs, *values.shape[1:]), values.dtype)
            self._per_run[name][start : self._filled] = values

    def tally(self) -> Totals:
        """All the runs, once every block has been added."""
        return Totals(self._curves, self._per_run)


def to_dataset(
    tallies: Mapping[str, Totals],
    attrs: Mapping[str, Any],
    extra_dims: Mapping[str, tuple[str, ...]] | None = None,
) -> "xr.Dataset":
    """Stack the policies' tallies. `extra_dims` names the axes of `per_run` arrays after runs."""
    first = next(iter(tallies.values()))
    variables: dict[str, Any] = {}
    for name in first.curves:
        curves = [tally.curves[name] for tally in tallies.values()]
        variables[name] = ("policy", "round"), np.stack([c.mean for c in curves])
        variables[f"{name}_se"] = ("policy", "round"), np.stack([c.standard_error for c in curves])
    for name in first.per_run:
        dims = ("policy", "run", *(extra_dims or {}).get(name, ()))
        variables[name] = dims, np.stack([tally.per_run[name] for tally in tallies.values()])
    regret = first.curves["regret"]
    coords = {
        "policy": list(tallies),
        "round": np.arange(1, len(regret.mean) + 1),
        "run": np.arange(regret.runs),
    }
    return xr.Dataset(variables, coords, dict(attrs))
