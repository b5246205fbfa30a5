"""Find the best slate by ranking the arms and ranking the slots.

If the reward is Σ weight[slot] × value[arm], with weights of one sign, the best slate has the best
arm in the heaviest slot, and so on down (the rearrangement inequality). That form is proved, unless
the model states its own ranking, which is then tested on draws from the prior.
"""

from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.errors import ModelError
from bayesbandit.modeling.contract import describe
from bayesbandit.modeling.model import ACTION, Model
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.proofs import algebra
from bayesbandit.modeling.proofs.algebra import Product, Sum
from bayesbandit.modeling.proofs.symbolic import Interpreter
from bayesbandit.modeling.rewards.affinity import Formula, NoScores
from bayesbandit.modeling.rewards.expectations import Expectation
from bayesbandit.numerics.batching import run_once
from bayesbandit.numerics.keys import as_key, seed_words

CASES = 32
"""Draws of the parameters, each with a context, on which a model is checked."""
MOST_RIVALS = 2048


class Ranking:
    """The scores and slot weights of a model on slates."""

    def __init__(self, model: Model, expectation: Expectation, tolerance: float) -> None:
        self.model, self._terms, self._tolerance = model, expectation.function, tolerance
        self.slates = cast(Any, model.actions)
        self.stated = "scores" in model.sites
        self.order: np.ndarray | None = None
        """The slots, heaviest first, if that is proved to be the same in every case."""
        self._one_sign = self._slotwise = False
        formula = Formula(model, expectation.integrand, model.example.action)
        arms = np.array(
            [algebra.symbol((0, self.slates.size - 1), i) for i in range(self.slates.slots)]
        )
        interpreter = Interpreter(distinct=True)
        if self.stated:
            self._check_stated()
            # One swap and one rotation generate every order.
            orders = arms, np.r_[arms[1::-1], arms[2:]], np.roll(arms, 1)
            if len({formula.at(slate, interpreter).key for slate in orders}) == 1:
                self.order = np.arange(self.slates.slots)
        else:
            self._settle(_slot_weights(formula, arms))
            terms = formula.terms(arms, interpreter)
            self._slotwise = terms.shape == arms.shape and all(
                term.variables <= {slot} for slot, term in enumerate(terms)
            )
        # Scores repeat one arm in every slot, which a proof about distinct arms does not cover.
        if not self._one_sign or interpreter.relied:
            self._refuse_counterexamples()

    def scores(self, parameters: Values, context: Any = None, t: Any = 1) -> jax.Array:
        """What the model states, or else each arm's expected reward in a slot."""
        if self.stated:
            given = Given(self.model.example.action, context, t)
            return self.model.program.value("scores", parameters, given).astype(float)
        scores = self._in_a_slot(parameters, context, t)
        if self._one_sign:
            return scores
        # Where the weights' signs differ, no ranking serves, and the choice must fail.
        weights = self._gains(scores, parameters, context, t)
        mixed = weights.min() < -self._tolerance * jnp.abs(scores).max() * self.slates.slots
        return jnp.where(mixed, jnp.nan, scores)

    def weights(self, parameters: Values, context: Any = None, t: Any = 1) -> jax.Array:
        """What each slot gains from having the best arm in place of the worst."""
        scores = (self.scores if self.stated else self._in_a_slot)(parameters, context, t)
        return self._gains(scores, parameters, context, t)

    def arrange(self, ranked: jax.Array, weights: Callable[[], jax.Array]) -> jax.Array:
        """Put arms, best first, into the slots. `weights` is called only if they can vary."""
        if self.order is not None:
            return ranked[np.argsort(self.order)]
        return ranked[jnp.argsort(jnp.argsort(-weights()))]

    def _in_a_slot(self, parameters: Values, context: Any, t: Any = 1) -> jax.Array:
        slots = self.slates.slots

        def everywhere(arm: Any) -> jax.Array:
            terms = self._terms(parameters, Given(jnp.full(slots, arm), context, t))
            if self.order is not None and self._slotwise:
                return terms[self.order[0]]  # Unlike a sum, visibly one parameter's multiple.
            return terms.sum() / slots

        return jax.vmap(everywhere)(np.arange(self.slates.size))

    def _gains(self, scores: jax.Array, parameters: Values, context: Any, t: Any) -> jax.Array:
        slots = self.slates.slots
        trials = jnp.where(np.eye(slots + 1, slots, dtype=bool), scores.argmax(), scores.argmin())
        worth = self._worth(parameters, trials, context, t)
        return worth[:-1] - worth[-1]

    def _settle(self, weights: list[Sum]) -> None:
        """Find what can be proved of the weights' signs and order."""
        unit = next((weight for weight in weights if weight.terms), algebra.ONE)
        product, size = next(iter(unit.terms.items()))
        shares = np.array([weight.terms.get(product, 0) / size for weight in weights])
        pairs = zip(weights, map(algebra.number, shares), strict=True)
        if not any((weight - share * unit).terms for weight, share in pairs):
            if shares.min() < 0:
                raise NoScores("a better arm helps in one slot and harms in another")
            # Slots of equal weight keep their order, so that the best arm comes first on the page.
            self.order, self._one_sign = np.argsort(-shares.round(12), kind="stable"), True
        else:
            low, high = np.transpose([weight.bounds for weight in weights])
            self._one_sign = bool(low.min() >= 0 or high.max() <= 0)

    def _refuse_counterexamples(self) -> None:
        cases = run_once(self._draw_cases, seed_words(0))
        found = run_once(lambda cases: jax.lax.map(self._survey, cases), cases)

        def slate(name: str, case: int) -> str:
            context = jax.tree.map(lambda x: x[case], cases[1])
            return describe(self.model, Given(found[name][case], context))

        if (wrong := found["most"] - found["worth"] > self._tolerance * found["size"]).any():
            if not self.stated:
                raise NoScores("ranking the arms does not find the best slate")
            i = int(wrong.argmax())
            raise ModelError(
                "Ranking the arms by the model's 'scores' does not find the best slate. Under one "
                f"draw from the prior it picks {slate('chosen', i)}, worth "
                f"{found['worth'][i]:.6g}, but {slate('rival', i)} is worth "
                f"{found['most'][i]:.6g}. Remove 'scores', and the best slate is searched for."
            )

    def _worth(self, parameters: Values, slates: jax.Array, context: Any, t: Any = 1) -> jax.Array:
        def one(slate: jax.Array) -> jax.Array:
            return self._terms(parameters, Given(slate, context, t)).sum()

        return jax.lax.map(one, slates, batch_size=min(len(slates), 256))

    def _check_stated(self) -> None:
        model, site = self.model, self.model.sites["scores"]
        if site.role != "deterministic" or site.shape != (self.slates.size,):
            raise ModelError(
                f"'scores' must be numpyro.deterministic('scores', one number for each of the "
                f"{self.slates.size} arms), but is a {site.role} site of shape {site.shape}."
            )
        if changing := sorted(model.parents["scores"] & {*model.noise, ACTION}):
            raise ModelError(
                f"'scores' depends on {changing[0]!r}, but is needed before the slate is chosen. "
                "Make it a function of the parameters and the context."
            )

    def _draw_cases(self, words: jax.Array) -> tuple[Any, ...]:
        """Parameters, contexts and available arms: all of them in every other case."""
        model, size = self.model, self.slates.size
        keys = jax.random.split(as_key(words), (2, CASES))
        rng, available = np.random.default_rng(0), np.ones((CASES, size), bool)
        for row in available[1::2]:
            row[rng.permutation(size)[rng.integers(self.slates.slots, size + 1) :]] = False
        parameters = jax.vmap(model.draw_parameters)(keys[0])
        return parameters, jax.vmap(model.contexts.draw)(keys[1]), jnp.asarray(available)

    def _survey(self, case: tuple[Any, ...]) -> dict[str, jax.Array]:
        parameters, context, available = case
        scores = (self.scores if self.stated else self._in_a_slot)(parameters, context)
        ranked = jnp.argsort(-jnp.where(available, scores, -jnp.inf))
        chosen = self.arrange(ranked[: self.slates.slots], lambda: self.weights(*case[:2]))
        rivals = jnp.vstack([chosen, self._rivals(chosen, ranked)])
        worth = self._worth(parameters, rivals, context)
        found = {"chosen": chosen, "worth": worth[0], "size": jnp.abs(worth).max()}
        worth = jnp.where(available[rivals].all(1), worth, -jnp.inf)
        return found | {"rival": rivals[worth.argmax()], "most": worth.max()}

    def _rivals(self, chosen: jax.Array, ranked: jax.Array) -> jax.Array:
        """Every slate if they are few; else some at random, and some one change from `chosen`."""
        if (every := self.slates.every(MOST_RIVALS)) is not None:
            return jnp.asarray(every)
        size, slots, rng = self.slates.size, self.slates.slots, np.random.default_rng(0)
        changes = rng.permutation(size * slots)[:MOST_RIVALS]
        places = np.tile(np.arange(slots), (len(changes), 1))
        for row, (other, slot) in zip(
            places, zip(*np.divmod(changes, slots), strict=True), strict=True
        ):
            row[row == other], row[slot] = slot, other
        anywhere = [rng.choice(size, slots, False) for _ in range(128)]
        return jnp.concatenate([chosen, ranked[slots:]])[np.vstack([places, *anywhere])]


