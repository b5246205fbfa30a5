"""Worlds whose outcomes have the same means, and wilder noise."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints
from numpyro.primitives import Messenger

from bayesbandit.analysis.worlds import editing
from bayesbandit.analysis.worlds.editing import ChosenSites, Model, Sites, Source, Unsuited
from bayesbandit.analysis.worlds.laws import Contaminated, Stretched
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.primitives import PER_ROUND

Draw = Callable[[dist.Distribution], jax.Array]
"""Draws a new per-round site, with one element for each entry of an outcome."""

_REQUEST = "requested_by"


def heavy_tails(
    model: Source, df: float = 3.0, *, keep_variance: bool = False, sites: Sites = None
) -> Model:
    """Give outcomes tails that fall as the power `df`, and keep their means.

    Normal noise becomes Student's t, of the same scale or with `keep_variance` the same variance.
    A positive outcome, a count's rate, or other noise is multiplied by an inverse-gamma factor of
    mean 1. `sites` names the outcomes to change; by default, all that can be.
    """
    least = 2 if keep_variance else 1
    moment = "variance" if keep_variance else "mean"
    df = editing.number("df", df, lambda x: least < x < math.inf, f"above {least}, for a {moment}")
    shrink = math.sqrt(1 - 2 / df) if keep_variance else 1.0

    def change(law: Law, draw: Draw) -> dist.Distribution:
        gaussian = law.gaussian()
        if gaussian and not gaussian.log:
            if not gaussian.joint:
                return dist.StudentT(df, gaussian.loc, shrink * gaussian.scale)
            return _stretcher(law)(shrink * jax.lax.rsqrt(draw(dist.Gamma(df / 2, df / 2))))
        stretch = _stretcher(law)
        if keep_variance:
            raise Unsuited("keep_variance needs normal noise")
        return stretch(draw(dist.InverseGamma(df, df - 1)))

    return _world("heavy_tails", model, sites, change)


def outliers(
    model: Source, chance: float = 0.05, size: float = 10.0, *, sites: Sites = None
) -> Model:
    """Make each outcome, with this `chance`, `size` times as large as usual, and keep its mean.

    For a real outcome it is the noise that grows. For a positive outcome or a count it is the
    outcome itself or its rate, and all are divided by `1 + chance * (size - 1)` to keep the mean.
    `sites` names the outcomes to change; by default, all that can be.
    """
    chance = editing.number("chance", chance, lambda x: 0 <= x <= 1, "from 0 to 1")
    size = editing.number("size", size, lambda x: 0 < x < math.inf, "above 0")

    def change(law: Law, draw: Draw) -> dist.Distribution:
        stretch = _stretcher(law)
        if (gaussian := law.gaussian()) and not gaussian.log:  # Keeps the model's random numbers.
            return stretch(1 + (size - 1) * draw(dist.Bernoulli(chance)))
        usual = jnp.full(law.entries, 1.0 if _is_real(law) else 1 / (1 + chance * (size - 1)))
        return Contaminated(law.base, stretch(usual), stretch(size * usual), chance)

    return _world("outliers", model, sites, change)


def _stretcher(law: Law) -> Callable[[jax.Array], dist.Distribution]:
    """How a factor for each entry enlarges an outcome. Factors of mean 1 keep its mean."""
    base, gaussian = law.base, law.gaussian()
    if gaussian and not gaussian.log:
        loc, scale = gaussian.loc, gaussian.scale
        if gaussian.joint:
            return lambda by: dist.MultivariateNormal(loc, scale_tril=by[..., None, None] * scale)
        return lambda by: dist.Normal(loc, by * scale)
    if law.family is dist.Poisson:
        return lambda by: dist.Poisson(by * base.rate)
    if isinstance(base, dist.GammaPoisson):
        return lambda by: dist.GammaPoisson(by * base.concentration, base.rate)
    if law.family is Contaminated and law.discrete:
        parts = [_stretcher(Law(x, law.shape)) for x in (base.base_dist, base.usual, base.unusual)]
        return lambda by: Contaminated(parts[0](by), parts[1](by), parts[2](by), base.chance)
    if base.event_dim:
        raise Unsuited("of joint distributions, only the normal can be. Use bb.per_round() noise")
    if hasattr(base.support, "upper_bound") or base.support is constraints.boolean:
        raise Unsuited("it is bounded, so it has no tail. Try shift_prior, drift or abrupt_change")
    if law.discrete:
        raise Unsuited("of counts, only the Poisson and the negative binomial can be")
    if _is_real(law):
        if law.mean() is None:
            raise Unsuited("its mean has no closed form")
        return lambda by: Stretched(base, by, True)
    bound = getattr(base.support, "lower_bound", None)
    if not (isinstance(bound, int | float) and bound == 0):
        raise Unsuited("its range is neither the real numbers nor the positive ones")
    return lambda by: Stretched(base, by, False)


def _is_real(law: Law) -> bool:
    return law.base.support in (constraints.real, constraints.real_vector)


class _Noise(Messenger):
    """Change the outcomes, and hold back a stated expected reward, which may no longer be true."""

    def __init__(self, selection: ChosenSites, change: Callable[[Law, Draw], Any]) -> None:
        super().__init__()
        self.selection, self.change = selection, change
        self.names: set[str] = set()
        self.stated: Any = None

    def process_message(self, msg: Any) -> None:
        if msg["type"] not in ("sample", "deterministic"):
            return
        owner, *request = (msg.get("infer") or {}).get(_REQUEST, (None,))
        if owner is self:  # Undo what the model's own plates, masks and scales did to it.
            msg["name"], msg["fn"] = request
            msg.update(scale=None, cond_indep_stack=[], infer={PER_ROUND: True})
        self.names.add(msg["name"])
        if msg["name"] == "expected_reward" and msg["type"] == "deterministic":
            self.stated, msg["stop"] = msg["value"], True

        def changed(law: Law) -> Any:
            return self.change(law, lambda noise: self._draw(msg["name"], noise, law))

        if (outcome := self.selection.attempt(msg, changed)) is not None:
            editing.replace(msg, outcome)

    def _draw(self, outcome: str, noise: dist.Distribution, law: Law) -> jax.Array:
        name = editing.unused(f"{self.selection.world}_{outcome}", self.names)
        request = self, name, noise.expand(law.entries)
        return jnp.asarray(numpyro.sample(name, noise, infer={PER_ROUND: True, _REQUEST: request}))


def _world(name: str, model: Source, sites: Sites, change: Callable[[Law, Draw], Any]) -> Model:
    function, names = editing.function_of(model), editing.site_names(sites)

    def world(*args: Any, **kwargs: Any) -> None:
        noise = _Noise(ChosenSites(name, "outcome", names), change)
        with noise:
            function(*args, **kwargs)
        noise.selection.check()
        # The outcome's mean is kept, but the expectation of a function of it must be derived anew.
        if noise.stated is not None and "reward" not in noise.names:
            numpyro.deterministic("expected_reward", noise.stated)

    return editing.dressed(world, name, model)
