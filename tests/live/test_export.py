"""`to_arviz` against closed forms, and through ArviZ itself, of either major version."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from scipy import stats

import bayesbandit as bb
from bayesbandit.export.groups import import_arviz
from bayesbandit.live import inspection

az = import_arviz()
OLD = az.__version__.startswith("0.")

LABELS = ["red", "green", "blue"]
ARMS = bb.Arms(LABELS)
RNG = np.random.default_rng(0)
ARM = RNG.integers(3, size=60)
Y = np.array([-1.0, 2.0, 0.5])[ARM] + RNG.normal(size=60)


def separate(arm):
    mean = numpyro.sample("mean", dist.Normal(0, 2).expand([3]))
    numpyro.deterministic("doubled", 2 * mean)
    numpyro.sample("y", dist.Normal(mean[arm], 1))


def closed_form(weights=1.0):
    """The posterior's means and standard deviations."""
    precision = 1 / 4 + np.bincount(ARM, weights * np.ones(60))
    return np.bincount(ARM, weights * Y) / precision, precision**-0.5


def fed(problem):
    agent = bb.Agent(problem, bb.Thompson(), seed=0)
    agent.update_from(pd.DataFrame({"arm": np.take(LABELS, ARM), "y": Y}), action="arm", y="y")
    return agent


def groups(data):
    return set(data.groups() if OLD else data.children)


def pooled(variable):
    return variable.to_numpy().reshape(-1, *variable.shape[2:])


def assert_normal(draws, mean, std, size=None):
    size = len(draws) if size is None else size
    assert np.all(np.abs(draws.mean(0) - mean) < 4 * std / np.sqrt(size))
    assert np.all(np.abs(draws.std(0) - std) < 4 * std / np.sqrt(2 * size))


def assert_survives_a_file(data, folder):
    data.to_netcdf(str(folder / "posterior.nc"))
    loaded = az.from_netcdf(str(folder / "posterior.nc"))
    assert groups(loaded) == groups(data)
    assert all(loaded[name].equals(data[name]) for name in groups(data))


@pytest.fixture(scope="module")
def problem():
    return bb.Problem(separate, ARMS)


