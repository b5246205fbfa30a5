import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayesbandit as bb

ARMS = bb.Arms(3)
CLICKS = bb.models.beta_bernoulli(ARMS)
POLICIES = {"Thompson": bb.Thompson()}
SIZE = {"horizon": 400, "runs": 1000}
TRUTHS = {"own": None, "drift": bb.worlds.drift(CLICKS, 100, legs=4)}


@pytest.fixture(scope="module")
def problems():
    return {"plain": bb.Problem(CLICKS, ARMS), "forgets": bb.Problem(CLICKS, ARMS, half_life=40)}


@pytest.fixture(scope="module")
def study(problems):
    return bb.robustness(problems, TRUTHS, POLICIES, **SIZE)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def made_up(totals, truths=(0.0, 0.5), policies=("a", "$b^{")):
    """A result in which each cell's totals are a multiple of `totals`."""
    coords = {"problem": ["p", "q"], "truth": [*truths], "policy": [*policies]}
    shape = tuple(map(len, coords.values()))
    cell = xr.DataArray(1.0 + np.arange(np.prod(shape)).reshape(shape), coords)
    total = cell * xr.DataArray(totals, dims="run")
    rounds = xr.DataArray([1, 2, 3], {"round": [1, 2, 3]})
    variables = {"total_regret": total, "final_regret": total / 100, "coverage": 0 * total + 0.8}
    curves = {"cumulative_regret": cell * rounds, "tolerance": ("truth", np.ones(len(truths)))}
    return xr.Dataset(variables | curves)


@pytest.mark.slow
def test_each_cell_is_the_simulation_that_it_names(study, problems):
    assert study["regret"].dims == ("problem", "truth", "policy", "round")
    assert study["total_regret"].dims == ("problem", "truth", "policy", "run")
    alone = bb.simulate(problems["plain"], POLICIES, truth=TRUTHS["drift"], endings=True, **SIZE)
    cell = study.sel(problem="plain", truth="drift", drop=True).drop_vars("tolerance")
    xr.testing.assert_identical(cell, alone)


@pytest.mark.slow
def test_problems_and_truths_share_random_numbers(problems):
    # Drift starts at the model's own parameters, and so all first rounds must agree run by run.
    first = bb.robustness(problems, TRUTHS, POLICIES, horizon=1, runs=50)["total_regret"].values
    assert first.std() > 0.1
    np.testing.assert_allclose(first, np.broadcast_to(first[0, 0], first.shape), atol=1e-6)


def test_forgetting_wins_under_drift_and_loses_without(study):
    table = bb.robustness.summary(study)
    scores = table["difference"] / table["difference_se"]
    assert scores["drift", "forgets", "Thompson"] < -4
    assert scores["own", "forgets", "Thompson"] > 4


def test_intervals_cover_under_the_right_model_only(study):
    table = bb.robustness.summary(study).xs(("plain", "Thompson"), level=["problem", "policy"])
    errors = (table["coverage"] - 0.9) / table["coverage_se"]
    assert abs(errors["own"]) < 4 < -errors["drift"]


def test_stuck_matches_a_closed_form(problems):
    # One round tells too little: a success keeps the arm, and a failure leaves it for another.
    result = bb.robustness(problems["plain"], None, POLICIES, horizon=1, runs=4000)
    row = bb.robustness.summary(result, tolerance=0).iloc[0]
    kept, left = 1 / 4, (1 / 2 - (1 / 3 - 1 / 4)) / 2  # E[x³], and E[(1 - x)(1 - x²)] / 2.
    assert abs(row["stuck"] - (1 - kept - left)) < 4 * row["stuck_se"]
    assert abs(result["tolerance"].item() / 0.05 - 1 / 4) < 4 * row["regret_se"]


def test_a_sweep_pairs_each_value_with_its_own_problem(problems, study):
    def drifting(over):
        return bb.worlds.drift(CLICKS, 100, legs=4) if over else None

    agent = {"knows": lambda over: problems["forgets" if over else "plain"]}
    swept = bb.robustness.sweep(agent, drifting, POLICIES, values=[100, 0], setting="x", **SIZE)
    totals = study["total_regret"].values
    np.testing.assert_array_equal(swept["total_regret"][0], [totals[1, 1], totals[0, 0]])
    ax = bb.plots.sweep(swept)
    expected = [[0, totals[0, 0].mean()], [100, totals[1, 1].mean()]]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), expected)
    assert ax.get_xlabel() == "x"


@pytest.mark.slow
def test_each_cell_has_its_own_checkpoint(problems, tmp_path):
    truths, size = {"../a": None, "..?a": TRUTHS["drift"]}, {"horizon": 5, "runs": 9}
    first = bb.robustness(problems, truths, POLICIES, checkpoint=tmp_path / "kept", **size)
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]
    assert len([*(tmp_path / "kept").iterdir()]) == 4
    again = bb.robustness(problems, truths, POLICIES, checkpoint=tmp_path / "kept", **size)
    xr.testing.assert_identical(first, again)
    with pytest.raises(ValueError, match="seed"):
        bb.robustness(problems, truths, POLICIES, checkpoint=tmp_path / "kept", seed=1, **size)


