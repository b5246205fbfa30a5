"""`check` on logs with a known fault, and `calibration` on posteriors broken on purpose.

benchmarks/diagnostics.py measures the rates of alarms, over hundreds of logs.
"""

import json

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import bayesbandit as bb
from bayesbandit.analysis.diagnostics import replay, sbc
from bayesbandit.cli import app
from bayesbandit.export.groups import import_arviz
from bayesbandit.live import inspection

LABELS = ["red", "green", "$blue^{"]
ARMS, MEANS, ROUNDS = bb.Arms(LABELS), np.array([-0.5, 0.3, 0.6]), 500


def normal(arm):
    mean = numpyro.sample("mean", dist.Normal(0, 1).expand([3]))
    numpyro.sample("y", dist.Normal(mean[arm], 1))


@pytest.fixture(scope="module")
def problem():
    return bb.Problem(normal, ARMS)


@pytest.fixture(scope="module")
def clicks():
    return bb.Problem(bb.models.beta_bernoulli(ARMS), ARMS)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def fed(problem, arms, y, **trials):
    agent = bb.Agent(problem, bb.Thompson(), seed=0)
    table = pd.DataFrame({"arm": np.take(LABELS, arms), "y": y, **trials})
    agent.update_from(table, action="arm", y="y", trials="n" if trials else None)
    return agent


def played(problem, outcome, seed=0, rounds=ROUNDS):
    """An agent with the log of Thompson sampling for `normal`, as NumPy plays it."""
    rng, precision, sums, log = np.random.default_rng(seed), np.ones(3), np.zeros(3), []
    for t in range(1, rounds + 1):
        arm = rng.normal(sums / precision, precision**-0.5).argmax()
        y = outcome(rng, arm, t)
        precision[arm] += 1
        sums[arm] += y
        log.append((arm, y))
    return fed(problem, *zip(*log, strict=True))


def right(rng, arm, t):
    return rng.normal(MEANS[arm])


def with_outliers(rng, arm, t):
    return rng.normal(MEANS[arm], 10 if t % 25 == 0 else 1)


@pytest.mark.slow
def test_false_alarms_are_no_commoner_than_stated(problem):
    logs, level, alarms = 40, 0.2, 0
    for seed, means in enumerate(np.random.default_rng(0).normal(size=(logs, 3))):
        agent = played(problem, lambda rng, arm, t, m=means: rng.normal(m[arm]), seed + 1, 300)
        alarms += not bb.diagnostics.check(agent, seed=seed, level=level).ok
    assert stats.binom.sf(alarms - 1, logs, level) > 0.01


@pytest.mark.parametrize(
    ("outcome", "name", "advice"),
    [
        (lambda rng, arm, t: MEANS[arm] + rng.standard_t(3), "tails", "StudentT"),
        (with_outliers, "tails", "outliers"),
        (lambda rng, arm, t: rng.normal(MEANS[arm], 1.5), "dispersion", "Raise the noise"),
        (lambda rng, arm, t: rng.normal(MEANS[arm], 0.5), "dispersion", "Lower the noise"),
        (lambda rng, arm, t: rng.normal(MEANS[arm] - (t > 250)), "drift", "half_life"),
        (lambda rng, arm, t: rng.normal(MEANS[arm] + 6 * (t > 250) * (-1) ** arm), "drift", "half"),
        (lambda rng, arm, t: rng.normal(MEANS[arm] + 6 * (arm == 1) - 1), "prior", "move it up"),
    ],
)
def test_each_fault_is_named_alone_with_a_remedy(problem, outcome, name, advice):
    report = bb.diagnostics.check(played(problem, outcome))
    assert (report.ok, report.problems) == (False, (name,))
    assert advice in report[name].suggestion and report[name].p_value < 0.05 / 4
    assert report[name].suggestion in " ".join(str(report).split())


def test_findings_say_how_much_when_and_where(problem):
    def details(name, outcome):
        return bb.diagnostics.check(played(problem, outcome))[name].details

    spread = details("dispersion", lambda rng, arm, t: rng.normal(MEANS[arm], 1.5))["spread"]
    assert abs(spread / 1.5 - 1) < 4 * 1.17 / ROUNDS**0.5  # The error of a median's size.
    assert (
        abs(details("drift", lambda rng, arm, t: rng.normal(-2.0 * (t > 300)))["since"] - 301) < 9
    )
    agent = fed(
        problem, [0, 1, 2] * 20, np.tile([0, -6, 0], 20) + np.random.default_rng(0).normal(size=60)
    )
    assert bb.diagnostics.check(agent)["prior"].details == {
        "parameter": "mean[green]",
        "way": "below",
    }


