"""Routes on a map of their network."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from bayesbandit.actions.paths.space import Paths
from bayesbandit.analysis.plots import style
from bayesbandit.core.errors import DataError
from bayesbandit.core.lazy import plt


def route(paths: Paths, routes: Mapping[str, Any], *, ax: "plt.Axes | None" = None) -> "plt.Axes":
    """Draw named routes over the network, whose nodes need the attributes `x` and `y`.

    A route is a tuple of edges, as in a decision, or its nodes. Each is drawn narrower than the
    one before, so that all can be seen where they share a road. Edges are straight lines.
    """
    from matplotlib.patheffects import withStroke

    if not isinstance(paths, Paths):
        raise DataError(f"A map needs a Paths, not {type(paths).__name__}.")
    if not isinstance(routes, Mapping):
        raise DataError('routes must map names to routes, as in {"best": decision.action}.')
    where = _positions(paths)
    stops = {name: _stops(paths, name, edges) for name, edges in routes.items()}

    ax = style.axes(ax, (7.5, 6.0))
    # One line broken by NaNs is far quicker to draw than a collection of segments.
    gap = (np.nan, np.nan)
    roads = np.array([(where[u], where[v], gap) for u, v, *_ in paths.edges]).reshape(-1, 2)
    ax.plot(*roads.T, color="0.78", linewidth=np.clip(30 / paths.size**0.5, 0.25, 1.2), zorder=1)
    widths = np.linspace(min(2.8 * len(stops), 10.0), 1.8, len(stops))
    for (name, nodes), width in zip(stops.items(), widths, strict=True):
        (drawn,) = ax.plot(
            *np.array([where[node] for node in nodes]).T,
            linewidth=width,
            solid_capstyle="round",
            path_effects=[withStroke(linewidth=width + 1.2, foreground="white")],
            **style.line(style.count(ax, "route")),
        )
        style.name(drawn, name, "route")
    trips = [*stops.values()] or [[paths.source, paths.target]]
    for role, end, marker in (("From", 0, "o"), ("To", -1, "s")):
        for node in dict.fromkeys(nodes[end] for nodes in trips):
            (drawn,) = ax.plot(*where[node], marker, color="black", mfc="white", mew=1.6, ms=9)
            style.name(drawn, f"{role} {node}", "end")
    ax.set_aspect("equal", adjustable="datalim")
    ax.locator_params(nbins=6)
    style.finish(ax, "x", "y", grid=None)
    style.legend(ax, outside=True)
    return ax


def _positions(paths: Paths) -> dict[Hashable, tuple[float, float]]:
    """The coordinates of every node that an edge touches."""
    where = {}
    for node, degree in paths.graph.degree:
        if not degree:
            continue
        data = paths.graph.nodes[node]
        try:
            where[node] = float(data["x"]), float(data["y"])
        except (KeyError, TypeError, ValueError):
            where[node] = np.nan, np.nan
    placed = np.isfinite(list(where.values())).all(axis=1)
    if not placed.all():
        raise DataError(
            "A map needs coordinates: numbers in the node attributes 'x' and 'y'. They are "
            f"missing on {(~placed).sum()} of {len(where)} nodes, such as "
            f"{list(where)[placed.argmin()]!r}."
        )
    return where


def _stops(paths: Paths, name: str, edges: Any) -> list[Hashable]:
    try:
        travelled = paths.encoding.canonical(edges)
    except DataError as error:
        raise DataError(f"The route {name!r} cannot be drawn. {error}") from None
    return [travelled[0][0], *(edge[1] for edge in travelled)]
