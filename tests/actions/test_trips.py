"""Routes with their own ends, against networkx."""

import pickle
from itertools import permutations

import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayesbandit as bb


def roads(kind=nx.Graph):
    graph, rng = (
        kind(nx.convert_node_labels_to_integers(nx.grid_2d_graph(4, 4))),
        np.random.default_rng(0),
    )
    nx.set_edge_attributes(graph, {edge: rng.uniform(1, 5) for edge in graph.edges}, "time")
    nx.set_node_attributes(graph, {5: False, 10: False}, "through")
    return graph


def delays(trips, spread=0.5):
    model = bb.models.lognormal_delays(
        trips, mean=trips.attribute("time"), spread=spread, noise=0.3
    )
    return bb.Problem(model, trips)


def quickest(graph, source, target):
    nodes = [x for x, through in graph.nodes("through", True) if through or x in (source, target)]
    return nx.shortest_path(graph.subgraph(nodes), source, target, "time")


def stops(route):
    return [route[0][0], *(edge[1] for edge in route)]


@pytest.mark.parametrize("kind", [nx.Graph, nx.MultiDiGraph])
def test_each_trip_takes_its_own_shortest_route(kind):
    graph = roads(kind)
    agent = bb.Agent(delays(bb.Trips(graph, [(0, 15)]), 1e-7), bb.Thompson(), propensity_draws=0)
    for trip in permutations(graph, 2):
        assert stops(agent.select(trip=trip).action) == quickest(graph, *trip)


@pytest.mark.slow
def test_random_trips_on_anaheim(shared):
    graph, rng = (
        bb.read_network(next(shared.glob("data/**/Anaheim_net.tntp"))),
        np.random.default_rng(0),
    )
    zones = [node for node, through in graph.nodes("through", True) if not through]
    pairs = [tuple(rng.choice(zones, 2, False).tolist()) for _ in range(200)]
    agent = bb.Agent(delays(bb.Trips(graph, pairs), 1e-9), bb.Thompson(), propensity_draws=0)
    for trip in pairs:
        found = stops(agent.select(trip=trip).action)
        times = [nx.path_weight(graph, route, "time") for route in (found, quickest(graph, *trip))]
        assert (found[0], found[-1]) == trip and times[0] == pytest.approx(times[1], rel=1e-7)


@pytest.mark.slow
def test_negative_costs_are_exact():
    graph = roads(nx.DiGraph)
    graph[1][2]["time"] = -0.9
    trips = bb.Trips(graph, [(0, 15)])

    def model(path):
        numpyro.sample(
            "y", dist.Normal(numpyro.sample("cost", dist.Normal(trips.attribute("time"), 1e-7)), 1)
        )

    agent = bb.Agent(bb.Problem(model, trips), bb.Greedy())
    for trip in [(0, 7), (12, 3), (3, 0)]:
        open_roads = graph.subgraph({*graph} - {5, 10})
        assert stops(agent.select(trip=trip).action) == nx.bellman_ford_path(
            open_roads, *trip, "time"
        )


def test_a_store_keeps_the_direction_of_each_route(tmp_path):
    problem = delays(pickle.loads(pickle.dumps(bb.Trips(roads(), [(0, 15)]))))
    with bb.Agent(problem, bb.Thompson(), store=tmp_path / "trips.db") as agent:
        made = [agent.select(trip=trip) for trip in [(2, 0), (0, 2), (15, 14)]]
        agent.update([3, 2, 1], [50, 0.01])
        agent.update([(7, 3)], [2])
    again = bb.Agent(problem, bb.Thompson(), store=tmp_path / "trips.db")
    assert [x.action for x in again.pending()] == [x.action for x in made]
    assert [*again.history().action] == [((3, 2), (2, 1)), ((7, 3),)]
    again.update_from(
        pd.DataFrame({"route": [[12, 8, 4]], "y": [[50, 0.01]]}), action="route", y="y"
    )
    theta, index = again.posterior.mean()["theta"], problem.actions.index
    assert min(theta[index((2, 3))], theta[index((8, 12))]) > 10
    assert max(theta[index((1, 2))], theta[index((4, 8))]) < 0.1


@pytest.mark.slow
def test_a_propensity_is_the_chance_of_the_route_on_its_trip():
    agent = bb.Agent(
        delays(bb.Trips(roads(), [(0, 1)])), bb.Thompson(), seed=0, propensity_draws=1000
    )
    chances, made = agent.posterior.probability_best(trip=(15, 0)), agent.select(trip=(15, 0))
    agent.select(trip=(0, 1))
    assert made.propensity == pytest.approx(chances[made.action], abs=4 * 0.5 * (2 / 1000) ** 0.5)


@pytest.mark.slow
def test_a_simulation_draws_trips_by_weight_and_measures_each_against_its_own_best():
    trips = bb.Trips(graph := roads(), {(0, 15): 3, (12, 2): 1, (1, 2): 0})
    policies = {"uniform": bb.Uniform(), "sampling": bb.Thompson(), "optimist": bb.BayesUCB()}
    times = trips.attribute("time")
    result = bb.simulate(
        delays(trips),
        policies,
        horizon=50,
        runs=8,
        params={"theta": times},
        trajectories=True,
        endings=True,
    )
    played = result["action"].to_numpy().reshape(-1, trips.size)
    ends = [{(route := trips.decode(x))[0][0], route[-1][1]} for x in played]
    least = [nx.path_weight(graph, quickest(graph, *pair), "time") for pair in ends]
    np.testing.assert_allclose(
        result["run_regret"].to_numpy().ravel(), played @ times - least, atol=1e-4
    )
    assert ends[:400] == ends[400:800] and ends[:400].count({12, 2}) == pytest.approx(
        100, abs=4 * 75**0.5
    )


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({}, "trip="),
        ({"trip": (0, "3")}, "Did you mean 3"),
        ({"trip": (3, 3)}, "same node"),
        ({"trip": (0, 99)}, "no route"),
        ({"trip": 4}, "a pair"),
        ({"trip": (0, 1), "available": [0]}, "Only arms"),
    ],
)
def test_a_bad_trip_is_refused(asked, cause):
    (graph := roads()).add_node(99)
    with pytest.raises(bb.DataError, match=cause):
        bb.Agent(delays(bb.Trips(graph, [(0, 15)])), bb.Thompson()).select(**asked)


@pytest.mark.parametrize(
    "demand", [[], {(0, 1): -1}, [(0, 1), (2, 2)], [(0, 1, 2)], [(0, 1), (0, 77)]]
)
def test_a_bad_demand_is_refused(demand):
    with pytest.raises(bb.ModelError):
        bb.Trips(roads(), demand)
