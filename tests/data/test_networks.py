import networkx as nx
import numpy as np
import pytest

from bayesbandit.core.errors import BanditWarning, DataError
from bayesbandit.data.flows import read_flow_costs
from bayesbandit.data.networks import read_network

NET = (
    "<NUMBER OF LINKS> 4\n<FIRST THRU NODE> 2\n<END OF METADATA>\n\n"
    "~\tfrom\tto\tcapacity\tlength\ttime\t;\n"
    "\t1\t2\t900\t7\t1.5\t;\n"
    "\t2\t9000000001\t900\t7\t0\t;\n"
    "\t1\t9000000001\t900\t7\tinf\t;\n"
    "\t9000000001\t1\t900\t7\t4\t;\n"
)
EDGES = "from,to,time\n1,2,1.5\n2,9000000001,0\n1,9000000001,inf\n9000000001,1,4\n"
TIMES = {(1, 2): 1.5, (2, 9000000001): 0, (9000000001, 1): 4}


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def times(graph):
    return nx.get_edge_attributes(graph, "time")


@pytest.mark.parametrize(
    ("name", "links", "target", "least"),
    [
        ("SiouxFalls", 76, 15, 23),
        ("Anaheim", 914, 21, 21.813220),
        ("ChicagoSketch", 2950, 928, 103.54),
        ("Austin", 18961, 6849, 162.608953),
        ("Philadelphia", 40003, 1690, 141.6544),
    ],
)
def test_real_trips_take_their_least_time(shared, name, links, target, least):
    graph = read_network(shared / f"data/roads/{name}_net.tntp")
    assert graph.number_of_edges() == links
    assert graph.is_multigraph() == (name == "Austin")
    assert ("x" in graph.nodes[1]) == (name in ("SiouxFalls", "ChicagoSketch"))
    zones = {node for node, through in graph.nodes("through", True) if not through}
    graph.remove_nodes_from(zones - {1, target})
    assert nx.dijkstra_path_length(graph, 1, target, "time") == pytest.approx(least, abs=1e-6)


@pytest.mark.parametrize("name", ["SiouxFalls", "Anaheim", "ChicagoSketch"])
def test_real_flows(shared, name):
    graph = read_network(shared / f"data/roads/{name}_net.tntp")
    path = shared / f"data/roads/{name}_flow.tntp"
    costs = read_flow_costs(path, graph)
    assert list(costs) == list(graph.edges)
    assert costs == {(u, v): cost for u, v, _, cost in np.loadtxt(path, skiprows=1)}


@pytest.mark.parametrize(
    "text",
    [
        NET,
        "\ufeff" + NET.replace("\n", "\r\n"),
        NET.replace("\t", "  "),
        NET.replace("\t;", ""),
        NET.replace("\t;", ";"),
        NET.replace("\t;", "\t0.15\t4\t;"),
        NET.replace("\t900\t7\t1.5", "\t\t7\t1.5"),
        NET.replace("\t900\t7\t1.5", "\t1 900\t7\t1,5"),
        NET.replace("900\t7\tinf", "0\t0\t"),
        NET.replace("900\t7\tinf", "0\t0\t-"),
        NET.replace("\t7\t", "\t\t").replace("\t;", "\t0.15\t;"),
        NET.replace("900\t7\tinf", "0\t0\t").replace("\t;", "\t0.15\t;"),
        NET.replace("900\t7\tinf", "0\t0\t").replace("\t;", "\t0.15\t;").replace("\t", " "),
    ],
    ids=range(13),
)
def test_tntp_as_it_is_found(write, text):
    graph = read_network(write("a_net.tntp", text))
    assert times(graph) == TIMES
    assert nx.get_node_attributes(graph, "through") == {1: False}


def test_without_a_first_through_node_there_are_no_zones(write):
    graph = read_network(write("a.tntp", NET.replace("<FIRST THRU NODE> 2\n", "")))
    assert not nx.get_node_attributes(graph, "through")


@pytest.mark.parametrize(
    "text",
    [
        EDGES,
        "Roads\n\n" + EDGES.replace(",", ";").replace(".", ",").replace("\n", "\r\n;;\r\n"),
        EDGES.replace("from,to,time", "Source, Target, Travel Time"),
        EDGES.replace("1,2,", "1,2.0,"),
        "from,to,time,capacity\n1,2,1.5,9\n2,9000000001,0,9\n1,9000000001,,0\n9000000001,1,4,9\n",
    ],
    ids=["clean", "spreadsheet", "synonyms", "a float node", "closed with no time"],
)
def test_edge_lists(write, text):
    assert times(read_network(write("roads.csv", text))) == TIMES


