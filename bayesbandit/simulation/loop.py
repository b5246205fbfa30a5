"""The rounds of one run, as traced functions, and their compiled forms for a block of runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import Choice, Request
from bayesbandit.core.compiling import jit
from bayesbandit.modeling.model import CONTEXT, ROUND, Row
from bayesbandit.modeling.program import Given
from bayesbandit.modeling.rewards.limits import Limit
from bayesbandit.numerics.batching import COMPILER_OPTIONS
from bayesbandit.numerics.keys import as_key
from bayesbandit.numerics.trees import stacked, strong
from bayesbandit.policies.base import Policy
from bayesbandit.policies.learner import Knowledge, Learner
from bayesbandit.simulation.world import FAULTS, Optimum, World

FLAGS = ("clipped", "failed", *FAULTS)
MOST_ROUNDS_AT_ONCE = 1024


class Layout(NamedTuple):
    """The settings that compiled code depends on, besides the world and the policy."""

    block: int
    """Runs at once."""
    rows: int
    """The room that a sampled posterior needs."""
    batch_size: int
    delay: int
    trajectories: bool
    endings: bool


class Truth(NamedTuple):
    """What one run is up against, whatever the policy."""

    words: jax.Array
    parameters: dict[str, jax.Array]
    optimum: Optimum


class Run(NamedTuple):
    """What changes from round to round."""

    known: Knowledge
    warm: Any
    optimum: Optimum | None
    """The last round's, unless the world is steady."""
    waiting: Any
    """The latest rows and memos, in a ring, if they arrive late or in batches."""
    flags: dict[str, jax.Array]
    within: Any
    """`World.within`, where there are limits and it is the same in every round."""


@dataclass(frozen=True)
class Loop:
    """One policy in one world. `numbers` are the policy's traced settings."""

    world: World
    policy: Policy
    layout: Layout
    limits: tuple[Limit, ...] = ()
    """Those whose violation is reported. A `Constrained` policy's regret is under them too."""

    def learner(self, numbers: dict[str, Any]) -> Learner:
        """The policy with its settings, and its posterior if that is needed."""
        keeps = self.policy.uses_posterior or self.layout.endings
        return Learner(self.world.problem, self.policy.with_numbers(numbers), keeps)

    def start(self, numbers: dict[str, Any], truth: Truth) -> Run:
        """Before the first round."""
        problem, layout, waiting = self.world.problem, self.layout, None
        if (ring := layout.batch_size + layout.delay) > 1:
            model = problem.traced
            y = model.zeros(model.outcomes)
            seen = {name: np.zeros(value.shape, bool) for name, value in y.items()}
            blank = Row(*model.example[:2], y, seen, 0.0), 0.0
            waiting = jax.tree.map(
                lambda x: jnp.full((ring, *np.shape(x)), x, jnp.result_type(x)), blank
            )
        return Run(
            self.learner(numbers).init(jax.random.fold_in(_round_key(truth, 0), 1), layout.rows),
            problem.actions.cold_start(),
            None if self.world.steady else truth.optimum,
            waiting,
            {name: jnp.zeros((), bool) for name in FLAGS},
            self._within(truth, self.world.model.example.context, 1)
            if self._fixed_limits
            else None,
        )

    def step(
        self, numbers: dict[str, Any], truth: Truth, run: Run, t: Any
    ) -> tuple[Run, dict[str, Any]]:
        """Play round `t`, and report on it."""
        world, learner = self.world, self.learner(numbers)
        # The same keys as `split` gives, but those that go unused are never computed.
        key = _round_key(truth, t)
        keys = [jax.random.fold_in(key, use) for use in range(6)]
        context, optimum = world.draw_context(keys[0]), truth.optimum
        encoding = world.problem.actions.encoding
        request = encoding.draw_request(keys[5])
        if run.optimum is not None:
            own = request._replace(warm=run.optimum.warm)
            optimum = world.optimum(keys[1], truth.parameters, context, t, own)
        turn = learner.turn(run.known, t, world.shown(context), request, run.warm)
        choice = learner.choose(keys[2], run.known, turn)
        row, faults = world.play(keys[3], truth.parameters, Given(choice.action, context, t))
        known, waiting = self._deliver(learner, keys[4], run, (row, choice.memo), t)

        faults |= {
            "clipped": choice.clipped | optimum.clipped,
            "failed": choice.failed | optimum.failed,
        }
        flags = {name: run.flags[name] | faults[name] for name in FLAGS}
        report = {"regret": world.regret(optimum, choice.action)}
        if self.limits:
            most, over = run.within or self._within(truth, context, t)
            report["excess"] = over[:, encoding.position(choice.action)]
            if self.policy.held_to():
                report["regret"] = most - encoding.total(optimum.scores, choice.action)
        if world.problem.actions.outcome_is_cost:
            report["least_cost"] = -optimum.reward
        if self.layout.trajectories:
            report["action"] = choice.action
        return Run(known, choice.warm, run.optimum and optimum, waiting, flags, run.within), report

    def ending(self, numbers: dict[str, Any], truth: Truth, run: Run, t: Any) -> dict[str, Any]:
        """What the posterior makes of round `t`'s problem, after the last round."""
        world, keys = self.world, jax.random.split(_round_key(truth, t + 1), 4)
        context = world.draw_context(keys[0])
        problem = world.problem
        request = problem.actions.encoding.draw_request(jax.random.fold_in(keys[0], 1))
        own = request._replace(warm=truth.optimum.warm)
        optimum = world.optimum(keys[1], truth.parameters, context, t, own)
        turn = self.learner(numbers).turn(run.known, t + 1, world.shown(context), request)
        if problem.rewards.search or world.rewards.search:  # Some actions stand in for the scores.
            probes = problem.actions.examples()
            law, favourite = turn.law_of(keys[2], probes), turn.best_on_average(keys[3])
            low, high = jax.vmap(law.upper)(jnp.array([0.95, 0.05]))
            true = world.rewards.scores(truth.parameters, context, t, probes)
        else:
            law, true = turn.law(keys[2]), optimum.scores
            low, median, high = jax.vmap(law.upper)(jnp.array([0.95, 0.5, 0.05]))
            mean = law.mean()
            favourite = turn.best(keys[3], jnp.where(jnp.isfinite(mean).all(), mean, median))
        covered, unsure = (low <= true) & (true <= high), low < high
        regret = world.regret(optimum, favourite.action)
        if settled := self.policy.settled():
            shares: Any = settled.probabilities(keys[3], (), turn)
            favourite = Choice(jnp.asarray(problem.actions.encoding.each())[shares.argmax()])
            regret = self._within(truth, context, t)[0] - shares @ true
        return {
            "final_action": favourite.action,
            "final_regret": regret,
            "unsolved": jnp.logical_or(favourite.clipped, optimum.failed),
            "coverage": (covered & unsure).sum() / unsure.sum(),
        }

    @property
    def _fixed_limits(self) -> bool:
        model, rewards = self.world.model, self.world.rewards
        uses = [model.depends(rewards.mean_of(x.site)) & {CONTEXT, ROUND} for x in self.limits]
        return bool(self.limits) and self.world.steady and not any(uses)

    def _within(self, truth: Truth, context: Any, t: Any) -> tuple[jax.Array, jax.Array]:
        return self.world.within(as_key(truth.words), self.limits, truth.parameters, context, t)

    def _deliver(
        self, learner: Learner, key: jax.Array, run: Run, new: Any, t: Any
    ) -> tuple[Any, Any]:
        """After each `batch_size` rounds, absorb the outcomes at least `delay` rounds old."""
        if run.waiting is None:
            return learner.learn(key, run.known, *stacked(new)), None
        size, delay = self.layout.batch_size, self.layout.delay
        ring = size + delay
        waiting = jax.tree.map(lambda held, x: held.at[t % ring].set(x), run.waiting, new)

        def absorb() -> Knowledge:
            due = (t + 1 + np.arange(size)) % ring  # The oldest; blank before the first round.
            rows, memos = jax.tree.map(lambda x: x[due], waiting)
            return learner.learn(key, run.known, rows, memos, delay)

        return jax.lax.cond(t % size == 0, absorb, lambda: run.known), waiting


