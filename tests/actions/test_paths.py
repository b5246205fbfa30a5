"""Routes as users write and read them, and the errors that name what is wrong."""

import json

import networkx as nx
import numpy as np
import pytest

from bayesbandit.actions.paths.space import Paths
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.models.bridge import binomial_bridge


@pytest.fixture(scope="module")
def town():
    graph = nx.MultiGraph(["ta", "sa", "sa", "ab", "bt", "sb", "sz", "zt"])
    graph.nodes["z"]["through"] = False
    return Paths(graph, "s", "t")


def test_routes_come_back_as_travelled(town):
    route = (("s", "a", 1), ("a", "b", 0), ("b", "t", 0))
    assert town.decode(town.encode(route)) == route
    assert town.decode(town.encode([("a", "s", 1), ("b", "a"), ("t", "b")])) == route
    assert town.places(route).tolist() == [town.index(edge) for edge in route]
    assert town.decode(town.encode(["s", "b", "t"])) == (("s", "b", 0), ("b", "t", 0))


def test_nodes_that_are_pairs_survive_json():
    paths = binomial_bridge(4)
    for action in paths.candidates():
        route = paths.decode(action)
        nodes = [(0, 0), *(v for _, v in route)]
        for form in (route, nodes, np.array(route), np.array(nodes), json.loads(json.dumps(route))):
            np.testing.assert_array_equal(paths.encode(form), action)


@pytest.mark.parametrize(
    ("route", "message"),
    [
        (["s", "a", "t"], "2 links join 's' to 'a'"),
        (["s", "z", "t"], "passes through 'z'"),
        (["s", "b"], "ends at 'b'"),
        (["b", "t"], "must start at 's'"),
        (["s", "t"], "not an edge"),
        (["s", "b", "s", "b", "t"], "visits 's' twice"),
        ([("s", "b"), ("a", "t")], "has reached 'b'"),
        ([("s", "a", 7), ("a", "t")], "not an edge"),
        ([{}, {}], "not an edge"),
        ([True, False], "not an edge"),
        ([], "at least one edge"),
        ("sbt", "sequence of edges"),
        (None, "sequence of edges"),
    ],
)
def test_bad_routes_are_refused(town, route, message):
    with pytest.raises(DataError, match=message):
        town.encode(route)


def test_a_one_way_link_cannot_be_travelled_backwards():
    with pytest.raises(DataError, match="not an edge"):
        Paths(nx.DiGraph(["st", "as", "at"]), "s", "t").encode(["s", "a", "t"])


def test_edges_that_are_not_one_route_do_not_decode(town):
    extra = town.encode(["s", "b", "t"])
    extra[town.index(("a", "t"))] = True
    zone = np.isin(np.arange(town.size), [town.index(("s", "z")), town.index(("z", "t"))])
    for action in (extra, np.zeros(town.size, bool), np.ones(town.size + 1, bool)):
        with pytest.raises(DataError):
            town.decode(action)
    with pytest.raises(DataError, match="zone"):
        town.decode(zone)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (9, 3, "source 9 is not a node"),
        (1, "3", "target '3' is not a node.*Did you mean 3"),
        ([1], 3, r"source \[1\] is not a node"),
        (3, 1, r"no route from 3 to 1\."),
        (1, 3, "no route from 1 to 3 that does not pass through a zone"),
        (2, 2, "same node, 2"),
    ],
)
def test_bad_trips_name_the_node(source, target, message):
    graph = nx.DiGraph([(1, 2), (2, 3)])
    graph.nodes[2]["through"] = False
    with pytest.raises(ModelError, match=message):
        Paths(graph, source, target)


def test_a_graph_is_needed():
    with pytest.raises(ModelError, match="networkx graph, not list"):
        Paths([(1, 2)], 1, 2)
    with pytest.raises(ModelError, match="no route"):
        Paths(nx.empty_graph(2), 0, 1)


def test_attributes_follow_the_edges_and_ignore_later_changes():
    graph = nx.Graph([(2, 1, {"time": 5, "toll": 1}), (0, 1, {"time": 3})])
    paths = Paths(graph, 0, 2)
    graph[0][1]["time"] = 99
    assert paths.attribute("time")[[paths.index((0, 1)), paths.index((1, 2))]].tolist() == [3, 5]
    with pytest.raises(ModelError, match=r"\(1, 0\) has no attribute 'toll'"):
        paths.attribute("toll")


@pytest.mark.parametrize("stages", [0, 3, -2, 4.0, "4"])
def test_a_bridge_needs_an_even_number_of_stages(stages):
    with pytest.raises(ModelError, match="even number"):
        binomial_bridge(stages)
