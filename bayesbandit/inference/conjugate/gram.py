"""A dense Gaussian as sums over the rows, which are quick to form again for other priors."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular

from bayesbandit.inference.conjugate.dense import DenseGaussian
from bayesbandit.inference.gaussian import Gaussian
from bayesbandit.modeling.model import Row


class GramState(NamedTuple):
    """The data's share of the precision, and of precision times mean, in standard coordinates."""

    precision: jax.Array
    shift: jax.Array

    @property
    def factor(self) -> jax.Array:
        """The Cholesky factor of the whole precision."""
        whole = self.precision + jnp.eye(len(self.shift))
        return jax.lax.linalg.cholesky(whole, symmetrize_input=False)


class GramGaussian(DenseGaussian):
    """The same model, in information form."""

    def init(self, key: jax.Array, rows: int = 0) -> Any:
        return GramState(jnp.zeros((self.size, self.size)), jnp.zeros(self.size))

    def mean(self, state: Any) -> jax.Array:
        return cho_solve((state.factor, True), state.shift)

    def colour(self, state: Any, noise: jax.Array) -> jax.Array:
        return solve_triangular(state.factor, noise, trans="T", lower=True)

    def whiten(self, state: Any, gap: jax.Array) -> tuple[jax.Array, jax.Array]:
        factor = state.factor
        return gap @ factor, -jnp.log(jnp.diagonal(factor)).sum()

    def variances(self, state: Any, slope: Callable[[jax.Array], Any], single: bool) -> Any:
        return Gaussian.variances(self, state, slope, single)

    def forget(self, state: Any, fade: Any) -> Any:
        return jax.tree.map(lambda x: (1 - fade) * x, state)

    def condition(self, state: Any, rows: Row) -> tuple[Any, jax.Array, dict[str, jax.Array]]:
        prior = DenseGaussian.init(self, None)  # type: ignore[arg-type]
        loadings, gaps = jax.vmap(partial(self._equations, prior, self._widths()[-1]))(rows)
        loadings = loadings.reshape(-1, self.size)
        new = state.precision + loadings.T @ loadings, state.shift + gaps.ravel() @ loadings
        return GramState(*new), jnp.zeros(()), {}
