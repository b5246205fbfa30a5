"""What every posterior provides: pure functions of a state, written for one run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.compiling import jit
from bayesbandit.core.errors import ModelError
from bayesbandit.inference.scores import SampledScores, ScoreLaw
from bayesbandit.modeling.forms import Form
from bayesbandit.modeling.likelihood import Likelihood
from bayesbandit.modeling.model import Model, Row
from bayesbandit.modeling.program import Values
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.trees import take

Score = Callable[[Values], jax.Array]
Moments = tuple[dict[str, jax.Array], dict[str, jax.Array]]

IMPOSSIBLE = "impossible_outcomes"
"""The entry of `Posterior.troubles` that counts updates to which no parameter gave any density."""
SCORE_DRAWS = 256
_MOMENT_DRAWS, _ELEMENTS_AT_ONCE = 4096, 2**21


class Cost(IntEnum):
    """What an update takes."""

    CLOSED_FORM = 0
    """A fixed, small number of operations, as a draw does too."""
    FILTER = 1
    """The same, but now and then a pass over the rows."""
    MOVES = 2
    """Some passes over the rows."""
    REFIT = 3
    """A whole fit from the start."""


class Part(NamedTuple):
    """Sites whose posterior is independent of all the others'."""

    parameters: tuple[str, ...]
    per_round: tuple[str, ...]
    outcomes: tuple[str, ...]
    factors: tuple[str, ...]

    @property
    def sites(self) -> set[str]:
        """All of them."""
        return {name for role in self for name in role}


class NotProved(Exception):
    """Why a model could not be shown to have some structure."""


def need(holds: object, otherwise: str) -> None:
    """One step of a proof."""
    if not holds:
        raise NotProved(otherwise)


