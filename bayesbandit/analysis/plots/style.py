"""The look that all figures share. Nothing here changes matplotlib's global settings."""

from functools import partial
from typing import Any

from bayesbandit.core.lazy import plt

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999933")
"""Okabe and Ito's colour-blind-safe set, with olive for its yellow, which is faint on white."""

DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (9, 3)))

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Properties that make matplotlib show a user's text as it is."""

_MOST_INSIDE = 8
_LEGEND_ROWS = 18
_LONGEST_INSIDE = 32


def axes(ax: "plt.Axes | None", size: tuple[float, float] = (7.0, 4.4)) -> "plt.Axes":
    """The Axes given, or those of a new figure of `size` inches."""
    if ax is not None:
        return ax
    return plt.subplots(figsize=size, layout="constrained")[1]


def line(place: int) -> dict[str, Any]:
    """The colour and dashes of the curve at `place`. The first 48 all differ."""
    lap, colour = divmod(place, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": DASHES[lap % len(DASHES)]}


def name(drawn: "plt.Line2D", text: object, kind: str) -> None:
    """List a line in the legend as `text`."""
    drawn.set_label(str(text))
    drawn.set_gid(f"bayesbandit-{kind}-{count(drawn.axes, kind)}")


def count(ax: Any, kind: str) -> int:
    """How many named lines of a kind the Axes hold, so that a second call goes on in new styles."""
    return sum(_is_named(drawn, kind) for drawn in ax.lines)


def legend(ax: "plt.Axes", *, title: str | None = None, outside: bool = False) -> None:
    """List the named lines and whatever the user labelled, beside the Axes if they are many."""
    named = [drawn for drawn in ax.lines if _is_named(drawn)]
    others = [artist for artist in ax.get_legend_handles_labels()[0] if artist not in named]
    handles = [*named, *others]
    if not handles:
        return
    labels = [str(handle.get_label()) for handle in handles]
    where: dict[str, Any] = {}
    if outside or len(labels) > _MOST_INSIDE or max(map(len, labels)) > _LONGEST_INSIDE:
        columns = -(-len(labels) // _LEGEND_ROWS)
        where = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "ncols": columns}
    box = ax.legend(
        handles,
        labels,
        title=title,
        title_fontsize="small",
        fontsize="small",
        alignment="left",
        handlelength=2.6,
        edgecolor="none",
        **where,
    )
    for text in box.get_texts()[: len(named)]:
        text.set(**LITERAL)


def finish(ax: "plt.Axes", x: str, y: str, *, grid: Any = "both") -> None:
    """Label the axes, and lighten the frame."""
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    if grid:
        ax.grid(axis=grid, color="0.9", linewidth=0.7)


def _is_named(drawn: "plt.Line2D", kind: str = "") -> bool:
    return (drawn.get_gid() or "").startswith(f"bayesbandit-{kind}")


def show_once(figure: "plt.Figure") -> None:
    """A notebook shows a cell's value, and then each open figure. So showing closes this one."""
    vars(figure)["_ipython_display_"] = partial(_show_and_close, figure)


def _show_and_close(figure: "plt.Figure") -> None:
    from IPython.display import display

    del vars(figure)["_ipython_display_"]
    plt.close(figure)
    display(figure)
