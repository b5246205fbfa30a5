"""A line of text that says how a long job is going, in a terminal, a notebook or a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context

QUIET, REDRAW = 3.0, 0.5
"""The seconds before a terminal or a notebook shows the line, and between its updates."""
FIRST_LINE, MOST_APART = 20.0, 300.0
"""Elsewhere lines are added: the first after so many seconds, and then ever more seldom."""

Advance = Callable[[int], None]
_OUTER: ContextVar[Advance | None] = ContextVar("progress", default=None)


@contextmanager
def showing(what: str, total: int | None = None, wanted: bool = True) -> Iterator[Advance]:
    """Gives a function to call with the work done. A job inside another adds to the outer count.

    A thread writes the line, so that it moves even while JAX compiles.
    """
    if (outer := _OUTER.get()) or not wanted or sys.stderr is None:
        yield outer or (lambda _: None)
        return
    stream, start, ended, lock, done = (
        sys.stderr,
        time.monotonic(),
        threading.Event(),
        threading.Lock(),
        0,
    )
    redraws = stream.isatty() or type(stream).__module__.startswith("ipykernel")

    def advance(count: int) -> None:
        nonlocal done
        with lock:
            done += count

    def show() -> None:
        wait, width = QUIET if redraws else FIRST_LINE, 0
        with suppress(OSError, ValueError):  # The stream may have been closed.
            while not ended.wait(wait):
                share = f" {min(done / total, 1):.0%}," if total else ""
                line = f"{what}:{share} {time.monotonic() - start:.0f} s"
                print(f"\r{line}" if redraws else f"{line}\n", end="", file=stream, flush=True)
                wait, width = (
                    REDRAW if redraws else min(2 * wait, MOST_APART),
                    max(width, len(line)),
                )
            if redraws and width:
                print("\r" + " " * width, end="\r", file=stream, flush=True)

    # A notebook knows by the context which cell a line belongs to.
    thread = threading.Thread(target=copy_context().run, args=(show,), daemon=True)
    token = _OUTER.set(advance)
    thread.start()
    try:
        yield advance
    finally:
        _OUTER.reset(token)
        ended.set()
        thread.join()
