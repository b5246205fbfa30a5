"""GraphML, including the kind that OSMnx writes, where every attribute is text."""

import math
import warnings
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx
import pandas as pd

from bayesbandit.core.errors import DataError
from bayesbandit.data.files import FilePath, one_line, opening
from bayesbandit.data.links import Links, build_graph, link_times, time_columns
from bayesbandit.data.names import refuse_twins
from bayesbandit.data.tables import InputTable

_PLACE = ["through", "x", "y"]
_MALFORMED = ParseError, nx.NetworkXError, ValueError, TypeError, AttributeError, LookupError


def read_graphml(path: FilePath, time: str | None) -> nx.Graph:
    """The file's graph, with its other attributes as they are."""
    raw = _parse(path)
    nodes = {node: _filled(data, raw.graph["node_default"]) for node, data in raw.nodes(data=True)}
    refuse_twins(() if all(map(str.isdigit, nodes)) else nodes, lambda _: str(path))
    frame = pd.DataFrame([*nodes.values()], [*nodes], _PLACE)
    table = InputTable(str(path), frame, [*frame], noun="node")
    through, xs, ys = (table.numbers(name, allow_blank=True).tolist() for name in frame)
    for node, passable, x, y in zip([*nodes], through, xs, ys, strict=True):
        nodes[node] = {name: value for name, value in nodes[node].items() if name not in _PLACE}
        nodes[node] |= {"x": x, "y": y} if math.isfinite(x + y) else {}
        nodes[node] |= {} if math.isnan(passable) else {"through": bool(passable)}

    edges = [*iter(raw.edges(data=True))]  # Asked for its length, the view would walk twice.
    ends = [edge[:2] for edge in edges]
    attributes = [_filled(data, raw.graph["edge_default"]) for *_, data in edges]
    table = InputTable(str(path), pd.DataFrame(attributes, ends), *time_columns(time), noun="edge")
    links = Links(ends, link_times(table, time).tolist() if ends else [], table.where, attributes)
    return build_graph(path, links, nodes, raw.is_directed())


def _parse(path: FilePath) -> nx.Graph:
    with opening(path) as file, file.open("rb") as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No key type|GraphML port tag")
        try:
            # Edge ids must not become keys: parallel edges that share an id would be merged.
            return nx.read_graphml(stream, edge_key_type=lambda _: None, force_multigraph=True)
        except _MALFORMED as error:
            raise DataError(f"{path}: not valid GraphML ({one_line(error)}).") from None


def _filled(data: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Attributes, with the key's default for those that are absent or blank."""
    return defaults | {name: value for name, value in data.items() if str(value).strip()}
