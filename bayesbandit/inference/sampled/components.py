"""SMC with a population for each joint value of a few discrete parameters."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.base import IMPOSSIBLE, Part
from bayesbandit.inference.sampled.coordinates import Position
from bayesbandit.inference.sampled.mixing import Adaptation
from bayesbandit.inference.sampled.settings import SMC
from bayesbandit.inference.sampled.smc import Met, Particles, Population, SMCState
from bayesbandit.inference.sampled.table import RecordTable
from bayesbandit.modeling.model import Model
from bayesbandit.numerics.trees import either, take

MOST_COMPONENTS = 32
_FEWEST, _FEWEST_IN_ALL, _MOST_IN_ALL = 256, 1024, 8192
_NEGLIGIBLE = 1e-9  # The troubles of a component with less probability than this do not count.


class Components(Particles):
    """Each population is weighed by its evidence, and none is dropped however little it weighs.

    So a component that loses for a long time is ready when the data turn. The state's
    `population` has a first axis over the components.
    """

    def __init__(self, model: Model, part: Part, settings: SMC, values: np.ndarray) -> None:
        self.values = values
        super().__init__(model, part, settings, held=True)

    def particles(self, state: SMCState) -> tuple[dict[str, jax.Array], jax.Array]:
        log_weight = self._log_weight(state)
        return self._values(state, jnp.arange(len(log_weight))), jax.nn.softmax(log_weight)

    def log_evidence(self, state: SMCState, key: jax.Array | None = None) -> jax.Array:
        return jax.nn.logsumexp(_log_masses(state.population))

    def footprint(self, rows: int) -> int:
        return self.stored_size(rows) + self.working_size(len(self.values) * self.count)

    def _enough(self) -> int:
        if not self.target.coordinates.reals:
            return 16
        least, most = (total // len(self.values) for total in (_FEWEST_IN_ALL, _MOST_IN_ALL))
        return max(_FEWEST, least, min(super()._enough(), most))

    def _log_weight(self, state: SMCState) -> jax.Array:
        cloud = state.population.cloud
        best = _log_masses(state.population).max()
        return ((cloud.evidence.log - best)[:, None] + cloud.log_weight).ravel()

    def _particle(self, state: SMCState, place: jax.Array) -> tuple[Position, Adaptation]:
        cloud, (component, place) = state.population.cloud, jnp.divmod(place, self.count)
        position = jax.tree.map(lambda x: jnp.asarray(x)[component, place], cloud.positions)
        return position, take(cloud.tuning, component)

    def _start(
        self, key: jax.Array, table: RecordTable, held: jax.Array | None = None
    ) -> tuple[Population, Met]:
        keys, values = jax.random.split(key, len(self.values)), jnp.asarray(self.values.tolist())
        return _weighed(*jax.vmap(super()._start, (0, None, 0))(keys, table, values))

    def _advance(
        self, key: jax.Array, population: Population, *data: Any
    ) -> tuple[Population, Met]:
        advance, keys = super()._advance, jax.random.split(key, len(self.values))
        new, met = _weighed(*jax.vmap(lambda *own: advance(*own, *data))(keys, population))
        return either(met[IMPOSSIBLE], population, new), met


def _log_masses(population: Population) -> jax.Array:
    return jax.vmap(lambda cloud: cloud.log_mass)(population.cloud)


def _weighed(population: Population, met: Met) -> tuple[Population, Met]:
    """Rule out the components that cannot give the data, and gather the others' troubles."""
    log_weight = jnp.where(met[IMPOSSIBLE][:, None], -jnp.inf, population.cloud.log_weight)
    population = population._replace(cloud=population.cloud._replace(log_weight=log_weight))
    masses = _log_masses(population)
    matters = ~(jax.nn.softmax(masses) < _NEGLIGIBLE)
    met = {name: jnp.any(flags & matters) for name, flags in met.items()}
    return population, met | {IMPOSSIBLE: ~(masses.max() > -jnp.inf)}
