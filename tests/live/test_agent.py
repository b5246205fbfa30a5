"""An agent in memory."""

from collections import Counter
from functools import cache

import jax
import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st
from live.experiments import clicks
from scipy import stats

import bayesbandit as bb
from bayesbandit.live.packing import immediate


@cache
def conjugate(name):
    return bb.Problem(*zoo.CONJUGATE[name][:2])


def evenly_spread(decisions, arms):
    counts = Counter(decision.action for decision in decisions)
    return len(counts) == arms and stats.chisquare([*counts.values()]).pvalue > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy", [bb.Greedy(), bb.EpsilonGreedy(0.1), bb.Thompson(), bb.BayesUCB(), bb.Uniform()]
)
def test_equal_arms_are_chosen_equally(policy):
    agent = bb.Agent(clicks(), policy, seed=0)
    assert evenly_spread(agent.select_many(3000), 3)
    assert {d.action for d in agent.select_many(50, available=["a", "c"])} == {"a", "c"}


def test_availability_may_be_a_switch_for_each_arm():
    agent, switches = bb.Agent(clicks(), bb.Uniform(), seed=0), {"a": False, "b": np.True_}
    for available in (switches, pd.Series(switches), pd.Series(["b"])):
        assert {d.action for d in agent.select_many(20, available=available)} == {"b"}
    for available, cause in (({"a": 0, "b": 3}, "True or False"), ({"b": True, "d": False}, "'d'")):
        with pytest.raises(bb.DataError, match=cause):
            agent.select(available=available)


def test_arms_share_no_noise_in_a_batch_with_one_context():
    def model(arm, context):
        mean = numpyro.sample("mean", dist.Normal(np.array([0, 0.01]), 1))
        numpyro.sample("y", dist.Normal(mean[arm] + context, 1))

    agent = bb.Agent(bb.Problem(model, bb.Arms(2), contexts=dist.Normal()), bb.Thompson(), seed=0)
    assert evenly_spread(agent.select_many(400, 0.5), 2)


@given(st.permutations(range(100)), st.lists(st.booleans(), min_size=100, max_size=100))
def test_each_outcome_goes_to_its_own_decision(order, outcomes):
    agent = bb.Agent(clicks(), bb.Thompson(), seed=1)
    decisions, counts = agent.select_many(100), np.ones((3, 2))
    for i in order:
        agent.observe(decisions[i].id, outcomes[i])
        counts["abc".index(decisions[i].action), int(outcomes[i])] += 1
    np.testing.assert_allclose(agent.posterior.mean()["theta"], counts[:, 1] / counts.sum(1), 1e-6)
    assert agent.history()["id"].tolist() == [decisions[i].id for i in order]


def test_an_outcome_counts_once():
    agent = bb.Agent(clicks(), bb.Thompson(), seed=0)
    decision = agent.select()
    agent.observe(decision.id, 1)
    agent.observe(decision.id, True)
    with pytest.raises(bb.DataError, match="already settled"):
        agent.observe(decision.id, 0)
    for unknown in (7, "0", None, decision):
        with pytest.raises(bb.DataError, match="No decision"):
            agent.observe(unknown, 1)
    assert agent.posterior.mean()["theta"].max() == pytest.approx(2 / 3)
    assert len(agent.history()) == 1


ROUTE = ((0, 1, 0), (1, 2, 1), (2, 3, 0))
BAD = [
    *(("bernoulli", 0, y) for y in (2, -1, 0.5, np.nan, None, "1", [1], {"z": 1}, 1j, 1 + 1e-12)),
    *(("exposure", 0, y) for y in (-1, 0.9, np.inf, 2.0**70)),
    ("binomial", 0, 4),
    ("stars", 0, 3),
    ("bernoulli", 4, 1),
    ("bernoulli", -1, 1),
    *(("log-normal", ROUTE, y) for y in ([1, 0, 1], [1, 1], 1.0)),
    ("log-normal", ROUTE[:2], [1, 1]),
    ("linear", np.full(4, 2.0), 1.0),
    ("linear", np.ones(4), np.inf),
    ("two parts", 0, {"y_bought": 1}),
    ("two parts", 0, 1),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "action", "y"), BAD)