class Posterior(ABC):
    """A way to keep a posterior. A state is a pytree of arrays of fixed shapes.

    Subclass it, define `init`, `update` and `sample`, and give an instance as `inference=`.
    Methods are traced by JAX unless they say otherwise, and must work under `vmap`.
    """

    name: str
    """By default the name of the class."""
    method: Literal["conjugate", "approximate", "sampled"] = "approximate"
    """Whether the state is the posterior itself, an approximation of it, or draws from it."""
    keeps_rows: bool = True
    """Whether the state holds the data, and so must be given room for them."""
    cost: Cost = Cost.MOVES
    fits_float32: bool = False
    """Whether a simulation may keep the state in float32."""
    reversible: bool = False
    """Whether a row with a negative weight exactly undoes that row."""
    advice: Mapping[str, str] = {}
    """The warning to give for each entry of `troubles`."""
    density: Any = None
    """The model's `Density`. The library sets it on its copy of your instance."""

    def __init__(self, model: Any = None, part: Any = None) -> None:
        self.model: Model = model
        self.part: Part = part

    @property
    def cheap(self) -> bool:
        """Whether updates and draws cost so little that there is no need to spare them."""
        return self.cost == Cost.CLOSED_FORM

    @abstractmethod
    def init(self, key: jax.Array, rows: int = 0) -> Any:
        """The prior, with room for at least this many rows."""

    @abstractmethod
    def update(self, key: jax.Array, state: Any, rows: Row, fade: Any = None) -> Any:
        """Condition on stacked rows: `action`, `context`, `y` and `seen` by site, and `weight`.

        First the weights of all earlier rows lose the share `fade`. The prior never does.
        A row of weight 0 is padding, and an entry that is not `seen` is to be left out.
        """

    @abstractmethod
    def sample(self, key: jax.Array, state: Any) -> dict[str, jax.Array]:
        """One draw, to act on."""

    def moments(self, state: Any) -> Moments:
        """The mean and the standard deviation of each parameter; by default from draws."""
        return moments_of(self.draws(as_key(seed_words(0)), state, _MOMENT_DRAWS))

    def draws(self, key: jax.Array, state: Any, count: int) -> dict[str, jax.Array]:
        """Many draws, stacked."""
        return jax.vmap(lambda key: self.sample(key, state))(jax.random.split(key, count))

    def joint_draws(self, key: jax.Array, state: Any, count: int) -> dict[str, jax.Array]:
        """Draws to compare with the prior's. They differ from `draws` only in a mixture."""
        return self.draws(key, state, count)

    def log_prob(self, state: Any, values: Values) -> jax.Array:
        """The log density, where the posterior is exact."""
        raise NotImplementedError(f"A posterior by {self.name} has no density in closed form.")

    def log_evidence(self, state: Any, key: jax.Array | None = None) -> jax.Array:
        """The log evidence, where a state shows it. With a `key`, more work may refine it."""
        raise ModelError(
            f"A posterior by {self.name} gives no evidence. Use inference='auto', bb.SMC(), "
            "bb.EP() or bb.Laplace()."
        )

    def evidence_after(
        self, before: jax.Array, old: Any, new: Any, rows: Row, kept: Any
    ) -> jax.Array:
        """The log evidence after an update in which earlier rows `kept` a share of their weight."""
        return self.log_evidence(new)

    def mind_evidence(self) -> None:  # noqa: B027
        """Called before anything is traced, if decisions will depend on the evidence."""

    def scores(self, key: jax.Array, state: Any, score: Score) -> ScoreLaw:
        """The distribution of `score(parameters)`: in closed form if provable, else by draws."""
        return SampledScores(lambda: (jax.vmap(score)(self.draws(key, state, SCORE_DRAWS)), None))

    def score_draws(
        self, key: jax.Array, state: Any, score: Score, count: int | None, scale: float = 1
    ) -> jax.Array:
        """The scores under `count` draws, or with None under one, spread `scale` times as wide."""
        if count is None:
            draws = score(self.sample(key, state))
        else:
            draws = jax.vmap(score)(self.draws(key, state, count))
        if scale == 1:
            return draws
        mean = self.scores(jax.random.fold_in(key, 1), state, score).mean()
        return mean + scale * (draws - mean)

    def step(self, key: jax.Array, state: Any, rows: Row, fade: Any = None) -> Any:
        """A live agent's `update`, for one row. It may leave work to `settle`."""
        return self.update(key, state, rows, fade)

    def settle(self, state: Any, step: Any) -> tuple[Any, bool]:
        """The new state after a `step`, and whether it may have met more troubles. Not traced."""
        return step, False

    def saved(self, state: Any) -> Any:
        """A live state as a pytree whose arrays hold all of it. Not traced."""
        return state

    def restored(self, saved: Any) -> Any:
        """The inverse of `saved`, from NumPy arrays. Not traced."""
        return jax.device_put(saved)

    def troubles(self, state: Any) -> dict[str, jax.Array]:
        """How often each kind of trouble has been met so far."""
        return {}

    def footprint(self, rows: int) -> int:
        """Roughly how many numbers one run keeps or works on at once, after this many rows."""
        return 8 * self.model.size(self.part.parameters + self.part.outcomes)

    def reserve(self, state: Any, rows: int) -> Any:
        """The state with room for this many more rows. Not traced: shapes may change."""
        return self.density.reserve(state, rows) if self.density else state

    def absorb(self, key: jax.Array, state: Any, rows: Row, fade: Any = None) -> Any:
        """`update` for any number of NumPy rows, with few compilations. Not traced."""
        count, size = len(rows.weight), self.batch_size(len(rows.weight))
        for start in range(0, count, size):
            batch = pad(take(rows, slice(start, start + size)), size)
            share = fade if fade is None or start == 0 else 0 * fade
            state = self._update_batch(key, start, self.reserve(state, size), batch, share)
        return state

    def batch_size(self, count: int) -> int:
        """How many of `count` rows `absorb` takes at once."""
        most = max(1, _ELEMENTS_AT_ONCE // max(1, self.model.size(self.model.outcomes)))
        width = self.model.size(self.model.parameters + self.model.outcomes)
        if count > 2**17 and 2**15 * width <= _ELEMENTS_AT_ONCE and self.cheap:
            return 2**15
        return min(16 if count <= 256 else 4096, most)

    @cached_property
    def _update_batch(self) -> Callable[..., Any]:
        return jit(lambda key, start, *rest: self.update(jax.random.fold_in(key, start), *rest))


class Conjugate(Posterior):
    """A state of sufficient statistics, which is the posterior itself."""

    method, keeps_rows, cost, fits_float32 = "conjugate", False, Cost.CLOSED_FORM, True

    def centre(self, state: Any) -> Values:
        """Parameters at which the posterior's density is high."""
        return self.moments(state)[0]

    def evidence_after(
        self, before: jax.Array, old: Any, new: Any, rows: Row, kept: Any
    ) -> jax.Array:
        """At any point, evidence is likelihood times prior over posterior. That also gives the
        earlier rows' likelihood there."""
        point = self.centre(new)
        likelihood = Likelihood(self.model, self.part.sites)
        prior = self.log_prob(self.init(None), point)  # type: ignore[arg-type]
        earlier = before + self.log_prob(old, point) - prior
        return kept * earlier + likelihood.total(point, rows) + prior - self.log_prob(new, point)


def moments_of(draws: Values) -> Moments:
    """The means and standard deviations of stacked values."""
    return {k: x.mean(0) for k, x in draws.items()}, {k: x.std(0) for k, x in draws.items()}


def dearest(posteriors: Iterable[Posterior]) -> Posterior:
    """The one whose cost and method stand for some that are kept together."""
    return max(posteriors, key=lambda x: (x.cost, x.method != "conjugate"))


def pad(rows: Row, size: int) -> Row:
    """Lengthen NumPy rows with copies of the first that have no weight."""
    if (extra := size - len(rows.weight)) == 0:
        return rows
    padded = jax.tree.map(lambda x: np.concatenate([x, np.repeat(x[:1], extra, 0)]), rows)
    return padded._replace(weight=np.concatenate([rows.weight, np.zeros(extra, rows.weight.dtype)]))


def weights(rows: Row, name: str) -> jax.Array:
    """The weight of each element of an outcome; 0 where it was not seen."""
    seen = rows.seen[name]
    return jnp.where(seen, jnp.reshape(rows.weight, (-1,) + (1,) * (seen.ndim - 1)), 0)


def because(form: Form) -> str:
    """The end of a sentence that names the operation which stopped a proof."""
    return f" (it passes through `{form.lost}`)" if form.lost else ""