@pytest.fixture(scope="module")
def exact(problem):
    return fed(problem).posterior.to_arviz(seed=0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_an_exact_posterior_gives_independent_draws(exact):
    data = {"observed_data", "constant_data", "posterior_predictive", "log_likelihood"}
    assert groups(exact) == {"posterior", "prior"} | data
    draws = pooled(exact.posterior["mean"])
    assert_normal(draws, *closed_form())
    assert len(np.unique(draws, axis=0)) == 4000
    np.testing.assert_array_equal(pooled(exact.posterior["doubled"]), 2 * draws)
    assert_normal(pooled(exact.prior["mean"]), 0, 2)


def test_rows_keep_their_order_likelihood_and_predictions(exact):
    np.testing.assert_allclose(exact.observed_data["y"], Y, rtol=1e-6)
    assert exact.constant_data["action"].to_numpy().tolist() == [LABELS[arm] for arm in ARM]
    means = pooled(exact.posterior["mean"])[:, ARM]
    expected = stats.norm.logpdf(Y, means)
    np.testing.assert_allclose(pooled(exact.log_likelihood["y"]), expected, atol=1e-4)
    noise = pooled(exact.posterior_predictive["y"]) - means
    assert_normal(noise, 0, 1)
    assert_normal(noise.sum(1), 0, 60**0.5)


def test_the_summary_names_the_arms(exact):
    table = az.summary(exact, round_to=6)
    assert [*table.index] == [f"{site}[{arm}]" for site in ("mean", "doubled") for arm in LABELS]
    mean, std = closed_form()
    assert abs(table.loc["mean[green]", "mean"] - mean[1]) < 4 * std[1] / 4000**0.5


@pytest.mark.slow
def test_loo_matches_the_closed_form_and_prefers_the_right_model(exact):
    mean, std = closed_form()
    precision = std[ARM] ** -2 - 1
    left_out = (mean[ARM] * (precision + 1) - Y) / precision
    expected = stats.norm.logpdf(Y, left_out, np.sqrt(1 + 1 / precision)).sum()
    # To first order, the estimate's error is that of a mean of the total log likelihood.
    error = 2 * pooled(exact.log_likelihood["y"]).sum(1).std() / 4000**0.5
    loo = az.loo(exact)
    assert abs((loo.elpd_loo if OLD else loo.elpd) - expected) < 4 * error

    def mixed(arm):
        weights = numpyro.sample("weights", dist.Normal(0, 2).expand([3]))
        numpyro.sample("y", dist.Normal(weights.sum(), 1))

    other = fed(bb.Problem(mixed, ARMS)).posterior.to_arviz(seed=0)
    assert [*az.compare({"mixed": other, "separate": exact}).index] == ["separate", "mixed"]
    # Three weights for three arms, but none belongs to an arm.
    assert az.summary(other).index[0] == "weights[0]"


def test_arviz_draws_it_and_reads_it_back(exact, tmp_path):
    az.plot_trace(exact, var_names=["mean"])
    az.plot_ppc(exact, num_pp_samples=5) if OLD else az.plot_ppc_dist(exact, num_samples=5)
    assert [bool(plt.figure(n).axes[0].lines) for n in plt.get_fignums()] == [True, True]
    assert_survives_a_file(exact, tmp_path)


def test_exporting_is_seeded_and_changes_no_decision(problem, exact):
    agent, twin = fed(problem), fed(problem)
    assert agent.posterior.to_arviz(seed=0).posterior.equals(exact.posterior)
    assert not agent.posterior.to_arviz().posterior.equals(exact.posterior)
    assert [agent.select().action for _ in range(20)] == [twin.select().action for _ in range(20)]


def test_an_empty_log_exports_the_prior(problem):
    data = bb.Agent(problem, bb.Thompson()).posterior.to_arviz(seed=0)
    assert groups(data) == {"posterior", "prior"}
    assert_normal(pooled(data.posterior["mean"]), 0, 2)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"chains": 0}, "chains"), ({"draws": 1.5}, "draws"), ({"draws": 10**8}, "fewer draws")],
)
def test_bad_settings_are_refused(problem, settings, reason):
    with pytest.raises(bb.ModelError, match=reason):
        fed(problem).posterior.to_arviz(**settings)


@pytest.mark.slow
def test_a_sampled_posterior_gives_real_chains_on_faded_rows(tmp_path):
    agent = fed(bb.Problem(separate, ARMS, inference=bb.SMC(particles=512), half_life=20))
    data = agent.posterior.to_arviz(seed=0)
    weights = 0.5 ** (np.arange(60)[::-1] / 20)
    np.testing.assert_allclose(data.constant_data["weight"], weights)
    chains = data.posterior["mean"].to_numpy().astype(float)
    assert max(az.rhat(chains[..., arm]) for arm in range(3)) < 1.02
    assert_normal(pooled(data.posterior["mean"]), *closed_form(weights), size=1000)
    assert data.sample_stats["diverging"].shape == (4, 1000)
    assert not data.sample_stats["diverging"].any() and data.sample_stats["energy"].std() > 0

    with agent.problem.precision():
        particles, shares = agent.problem.posterior.particles(inspection.observations(agent).belief)
    particles, draws = np.asarray(particles["mean"]), pooled(data.posterior["mean"])
    points = np.concatenate([particles, draws])[:, None]
    gaps = np.asarray(shares) @ (particles <= points) - (draws <= points).mean(1)
    distance = data.particle_distance["mean"].sel(arm=LABELS)
    np.testing.assert_allclose(distance, np.abs(gaps).max(0), atol=1e-5)
    assert_survives_a_file(data, tmp_path)


def test_forgetting_weights_stay_out_of_the_log_likelihood():
    data = fed(bb.Problem(separate, ARMS, half_life=5)).posterior.to_arviz(seed=0)
    draws = pooled(data.posterior["mean"])
    assert_normal(draws, *closed_form(0.5 ** (np.arange(60)[::-1] / 5)))
    expected = stats.norm.logpdf(Y, draws[:, ARM])
    np.testing.assert_allclose(pooled(data.log_likelihood["y"]), expected)