def test_bad_data_change_nothing(name, action, y):
    agent = bb.Agent(conjugate(name), bb.Uniform(), seed=0)
    before = agent.posterior.mean()
    with pytest.raises(bb.DataError):
        agent.update(action, y)
    np.testing.assert_equal(agent.posterior.mean(), before)
    assert agent.history().empty


def test_a_bad_row_is_named_and_no_row_is_applied(tmp_path):
    agent, file = bb.Agent(clicks(("0", "1")), bb.Thompson()), tmp_path / "log.csv"
    for last, cause in (
        ("1,2", "y is 2"),
        ("7,1", "'7' is not one of the arms"),
        ("1,", "missing"),
    ):
        file.write_text(f"arm,click\n0,1\n1,0\n{last}\n")
        with pytest.raises(bb.DataError, match=f"log.csv, row 4: .*{cause}"):
            agent.update_from(file, action="arm", y="click")
    assert agent.history().empty
    agent.update_from(pd.DataFrame({"arm": [0, 1], "click": [1, 0]}), action="arm", y="click")
    np.testing.assert_allclose(agent.posterior.mean()["theta"], [2 / 3, 1 / 3], 1e-6)


def test_the_view_follows_the_agent():
    agent = bb.Agent(clicks(), bb.Thompson())
    view = agent.posterior
    assert view.draws(2000, seed=0)["theta"][:, 0].std() > 0.25
    table = pd.DataFrame({"arm": ["a"], "clicks": [500], "views": [1000]})
    agent.update_from(table, action="arm", y="clicks", trials="views")
    assert view.std()["theta"][0] == pytest.approx(0.0158, abs=5e-5)
    drawn = view.draws(8000, seed=0)["theta"][:, 0].std()
    assert drawn == pytest.approx(0.0158, rel=4 / np.sqrt(2 * 8000))


def test_probability_best():
    agent = bb.Agent(clicks(), bb.Thompson())
    table = pd.DataFrame({"arm": ["a", "b"], "clicks": [12, 18], "views": 100})
    agent.update_from(table, action="arm", y="clicks", trials="views")
    best = agent.posterior.probability_best(available=["a", "b"])
    exact = stats.beta(13, 89).expect(stats.beta(19, 83).cdf)
    np.testing.assert_allclose(best[[*"abc"]], [exact, 1 - exact, 0], atol=4 * 0.001)


@pytest.mark.parametrize("name", ["log-normal", "trip's total", "linear", "normal"])
@pytest.mark.slow
def test_a_history_can_be_read_back(name, tmp_path):
    first, second, third = (bb.Agent(conjugate(name), bb.Uniform(), seed=0) for _ in range(3))
    for i, decision in enumerate(first.select_many(6)):
        shape = {"log-normal": np.shape(decision.action)[:1], "normal": (3,)}.get(name, ())
        first.observe(decision.id, np.random.default_rng(i).uniform(1, 2, shape))
    second.update_from(first.history(), action="action", y="y")
    listed = first.history().map(lambda x: x.tolist() if isinstance(x, np.ndarray) else x)
    listed.to_csv(tmp_path / "log.csv")
    third.update_from(tmp_path / "log.csv", action="action", y="y")
    for other in (second, third):
        np.testing.assert_allclose(
            other.posterior.mean()["theta"], first.posterior.mean()["theta"], atol=1e-5
        )


@pytest.mark.slow
def test_only_a_thompson_draw_is_clipped_and_it_warns_once():
    paths = bb.Paths(nx.grid_2d_graph(8, 8), (0, 0), (7, 7))

    def problem(prior):
        costs = prior.expand([paths.size])
        return bb.Problem(lambda path: zoo.y(dist.Normal(numpyro.sample("c", costs), 1)), paths)

    agent = bb.Agent(problem(dist.Normal(0, 1)), bb.Thompson(), seed=0)
    with pytest.warns(bb.BanditWarning, match="clipped at zero") as caught:
        assert len({agent.select().action for _ in range(5)}) == 5
    assert len(caught) == 1
    with pytest.raises(bb.SolverError, match="cycle of negative cost"):
        bb.Agent(agent.problem, bb.PosteriorUCB(3)).select_many(2)
    assert len(bb.Agent(problem(dist.LogNormal()), bb.PosteriorUCB(3)).select_many(2)) == 2
    truth = {"params": {"c": np.ones(paths.size)}, "horizon": 1, "runs": 1}
    with pytest.warns(bb.BanditWarning, match="clipped at zero"):
        bb.simulate(agent.problem, bb.Thompson(), **truth)


