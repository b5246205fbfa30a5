"""Figures of a robustness study: a heat map, a grid of curves, and the curve of a sweep."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from bayesbandit.analysis.plots import curves, style
from bayesbandit.analysis.robustness.summaries import checked, summary
from bayesbandit.core.errors import DataError
from bayesbandit.core.lazy import pd, plt, xr

METRICS = {
    "regret": "Mean total regret",
    "difference": "Total regret less the baseline's",
    "p95": "95th percentile of total regret",
    "worst_5": "Mean total regret of the worst 5%",
    "stuck": "Share of runs that end stuck",
    "coverage": "Coverage of 90% intervals",
}
MOST_PANELS = 64
_IDEAL = {"difference": 0.0, "coverage": 0.9}


def heat_map(
    result: "xr.Dataset",
    metric: str = "regret",
    *,
    baseline: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    ax: "plt.Axes | None" = None,
) -> "plt.Axes":
    """Draw one column of `bb.robustness.summary`, with agents in rows and truths in columns."""
    from matplotlib.colors import CenteredNorm

    result = checked(result)
    values, errors, title = _measured(result, metric, baseline, tolerance)
    agents, truths = _agents(result), _labels(result, "truth")
    width = 2.2 + 1.15 * len(truths) + 0.075 * max(map(len, agents))
    ax = style.axes(ax, (max(width, 5.5), max(1.3 + 0.6 * len(agents), 2.6)))
    colours: dict[str, Any] = {"cmap": "YlOrBr"}
    if metric in _IDEAL:
        reach = np.nanmax(np.abs(values - _IDEAL[metric]), initial=0.1 * (metric == "coverage"))
        colours = {"cmap": "RdBu" if metric == "coverage" else "RdBu_r"}
        colours["norm"] = CenteredNorm(_IDEAL[metric], reach or 1)
    image = ax.imshow(values, aspect="auto", **colours)
    for row, column in np.ndindex(values.shape):
        value, error = float(values[row, column]), float(errors[row, column])
        shade = np.asarray(image.to_rgba(values[row, column]))
        text = _short(value, 3) + (f"\n± {_short(error, 2)}" if error > 0 else "")
        dark = np.isfinite(value) and shade[:3] @ [0.299, 0.587, 0.114] < 0.5
        ink = "white" if dark else "black"
        ax.text(column, row, text, ha="center", va="center", color=ink, fontsize="small")
    slanted: Any = {"rotation": 25, "ha": "right"} if max(map(len, truths)) > 13 else {}
    ax.set_xticks(range(len(truths)), truths, **slanted, **style.LITERAL)
    ax.set_yticks(range(len(agents)), agents, **style.LITERAL)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_xlabel(result.attrs.get("setting", "Truth"), **style.LITERAL)
    ax.set_ylabel("Agent")
    note = "\n± one standard error" if (errors > 0).any() else ""
    ax.set_title(title + note, fontsize="medium", **style.LITERAL)
    bar = ax.figure.colorbar(image, ax=ax)
    if metric == "coverage":
        bar.ax.set_ylim(top=1)
    return ax


def regret_grid(result: "xr.Dataset", *, cumulative: bool = True) -> "plt.Figure":
    """Draw the policies' regret curves, with truths in rows and problems in columns.

    With one policy, each truth has one panel, with a curve for each problem.
    """
    result = checked(result)
    truths, problems = _labels(result, "truth"), _labels(result, "problem")
    if "setting" in result.attrs:
        truths = [f"{result.attrs['setting']} = {value}" for value in truths]
    if result.sizes["policy"] == 1:
        merged = result.isel(policy=0, drop=True).rename(problem="policy")
        panels = [(f"Truth: {name}", merged.isel(truth=i)) for i, name in enumerate(truths)]
        columns = 2 if len(panels) == 4 else min(len(panels), 3)
    else:
        panels = [
            (f"Truth: {truth}\nProblem: {problem}", result.isel(truth=i, problem=j))
            for (i, truth), (j, problem) in product(enumerate(truths), enumerate(problems))
        ]
        columns = len(problems) if len(problems) > 1 else min(len(panels), 3)
    if len(panels) > MOST_PANELS:
        raise DataError(f"{len(panels)} panels are over {MOST_PANELS}. Choose some with .sel().")
    rows = -(-len(panels) // columns)
    figure, grid = plt.subplots(
        rows,
        columns,
        figsize=(2.4 + 3.3 * columns, 0.4 + 2.7 * rows),
        layout="constrained",
        sharey="row",
        squeeze=False,
    )
    style.show_once(figure)
    for place, (title, panel) in enumerate(panels):
        ax = curves.regret(panel, cumulative=cumulative, ax=grid.flat[place])
        ax.set_title(title, fontsize="medium", **style.LITERAL)
        box: Any = ax.get_legend()
        box.remove()
        if place == columns - 1:
            style.legend(ax, title=box.get_title().get_text(), outside=True)
        if place % columns:
            ax.set_ylabel("")
        if place + columns < len(panels):
            ax.set_xlabel("")
    for ax in grid.flat[len(panels) :]:
        ax.remove()
    return figure


def sweep(
    result: "xr.Dataset",
    metric: str = "regret",
    *,
    baseline: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    ax: "plt.Axes | None" = None,
) -> "plt.Axes":
    """Draw one column of the summary against the truths' names, which must be numbers."""
    result = checked(result)
    x = result["truth"].to_numpy()
    if x.dtype.kind not in "iuf" or not np.isfinite(x).all():
        raise DataError("The truths' names must be finite numbers, as from bb.robustness.sweep.")
    values, errors, title = _measured(result, metric, baseline, tolerance)
    ax, order = style.axes(ax), np.argsort(x)
    for agent, y, error in zip(_agents(result), values[:, order], errors[:, order], strict=True):
        look, half = style.line(style.count(ax, "curve")), curves.STANDARD_ERRORS * error
        (drawn,) = ax.plot(x[order], y, marker="o", markersize=4, linewidth=1.6, **look)
        style.name(drawn, agent, "curve")
        ax.fill_between(x[order], y - half, y + half, color=look["color"], alpha=0.18, linewidth=0)
    if metric in _IDEAL:
        ax.axhline(_IDEAL[metric], color="0.4", linewidth=0.8, zorder=1)
    style.finish(ax, result.attrs.get("setting", "Truth"), title)
    note = f"Bands: ±{curves.STANDARD_ERRORS} standard errors"
    style.legend(ax, title=note if np.isfinite(errors).any() else None)
    return ax


