"""Convex programmes for the comparator: by cvxpy, or from values and gradients alone."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesbandit.actions.regions.domains import Domain
from bayesbandit.core.errors import BanditWarning, ModelError
from bayesbandit.core.lazy import cp
from bayesbandit.numerics.solving import LOCK, solve_least

Tangent = tuple[np.ndarray, float, np.ndarray]
"""A point, the function's value there and a subgradient."""

ACCURACY = 1e-6
"""The gap at which the search stops, as a share of how much the function varies."""


NUDGE = 1e-4
"""Differences are taken this share of the way to the middle, to stay inside and off kinks."""


def probes(domain: Domain) -> list[np.ndarray]:
    """The centre and four points around it, whose values show how much a function varies."""
    steps = domain.directions(np.random.default_rng(0), 2) * domain.inner_radius / 2
    return [domain.center, *(domain.center + steps), *(domain.center - steps)]


class Grain(NamedTuple):
    """What rounding allows, where the points or the values are large beside their spread."""

    step: float
    """The least step of a difference, as a share of the inner radius."""
    error: float
    """What rounding does to a tangent across the domain, as a share of the function's value."""

    @property
    def accuracy(self) -> float:
        """`ACCURACY`, or less of it where the steps are long."""
        return max(ACCURACY, self.step)

    @classmethod
    def of(cls, value: Callable[[np.ndarray], float], domain: Domain) -> "Grain":
        values = np.array([value(point) for point in probes(domain)])
        offset = np.abs(values).max() / (np.ptp(values) or np.inf)
        step = min(2e-12 * max(offset, np.abs(domain.center).max() / domain.inner_radius), 1e-3)
        return cls(step, 5e-16 / max(step, NUDGE / 200))


def level_method(
    value: Callable[[np.ndarray], float],
    tangent: Callable[[np.ndarray, float], Tangent],
    domain: Domain,
    grain: Grain,
) -> np.ndarray:
    """Minimise a convex function, smooth or not, until its tangents prove the answer.

    The tangents so far lie below the function, so the least of their maximum bounds the minimum.
    The next point is the nearest at which they allow the gap to that bound to be halved.
    `tangent(point, nudge)` is taken the share `nudge` of the way from `point` to the middle.
    """
    points = probes(domain)
    values = [value(point) for point in points]
    typical, point, tangents = float(np.median(values)), domain.center, []
    nudge, gaps = NUDGE, [np.inf] * 4
    for _ in range(200 + 30 * domain.dim):
        tangents.append(tangent(point, nudge))
        points.append(tangents[-1][0])
        values.append(tangents[-1][1])
        best, least = points[np.argmin(values)], min(values)
        rounding = grain.error * abs(least)
        scale = max(typical - least, rounding) or max(values) - least or 1.0
        slopes, heights = _supporting(
            tangents, np.array(points), np.array(values), best, scale, grain
        )
        gap, corner, point = _step(slopes / scale, (heights - least) / scale, best, domain)
        if gap * scale <= grain.accuracy * scale + rounding:
            return best if least <= value(corner) else corner
        if gaps[-4] * 0.9 < gap < 100 * nudge:
            nudge = max(nudge / 10, ACCURACY / 10)  # The answer is nearer a wall than the nudge.
        gaps.append(gap)
        points += [corner, point]
        values += [value(corner), value(point)]
    warnings.warn(
        f"The best fixed point was found only to within {gap * scale:.3g} of its total cost, "
        "so regret may be understated by as much.",
        BanditWarning,
        stacklevel=4,
    )
    return points[np.argmin(values)]


def _supporting(
    tangents: list[Tangent],
    points: np.ndarray,
    values: np.ndarray,
    best: np.ndarray,
    scale: float,
    grain: Grain,
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes, and the heights at `best`, of the tangents that lie below every value seen.

    A difference taken across a kink spoils a tangent now and then; many mean a faulty cost.
    """
    where, there, slopes = (np.array(part) for part in zip(*tangents, strict=True))
    heights = there + ((best - where) * slopes).sum(axis=1)
    rises = slopes @ (points - best).T
    noise = grain.accuracy * (scale + np.abs(rises))
    noise += 10 * grain.error * (np.abs(values) + np.abs(there)[:, None])
    sound = (heights[:, None] + rises <= values + noise).all(axis=1)
    if not sound.any() or (~sound).sum() > 3 + len(sound) // 4:
        raise ModelError(
            "The total cost dips below its own tangents: the costs are not convex, "
            "or the gradient given is not theirs."
        )
    return slopes[sound], heights[sound]


def _step(
    slopes: np.ndarray, heights: np.ndarray, best: np.ndarray, domain: Domain
) -> tuple[float, np.ndarray, np.ndarray]:
    """How far below zero the tangents reach, where they do, and the point to try next."""
    sizes = np.maximum(1.0, np.linalg.norm(slopes, axis=1) * domain.outer_radius)
    with LOCK:
        x, inside = domain.as_cvxpy()
        level, planes = cp.Variable(), (slopes / sizes[:, None]) @ (x - best) + heights / sizes
        gap = -solve_least(level, [*inside, planes <= level / sizes], "the best fixed point")
        corner = point = domain.project(np.asarray(x.value))
        if gap > ACCURACY:
            distance = cp.norm((x - best) / domain.outer_radius)
            solve_least(distance, [*inside, planes <= -gap / 2 / sizes], "the best fixed point")
            point = domain.project(np.asarray(x.value))
    return gap, corner, point
