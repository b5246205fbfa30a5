"""A polytope as dense rows with a first vertex, and the listing of small sets, in NumPy."""

from typing import NamedTuple

import numpy as np
import scipy

from bayesbandit.actions.regions.conic import ConicSet
from bayesbandit.actions.regions.survey import Survey

MOST_COLUMNS = 200
MOST_ENTRIES = 200_000
"""Past either size, dense pivots lose to HiGHS's sparse ones."""

MOST_CANDIDATES = 1024

_MOST_BASES = 20_000
_MOST_LATTICE_POINTS = 2**16


class Polyhedron(NamedTuple):
    """The points `z = centre + scale * u` with `G @ u <= h`, which is `A @ z <= b`.

    Rows of G have unit length. The first `equalities` are independent, and hold exactly.
    """

    G: np.ndarray
    h: np.ndarray
    A: np.ndarray
    b: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    equalities: int
    start: np.ndarray
    """Independent rows that meet at a vertex, equalities first."""


def as_polyhedron(conic: ConicSet, found: Survey) -> Polyhedron | None:
    """The set's dense form, unless it is curved, has integers or free auxiliaries, or is large."""
    small = conic.columns <= MOST_COLUMNS and conic.columns * len(conic.b) <= MOST_ENTRIES
    if not (conic.is_polyhedron and small and np.isfinite(found.upper - found.lower).all()):
        return None
    centre, scale = found.programs.centre, found.programs.scale
    A = conic.A.toarray()
    lengths = np.linalg.norm(A * scale, axis=1)
    lengths = np.where(lengths > 0, lengths, np.inf)
    A, b = A / lengths[:, None], conic.b / lengths
    G, h = A * scale, b - A @ centre

    # A row that the bounding box cannot reach, or an empty one, never blocks a step.
    touches = np.flatnonzero(np.isfinite(lengths) & (h < 2 * np.abs(G).sum(axis=1)))
    # Nor does a repeated row; and two opposite rows are an equality.
    rows = np.c_[G, h][touches].round(13) + 0.0
    places = {row.tobytes(): place for row, place in zip(rows[::-1], touches[::-1], strict=True)}
    opposites = {(0.0 - row).tobytes() for row in rows}
    flat = [at for row, at in places.items() if at < conic.equalities or row in opposites]
    triangle, order = scipy.linalg.qr(G[flat].T, mode="r", pivoting=True)
    equal = np.array(flat, int)[order[: (np.abs(np.diag(triangle)) > 1e-11).sum()]]
    kept = np.r_[equal, np.setdiff1d(list(places.values()), flat)].astype(int)
    inside = (found.points.mean(axis=0) - centre) / scale
    start = _walk_to_vertex(G[kept], h[kept], len(equal), inside)
    if start is None:
        return None
    return Polyhedron(G[kept], h[kept], A[kept], b[kept], centre, scale, len(equal), start)


def _walk_to_vertex(
    G: np.ndarray, h: np.ndarray, equalities: int, u: np.ndarray
) -> np.ndarray | None:
    """From a feasible point, move to a wall and keep to it, until no freedom is left."""
    basis, rng = list(range(equalities)), np.random.default_rng(0)
    free = np.linalg.svd(G[:equalities])[2][equalities:].T
    while free.shape[1]:
        direction = free @ rng.normal(size=free.shape[1])
        rates, room = G @ direction, np.maximum(h - G @ u, 0)
        blocking = np.flatnonzero(rates > 1e-9)
        if not len(blocking):
            return None
        row = blocking[((room[blocking] + 1e-12) / rates[blocking]).argmin()]
        u = u + room[row] / rates[row] * direction
        free = free @ scipy.linalg.null_space(G[row][None] @ free)
        basis.append(int(row))
    return np.array(basis)


def list_vertices(shape: Polyhedron) -> np.ndarray | None:
    """Every vertex, one a row, or None if they are many or too close to tell apart.

    The search follows the edges of the polytope with its walls moved out by tiny random amounts.
    That splits each degenerate vertex into simple ones, whose neighbours one ratio test finds.
    """
    G, h, equalities = shape.G, shape.h, shape.equalities
    rows, columns = G.shape
    shift = np.random.default_rng(0).uniform(1e-9, 2e-9, rows) * (np.arange(rows) >= equalities)
    first = np.linalg.solve(G[shape.start], h[shape.start])
    start = _walk_to_vertex(G, h + shift, equalities, first)
    if start is None:
        return None
    waiting = [tuple(sorted(start.tolist()))]
    seen, corners = set(waiting), {}
    while waiting:
        basis = np.array(waiting.pop())
        inverse = np.linalg.inv(G[basis])
        slack = h - G @ (inverse @ h[basis])
        # The list is complete only if each basis is also a vertex with the walls put back.
        if slack.min() < -1e-12:
            return None
        corners[(slack < 1e-12).tobytes()] = basis
        if len(corners) > MOST_CANDIDATES or len(seen) > _MOST_BASES:
            return None
        room = slack + shift - G @ (inverse @ shift[basis])
        rates = -G @ inverse[:, equalities:]
        rates[basis] = 0
        steps = np.where(rates > 1e-10, room[:, None] / np.maximum(rates, 1e-10), np.inf)
        if not np.isfinite(steps.min(axis=0, initial=np.inf)).all():
            return None
        neighbours = np.tile(basis, (columns - equalities, 1))
        np.fill_diagonal(neighbours[:, equalities:], steps.argmin(axis=0))
        new = [n for n in map(tuple, np.sort(neighbours).tolist()) if n not in seen]
        seen.update(new)
        waiting += new
    bases = np.array(list(corners.values()))
    points = shape.centre + shape.scale * np.linalg.solve(G[bases], h[bases, None])[..., 0]
    slack = shape.b[bases, None] - shape.A[bases] @ points[..., None]
    return points + shape.scale * np.linalg.solve(G[bases], slack)[..., 0]


def list_lattice(conic: ConicSet, found: Survey) -> np.ndarray | None:
    """Every point of a small set of whole vectors that has linear rows and no auxiliaries."""
    if conic.cones or conic.columns > conic.size or not conic.whole.all():
        return None
    counts = np.round(found.upper - found.lower) + 1
    if np.log2(counts).sum() > np.log2(_MOST_LATTICE_POINTS) + 1e-9:
        return None
    strides = np.cumprod(counts) / counts
    points = np.round(found.lower) + np.arange(counts.prod())[:, None] // strides % counts
    scaled = found.programs.scaled
    for row in range(len(scaled.b)):
        slack = scaled.b[row] - (points - found.programs.centre) @ scaled.A[[row]].toarray()[0]
        points = points[(np.abs(slack) if row < scaled.equalities else -slack) <= 1e-9]
    return points if 0 < len(points) <= MOST_CANDIDATES else None
