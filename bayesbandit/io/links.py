"""What every network format is read into, and the graph that is built from it."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesbandit.errors import DataError
from bayesbandit.io.files import FilePath
from bayesbandit.io.headers import Column
from bayesbandit.io.labels import tidy
from bayesbandit.io.names import WHOLE, refuse_twins
from bayesbandit.io.tables import Table

if TYPE_CHECKING:
    import networkx as nx

# Synonyms, in order of preference.
FROM = ("from", "source", "tail", "init_node", "from_node", "from_node_id", "origin", "u")
TO = ("to", "target", "head", "term_node", "to_node", "to_node_id", "destination", "v")
TIME = ("time", "travel_time", "free_flow_time", "vdf_fftt", "weight", "cost")
_SPEEDS = ("free_speed", "speed_kph")

# What spreadsheets and data frames make of a node number.
_SPOILED = re.compile(
    r"-?[0-9]{1,3}([.,'\s][0-9]{3})+|-?[0-9]([.,][0-9]+)?e\+[0-9]+"
    r"|nan|n/?a|null|-?inf(inity)?|#n/a|#[a-z/0]+[!?]",
    re.IGNORECASE,
)


class Links(NamedTuple):
    """A file's links in its own order, with one number each. `where(i)` locates link i."""

    ends: list[tuple[Any, Any]]
    values: list[float]
    where: Callable[[int], str]


def time_columns(time: str | None) -> tuple[list[Column], list[Column]]:
    """The columns that `link_times` needs, and those that it can use."""
    return ([time], ["capacity"]) if time else ([], [TIME, "capacity", "length", *_SPEEDS])


def link_times(table: Table, time: str | None = None) -> np.ndarray:
    """Each link's time, or else its length over its speed; infinite if the link is closed."""
    speed = next((name for name in _SPEEDS if name in table), None)
    if (column := time or "time") in table:
        times = table.numbers(column, allow_blank=True)
    elif speed and "length" in table:
        lengths, speeds = (table.numbers(name, allow_blank=True) for name in ("length", speed))
        column = "length" if np.isnan(lengths).any() else speed
        times = np.divide(lengths, speeds, np.full(len(table), np.inf), where=speeds != 0)
        times *= 3.6 if speed == "speed_kph" else 1  # OSMnx has metres, and its times are seconds.
    else:
        raise DataError(
            f"{table.name}: the links have no {', '.join(map(repr, TIME))}, or 'length' with "
            "'free_speed'. Name their times, such as time='length' or --time length."
        )
    if np.isnan(times).any() and "capacity" in table:
        capacity = table.numbers("capacity", allow_blank=True)
        none = (capacity == 0) | (np.isnan(capacity) & (capacity > 0).any())
        times[np.isnan(times) & none] = np.inf
    if np.isnan(times).any():
        cause = "has no value. If the link is closed, give it the time inf or the capacity 0"
        raise table.fault(column)(int(np.isnan(times).argmax()), cause)
    return times


def table_links(table: Table, values: np.ndarray, directed: bool = True) -> Links:
    """A table's links. If they are `directed`, a row that GMNS marks as two-way gives two."""
    sides = [table.labels(side[0]) for side in (FROM, TO)]
    tails, heads = ([tidy(str(x)) for x in labels] for _, labels in sides)
    ends = [(tails[u], heads[v]) for u, v in zip(sides[0][0], sides[1][0], strict=True)]
    uses = Counter(node for link in ends for node in dict.fromkeys(link))

    def where(node: str) -> str:
        return table.where(next(row for row, link in enumerate(ends) if node in link))

    refuse_twins(uses, where)
    # A row of totals joins nothing to the rest, and sums their times.
    for row in np.flatnonzero(np.isclose(2 * values, values[values < np.inf].sum()) & (values > 0)):
        if len(ends) > 2 and all(uses[node] == 1 for node in ends[row]):
            raise DataError(f"{table.where(row)}: this looks like a row of totals. Remove it.")
    # Where the nodes are numbered, 2 and 2.0 are one.
    numbers = {node: match[1] for node in uses if (match := WHOLE.fullmatch(node))}
    if not (others := [node for node in uses if node not in numbers]):
        ends = [(numbers[u], numbers[v]) for u, v in ends]
    elif all(map(_SPOILED.fullmatch, others)):
        raise DataError(f"{where(others[0])}: node {others[0]!r} is not a whole number in digits.")

    one_way = table.numbers("directed") if directed and "directed" in table else np.ones(len(table))
    if (wrong := ~np.isin(one_way, (0, 1))).any():
        raise table.fault("directed")(int(wrong.argmax()), "must be true or false, or 1 or 0")
    both = (one_way == 0) & np.array([u != v for u, v in ends], bool)
    rows = np.repeat(np.arange(len(ends)), 1 + both)
    ends = [x for (u, v), two in zip(ends, both, strict=True) for x in [(u, v), (v, u)][: 1 + two]]
    return Links(ends, values[rows].tolist(), lambda i: table.where(rows[i]))


def pair(u: Hashable, v: Hashable, directed: bool) -> Hashable:
    """What parallel links have in common."""
    return (u, v) if directed else frozenset((u, v))


def build_graph(
    path: FilePath,
    links: Links,
    nodes: Mapping[Any, Mapping[str, Any]],
    directed: bool,
    attributes: list[dict[str, Any]] | None = None,
) -> "nx.Graph":
    """The simplest kind of graph that holds the open links.

    Closed links are listed in `graph.graph["closed"]` as (u, v, place among the file's links from
    u to v), so that the rows of a flow file can be told apart later.
    """
    import networkx as nx

    if not links.ends:
        raise DataError(f"{path}: the file has no links.")
    # Text becomes integers only if all of it reads back the same, so "007" keeps all as text.
    numbered = all(re.fullmatch("0|-?[1-9][0-9]{0,99}", str(node)) for node in nodes)
    names = {node: int(node) if numbered else node for node in nodes}
    seen: Counter[Hashable] = Counter()
    edges, closed = [], []
    for i, ((tail, head), time) in enumerate(zip(links.ends, links.values, strict=True)):
        u, v = names[tail], names[head]
        if time < 0:
            raise DataError(f"{links.where(i)}: the time {time:g} is negative; inf closes a link.")
        if time == np.inf:
            closed.append((u, v, seen[pair(u, v, directed)]))
        else:
            edges.append((u, v, {**(attributes[i] if attributes else {}), "time": time}))
        seen[pair(u, v, directed)] += 1

    if len({pair(u, v, directed) for u, v, _ in edges}) < len(edges):
        graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    else:
        graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from((names[node], data) for node, data in nodes.items())
    graph.add_edges_from(edges)
    if closed:
        graph.graph["closed"] = closed
    return graph
