"""Share a job's blocks among threads, or among the workers of an executor."""

import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from typing import Any, NamedTuple

from bayesbandit.core.errors import ModelError
from bayesbandit.core.progress import showing
from bayesbandit.problem import MOST_BYTES
from bayesbandit.simulation import remote, sizes
from bayesbandit.simulation.checkpoints import Checkpoint
from bayesbandit.simulation.job import Job
from bayesbandit.simulation.results import Pooled, Totals

_MOST_IN_FLIGHT = 1024

Task = tuple[str, int]


class _Workers(NamedTuple):
    submit: Callable[[Task], futures.Future[Totals]]
    room: int
    """The most blocks that may be out, or back and waiting for earlier ones."""
    report: bool
    """Whether they move the progress count themselves."""


def check_executor(executor: Any) -> None:
    """Refuse what cannot take tasks."""
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise ModelError(
            f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}."
        )


def run(
    job: Job, executor: Any, checkpoint: Checkpoint | None, progress: bool
) -> dict[str, Totals]:
    """Each policy's tally. Blocks are pooled in order, whichever finishes first."""
    with showing("Simulating", len(job.policies) * job.runs * job.horizon, progress) as advance:
        queue = _Queue(job, checkpoint, advance)
        if executor is not None and not isinstance(executor, futures.ThreadPoolExecutor):
            try:
                queue.drain(_elsewhere(job, executor))
                return queue.tallies()
            except futures.BrokenExecutor as error:
                message = f"The executor broke, so the remaining runs are done here: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
                executor = None
        with _threads(job, executor, advance) as workers:
            queue.drain(workers)
    return queue.tallies()


class _Queue:
    """The blocks that are still to be pooled. Other workers can take over from broken ones."""

    def __init__(
        self, job: Job, checkpoint: Checkpoint | None, advance: Callable[[int], Any]
    ) -> None:
        self._job, self._checkpoint, self._advance = job, checkpoint, advance
        self._pooled = {name: Pooled(job.runs) for name in job.policies}
        self._coming = job.tasks()
        self._begun: deque[Task] = deque()
        self._back: dict[Task, Totals] = {}

    def tallies(self) -> dict[str, Totals]:
        return {name: pooled.tally() for name, pooled in self._pooled.items()}

    def drain(self, workers: _Workers) -> None:
        out: dict[futures.Future[Totals], Task] = {}
        try:
            out.update((workers.submit(t), t) for t in self._begun if t not in self._back)
            while True:
                while len(self._begun) < workers.room and (task := next(self._coming, None)):
                    self._begun.append(task)
                    if self._checkpoint and (saved := self._checkpoint.load(*task)):
                        self._receive(task, saved, counted=False)
                    else:
                        out[workers.submit(task)] = task
                if not out:
                    return
                # Without a timeout, Ctrl-C is not noticed on every platform.
                done = futures.wait(out, 1, futures.FIRST_COMPLETED).done
                for future in sorted(done, key=lambda future: future.exception() is not None):
                    task, tally = out.pop(future), future.result()
                    if self._checkpoint:
                        self._checkpoint.save(*task, tally)
                    self._receive(task, tally, counted=workers.report)
        finally:
            for future in out:
                future.cancel()

    def _receive(self, task: Task, tally: Totals, counted: bool) -> None:
        if not counted:
            self._advance(tally.curves["regret"].runs * self._job.horizon)
        self._back[task] = tally
        while self._begun and self._begun[0] in self._back:
            task = self._begun.popleft()
            self._pooled[task[0]].add(self._back.pop(task))


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _threads(job: Job, given: Any, advance: Callable[[int], Any]) -> Iterator[_Workers]:
    stopped = threading.Event()

    def report(rounds: int) -> None:
        if stopped.is_set():
            raise futures.CancelledError
        advance(rounds)

    each = sizes.block_bytes(job.problem, job.layout) + _tally_bytes(job)
    count = max(1, min(cores(), MOST_BYTES // each))
    pool = given or futures.ThreadPoolExecutor(count)
    try:
        yield _Workers(
            lambda task: pool.submit(job.run, *task, report), _room(job, 8 * count), True
        )
    finally:
        stopped.set()
        if given is None:
            pool.shutdown(wait=False)  # A compilation cannot be interrupted.


def _elsewhere(job: Job, executor: Any) -> _Workers:
    packed: Any = remote.pack(job)
    if hasattr(executor, "get_executor"):  # A Dask client.
        # A task, unlike scattered data, is sent once and yet survives the loss of its worker.
        packed = executor.submit(bytes, packed, pure=False)
        executor = executor.get_executor(pure=False)
    room = _room(job, _MOST_IN_FLIGHT)
    return _Workers(lambda task: executor.submit(remote.work, packed, *task), room, False)


def _room(job: Job, most: int) -> int:
    return max(1, min(most, MOST_BYTES // 4 // _tally_bytes(job)))


def _tally_bytes(job: Job) -> int:
    return sizes.result_bytes(job.problem, job.layout, job.horizon, min(job.runs, job.layout.block))
