"""Digests of traces: equal in every process, and different wherever the numbers could be."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
import numpyro
from jax.extend.core import Literal

from bayesbandit.modeling.digests import digest
from bayesbandit.modeling.frozen import has_own_code, put_together
from bayesbandit.modeling.jaxprs import nested
from bayesbandit.modeling.recording import Recording

# All that is ever asked of a distribution, given a value and a key.
_QUESTIONS: dict[str, Callable[..., Any]] = {
    "log_prob": lambda law, value, key: law.log_prob(value),
    "sample": lambda law, value, key: law.sample(key),
    "support": lambda law, value, key: law.support(value),
    "mean": lambda law, value, key: law.mean,
    "variance": lambda law, value, key: law.variance,
    "cdf": lambda law, value, key: law.cdf(value),
    "icdf": lambda law, value, key: law.icdf(value),
    "enumerate_support": lambda law, value, key: law.enumerate_support(),
}


def of_text(text: str, buffers: Iterable[bytes] = ()) -> str:
    """The digest of a printed object, less its memory addresses, and of some arrays' bytes."""
    hashed = hashlib.sha256(re.sub(r" at 0x[0-9a-f]+", "", text).encode())
    for buffer in buffers:
        hashed.update(buffer)
    return hashed.hexdigest()


def of_jaxpr(closed: Any) -> str:
    """Covers what a printed jaxpr leaves out: constants at any depth, and callbacks' code."""
    unprinted: list[Any] = []
    for part in nested(closed):
        unprinted += getattr(part, "consts", ())
        for eqn in part.eqns:
            unprinted += [x.val for x in eqn.invars if isinstance(x, Literal) and np.ndim(x.val)]
            if eqn.primitive.name in ("pure_callback", "io_callback"):
                unprinted.append(eqn.params["callback"])
    return of_text(str(closed), [digest(unprinted).encode()])


def of_recording(recording: Recording) -> str:
    """Covers the trace, and what the distributions with code of the user's own would compute."""
    own = [name for name, parts in recording.skeletons.items() if has_own_code(parts)]
    answers = [of_answer(question, recording, name) for name in own for question in _QUESTIONS]
    return of_text(
        repr((recording.sites, recording.skeletons, of_jaxpr(recording.closed), answers))
    )


def of_answer(question: str, recording: Recording, name: str) -> str:
    """The digest of one method of a site's distribution."""
    site = recording.sites[name]

    def answer(arrays: Sequence[Any], value: Any) -> Any:
        law = put_together(recording.skeletons[name], arrays)[0]
        return _QUESTIONS[question](law, value, jax.random.key(0, impl="threefry2x32"))

    value = jax.ShapeDtypeStruct(site.shape, site.dtype)
    try:
        with numpyro.validation_enabled(False):
            closed = jax.make_jaxpr(answer)(recording.arrays[name], value)
    except Exception as error:  # Most distributions leave some of the questions open.
        return type(error).__name__
    return of_jaxpr(closed)
