"""Negative costs on graphs with cycles, against brute force and networkx."""

from concurrent.futures import ThreadPoolExecutor

import jax
import networkx as nx
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import sample

import bayesbandit as bb
from bayesbandit.actions.paths import negative

KINDS = st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])


def best(paths, costs):
    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), len(costs))
        return jax.tree.map(np.asarray, jax.jit(jax.vmap(paths.best))(keys, -np.array(costs)))


def has_negative_cycle(paths, costs):
    """A node in the middle of each edge lets networkx list the cycles of parallel edges too."""
    split = nx.DiGraph() if paths.graph.is_directed() else nx.Graph()
    for place, (u, v, *_) in enumerate(paths.edges):
        nx.add_path(split, [u, ("edge", place), v])
    cycles = [[n[1] for n in c if isinstance(n, tuple)] for c in nx.simple_cycles(split)]
    return np.any([costs[:, cycle].sum(1) < 0 for cycle in cycles], axis=0)


@pytest.mark.slow
@settings(max_examples=16)
@given(st.integers(0, 2**32), KINDS)
def test_unlisted_routes_are_exact_unless_a_cycle_is_negative(seed, kind):
    rng, graph = np.random.default_rng(seed), nx.path_graph(8, kind)
    graph.add_edges_from([(3, 1), *rng.integers(8, size=(9, 2)).tolist()])
    paths = bb.Paths(graph, 0, 7)
    shape, routes = (24, paths.size), paths.candidates()
    costs = np.r_[rng.normal(1, 1, shape), rng.integers(-1, 3, shape), rng.normal(0, 1e-30, shape)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(negative, "LISTING_WORK", 0)
        patch.setattr(negative, "LEAST_LISTED", 0)
        choice = best(paths, costs)
    solved = ~choice.failed
    np.testing.assert_array_equal(choice.clipped, choice.failed)
    assert (solved | has_negative_cycle(paths, costs)).all()
    assert {row.tobytes() for row in choice.action} <= {row.tobytes() for row in routes}
    found, least = (costs * choice.action).sum(1), (costs @ routes.T).min(1)
    np.testing.assert_allclose(found[solved], least[solved], rtol=1e-10)


@pytest.mark.slow
def test_thousands_of_routes_are_listed():
    paths = bb.Paths(nx.grid_2d_graph(5, 5), (0, 0), (4, 4))
    routes = np.array([*map(paths.encode, nx.all_simple_paths(paths.graph, (0, 0), (4, 4)))])
    costs = np.random.default_rng(0).normal(size=(300, paths.size))
    np.testing.assert_array_equal(best(paths, costs).action, routes[(costs @ routes.T).argmin(1)])


@pytest.mark.parametrize("hills", [3, 1e6])
def test_a_large_directed_grid_with_hills_agrees_with_bellman_ford(hills):
    paths = bb.Paths(nx.grid_2d_graph(15, 15).to_directed(), (0, 0), (14, 9))
    rng = np.random.default_rng(0)
    height = dict(zip(paths.graph, hills * rng.normal(size=225), strict=True))
    costs = rng.random((6, paths.size)) + [height[v] - height[u] for u, v in paths.edges]
    choice = best(paths, costs)
    assert not choice.failed.any()
    for row, action in zip(costs, choice.action, strict=True):
        weight = lambda u, v, _, row=row: row[paths.index((u, v))]  # noqa: E731
        nodes = nx.bellman_ford_path(paths.graph, (0, 0), (14, 9), weight)
        np.testing.assert_array_equal(action, paths.encode(nodes))


def test_ties_under_negative_costs_are_random():
    paths = bb.Paths(nx.Graph(["sa", "sb", "ab", "at", "bt"]), "s", "t")
    actions = best(paths, np.tile([1.0, 1, -1, 1, 1], (400, 1))).action
    assert actions[:, 2].all()
    assert abs(actions[:, 0].mean() - 0.5) < 4 * 0.025


def test_another_thread_keeps_float64():
    paths = bb.Paths(nx.grid_2d_graph(40, 40), (0, 0), (39, 39))
    spread = np.random.default_rng(0).random((16, paths.size))
    with ThreadPoolExecutor(1) as pool:
        far = pool.submit(best, paths, 1e8 + spread).result()
    totals = [(spread * choice.action).sum(1) for choice in (far, best(paths, 100 + spread))]
    np.testing.assert_allclose(*totals, atol=0.01)


def grid(cheap):
    """An undirected grid with too many routes to list. Edges cost 1, or as `cheap` says."""
    paths = bb.Paths(nx.grid_2d_graph(8, 8), (0, 0), (0, 7))
    mean = np.ones(paths.size)
    mean[[*map(paths.index, cheap)]] = [*cheap.values()]

    def model(path):
        sample("y", dist.Normal(sample("cost", dist.Normal(mean, 1e-3)), 1))

    return bb.Problem(model, paths), lambda route: mean[paths.places(route)].sum()


@pytest.mark.slow
def test_agents_and_regret_take_a_detour_over_negative_edges():
    problem, cost = grid({((1, 1), (1, 2)): -1.5, ((1, 5), (1, 6)): -1.5})
    for policy in (bb.Thompson(), bb.Greedy(), bb.BayesUCB()):
        assert cost((agent := bb.Agent(problem, policy, seed=0)).select().action) == 4
    assert {*map(cost, agent.posterior.probability_best().index)} == {4}
    played = bb.simulate(problem, bb.Uniform(), horizon=3, runs=2, trajectories=True)
    routes = played["action"].to_numpy().reshape(2, 3, -1)
    regret = [sum(cost(problem.actions.decode(x)) - 4 for x in run) for run in routes]
    np.testing.assert_allclose(played["total_regret"].squeeze(), regret, atol=0.1)


@pytest.mark.slow
def test_a_negative_cycle_among_unlisted_routes_is_refused():
    problem, _ = grid({((3, 3), (3, 4)): -9})
    agent = bb.Agent(problem, bb.Greedy(), seed=0)
    for ask in (
        agent.select,
        agent.posterior.probability_best,
        lambda: bb.simulate(problem, bb.Thompson(), horizon=2, runs=2),
    ):
        with pytest.raises(bb.SolverError):
            ask()
