"""Several truths behind one compiled loop, so that an agent's code is compiled once for all."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from bayesbandit.modeling.program import Given
from bayesbandit.numerics.batching import block_max
from bayesbandit.numerics.trees import strong
from bayesbandit.simulation.world import World

MOST_WORLDS = 16


def kind_of(world: World) -> Hashable | None:
    """Equal for worlds that can share a stage; None for one that cannot."""
    plain = not (world.rewards.search or world.rewards.ranking or world.problem.rewards.search)
    return (world.problem, world.source) if plain else None


class Stage(World):
    """Acts as whichever world `fixed` names. Parameters are that place, and every world's own."""

    def __init__(self, worlds: Sequence[World], place: int) -> None:
        vars(self).update(vars(worlds[0]))
        self._worlds, self.steady = worlds, all(world.steady for world in worlds)
        self.fixed = {"place": np.int32(place), "each": [world.fixed for world in worlds]}  # type: ignore[dict-item]
        self.identity = tuple(world.identity for world in worlds)

    def draw_parameters(self, key: jax.Array, fixed: dict[str, Any]) -> dict[str, Any]:
        pairs = zip(self._worlds, fixed["each"], strict=True)
        return {**fixed, "each": [world.draw_parameters(key, own) for world, own in pairs]}

    def optimum(self, key: jax.Array, parameters: Any, *rest: Any) -> Any:
        return self._switch(parameters, lambda world, own: world.optimum(key, own, *rest))

    def play(self, key: jax.Array, parameters: Any, given: Given) -> Any:
        return self._switch(parameters, lambda world, own: world.play(key, own, given))

    def _switch(self, parameters: Any, method: Any) -> Any:
        pairs = zip(self._worlds, parameters["each"], strict=True)
        branches = [lambda pair=pair: strong(method(*pair)) for pair in pairs]
        return jax.lax.switch(block_max(parameters["place"]), branches)