def test_names_that_are_not_plain_numbers_stay_text(write):
    graph = read_network(write("a.csv", "from,to,time\n007,7,1\n7,NA,2\n"), directed=False)
    assert not graph.is_directed()
    assert set(graph) == {"007", "7", "NA"}


def test_graphml_keeps_parallel_links_zones_and_places(tmp_path):
    written = nx.MultiDiGraph()
    written.add_node(1, x="1.5", y="2", through="False")
    for time in ("3", "inf", "4.5"):
        written.add_edge(1, 2, travel_time=time, name="High Street")
    nx.write_graphml(written, tmp_path / "a.graphml")
    graph = read_network(tmp_path / "a.graphml")
    assert times(graph) == {(1, 2, 0): 3, (1, 2, 1): 4.5}
    assert graph.nodes[1] == {"x": 1.5, "y": 2, "through": False}
    del written.edges[1, 2, 0]["travel_time"]
    nx.write_graphml(written, tmp_path / "a.graphml")
    with pytest.raises(DataError, match=r"edge .'1', '2'.: column 'travel_time' has no value"):
        read_network(tmp_path / "a.graphml")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tntp", NET.replace("1.5", "fast"), "row 6: column 'time' holds 'fast'"),
        ("a.tntp", NET.replace("1.5", "nan"), "row 6: .* has no value"),
        ("a.tntp", NET.replace("1.5", "-1"), "row 6: the time -1 is negative"),
        ("a.tntp", NET.replace("\t1\t2\t", "\t1\t2.5\t"), "row 6: column 'to' is not a whole"),
        ("a.tntp", NET[:-7], "row 9: expected 5 values"),
        ("a.tntp", NET.replace("LINKS> 4", "LINKS> 5"), "cut short"),
        ("a.tntp", "", "no links"),
        ("a.csv", "from,to,time\n", "no links"),
        ("a.csv", "from,to,length\n1,2,3\n", "no 'time', .* --time"),
        ("a.csv", EDGES + "2,1,-3\n", "row 6: the time -3 is negative"),
        ("a.csv", EDGES + "2,#N/A,3\n", "row 6: .* '#N/A' is not a whole number"),
        ("a.csv", EDGES + "2,9E+09,3\n", "row 6: .* is not a whole number"),
        ("a.csv", EDGES + '2,"1,004",3\n', "row 6: .* is not a whole number"),
        ("a.tntp", NET.replace("1.5", "").replace(";", "0.15"), "row 6: .* has no value"),
        (
            "a.tntp",
            NET.replace("\t;", " 0.15 ;").replace("1.5", "").replace("\t", " "),
            "row 6: expected 6",
        ),
        ("a.csv", EDGES + "2,1,\n", "row 6: .* has no value"),
        ("a.csv", "from,to,time,capacity\n1,2,,900\n", "row 2: .* has no value"),
        ("a.csv", "from,to,time,directed\n1,2,3,2\n", "row 2: column 'directed' must be true"),
        ("a.csv", "from,to,time\nOld Mill,b,1\nb,OldMill,1\n", "row 3: 'OldMill' .* 'Old Mill'"),
        ("a.csv", "from,to,time\na,Ring,1\nRING,b,1\n", "row 3: 'RING' .* 'Ring'"),
        ("a.csv", "from,to,time\na,Main St,1\nMain St.,b,1\n", "row 3: 'Main St.' .* 'Main St'"),
        ("a.csv", EDGES + "Gesamt,-,5.5\n", "row 6: .* a row of totals"),
        ("a.csv", "from,to,time\na,b,3\na,c,4\na,Total,7\nb,c,2\n", "row 4: .* a row of totals"),
        ("a.csv", "from,to,length,free_speed\na,b,3,30\nTotal,-,3,30\n", "row 3: .* of totals"),
        ("a.csv", "from,to,time,directed\n1,2,3,0\n2,3,1,\n", "row 3: column 'directed' must be"),
        ("a.graphml", "<graphml>", "not valid GraphML"),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_bad_networks_get_one_line_with_file_row_and_cause(write, name, text, message):
    path = write(name, text)
    with pytest.raises(DataError, match=message) as error:
        read_network(path)
    assert str(error.value).startswith(str(path))
    assert "\n" not in str(error.value)


