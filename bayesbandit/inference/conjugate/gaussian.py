"""The conjugate rule for a Gaussian state: outcomes that are normal about an affine location."""

from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from bayesbandit.inference.base import Conjugate
from bayesbandit.inference.gaussian import Gaussian, gaussian_of
from bayesbandit.modeling.model import Row
from bayesbandit.modeling.program import Values


class ConjugateGaussian(Gaussian, Conjugate):
    """Exact, so it has a density."""

    @abstractmethod
    def whiten(self, state: Any, gap: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The inverse of `colour`, and log det S."""

    @abstractmethod
    def forget(self, state: Any, fade: Any) -> Any:
        """Take the share `fade` from the weight of every row so far."""

    @abstractmethod
    def condition(self, state: Any, rows: Row) -> tuple[Any, jax.Array, dict[str, jax.Array]]:
        """The new state, and the weighted squares by which the best fit got worse.

        Those come in two parts: by coordinate or in total, and by outcome element.
        """

    def update(self, key: jax.Array, state: Any, rows: Row, fade: Any = None) -> Any:
        return self.condition(state if fade is None else self.forget(state, fade), rows)[0]

    def centre(self, state: Any) -> Values:
        return self.values(self.mean(state))

    def standardise(self, values: Values) -> tuple[jax.Array, jax.Array]:
        """The inverse of `values`, and the logarithm of its Jacobian."""
        noise, log_jacobian = {}, jnp.zeros(())
        for name in self.part.parameters:
            law = gaussian_of(self.model, name, {**values, **self.known})
            gap = law.unlink(values[name]) - law.loc
            scales = jnp.diagonal(law.scale, 0, -2, -1) if law.joint else law.scale
            noise[name] = (
                jnp.linalg.solve(law.scale, gap[..., None])[..., 0] if law.joint else gap / scales
            )
            log_jacobian -= jnp.log(scales).sum() + law.log * law.unlink(values[name]).sum()
        return ravel_pytree(noise)[0], log_jacobian

    def log_prob(self, state: Any, values: Values) -> jax.Array:
        standard, log_jacobian = self.standardise(values)
        noise, log_det = self.whiten(state, standard - self.mean(state))
        return jax.scipy.stats.norm.logpdf(noise).sum() - log_det + log_jacobian
