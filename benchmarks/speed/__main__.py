"""python -m benchmarks.speed [ROW ...] prints Markdown tables, and exits with 1 on a miss."""

import argparse
import os
import platform
import sys
from pathlib import Path

# At these sizes BLAS's threads only slow the NumPy side down.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
os.environ["BAYESBANDIT_CACHE"] = ""

import jax

from bayesbandit.simulation.workers import cores
from benchmarks.speed import limits, races
from benchmarks.speed.timing import Limit, Race, Setup, Unavailable


def main() -> int:
    rows = races.ROWS | limits.ROWS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(rows))
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--peers", type=Path, help="the Python of their environment")
    parser.add_argument("--roads", type=Path, help="a folder of TNTP files")
    parser.set_defaults(**Setup()._asdict())
    given = parser.parse_args()
    if unknown := [name for name in given.rows if name not in rows]:
        parser.error(f"{unknown[0]!r} is not one of the rows {', '.join(rows)}")
    if given.repeats < 1:
        parser.error("--repeats must be at least 1")
    setup = Setup(given.repeats, given.peers, given.roads)

    print(
        f"Python {platform.python_version()}, JAX {jax.__version__}, {cores()} cores "
        f"({platform.machine()}), device: {jax.devices()[0].device_kind}."
    )
    columns, missed = None, False
    for name in [name for name in rows if name in given.rows or not given.rows]:
        try:
            found: list[Race] | list[Limit] = rows[name](setup)
        except Unavailable as reason:
            print(f"Not measured, {name}: {reason}", file=sys.stderr)
            missed |= name in given.rows
            continue
        for line in found:
            cells = line.cells()
            if columns != [*cells]:
                columns = [*cells]
                print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
            print(f"| {' | '.join(cells.values())} |", flush=True)
            missed |= not line.met
    return int(missed)


sys.exit(main())
