"""Rounds are played a stretch at a time, so that memory is not runs × horizon."""

from collections.abc import Iterator

NUMBERS_PER_STRETCH = 200_000


def stretches(horizon: int, numbers_per_round: int) -> Iterator[range]:
    """The rounds from 1 to `horizon`, in stretches whose records stay small."""
    length = max(1, NUMBERS_PER_STRETCH // numbers_per_round)
    for first in range(1, horizon + 1, length):
        yield range(first, min(first + length, horizon + 1))
