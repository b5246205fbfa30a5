"""An agent's posterior, prior, data and predictions, in ArviZ's groups."""

import warnings
from typing import Any

import jax
import numpy as np

from bayesbandit.core.cache import per_problem
from bayesbandit.core.checks import check_count, some_seed
from bayesbandit.core.errors import BanditWarning, ModelError
from bayesbandit.core.lazy import xr
from bayesbandit.export import draws as sources
from bayesbandit.export.labels import action_names, named_axes
from bayesbandit.export.pointwise import Pointwise
from bayesbandit.export.rows import Observations, Rounds, rounds_of
from bayesbandit.modeling.model import Row
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.problem import Problem

MOST_NUMBERS = 2**28
"""The most that one group may hold."""
MOST_SEPARATE_TRIALS = 20_000
_COMFORTABLE = 2**24
_SAMPLES = ("chain", "draw")


def to_arviz(
    problem: Problem,
    observations: Observations,
    *,
    seed: int | None = None,
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    target_acceptance: float | None = None,
    pointwise: bool | None = None,
) -> Any:
    """An `InferenceData` under ArviZ 0.23, and a `DataTree` under 1.x.

    An exact posterior gives independent draws. A sampled one gives new NUTS chains on the rows,
    with `sample_stats`, and a group `particle_distance`: for each element, the largest gap between
    the distribution functions of the agent's particles and of the chains. With discrete
    parameters each chain is an independent run of SMC, and there are no `sample_stats`.

    Parameters
    ----------
    chains, draws
        By default 1,000 draws in each chain, or as few as 250 if the log or the model is large.
    warmup, target_acceptance
        For NUTS.
    pointwise
        Whether to include `log_likelihood` and `posterior_predictive`. By default they are left
        out, with a warning, only if they would hold over 2**28 numbers.
    """
    seed = some_seed(seed)
    check_count("chains", chains, 1)
    check_count("draws", 1 if draws is None else draws, 1)
    model, rng = problem.traced, np.random.default_rng(seed)
    belief, rows = observations.belief, observations.rows
    with problem.precision():
        keys, rounds, entries = jax.random.split(as_key(seed_words(seed)), 3), None, 0
        if rows is not None:
            rounds = rounds_of(
                rows, rng, np.inf if rows.weight.sum() <= MOST_SEPARATE_TRIALS else 1
            )
            entries = max(len(rounds.count), sum(int(x.sum()) for x in rounds.rows.seen.values()))
        size = model.size(model.parameters + model.derived)
        draws, pointwise = _sizes(size, entries, chains, draws, pointwise)
        layout, groups = _Layout(problem, chains, draws), {}

        if problem.posterior.method == "conjugate":
            flat = sources.independent_draws(problem, belief, keys[0], chains * draws)
            sampler = "independent draws"
        else:
            settings = sources.nuts_settings(
                problem,
                chains=chains,
                draws=draws,
                warmup=warmup,
                target_acceptance=target_acceptance,
            )
            run = sources.chains_on(problem, observations.weighted, keys[0], settings)
            sampler = "NUTS" if run.sample_stats else "SMC"
            flat = {n: x.reshape(chains * draws, *x.shape[2:]) for n, x in run.draws.items()}
            stats = {name: (_SAMPLES, x) for name, x in run.sample_stats.items()}
            groups["sample_stats"] = layout.dataset(stats)
            gaps = sources.particle_gaps(problem, belief, run.draws)
            groups["particle_distance"] = layout.dataset(
                {name: (layout.dims(name), x) for name, x in gaps.items()}
            )
        groups["posterior"] = layout.parameters(flat, chains)
        groups["posterior"].attrs |= {
            "sampler": sampler,
            "agent_inference": problem.inference.name,
        }
        groups["prior"] = layout.parameters(sources.prior_draws(problem, keys[1], draws), 1)
        if rounds is not None:
            groups |= layout.data(rounds, observations.kept[rounds.sources])
            if pointwise:
                groups |= layout.predictions(
                    rounds, *per_problem(Pointwise)(problem)(keys[2], rng, flat, rounds)
                )
    return _container({name: group for name, group in groups.items() if group.data_vars})


