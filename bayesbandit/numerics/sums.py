"""Running totals that keep their digits over millions of small additions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class KahanSum(NamedTuple):
    """Kahan's compensated sum."""

    total: jax.Array
    excess: jax.Array
    """What rounding has added to `total`, to be taken from the next term."""

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...]) -> "KahanSum":
        """An empty sum."""
        return cls(jnp.zeros(shape), jnp.zeros(shape))

    def add(self, term: Any) -> "KahanSum":
        """The sum with one more term."""
        term = term - self.excess
        total = self.total + term
        return KahanSum(total, (total - self.total) - term)

    def fade(self, share: Any) -> "KahanSum":
        """The sum less a share of itself; unchanged if that is None."""
        if share is None:
            return self
        scaled = KahanSum(self.total * (1 - share), self.excess * (1 - share))
        # Adding keeps a tiny share's digits; scaling keeps those of a tiny remainder.
        added = self.add(-share * self.total)
        return KahanSum(*(jnp.where(share < 0.5, a, b) for a, b in zip(added, scaled, strict=True)))
