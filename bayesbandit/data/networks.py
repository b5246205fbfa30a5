"""Road networks from TNTP, GraphML and tables of links."""

import math
import re
import warnings
from pathlib import Path
from typing import Any

import networkx as nx

from bayesbandit.core.errors import BanditWarning, DataError
from bayesbandit.data import tntp
from bayesbandit.data.files import FilePath, quoted
from bayesbandit.data.graphml import read_graphml
from bayesbandit.data.labels import match_labels
from bayesbandit.data.links import FROM, TO, build_graph, link_times, table_links, time_columns
from bayesbandit.data.tables import read_table

_NODE = ("node", "node_id", "id", "osmid", "name")
_X = ("x", "x_coord", "lon", "lng", "longitude")
_Y = ("y", "y_coord", "lat", "latitude")


def read_network(
    path: FilePath,
    *,
    nodes: FilePath | None = None,
    directed: bool | None = None,
    time: str | None = None,
) -> nx.Graph:
    """Read a networkx graph whose edges have a float `time`.

    `path` is a `.tntp` file, a `.graphml` file, or else a table of links with the columns from, to
    and time, as in GMNS. `time` names another column or attribute for the times. The result is a
    multigraph only if there are parallel links. A link with an infinite time, or with no time and
    no capacity, is closed and left out. Zones that no route may cross have `through=False`, and
    a TNTP file lists all its zones in `graph.graph["zones"]`.

    `nodes` names a TNTP node file or a table of node, x and y, which become node attributes. For
    `NAME_net.tntp` it defaults to `NAME_node.tntp`, if that exists. A table's links are one-way,
    unless `directed=False` or its column `directed` is false. Other formats say for themselves.
    """
    if tntp.is_tntp(path):
        if time is not None:
            raise DataError(f"{path}: a TNTP link's time is its fifth value, so it takes no name.")
        links = (file := tntp.File(path)).links()
        numbers = sorted({node for ends in links.ends for node in ends})
        first = file.setting("FIRST THRU NODE", min(numbers, default=0))
        names: dict[Any, dict] = {x: {"through": False} if x < first else {} for x in numbers}
        graph = build_graph(path, links, names, directed=True)
        graph.graph["zones"] = [x for x in numbers if x <= file.setting("NUMBER OF ZONES", 0)]
    elif Path(path).suffix.lower() in (".graphml", ".xml"):
        graph = read_graphml(path, time)
    else:
        needed, optional = time_columns(time)
        table = read_table(path, [FROM, TO, *needed], [*optional, "directed"])
        links = table_links(table, link_times(table, time), one_way := directed is None or directed)
        # Tails come first, so that the graph's edges keep the file's order where they can.
        names = {ends[side]: {} for side in (0, 1) for ends in links.ends}
        graph = build_graph(path, links, names, directed=one_way)
    if directed is not None and directed != graph.is_directed():
        raise DataError(f"{path}: the file is {'un' * directed}directed, but {directed=}.")

    endings = ("_node.tntp", "_nodes.tntp", "_Node.tntp", "_Nodes.tntp")
    siblings = (Path(re.sub(r"(?i)_net\.tntp$", ending, str(path))) for ending in endings)
    if nodes is not None:
        _place(graph, nodes)
    elif sibling := next((x for x in siblings if x != Path(path) and x.is_file()), None):
        try:
            _place(graph, sibling)
        except DataError as error:  # Nobody asked for this file, so it must not stop the work.
            warnings.warn(f"{error} The nodes have no coordinates.", BanditWarning, stacklevel=2)
    return graph


def _place(graph: nx.Graph, path: FilePath) -> None:
    """Give `x` and `y` to the nodes that the file places. It may list other nodes too."""
    file = tntp.File(path) if tntp.is_tntp(path) else None
    table = file.table("node", "x", "y") if file else read_table(path, [_NODE, _X, _Y])
    (codes, names), nodes = table.labels("node"), list(graph)
    places, found = match_labels(names, nodes), dict[Any, dict[str, float]]()
    xs, ys = (table.numbers(axis, allow_blank=True).tolist() for axis in "xy")
    for code, x, y in zip(codes, xs, ys, strict=True):
        if (place := places[code]) is None or not math.isfinite(x + y):
            continue
        if found.setdefault(nodes[place], point := {"x": x, "y": y}) != point:
            raise DataError(f"{path}: node {quoted(names[code])} is given two different places.")
    if not found:
        raise DataError(f"{path}: the file places none of the network's nodes.")
    graph.add_nodes_from(found.items())