def _slot_weights(formula: Formula, arms: np.ndarray) -> list[Sum]:
    """Prove that the formula is a constant plus Σ weight[slot] × value(arm); give the weights."""
    rows: list[dict[Product, Sum]] = []
    for slot in range(len(arms)):
        # The first arm's symbol visits each slot, with the noise that goes with it.
        noise = {name: np.roll(formula.values[name], slot) for name in formula.by_entry}
        worth = formula.at(np.roll(arms, slot), Interpreter(distinct=True), noise)
        rows.append({})
        for product, c in worth.terms.items():
            if len(used := algebra.variables_of(product)) > 1:
                raise NoScores(
                    "not a sum over slots, since what one arm adds depends on the others"
                )
            if used == {0}:
                own = frozenset(factor for factor in product if factor[0].variables)
                rows[-1][own] = rows[-1].get(own, algebra.ZERO) + Sum({product - own: c})
    first: dict[Product, Sum] = next((row for row in rows if row), {frozenset(): algebra.ONE})
    pivot = min(first, key=lambda own: len(first[own].terms))
    weights = [row.get(pivot, algebra.ZERO) for row in rows]
    for row, weight in zip(rows, weights, strict=True):
        for own in {*row, *first}:
            one = algebra.multiplied_out(row.get(own, algebra.ZERO), first[pivot])
            if (one - algebra.multiplied_out(first.get(own, algebra.ZERO), weight)).terms:
                raise NoScores("slots differ in more than their weight")
    return weights
