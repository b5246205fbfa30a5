"""The bounding box of a set, and units in which solvers can be trusted on it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesbandit.actions.regions.branching import NoAnswer
from bayesbandit.actions.regions.conic import EMPTY, ConicSet
from bayesbandit.actions.regions.programs import Programs
from bayesbandit.actions.regions.units import balance
from bayesbandit.core.errors import ModelError

_STRETCHES = 2.0 ** np.array([-14, 14, -28, 28, -42, 42])
"""The first guess of a curved set's size may be far off, so these multiples are tried too."""

_ZOOM, _PASSES = 1e-6, 6


class Survey(NamedTuple):
    """The extent of a set. Auxiliary entries that were not bounded have infinite bounds."""

    programs: Programs
    lower: np.ndarray
    upper: np.ndarray
    points: np.ndarray
    """Feasible z, one a row, among which each finite bound is reached."""


def survey(conic: ConicSet) -> Survey:
    """Find the bounding box, and refuse a set that is empty or unbounded."""
    origin, unknown = np.zeros(conic.columns), np.full(conic.columns, np.nan)
    first = _in_units(conic, origin, unknown)
    try:
        return _settle(conic, first)
    except ModelError:
        guess = np.where(np.arange(conic.columns) < conic.size, first.scale, np.nan)
        for stretch in _STRETCHES if conic.cones and not conic.whole.any() else ():
            with suppress(ModelError):
                found = _settle(conic, _in_units(conic, origin, stretch * guess))
                if (found.lower < found.upper)[: conic.size].any():
                    return found
        raise


def _settle(conic: ConicSet, programs: Programs) -> Survey:
    """Find the box again and again, until it is found in units that suit it."""
    # Only the simplex method needs bounds on auxiliary entries.
    columns = range(conic.columns if conic.is_polyhedron else conic.size)
    for _ in range(_PASSES):
        found = _extent(programs, columns)
        centre, half = _box(found, programs.scale)
        fixed = np.isfinite(found.upper - found.lower) & np.isnan(half)
        if (unsure := fixed & ~conic.whole).any():
            close = _ZOOM * np.maximum(programs.scale, np.abs(centre))
            half[unsure] = _closer_look(conic, centre, np.where(unsure, close, half), unsure)
        ratio, shift = np.array([half, np.abs(centre - programs.centre)]) / programs.scale
        programs = _in_units(conic, centre, half)
        if not ((ratio < 0.02) | (ratio + shift > 1e3))[~conic.whole].any():
            lower, upper = (np.where(fixed, centre, end) for end in (found.lower, found.upper))
            return Survey(programs, lower, upper, found.points)
    raise ModelError("The region could not be bounded: its size changes with the solver's units.")


def _closer_look(
    conic: ConicSet, centre: np.ndarray, scale: np.ndarray, unsure: np.ndarray
) -> np.ndarray:
    """Half the widths of entries that seemed to have none, or NaN where that still seems so."""
    programs = _in_units(conic, centre, scale)
    try:
        found = _extent(programs, np.flatnonzero(unsure))
    except ModelError as error:
        if str(error) == EMPTY:
            raise
        return np.full(unsure.sum(), np.nan)  # A set with no inside can stall the solver.
    # A row passes the noise of its larger terms on to its smaller ones.
    inverse = abs(programs.scaled.A)
    inverse.data = 1 / inverse.data
    return _box(found, programs.scale * inverse.max(axis=0).toarray().ravel())[1][unsure]


def _in_units(conic: ConicSet, centre: np.ndarray, half: np.ndarray) -> Programs:
    """With the scales in `half` where they are not NaN."""
    if not conic.cones:
        return Programs(conic, centre, balance(conic, centre, np.where(conic.whole, 1, half))[1])
    # A huge idle limit stalls Clarabel, so it is brought nearer, yet still far beyond the box.
    rows, b = slice(conic.equalities, conic.equalities + conic.inequalities), conic.b.copy()
    b[rows] = np.fmin(b[rows], conic.A[rows] @ centre + 1e4 * (abs(conic.A[rows]) @ half))
    evened, scale = balance(replace(conic, b=b), centre, half)
    return Programs(evened, centre, scale)


def _box(found: Survey, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre, and half of each width; NaN if that is unknown or within the solver's noise."""
    boxed = np.isfinite(found.upper - found.lower)
    low, high = (np.where(boxed, x, found.points.mean(axis=0)) for x in (found.lower, found.upper))
    centre, half = (low + high) / 2, (high - low) / 2
    noise = (1e-7 if found.programs.scaled.cones else 1e-11) * unit + 1e-14 * np.abs(centre)
    return centre, np.where(half > noise, half, np.nan)


def _extent(programs: Programs, columns: Iterable[int]) -> Survey:
    conic = programs.scaled
    try:
        points = [programs.maximise(np.zeros(conic.columns))]
    except NoAnswer as error:
        reason = f"The region could not be checked. {error}"
        raise ModelError(EMPTY if error.status.startswith("infeasible") else reason) from error
    ends, trouble = np.full((2, conic.columns), np.inf), None
    for column in columns:
        for side, sign in enumerate((-1.0, 1.0)):
            try:
                points.append(programs.maximise(sign * np.eye(1, conic.columns, column)[0]))
                ends[side, column] = sign * points[-1][column]
            except NoAnswer as error:
                if column < conic.size and "unbounded" in error.status:
                    raise ModelError(
                        f"The region is unbounded: entry {column} has no "
                        f"{('lower', 'upper')[side]} bound."
                    ) from None
                # Go on: on a parabola one entry fails like this, and another shows the cause.
                trouble = error if column < conic.size else trouble
    if trouble:
        raise ModelError(f"The region could not be bounded. {trouble}") from trouble
    return Survey(programs, 0.0 - ends[0], ends[1], np.array(points))
