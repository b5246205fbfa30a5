"""Projected gradient descent, from gradients or from the cost of each play alone."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.actions.regions.domains import Domain
from bayesbandit.core.checks import positive, reals
from bayesbandit.core.errors import BanditWarning, ModelError
from bayesbandit.online.arguments import Schedule, scheduled
from bayesbandit.online.costs import CostSequence

Plays = Iterator[tuple[np.ndarray, np.ndarray]]
"""Each round's points and their costs: one row a run, or one that all runs share."""


@dataclass(frozen=True)
class GradientDescent:
    """Step against each cost's gradient and project back, from `start` or the domain's centre.

    With gradients no longer than `lipschitz` (G) and a diameter D, the step is D / (G sqrt T), or
    D / (G sqrt t) if `anytime`. Or give `step`, a number or a function of the round.
    """

    lipschitz: float | None = None
    _: KW_ONLY
    anytime: bool = False
    step: Schedule | None = None
    start: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.step is None and self.lipschitz is not None:
            positive("lipschitz", self.lipschitz)
        elif self.step is not None and self.lipschitz is None and not self.anytime:
            scheduled("step", self.step, 1)
        else:
            raise ModelError(
                "Give either lipschitz, a bound on the gradients' norm, or a step of your own. "
                "anytime=True goes with lipschitz."
            )

    def plays(self, costs: CostSequence, domain: Domain, runs: int, seed: int) -> Plays:
        """Check the pairing at once, and play as the result is read."""
        point = domain.center if self.start is None else reals("start", self.start, ModelError)
        if point.shape != (domain.size,):
            raise ModelError(f"start must have {domain.size} entries, not shape {point.shape}.")
        inside = domain.project(point)
        if np.linalg.norm(inside - point) > 1e-4 * domain.diameter:
            raise ModelError(f"start is outside the domain; the nearest point is {inside}.")
        return self._descend(costs, domain, inside[None])

    def _descend(self, costs: CostSequence, domain: Domain, x: np.ndarray) -> Plays:
        limit, steepest = self.lipschitz or math.inf, 0.0
        for t in range(1, costs.horizon + 1):
            yield x, costs.values(x, np.array([t - 1]))
            slope = costs.slope(x[0], t - 1, domain)
            if slope @ slope > limit**2:
                # The part across a flat domain is projected away, so it does not count.
                steepest = max(steepest, float(np.linalg.norm(domain.basis @ slope)))
            if self.step is None:
                step = domain.diameter / limit / math.sqrt(t if self.anytime else costs.horizon)
            else:
                step = scheduled("step", self.step, t)
            x = domain.nearest(x - step * slope)
        _warn_if_beyond("A gradient's norm", steepest, "lipschitz", limit)


class StepSettings(NamedTuple):
    """The settings of bandit gradient descent."""

    delta: float
    """How far each play is from the current centre."""
    alpha: float
    """The share by which the domain is shrunk, to leave room for that."""
    step: float


@dataclass(frozen=True)
class BanditGradientDescent:
    """Play a random step away from a centre, and move the centre by the cost of that play.

    It is tuned from the horizon, the domain and `cost_bound`, a bound on |cost|; more tightly if
    `lipschitz` bounds the gradients' norm. `delta`, the distance of a play from the centre, and
    `step`, by which cost × direction is multiplied, override the tuned values.
    """

    cost_bound: float
    _: KW_ONLY
    lipschitz: float | None = None
    delta: float | None = None
    step: float | None = None

    def __post_init__(self) -> None:
        positive("cost_bound", self.cost_bound)
        for name in ("lipschitz", "delta", "step"):
            if getattr(self, name) is not None:
                positive(name, getattr(self, name))

    def tuning(
        self, dim: int, inner_radius: float, outer_radius: float, horizon: int
    ) -> StepSettings:
        """The settings for a domain between two balls, which keep every play inside it."""
        d, r, R, C, T = dim, inner_radius, outer_radius, self.cost_bound, horizon
        step = self.step or R / (C * math.sqrt(T))
        if self.delta is not None:
            if self.delta >= r:
                raise ModelError(f"delta must be below the domain's inner radius, {r:.6g}.")
            return StepSettings(self.delta, self.delta / r, step)
        if self.lipschitz is None:
            shortest = (3 * R * d / (2 * r)) ** 2
            delta, alpha = math.cbrt(r * (R * d) ** 2 / (12 * T)), (shortest / T) ** (1 / 6)
        else:
            shortest = (R * d * C / (3 * r * (self.lipschitz * r + C))) ** 2
            alpha = (shortest / T) ** (1 / 4)
            delta = alpha * r
        if alpha > 1:
            raise ModelError(
                f"On this domain bandit gradient descent is tuned only for {math.ceil(shortest):,} "
                f"rounds or more, not {T:,}. Give more rounds, or a delta below {r:.6g}."
            )
        return StepSettings(delta, alpha, step)

    def plays(self, costs: CostSequence, domain: Domain, runs: int, seed: int) -> Plays:
        """Check the pairing at once, and play as the result is read."""
        tuning = self.tuning(domain.dim, domain.inner_radius, domain.outer_radius, costs.horizon)
        return self._descend(costs, domain, runs, np.random.default_rng(seed), tuning)

    def _descend(
        self,
        costs: CostSequence,
        domain: Domain,
        runs: int,
        rng: np.random.Generator,
        how: StepSettings,
    ) -> Plays:
        # The centre is `kept` of the way from the domain's own to `anchor`, a point of the domain.
        kept, anchor, largest = 1 - how.alpha, np.tile(domain.center, (runs, 1)), 0.0
        for round in range(costs.horizon):
            direction = domain.directions(rng, runs)
            x = kept * anchor + how.alpha * domain.center + how.delta * direction
            paid = costs.values(x, np.full(runs, round))
            yield x, paid
            largest = max(largest, np.abs(paid).max())
            if kept:
                anchor = domain.nearest(anchor - how.step / kept * paid[:, None] * direction)
        _warn_if_beyond("A cost's size", largest, "cost_bound", self.cost_bound)


def _warn_if_beyond(what: str, seen: float, setting: str, limit: float) -> None:
    if seen > limit * (1 + 1e-6):
        warnings.warn(
            f"{what} reached {seen:.6g}, above {setting}={limit:.6g}. The regret is as measured, "
            "but its bound does not apply.",
            BanditWarning,
            stacklevel=5,
        )
