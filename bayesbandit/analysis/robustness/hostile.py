"""Search a family of worlds for the one in which a policy does worst."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from bayesbandit.analysis.robustness.crossing import robustness
from bayesbandit.core.checks import check_count, fresh_seed, reals
from bayesbandit.core.errors import ModelError
from bayesbandit.core.html import card
from bayesbandit.core.lazy import pd
from bayesbandit.core.progress import showing
from bayesbandit.policies.base import Policy, check_policy
from bayesbandit.problem import Problem
from bayesbandit.simulation.simulate import simulate

_MOST_SETTINGS, _STAGES = 6, 3


@dataclass(frozen=True, eq=False)
class WorstCase:
    """The world that hurt most."""

    settings: dict[str, Any]
    regret: float
    """Its mean total regret on fresh runs. In the search, having been the worst inflates it."""
    regret_se: float
    table: "pd.DataFrame" = field(repr=False)
    """Each world that was tried, worst first: its settings, `regret` and `regret_se`."""

    def _repr_html_(self) -> str:
        regret = "Regret on fresh runs", f"{self.regret:.4g} ± {self.regret_se:.2g}"
        return card(f"The worst of {len(self.table)} worlds", [*self.settings.items(), regret])


def worst_case(
    problem: Problem,
    world: Callable[..., Any],
    policy: Policy,
    *,
    bounds: Mapping[str, tuple[float, float]],
    horizon: int,
    runs: int,
    seed: int = 0,
    trials: int | None = None,
    progress: bool = True,
    **keywords: Any,
) -> WorstCase:
    """Search the keywords of `world(**settings)` for the truth with the most regret.

    Half the `trials` cover the `bounds`, a dict of (low, high), and the rest close in on the worst
    so far. All meet the same random numbers, and the worst is measured again on fresh runs. By
    default there are 16 trials for one setting, and 9 more for each further one. A setting that the
    world takes only as a whole number is searched so. Other keywords are those of `robustness`.
    """
    check_policy(policy, problem)
    ends = reals("bounds", [*bounds.values()] if isinstance(bounds, Mapping) else [], ModelError)
    if ends.shape[1:] != (2,) or len(ends) > _MOST_SETTINGS or not (ends[:, 0] < ends[:, 1]).all():
        raise ModelError(
            f"bounds must map 1 to {_MOST_SETTINGS} keywords to (low, high), with low below "
            f"high, not {bounds!r}."
        )
    trials = check_count("trials", 7 + 9 * len(ends) if trials is None else trials, 4, 1000)
    check_count("runs", runs, 2)
    try:
        inspect.signature(world).bind(**bounds)
    except TypeError as error:
        raise ModelError(f"bounds must name the keywords of the world: {error}.") from None
    whole, (low, high) = [_is_whole(world, bounds, name) for name in bounds], ends.T
    tried: dict[tuple[Any, ...], np.ndarray] = {}
    folder, rng = keywords.pop("checkpoint", None), np.random.default_rng(seed)

    def settings_at(unit: np.ndarray) -> tuple[Any, ...]:
        values = np.clip(low + unit * (high - low), low, high).tolist()
        return tuple(round(x) if on else x for x, on in zip(values, whole, strict=True))

    def measure(units: np.ndarray, count: int) -> None:
        new = [x for x in dict.fromkeys(map(settings_at, units)) if x not in tried][:count]
        worlds = {str(x): world(**x) for x in (dict(zip(bounds, x, strict=True)) for x in new)}
        if worlds:
            result = robustness(
                problem,
                worlds,
                policy,
                horizon=horizon,
                runs=runs,
                seed=seed,
                checkpoint=folder,
                **keywords,
            )
            tried.update(zip(new, result["total_regret"].to_numpy()[0, :, 0], strict=True))

    with showing("Searching the worlds", (trials + 1) * horizon * runs, progress):
        measure(_covering(len(ends), first := (trials + 1) // 2), first)
        for stage in range(_STAGES):
            places, regrets = (
                (np.array([*tried]) - low) / (high - low),
                np.mean([*tried.values()], 1),
            )
            reach = first ** (-1 / len(ends)) / 2**stage
            count = -(-(trials - len(tried)) // (_STAGES - stage))
            measure(_promising(rng, places, regrets, reach, count), count)
        rows = [(*x, totals.mean(), totals.std(ddof=1) / runs**0.5) for x, totals in tried.items()]
        table = pd.DataFrame(rows, columns=[*bounds, "regret", "regret_se"])
        worst = dict(zip(bounds, max(tried, key=lambda x: tried[x].mean()), strict=True))
        keywords |= {"seed": fresh_seed(seed), "checkpoint": folder and Path(folder, "fresh")}
        fresh = simulate(
            problem, policy, truth=world(**worst), horizon=horizon, runs=runs, **keywords
        )
    last = fresh.isel(policy=0, round=-1)
    table = table.sort_values("regret", ascending=False, ignore_index=True)
    return WorstCase(
        worst, float(last["cumulative_regret"]), float(last["cumulative_regret_se"]), table
    )


def _is_whole(world: Callable[..., Any], bounds: Mapping[str, Any], name: str) -> bool:
    if not all(isinstance(end, Integral) for end in bounds[name]):
        return False
    try:
        world(**{other: ends[1] for other, ends in bounds.items()} | {name: bounds[name][1] - 0.5})
    except (ModelError, TypeError):
        return True
    return False


def _covering(size: int, count: int) -> np.ndarray:
    """Points of the unit cube: its corners if they are few, since the worst is often at one."""
    if size == 1:
        return np.linspace(0, 1, count)[:, None]
    inside = scipy.stats.qmc.Sobol(size, scramble=False).random(1024)[1:]
    corners = np.array([*product([0.0, 1.0], repeat=size)])
    return np.r_[corners, inside] if 2**size < count else np.r_[corners[[0, -1]], inside]


def _promising(rng: Any, places: np.ndarray, regrets: np.ndarray, reach: float, count: int) -> Any:
    """Points near the worst so far, where an interpolant is highest, and apart from each other."""
    size = places.shape[1]
    points = np.clip(places[regrets.argmax()] + reach * rng.uniform(-1.2, 1.2, (2000, size)), 0, 1)
    guess = scipy.interpolate.RBFInterpolator(
        places, regrets, kernel="gaussian", epsilon=0.7 / reach, smoothing=1e-6
    )
    points, picked = points[np.argsort(-guess(points))], list[Any]()
    points = points[scipy.spatial.distance.cdist(points, places).min(1) > reach / 8]
    while len(points) and len(picked) < 4 * count:
        picked.append(points[0])
        points = points[np.linalg.norm(points - points[0], axis=1) > reach / 2]
    return np.reshape(picked, (-1, size))
