"""What every network format is read into, and the graph that is built from it."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from bayesbandit.core.errors import DataError
from bayesbandit.data.files import FilePath
from bayesbandit.data.headers import Column
from bayesbandit.data.labels import tidy
from bayesbandit.data.names import SUMMARY, WHOLE, refuse_twins
from bayesbandit.data.tables import InputTable

# Synonyms, in order of preference.
FROM = ("from", "source", "tail", "init_node", "from_node", "from_node_id", "origin", "u")
TO = ("to", "target", "head", "term_node", "to_node", "to_node_id", "destination", "v")
TIME = ("time", "travel_time", "free_flow_time", "vdf_fftt", "weight", "cost")
_SPEEDS = ("free_speed", "speed_kph")
_LIMITS = (*_SPEEDS, "capacity")

# What spreadsheets and data frames make of a node number.
_SPOILED = re.compile(
    r"(?i)-?[0-9]{1,3}([.,'\s][0-9]{3})+|-?[0-9]([.,][0-9]+)?e\+[0-9]+"
    r"|nan|n/?a|null|-?inf(inity)?|#n/a|#[a-z/0]+[!?]"
)


class Links(NamedTuple):
    """A file's links in its own order, with one number each. `where(i)` locates link i."""

    ends: list[tuple[Any, Any]]
    values: list[float]
    where: Callable[[int], str]
    data: Sequence[dict[str, Any]] = ()


def time_columns(time: str | None) -> tuple[list[Column], list[Column]]:
    """The columns that `link_times` needs, and those that it can use."""
    return ([time], [*_LIMITS]) if time else ([], [TIME, "length", *_LIMITS])


def link_times(table: InputTable, time: str | None = None) -> np.ndarray:
    """Each link's time, or else its length over its speed; infinite if the link is closed."""
    speed = next((name for name in _SPEEDS if name in table), None)
    column, times = time or "time", np.full(len(table), np.nan)
    if column in table:
        times = table.numbers(column, allow_blank=True)
    if speed and "length" in table and not time and np.isnan(times).all():
        lengths, speeds = (table.numbers(name, allow_blank=True) for name in ("length", speed))
        column = "length" if np.isnan(lengths).any() else speed
        times = np.divide(lengths, speeds, np.full(len(table), np.inf), where=speeds != 0)
        times *= 3.6 if speed == "speed_kph" else 1  # OSMnx has metres, and its times are seconds.
    elif column not in table:
        raise DataError(
            f"{table.name}: the links have no {', '.join(map(repr, TIME))}, or 'length' with "
            "'free_speed'. Name their times, such as time='length' or --time length."
        )
    for name in filter(table.__contains__, _LIMITS if np.isnan(times).any() else ()):
        limit = table.numbers(name, allow_blank=True)
        none = (limit == 0) | (np.isnan(limit) & (limit > 0).any() & (name == "capacity"))
        times[np.isnan(times) & none] = np.inf
    if np.isnan(times).any():
        cause = "has no value. If the link is closed, give it the time inf or the capacity 0"
        raise table.fault(column)(int(np.isnan(times).argmax()), cause)
    return times


def table_links(table: InputTable, values: np.ndarray, directed: bool = True) -> Links:
    """A table's links. If they are `directed`, a row that GMNS marks as two-way gives two."""
    sides = [table.labels(side[0]) for side in (FROM, TO)]
    cells = [np.array([tidy(str(x)) for x in labels], object)[codes] for codes, labels in sides]
    codes, found = pd.factorize(np.stack(cells, 1).ravel())
    ends, nodes = codes.reshape(-1, 2), found.tolist()
    loops = ends[:, 0] == ends[:, 1]

    def where(node: str) -> str:
        return table.where(int((codes == nodes.index(node)).argmax()) // 2)

    # Where the nodes are numbered, 2 and 2.0 are one.
    numbers = [match and match[1] for match in map(WHOLE.fullmatch, nodes)]
    others = [node for node, number in zip(nodes, numbers, strict=True) if not number]
    if others and all(map(_SPOILED.fullmatch, others)):
        raise DataError(f"{where(others[0])}: node {others[0]!r} is not a whole number in digits.")
    refuse_twins(nodes if others else (), where)
    # A row of totals joins nothing to the rest. Subtotals all lead to one name, or all from it.
    out, into = (np.bincount(side, minlength=len(nodes)) for side in ends[~loops].T)
    named = np.array([bool(SUMMARY.fullmatch(node)) for node in nodes], bool) & (out * into == 0)
    sums = np.isclose(2 * values, values[values < np.inf].sum()) & (values > 0) & (len(ends) > 2)
    apart = (np.bincount(codes)[ends] == 1 + loops[:, None]).all(axis=1)
    if (totals := named[ends].any(axis=1) | (apart & sums)).any():
        row = table.where(int(totals.argmax()))
        raise DataError(f"{row}: this looks like a row of totals. Remove it, or rename its nodes.")

    one_way = table.numbers("directed", True) if directed and "directed" in table else np.ones(1)
    if (wrong := ~np.isin(one_way, (0, 1))).any() and not np.isnan(one_way).all():
        raise table.fault("directed")(int(wrong.argmax()), "must be true or false, or 1 or 0")
    rows = np.repeat(np.arange(len(ends)), 1 + ((one_way == 0) & ~loops))
    ends = np.where((np.diff(rows, prepend=-1) == 0)[:, None], ends[rows, ::-1], ends[rows])
    links = [*zip(*np.array(nodes if others else numbers, object)[ends.T], strict=True)]
    return Links(links, values[rows].tolist(), lambda i: table.where(rows[i]))


def pair(u: Hashable, v: Hashable, directed: bool) -> Hashable:
    """What parallel links have in common."""
    return (u, v) if directed else frozenset((u, v))


def build_graph(path: FilePath, links: Links, nodes: dict[Any, dict], directed: bool) -> nx.Graph:
    """The simplest kind of graph that holds the open links.

    Closed links are listed in `graph.graph["closed"]` as (u, v, place among the file's links from
    u to v), so that the rows of a flow file can be told apart later.
    """
    if not links.ends:
        raise DataError(f"{path}: the file has no links.")
    # Text becomes integers only if all of it reads back the same, so "007" keeps all as text.
    numbered = all(map(re.compile("0|-?[1-9][0-9]{0,99}").fullmatch, map(str, nodes)))
    names = {node: int(node) if numbered else node for node in nodes}
    edges, closed, seen = [], [], dict[Hashable, int]()
    for i, ((tail, head), time) in enumerate(zip(links.ends, links.values, strict=True)):
        key = pair(u := names[tail], v := names[head], directed)
        if time < 0:
            raise DataError(f"{links.where(i)}: the time {time:g} is negative; inf closes a link.")
        seen[key] = seen.get(key, -1) + 1
        if time == np.inf:
            closed.append((u, v, seen[key]))
        else:
            edges.append((u, v, {**(links.data[i] if links.data else {}), "time": time}))

    parallel = len({pair(u, v, directed) for u, v, _ in edges} if closed else seen) < len(edges)
    graph = [[nx.Graph, nx.DiGraph], [nx.MultiGraph, nx.MultiDiGraph]][parallel][bool(directed)]()
    graph.add_nodes_from((names[node], data) for node, data in nodes.items())
    graph.add_edges_from(edges)
    graph.graph |= {"closed": closed} if closed else {}
    return graph
