"""Each model's posterior, against an answer found without the library.

That of `revenue_per_visitor` is in `modeling/test_outcomes.py`.
"""

import itertools

import numpy as np
import pytest
from scipy import special, stats
from shipped import BLENDS, DOSES, MODELS, PRICES, STOCK, cases, problem_of

import bayesbandit as bb
from bayesbandit.numerics.batching import run_once

U, V = (x.reshape(-1, 1) for x in np.meshgrid(*[np.linspace(-5, 5, 150)] * 2))
RELATIVE = np.log(PRICES) - np.log(PRICES).mean()


def on_grid(log_likelihoods, **sites):
    """Means and standard deviations, under a standard normal prior on `U` and `V`."""
    weight = special.softmax(log_likelihoods.sum(1) - (U**2 + V**2).ravel() / 2)
    means = {name: weight @ x.ravel() for name, x in sites.items()}
    return {k: (m, np.sqrt(weight @ (sites[k].ravel() - m) ** 2)) for k, m in means.items()}


def censored_demand(rng):
    arms = rng.integers(5, size=30)
    sold = np.minimum(rng.poisson(13 * np.exp(-2.2 * RELATIVE[arms])), STOCK)
    level, slope = 10 * np.exp(0.5 * U), 2 * np.exp(0.3 * V)
    wanted = stats.poisson(level * np.exp(-slope * RELATIVE[arms]))
    fit = np.where(sold < STOCK, wanted.logpmf(sold), wanted.logsf(STOCK - 1))
    return [*zip(arms, sold, strict=True)], on_grid(fit, demand=level, elasticity=slope)


def dose_finding(rng):
    arms, exact, y = rng.integers(5, size=30), {}, {}
    x = stats.zscore(np.log(DOSES))[arms]
    for name, centre in {"efficacy": 0.0, "toxicity": -1.5}.items():
        y[f"y_{name}"] = hit = rng.random(30) < special.expit(centre + 0.5 + 1.4 * x)
        level, slope = centre + U, np.exp(0.5 * V)
        fit = special.log_expit((level + slope * x) * (2 * hit - 1))
        exact |= on_grid(fit, **{f"{name}_level": level, f"{name}_slope": slope})
    return [(arm, {k: hit[i] for k, hit in y.items()}) for i, arm in enumerate(arms)], exact


def sparse_linear(rng):
    """By enumeration of the active sets, given each of which the weights are normal.

    These arms cannot tell feature 4 from feature 5, so there are two modes.
    """
    arms = np.array([10, 9, 12, 0, 10, 12])
    y = rng.normal(BLENDS[arms] @ [0, 0, 0, 0, 0, 1.1, 0, 0], 0.1)
    sets, logs, means, squares = np.array([*itertools.product([0, 1], repeat=8)]), [], [], []
    for active in sets:
        x = BLENDS[arms] * active
        spread = 0.25**2 * x @ x.T + 0.1**2 * np.eye(len(y))
        gain = 0.25**2 * np.linalg.solve(spread, x).T
        prior = stats.bernoulli.logpmf(active, 0.15).sum()
        logs.append(prior + stats.multivariate_normal.logpdf(y, x.sum(1), spread))
        means.append(1 + gain @ (y - x.sum(1)))
        squares.append(means[-1] ** 2 + 0.25**2 * (1 - np.diag(gain @ x)))
    weight = special.softmax(logs)
    chance, slab = weight @ sets, weight @ means
    return [*zip(arms, y, strict=True)], {
        "active": (chance, np.sqrt(chance * (1 - chance))),
        "slab": (slab, np.sqrt(weight @ squares - slab**2)),
    }


REFERENCES = {f.__name__: f for f in (censored_demand, dose_finding, sparse_linear)}


@pytest.mark.parametrize("name", cases(REFERENCES, quick=["censored_demand"]))
@pytest.mark.slow
def test_means_are_within_015_sd_and_spreads_within_15_per_cent(name):
    """For each element, as a root mean square over seeds."""
    (rows, exact), found = REFERENCES[name](np.random.default_rng(0)), []
    for seed in range(6):
        agent = bb.Agent(problem_of(name), bb.Thompson(), seed=seed)
        for arm, y in rows:
            agent.update(arm, y)
        found.append((agent.posterior.mean(), agent.posterior.std()))
    for site, (mean, std) in exact.items():
        shift = np.sqrt(np.mean([((means[site] - mean) / std) ** 2 for means, _ in found], 0))
        ratio = np.sqrt(np.mean([(stds[site] / std - 1) ** 2 for _, stds in found], 0))
        assert shift.max() < 0.15, site
        # The spread of an indicator that is over 98% certain rests on a handful of particles.
        assert ratio[(site != "active") | (std > 0.14)].max() < 0.15, site


@pytest.mark.slow
def test_a_cascade_counts_only_the_slots_that_were_read():
    problem = problem_of("cascade")
    assert problem.inference.exact
    agent = bb.Agent(problem, bb.Greedy(), seed=0)
    agent.update((4, 0, 2), {"y_0": 0, "y_1": 1})
    agent.update((0, 1, 2), {"y_0": 1, "y_1": 0, "y_2": 0})
    agent.update((1, 4, 3), {"y_0": 0, "y_1": 0, "y_2": 0})
    agent.update((4, 1, 3), {"y_0": 0, "y_1": 0, "y_2": 1})
    with pytest.raises(bb.DataError, match="y_2 is missing"):
        agent.update((4, 1, 3), {"y_0": 0, "y_1": 0})
    exact = stats.beta(1 + np.array([2, 0, 0, 1, 0]), 4 + np.array([0, 2, 0, 1, 3]))
    np.testing.assert_allclose(agent.posterior.mean()["attraction"], exact.mean(), rtol=1e-5)
    np.testing.assert_allclose(agent.posterior.std()["attraction"], exact.std(), rtol=1e-5)
    assert agent.select().action == (0, 3, 2)
    assert agent.select(available=[1, 2, 3, 4]).action == (3, 2, 1)


def test_expected_rewards_are_as_the_models_say():
    def scores(name, **parameters):
        with (problem := problem_of(name)).precision():
            return run_once(problem.rewards.scores, parameters)

    wanted = 12 * np.exp(-2.2 * RELATIVE)
    sold = stats.poisson.sf(np.arange(STOCK)[:, None], wanted).sum(0)
    found = scores("censored_demand", demand=12.0, elasticity=2.2)
    np.testing.assert_allclose(found, PRICES * sold, rtol=1e-4)

    x = stats.zscore(np.log(DOSES))
    curves = {"efficacy_level": 0.3, "efficacy_slope": 1.2}
    found = scores("dose_finding", **curves, toxicity_level=-1.0, toxicity_slope=2.0)
    exact = special.expit(0.3 + 1.2 * x) - special.expit(2 * x - 1)
    np.testing.assert_allclose(found, exact, atol=1e-6)

    active, slab = np.arange(8) % 2, np.linspace(-1, 2, 8)
    found = scores("sparse_linear", active=active, slab=slab)
    np.testing.assert_allclose(found, BLENDS @ (active * slab), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", cases(MODELS, quick=["cascade"]))
def test_every_model_is_calibrated(name):
    result = bb.diagnostics.calibration(problem_of(name))
    assert result.passed, result
