"""Means over runs, round by round, with their error bands."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.analysis.plots import style
from bayesbandit.core.errors import DataError
from bayesbandit.core.lazy import plt, xr

Bound = ArrayLike | Callable[[np.ndarray], ArrayLike]

STANDARD_ERRORS = 2
MOST_POINTS = 2000


def regret(
    result: "xr.Dataset",
    *,
    cumulative: bool = True,
    bounds: Mapping[str, Bound] | None = None,
    log_rounds: bool = False,
    ax: "plt.Axes | None" = None,
) -> "plt.Axes":
    """Draw each policy's mean regret, in a band of two standard errors on each side.

    `bounds` maps a name to an array with one value a round, or to a function of the array of
    rounds. Past 2,000 rounds, only the highest and lowest point of each short stretch is drawn.
    """
    variable = "cumulative_regret" if cumulative else "regret"
    result = _checked(result, variable)
    rounds = result["round"].to_numpy()
    if bounds is not None and not isinstance(bounds, Mapping):
        raise DataError("bounds must map each bound's name to an array or a function of rounds.")
    limits = {name: _evaluated(name, bound, rounds) for name, bound in (bounds or {}).items()}

    ax = style.axes(ax)
    note = _draw(ax, result, variable)
    for name, values in limits.items():
        dashes = style.DASHES[1:][style.count(ax, "bound") % (len(style.DASHES) - 1)]
        kept = _thinned(values)
        (drawn,) = ax.plot(rounds[kept], values[kept], color="0.4", linestyle=dashes, lw=1.3)
        style.name(drawn, name, "bound")
    if log_rounds:
        ax.set_xscale("log")
    style.finish(ax, "Round", "Cumulative regret" if cumulative else "Regret per round")
    style.legend(ax, title=note)
    return ax


def ratio_to_optimal(result: "xr.Dataset", *, ax: "plt.Axes | None" = None) -> "plt.Axes":
    """Draw the travel time so far over that of the best route, with bands as in `regret`."""
    result = _checked(result, "ratio_to_optimal", " Only simulations on paths have it.")
    ax = style.axes(ax)
    note = _draw(ax, result, "ratio_to_optimal")
    ax.axhline(1, color="0.4", linewidth=0.8)
    style.finish(ax, "Round", "Cumulative travel time / optimal")
    style.legend(ax, title=note)
    return ax


def _checked(result: Any, variable: str, hint: str = "") -> "xr.Dataset":
    if not isinstance(result, xr.Dataset):
        raise DataError(f"Expected the Dataset of a simulation, not {type(result).__name__}.")
    if variable not in result:
        raise DataError(f"The result has no {variable!r}.{hint}")
    # `result.sel(policy=name)` leaves a coordinate but no dimension.
    result = result.expand_dims([d for d in ("policy", "round") if d not in result.dims])
    if set(result[variable].dims) != {"policy", "round"}:
        raise DataError(
            f"{variable!r} must be over (policy, round), not {result[variable].dims}. "
            "Select one entry of each other dimension."
        )
    return result.transpose("policy", "round", ...)


def _evaluated(name: str, bound: Bound, rounds: np.ndarray) -> np.ndarray:
    given = bound(rounds.copy()) if callable(bound) else bound
    try:
        return np.broadcast_to(np.asarray(given, dtype=float), rounds.shape)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"The bound {name!r} must give one number for each of the {len(rounds)} rounds."
        ) from error


def _draw(ax: "plt.Axes", result: "xr.Dataset", variable: str) -> str | None:
    """Draw the curves and bands, and return what to say about the bands."""
    rounds, means = result["round"].to_numpy(), result[variable].to_numpy()
    errors = np.asarray(result.get(f"{variable}_se", np.full(means.shape, np.nan)))
    for policy, mean, error in zip(result["policy"].to_numpy(), means, errors, strict=True):
        look, kept = style.line(style.count(ax, "curve")), _thinned(mean)
        x, y, half = rounds[kept], mean[kept], STANDARD_ERRORS * error[kept]
        (drawn,) = ax.plot(x, y, linewidth=1.6, marker="o" if len(x) == 1 else "", **look)
        style.name(drawn, policy, "curve")
        if np.isfinite(half).any():
            ax.fill_between(x, y - half, y + half, color=look["color"], alpha=0.18, linewidth=0)
    ax.margins(x=0.01)
    return f"Bands: ±{STANDARD_ERRORS} standard errors" if np.isfinite(errors).any() else None


def _thinned(values: np.ndarray) -> np.ndarray:
    """Places that keep the ends and every spike, on a linear or a logarithmic axis."""
    size = len(values)
    if size <= MOST_POINTS:
        return np.arange(size)
    even = np.linspace(0, size, MOST_POINTS * 3 // 8)
    edges = np.unique(np.r_[even, np.geomspace(1, size, MOST_POINTS // 8)].round().astype(int))
    extremes = [(a + values[a:b].argmin(), a + values[a:b].argmax()) for a, b in pairwise(edges)]
    return np.union1d(extremes, [0, size - 1])
