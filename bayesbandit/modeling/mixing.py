"""Several models as one, in which a discrete parameter says which is true."""

import inspect
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.primitives import Messenger

from bayesbandit.core.checks import reals
from bayesbandit.core.errors import ModelError
from bayesbandit.modeling.laws import BINARY, Law
from bayesbandit.modeling.program import innermost
from bayesbandit.modeling.recording import is_outcome

WHICH = "model"
"""The site that holds the true member's place. A member's own sites are `member/site`."""


def mixture(models: Mapping[str, Callable[..., Any]], weights: Any = None) -> "Mixture":
    """Average whole models by their evidence. The result goes where a model goes.

    Each member keeps its own inference, and Thompson sampling draws a member and then its
    parameters. The members must have the same outcomes, seen in the same places.

    Parameters
    ----------
    weights
        The prior probabilities, as a list, or a dict or Series by name. By default they are equal.
    """
    named = isinstance(models, Mapping) and all(isinstance(name, str) for name in models)
    if not (named and len(models) > 1 and all(map(callable, models.values()))):
        raise ModelError("mixture needs a dict of two or more model functions, by name.")
    for name, model in models.items():
        if not name or "/" in name or name.startswith("y_") or isinstance(model, Mixture):
            raise ModelError(
                f"{name!r} cannot be a member: it is a mixture, or its name is empty, has a slash "
                "or starts with y_."
            )
    if hasattr(weights, "keys"):
        weights = [weights[name] for name in models] if {*weights.keys()} == {*models} else []
    shares = np.ones(len(models)) if weights is None else reals("weights", weights, ModelError)
    if shares.shape != (len(models),) or not (shares > 0).all():
        raise ModelError(f"weights must have a positive number for each of {[*models]}.")
    return Mixture(dict(models), shares / shares.sum())


class Mixture:
    """A model function. It runs each member for its latent sites, and again for each outcome."""

    def __init__(self, models: dict[str, Callable[..., Any]], weights: np.ndarray) -> None:
        self.models, self.weights = models, weights
        self.__name__ = f"mixture({', '.join(models)})"
        self.__signature__ = inspect.signature(innermost(next(iter(models.values()))))

    def __call__(self, *given: Any) -> None:
        which = jnp.asarray(numpyro.sample(WHICH, dist.Categorical(self.weights)))
        members = [_Member(name, model, given) for name, model in self.models.items()]
        if any({*x.laws} != {*members[0].laws} for x in members):
            found = {x.name: [*x.laws] for x in members}
            raise ModelError(f"The members of a mixture need the same outcomes, not {found}.")
        for name in [*members[0].laws]:
            value = numpyro.sample(name, _either(name, which, [x.laws[name] for x in members]))
            for member in members:
                member.replay(name, value)
        for name, first in members[0].stated.items():
            values = [x.stated.get(name) for x in members]
            if all(x is not None and jnp.shape(x) == jnp.shape(first) for x in values):
                numpyro.deterministic(name, _picked(which, values))
        if len({"reward" in x.stated for x in members}) > 1:
            raise ModelError("Give a 'reward' site to all the members of a mixture, or to none.")


class _Member(Messenger):
    """The first run shows the latent sites, under the member's name. Later runs show nothing."""

    def __init__(self, name: str, model: Callable[..., Any], given: tuple[Any, ...]) -> None:
        super().__init__()
        self.name, self._model, self._given = name, model, given
        self.laws: dict[str, Law] = {}
        self.stated: dict[str, Any] = {}
        self._values: dict[str, Any] = {}
        with self:
            model(*given)

    def replay(self, outcome: str, value: Any) -> None:
        self._values[outcome] = value
        with handlers.block(), self:
            self._model(*self._given)

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "deterministic":
            self.stated[msg["name"]], msg["stop"] = msg["value"], True
        if msg["type"] != "sample":
            return
        name = msg["name"]
        if is_outcome(name) and msg["value"] is None:
            if msg["scale"] is not None:
                raise ModelError("A member cannot scale its outcome. Use bb.Problem(..., power=).")
            law = self.laws[name] = Law.of(msg["fn"], msg["kwargs"].get("sample_shape", ()))
            blank = jnp.zeros(law.shape, int if law.discrete else float)
            msg.update(value=self._values.get(name, blank), stop=True)
        else:
            msg["name"] = name = f"{self.name}/{name}"
            msg["value"] = self._values.get(name, msg["value"])

    def postprocess_message(self, msg: Any) -> None:
        if msg["type"] == "sample":
            self._values.setdefault(msg["name"], msg["value"])


class _Switch(dist.Distribution):
    """The distribution at the place `which` among some."""

    pytree_data_fields = ("which", "options", "_support")

    def __init__(self, which: jax.Array, options: list[Any], support: Any) -> None:
        self.which, self.options, self._support = which, options, support
        super().__init__(options[0].batch_shape, options[0].event_shape)

    @constraints.dependent_property
    def support(self) -> Any:
        return self._support

    @property
    def mean(self) -> jax.Array:
        means = [Law.of(x).mean() for x in self.options]
        if any(x is None for x in means):
            raise NotImplementedError
        return _picked(self.which, means)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return _picked(self.which, [x.sample(key, sample_shape) for x in self.options])

    def log_prob(self, value: Any) -> jax.Array:
        each = [jnp.where(x.support(value), x.log_prob(value), -jnp.inf) for x in self.options]
        return _picked(self.which, each)


def _either(name: str, which: jax.Array, laws: list[Law]) -> dist.Distribution:
    """In a known family where the members share one, so that proofs about it still hold."""
    first, normals = laws[0], [law.gaussian() for law in laws]
    if any((x.shape, x.discrete) != (first.shape, first.discrete) for x in laws):
        raise ModelError(
            f"{name!r} must have one shape in all members, and be a count in all or none."
        )
    found: Any
    if all(x.family in BINARY for x in laws):
        found = dist.Bernoulli(_picked(which, [x.argument("probs") for x in laws]))
    elif all(normals) and len({x.log for x in filter(None, normals)}) == 1:
        found = _normal(which, normals)
    else:
        options = [
            x.base.expand(x.entries).to_event(
                max(y.base.event_dim for y in laws) - x.base.event_dim
            )
            for x in laws
        ]
        support = options[0].support
        if any(x.support is not support for x in options):
            widest = constraints.nonnegative_integer if first.discrete else constraints.real
            support = constraints.independent(widest, n) if (n := options[0].event_dim) else widest
        found = _Switch(which, options, support)
    if first.mask is True:
        return found
    if found.event_dim > first.base.event_dim:
        raise ModelError(
            f"{name!r} is masked entry by entry, so no member can make it multivariate."
        )
    return found.mask(first.seen[(..., *[0] * found.event_dim)])


def _normal(which: jax.Array, normals: list[Any]) -> dist.Distribution:
    loc, log = _picked(which, [x.loc for x in normals]), normals[0].log
    if not any(x.joint for x in normals):
        return (dist.LogNormal if log else dist.Normal)(
            loc, _picked(which, [x.scale for x in normals])
        )
    roots = [x.scale if x.joint else x.scale[..., None] * np.eye(loc.shape[-1]) for x in normals]
    joint = dist.MultivariateNormal(loc, scale_tril=_picked(which, roots))
    return dist.TransformedDistribution(joint, dist.transforms.ExpTransform()) if log else joint


def _picked(which: jax.Array, values: Any) -> jax.Array:
    return reduce(
        lambda rest, i: jnp.where(which == i, values[i], rest), range(1, len(values)), values[0]
    )
