"""The figures of `check` and `calibration`."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import ndtri

from bayesbandit.analysis.diagnostics.priors import evenly
from bayesbandit.analysis.plots import style
from bayesbandit.core.lazy import plt

_FINE, _WRONG = style.COLOURS[:2]
_MOST_POINTS, _MOST_PANELS, _MOST_SITES = 3000, 12, 6


class Plotted(NamedTuple):
    """What a report keeps for its figure."""

    rows: np.ndarray
    uniform: np.ndarray | None
    """(rounds, entries): ranks among the predictions, between 0 and 1; NaN if not seen."""
    paths: dict[str, np.ndarray]
    threshold: float
    quantiles: dict[str, np.ndarray]
    distances: np.ndarray | None
    most_distance: float
    paired: bool = False
    """Whether to plot a round's entries against each other. One that masks another skews that."""


def plot_check(data: Plotted, title: str) -> "plt.Figure":
    """A panel for each question that applies."""
    panels: list[Any] = [_prior]
    if data.uniform is not None:
        panels = [_evidence, _over_time, _ranks, _prior] + [_pairs] * data.paired
    panels += [_distances] * (data.distances is not None)
    figure, axes = _grid(len(panels), 2 if len(panels) <= 4 else 3, (4.6, 3.3))
    for panel, ax in zip(panels, axes, strict=True):
        panel(ax, data)
    figure.suptitle(title, **style.LITERAL)
    return figure


def plot_ranks(ranks: dict[str, np.ndarray], faults: Any, draws: int, title: str) -> "plt.Figure":
    """Histograms of the first few, with the band that holds 99% of a right posterior's bars."""
    names, runs = [*ranks][:_MOST_PANELS], len(next(iter(ranks.values())))
    bins = 16 if runs >= 400 else 8
    columns = len(names) if len(names) <= 4 else 3 if len(names) in (5, 6, 9) else 4
    figure, axes = _grid(len(names), columns, (3.2 if columns > 2 else 3.8, 2.4))
    for name, ax in zip(names, axes, strict=True):
        ax.axhspan(*stats.binom.interval(0.99, runs, 1 / bins), color="0.88", linewidth=0)
        edges, wrong = np.linspace(0, draws + 1, bins + 1) - 0.5, name in faults
        ax.hist(ranks[name], [*edges], color=_WRONG if wrong else _FINE, rwidth=0.8)
        ax.axhline(runs / bins, color="0.2", linewidth=0.8)
        ax.set_title(name + " (fails)" * wrong, fontsize="medium", **style.LITERAL)
        style.finish(ax, "rank of the truth", "runs", grid=None)
    figure.suptitle(title, **style.LITERAL)
    return figure


def _grid(
    count: int, columns: int, size: tuple[float, float]
) -> "tuple[plt.Figure, list[plt.Axes]]":
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows + 0.4), layout="constrained")
    style.show_once(figure)
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def _label(ax: "plt.Axes", title: str, x: str, y: str) -> None:
    ax.set_title(title, fontsize="medium", loc="left")
    style.finish(ax, x, y, grid=None)


def _evidence(ax: "plt.Axes", data: Plotted) -> None:
    alarm = -np.log10(data.threshold)
    for place, (name, path) in enumerate(data.paths.items()):
        best = np.maximum.accumulate(np.maximum(path, 0)) / np.log(10)
        style.name(ax.plot(data.rows, best, **style.line(place))[0], name, "evidence")
    ax.axhline(alarm, color="0.3", linestyle="--", linewidth=1, label="alarm")
    ax.set_yscale("symlog", linthresh=3)
    top = max(2.5 * alarm, 1.5 * ax.dataLim.y1)
    ticks = [t for t in (0, 1, 2, 3, 10, 30, 100, 1000, 10_000) if t <= top]
    ax.set_yticks(ticks, [f"{t:,}" for t in ticks])
    ax.set_ylim(-0.1, top)
    style.legend(ax)
    _label(ax, "Evidence against the model", "outcome", "−log₁₀ p, so far")


def _over_time(ax: "plt.Axes", data: Plotted) -> None:
    z = ndtri(np.asarray(data.uniform))
    row, place = np.nonzero(np.isfinite(z))
    some = evenly(len(row), _MOST_POINTS)
    ax.plot(data.rows[row[some]], z[row[some], place[some]], ".", color="0.7", markersize=2.5)
    parts = np.array_split(np.arange(len(row)), int(np.clip(len(z) // 20, 1, 25)))
    means = [
        (data.rows[row[own]].mean(), z[row[own], place[own]].mean()) for own in parts if len(own)
    ]
    ax.axhline(0, color="0.3", linewidth=0.8)
    ax.plot(*np.transpose(means), "o-", color=_FINE, markersize=3, label="local mean")
    ax.set_ylim(-4, 4.8)
    ax.legend(loc="upper right", fontsize="small", edgecolor="none")
    _label(ax, "Residuals should stay level", "outcome", "normal score")


def _ranks(ax: "plt.Axes", data: Plotted) -> None:
    uniform = np.asarray(data.uniform)
    values = uniform[np.isfinite(uniform)]
    bins = 32 if len(values) >= 2000 else 16 if len(values) >= 200 else 8
    ax.hist(values, bins, range=(0, 1), density=True, color=_FINE, rwidth=0.85)
    ax.axhline(1, color="0.2", linewidth=0.8)
    _label(ax, "Ranks should be flat", "share of predictions below the outcome", "density")


def _prior(ax: "plt.Axes", data: Plotted) -> None:
    ax.plot([0, 1], [0, 1], color="0.3", linestyle="--", linewidth=1, label="prior")
    for place, (name, quantiles) in enumerate([*data.quantiles.items()][:_MOST_SITES]):
        levels = np.linspace(0, 1, 101)
        drawn = ax.plot(np.quantile(quantiles, levels), levels, **style.line(place))[0]
        style.name(drawn, name, "site")
    style.legend(ax)
    _label(ax, "Where the posterior lies in the prior", "quantile of the prior", "share below")


def _pairs(ax: "plt.Axes", data: Plotted) -> None:
    z = ndtri(np.asarray(data.uniform))
    seen = np.isfinite(z)
    others = seen.sum(1, keepdims=True) - 1
    rest = (np.nansum(z, 1, keepdims=True) - z) / np.maximum(others, 1)
    x, y = rest[seen & (others > 0)], z[seen & (others > 0)]
    some = evenly(len(x), _MOST_POINTS)
    ax.plot(x[some], y[some], ".", color=_FINE, markersize=2.5, alpha=0.5)
    _label(ax, "Residuals within a round", "mean of the round's other residuals", "normal score")


def _distances(ax: "plt.Axes", data: Plotted) -> None:
    distances = np.sort(np.asarray(data.distances))[::-1]
    ax.plot(np.arange(1, len(distances) + 1), distances, "o", color=_FINE, markersize=3)
    ax.axhline(data.most_distance, color="0.3", linestyle="--", linewidth=1, label="alarm")
    ax.set_ylim(0, 1.25 * max(data.most_distance, distances[0]))
    ax.locator_params("x", integer=True, min_n_ticks=1)
    style.legend(ax)
    _label(ax, "The agent's draws against NUTS", "element, worst first", "Kolmogorov distance")
