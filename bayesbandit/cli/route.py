"""`bayesbandit route`: learn the quickest way across a road network."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import bayesbandit as bb
from bayesbandit.cli import options, output
from bayesbandit.cli.simulate import Policies, chosen_policies
from bayesbandit.core.checks import check_number
from bayesbandit.core.lazy import nx
from bayesbandit.data import match_labels
from bayesbandit.studies import regret_table

_MOST_ZONES = 400


def route(
    network: Annotated[Path, typer.Argument(help="A TNTP, GraphML, GMNS or CSV network.")],
    source: Annotated[str | None, typer.Option(help="The node where trips start.")] = None,
    target: Annotated[str | None, typer.Option(help="The node where trips end.")] = None,
    trips: Annotated[
        bool, typer.Option("--trips", help="Draw each trip's ends from the network's zones.")
    ] = False,
    truth: Annotated[
        Path | None, typer.Option(help="A flow file whose costs are the true mean times.")
    ] = None,
    nodes: Annotated[Path | None, typer.Option(help="A file of the nodes' coordinates.")] = None,
    undirected: Annotated[bool, typer.Option("--undirected", help="Links run both ways.")] = False,
    time: Annotated[
        str | None, typer.Option(help="The column or attribute of free-flow times.")
    ] = None,
    spread: Annotated[float, typer.Option(help="Prior sd of a link's log mean time.")] = 0.5,
    noise: Annotated[float, typer.Option(help="Sd of the log time of one crossing.")] = 0.5,
    policy: Policies = None,
    horizon: options.Horizon = 200,
    runs: options.Runs = 32,
    seed: options.Seed = 0,
    out: options.Out = Path("results/route"),
    json: options.Json = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Compare policies on one trip or many, with log-normal priors about the free-flow times."""
    from bayesbandit.data.flows import read_flow_costs

    if (source is None, target is None) != (trips, trips):
        raise bb.DataError("Give --source and --target for one trip, or else --trips for many.")
    check_number("--spread", spread, 1e-6, 10)
    check_number("--noise", noise, 1e-6, 10)
    policies = chosen_policies(policy)
    graph = bb.read_network(network, nodes=nodes, directed=False if undirected else None, time=time)
    try:
        ends = (_node(graph, name) for name in (source, target))
        paths = bb.Trips(graph, _pairs(graph)) if trips else bb.Paths(graph, *ends)
    except bb.ModelError as error:
        raise bb.DataError(f"{network}: {error}") from None
    free = paths.attribute("time")
    problem = bb.Problem(
        bb.models.lognormal_delays(paths, mean=free, spread=spread, noise=noise), paths
    )
    world: dict[str, Any] = {}
    if truth is not None:
        costs = np.array([*read_flow_costs(truth, graph).values()])
        world["truth"] = bb.models.lognormal_delays(paths, mean=costs, noise=noise)
        world["params"] = {"theta": np.where(costs > 0, costs, 1)}
    out.mkdir(parents=True, exist_ok=True)
    with options.executor(scheduler) as executor:
        result = bb.simulate(
            problem,
            policies,
            horizon=horizon,
            runs=runs,
            seed=seed,
            executor=executor,
            endings=not trips,
            **world,
        )

    table = regret_table(result)
    files = [
        output.save(bb.plots.regret(result), out, "regret"),
        output.save(bb.plots.ratio_to_optimal(result), out, "ratio_to_optimal"),
    ]
    if isinstance(paths, bb.Trips):
        sizes = {"links": paths.size, "pairs": len(paths.demand)}
        if json:
            output.show_json(
                {**sizes, **result.attrs, "policies": table.to_dict("index"), "files": files}
            )
            return
        among = f"{paths.size:,} links, among {len(paths.demand):,} pairs"
        print(f"{network.name}: {among}; {runs} runs of {horizon} trips\n")
        output.show(table)
        print("\nSaved", ", ".join(files))
        return
    learned = {name: _learned(paths, result, name, truth is not None) for name in policies}
    routes = {"free-flow best": _quickest(paths, free)}
    if truth is not None:
        routes["true best"] = _quickest(paths, costs)
    if all("x" in graph.nodes[node] for node in (paths.source, paths.target)):
        files.append(output.save(bb.plots.route(paths, routes | learned), out, "map"))

    def described(edges: Any) -> dict[str, Any]:
        places = paths.places(edges)
        facts = {
            "nodes": [paths.source, *(edge[1] for edge in edges)],
            "free_flow_time": free[places].sum(),
        }
        return facts | ({"true_time": costs[places].sum()} if truth else {})

    if json:
        figures = {
            name: row | {"route": described(learned[name])}
            for name, row in table.to_dict("index").items()
        }
        best = {name: described(edges) for name, edges in routes.items()}
        output.show_json(
            {"links": paths.size, **result.attrs, "policies": figures, "best": best, "files": files}
        )
        return
    trip = f"{paths.size:,} links, from {source} to {target}"
    print(f"{network.name}: {trip}; {runs} runs of {horizon} trips\n")
    output.show(table)
    print(
        "\nRoute learned, in most runs:"
        if truth
        else "\nRoute learned in the first run (each run has its own true times):"
    )
    for name, edges in (routes | learned).items():
        facts = described(edges)
        stops = " > ".join(map(str, facts.pop("nodes")))
        times = ", ".join(f"{key.replace('_', ' ')} {x:.6g}" for key, x in facts.items())
        print(f"  {name} ({times}): {stops}")
    print("\nSaved", ", ".join(files))


def _pairs(graph: Any) -> list[tuple[Any, Any]]:
    """The pairs of zones, or if there are none of nodes, that a route joins; or a sample."""
    closed = {node for node, through in graph.nodes("through", True) if not through}
    zones = graph.graph.get("zones") or [x for x in graph if x in closed] or [*graph]
    if len(zones) > _MOST_ZONES:
        zones = [zones[i] for i in np.random.default_rng(0).choice(len(zones), _MOST_ZONES, False)]
    roads, pairs = graph.to_directed(), []
    roads.remove_edges_from([*roads.out_edges(closed)])
    for source in zones:
        reached = {x for layer in nx.bfs_layers(roads, [*graph[source]]) for x in layer}
        pairs += [(source, target) for target in zones if target in reached and target != source]
    return pairs


def _node(graph: Any, name: Any) -> Any:
    nodes = list(graph)
    (place,) = match_labels([name], nodes)
    return name if place is None else nodes[place]


def _learned(paths: bb.Paths, result: Any, name: str, one_truth: bool) -> Any:
    final = result["final_action"].sel(policy=name).to_numpy()
    routes, counts = np.unique(final if one_truth else final[:1], axis=0, return_counts=True)
    return paths.decode(routes[counts.argmax()])


def _quickest(paths: bb.Paths, times: np.ndarray) -> Any:
    from bayesbandit.core.precision import precision
    from bayesbandit.numerics.batching import run_once
    from bayesbandit.numerics.keys import as_key, seed_words

    with precision():
        action = run_once(lambda x: paths.best(as_key(seed_words(0)), x).action, -times)
    return paths.decode(action)
