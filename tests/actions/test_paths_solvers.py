"""The routes that `Paths` finds and draws, against networkx and exact probabilities."""

import pickle
import subprocess
import sys
from collections import Counter
from itertools import pairwise

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bayesbandit.actions.paths.arcs import Arcs
from bayesbandit.actions.paths.dijkstra import Dijkstra
from bayesbandit.actions.paths.space import Paths
from bayesbandit.core.errors import ModelError
from bayesbandit.data.networks import read_network
from bayesbandit.models.bridge import binomial_bridge
from bayesbandit.numerics.keys import as_key, seed_words


def keys(count):
    return jax.random.split(as_key(seed_words(0)), count)


def best(paths, costs):
    choice = jax.jit(jax.vmap(paths.best))(keys(len(costs)), -jnp.asarray(costs))
    return jax.tree.map(np.asarray, choice)


def every_route(paths):
    """By networkx, as rows of booleans."""
    return routes_of(paths.graph, paths.source, paths.target)


def routes_of(graph, source, target):
    ends = {source, target}
    allowed = [n for n, through in graph.nodes("through", True) if through or n in ends]
    rows = []
    for route in nx.all_simple_edge_paths(graph.subgraph(allowed), source, target):
        back = [] if graph.is_directed() else [(v, u, *key) for u, v, *key in route]
        rows.append([edge in route or edge in back for edge in graph.edges])
    return np.array(rows)


def as_set(rows):
    return {row.tobytes() for row in rows}


def assert_follows(actions, routes, probabilities=None):
    seen = Counter(row.tobytes() for row in np.asarray(actions))
    assert set(seen) == as_set(routes)
    expected = None if probabilities is None else probabilities * len(actions)
    assert stats.chisquare([seen[row.tobytes()] for row in routes], expected).pvalue > 1e-4


def random_graph(seed, kind, acyclic=False, nodes=7, links=18):
    rng, graph = np.random.default_rng(seed), kind()
    graph.add_nodes_from((n, {"through": rng.random() > 0.2}) for n in range(nodes))
    ends = rng.integers(nodes, size=(links, 2))
    graph.add_edges_from((np.sort(ends) if acyclic else ends).tolist())
    return graph


KINDS = st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
SEEDS = st.integers(0, 2**32)


@settings(max_examples=150)
@given(SEEDS, KINDS, st.booleans())
def test_listed_routes_are_those_of_networkx(seed, kind, acyclic):
    graph = random_graph(seed, kind, acyclic, links=15)
    routes = routes_of(graph, 0, 6)
    if not len(routes):
        with pytest.raises(ModelError, match="no route from 0 to 6"):
            Paths(graph, 0, 6)
        return
    paths = Paths(graph, 0, 6)
    assert paths.edges == tuple(graph.edges)
    assert len(paths.candidates()) == len(routes)
    assert as_set(paths.candidates()) == as_set(routes)
    assert len(as_set(paths.examples()) & as_set(routes)) == min(8, len(routes))
    longest = routes.sum(1).max()
    assert paths.most_chosen == longest if paths.acyclic else paths.most_chosen >= longest
    for row in routes[:10]:
        route = paths.decode(row)
        assert all(one[1] == other[0] for one, other in pairwise(route))
        np.testing.assert_array_equal(paths.encode(route), row)


def check_best_is_cheapest(seed, graph):
    if not len(routes := routes_of(graph, 0, 6)):
        return
    paths, rng = Paths(graph, 0, 6), np.random.default_rng(seed)
    shape = (16, paths.size)
    wide = np.exp(8 * rng.normal(size=shape))
    costs = [rng.integers(0, 3, shape), rng.random(shape), wide, np.zeros(shape)]
    costs += [rng.normal(size=shape), rng.integers(-2, 2, shape)]
    costs = np.concatenate(costs).astype(np.float32).astype(float)
    choice = best(paths, costs)
    assert as_set(choice.action) <= as_set(routes)
    assert not choice.failed.any() and not choice.clipped.any()
    least = (costs @ routes.T).min(1)
    np.testing.assert_allclose((costs * choice.action).sum(1), least, rtol=2e-6, atol=1e-30)


