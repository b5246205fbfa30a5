"""The study command, on shrunken studies."""

import json
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesbandit as bb
from bayesbandit.cli import app


def invoke(*words):
    return CliRunner().invoke(app, ["study", *map(str, words)], catch_exceptions=False).stdout


def study(name, folder, horizon=None, runs=None):
    """The study's tables, once its files are seen to be there."""
    size = ["--horizon", horizon, "--runs", runs] if horizon else []
    found = json.loads(invoke(name, *size, "--out", folder, "--json"))
    figures = [Path(file) for file in found["files"] if file.endswith(".png")]
    assert figures
    assert all(figure.read_bytes().startswith(b"\x89PNG") for figure in figures)
    tables = {title: pd.read_csv(folder / f"{title}.csv", index_col=0) for title in found["tables"]}
    assert all([*table.index] == [*found["tables"][title]] for title, table in tables.items())
    return tables


def test_studies_are_listed():
    names = "bridge intervals ucb planning lower-bound linear adversary production scaling"
    assert set(names.split()) <= set(json.loads(invoke("--json")))


@pytest.mark.parametrize(
    ("words", "reason"), [(["nope"], "lower-bound"), (["ucb", "--runs", 0], "--runs")]
)
def test_bad_requests_are_refused(words, reason):
    with pytest.raises((bb.DataError, bb.ModelError), match=reason):
        invoke(*words)


@pytest.mark.slow
def test_bridge(tmp_path):
    regret = study("bridge", tmp_path, 250, 32)["regret"]
    assert regret["cumulative_regret"].idxmin() == "Thompson"


@pytest.mark.slow
def test_intervals(tmp_path):
    tables = study("intervals", tmp_path, 10, 200)
    plays, best = tables["plays"], tables["arms"].loc["C", "probability_best"]
    assert plays.loc["Greedy", "A"] == plays.loc["Bayes-UCB", "C"] == 1
    assert plays.loc["Thompson", "C"] == pytest.approx(
        best, abs=4 * (best * (1 - best) / 200) ** 0.5
    )


@pytest.mark.slow
def test_ucb(tmp_path):
    tables = study("ucb", tmp_path, 200, 128)
    assert tables["regret"]["cumulative_regret"].idxmax() == "UCB1"
    assert tables["regret"].index[0].endswith(tables["sweep"]["regret"].idxmin())


@pytest.mark.slow
def test_planning(tmp_path):
    for table in study("planning", tmp_path, 8, 2048).values():
        best = table.iloc[0]
        assert best["reward"] == pytest.approx(best["optimum"], abs=4 * best["reward_se"])
        assert (table["shortfall"] >= -4 * table["shortfall_se"]).all()


@pytest.mark.slow
def test_lower_bound(tmp_path):
    regret = study("lower-bound", tmp_path, 3000, 64)["regret"]
    assert regret.loc["UCB1", "over_ln_t"] > 2 * regret.loc["UCB1", "lai_robbins"]
    assert regret["over_ln_t"].idxmin() == "Thompson"


@pytest.mark.slow
def test_linear(tmp_path):
    polytope, three_arms = study("linear", tmp_path).values()
    assert polytope["cumulative_regret"].idxmax() == "Greedy"
    _, ossb, optimist = three_arms.itertuples()
    assert ossb.slope == pytest.approx(2, abs=4 * ossb.slope_se)
    assert optimist.slope - 4 * optimist.slope_se > 5 * optimist.graves_lai


def test_adversary(tmp_path):
    for table in study("adversary", tmp_path, 200, 16).values():
        assert table.loc["Follow-the-leader", "cumulative_regret"] >= 99.5
        assert (table["against_a_fixed_arm"] <= table["bound"])[["Hedge", "EXP3"]].all()


def test_production(tmp_path):
    tables = study("production", tmp_path, 500, 2)
    assert (tables["regret"]["cumulative_regret"] <= tables["regret"]["bound"]).all()
    assert tables["mix"].loc["Best in hindsight"].tolist() == pytest.approx([3, 2], abs=1e-3)


@pytest.mark.slow
def test_scaling(tmp_path):
    power = study("scaling", tmp_path, 1600, 64)["growth"]["fitted_power"]
    assert power["Thompson"] < power["Gradient descent"] < power["Bandit gradients"]
    assert power["Gradient descent"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_approximations(tmp_path):
    table = study("approximations", tmp_path, 30, 16)["inference"]
    assert (table["excess"].abs() <= 4 * table["excess_se"]).all()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "horizon"), [("pricing", 15), ("assortment", 30)])
def test_a_search_beats_chance(name, horizon, tmp_path):
    regret = study(name, tmp_path, horizon, 4)["regret"]["cumulative_regret"]
    assert 0 < regret["Thompson"] < regret.iloc[-1] / 2


@pytest.mark.slow
def test_network(tmp_path):
    regret = study("network", tmp_path, 20, 2)["regret"]["cumulative_regret"]
    assert len(regret) == 3 and (regret > 0).all()


@pytest.mark.slow
def test_city(tmp_path):
    together, apart = study("city", tmp_path, 160, 32)["regret"].itertuples()
    assert together.regret + 4 * together.regret_se < apart.regret


@pytest.mark.slow
def test_remedies(tmp_path):
    table = study("remedies", tmp_path, 100, 64)["regret"]
    for truth, right in [("independent", "simple"), ("shared weather", "weather")]:
        mixture, own = table.loc[f"{truth} / mixture"], table.loc[f"{truth} / {right}"]
        assert mixture.regret < own.regret + 4 * own.regret_se