def test_the_summary_survives_a_file_and_a_selection(study, tmp_path):
    study.to_netcdf(tmp_path / "study.nc", engine="h5netcdf")
    loaded, table = xr.load_dataset(tmp_path / "study.nc"), bb.robustness.summary(study)
    np.testing.assert_array_equal(bb.robustness.summary(loaded), table)
    np.testing.assert_array_equal(bb.robustness.summary(study.sel(truth="drift")), table[2:])


def test_the_summary_of_known_totals():
    totals = np.random.default_rng(0).permutation(np.arange(1.0, 51))
    table = bb.robustness.summary(made_up(totals), baseline={"problem": "q"})
    error = totals.std(ddof=1) / 50**0.5
    expected = {
        "regret": 3 * 25.5,
        "regret_se": 3 * error,
        "difference": -4 * 25.5,
        "difference_se": 4 * error,
        "p95": 3 * 47.55,
        "worst_5": 3 * (50 + 49 + 48 / 2) / 2.5,
        "stuck": 17 / 50,
        "stuck_se": np.sqrt(0.34 * 0.66 / 49),
        "coverage": 0.8,
        "coverage_se": 0,
    }
    assert table.loc[0.5, "p", "a"].to_dict() == pytest.approx(expected)


@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=70))
def test_the_worst_runs_are_the_conditional_value_at_risk(totals):
    worst = bb.robustness.summary(made_up(totals))["worst_5"].iloc[0]
    risks = [level + np.maximum(np.subtract(totals, level), 0).mean() / 0.05 for level in totals]
    assert worst == pytest.approx(min(risks))


def test_the_heat_map_and_grid_put_each_number_under_its_names():
    result = made_up([1.0, 3.0], truths=("$x^{", "y", "z"))
    ax = bb.plots.heat_map(result)
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_yticklabels()][2] == "q, a"
    expected = result["total_regret"].sel(problem="q", policy="a").mean("run")
    np.testing.assert_array_equal(ax.images[0].get_array()[2], expected)

    figure = bb.plots.regret_grid(result)
    assert figure.axes[3].get_title() == "Truth: y\nProblem: q"
    expected = result["cumulative_regret"].sel(problem="q", truth="y", policy="a")
    np.testing.assert_array_equal(figure.axes[3].lines[0].get_ydata(), expected)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda r: bb.robustness.summary(r, baseline={"policy": "c"}), "not one of"),
        (lambda r: bb.robustness.summary(r, baseline="p"), "must be a dict"),
        (lambda r: bb.robustness.summary(r, tolerance=-1), "tolerance must"),
        (lambda r: bb.robustness.summary(r.drop_vars("coverage")), "not from bb.robustness"),
        (lambda r: bb.plots.heat_map(r, "cost"), "metric must"),
        (lambda r: bb.plots.sweep(r.assign_coords(truth=["x", "y"])), "finite numbers"),
    ],
)
def test_bad_questions_are_refused(call, reason):
    with pytest.raises(bb.DataError, match=reason):
        call(made_up([1.0, 2.0]))


def test_mistakes_are_found_before_any_simulation(problems):
    def refused(reason, problems, truths):
        with pytest.raises(bb.ModelError, match=reason):
            bb.robustness(problems, truths, POLICIES, horizon=10**7, runs=10**7)

    tails = bb.worlds.heavy_tails(CLICKS)
    refused("'plain' under the truth 'tails'.*bounded", problems, {"own": None, "tails": tails})
    two = bb.Problem(bb.models.beta_bernoulli(2), bb.Arms(2))
    refused("share their actions", problems | {"two": two}, None)
    refused("needs a bb.Problem", problems | {"model": CLICKS}, None)
    refused("dict by name", problems, [None])
    refused("at least one", {}, None)
    with pytest.raises(bb.ModelError, match="different numbers"):
        bb.robustness.sweep(problems, lambda x: None, POLICIES, values=[1, 1.0], **SIZE)


@pytest.mark.slow
def test_weather_matches_the_reference(shared):
    reference = json.loads((shared / "reference/regret.json").read_text())["bridge with weather"]
    bridge = bb.models.binomial_bridge(20)
    weather = bb.models.weather(bridge)
    problems = {
        "thompson, weather model": bb.Problem(weather, bridge),
        "thompson, independent model": bb.Problem(bb.models.lognormal_delays(bridge), bridge),
    }
    result = bb.robustness(problems, weather, bb.Thompson(), horizon=500, runs=16)
    for (_, name, _), row in bb.robustness.summary(result).iterrows():
        error = np.hypot(row["regret_se"], reference[name]["se"])
        assert abs(row["regret"] - reference[name]["cumulative_regret"]) < 4 * error
