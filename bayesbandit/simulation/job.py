"""A simulation's settings, and the running of one block of its runs."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from bayesbandit.core.errors import ModelError, SolverError
from bayesbandit.numerics.keys import seed_words
from bayesbandit.policies.base import Policy
from bayesbandit.policies.learner import FAILED
from bayesbandit.problem import Problem
from bayesbandit.simulation import sizes
from bayesbandit.simulation.loop import Block, Layout, Loop, draw_truth, for_blocks
from bayesbandit.simulation.results import RegretRecord, Totals
from bayesbandit.simulation.rounding import narrowest
from bayesbandit.simulation.stages import Stage
from bayesbandit.simulation.world import FAULTS, World

_SECONDS_PER_CALL = 0.3
_LOCK = threading.RLock()


@dataclass(frozen=True)
class Job:
    """Everything that the numbers depend on."""

    problem: Problem
    policies: Mapping[str, Policy]
    horizon: int
    runs: int
    seed: int
    truth: Callable[..., Any] | Problem | None = None
    params: Mapping[str, Any] | None = None
    batch_size: int = 1
    delay: int = 0
    trajectories: bool = False
    endings: bool = False
    block: int | None = None
    """Runs at once, where another process or a checkpoint has settled that."""
    stage: tuple[World, ...] = ()
    """The worlds that share compiled code with this job's, in this process."""

    def narrowed(self) -> "Job":
        """The job in float32, where that is harmless."""
        with _LOCK:
            problem = narrowest(self.problem, self.truth, self.params, self.horizon)
        return replace(self, problem=problem)

    @cached_property
    def world(self) -> World:
        """The truth, traced and checked."""
        with _LOCK, self.problem.precision():
            return World(self.problem, self.truth, self.params)

    @cached_property
    def _played(self) -> World:
        places = [world.identity for world in self.stage]
        return Stage(self.stage, places.index(self.world.identity)) if self.stage else self.world

    @cached_property
    def layout(self) -> Layout:
        """The settings that compiled code depends on."""
        batch_size, delay = min(self.batch_size, self.horizon + 1), min(self.delay, self.horizon)
        rows = self.problem.posterior.keeps_rows * 2 ** (self.horizon + batch_size - 2).bit_length()
        layout = Layout(1, rows, batch_size, delay, self.trajectories, self.endings)
        return layout._replace(block=self.block or sizes.runs_per_block(self.problem, layout))

    def tasks(self) -> Iterator[tuple[str, int]]:
        """Each policy's name with the first run of each block."""
        for first in range(0, self.runs, self.layout.block):
            yield from ((name, first) for name in self.policies)

    def run(self, name: str, first: int, report: Callable[[int], None] = lambda _: None) -> Totals:
        """Simulate one block. `report` is told of run-rounds done, and may raise to stop."""
        with self.problem.precision():
            draw, block = self._draw, self._blocks[name]
            numbers = self.policies[name].numbers()
            numbered = np.arange(first, first + self.layout.block, dtype=np.int32)
            truth = draw(self._played.fixed, seed_words(self.seed), numbered)
            run, kept = block.start(numbers, truth), min(self.layout.block, self.runs - first)
            recorder, done, count = RegretRecord(kept, self.trajectories), 0, 4
            while done < self.horizon:
                count, began = min(count, block.most_rounds, self.horizon - done), time.monotonic()
                run, reports = block.advance(numbers, truth, run, done + 1, count)
                flags = {flag: np.asarray(x)[:kept] for flag, x in run.flags.items()}
                _raise_faults(flags, name, first)
                found = {key: np.asarray(x)[:count, :kept] for key, x in reports.items()}
                recorder.add(run_regret=found["regret"].astype(float), **found)
                report(count * kept)
                done += count
                # Short calls keep the progress bar moving and Ctrl-C prompt.
                pace = _SECONDS_PER_CALL / max(time.monotonic() - began, 1e-6)
                count = max(1, int(count * min(pace, 16)))
            extras = dict.fromkeys(self.problem.posterior.advice, np.zeros(kept, int))
            if extras or self.endings:
                found = block.finish(numbers, truth, run, self.horizon)
                extras |= {key: np.asarray(x)[:kept] for key, x in found.items()}
        if np.any(extras.pop("unsolved", False)):
            raise SolverError(f"After the last round of {name!r}: {FAILED}")
        return recorder.tally(**extras, clipped=flags["clipped"])

    @cached_property
    def _draw(self) -> Any:
        function = jax.vmap(partial(draw_truth, self._played), (None, None, 0))
        key = draw_truth, self._played.identity, self.layout.block
        return self.problem.cache.get(key, lambda: for_blocks(function))

    @cached_property
    def _blocks(self) -> dict[str, Block]:
        blocks = {}
        own = {k: x.held_to() for k, x in self.policies.items() if x.held_to()}
        for name, policy in self.policies.items():
            limits = own.get(name, next(iter(own.values()), ()))
            with self.problem.precision():
                for limit in limits:
                    self.world.rewards.mean_of(limit.site)
            make = partial(Block, Loop(self._played, policy, self.layout, limits))
            identity = policy.identity()
            key = Block, self._played.identity, identity, self.layout, limits
            blocks[name] = make() if identity is None else self.problem.cache.get(key, make)
        return blocks

    def prepare(self) -> "Job":
        """Do the checks and the set-up that threads would otherwise race to do."""
        with _LOCK:
            _ = self._draw, self._blocks
        return self


def _raise_faults(flags: dict[str, np.ndarray], name: str, first: int) -> None:
    for flag, cause in FAULTS.items():
        if flags[flag].any():
            raise ModelError(f"In run {first + flags[flag].argmax()} of {name!r}, {cause}.")
    if flags["failed"].any():
        raise SolverError(f"In run {first + flags['failed'].argmax()} of {name!r}: {FAILED}")
