"""How an experiment stands, as plain values."""

from typing import Any

from bayesbandit.live import inspection
from bayesbandit.live.agent import Agent
from bayesbandit.store.tally import Tally


def status_of(tally: Tally, agent: Agent | None, context: Any = None) -> dict[str, Any]:
    """The totals, and under `arms` each one's counts and, given an agent, its posterior."""
    rows: dict[Any, dict[str, Any]] = tally.rows()
    problem = agent and agent.problem
    if agent and problem and (context is not None or not problem.traced.contexts):
        encoding, posterior = problem.actions.encoding, agent.posterior
        unscored = problem.rewards.unusable or (problem.rewards.search and not encoding.one_arm)
        if not (encoding.brings_items or unscored or inspection.improper(agent)):
            table = posterior.rewards(context).drop(columns="std")
            if encoding.one_arm:
                table["probability_best"] = posterior.probability_best(context).to_numpy()
                table["expected_loss"] = posterior.expected_loss(context).to_numpy()
            counts = rows if encoding.one_arm else {}
            pairs = zip(problem.actions.labels, table.to_dict("records"), strict=True)
            rows = {label: counts.get(label, {}) | row for label, row in pairs}
    return tally.facts() | {"arms": [{"action": label} | row for label, row in rows.items()]}