@pytest.mark.slow
@settings(max_examples=16)
@given(SEEDS, KINDS)
def test_best_is_cheapest_on_any_graph(seed, kind):
    check_best_is_cheapest(seed, random_graph(seed, kind))


@pytest.mark.slow
@settings(max_examples=5)
@given(SEEDS, st.sampled_from([nx.DiGraph, nx.MultiDiGraph]))
def test_best_is_cheapest_on_acyclic_graphs_with_negative_costs(seed, kind):
    check_best_is_cheapest(seed, random_graph(seed, kind, acyclic=True, links=24))


@pytest.fixture(scope="module")
def lopsided():
    """Acyclic, with parallel links and routes of many lengths, so fair coins are not uniform."""
    graph = nx.MultiDiGraph([(u, v) for v in range(6) for u in range(v) if (u, v) != (1, 4)])
    graph.add_edges_from([(0, 1), (0, 1), (3, 5), (2, 2), (4, "dead end")])
    return Paths(graph, 0, 5)


@pytest.fixture(scope="module")
def diamond():
    return Paths(nx.Graph(["sa", "sb", "ab", "at", "bt"]), "s", "t")


def test_random_is_uniform_on_an_acyclic_graph(lopsided):
    assert lopsided.acyclic
    assert_follows(jax.jit(jax.vmap(lopsided.random))(keys(8000)), every_route(lopsided))


def test_ties_are_uniform_on_an_acyclic_graph(lopsided):
    routes = every_route(lopsided)
    # Every route spans five tenths, with rounding that differs from route to route.
    costs = np.array([0.1 * (v - u) if v != "dead end" else 0 for u, v, _ in lopsided.edges])
    assert_follows(best(lopsided, np.tile(costs, (8000, 1))).action, routes)
    costs[dear := lopsided.index((2, 3))] += 1e-4
    assert_follows(best(lopsided, np.tile(costs, (8000, 1))).action, routes[~routes[:, dear]])


def test_ties_are_random_on_a_graph_with_cycles(diamond):
    routes = every_route(diamond)
    assert_follows(best(diamond, np.ones((2000, 5))).action, routes[routes.sum(1) == 2])
    assert as_set(best(diamond, np.zeros((2000, 5))).action) == as_set(routes)


def test_random_with_cycles_is_shortest_under_log_normal_costs(diamond):
    routes = every_route(diamond)
    costs = np.random.default_rng(0).lognormal(0, 2, (400_000, 5))
    shares = np.bincount((costs @ routes.T).argmin(1)) / len(costs)
    assert_follows(jax.jit(jax.vmap(diamond.random))(keys(8000)), routes, shares)


@pytest.mark.parametrize("name", ["lopsided", "diamond"])
def test_costs_that_are_not_finite(name, request):
    paths = request.getfixturevalue(name)
    routes = every_route(paths)
    costs = np.ones((4, paths.size))
    costs[0, 0], costs[1, ~routes[-1]], costs[2] = np.nan, np.inf, np.inf
    choice = best(paths, costs)
    assert choice.failed.tolist() == [True, False, False, False]
    np.testing.assert_array_equal(choice.action[1], routes[-1])
    assert as_set(choice.action[1:]) <= as_set(routes)


@pytest.mark.parametrize("name", ["lopsided", "diamond"])
@pytest.mark.slow
def test_a_run_is_the_same_alone_in_a_block_and_after_pickling(name, request):
    paths, rng = request.getfixturevalue(name), np.random.default_rng(0)
    costs = rng.integers(1, 3, (12, paths.size)) + rng.random((12, paths.size))
    costs[::2] = costs[::2].round()
    together = best(paths, costs).action
    alone = jax.jit(pickle.loads(pickle.dumps(paths)).best)
    for key, row, action in zip(keys(12), costs, together, strict=True):
        np.testing.assert_array_equal(alone(key, -row).action, action)
    nested = jax.jit(jax.vmap(jax.vmap(paths.best)))
    actions = nested(keys(12).reshape(3, 4), -costs.reshape(3, 4, -1)).action
    np.testing.assert_array_equal(actions.reshape(12, -1), together)