def test_coordinates(write):
    net = write("a_net.tntp", NET)
    write("a_node.tntp", "Node X Y ;\n1 -96.5 43 ;\n")
    assert read_network(net).nodes[1] == {"through": False, "x": -96.5, "y": 43}
    graph = read_network(net, nodes=write("places.csv", "id,lat,lon\n2,50,8\n"))
    assert graph.nodes[2] == {"x": 8, "y": 50}
    broken = write("a_node.tntp", "Node X Y ;\n1 -96.5 ;\n")
    with pytest.warns(BanditWarning, match="no coordinates"):
        assert times(read_network(net)) == TIMES
    with pytest.raises(DataError, match="row 2: expected 3 values"):
        read_network(net, nodes=broken)


@pytest.mark.parametrize("closed", ["", "1,2,99\n", "1,2,\n"])
def test_parallel_links_take_their_costs_in_order_around_a_closed_one(write, closed):
    graph = read_network(write("a.csv", "from,to,time\n1,2,1\n1,2,inf\n1,2,2\n"))
    costs = read_flow_costs(write("b.csv", f"from,to,cost\n1,2,10\n{closed}1,2,20\n"), graph)
    assert costs == {(1, 2, 0): 10, (1, 2, 1): 20}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1 2 0 5\n", "no row for the link from 2 to 3"),
        ("1 2 0 5\n2 3 0 5\n3 1 0 5\n", "row 4: the link from 3 to 1 is not in the network"),
        ("1 2 0 5\n1 2 0 5\n", "row 3: .* more often"),
        ("1 2 0 5\n2 3 0 inf\n", "row 3: .* must be finite"),
        ("1 2 0 5\n2 3 5\n", "row 3: expected 4 values"),
    ],
)
def test_flows_that_do_not_fit(write, rows, message):
    with pytest.raises(DataError, match=message):
        read_flow_costs(
            write("a.tntp", "From To Volume Cost\n" + rows), nx.DiGraph([(1, 2), (2, 3)])
        )


GMNS = (
    "link_id,from_node_id,to_node_id,directed,length,free_speed,capacity\n"
    "1,2,1,FALSE,3,30,900\n2,1,3,TRUE,5,50,900\n3,3,2,TRUE,5,0,900\n4,3,4,FALSE,1,,0\n"
)


def test_gmns_links_run_as_their_rows_say(write):
    graph = read_network(path := write("link.csv", GMNS))
    assert graph.is_directed() and set(graph) == {1, 2, 3, 4}
    assert times(graph) == {(2, 1): 0.1, (1, 2): 0.1, (1, 3): 0.1}
    assert times(read_network(path, time="length"))[4, 3] == 1
    assert not read_network(path, directed=False).is_multigraph()
    flows = write("flow.csv", "from,to,directed,cost\n1,2,0,7\n1,3,1,8\n")
    assert read_flow_costs(flows, graph) == {(2, 1): 7, (1, 2): 7, (1, 3): 8}


def test_gmns_columns_that_are_empty_throughout_are_passed_over(write):
    text = "from_node_id,to_node_id,directed,length,free_speed,vdf_fftt\n1,2,,3,30,\n"
    assert times(read_network(write("link.csv", text))) == {(1, 2): 0.1}


@pytest.mark.parametrize("time", [None, "time"])
def test_a_link_with_no_time_and_no_speed_is_closed(write, time):
    path = write("link.csv", "from,to,time,free_speed\n1,2,,0\n2,3,4,30\n")
    assert times(read_network(path, time=time)) == {(2, 3): 4}


def test_a_place_on_the_way_may_be_called_total(write):
    graph = read_network(write("a.csv", "from,to,time\nhome,Total,3\nTotal,work,4\n"))
    assert nx.dijkstra_path_length(graph, "home", "work", "time") == 7


def test_osmnx_times_are_seconds_or_the_attribute_named(tmp_path):
    written, path = nx.MultiDiGraph(), tmp_path / "town.graphml"
    written.add_edge(1, 2, length="500.0", speed_kph="30.0", walk="360", osmid="[7, 8]")
    written.add_edge(2, 1, length="500.0", capacity="0")
    nx.write_graphml(written, path)
    assert times(read_network(path)) == {(1, 2): pytest.approx(60)}
    assert times(read_network(path, time="walk")) == {(1, 2): 360}
    with pytest.raises(DataError, match=r"no column 'cycle'.* 'walk'"):
        read_network(path, time="cycle")


def test_spaces_that_nobody_can_see_make_no_new_node(write):
    graph = read_network(write("a.csv", "from,to,time\na,Old  Mill,1\nOld\xa0Mill ,b,2\n"))
    assert times(graph) == {("a", "Old Mill"): 1, ("Old Mill", "b"): 2}
