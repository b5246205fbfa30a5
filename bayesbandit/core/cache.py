"""What is costly to make from a problem, and is kept for as long as the problem lives."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from bayesbandit.core.compiling import jit

T = TypeVar("T")
P = ParamSpec("P")


class Cache:
    """Threads may race to make a value, but all get the same one."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def get(self, key: Any, make: Callable[[], T]) -> T:
        """What `make` first gave under this key."""
        if key not in self._values:
            self._values.setdefault(key, make())
        return self._values[key]

    def jit(self, key: Hashable, function: Callable[..., T]) -> Callable[..., T]:
        """The first function that was given under this key, compiled."""
        return self.get(("jit", key), lambda: jit(function))


def per_problem(function: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """Keep the results of a function of a problem, and of other hashable arguments."""

    @wraps(function)
    def cached(problem: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = function, args, *kwargs.items()
        return problem.cache.get(key, lambda: function(problem, *args, **kwargs))

    return cached
