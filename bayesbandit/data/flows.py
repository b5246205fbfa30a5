"""Congested link costs, matched to the edges of a network."""

import math
from collections import defaultdict

import networkx as nx

from bayesbandit.core.errors import DataError
from bayesbandit.data import tntp
from bayesbandit.data.files import FilePath, quoted
from bayesbandit.data.labels import match_labels
from bayesbandit.data.links import FROM, TO, pair, table_links
from bayesbandit.data.tables import read_table

_COST = ("cost", "time", "travel_time", "weight")


def read_flow_costs(path: FilePath, graph: nx.Graph) -> dict[tuple, float]:
    """The cost of every edge of `graph`, from a TNTP `_flow` file or a table of from, to and cost.

    The keys are those of `graph.edges`, in its order: (u, v), or (u, v, key) on a multigraph.
    Parallel links take their rows in file order. Closed links need no row, and no cost.
    """
    directed, nodes = graph.is_directed(), dict[int | None, object](enumerate(graph))
    if tntp.is_tntp(path):
        links = tntp.File(path).costs()
    else:
        table = read_table(path, [FROM, TO, _COST], ["directed"])
        links = table_links(table, table.numbers("cost", allow_blank=True), directed)
    edges, closed, rows = defaultdict(list), defaultdict(set), defaultdict(list)
    for edge in graph.edges:
        edges[pair(edge[0], edge[1], directed)].append(edge)
    for u, v, place in graph.graph.get("closed", ()):
        closed[pair(u, v, directed)].add(place)

    listed = {node for ends in links.ends for node in ends}
    names = dict(zip(listed, map(nodes.get, match_labels(listed, graph)), strict=True))
    for i, (u, v) in enumerate(links.ends):
        rows[key := pair(names[u], names[v], directed)].append(i)
        if len(rows[key]) > (room := len(edges[key]) + len(closed.get(key, ()))):
            cause = "is listed more often than it is" if room else "is not"
            raise DataError(f"{links.where(i)}: {_link(links.ends[i])} {cause} in the network.")

    costs = dict.fromkeys(graph.edges, math.nan)
    for key, parallel in edges.items():
        if key in closed and len(rows[key]) == len(parallel) + len(closed[key]):
            rows[key] = [i for place, i in enumerate(rows[key]) if place not in closed[key]]
        if len(found := rows[key]) != len(parallel) and parallel:
            cause = f"{len(found)} rows, not {len(parallel)}," if found else "no row"
            raise DataError(f"{path}: {cause} for {_link(parallel[0])}.")
        for edge, i in zip(parallel, found, strict=False):
            costs[edge] = links.values[i]
            if not 0 <= costs[edge] < math.inf:
                raise DataError(
                    f"{links.where(i)}: {_link(edge)} is open, so its cost must be finite and not "
                    f"negative; found {costs[edge]:g}."
                )
    return costs


def _link(ends: tuple) -> str:
    return f"the link from {quoted(ends[0])} to {quoted(ends[1])}"