@pytest.mark.slow
def test_a_scale_tempers_the_posterior_and_stays_out_of_the_log_likelihood():
    powers = np.array([0.25, 1.0, 3.0])

    def tempered(arm):
        mean = numpyro.sample("mean", dist.Normal(0, 2).expand([3]))
        with handlers.scale(scale=jnp.asarray(powers)[arm]):
            numpyro.sample("y", dist.Normal(mean[arm], 1))

    data = fed(bb.Problem(tempered, ARMS)).posterior.to_arviz(seed=0)
    draws = pooled(data.posterior["mean"])
    assert_normal(draws, *closed_form(powers[ARM]), size=1000)
    expected = stats.norm.logpdf(Y, draws[:, ARM])
    np.testing.assert_allclose(pooled(data.log_likelihood["y"]), expected)
    assert_normal(pooled(data.posterior_predictive["y"]) - draws[:, ARM], 0, 1)


@pytest.mark.slow
def test_scaled_totals_are_predicted_at_their_own_rate():
    def tempered(arm):
        theta = numpyro.sample("theta", dist.Beta(1, 1).expand([3]))
        with handlers.scale(scale=0.1):
            numpyro.sample("y", dist.Bernoulli(theta[arm]))

    agent, hits, trials = bb.Agent(bb.Problem(tempered, ARMS), bb.Thompson()), [900, 40, 7], 10_000
    table = pd.DataFrame({"arm": LABELS, "y": hits, "n": trials})
    agent.update_from(table, action="arm", y="y", trials="n")
    data = agent.posterior.to_arviz(seed=0, draws=250)
    theta = pooled(data.posterior["theta"])
    expected = stats.binom.logpmf(hits, trials, theta)
    np.testing.assert_allclose(pooled(data.log_likelihood["y"]), expected, atol=1e-6)
    errors = pooled(data.posterior_predictive["y"]) - trials * theta
    assert_normal((errors / np.sqrt(trials * theta * (1 - theta)))[:, :2], 0, 1)


def test_arms_are_named_and_likelihoods_exact_far_from_zero():
    def far(arm):
        mean = numpyro.sample("mean", dist.Normal(1e8, 2).expand([3]))
        numpyro.deterministic("doubled", 2 * mean)
        numpyro.sample("y", dist.Normal(mean[arm], 1))

    agent, table = bb.Agent(bb.Problem(far, ARMS), bb.Thompson()), {"arm": np.take(LABELS, ARM)}
    agent.update_from(pd.DataFrame(table | {"y": Y + 1e8}), action="arm", y="y")
    data = agent.posterior.to_arviz(seed=0)
    assert data.posterior["doubled"].dims == ("chain", "draw", "arm")
    draws = pooled(data.posterior["mean"]) - 1e8
    assert_normal(draws, *closed_form())
    expected = stats.norm.logpdf(Y, draws[:, ARM])
    np.testing.assert_allclose(pooled(data.log_likelihood["y"]), expected, atol=1e-6)


@pytest.mark.slow
def test_trips_have_edge_names_and_a_joint_likelihood(tmp_path):
    bridge = bb.models.binomial_bridge(2)
    agent, trips = bb.Agent(bb.Problem(bb.models.weather(bridge), bridge), bb.Uniform(), seed=0), []
    for delays in RNG.lognormal(size=(6, 2)):
        decision = agent.select()
        agent.observe(decision.id, delays)
        trips.append(([bridge.index(edge) for edge in decision.action], delays))
    data = agent.posterior.to_arviz(seed=0, draws=50)
    names = [f"{u}→{v}" for u, v in bridge.edges]
    assert [*az.summary(data).index] == [f"theta[{name}]" for name in names]

    theta, upper = pooled(data.posterior["theta"]), bridge.attribute("upper")
    for row, (places, delays) in enumerate(trips):
        own = data.observed_data["y"][data.observed_data["y_row"] == row]
        seen = dict(zip(own["y_edge"].to_numpy(), own.to_numpy(), strict=True))
        assert seen == pytest.approx(dict(zip(np.take(names, places), delays, strict=True)))
        covariance = (1 + np.eye(2) + np.equal.outer(upper[places], upper[places])) / 3
        errors = np.log(delays) - np.log(theta[:, places]) + 0.5
        expected = stats.multivariate_normal(cov=covariance).logpdf(errors) - np.log(delays).sum()
        np.testing.assert_allclose(pooled(data.log_likelihood["y"])[:, row], expected, atol=1e-3)
    assert data.posterior_predictive["y"].shape == (4, 50, 12)
    assert_survives_a_file(data, tmp_path)


