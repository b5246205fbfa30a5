"""Truths from data, the search for the worst, tuning a problem, and what users are shown."""

import io
import sys
import time

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesbandit as bb
from bayesbandit.core import progress
from bayesbandit.simulation import loop

ARMS = bb.Arms(["low", "high"])
CLICKS = bb.Problem(bb.models.beta_bernoulli(ARMS), ARMS)
AGES = np.random.default_rng(0).uniform(20, 80, 200)
TABLE = pd.DataFrame({"age": AGES, "label": np.where(AGES > 40, "high", "low")})


def with_features(table):
    features = bb.Features(table)
    return bb.Problem(bb.models.glm(ARMS, features), ARMS, contexts=features, inference=bb.EP())


@pytest.mark.slow
def test_a_labelled_table_pays_for_the_right_label():
    problems = {"blind": CLICKS, "seeing": with_features(TABLE[["age"]])}
    truth = bb.worlds.from_table(TABLE, label="label")
    late = bb.robustness(problems, truth, bb.Thompson(), horizon=300, runs=16)["regret"][..., 200:]
    blind, seeing = late.mean(["truth", "policy", "round"]).to_numpy()
    assert blind == pytest.approx(np.mean(AGES <= 40), abs=4 * 0.5 / 40) and seeing < blind / 3


@pytest.mark.parametrize(
    ("problem", "table", "cause"),
    [
        (lambda: with_features(TABLE), TABLE, "Leave the label out"),
        (lambda: CLICKS, TABLE.assign(label="middle"), "'middle' is not one of"),
    ],
)
def test_a_table_that_does_not_suit_is_refused(problem, table, cause):
    with pytest.raises(bb.ModelError, match=cause):
        bb.simulate(
            problem(),
            bb.Thompson(),
            horizon=1,
            runs=1,
            truth=bb.worlds.from_table(table, label="label"),
        )


@pytest.mark.slow
def test_a_posterior_is_a_truth():
    agent = bb.Agent(CLICKS, bb.Thompson())
    agent.update_from(
        pd.DataFrame({"arm": ["low", "high"], "y": [19, 59], "n": 98}),
        action="arm",
        y="y",
        trials="n",
    )
    truth = bb.worlds.from_posterior(agent)
    gaps = bb.simulate(CLICKS, bb.Uniform(), horizon=1, runs=2000, truth=truth)["total_regret"]
    gaps, spread = gaps.to_numpy()[gaps.to_numpy() > 0], np.sqrt((0.16 + 0.24) / 101)
    assert gaps.mean() == pytest.approx(0.4, abs=4 * spread / 800**0.5)
    assert gaps.std() == pytest.approx(spread, rel=4 / 1600**0.5)


def planted(a, b=0.7):
    gap = 0.8 * np.exp(-((a - 0.37) ** 2 + (b - 0.7) ** 2) / 0.1)
    return lambda arm: numpyro.sample("y", dist.Bernoulli(jnp.array([0.1, 0.1 + gap])[arm]))


@pytest.mark.slow
def test_the_planted_worst_case_is_found():
    bounds = {"a": (0, 1), "b": (0, 1)}
    found = bb.robustness.worst_case(
        CLICKS, planted, bb.Uniform(), bounds=bounds, horizon=50, runs=64, trials=16
    )
    grid = np.linspace(0, 1, 4)
    assert len(found.table) == 16
    assert np.hypot(found.settings["a"] - 0.37, found.settings["b"] - 0.7) < np.hypot(
        grid[1] - 0.37, grid[2] - 0.7
    )
    assert found.regret == pytest.approx(50 * 0.4, abs=4 * found.regret_se)
    assert found.regret != found.table.regret[0] and "16 worlds" in found._repr_html_()


@pytest.mark.slow
def test_a_sweep_compiles_its_loop_once_and_changes_no_number(monkeypatch):
    blocks, make = [], loop.Block.__init__
    monkeypatch.setattr(loop.Block, "__init__", lambda *x: blocks.append(make(*x)))
    size, problem = {"horizon": 20, "runs": 8}, bb.Problem(CLICKS.model, ARMS)
    swept = bb.robustness.sweep(problem, planted, bb.Thompson(), values=[0.1, 0.3, 0.5], **size)
    assert len(blocks) == 1
    alone = bb.simulate(problem, bb.Thompson(), truth=planted(0.5), **size)
    np.testing.assert_allclose(swept["total_regret"][0, 2], alone["total_regret"], rtol=1e-6)


@pytest.mark.slow
def test_a_half_life_is_tuned_against_several_truths():
    truths = {"still": None, "changing": bb.worlds.abrupt_change(CLICKS, [100, 200, 300])}
    tuned = bb.tune(
        lambda half_life: bb.Problem(CLICKS.model, ARMS, half_life=half_life),
        bb.Thompson(),
        [1, 30],
        truths=truths,
        by="worst",
        horizon=400,
        runs=128,
    )
    means = tuned.sweep["total_regret"].mean("run").max("truth")
    np.testing.assert_allclose(tuned.table["regret"], means)
    assert tuned.best == tuned.problem.half_life == 30 and "best value is 30" in tuned._repr_html_()


@pytest.mark.slow
def test_plates_and_features_name_the_dimensions():
    features = bb.Features(pd.DataFrame({"age": [20, 40], "city": ["a", "b"]}))

    def model(arm, x):
        with numpyro.plate("season", 3):
            b = numpyro.sample("b", dist.Normal(0, 1))
        w = numpyro.sample("w", dist.Normal(0, 1).expand([2, 3]))
        other = numpyro.sample("other", dist.Normal(0, 1).expand([3]))
        numpyro.sample("y", dist.Normal(x @ w[arm] + b.sum() + other.sum(), 1))

    posterior = bb.Agent(bb.Problem(model, ARMS, contexts=features), bb.Thompson()).posterior
    found = posterior.to_arviz(draws=10).posterior
    assert [found[x].dims[2:] for x in ("b", "w", "other")] == [
        ("season",),
        ("arm", "feature"),
        ("other_dim_0",),
    ]
    assert found["feature"].to_numpy().tolist() == features.names


def test_html_shows_users_text_as_text():
    arms = bb.Arms(["<script>", "$5 & $6"])
    problem = bb.Problem(bb.models.beta_bernoulli(arms), arms)
    for html in (problem._repr_html_(), bb.Agent(problem, bb.Thompson())._repr_html_()):
        assert (
            "&lt;script&gt;" in html and "<script>" not in html and "<span>$</span>5 &amp;" in html
        )


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_lines_in_a_pipe_and_one_line_in_a_terminal(terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    stream.isatty = lambda: terminal
    for name in ("QUIET", "FIRST_LINE", "REDRAW"):
        monkeypatch.setattr(progress, name, 0.01)
    with progress.showing("Outer", 4), progress.showing("Inner", 1) as advance:
        advance(1)
        while "25%" not in stream.getvalue():
            time.sleep(0.01)
    text = stream.getvalue()
    assert "Inner" not in text and ("\r" in text, "\n" in text) == (terminal, not terminal)