def test_each_outcome_is_ranked_by_its_prediction_from_earlier_rows(problem):
    rng = np.random.default_rng(0)
    arms, y = rng.integers(3, size=40), rng.normal(3, 1.5, size=40)
    before = np.tril(np.equal.outer(arms, arms), -1)
    precision = 1 + before.sum(1)
    expected = stats.norm.cdf(y, before @ y / precision, np.sqrt(1 + 1 / precision))
    uniform = bb.diagnostics.check(fed(problem, arms, y)).evidence.uniform[:, 0]
    low, high = stats.binom.interval(1 - 1e-4, replay.POOL - 1, expected)
    assert np.all((low <= uniform * replay.POOL) & (uniform * replay.POOL <= high + 1))


def test_reach_treats_every_member_of_a_pool_alike():
    pool = np.random.default_rng(0).standard_t(2, size=(5, 9, 2))
    pool[..., 1], pool[0, 3] = np.exp(pool[..., 0]), np.nan
    reach = replay.reach_of(pool)
    for t, member in zip(*np.nonzero(np.isfinite(pool[..., 0])), strict=True):
        x, others = pool[t, member, 0], np.delete(pool[t, :, 0], member)
        centre = np.nanmean(others)
        end = np.nanmax(others) if x > centre else np.nanmin(others)
        np.testing.assert_allclose(reach[t, member], (x - centre) / (end - centre))


def test_a_report_is_seeded_printed_drawn_and_changes_no_decision(problem):
    agent, twin = played(problem, right), played(problem, right)
    report = bb.diagnostics.check(agent)
    assert report.ok and str(report).startswith("No problem found in 500 outcomes.")
    assert report == bb.diagnostics.check(agent)
    assert [x.status for x in report.findings] == ["ok"] * 6 + ["skipped"]
    assert json.loads(json.dumps(report.to_dict()))["findings"]["drift"]["status"] == "ok"
    assert [bool(ax.get_xlabel() and ax.get_ylabel()) for ax in report.plot().axes] == [True] * 4
    assert [agent.select().action for _ in range(20)] == [twin.select().action for _ in range(20)]


def test_an_empty_log_or_a_single_row_gets_no_verdict(problem, clicks):
    for agent, size in (
        (bb.Agent(problem, bb.Thompson()), "is empty"),
        (fed(problem, [0], [40.0]), "has a single row (1 outcome)"),
        (fed(clicks, [0], [3], n=[10]), "has a single row (10 outcomes)"),
    ):
        report = bb.diagnostics.check(agent)
        assert (report.ok, report.findings, report.plot()) == (None, (), None)
        assert str(report).startswith(f"No verdict: the log {size}.")


@pytest.mark.slow
@pytest.mark.parametrize(("scatter", "problems"), [(0, ()), (0.03, ("dispersion",))])
def test_daily_totals_are_judged_as_binomial_counts(clicks, scatter, problems):
    rng, arms = np.random.default_rng(0), np.tile([0, 1, 2], 30)
    hits = rng.binomial(1000, rng.normal(np.array([0.2, 0.4, 0.7])[arms], scatter))
    report = bb.diagnostics.check(fed(clicks, arms, hits, n=1000))
    assert (report.outcomes, report.problems) == (90_000, problems)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "problems"),
    [
        (bb.models.lognormal_delays, ("correlation",)),
        pytest.param(bb.models.weather, (), marks=pytest.mark.slow),
    ],
)
def test_shared_weather_is_found_unless_the_model_has_it(model, problems):
    bridge, rng = bb.models.binomial_bridge(4), np.random.default_rng(0)
    agent = bb.Agent(bb.Problem(model(bridge), bridge), bb.Thompson(), seed=0)
    level, upper = rng.normal(-0.5, 1, bridge.size), bridge.attribute("upper").astype(int)
    for _ in range(150):
        decision = agent.select()
        noise = rng.normal() + rng.normal(size=2)[upper] + rng.normal(size=bridge.size)
        delays = np.exp(level - 0.5 + noise / 3**0.5)
        agent.observe(decision.id, [delays[bridge.index(edge)] for edge in decision.action])
    report = bb.diagnostics.check(agent)
    assert report.problems == problems
    assert len(report.plot().axes) == 5


@pytest.fixture(scope="module")
def sampled():
    return bb.Problem(normal, ARMS, inference=bb.SMC())


@pytest.mark.slow
def test_particles_are_compared_with_new_chains(sampled, monkeypatch):
    agent = played(sampled, right, rounds=60)
    report = bb.diagnostics.check(agent)
    details = report["sampler"].details
    assert report.ok and details["rhat"] < 1.02 and details["ess"] > 1000
    assert report.plot().axes[-1].get_ylabel() == "Kolmogorov distance"

    other = played(sampled, lambda rng, arm, t: rng.normal(-MEANS[arm]), rounds=60)
    mixed = inspection.observations(agent)._replace(belief=inspection.observations(other).belief)
    monkeypatch.setattr(inspection, "observations", lambda *_: mixed)
    finding = bb.diagnostics.check(agent)["sampler"]
    assert finding.status == "problem" and "particles=" in finding.suggestion


