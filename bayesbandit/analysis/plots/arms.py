"""What is believed about each arm."""

from typing import Any

import numpy as np

from bayesbandit.analysis.plots import style
from bayesbandit.core.errors import DataError
from bayesbandit.core.lazy import pd, plt

MOST_ARMS = 1000
_LONGEST_LABEL = 48


def intervals(table: "pd.DataFrame", *, ax: "plt.Axes | None" = None) -> "plt.Axes":
    """Draw one row an arm, in the table's order: a dot at `mean` on a bar from `lower` to `upper`.

    `table` is indexed by the arms' labels. With a column `probability_best`, that is written on
    the right and the likeliest arm stands out. A new figure grows with the arms, up to 1,000.
    """
    mean, lower, upper, best = _columns(table)
    count = len(table)
    row_inches, points = (0.3, 10) if count <= 20 else (0.19, 8) if count <= 80 else (0.125, 6.5)
    ax = style.axes(ax, (7.0, 1.3 + row_inches * count))
    rows = np.arange(count)
    leading = np.zeros(count, bool) if best is None else best == np.fmax.reduce(best)
    colours = np.where(leading, style.COLOURS[1], style.COLOURS[0]).tolist()

    ax.hlines(rows, lower, upper, colors=colours, linewidth=points / 4, alpha=0.6)
    ax.scatter(mean, rows, c=colours, s=points**2 / 3, zorder=3)
    labels = [_shortened(str(label)) for label in table.index]
    ax.set_yticks(rows, labels, fontsize=points, **style.LITERAL)
    ax.set_ylim(count - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.tick_params(axis="x", labeltop=count > 40)
    style.finish(ax, "Mean and interval", "Arm")
    if best is not None:
        beside: dict[str, Any] = {"textcoords": "offset points", "ha": "right", "fontsize": points}
        for row, chance, leads in zip(rows, best, leading, strict=True):
            ax.annotate(
                _percentage(chance),
                (1, row),
                (4 * points, 0),
                xycoords=("axes fraction", "data"),
                va="center",
                fontweight="bold" if leads else "normal",
                **beside,
                **style.LITERAL,
            )
        ax.annotate("P(best)", (1, 1), (4 * points, 3), xycoords="axes fraction", **beside)
    return ax


def _columns(table: Any) -> list[Any]:
    if not isinstance(table, pd.DataFrame):
        raise DataError(f"Expected a DataFrame with one row an arm, not {type(table).__name__}.")
    needed = ["mean", "lower", "upper"]
    if missing := [name for name in needed if name not in table]:
        raise DataError(f"The table lacks the columns {missing}; it has {list(table.columns)}.")
    if not 1 <= len(table) <= MOST_ARMS:
        raise DataError(f"The table must have from 1 to {MOST_ARMS} arms, not {len(table)}.")
    try:
        columns = [
            table[name].to_numpy(dtype=float) if name in table else None
            for name in (*needed, "probability_best")
        ]
    except (TypeError, ValueError) as error:
        raise DataError(f"The table's columns must hold numbers: {error}") from error
    if (crossed := table["lower"] > table["upper"]).any():
        raise DataError(f"The arm {crossed.idxmax()!r} has lower above upper.")
    return columns


def _shortened(label: str) -> str:
    """Cut the middle from a long label, which would leave no room for the bars."""
    half = _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[:half]}…{label[1 - half :]}"


def _percentage(chance: float) -> str:
    if np.isnan(chance):
        return ""
    return "<0.1%" if chance < 0.001 else ">99.9%" if chance > 0.999 else f"{chance:.1%}"