def draw_truth(world: World, fixed: dict[str, Any], seed: jax.Array, run: jax.Array) -> Truth:
    """A run's truth depends on the seed and the run's number alone."""
    words = jax.random.key_data(jax.random.fold_in(as_key(seed), run))
    first, second = jax.random.split(jax.random.fold_in(jax.random.fold_in(as_key(words), 0), 0))
    parameters = world.draw_parameters(first, fixed)
    context, warm = world.model.example.context, world.problem.actions.cold_start()
    return Truth(
        words, parameters, world.optimum(second, parameters, context, 1, Request(warm=warm))
    )


def _round_key(truth: Truth, t: Any) -> jax.Array:
    return jax.random.fold_in(as_key(truth.words), t)


def for_blocks(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of a block of runs, compiled."""
    jitted = jit(function, compiler_options=COMPILER_OPTIONS)

    def call(*arguments: Any) -> Any:
        # A GPU would otherwise multiply matrices with three digits.
        with jax.default_matmul_precision("highest"):
            return jitted(*arguments)

    return call


class Block:
    """A loop's functions for a block of runs, compiled."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.start = for_blocks(lambda *args: strong(jax.vmap(loop.start, (None, 0))(*args)))
        self.advance = for_blocks(self._advance)
        self.finish = for_blocks(jax.vmap(self._finish, (None, 0, 0, None)))
        width = loop.world.model.example.action.size if loop.layout.trajectories else 1
        self.most_rounds = max(1, MOST_ROUNDS_AT_ONCE // width)

    def _advance(self, numbers: Any, truth: Truth, run: Run, first: Any, count: Any) -> Any:
        """Play `count` rounds. Reports are shaped (`most_rounds`, runs), and filled that far."""
        step = jax.jit(jax.vmap(self.loop.step, (None, 0, 0, None)))
        shapes = step.eval_shape(numbers, truth, run, first)[1]
        reports = jax.tree.map(lambda x: jnp.zeros((self.most_rounds, *x.shape), x.dtype), shapes)

        def one(i: jax.Array, carry: tuple[Run, Any]) -> tuple[Run, Any]:
            run, report = step(numbers, truth, carry[0], first + i)
            return run, jax.tree.map(lambda all, x: all.at[i].set(x), carry[1], report)

        return strong(jax.lax.fori_loop(0, count, one, (run, reports)))

    def _finish(self, numbers: Any, truth: Truth, run: Run, t: Any) -> dict[str, Any]:
        loop = self.loop
        endings = loop.ending(numbers, truth, run, t) if loop.layout.endings else {}
        kept = loop.learner(numbers).keeps_posterior
        counts = loop.world.problem.posterior.troubles(run.known.belief) if kept else {}
        return endings | counts