def test_the_click_log_gives_the_closed_form(shared):
    file = shared / "data" / "logs" / "random_men.csv"
    agent = bb.Agent(bb.Problem(bb.models.beta_bernoulli(34), bb.Arms(34)), bb.Greedy())
    agent.update_from(file, action="item_id", y="click")
    totals = pd.read_csv(file).groupby("item_id")["click"].agg(["sum", "size"])
    exact = stats.beta(1 + totals["sum"], 1 + totals["size"] - totals["sum"])
    np.testing.assert_allclose(agent.posterior.mean()["theta"], exact.mean(), 1e-6)
    np.testing.assert_allclose(agent.posterior.std()["theta"], exact.std(), 1e-6)
    assert agent.select().action == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "target", "least"),
    [
        ("SiouxFalls", 15, 23),
        ("Anaheim", 21, 21.813220),
        ("ChicagoSketch", 928, 103.54),
        ("Austin", 6849, 162.608953),
        ("Philadelphia", 1690, 141.6544),
    ],
)
def test_near_certain_greedy_takes_the_quickest_route(shared, network, target, least):
    paths = bb.Paths(bb.read_network(shared / "data" / "roads" / f"{network}_net.tntp"), 1, target)
    times = paths.attribute("time")
    model = bb.models.lognormal_delays(paths, mean=times, spread=1e-4)
    route = bb.Agent(bb.Problem(model, paths), bb.Greedy(), seed=0).select().action
    assert times[paths.places(route)].sum() == pytest.approx(least, rel=1e-6)


def test_decisions_are_the_same_without_a_compilation_cache():
    """Without one, as for most users, compiled calls are made to run in the caller's thread."""

    def played():
        agent = bb.Agent(bb.Problem(bb.models.beta_bernoulli(5), bb.Arms(5)), bb.Thompson(), seed=3)
        for t in range(40):
            agent.observe(agent.select().id, t % 3 == 0)
        return agent.decisions().drop(columns="time")

    cached, folder = played(), jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        assert "callback" in immediate(lambda x: x).lower(1.0).as_text()
        assert played().equals(cached)
    finally:
        jax.config.update("jax_compilation_cache_dir", folder)


def test_a_default_outcome_may_not_write_to_its_agent():
    agent = bb.Agent(bb.Problem(bb.models.beta_bernoulli(2), bb.Arms(2)), bb.Uniform())
    agent.select()
    with pytest.raises(bb.DataError, match="may not change the agent"):
        agent.expire(lambda _: agent.update(0, 1) or 0, older_than=0)
    assert agent.history().empty and agent.expire(0, older_than=0) == [0]


@pytest.mark.parametrize("cells", [[9.5, 12], ["$9.50", "$12"], ["[9.5]", "[12]"], [[9.5], [12]]])
def test_a_region_of_one_entry_takes_plain_numbers(cells):
    def model(price):
        numpyro.sample("y", dist.Normal(price[0] * numpyro.sample("w", dist.Normal(0, 1)), 1))

    agent = bb.Agent(bb.Problem(model, bb.Polytope([[-1], [1]], [-1, 30])), bb.Thompson())
    agent.update_from(pd.DataFrame({"price": cells, "y": [3, 5]}), action="price", y="y")
    agent.update(2, 1.0)
    mean = (9.5 * 3 + 12 * 5 + 2) / (1 + 9.5**2 + 12**2 + 4)
    assert agent.posterior.rewards(actions=[8])["mean"].item() == pytest.approx(8 * mean)
