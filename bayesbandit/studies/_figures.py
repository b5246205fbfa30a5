"""What the studies' own figures share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.analysis.plots import style
from bayesbandit.core.lazy import plt

BANDS = "Bands: ±2 standard errors"


def panels(count: int = 1, width: float = 7.0, **settings: Any) -> Any:
    """The Axes of a new figure, side by side, in the look of `bb.plots`."""
    axes = plt.subplots(1, count, figsize=(width, 4.4), layout="constrained", **settings)[1]
    for ax in np.atleast_1d(axes):
        ax.set_prop_cycle(color=style.COLOURS)
        style.finish(ax, "", "")
    return axes


def band(ax: Any, x: ArrayLike, mean: ArrayLike, error: ArrayLike, label: str, **look: Any) -> None:
    """A curve in a band of two standard errors."""
    x, mean, error = np.broadcast_arrays(x, mean, error)
    colour = ax.plot(x, mean, label=label, linewidth=1.6, **look)[0].get_color()
    ax.fill_between(x, mean - 2 * error, mean + 2 * error, color=colour, alpha=0.18, linewidth=0)


def legend(ax: Any, title: str | None = BANDS, **where: Any) -> None:
    """List what was labelled."""
    look = {"title_fontsize": "small", "fontsize": "small", "alignment": "left"}
    ax.legend(title=title, edgecolor="none", **look, **where)


def log_spaced(first: int, last: int) -> np.ndarray:
    """A few hundred rounds, evenly spread on a logarithmic axis."""
    return np.unique(np.geomspace(min(first, last), last, 300).round().astype(int))
