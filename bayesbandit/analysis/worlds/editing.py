"""What the worlds share: wrapping a model, and replacing the distributions of its sites."""

import inspect
import math
from collections.abc import Callable, Container, Iterable
from numbers import Real
from typing import Any

import numpyro.distributions as dist

from bayesbandit.core.errors import ModelError
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.primitives import PER_ROUND
from bayesbandit.modeling.program import innermost, takes_round
from bayesbandit.modeling.recording import is_outcome
from bayesbandit.problem import Problem
from bayesbandit.simulation.truths import origin

Model = Callable[..., Any]
Source = Model | Problem
Sites = str | Iterable[str] | None

COPY_OF = "copy_of"
"""In a site's `infer`: the parameters of which it is a later value."""


class Unsuited(Exception):
    """Why a world cannot change a site."""


class ChosenSites:
    """The sites that one call of a world changes: those named, or else all that suit it."""

    def __init__(self, world: str, role: str, names: tuple[str, ...] | None) -> None:
        self.world, self.role, self.names = world, role, names
        self._met: list[str] = []
        self._refusals: list[str] = []
        self._changed = False

    def attempt(self, msg: Any, change: Callable[[Law], Any]) -> Any:
        """`change` of the site's law, or None if the site is to stay as it is."""
        if role_of(msg) != self.role:
            return None
        name = msg["name"]
        self._met.append(name)
        if self.names and not {name, *msg["infer"].get(COPY_OF, ())} & set(self.names):
            return None
        law = law_of(msg)
        try:
            changed = change(law)
        except Unsuited as reason:
            family = law.family.__name__.removesuffix("Probs").removesuffix("Logits")
            self._refusals.append(f"{name!r}, a {family}: {reason}")
            return None
        self._changed = True
        return changed

    def check(self) -> None:
        """Refuse a world that would quietly be less wrong than was asked."""
        if unknown := [name for name in self.names or () if name not in self._met]:
            raise ModelError(
                f"{self.world} was given the site {unknown[0]!r}, but the model's {self.role}s "
                f"are {self._met}."
            )
        if self._refusals and (self.names or not self._changed):
            raise ModelError(f"{self.world} cannot change {self._refusals[0]}.")
        if not self._changed:
            raise ModelError(f"{self.world} needs a model with at least one {self.role}.")


def role_of(msg: Any) -> str | None:
    """What a message's site is to the library, if it is a sample site without a fixed value."""
    if msg["type"] != "sample":
        return None
    if msg["value"] is not None:
        return "factor" if msg["is_observed"] else None
    if is_outcome(msg["name"]):
        return "outcome"
    return "per_round" if msg["infer"].get(PER_ROUND) else "parameter"


def law_of(msg: Any) -> Law:
    """The law of a sample site."""
    return Law.of(msg["fn"], msg["kwargs"].get("sample_shape", ()))


def replace(msg: Any, base: dist.Distribution) -> None:
    """Give a site another distribution, under the same masks and with the same shape."""

    def rewrapped(old: Any) -> Any:
        if type(old) is dist.Independent:
            return rewrapped(old.base_dist).to_event(old.reinterpreted_batch_ndims)
        if type(old) is dist.MaskedDistribution:
            return rewrapped(old.base_dist).mask(old._mask)
        return rewrapped(old.base_dist) if type(old) is dist.ExpandedDistribution else base

    base = base.expand(law_of(msg).entries)
    msg["fn"], msg["kwargs"] = rewrapped(msg["fn"]), {**msg["kwargs"], "sample_shape": ()}


def unused(name: str, taken: Container[str]) -> str:
    """A name for a new site, which the same world may already have used further in."""
    return unused(f"{name}'", taken) if name in taken else name


def function_of(model: Any) -> Model:
    """A model function, given as itself or as its problem."""
    function = model.model if isinstance(model, Problem) else model
    if not callable(function):
        raise ModelError(f"A world is made from a model function, not {type(model).__name__}.")
    return function


def dressed(world: Model, name: str, source: Any, *, timed: bool = False) -> Model:
    """Give a world what the library reads: its model's origin and signature; if `timed`, a `t`."""
    inner = innermost(function_of(source))
    parameters = [
        x.replace(annotation=x.empty) for x in inspect.signature(inner).parameters.values()
    ]
    if timed:
        # The model's own `t` may be its action or its context, and then needs another name.
        if not takes_round(inner, 1):
            parameters = [x.replace(name="t_") if x.name == "t" else x for x in parameters]
        elif not takes_round(inner, 2):
            parameters[1] = parameters[1].replace(name="t_", default=None)
        parameters = [x for x in parameters if x.name != "t"]
        parameters.append(inspect.Parameter("t", inspect.Parameter.KEYWORD_ONLY))
    vars(world)["__signature__"] = inspect.Signature(sorted(parameters, key=lambda x: x.kind))
    vars(world)["made_from"] = origin(source)
    world.__name__ = world.__qualname__ = f"{name}({getattr(inner, '__name__', 'model')})"
    return world


def site_names(sites: Sites) -> tuple[str, ...] | None:
    """One name or several, as a tuple."""
    if sites is None:
        return None
    names = tuple(sites) if isinstance(sites, Iterable) and not isinstance(sites, str) else (sites,)
    if not names or not all(isinstance(name, str) for name in names):
        raise ModelError(f"sites must be the name of a site, or a list of them, not {sites!r}.")
    return names


def number(name: str, value: Any, holds: Callable[[float], bool], wanted: str) -> float:
    """A setting as a float, if it is one that `holds`."""
    real = isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)
    if not (real and holds(float(value))):
        raise ModelError(f"{name} must be a number {wanted}, not {value!r}.")
    return float(value)