@pytest.mark.parametrize("kind", [nx.DiGraph, nx.Graph])
def test_float64_sees_differences_that_float32_cannot(kind):
    paths = Paths(kind(["sa", "st", "at"]), "s", "t")
    with jax.enable_x64(True):
        actions = best(paths, np.tile([0.5, 1 + 1e-10, 0.5], (32, 1))).action
    assert (actions == [True, False, True]).all()


def test_the_bridge():
    paths = binomial_bridge(20)
    assert (len(paths.graph), paths.size, paths.most_chosen) == (121, 220, 20)
    assert paths.attribute("upper").sum() == 110
    assert paths.candidates() is None
    costs = np.random.default_rng(0).lognormal(size=(8, 220))
    for row, action in zip(costs, best(paths, costs).action, strict=True):
        cost = dict(zip(paths.edges, row, strict=True))
        nodes = nx.shortest_path(paths.graph, (0, 0), (10, 10), lambda u, v, _, c=cost: c[u, v])
        assert paths.decode(action) == tuple(pairwise(nodes))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target", "least"),
    [
        ("SiouxFalls", 15, 23),
        ("Anaheim", 21, 21.813220),
        ("ChicagoSketch", 928, 103.54),
        ("Austin", 6849, 162.608953),
        ("Philadelphia", 1690, 141.6544),
    ],
)
def test_real_trips_take_their_least_time(shared, name, target, least):
    paths = Paths(read_network(shared / "data" / "roads" / f"{name}_net.tntp"), 1, target)
    times = paths.attribute("time")
    for action in best(paths, np.tile(times, (2, 1))).action:
        assert times[paths.places(paths.decode(action))].sum() == pytest.approx(least, abs=1e-4)


def test_a_large_acyclic_graph_needs_no_dense_array():
    paths = binomial_bridge(200)
    scores = jnp.zeros(paths.size)
    compiled = jax.jit(paths.best).lower(keys(1)[0], scores).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 200 * paths.size
    assert len(pickle.dumps(paths)) < 500 * paths.size
    assert len(paths.decode(np.asarray(compiled(keys(1)[0], scores).action))) == 200


THREADS = """
import os
from concurrent.futures import ThreadPoolExecutor
import jax, jax.numpy as jnp, networkx as nx
from bayesbandit.actions.paths.space import Paths

paths = Paths(nx.grid_2d_graph(30, 30), (0, 0), (1, 1))

@jax.jit
@jax.vmap
def play(key):
    def step(t, total):
        return total + paths.best(jax.random.fold_in(key, t), -jnp.ones(paths.size)).action.sum()
    return jax.lax.fori_loop(0, 5, step, 0)

keys = jax.random.split(jax.random.key(0), 128)
threads = min(os.cpu_count(), 8) + 2
with ThreadPoolExecutor(threads) as pool:
    assert set(pool.map(lambda _: int(play(keys).sum()), range(2 * threads))) == {128 * 5 * 2}
"""


@pytest.mark.slow
def test_compiled_loops_in_many_threads_do_not_deadlock():
    subprocess.run([sys.executable, "-c", THREADS], check=True, timeout=40)


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0, 1, 30]))
def test_dijkstra_is_networkx_on_larger_graphs(seed, compiled, spread):
    """Costs may differ by many orders of magnitude, and a third of them are zero."""
    rng = np.random.default_rng(seed)
    tail, head = np.c_[[np.arange(59), np.arange(1, 60)], rng.integers(60, size=(2, 200))]
    costs = np.exp(spread * rng.normal(size=(3, 259))) * (rng.random((3, 259)) > 1 / 3)
    search = Dijkstra(Arcs(tail, head, np.arange(259), 60, 0, 59), compiled=compiled)
    for row, route in zip(costs, search.routes(costs, rng.random(costs.shape)), strict=True):
        graph = nx.MultiDiGraph()
        graph.add_weighted_edges_from(zip(tail, head, row, strict=True))
        least = nx.dijkstra_path_length(graph, 0, 59)
        assert row[route].sum() == pytest.approx(least, rel=1e-8, abs=0)
        taken = nx.DiGraph([*zip(tail[route], head[route], strict=True)])
        assert nx.shortest_path_length(taken, 0, 59) == route.sum()
