"""The posterior of a mixture: each member's own, and their probabilities by their evidence."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.base import IMPOSSIBLE, Moments, Part, Posterior, Score, dearest
from bayesbandit.inference.evidence import Weighed, Weighing
from bayesbandit.inference.sampled.tempering import resample
from bayesbandit.inference.scores import KnownMean, ScoreLaw
from bayesbandit.modeling.mixing import WHICH
from bayesbandit.modeling.model import Model, Row
from bayesbandit.numerics.keys import as_key, seed_words

State = tuple[Weighed, ...]


class Averaged(Posterior):
    """Every member learns from every row, however improbable it has become."""

    def __init__(self, model: Model, members: dict[str, Weighing], weights: np.ndarray) -> None:
        super().__init__(
            model, Part(model.parameters, model.per_round, model.outcomes, model.factors)
        )
        self.members, self._log_prior = members, np.log(weights)
        own = [x.posterior for x in members.values()]
        self.name = f"mixture of {', '.join(dict.fromkeys(x.name for x in own))}"
        leading = dearest(own)
        self.method, self.cost = leading.method, leading.cost
        self.keeps_rows = any(x.keeps_rows for x in own)
        self.advice = {IMPOSSIBLE: "No member of the mixture could have given an outcome."}
        self.advice |= {name: text for x in own for name, text in x.advice.items()}
        for member in members.values():
            for part in member.parts:
                part.mind_evidence()
            jax.eval_shape(member.init, as_key(seed_words(0)))  # It refuses what has no evidence.

    def log_masses(self, state: State) -> jax.Array:
        """Each member's prior probability times its evidence, as logarithms."""
        logs = self._log_prior + jnp.stack([x.log_evidence for x in state])
        return jnp.where(jnp.isnan(logs), -jnp.inf, logs)

    def init(self, key: jax.Array, rows: int = 0) -> State:
        return tuple(x.init(own, rows) for _, x, own, _ in self._each(key, self.members))

    def update(self, key: jax.Array, state: State, rows: Row, fade: Any = None) -> State:
        return tuple(x.update(k, old, rows, fade) for _, x, k, old in self._each(key, state))

    def step(self, key: jax.Array, state: State, rows: Row, fade: Any = None) -> State:
        return tuple(x.update(k, old, rows, fade, True) for _, x, k, old in self._each(key, state))

    def absorb(self, key: jax.Array, state: State, rows: Row, fade: Any = None) -> State:
        return tuple(x.absorb(k, old, rows, fade) for _, x, k, old in self._each(key, state))

    def settle(self, state: State, step: State) -> tuple[State, bool]:
        each = zip(self.members.values(), state, step, strict=True)
        pairs = [x.posterior.settle(old.state, new.state) for x, old, new in each]
        settled = tuple(x._replace(state=own) for x, (own, _) in zip(step, pairs, strict=True))
        return settled, any(more for _, more in pairs)

    def saved(self, state: State) -> State:
        return self._mapped("saved", state)

    def restored(self, saved: State) -> State:
        return self._mapped("restored", saved)

    def reserve(self, state: State, rows: int) -> State:
        return self._mapped("reserve", state, rows)

    def sample(self, key: jax.Array, state: State) -> dict[str, jax.Array]:
        which = resample(jax.random.fold_in(key, 2**30), self.log_masses(state), 1)[0]
        values = {WHICH: which.astype(int)}
        for name, member, own, weighed in self._each(key, state):
            values |= _scoped(name, member.posterior.sample(own, weighed.state))
        return values

    def draws(self, key: jax.Array, state: State, count: int) -> dict[str, jax.Array]:
        first, second = jax.random.split(jax.random.fold_in(key, 2**30))
        which = jax.random.permutation(first, resample(second, self.log_masses(state), count))
        values = {WHICH: which.astype(int)}
        for name, member, own, weighed in self._each(key, state):
            values |= _scoped(name, member.posterior.draws(own, weighed.state, count))
        return values

    def joint_draws(self, key: jax.Array, state: State, count: int) -> dict[str, jax.Array]:
        """Where a member is not the true one, the data say nothing of its parameters."""
        first, second, third = jax.random.split(key, 3)
        values, prior = self.draws(first, state, count), self.draws(second, self.init(third), count)
        for name in values.keys() - {WHICH}:
            true = values[WHICH] == [*self.members].index(name.partition("/")[0])
            values[name] = jax.vmap(jnp.where)(true, values[name], prior[name])
        return values

    def moments(self, state: State) -> Moments:
        """A member's parameters are summarised as if it were the true one."""
        shares, places = jax.nn.softmax(self.log_masses(state)), np.arange(len(state))
        means = {WHICH: shares @ places}
        stds = {WHICH: jnp.sqrt(shares @ (places - means[WHICH]) ** 2)}
        for (name, member), weighed in zip(self.members.items(), state, strict=True):
            mean, std = member.posterior.moments(weighed.state)
            means, stds = means | _scoped(name, mean), stds | _scoped(name, std)
        return means, stds

    def scores(self, key: jax.Array, state: State, score: Score) -> ScoreLaw:
        others, laws = self.sample(key, state), []
        for place, (name, member, own, weighed) in enumerate(self._each(key, state)):

            def alone(values: Any, place: int = place, name: str = name) -> jax.Array:
                return score(others | _scoped(name, values) | {WHICH: jnp.array(place)})

            laws.append(member.posterior.scores(own, weighed.state, alone))

        def mean() -> jax.Array:
            shares = jax.nn.softmax(self.log_masses(state))[:, None]
            return jnp.where(shares > 0, shares * jnp.stack([x.mean() for x in laws]), 0).sum(0)

        rough = any("mean" in law.drawn for law in laws)
        return KnownMean(mean, super().scores(key, state, score), rough)

    def troubles(self, state: State) -> dict[str, jax.Array]:
        counts = {IMPOSSIBLE: (self.log_masses(state).max() == -jnp.inf).astype(int)}
        for member, weighed in zip(self.members.values(), state, strict=True):
            for name, count in member.posterior.troubles(weighed.state).items():
                counts[name] = counts.get(name, 0) + count
        return counts

    def footprint(self, rows: int) -> int:
        return sum(x.posterior.footprint(rows) for x in self.members.values())

    def _each(self, key: jax.Array, state: Any) -> Iterator[tuple[str, Weighing, jax.Array, Any]]:
        for place, (named, own) in enumerate(zip(self.members.items(), state, strict=True)):
            yield *named, jax.random.fold_in(key, place), own

    def _mapped(self, method: str, state: State, *arguments: Any) -> State:
        pairs = zip(self.members.values(), state, strict=True)
        return tuple(
            y._replace(state=getattr(x.posterior, method)(y.state, *arguments)) for x, y in pairs
        )


def _scoped(member: str, values: Any) -> dict[str, jax.Array]:
    return {f"{member}/{name}": x for name, x in values.items()}
