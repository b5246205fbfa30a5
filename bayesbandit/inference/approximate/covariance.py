"""What EP needs of the way in which its normal distribution is held."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.inference.approximate.predictor import Predictor
from bayesbandit.modeling.program import Given

Loop = Callable[[Callable[[Any], Any], Callable[[Any], Any], Any], Any]
"""`jax.lax.while_loop`, or the same in Python."""


class Covariance(ABC):
    """A row is a `group` and a vector of `width` features, and multiplies in a normal site.

    The site is exp(shift * u - precision * u² / 2), where u is the predictor less its offset.
    """

    width: int
    groups = 1
    size: int
    """The numbers in a state."""
    description: str
    growth: float
    """The share by which the rows' weight may grow before a refit."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    @abstractmethod
    def row(self, given: Given) -> tuple[Any, jax.Array]:
        """A round's group and features."""

    @abstractmethod
    def prior(self, forgets: bool) -> Any:
        """The state before any row."""

    @abstractmethod
    def marginal(self, state: Any, group: Any, features: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean and variance of a row's u."""

    @abstractmethod
    def deviations(self, key: jax.Array, state: Any, rows: Any, count: int) -> Any:
        """The means of u for some stacked rows, and joint draws of u less those."""

    @abstractmethod
    def filtered(self, state: Any, group: Any, features: jax.Array, site: Any) -> tuple[Any, Any]:
        """The change that a site makes, and whether that leads too far from the last fit."""

    @abstractmethod
    def faded(self, state: Any, age: jax.Array) -> tuple[Any, Any]:
        """The change that forgetting makes, and whether it needs a refit."""

    @abstractmethod
    def refit(self, state: Any, pages: list[jax.Array], age: Any, loop: Loop) -> tuple[Any, Any]:
        """EP on pages of records, from this state; and whether it failed to converge."""

    @abstractmethod
    def mean(self, state: Any) -> jax.Array:
        """As `Gaussian.mean`."""

    @abstractmethod
    def colour(self, state: Any, noise: jax.Array) -> jax.Array:
        """As `Gaussian.colour`."""

    def changed(self, state: Any, change: Any) -> Any:
        """The state after a change from `filtered`. Traced."""
        return change

    def settled(self, state: Any, change: Any) -> Any:
        """As `changed`, outside compiled code."""
        return change


def root_of(covariance: jax.Array) -> jax.Array:
    """A Cholesky factor, though the matrix may be singular."""
    diagonal = jnp.abs(jnp.diagonal(covariance, 0, -2, -1))
    return jnp.linalg.cholesky(
        covariance + (1e-9 * diagonal + 1e-200)[..., None] * jnp.eye(diagonal.shape[-1])
    )
