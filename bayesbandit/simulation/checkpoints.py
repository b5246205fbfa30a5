"""A folder of finished blocks, from which an interrupted simulation goes on.

The format is in docs/clusters.md.
"""

import json
import os
import uuid
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np

from bayesbandit.core.errors import BanditWarning, DataError
from bayesbandit.data.files import FilePath, one_line, opening
from bayesbandit.modeling.digests import digest
from bayesbandit.simulation.job import Job
from bayesbandit.simulation.results import Curve, Totals

FORMAT = 1
_SETTINGS = "settings.json"
_ADVICE = "Give another folder, or delete this one to start again."


class Checkpoint:
    """Opens or makes the folder, and refuses one that belongs to another job.

    `job` is in float64, whatever the `precision` that its blocks are run in.
    """

    def __init__(self, folder: FilePath, job: Job, precision: str) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise DataError(f"checkpoint must be the path of a folder, not {folder!r}.")
        self._places = {name: place for place, name in enumerate(job.policies)}
        self._troubles = [*job.problem.posterior.advice]
        ours = {"format": FORMAT, "block": job.layout.block, "jax": jax.__version__}
        ours |= {"precision": precision, "settings": settings_of(job)}
        with opening(folder) as self._folder:
            if self._folder.is_file():
                raise DataError(f"{folder} is a file, and a checkpoint is a folder.")
            self._folder.mkdir(parents=True, exist_ok=True)
            if not (self._folder / _SETTINGS).exists():
                if any(self._folder.glob("block-*.npz")):
                    raise DataError(f"The checkpoint {folder} has lost its {_SETTINGS}. {_ADVICE}")
                with _replacing(self._folder / _SETTINGS) as file:
                    file.write(json.dumps(ours, indent=2).encode())
            self.block = self._agree(ours, job)
            """The runs in each saved block."""

    def load(self, name: str, first: int) -> Totals | None:
        """A block, if it was finished."""
        if not (path := self._path(name, first)).exists():
            return None
        try:
            with opening(path), path.open("rb") as file, np.load(file) as saved:
                runs, curves, per_run = int(saved["runs"]), {}, {}
                for kind, _, key in (entry.partition(".") for entry in saved.files):
                    if kind == "mean":
                        curves[key] = Curve(runs, saved[f"mean.{key}"], saved[f"squares.{key}"])
                    elif kind == "run":
                        per_run[key] = saved[f"run.{key}"]
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise DataError(
                f"{path} cannot be read ({one_line(error)}). Delete it, and its runs are redone."
            ) from None
        return Totals(curves, dict.fromkeys(self._troubles, np.zeros(runs, int)) | per_run)

    def save(self, name: str, first: int, tally: Totals) -> None:
        """Keep a finished block."""
        arrays: dict[str, Any] = {"runs": tally.curves["regret"].runs}
        for key, curve in tally.curves.items():
            arrays |= {f"mean.{key}": curve.mean, f"squares.{key}": curve.squares}
        arrays |= {f"run.{key}": values for key, values in tally.per_run.items()}
        with opening(self._path(name, first)) as path, _replacing(path) as file:
            np.savez(file, allow_pickle=False, **arrays)

    def _path(self, name: str, first: int) -> Path:
        return self._folder / f"block-{self._places[name]}-{first}.npz"

    def _agree(self, ours: dict[str, Any], job: Job) -> int:
        path = self._folder / _SETTINGS
        try:
            theirs = json.loads(path.read_bytes())
            newer = theirs["format"] > FORMAT
            if not newer:
                block, version, before = int(theirs["block"]), theirs["jax"], {**theirs["settings"]}
        except (KeyError, TypeError, ValueError):
            raise DataError(f"{path} does not describe a checkpoint. {_ADVICE}") from None
        if newer:
            raise DataError(f"{path} has format {theirs['format']}: upgrade bayesbandit to use it.")
        if "precision" in theirs:
            precision, changes = theirs["precision"], _changes(before, ours["settings"])
            ways: list[str] = []
        else:
            precision, changes, ways = _compare_released(before, job)
        if changes:
            traced = {"model", "truth"} & {*changes} and version != ours["jax"]
            hint = f" It was made with JAX {version}, which may trace a model differently."
            raise DataError(
                f"The checkpoint {self._folder} was made with other settings: "
                f"{'; '.join(changes)}.{hint if traced else ''} {_ADVICE}"
            )
        ways += ["in float32"] * ((precision, ours["precision"]) == ("float32", "float64"))
        if ways:
            warnings.warn(
                f"The checkpoint {self._folder} holds runs that were made {' and '.join(ways)}, "
                "which does not suit this simulation. They are used as they are. Give another "
                "folder to run them again.",
                BanditWarning,
                stacklevel=4,
            )
        return block


def settings_of(job: Job) -> dict[str, Any]:
    """All that a job's numbers depend on, as JSON values, by the name that a user knows."""
    problem = job.problem
    plain = "horizon", "runs", "seed", "batch_size", "delay", "trajectories", "endings"
    return {name: getattr(job, name) for name in plain} | {
        "model": problem.fingerprint,
        "actions": digest(problem.actions),
        "contexts": digest(job.world.model.contexts),
        "inference": digest([problem.inference.name, problem.request]),
        "half_life": problem.half_life,
        "power": None if problem.power == 1 else problem.power,
        "policies": digest([*job.policies.items()]),
        "truth": None if job.world.own else job.world.model.program.fingerprint,
        "params": digest(job.world.fixed),
    }


def _changes(before: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    return [
        f"{name} was {before.get(name)} and is {now}" if isinstance(now, int) else name
        for name, now in settings.items()
        if before.get(name) != now
    ]


def _compare_released(before: dict[str, Any], job: Job) -> tuple[str, list[str], list[str]]:
    """For a checkpoint that names no precision: the one that fits it best, what differs still, and
    how its runs were made otherwise than they would be now.

    Its digests are those of the precision that it ran in, and of each fingerprint's first part.
    """
    found = []
    for problem in filter(None, (job.problem.in_float32, job.problem)):
        settings = settings_of(replace(job, problem=problem))
        for name in ("model", "truth"):
            settings[name] = settings[name] and settings[name].partition("-")[0]
        by_nuts = problem.inference.name.replace("SMC", "NUTS")
        then = {
            "contexts": (digest(problem.traced.contexts), "without the truth's own contexts"),
            "inference": (digest([by_nuts, problem.request]), "by NUTS on discrete parameters"),
        }
        changes = _changes(before, settings)
        dated = [name for name in changes if name in then and before[name] == then[name][0]]
        ways = [then[name][1] for name in dated]
        found.append((problem.dtype.name, [name for name in changes if name not in dated], ways))
    return min(found, key=lambda one: len(one[1]))


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