def _sizes(
    size: int, entries: int, chains: int, draws: int | None, pointwise: bool | None
) -> tuple[int, bool]:
    """The draws in a chain, and whether there is room for a prediction of every entry."""
    if draws is None:
        widest = max(size, 0 if pointwise is False else entries)
        draws = int(np.clip(_COMFORTABLE // (chains * widest) // 50 * 50, 250, 1000))
    if (needed := chains * draws * max(size, entries if pointwise else 0)) > MOST_NUMBERS:
        raise ModelError(
            f"{chains} chains of {draws:,} draws need {needed:,} numbers in one group, over the "
            f"limit of {MOST_NUMBERS:,}. Ask for fewer draws= or chains=."
        )
    if pointwise is None and chains * draws * entries > MOST_NUMBERS:
        warnings.warn(
            f"log_likelihood and posterior_predictive were left out: {entries:,} entries are too "
            f"many for {chains * draws:,} draws. Pass fewer draws=, or pointwise=False.",
            BanditWarning,
            stacklevel=4,
        )
        return draws, False
    return draws, pointwise is not False


class _Layout:
    """The dimensions and coordinates of each group."""

    def __init__(self, problem: Problem, chains: int, draws: int) -> None:
        self.problem, self.model, self.shape = problem, problem.traced, (chains, draws)
        self.axes, self.names = named_axes(problem), action_names(problem)
        self.labels = dict(pair for axes in self.axes.values() for pair in axes.values())

    def dims(self, site: str) -> tuple[str, ...]:
        named = {axis: name for axis, (name, _) in self.axes.get(site, {}).items()}
        return tuple(
            named.get(i, f"{site}_dim_{i}") for i in range(len(self.model.sites[site].shape))
        )

    def dataset(self, variables: dict[str, Any], coords: Any = None) -> "xr.Dataset":
        data = xr.Dataset(variables, coords, {"inference_library": "bayesbandit"})
        data = data.assign_coords(
            {d: self.labels.get(str(d), np.arange(n)) for d, n in data.sizes.items()}
        )
        # NumPyro's scopes put slashes in names, which NetCDF reads as groups.
        return data.rename({n: str(n).replace("/", ".") for n in data.variables if "/" in str(n)})

    def parameters(self, draws: sources.Draws, chains: int) -> "xr.Dataset":
        return self.dataset(
            {
                name: (_SAMPLES + self.dims(name), x.reshape(chains, -1, *x.shape[1:]))
                for name, x in sources.with_derived(self.problem, draws).items()
            }
        )

    def data(self, rounds: Rounds, kept: np.ndarray) -> dict[str, "xr.Dataset"]:
        rows, given = rounds.rows, self.model.contexts.unpack(rounds.rows.context)
        y = rows.y if rounds.successes is None else dict.fromkeys(rows.y, rounds.successes)
        columns = {n if n == "context" else f"context_{n}": x for n, x in given.items()}
        if not (encoding := self.problem.actions.encoding).selects:
            columns["action"] = self.names[rows.action] if encoding.has_arms else rows.action
        if rounds.successes is not None:
            columns["trials"] = rounds.count
        if self.problem.half_life:
            columns["weight"] = kept
        constants: dict[str, Any] = {
            name: (("row", *(f"{name}_dim_{axis}" for axis in range(x.ndim - 1))), x)
            for name, x in columns.items()
        }
        if encoding.selects:
            row, place = np.nonzero(rows.action)
            constants |= {"step_row": ("step", row), "step_edge": ("step", self.names[place])}
        return {
            "observed_data": self._outcomes(rows, {n: x[rows.seen[n]] for n, x in y.items()}, ()),
            "constant_data": self.dataset(constants),
        }

    def predictions(
        self, rounds: Rounds, density: np.ndarray, y: sources.Draws
    ) -> dict[str, "xr.Dataset"]:
        name = self.model.outcomes[0] if len(self.model.outcomes) == 1 else "y"
        by_row = (*_SAMPLES, "row"), density.reshape(*self.shape, -1)
        return {
            "log_likelihood": self.dataset({name: by_row}),
            "posterior_predictive": self._outcomes(rounds.rows, y, self.shape),
        }

    def _outcomes(self, rows: Row, flat: sources.Draws, shape: tuple[int, ...]) -> "xr.Dataset":
        """An outcome that is always seen in full keeps its shape. Others list their entries."""
        variables, coords, samples = {}, {}, _SAMPLES[: len(shape)]
        for name in self.model.outcomes:
            seen, edgewise = rows.seen[name], self.model.edgewise(name)
            if name not in flat or not seen.any():
                continue
            if seen.all() and not edgewise:
                dims = (*samples, "row", *self.dims(name))
                variables[name] = dims, flat[name].reshape(*shape, *seen.shape)
                continue
            entry, (row, place) = f"{name}_entry", np.nonzero(seen.reshape(len(seen), -1))
            variables[name] = (*samples, entry), flat[name].reshape(*shape, -1)
            coords[f"{name}_row"] = entry, row
            if edgewise:
                coords[f"{name}_edge"] = entry, self.names[place]
            elif seen.ndim > 1:
                coords[f"{name}_place"] = entry, place
        return self.dataset(variables, coords)


def import_arviz() -> Any:
    """ArviZ, without version 0.23's announcement of its successor."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        import arviz

    return arviz


def _container(groups: dict[str, "xr.Dataset"]) -> Any:
    arviz = import_arviz()
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)