@pytest.mark.slow
def test_independent_edges_add_their_likelihoods():
    bridge = bb.models.binomial_bridge(2)
    agent = bb.Agent(bb.Problem(bb.models.lognormal_delays(bridge), bridge), bb.Uniform(), seed=0)
    for delays in np.random.default_rng(1).lognormal(size=(6, 2)):
        agent.observe(agent.select().id, delays)
    data = agent.posterior.to_arviz(seed=0)
    y = data.observed_data["y"]
    centre = np.log(pooled(data.posterior["theta"].sel(edge=y["y_edge"]))) - 0.5
    expected = stats.lognorm.logpdf(y.to_numpy(), 1, scale=np.exp(centre)).reshape(-1, 6, 2).sum(2)
    np.testing.assert_allclose(pooled(data.log_likelihood["y"]), expected, atol=1e-3)
    assert_normal(np.log(pooled(data.posterior_predictive["y"])) - centre, 0, 1)


def test_a_table_of_trials_gives_a_row_for_each_trial_or_if_many_for_each_line():
    problem = bb.Problem(bb.models.beta_bernoulli(ARMS), ARMS)

    def exported(hits, trials):
        agent, table = bb.Agent(problem, bb.Thompson()), {"arm": LABELS, "y": hits, "n": trials}
        agent.update_from(pd.DataFrame(table), action="arm", y="y", trials="n")
        return agent.posterior.to_arviz(seed=0, draws=250)

    few = exported([3, 0, 2], [10, 4, 2])
    rows = pd.Series(few.observed_data["y"]).groupby(few.constant_data["action"].to_numpy())
    assert rows.agg(["sum", "count"]).loc[LABELS].to_numpy().tolist() == [[3, 10], [0, 4], [2, 2]]

    hits, trials = [3000, 0, 450], np.array([100_000, 40, 500])
    many = exported(hits, trials)
    assert many.observed_data["y"].to_numpy().tolist() == hits
    theta = pooled(many.posterior["theta"]).astype(float)
    expected = stats.binom.logpmf(hits, trials, theta)
    np.testing.assert_allclose(pooled(many.log_likelihood["y"]), expected, atol=1e-2)
    errors = pooled(many.posterior_predictive["y"]) - trials * theta
    assert_normal((errors / np.sqrt(trials * theta * (1 - theta)))[:, ::2], 0, 1)


@pytest.mark.slow
def test_a_masked_outcome_is_listed_only_where_it_was_seen(tmp_path):
    def shop(arm, context):
        rate = numpyro.sample("rate", dist.Beta(1, 1).expand([3]))
        spend = numpyro.sample("spend", dist.Normal(0, 1).expand([3]))
        bought = numpyro.sample("y_bought", dist.Bernoulli(rate[arm]))
        basket = numpyro.sample("y_basket", dist.Normal(spend[arm] + context, 1).mask(bought == 1))
        numpyro.deterministic("reward", bought * basket)

    agent = bb.Agent(bb.Problem(shop, ARMS, contexts=dist.Normal(0, 1)), bb.Thompson())
    agent.update("red", {"y_bought": 0, "y_basket": 0.0}, 1.0)
    agent.update("blue", {"y_bought": 1, "y_basket": 4.0}, 3.0)
    data = agent.posterior.to_arviz(seed=0)
    assert data.observed_data["y_basket_row"].to_numpy().tolist() == [1]
    assert data.constant_data["context"].to_numpy().tolist() == [1, 3]
    rate, spend = pooled(data.posterior["rate"]), pooled(data.posterior["spend"])[:, 2]
    expected = np.log1p(-rate[:, 0]), np.log(rate[:, 2]) + stats.norm.logpdf(1, spend)
    np.testing.assert_allclose(pooled(data.log_likelihood["y"]).T, expected, atol=1e-3)
    assert_normal(pooled(data.posterior_predictive["y_basket"])[:, 0] - spend, 3, 1)
    assert_survives_a_file(data, tmp_path)
