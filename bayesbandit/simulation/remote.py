"""Send a job to other processes, and run its blocks there."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import BrokenExecutor
from dataclasses import fields
from functools import cache, lru_cache
from multiprocessing.connection import Connection, Pipe

from bayesbandit.core import IMPORTED_IN
from bayesbandit.core.errors import ModelError
from bayesbandit.problem import Problem
from bayesbandit.simulation.job import Job
from bayesbandit.simulation.results import Totals

_UNPACKING, _TALKING = threading.Lock(), threading.Lock()


def pack(job: Job) -> bytes:
    """The job as bytes. The problem is packed apart, so that workers keep its compiled code."""
    import cloudpickle

    settings = {field.name: getattr(job, field.name) for field in fields(job)}
    problem = settings.pop("problem")
    try:
        packed = problem.cache.get("pickled", lambda: cloudpickle.dumps(problem))
        rest = cloudpickle.dumps(settings | {"block": job.layout.block, "stage": ()})
    except (pickle.PicklingError, TypeError) as error:
        raise ModelError(
            f"The simulation cannot be sent to another process: {error}. Keep open files, locks "
            "and connections out of what the model, the truth and the policies refer to."
        ) from error
    return pickle.dumps((packed, rest))


def work(packed: bytes, name: str, first: int) -> Totals:
    """Simulate one block of a packed job."""
    if os.getpid() != IMPORTED_IN:
        return _delegate(packed, name, first)
    with _UNPACKING:
        job = unpack(packed)
    return job.run(name, first)


@lru_cache(maxsize=4)
def unpack(packed: bytes) -> Job:
    """The inverse of `pack`."""
    problem, rest = pickle.loads(packed)
    return Job(_problem(problem), **pickle.loads(rest)).prepare()


@lru_cache(maxsize=4)
def _problem(packed: bytes) -> Problem:
    return pickle.loads(packed)


def _delegate(*task: object) -> Totals:
    """A fork loses JAX's threads and would wait for them for ever, so a fresh process works."""
    with _TALKING:
        line = _fresh_process(os.getpid())[0]
        try:
            line.send(task)
            answer = line.recv()
        except (EOFError, OSError) as error:
            _fresh_process.cache_clear()
            raise BrokenExecutor("A worker's process ended abruptly.") from error
    if isinstance(answer, Exception):
        raise answer
    return answer


@cache
def _fresh_process(owner: int) -> tuple[Connection, subprocess.Popen[bytes]]:
    ours, theirs = Pipe()
    code = (
        f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; "
        f"serve({theirs.fileno()})"
    )
    with theirs:
        command = [sys.executable, "-c", code, *sys.path]
        return ours, subprocess.Popen(command, pass_fds=[theirs.fileno()])


def serve(descriptor: int) -> None:
    """Answer a forked worker's tasks until that worker is gone."""
    line = Connection(descriptor)
    try:
        while True:
            task = line.recv()
            try:
                answer: Totals | Exception = work(*task)
            except Exception as error:
                answer = error
            line.send(answer)
    except (EOFError, OSError, KeyboardInterrupt):
        return
