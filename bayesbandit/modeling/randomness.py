"""Notice a model that draws from NumPy or `random`. Its trace would hold one draw for ever."""

import pickle
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from bayesbandit.core.errors import ModelError
from bayesbandit.modeling.digests import names_in

REMEDY = (
    "A model is traced once, so that value would be fixed for ever. Draw noise with "
    "numpyro.sample under `with bb.per_round():`, compute constants outside the model, and pass "
    "what changes as the context."
)
_MAKERS = {"default_rng", "Generator", "Random", "RandomState", "SystemRandom", "secrets", "seed"}
_LIBRARIES = ("jax", "numpy", "numpyro", "scipy")
_DEPTH, _WIDTH, _TRIALS = 6, 100, 8


class Generators:
    """The global random generators, and those that a function refers to."""

    def __init__(self, function: Any) -> None:
        reached = _reachable(function)
        self._all: list[Any] = [np.random, random]
        self._all += [x for x in reached if isinstance(x, np.random.RandomState)]
        self._all += [x for x in reached if type(x) is random.Random]
        self._all += [x.bit_generator for x in reached if isinstance(x, np.random.Generator)]
        codes = (x.__code__ for x in reached if isinstance(x, FunctionType))
        self.traces_needed = 16 if any(names_in(code) & _MAKERS for code in codes) else 1
        """How often to compare traces. Only its results give away a generator made inside."""

    @contextmanager
    def untouched(self, call: Callable[[], Any]) -> Iterator[None]:
        """If a generator moves in the block, and `call` moves it, put it back and refuse."""
        before = [*map(_state, self._all)]
        yield
        pairs = zip(self._all, before, strict=True)
        used = [(x, state) for x, state in pairs if _state(x) != state and _draws_from(call, x)]
        for generator, state in used:
            _restore(generator, pickle.loads(state))
        if used:
            raise ModelError(f"The model draws a random number with NumPy or `random`. {REMEDY}")


def _draws_from(call: Callable[[], Any], generator: Any) -> bool:
    """Whether a generator moves in every call, and never between calls as other threads move it."""
    for _ in range(_TRIALS):
        before, start = _state(generator), time.perf_counter()
        with suppress(Exception), jax.disable_jit():  # A jitted helper would not run again.
            call()
        if (after := _state(generator)) == before:
            return False
        time.sleep(time.perf_counter() - start)
        if _state(generator) != after:
            return False
    return True


def _state(generator: Any) -> bytes:
    if isinstance(generator, np.random.BitGenerator):
        return pickle.dumps(generator.state)
    python = hasattr(generator, "getstate")
    return pickle.dumps(generator.getstate() if python else generator.get_state(legacy=False))


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    else:
        (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)


def _reachable(function: Any) -> list[Any]:
    found, front = {id(function): function}, [function]
    for _ in range(_DEPTH):
        new = {id(x): x for value in front for x in _references(value) if id(x) not in found}
        found |= new
        front = [*new.values()]
    return [*found.values()]


def _references(value: Any) -> list[Any]:
    match value:
        case FunctionType():
            if (value.__module__ or "").partition(".")[0] in _LIBRARIES:
                return []
            found = [value.__defaults__, value.__kwdefaults__]
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # Not yet assigned.
                    found.append(cell.cell_contents)
            return found + [value.__globals__.get(name) for name in names_in(value.__code__)]
        case MethodType():
            return [value.__func__, value.__self__]
        case partial():
            return [value.func, value.args, value.keywords]
        case list() | tuple() | dict():
            items = value.values() if isinstance(value, dict) else value
            return [*items] if len(value) <= _WIDTH else []
        case ModuleType() | type():
            return []
    call = type(value).__call__ if callable(value) else None
    return [
        *getattr(value, "__dict__", {}).values(),
        call,
        call and getattr(value, "__self__", None),
    ]
