"""Digests of a job's settings that are the same in every process."""

from typing import Any

from bayesbandit.modeling.digests import digest
from bayesbandit.simulation.job import Job


def settings_of(job: Job) -> dict[str, Any]:
    """All that a job's numbers depend on, as JSON values, by the name that a user knows."""
    problem = job.problem
    plain = "horizon", "runs", "seed", "batch_size", "delay", "trajectories", "endings"
    return {name: getattr(job, name) for name in plain} | {
        "model": problem.fingerprint,
        "actions": digest(problem.actions),
        "contexts": digest(job.world.model.contexts),
        "inference": digest([problem.inference.name, problem._request]),
        "half_life": problem.half_life,
        "policies": digest([*job.policies.items()]),
        "truth": None if job.world.own else job.world.model.program.fingerprint,
        "params": digest(job.world.fixed),
    }
