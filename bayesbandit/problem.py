"""A model joined to its actions."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import timedelta
from functools import cached_property
from numbers import Real
from typing import Any

import jax
import numpy as np

from bayesbandit.actions.base import ActionSpace
from bayesbandit.core.cache import Cache
from bayesbandit.core.checks import check_number
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.core.html import card
from bayesbandit.core.precision import precision
from bayesbandit.inference.averaging import Averaged
from bayesbandit.inference.base import Posterior
from bayesbandit.inference.choice import Inference, choose
from bayesbandit.inference.evidence import Weighing
from bayesbandit.modeling import contract, flat
from bayesbandit.modeling.admission import Admission
from bayesbandit.modeling.contexts import contexts_of
from bayesbandit.modeling.mixing import Mixture
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.rewards.scores import Rewards

MOST_BYTES = 8 * 2**30
"""The memory that one run's posterior may need."""


class Problem:
    """A one-round NumPyro model, the actions open in a round, and the way to the posterior.

    The model is traced once, in float64, and checked. Later changes to anything that it refers to
    have no effect.

    Parameters
    ----------
    model
        `model(action)`, or `model(action, context)`, with an outcome site `"y"`.
    actions
        `Arms`, `Paths`, `Region`, or another `ActionSpace`.
    contexts
        `Features`, an array of rows, a NumPyro distribution, or a dict or DataFrame of those. It
        fixes the shapes and dtypes of a context, and simulations draw from it.
    inference
        `"auto"`, `"exact"` (raise unless proved), `"mcmc"`, `EP()`, `Laplace()`, `Ensemble()`,
        settings for a sampler, or a `Posterior` of your own. For a mixture it may be a dict by
        member.
    half_life
        How long after its decision an outcome counts half: a number of rounds or, for a live
        agent, a `timedelta`. The prior never fades.
    power
        The exponent of the likelihood. Under 1, each outcome counts for less, so the agent stays
        unsure for longer. An exact posterior stays exact.
    """

    _wide: "Problem"
    members: "dict[str, Problem]"
    """For a `mixture`, a problem for each of its models."""

    def __init__(
        self,
        model: Callable[..., Any],
        actions: ActionSpace,
        *,
        contexts: Any = None,
        inference: Any = "auto",
        half_life: float | timedelta | None = None,
        power: float = 1.0,
    ) -> None:
        if not isinstance(actions, ActionSpace):
            raise ModelError(
                f"actions must be bb.Arms(...), bb.Paths(...), bb.Region(...) or another "
                f"bb.ActionSpace, not {type(actions).__name__}."
            )
        self.half_life = _checked_half_life(half_life)
        check_number("power", power, 1e-6, 1e6)
        self.model, self.actions, self.contexts, self.power = model, actions, contexts, float(power)
        self.request, self._x64 = inference, True
        self.members = self._members() if isinstance(model, Mixture) else {}
        with self.precision():
            self.traced = Model(model, actions, contexts_of(contexts))
            """The model as pure functions."""
            contract.check(self.traced)
            self._derive()

    def _derive(self) -> None:
        self.posterior, self.inference = (
            self._averaged()
            if self.members
            else choose(self.traced, self.request, bool(self.half_life))
        )
        self._check_size()
        self.rewards = Rewards(self.traced)
        self.admission = Admission(self.traced)
        self.cache = Cache()

    def _members(self) -> "dict[str, Problem]":
        models, members = self.model.models, {}  # type: ignore[attr-defined]
        each = (
            self.request
            if isinstance(self.request, Mapping)
            else dict.fromkeys(models, self.request)
        )
        if unknown := {*each} - {*models}:
            raise ModelError(f"inference names {unknown.pop()!r}, but the members are {[*models]}.")
        for name, model in models.items():
            settings = self._settings() | {"inference": each.get(name, "auto")}
            try:
                members[name] = member = Problem(model, self.actions, **settings)
                if flats := member.traced.program.flat:
                    raise ModelError(
                        f"The prior of {flats[0]!r} is flat, which leaves no evidence."
                    )
            except ModelError as error:
                raise ModelError(f"In the member {name!r}: {error}") from error
        return members

    def _averaged(self) -> tuple[Posterior, Inference]:
        contract.check_same_places({name: x.traced for name, x in self.members.items()})
        members = {name: Weighing(x.posterior, x.admission) for name, x in self.members.items()}
        posterior = Averaged(self.traced, members, self.model.weights)  # type: ignore[attr-defined]
        reason = "; ".join(f"in {name!r}, {x.inference.reason}" for name, x in self.members.items())
        return posterior, Inference(posterior.method == "conjugate", posterior.name, reason)

    def __repr__(self) -> str:
        title, lines = self._summary()
        return "\n".join([title, *(f"  {name}: {text}" for name, text in lines.items())])

    def _repr_html_(self) -> str:
        title, lines = self._summary()
        return card(title, lines.items())

    def _settings(self) -> dict[str, Any]:
        settings = {"contexts": self.contexts, "inference": self.request}
        return settings | {"half_life": self.half_life, "power": self.power}

    def _summary(self) -> tuple[str, dict[str, Any]]:
        model = self.traced

        def listed(names: tuple[str, ...]) -> str:
            shapes = ((name, [*model.sites[name].shape] or "") for name in names)
            return ", ".join(f"{name}{shape}" for name, shape in shapes)

        kind = "exact" if self.inference.exact else self.posterior.method
        lines = {
            "parameters": listed(model.parameters),
            "flat priors": ", ".join(model.program.flat),
            "per round": listed(model.per_round),
            "outcomes": listed(model.outcomes),
            "inference": f"{kind}, {self.inference.name} ({self.inference.reason})",
            "expected reward": self.rewards.summary,
            "best action": self.rewards.how_best,
            "power": f"{self.power:g}" * (self.power != 1),
            "half-life": self.half_life
            and (f"{self.half_life}" if self.ages_by_clock else f"{self.half_life:g} rounds"),
        }
        title = f"Problem({getattr(self.model, '__name__', 'model')}, {self.actions!r})"
        return title, {name: text for name, text in lines.items() if text}

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._x64:
            return getattr, (self._wide, "in_float32")
        return _rebuild, (self.model, self.actions, self._settings(), self.fingerprint)

    @property
    def fingerprint(self) -> str:
        """Identifies the traced model."""
        return self.traced.program.fingerprint

    @property
    def dtype(self) -> np.dtype:
        """The type of the floats that the problem computes with."""
        return np.dtype(np.float64 if self._x64 else np.float32)

    def precision(self) -> AbstractContextManager[Any]:
        """Enter the precision that the problem's functions need. It holds for one thread."""
        return precision(self._x64)

    @cached_property
    def in_float32(self) -> "Problem | None":
        """The same problem for fast simulations; None if it cannot be traced again as it was."""
        if self.members:
            return None
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _x64=False, _wide=self)
        try:
            with self.precision():
                if self.traced.retraced(self.model).fingerprint != self.fingerprint:
                    return None
            with twin.precision():
                twin.traced = Model(self.model, self.actions, self.traced.contexts.narrowed())
                twin._derive()
        except ModelError:
            return None
        return twin

    @property
    def ages_by_clock(self) -> bool:
        """Whether ages are in seconds, and not in rounds."""
        return isinstance(self.half_life, timedelta)

    @property
    def half_life_length(self) -> float:
        """The half-life in the unit of ages; infinite if there is none."""
        length = self.half_life or math.inf
        return length.total_seconds() if isinstance(length, timedelta) else length

    def kept(self, age: Any) -> Any:
        """The share of its weight that an outcome keeps at this age."""
        return np.exp2(-age / self.half_life_length)

    def lost(self, age: Any) -> Any:
        """`1 - kept(age)`, without rounding."""
        return -np.expm1(-math.log(2) * age / self.half_life_length)

    def improper(self, belief: Any) -> str | None:
        """A parameter with a flat prior that the data have not yet tied down, if there is one."""
        if not (names := self.traced.program.flat):
            return None
        mean, std = jax.device_get(self.cache.jit("moments", self.posterior.moments)(belief))
        # The second term is how far the prior that stands in has pulled the mean.
        loose = (np.maximum(1, np.abs(mean[x]) / flat.WIDTH) * std[x] for x in names)
        return next(
            (n for n, x in zip(names, loose, strict=True) if not x.max() < flat.MOST_SPREAD), None
        )

    def require_proper(self, belief: Any) -> None:
        """Refuse to act on, or to summarise, a posterior that is improper."""
        if name := self.improper(belief):
            raise DataError(
                f"The posterior is improper: {name!r} has a flat prior, and the data so far leave "
                f"it free, or unsure by over {flat.MOST_SPREAD:,.0f}. Add more varied rows with "
                "update or update_from, explore with bb.Uniform(), or give it a proper prior."
            )

    def _check_size(self) -> None:
        needed = self.posterior.footprint(1) * self.dtype.itemsize
        if needed > MOST_BYTES:
            count = self.traced.size(self.traced.parameters)
            raise ModelError(
                f"A {self.posterior.name} posterior on {count:,} "
                f"parameters needs about {needed / 2**30:,.0f} GB, over the limit of "
                f"{MOST_BYTES // 2**30} GB. Use independent priors and noise, with each outcome "
                "depending on one parameter, or fewer parameters."
            )


def check_problem(problem: Any) -> None:
    """Refuse anything else where a problem goes."""
    if not isinstance(problem, Problem):
        raise ModelError(f"This needs a bb.Problem, not {type(problem).__name__}.")


def _checked_half_life(given: Any) -> float | timedelta | None:
    if given is None or (isinstance(given, timedelta) and given > timedelta(0)):
        return given
    # NumPy's timedelta64 counts as a number, and True as 1.
    if isinstance(given, bool | np.timedelta64) or not (
        isinstance(given, Real) and float(given) > 0
    ):
        raise ModelError(
            f"half_life must be a positive number of rounds or datetime.timedelta, not {given!r}."
        )
    return None if given == math.inf else float(given)


def _rebuild(model: Any, actions: Any, settings: dict[str, Any], before: str) -> Problem:
    problem = Problem(model, actions, **settings)
    if problem.fingerprint != before:
        raise ModelError(
            "The model traces differently from when its Problem was built: something that it "
            "refers to has changed, or the version of JAX differs. Build the Problem again."
        )
    return problem
