"""A model's evidence, the probability that it gave to the outcomes, kept beside its posterior."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.compiling import jit
from bayesbandit.inference.base import Posterior, pad
from bayesbandit.inference.product import parts_of
from bayesbandit.modeling.admission import Admission
from bayesbandit.modeling.likelihood import Likelihood
from bayesbandit.modeling.model import Row
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.trees import take

_CHUNK = 256


class Weighed(NamedTuple):
    """A posterior's state, and the log evidence of each independent part and of the rest."""

    state: Any
    logs: jax.Array
    origin: jax.Array
    """What the logs add up to before any row, which is not 0 if the prior has a factor."""

    @property
    def log_evidence(self) -> jax.Array:
        """That of the whole model."""
        return self.logs.sum() - self.origin


class Weighing:
    """Follows a posterior's updates. An outcome that the model cannot give rules it out."""

    def __init__(self, posterior: Posterior, admission: Admission) -> None:
        self.posterior, self._admission, model = posterior, admission, posterior.model
        self.parts = parts_of(posterior) or (posterior,)
        self._product = self.parts != (posterior,)
        used = {name for x in self.parts for name in x.part.sites}
        self._rest = Likelihood(model, {*model.sites} - used)

    def init(self, key: jax.Array, rows: int = 0) -> Weighed:
        """Before any row."""
        state, model = self.posterior.init(key, rows), self.posterior.model
        blank = jax.tree.map(lambda x: jnp.asarray(x)[None], model.blank_row(0.0))
        logs = self._logs(jnp.zeros(len(self.parts) + 1), state, state, blank, None, False)
        return Weighed(state, logs, logs.sum())

    def update(
        self, key: jax.Array, old: Weighed, rows: Row, fade: Any, live: bool = False
    ) -> Weighed:
        """After `Posterior.update`, or if `live` its `step`."""
        rows, lost = self._screened(rows)
        new = (self.posterior.step if live else self.posterior.update)(key, old.state, rows, fade)
        return Weighed(new, self._logs(old.logs, old.state, new, rows, fade, lost), old.origin)

    def absorb(self, key: jax.Array, old: Weighed, rows: Row, fade: Any) -> Weighed:
        """After `Posterior.absorb`. Not traced. Rows are shuffled, since a filter needs that."""
        (state, logs, origin), (screened, after) = old, self._compiled
        order = np.random.default_rng(0).permutation(len(rows.weight))
        for start in range(0, len(order), _CHUNK):
            some, lost = jax.device_get(
                screened(pad(take(rows, order[start : start + _CHUNK]), _CHUNK))
            )
            share = fade if fade is None or start == 0 else 0 * fade
            used = take(some, slice(min(_CHUNK, len(order) - start)))
            new = self.posterior.absorb(jax.random.fold_in(key, start), state, used, share)
            state, logs = new, after(logs, state, new, some, share, lost)
        return Weighed(state, logs, origin)

    def measure(self, state: Any, rows: Row | None) -> float:
        """The log evidence behind a state that has not kept it. Not traced."""
        key = as_key(seed_words(0))
        start = self._start(key)
        if rows is None:
            return 0.0
        if all(x.method == "sampled" for x in self.parts) and not self._rest.outcomes:
            return float(self._estimated(key, state).sum() - start.origin)
        again = self.absorb(key, start, rows, None)
        sampled = np.array([x.method == "sampled" for x in self.parts] + [False])
        return float(
            np.where(sampled, self._estimated(key, state), again.logs).sum() - start.origin
        )

    def _screened(self, rows: Row) -> tuple[Row, jax.Array]:
        kept, faults = jax.vmap(self._admission.check)(rows)
        faulty = jax.vmap(type(faults).any)(faults._replace(missing={})) & (rows.weight > 0)
        return kept._replace(weight=jnp.where(faulty, 0, rows.weight)), faulty.any()

    def _logs(
        self, logs: jax.Array, old: Any, new: Any, rows: Row, fade: Any, lost: Any
    ) -> jax.Array:
        kept, states = (
            1 if fade is None else 1 - fade,
            zip(*map(self._each, (old, new)), strict=True),
        )
        found = [
            part.evidence_after(before, *pair, rows, kept)  # type: ignore[call-arg]
            for part, before, pair in zip(self.parts, logs[:-1], states, strict=True)
        ]
        rest = kept * logs[-1] + self._rest.total({}, rows)
        return jnp.stack([*found, jnp.where(lost | (logs[-1] == -jnp.inf), -jnp.inf, rest)])

    def _each(self, state: Any) -> tuple[Any, ...]:
        return state if self._product else (state,)

    @cached_property
    def _compiled(self) -> tuple[Any, Any]:
        return jit(self._screened), jit(self._logs)

    @cached_property
    def _start(self) -> Any:
        return jit(partial(self.init, rows=0))

    @cached_property
    def _estimated(self) -> Any:
        def estimated(key: jax.Array, state: Any) -> jax.Array:
            pairs = zip(self.parts, self._each(state), strict=True)
            logs = [x.log_evidence(own, key) if x.method == "sampled" else 0.0 for x, own in pairs]
            return jnp.array([*logs, 0.0])

        return jit(estimated)
