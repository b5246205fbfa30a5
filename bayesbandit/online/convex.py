"""Gradient methods against a sequence of convex costs."""

from collections.abc import Mapping
from itertools import islice

import numpy as np

from bayesbandit.actions.regions.domains import Domain
from bayesbandit.actions.regions.geometry import as_domain
from bayesbandit.actions.regions.space import Region
from bayesbandit.core.checks import check_count
from bayesbandit.core.errors import ModelError
from bayesbandit.core.lazy import xr
from bayesbandit.core.precision import precision
from bayesbandit.online.arguments import named
from bayesbandit.online.costs import CostSequence
from bayesbandit.online.descent import BanditGradientDescent, GradientDescent, Plays
from bayesbandit.online.stretches import stretches
from bayesbandit.simulation.results import RegretRecord, Totals, to_dataset

Descent = GradientDescent | BanditGradientDescent


def minimize(
    costs: CostSequence,
    domain: Domain | Region,
    learners: Descent | Mapping[str, Descent],
    *,
    runs: int = 1,
    seed: int = 0,
    trajectories: bool = False,
) -> "xr.Dataset":
    """Run one learner, or a dict of them by name, through every round of `costs`.

    The result has the form of `simulate`'s. Regret is against `comparator`, the point with the
    least total cost over the whole horizon. The attributes hold that cost and the domain's
    geometry, as the bounds need it. With `trajectories`, each round's `action` is kept too.

    >>> from bayesbandit.online import Box, LinearCosts
    >>> result = minimize(LinearCosts([[1.0]] * 4), Box(-1, 1), GradientDescent(1))
    >>> result.regret.values.tolist(), result.comparator.item()
    ([[1.0, 0.0, 0.0, 0.0]], -1.0)
    """
    if not isinstance(costs, CostSequence):
        raise ModelError(
            f"Wrap the costs in Costs, CvxpyCosts or LinearCosts; got {type(costs).__name__}."
        )
    entrants = named(learners, Descent, "GradientDescent(...) or BanditGradientDescent(...)")
    runs, seed = check_count("runs", runs, 1), check_count("seed", seed, 0)
    space = as_domain(domain)
    plays = {name: learner.plays(costs, space, runs, seed) for name, learner in entrants.items()}
    rounds, tallies = np.arange(costs.horizon), {}
    with precision():  # The costs may be written in JAX.
        best = costs.comparator(space)
        par = costs.values(np.broadcast_to(best, (costs.horizon, space.size)), rounds)
        for name, played in plays.items():
            tallies[name] = _tally(played, par, runs, space.size, trajectories)
    attrs = {"horizon": costs.horizon, "runs": runs, "seed": seed, "comparator_cost": par.sum()}
    for name in ("dim", "diameter", "inner_radius", "outer_radius"):
        attrs[name] = getattr(space, name)
    result = to_dataset(tallies, attrs, {"action": ("round", "entry")})
    return result.assign(comparator=("entry", best)).assign_coords(entry=np.arange(space.size))


def _tally(plays: Plays, par: np.ndarray, runs: int, size: int, trajectories: bool) -> Totals:
    kept = RegretRecord(runs, trajectories)
    for rounds in stretches(len(par), runs * size):
        points, paid = zip(*islice(plays, len(rounds)), strict=True)
        regret = np.array(paid) - par[rounds.start - 1 : rounds.stop - 1, None]
        kept.add(regret, action=np.array(points))
    next(plays, None)  # A learner gives its warnings as it ends.
    return kept.tally()
