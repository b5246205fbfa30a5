import io
from itertools import pairwise

import matplotlib as mpl
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest

from bayesbandit.actions.paths.space import Paths
from bayesbandit.actions.paths.trips import Trips
from bayesbandit.analysis import plots
from bayesbandit.core.errors import DataError
from bayesbandit.simulation.results import Curve, Totals, to_dataset

AWKWARD = ["$5 off or $6", "_x", r"$\nosuch{$", "100%"]


@pytest.fixture(autouse=True)
def leaves_settings_alone():
    plt.get_backend()
    before = mpl.rcParams.copy()
    yield
    plt.close("all")
    assert mpl.rcParams == before


def simulated(names=("a", "b"), rounds=30, runs=5):
    rng, tallies = np.random.default_rng(0), {}
    for name in names:
        each = rng.random((runs, rounds))
        curves = {
            "regret": Curve.of(each),
            "cumulative_regret": Curve.of(each.cumsum(axis=1)),
            "ratio_to_optimal": Curve.of(1 + each),
        }
        tallies[name] = Totals(curves, {"total_regret": each.sum(axis=1)})
    return to_dataset(tallies, {})


def table(labels):
    mean = np.linspace(0.2, 0.8, len(labels))
    columns = {"lower": mean - 0.1, "upper": mean + 0.2, "probability_best": mean / mean.sum()}
    return pd.DataFrame({"mean": mean, **columns}, index=labels)


def town():
    graph = nx.grid_2d_graph(3, 3)
    for (i, j), data in graph.nodes(data=True):
        data.update(x=10.0 * i, y=-j)
    return Paths(graph, (2, 2), (0, 0))


WAY = [(2, 2), (1, 2), (1, 1), (0, 1), (0, 0)]


def listed(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("variable", "draw"),
    [
        ("cumulative_regret", plots.regret),
        ("regret", lambda result: plots.regret(result, cumulative=False)),
        ("ratio_to_optimal", plots.ratio_to_optimal),
    ],
)
def test_curves_are_the_means_in_bands_of_two_standard_errors(variable, draw):
    result = simulated()
    ax = draw(result)
    assert listed(ax) == ["a", "b"] and ax.get_xlabel() and ax.get_ylabel()
    assert "2 standard errors" in ax.get_legend().get_title().get_text()
    mean, error = result[variable].values[1], result[f"{variable}_se"].values[1]
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), np.c_[1:31, mean])
    x, y = ax.collections[1].get_paths()[0].vertices.T
    np.testing.assert_allclose(np.unique(y[x == 7]), mean[6] + error[6] * np.array([-2, 2]))


def test_one_run_of_one_selected_policy_has_no_band():
    ax = plots.regret(simulated(runs=1).sel(policy="b"))
    assert listed(ax) == ["b"]
    assert not ax.collections and not ax.get_legend().get_title().get_text()


def test_bounds_are_arrays_or_functions_of_the_rounds():
    bounds = {"root": np.sqrt, "given": np.arange(30.0)}
    ax = plots.regret(simulated(), bounds=bounds, log_rounds=True)
    assert listed(ax) == ["a", "b", "root", "given"] and ax.get_xscale() == "log"
    np.testing.assert_allclose(ax.lines[2].get_ydata() ** 2, np.arange(1, 31))
    np.testing.assert_array_equal(ax.lines[3].get_ydata(), bounds["given"])


def test_thinning_keeps_the_ends_the_first_rounds_and_a_spike():
    result = simulated(["a"], rounds=200_000, runs=2)
    result["regret"][0, 123_456] = 50
    x, y = plots.regret(result, cumulative=False).lines[0].get_data()
    assert len(x) <= 2000 and {1, 2, 3, 10, 123_457, 200_000} <= set(x)
    np.testing.assert_array_equal(y, result["regret"].sel(policy="a", round=x))