def _measured(
    result: "xr.Dataset", metric: str, baseline: Any, tolerance: Any
) -> tuple[np.ndarray, np.ndarray, str]:
    """A metric and its standard errors, shaped (agents, truths), and its name in words."""
    if metric not in METRICS:
        raise DataError(f"metric must be one of {[*METRICS]}, not {metric!r}.")
    table: pd.DataFrame = summary(result, baseline=baseline, tolerance=tolerance)
    both = table.reindex(columns=[metric, f"{metric}_se"]).to_numpy()
    values, errors = both.reshape(result.sizes["truth"], -1, 2).T
    title = METRICS[metric]
    if metric == "difference":
        title += f"\n({', '.join(map(str, table.attrs['baseline'].values()))})"
    return values, errors, title


def _agents(result: "xr.Dataset") -> list[str]:
    """Each pair of a problem and a policy, named by what tells it from the others."""
    varied = [dim for dim in ("problem", "policy") if result.sizes[dim] > 1]
    names = product(*(_labels(result, dim) for dim in varied or ("problem", "policy")))
    return [", ".join(pair) for pair in names]


def _labels(result: "xr.Dataset", dim: str) -> list[str]:
    return [f"{x:g}" if isinstance(x, float) else str(x) for x in result[dim].to_numpy().tolist()]


def _short(value: float, digits: int) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"
