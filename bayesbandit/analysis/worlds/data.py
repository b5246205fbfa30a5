"""Worlds that come from data."""

from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.primitives import Messenger

from bayesbandit.analysis.worlds import editing
from bayesbandit.analysis.worlds.editing import Model
from bayesbandit.core.errors import ModelError
from bayesbandit.live.agent import Agent
from bayesbandit.simulation.tables import LabelledTable

_MOST_DRAWS, _FEWEST_DRAWS, _NUMBERS = 4096, 64, 2**21


def from_table(table: Any, *, label: str) -> LabelledTable:
    """A truth that draws a row in each round, and pays 1 for the arm that is the row's label.

    `table` is a DataFrame or a file. The agent is shown the columns that its problem's contexts
    take, and never the label. Regret is the number of wrong labels.
    """
    return LabelledTable(table, label)


def from_posterior(agent: Agent, *, seed: int = 0) -> Model:
    """The agent's model, with each run's parameters drawn from what the agent has learnt so far.

    It keeps 4,096 draws, or fewer of a large model, and the problem's contexts.
    """
    if not isinstance(agent, Agent):
        raise ModelError(f"from_posterior needs a bb.Agent, not {type(agent).__name__}.")
    problem, model = agent.problem, agent.problem.traced
    count = min(_MOST_DRAWS, max(_FEWEST_DRAWS, _NUMBERS // model.size(model.parameters)))
    draws, function = agent.posterior.draws(count, seed), problem.model
    hidden, name = model.fixed_factors, editing.unused("draw", model.sites)

    def world(*args: Any, **kwargs: Any) -> None:
        place = numpyro.sample(name, dist.DiscreteUniform(0, count - 1))
        with _Known({site: jnp.asarray(x)[place] for site, x in draws.items()}, hidden):
            function(*args, **kwargs)

    return editing.dressed(world, "posterior", problem)


class _Known(Messenger):
    """Gives parameters their values, and hides them and the factors of their prior."""

    def __init__(self, values: dict[str, Any], factors: tuple[str, ...]) -> None:
        super().__init__()
        self._values, self._factors = values, factors

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "sample" and msg["name"] in (*self._values, *self._factors):
            msg.update(value=self._values.get(msg["name"], msg["value"]), stop=True)