def test_curves_differ_in_style_even_over_two_calls():
    ax = plt.subplots()[1]
    plots.regret(simulated([f"_{k}" for k in range(10)]), ax=ax)
    assert plots.regret(simulated(list("abcdefghij")), ax=ax) is ax
    assert len({(line.get_color(), line.get_linestyle()) for line in ax.lines}) == 20
    assert len(listed(ax)) == 20


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plots.regret(simulated(AWKWARD)),
        lambda: plots.regret(simulated(), bounds=dict.fromkeys(AWKWARD, np.log)),
        lambda: plots.intervals(table(AWKWARD)),
        lambda: plots.route(town(), dict.fromkeys(AWKWARD, WAY)),
    ],
)
def test_users_text_is_drawn_as_it_is(draw):
    saved = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        draw().figure.savefig(saved, format="svg")
    assert all(f">{text}</text>" in saved.getvalue() for text in AWKWARD)


@pytest.mark.parametrize("count", [2, 120])
def test_each_arm_has_its_own_row_and_labels_do_not_overlap(count):
    arms = table([f"arm {k}" for k in range(count)])
    ax = plots.intervals(arms)
    ax.figure.draw_without_rendering()
    bars, dots = ax.collections
    np.testing.assert_allclose(dots.get_offsets(), np.c_[arms["mean"], :count])
    np.testing.assert_allclose(np.array(bars.get_segments())[..., 0], arms[["lower", "upper"]])
    assert [label.get_text() for label in ax.get_yticklabels()] == list(arms.index)
    assert ax.texts[count - 1].get_text() == f"{arms['probability_best'].iloc[-1]:.1%}"
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert all(above.y0 >= below.y1 for above, below in pairwise(boxes))


def test_probability_best_is_optional():
    assert not plots.intervals(table([3, 7]).drop(columns="probability_best")).texts


def test_a_route_is_drawn_in_travel_order_over_every_edge():
    ax = plots.route(town(), {"mine": tuple(pairwise(WAY))})
    roads, mine = ax.lines[:2]
    assert np.isfinite(roads.get_xdata()).sum() == 2 * 12
    assert mine.get_xydata().tolist() == [[10 * i, -j] for i, j in WAY]
    assert listed(ax) == ["mine", "From (2, 2)", "To (0, 0)"]


def test_a_trip_is_drawn_from_its_own_ends():
    trips = Trips(town().graph, [(WAY[0], WAY[-1]), (WAY[1], WAY[3])])
    ax = plots.route(trips, {"short": tuple(pairwise(WAY[1:4]))})
    assert ax.lines[1].get_xydata().tolist() == [[10 * i, -j] for i, j in WAY[1:4]]
    assert listed(ax) == ["short", f"From {WAY[1]}", f"To {WAY[3]}"]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.regret(simulated()["regret"]), "not DataArray"),
        (lambda: plots.regret(simulated().expand_dims(beta=2)), "other dimension"),
        (lambda: plots.regret(simulated(), bounds={"b": [1, 2]}), "'b'.*30 rounds"),
        (lambda: plots.regret(simulated(), bounds=np.sqrt), "must map"),
        (lambda: plots.ratio_to_optimal(simulated()[["regret"]]), "on paths"),
        (lambda: plots.intervals(table(["a"]).drop(columns="upper")), "upper"),
        (lambda: plots.intervals(table(["a"]).assign(lower=9)), "'a' has lower above"),
        (lambda: plots.intervals(table(["a"]).assign(mean="high")), "numbers"),
        (lambda: plots.intervals(table(range(1001))), "1000 arms"),
        (lambda: plots.route(Paths(nx.path_graph(3), 0, 2), {}), "coordinates.*3 of 3"),
        (lambda: plots.route(town(), {"short": WAY[:3]}), "'short'.*not at the target"),
        (lambda: plots.route(town(), WAY), "must map"),
    ],
)
def test_bad_input_is_refused_before_a_figure_is_made(draw, message):
    with pytest.raises(DataError, match=message):
        draw()
    assert not plt.get_fignums()
