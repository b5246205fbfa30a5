"""Generalised linear models of a table's features."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import bayesbandit as bb
from bayesbandit.models.common import Model, count

_SCALES = {"bernoulli": 1.0, "normal": 1.0, "poisson": 0.3}
_INTERCEPTS = {"bernoulli": 2.5, "normal": 1000.0, "poisson": 3.0}


def glm(
    actions: Any,
    features: "bb.Features | None",
    *,
    family: str = "bernoulli",
    scale: float | None = None,
    noise: float | None = None,
) -> Model:
    """Logistic, linear or Poisson regression, with shared weights and weights for each action.

    On arms the predictor is `intercept + arm_intercept[arm] + x @ (shared + weights[arm])`. On
    `Candidates` it is `intercept + item @ item_weights + x @ (shared + weights @ item)`. With no
    `features`, the terms in `x` are left out.

    Parameters
    ----------
    family
        `"bernoulli"` for successes, `"normal"` for amounts, or `"poisson"` for counts.
    scale
        The prior deviation of each action's weights: by default 1, or 0.3 for counts. The shared
        weights get half of it. For amounts, it is in units of the noise.
    noise
        For amounts, the deviation of the noise. By default it is learnt.
    """
    if family not in _SCALES:
        raise bb.ModelError(f"family must be one of {[*_SCALES]}, not {family!r}.")
    if not isinstance(features, bb.Features | None):
        raise bb.ModelError(f"features must be bb.Features(table), not {type(features).__name__}.")
    if noise is not None and family != "normal":
        raise bb.ModelError("noise= is for family='normal'.")
    if family == "normal" and noise is None and features is not None and features.text:
        raise bb.ModelError("With text=, the noise cannot be learnt. Give its deviation as noise=.")
    spread = _SCALES[family] if scale is None else scale
    on_items = isinstance(actions, bb.Candidates)
    size = actions.features.size if on_items else count(actions)

    def glm(action: jax.Array, x: Any = None) -> None:
        unit: Any = noise or 1.0
        if family == "normal" and noise is None:
            unit = jnp.sqrt(numpyro.sample("variance", dist.InverseGamma(2.0, 0.01)))

        def normal(name: str, deviation: float, *shape: int) -> Any:
            return numpyro.sample(name, dist.Normal(0.0, unit * deviation).expand(shape))

        predictor = normal("intercept", _INTERCEPTS[family])
        if on_items:
            predictor += action @ normal("item_weights", spread, size)
        else:
            predictor += normal("arm_intercept", spread, size)[action]
        if features is not None:
            predictor += x @ normal("shared", spread / 2, features.size)
            if on_items:
                predictor += x @ normal("weights", spread / size**0.5, features.size, size) @ action
            else:
                predictor += x @ normal("weights", spread, size, features.size)[action]
        if family == "bernoulli":
            numpyro.sample("y", dist.Bernoulli(logits=predictor))
        elif family == "poisson":
            numpyro.sample("y", dist.Poisson(jnp.exp(predictor)))
        else:
            numpyro.sample("y", dist.Normal(predictor, unit))

    return glm