@pytest.mark.slow
def test_chains_in_different_modes_are_reported():
    def signless(arm):
        root = numpyro.sample("root", dist.Normal(0, 2).expand([3]))
        numpyro.sample("y", dist.Normal(root[arm] ** 2, 0.3))

    agent = fed(
        bb.Problem(signless, ARMS), [0, 1, 2] * 10, np.random.default_rng(0).normal(4, 0.3, 30)
    )
    finding = bb.diagnostics.check(agent)["sampler"]
    assert finding.status == "problem" and "several modes" in finding.suggestion


@pytest.mark.slow
def test_calibration_passes_a_right_posterior(problem):
    result = bb.diagnostics.calibration(problem)
    assert result.passed and "mean[green]" in result.ranks
    assert stats.chisquare(np.bincount(result.ranks["mean[green]"] // 4)).pvalue > 1e-4
    assert json.loads(json.dumps(result.to_dict()))["passed"] is True
    figure = result.plot()
    figure.draw_without_rendering()
    assert [sum(bar.get_height() for bar in ax.containers[0]) for ax in figure.axes] == [200] * 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weight", "quantity", "fault"),
    [
        (3, "mean[green]", "the posterior is too narrow"),
        (0, "log likelihood", "the draws lie below the truth"),
    ],
)
def test_calibration_fails_a_posterior_that_miscounts_rows(weight, quantity, fault, monkeypatch):
    broken = bb.Problem(normal, ARMS)
    update = broken.posterior.update

    def miscounting(key, state, rows, fade=None):
        return update(key, state, rows._replace(weight=weight * rows.weight), fade)

    monkeypatch.setattr(broken.posterior, "update", miscounting)
    result = bb.diagnostics.calibration(broken)
    assert not result.passed and result.faults[quantity] == fault
    assert f"{quantity}: {fault}" in str(result)


def test_the_test_of_uniformity_keeps_its_level_and_names_the_fault():
    rng = np.random.default_rng(0)
    p = np.array([sbc.uniformity(ranks)[0] for ranks in rng.integers(32, size=(2000, 100))])
    assert 0 < (p <= 0.05).mean() < 0.05 + 4 * (0.05 * 0.95 / 2000) ** 0.5
    for shift, scale, fault in (
        (1, 1, "below"),
        (-1, 1, "above"),
        (0, 2, "narrow"),
        (0, 0.5, "wide"),
    ):
        p, words = sbc.uniformity(rng.binomial(31, stats.norm.cdf(rng.normal(shift, scale, 200))))
        assert p < 1e-4 and fault in words


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda p: bb.diagnostics.check(p), "needs a bb.Agent"),
        (lambda p: bb.diagnostics.check(bb.Agent(p, bb.Thompson()), level=5), "level"),
        (lambda p: bb.diagnostics.calibration(normal), "needs a bb.Problem"),
        (lambda p: bb.diagnostics.calibration(p, runs=5), "runs"),
        (lambda p: bb.diagnostics.calibration(p, policy=bb.Gittins(0.9)), "Gittins"),
    ],
)
def test_bad_requests_are_refused(problem, call, reason):
    with pytest.raises(bb.ModelError, match=reason):
        call(problem)


MODEL = """
import numpyro, numpyro.distributions as dist

def normal(arm):
    mean = numpyro.sample("mean", dist.Normal(0, 1).expand([3]))
    numpyro.sample("y", dist.Normal(mean[arm], 1))
"""


@pytest.fixture
def analyze(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "shop.py").write_text(MODEL)

    def run(log, flags):
        log.to_csv("log.csv")
        words = ["analyze", "log.csv", *flags.split()]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    return run


@pytest.mark.slow
def test_analyze_checks_a_users_model_and_saves_netcdf(analyze, problem, tmp_path):
    log = played(problem, with_outliers).history()[["action", "y"]]
    found = json.loads(analyze(log, "--model shop.py:normal --check --netcdf new/p.nc --json"))
    assert found["check"]["problems"] == ["tails"]
    assert [(tmp_path / file).stat().st_size > 0 for file in found["files"]] == [True] * 3

    draws = import_arviz().from_netcdf("new/p.nc").posterior["mean"].sel(arm="green")
    y = log["y"][log["action"] == "green"]
    assert abs(draws.mean() - y.sum() / (len(y) + 1)) < 4 / np.sqrt((len(y) + 1) * draws.size)


@pytest.mark.slow
def test_analyze_gives_one_row_no_verdict_and_takes_one_prior(analyze):
    log = pd.DataFrame({"action": ["a"], "y": [1]})
    assert "No verdict: the log has a single row" in analyze(log, "--check")
    with pytest.raises(bb.ModelError, match="--prior is for the default model"):
        analyze(log, "--model shop.py:normal --prior 1 20")
